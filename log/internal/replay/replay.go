// Package replay finds a log's producer state at an offset, from a snapshot and
// the batches after it, and decides where snapshots are taken.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A Replay moves producer state forwards through a log.
type Replay struct {
	// Producers describes the log below Offset.
	Producers *txn.State
	Offset    int64
	// Damage is the first that kept batches out of Producers.
	Damage   *segment.CorruptionError
	Warnings []error

	dir       vfs.Dir
	snapshots []int64 // ascending
	// A snapshot above highWatermark has forgotten the transactions that have
	// ended but still hold back the last stable offset.
	highWatermark int64
	tried         int64 // the offset of the newest snapshot that it has tried, or -1
}

// New returns a replay at the start of a log that has snapshots at these offsets.
func New(dir vfs.Dir, snapshots []int64, highWatermark int64) *Replay {
	return &Replay{dir: dir, snapshots: snapshots, highWatermark: highWatermark, Producers: new(txn.State), tried: -1}
}

// Reach moves on to offset. Above the high watermark it takes the finished
// transactions from the batches, and the rest from the newest snapshot, which
// knows the producers whose batches retention or compaction has removed.
func (r *Replay) Reach(ctx context.Context, segments []*segment.Segment, offset int64) error {
	if err := r.reachVia(ctx, segments, min(offset, r.highWatermark), offset); err != nil || offset <= r.highWatermark {
		return err
	}
	replayed, damage := r.Producers, r.Damage
	if err := r.reachVia(ctx, segments, offset, offset); err != nil {
		return err
	}
	if r.Producers != replayed {
		r.Producers.KeepFinished(replayed)
		r.Damage = cmp.Or(damage, r.Damage)
	}
	return nil
}

// reachVia moves on to offset, by way of the newest snapshot up to highest.
func (r *Replay) reachVia(ctx context.Context, segments []*segment.Segment, highest, offset int64) error {
	lowest := offset
	if len(segments) > 0 {
		lowest = segments[0].Base()
	}
	if err := r.skipToSnapshot(lowest, highest); err != nil {
		return err
	}
	first := sort.Search(len(segments), func(i int) bool { return segments[i].Base() > r.Offset })
	for _, s := range segments[max(first-1, 0):] {
		if s.Base() >= offset {
			break
		}
		if err := r.apply(ctx, s, offset); err != nil {
			return err
		}
	}
	r.Offset = offset
	return nil
}

// skipToSnapshot prefers a snapshot to the state that it has, even at the same
// offset, since compaction removes batches that the state depends on.
func (r *Replay) skipToSnapshot(lowest, highest int64) error {
	lowest = max(lowest, r.tried+1)
	usable := sort.Search(len(r.snapshots), func(i int) bool { return r.snapshots[i] > highest })
	for _, at := range slices.Backward(r.snapshots[:usable]) {
		if at < lowest {
			break
		}
		r.tried = max(r.tried, at)
		producers, damage, err := ReadSnapshot(r.dir, at)
		if err != nil {
			return err
		}
		if damage != nil {
			r.Warnings = append(r.Warnings, damage)
		}
		if producers != nil {
			r.Producers, r.Offset, r.Damage = producers, at, nil
			break
		}
	}
	return nil
}

func (r *Replay) apply(ctx context.Context, s *segment.Segment, until int64) error {
	summary, known := s.Summary()
	if r.Offset >= until || known && (!summary.HasProducers || summary.End <= r.Offset) {
		return nil
	}
	seam.SetAppendTime(r.Producers, summary.ModTime)
	return s.Scan(ctx, func(p segment.Piece) bool {
		switch {
		case p.Damage != nil:
			if r.Damage == nil && p.Damage.Offset < until && (p.Damage.EndOffset < 0 || p.Damage.EndOffset > r.Offset) {
				r.Damage = p.Damage
			}
		case p.Batch.LastOffset() >= until:
			return false
		case p.Batch.LastOffset() >= r.Offset:
			r.Producers.Apply(p.Batch)
		}
		return true
	})
}

// ReadSnapshot returns no state if the snapshot is gone or damaged, and a state
// beside damage if only its recent batches are lost.
func ReadSnapshot(dir vfs.Dir, offset int64) (producers *txn.State, damage *segment.CorruptionError, err error) {
	name := layout.Name(offset, layout.Snapshot)
	snapshot, err := dir.ReadFile(name)
	if err != nil {
		return nil, nil, vfs.IgnoreMissing(err)
	}
	if producers, err = txn.ParseSnapshot(snapshot); err != nil {
		return nil, state.Damage(dir.Join(name), err.Error()), nil
	}
	name = layout.Name(offset, layout.Window)
	windows, err := dir.ReadFile(name)
	if err != nil {
		return producers, nil, vfs.IgnoreMissing(err)
	}
	switch err := producers.LoadWindows(windows, snapshot); {
	case errors.Is(err, errors.ErrUnsupported):
		return nil, nil, fmt.Errorf("%s: %w: %w", dir.Join(name), state.ErrNewer, err)
	case err != nil:
		damage = state.Damage(dir.Join(name), err.Error())
	}
	return producers, damage, nil
}

// A Rolled is a segment that will grow no more, with what is to be stored beside it.
type Rolled struct {
	Segment *segment.Segment
	// Next and Stable are as in its summary.
	Next, Stable int64
	// Snapshot and Windows hold the producer state at Next, if that is to be stored.
	Snapshot, Windows []byte
}

// SetProducers takes in the state at Next, which is to be stored if snapshot is set.
func (r *Rolled) SetProducers(producers *txn.State, snapshot bool) {
	r.Stable = r.Next
	if first, open := producers.FirstOpen(); open {
		r.Stable = first
	}
	if snapshot {
		r.Snapshot = producers.AppendSnapshot(nil)
		r.Windows = producers.AppendWindows(nil, r.Snapshot)
	}
}

// Unsnapshotted counts the bytes of the rolled segments since the last snapshot.
type Unsnapshotted int64

// Roll describes a segment that the one at next follows. With many producers it
// gets a snapshot only once several times that much has been appended, so that
// snapshots take a small share of the disk and of the time.
func (u *Unsnapshotted) Roll(s *segment.Segment, next int64, producers *txn.State) *Rolled {
	const fewProducers, bytesPerProducer = 1000, 256
	summary, _ := s.Summary()
	*u += Unsnapshotted(summary.Size)
	due := producers.Len() <= fewProducers || int64(*u) >= int64(producers.Len())*bytesPerProducer
	if due {
		*u = 0
	}
	rolled := &Rolled{Segment: s, Next: next}
	rolled.SetProducers(producers, due)
	return rolled
}
