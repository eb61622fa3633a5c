package logcopy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log/internal/follow"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// A Source is an open log.
type Source struct {
	Dir  *load.Dir
	View *view.View
	// Follower is nil if the log is writable.
	Follower   *follow.Follower
	Superblock func() state.Superblock
	// Decided returns the transactions that a volume has committed, and that may lack their
	// markers.
	Decided func() []int64
	// Decoder has the log's limit.
	Decoder *record.Decoder
	Close   func() error
	// Warnings are what opening it has found amiss, if nobody has been told yet.
	Warnings []error
}

// A Moment is a log as it was once.
type Moment struct {
	view.Details
	// Stored is no newer than the rest.
	Stored  state.Superblock
	decided []int64
}

// isKafkas reports whether Kafka wrote the log last, so that its superblock is made up.
func (m *Moment) isKafkas() bool { return m.Stored.ID == 0 }

// ErrRemoved means that the source is on its way out.
var ErrRemoved = fmt.Errorf("%w: it is being removed", load.ErrNotLog)

// Look returns the log as it is now.
func (s *Source) Look(ctx context.Context) (*Moment, error) {
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	// A transaction that is decided has all its records in any later snapshot.
	m := &Moment{Stored: s.Superblock(), decided: s.Decided()}
	var err error
	if m.Details, err = s.View.Details(); err != nil {
		return nil, err
	}
	if s.Follower != nil && m.Stored.Resetting != 0 && m.LogEnd == 0 {
		return nil, fmt.Errorf("%s: %w", s.Dir.Path, ErrRemoved)
	}
	return m, nil
}

func (s *Source) refresh(ctx context.Context) error {
	if s.Follower == nil {
		return ctx.Err()
	}
	return s.Follower.Refresh(ctx)
}

// Size returns that of the log's segments, in bytes.
func (s *Source) Size() int64 { return view.Size(s.View.Current().All()) }

// errMoved means that the log has changed in a way that calls for another look.
var errMoved = errors.New("it changes faster than it can be copied")

// Retry runs attempt on the log as it is, and again for as long as the segments that it
// needs are removed or replaced under it.
func (s *Source) Retry(ctx context.Context, attempt func(*Moment) error) (err error) {
	const attempts, step, longestPause = 1000, 100 * time.Microsecond, 10 * time.Millisecond
	var known follow.Suspicion
	var before string
	for n := range attempts {
		if err := pause.For(ctx, min(time.Duration(n)*step, longestPause)); err != nil {
			return err
		}
		var m *Moment
		if m, err = s.Look(ctx); err != nil {
			return err
		}
		err = attempt(m)
		moved := errors.Is(err, segment.ErrRetired) || errors.Is(err, errMoved)
		switch lost := errors.Is(err, segment.ErrCorrupt) || errors.Is(err, tier.ErrStore); {
		case !moved && !lost:
			return err
		case s.Follower != nil:
			if s.Follower.Confirms(ctx, &known, err.Error()) && !moved {
				return err
			}
		case lost && err.Error() == before && !isBeingRenamed(err):
			return err
		}
		before = err.Error()
	}
	if errors.Is(err, segment.ErrRetired) {
		err = errMoved
	}
	return fmt.Errorf("%s: %w", s.Dir.Path, err)
}

// isBeingRenamed reports whether a failure is in a new segment that has yet to learn its name.
func isBeingRenamed(err error) bool {
	damage, ok := errors.AsType[*segment.CorruptionError](err)
	return ok && (strings.HasSuffix(damage.Path, layout.Swap) || strings.HasSuffix(damage.Path, layout.Temp))
}

// Walk shows visit the batches from the one that has an offset, until it returns false.
func (m *Moment) Walk(ctx context.Context, from int64, visit func(record.Batch) (more bool, err error)) error {
	more := from < m.LogEnd
	for s := m.At(from); s != nil && more; s = m.After(s) {
		err := view.Each(ctx, s, max(from, s.Base()), func(b record.Batch) (_ bool, err error) {
			if more = b.BaseOffset() < m.LogEnd; more {
				more, err = visit(b)
			}
			return more, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// crcBelow returns the CRC of the batch that ends at an offset, or -1.
func (m *Moment) crcBelow(ctx context.Context, end int64) (crc int64, err error) {
	crc = -1
	if end <= m.LogStart {
		return crc, nil
	}
	err = m.Walk(ctx, end-1, func(b record.Batch) (bool, error) {
		if b.LastOffset() == end-1 {
			crc = int64(b.CRC())
		}
		return false, nil
	})
	return crc, err
}
