package backup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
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

// A moment is a log as it was once.
type moment struct {
	view.Details
	// stored is no newer than the rest.
	stored  state.Superblock
	decided []int64
}

// isKafkas reports whether Kafka wrote the log last, so that its superblock is made up.
func (m *moment) isKafkas() bool { return m.stored.ID == 0 }

var errRemoved = fmt.Errorf("%w: it is being removed", load.ErrNotLog)

func (s *Source) look(ctx context.Context) (*moment, error) {
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	// A transaction that is decided has all its records in any later snapshot.
	m := &moment{stored: s.Superblock(), decided: s.Decided()}
	var err error
	if m.Details, err = s.View.Details(); err != nil {
		return nil, err
	}
	if s.Follower != nil && m.stored.Resetting != 0 && m.LogEnd == 0 {
		return nil, fmt.Errorf("%s: %w", s.Dir.Path, errRemoved)
	}
	return m, nil
}

func (s *Source) refresh(ctx context.Context) error {
	if s.Follower == nil {
		return ctx.Err()
	}
	return s.Follower.Refresh(ctx)
}

func (s *Source) size() int64 { return view.Size(s.View.Current().All()) }

// errMoved means that the log has changed in a way that calls for another look.
var errMoved = errors.New("it changes faster than it can be copied")

// retry runs attempt on the log as it is, and again for as long as the segments that it
// needs are removed or replaced under it.
func (s *Source) retry(ctx context.Context, attempt func(*moment) error) (err error) {
	const attempts, step, longestPause = 1000, 100 * time.Microsecond, 10 * time.Millisecond
	var known follow.Suspicion
	var before string
	for n := range attempts {
		if err := pause.For(ctx, min(time.Duration(n)*step, longestPause)); err != nil {
			return err
		}
		var m *moment
		if m, err = s.look(ctx); err != nil {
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

// walk shows visit the batches from the one that has an offset, until it returns false.
func (m *moment) walk(ctx context.Context, from int64, visit func(record.Batch) (more bool, err error)) error {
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
func (m *moment) crcBelow(ctx context.Context, end int64) (crc int64, err error) {
	crc = -1
	if end <= m.LogStart {
		return crc, nil
	}
	err = m.walk(ctx, end-1, func(b record.Batch) (bool, error) {
		if b.LastOffset() == end-1 {
			crc = int64(b.CRC())
		}
		return false, nil
	})
	return crc, err
}

// An origin tells one log from another.
type origin struct {
	// ID is 0 in a log that Kafka wrote last.
	ID      int64  `json:"id"`
	TopicID string `json:"topic_id,omitempty"`
	Path    string `json:"path"`
}

func newOrigin(dir vfs.Dir, id int64, topicID [16]byte) origin {
	o := origin{ID: id, Path: strings.ToValidUTF8(dir.Real().Path, "?")}
	if topicID != [16]byte{} {
		o.TopicID = fmt.Sprintf("%x", topicID)
	}
	return o
}

// readOrigin leaves what it cannot read to whoever opens the log.
func readOrigin(dir vfs.Dir) origin {
	stored, _, _ := state.ReadOwned(dir)
	data, _ := dir.ReadFile(layout.TopicIDFile)
	topicID, _ := checkpoint.ParseTopicID(data)
	return newOrigin(dir, stored.ID, topicID)
}

func (o origin) is(other origin) bool {
	switch {
	case o.ID != 0 && other.ID != 0:
		return o.ID == other.ID
	case o.TopicID != "" && other.TopicID != "":
		return o.TopicID == other.TopicID && filepath.Base(o.Path) == filepath.Base(other.Path)
	}
	return o.Path == other.Path
}
