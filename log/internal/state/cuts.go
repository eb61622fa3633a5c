package state

import "math"

// A Stamp dates an offset that is kept outside the superblock, so that a later truncation
// need not rewrite it. Its fields are in their stored order.
type Stamp struct {
	// Log is the log's id, and Truncations how many it had seen.
	Log, Truncations int64
}

// Cuts is what a superblock remembers of its log's truncations.
type Cuts struct {
	// Stamp is the present one.
	Stamp
	recent [8]int64
}

// Cuts returns what the superblock remembers.
func (s *Superblock) Cuts() Cuts { return Cuts{Stamp{s.ID, s.Truncations}, s.RecentCuts} }

// IntactBelow returns the offset below which no truncation since a stamp has changed the
// log. That is 0 if there have been too many to remember. A stamp with another id is from
// before the log took this one, as it does when Kafka has had the directory.
func (c *Cuts) IntactBelow(since Stamp) int64 {
	if since.Log != c.Log {
		since.Truncations = 0
	}
	kept := int64(len(c.recent))
	if c.Truncations-since.Truncations > kept {
		return 0
	}
	lowest := int64(math.MaxInt64)
	for n := since.Truncations; n < c.Truncations; n++ {
		lowest = min(lowest, c.recent[n%kept])
	}
	return lowest
}
