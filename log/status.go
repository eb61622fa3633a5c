package log

import (
	"errors"
	"math"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
)

// A status is what is known of a directory before its segments are read.
type status struct {
	state.Stored
	// owned says that Strake wrote the directory last. Otherwise the facts are
	// made up from Kafka's checkpoints.
	owned bool
	// live says that a writer in another process has made the announcement.
	live         bool
	announcement state.Announcement
	warnings     []error
}

func (c *core) readStatus() (s status, err error) {
	if s.owned, err = c.files.Has(layout.OwnerFile); err != nil {
		return s, err
	}
	if !s.owned {
		return c.kafkaStatus()
	}
	// The announcement comes first, so that the facts are at least as new.
	if c.options.Load().ReadOnly {
		if s.announcement, s.live, err = state.Listen(c.files); err != nil {
			return s, err
		}
	}
	// A writer in another process can tear both slots in the course of one read.
	for range 3 {
		if s.Stored, err = state.Read(c.files); !errors.Is(err, state.ErrLost) {
			return s, err
		}
	}
	return s, fileDamage(c.files.Join(layout.StateFile), 0, err.Error())
}

func (c *core) kafkaStatus() (s status, err error) {
	s.DamagedSlot, s.Durable, s.GapsBelow, s.Epoch = -1, math.MaxInt64, math.MaxInt64, math.MaxInt32
	s.LogStart, _, err = checkpoint.Lookup(c.files, layout.LogStartsFile)
	if errors.Is(err, checkpoint.ErrMalformed) {
		s.warnings = append(s.warnings, err)
	} else if err != nil {
		return s, err
	}
	highWatermark, listed, err := checkpoint.Lookup(c.files, layout.HighWatermarksFile)
	if errors.Is(err, checkpoint.ErrMalformed) {
		// Nothing is known to be replicated, so it falls back to the log start.
		s.warnings, listed, err = append(s.warnings, err), true, nil
	}
	if listed {
		s.Mode, s.HighWatermark = state.Held, highWatermark
	}
	return s, err
}

// highWatermark returns math.MaxInt64 if it follows the end of the log.
func (s *status) highWatermark(mode Mode) int64 {
	if mode == Standalone || s.Mode == state.Standalone {
		return math.MaxInt64
	}
	return max(s.HighWatermark, s.LogStart)
}

// visibleEnd is where a reader must stop, because a live writer may yet take
// back what follows.
func (s *status) visibleEnd() int64 {
	if !s.live {
		return math.MaxInt64
	}
	return max(s.announcement.End, s.Durable)
}
