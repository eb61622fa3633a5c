// Package load turns a directory into segments, producers and epochs. It writes
// nothing: its result says what recovery would have to do.
package load

import (
	"errors"
	"math"
	"time"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/segment"
)

// Package log describes these errors.
var (
	ErrNotLog         = errors.New("not a partition log")
	ErrInvalidOptions = errors.New("invalid options")
)

// A Dir is a log's directory, and how it is to be read. It never changes.
type Dir struct {
	vfs.Dir
	Segments *segment.Dir
	Remote   *tier.Remote
	// Overlay, unless nil, is the file system of a read-only log, which each load updates.
	Overlay *journal.Overlay

	ReadOnly bool
	// Standalone and Replicated say that the options ask for that mode.
	Standalone, Replicated bool
	TopicID                [16]byte
	ProducerExpiry         time.Duration
	// Now returns the time in milliseconds.
	Now func() int64
}

// A Status is what is known of a directory before its segments are read.
type Status struct {
	state.Stored
	// Owned says that Strake wrote the directory last. Otherwise the superblock is
	// made up from Kafka's checkpoints.
	Owned bool
	// Live says that a writer in another process has made the announcement.
	Live         bool
	Announcement state.Announcement
	Warnings     []error
}

// Status reads the directory's status.
func (d *Dir) Status() (s Status, err error) {
	if s.Owned, err = d.Has(layout.OwnerFile); err != nil {
		return s, err
	}
	if !s.Owned {
		return d.KafkaStatus()
	}
	// The announcement comes first, so that the superblock is at least as new.
	if d.ReadOnly {
		if s.Announcement, s.Live, err = state.Listen(d.Dir); err != nil {
			return s, err
		}
	}
	// A writer in another process can tear both slots in the course of one read.
	for range 3 {
		s.Stored, err = state.Read(d.Dir)
		if !errors.Is(err, state.ErrLost) {
			return s, err
		}
	}
	return s, state.Damage(d.Join(layout.StateFile), err.Error())
}

// KafkaStatus is the status that the directory has without Strake's files.
func (d *Dir) KafkaStatus() (s Status, err error) {
	s.DamagedSlot, s.Durable, s.GapsBelow, s.Epoch = -1, math.MaxInt64, math.MaxInt64, math.MaxInt32
	s.LogStart, _, err = checkpoint.Lookup(d.Dir, layout.LogStartsFile)
	if errors.Is(err, checkpoint.ErrMalformed) {
		s.Warnings = append(s.Warnings, err)
	} else if err != nil {
		return s, err
	}
	highWatermark, listed, err := checkpoint.Lookup(d.Dir, layout.HighWatermarksFile)
	if errors.Is(err, checkpoint.ErrMalformed) {
		// Nothing is known to be replicated, so it falls back to the log start.
		s.Warnings = append(s.Warnings, err)
		listed, err = true, nil
	}
	if listed {
		s.Mode, s.HighWatermark = state.Held, highWatermark
	}
	return s, err
}

// HighWatermark returns math.MaxInt64 if it follows the end of the log.
func (d *Dir) HighWatermark(s *Status) int64 {
	if d.Standalone || s.Mode == state.Standalone {
		return math.MaxInt64
	}
	return max(s.HighWatermark, s.LogStart)
}

// VisibleEnd is where a reader must stop, because a live writer may yet take
// back what follows.
func (s *Status) VisibleEnd() int64 {
	if !s.Live {
		return math.MaxInt64
	}
	return max(s.Announcement.End, s.Durable)
}
