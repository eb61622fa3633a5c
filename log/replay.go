package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A replay rebuilds producer state from a snapshot and the batches after it.
type replay struct {
	files     vfs.Dir
	snapshots []int64 // ascending
	// A snapshot above highWatermark has forgotten the transactions that have
	// ended but still hold back the last stable offset.
	highWatermark int64

	producers *txn.State
	offset    int64 // below which producers describes the log
	tried     int64 // the offset of the newest snapshot that it has tried, or -1
	// damage is the first that kept batches out of producers.
	damage   *CorruptionError
	warnings []error
}

func newReplay(files vfs.Dir, snapshots []int64, highWatermark int64) *replay {
	return &replay{files: files, snapshots: snapshots, highWatermark: highWatermark, producers: new(txn.State), tried: -1}
}

// replayProducers returns the state of a log's producers at an offset.
func replayProducers(ctx context.Context, files vfs.Dir, c *contents, offset, highWatermark int64) (*txn.State, error) {
	if offset <= highWatermark { // the usual case, which needs no listing
		if producers, _, err := readSnapshot(files, offset); producers != nil || err != nil {
			return producers, err
		}
	}
	names, err := list(files)
	if err != nil {
		return nil, err
	}
	r := newReplay(files, names.snapshots, highWatermark)
	if err := r.reach(ctx, c.all(), offset); err != nil {
		return nil, err
	}
	if r.damage != nil {
		return nil, r.damage
	}
	return r.producers, nil
}

// reach moves on to offset. Above the high watermark it takes the finished
// transactions from the batches, and the rest from the newest snapshot, which
// knows the producers whose batches retention or compaction has removed.
func (r *replay) reach(ctx context.Context, segments []*segment.Segment, offset int64) error {
	if err := r.replayFrom(ctx, segments, min(offset, r.highWatermark), offset); err != nil || offset <= r.highWatermark {
		return err
	}
	replayed, damage := r.producers, r.damage
	if err := r.replayFrom(ctx, segments, offset, offset); err != nil {
		return err
	}
	if r.producers != replayed {
		r.producers.KeepFinished(replayed)
		r.damage = cmp.Or(damage, r.damage)
	}
	return nil
}

// replayFrom moves on to offset, by way of the newest snapshot up to highest.
func (r *replay) replayFrom(ctx context.Context, segments []*segment.Segment, highest, offset int64) error {
	lowest := offset
	if len(segments) > 0 {
		lowest = segments[0].Base()
	}
	if err := r.skipToSnapshot(lowest, highest); err != nil {
		return err
	}
	first := sort.Search(len(segments), func(i int) bool { return segments[i].Base() > r.offset })
	for _, s := range segments[max(first-1, 0):] {
		if s.Base() >= offset {
			break
		}
		if err := r.apply(ctx, s, offset); err != nil {
			return err
		}
	}
	r.offset = offset
	return nil
}

// skipToSnapshot prefers a snapshot to the state that it has, even at the same
// offset, since compaction removes batches that the state depends on.
func (r *replay) skipToSnapshot(lowest, highest int64) error {
	lowest = max(lowest, r.tried+1)
	usable := sort.Search(len(r.snapshots), func(i int) bool { return r.snapshots[i] > highest })
	for _, at := range slices.Backward(r.snapshots[:usable]) {
		if at < lowest {
			break
		}
		r.tried = max(r.tried, at)
		producers, damage, err := readSnapshot(r.files, at)
		if err != nil {
			return err
		}
		if damage != nil {
			r.warnings = append(r.warnings, damage)
		}
		if producers != nil {
			r.producers, r.offset, r.damage = producers, at, nil
			break
		}
	}
	return nil
}

func (r *replay) apply(ctx context.Context, s *segment.Segment, until int64) error {
	if summary, known := s.Summary(); r.offset >= until || known && (!summary.HasProducers || summary.End <= r.offset) {
		return nil
	}
	summary, _ := s.Summary()
	r.producers.SetAppendTime(summary.ModTime)
	return s.Scan(ctx, func(p segment.Piece) bool {
		switch {
		case p.Damage != nil:
			if r.damage == nil && p.Damage.Offset < until && (p.Damage.EndOffset < 0 || p.Damage.EndOffset > r.offset) {
				r.damage = p.Damage
			}
		case p.Batch.LastOffset() >= until:
			return false
		case p.Batch.LastOffset() >= r.offset:
			r.producers.Apply(p.Batch)
		}
		return true
	})
}

// readSnapshot returns no state if the snapshot is gone or damaged, and a state
// beside damage if only its recent batches are lost.
func readSnapshot(files vfs.Dir, offset int64) (producers *txn.State, damage *CorruptionError, err error) {
	name := layout.Name(offset, layout.Snapshot)
	snapshot, err := files.ReadFile(name)
	if err != nil {
		return nil, nil, ignoreMissing(err)
	}
	if producers, err = txn.ParseSnapshot(snapshot); err != nil {
		return nil, fileDamage(files.Join(name), 0, err.Error()), nil
	}
	name = layout.Name(offset, layout.Window)
	windows, err := files.ReadFile(name)
	if err != nil {
		return producers, nil, ignoreMissing(err)
	}
	switch err = producers.LoadWindows(windows, snapshot); {
	case errors.Is(err, errors.ErrUnsupported):
		return nil, nil, fmt.Errorf("%s: %w: %w", files.Join(name), ErrNewerFormat, err)
	case err != nil:
		damage = fileDamage(files.Join(name), 0, err.Error())
	}
	return producers, damage, nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
