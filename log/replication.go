package log

import (
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/record"
)

// AppendReplica adds a leader's batches to a [Replicated] log, byte for byte.
// Their offsets must ascend from the log's end, gaps allowed. A partial batch at
// the end is ignored, and with no whole one LastOffset is FirstOffset - 1. It
// neither changes batches nor keeps them.
//
// An empty log that is given a batch which straddles its end restarts at that
// batch.
func (l *Log) AppendReplica(batches []byte) (AppendInfo, error) {
	r := l.newRequest()
	r.err = r.admitReplica(batches)
	return l.do(r)
}

// SubmitReplica is to [Log.AppendReplica] what [Log.SubmitBatch] is to
// [Log.AppendBatch].
func (l *Log) SubmitReplica(batches []byte) *Pending {
	r := l.newRequest()
	r.err = r.admitReplica(batches)
	return l.submit(r)
}

// SetHighWatermark raises the high watermark of a [Replicated] log to offset,
// or to the log's end if that is lower. Only a truncation lowers it.
func (l *Log) SetHighWatermark(offset int64) error {
	return l.free(func(w *writer) error {
		if err := w.requireReplicated("SetHighWatermark"); err != nil {
			return err
		}
		if offset < 0 {
			return outOfRange(offset, 0, w.end())
		}
		if offset = min(offset, w.end()); offset > w.highWatermark {
			w.highWatermark = offset
			w.syncer.note(func(f *state.Facts) { f.HighWatermark = offset })
			w.publish()
		}
		return nil
	})
}

// BecomeLeader begins a leader epoch at the log's end, and stamps later appends
// with it. An epoch below one that the log has seen is [ErrStaleEpoch].
func (l *Log) BecomeLeader(leaderEpoch int32) error {
	return l.free(func(w *writer) error {
		if leaderEpoch < w.leaderEpoch {
			return fmt.Errorf("%w: %d is below %d", ErrStaleEpoch, leaderEpoch, w.leaderEpoch)
		}
		w.raiseEpoch(leaderEpoch)
		w.setEpochs(w.epochs.Begin(leaderEpoch, w.end()))
		return nil
	})
}

func (w *writer) setEpochs(epochs epoch.History) {
	w.epochs = epochs
	w.view.edit(func(_ *marks, c *contents) { c.epochs = epochs })
}

// LatestEpoch returns the last leader epoch in the log's history, or -1. It is
// what a follower asks its leader about.
func (l *Log) LatestEpoch() int32 { return l.latest().epochs.Latest() }

// EndOffsetForEpoch tells a follower where to truncate: it returns the greatest
// epoch in the log at or below leaderEpoch, and the offset at which that ends.
// Both are -1 if leaderEpoch is unknown or later than any in the log.
func (l *Log) EndOffsetForEpoch(leaderEpoch int32) (found int32, endOffset int64) {
	now := l.latest()
	return now.epochs.From(now.LogStart).End(leaderEpoch, now.LogEnd)
}

func (w *writer) requireReplicated(call string) error {
	if w.mode != state.Replicated {
		return fmt.Errorf("%w: %s needs a log opened as Replicated", ErrWrongMode, call)
	}
	return nil
}

// admitReplica checks the batches against each other.
func (r *request) admitReplica(batches []byte) error {
	r.origin = fromLeader
	rest, next := batches, int64(0)
	for len(rest) > 0 {
		b, after, err := record.Split(rest)
		if errors.Is(err, record.ErrIncomplete) {
			break
		}
		if err != nil {
			return err
		}
		if err := b.CheckCRC(); err != nil {
			return fmt.Errorf("at offset %d: %w", b.BaseOffset(), err)
		}
		if err := checkFitsSegment(b, r.options); err != nil {
			return err
		}
		if b.BaseOffset() < next {
			return fmt.Errorf("%w: a batch at %d follows one that ends at %d", ErrUnexpectedOffset, b.BaseOffset(), next-1)
		}
		if last := b.LastOffset(); last < b.BaseOffset() || last == math.MaxInt64 || b.LeaderEpoch() < epoch.None {
			return fmt.Errorf("%w: offsets %d to %d in leader epoch %d", record.ErrInvalid, b.BaseOffset(), last, b.LeaderEpoch())
		}
		rest, next = after, b.LastOffset()+1
	}
	r.batch = batches[:len(batches)-len(rest)]
	return nil
}

// batchesIn yields batches whose framing has been checked.
func batchesIn(data []byte) iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for rest := data; len(rest) > 0; {
			size := record.Batch(rest).Size()
			if !yield(rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// stageReplica stages a leader's batches.
func (w *writer) stageReplica(r *request) error {
	if err := w.requireReplicated("AppendReplica"); err != nil {
		return err
	}
	if r.info = (AppendInfo{FirstOffset: w.end(), LastOffset: w.end() - 1}); len(r.batch) == 0 {
		return nil
	}
	newest, err := w.checkReplica(r)
	if err != nil {
		return err
	}
	if err := w.saveEpochBeforeGap(r.info.FirstOffset); err != nil {
		return err
	}
	// As in Kafka, one roll serves all the batches, if one segment can hold them.
	size, first, last := int64(len(r.batch)), r.info.FirstOffset, r.info.LastOffset
	together := size <= r.options.SegmentBytes && last-first <= math.MaxInt32
	if together {
		if err := w.makeRoom(r, size, first, last, newest); err != nil {
			return err
		}
	}
	for b := range batchesIn(r.batch) {
		if !together {
			if err := w.makeRoom(r, int64(len(b)), b.BaseOffset(), b.LastOffset(), b.MaxTimestamp()); err != nil {
				return err
			}
		}
		if err := w.add(r, b, nil); err != nil {
			return err
		}
	}
	return nil
}

// saveEpochBeforeGap stores an epoch that began at the log's end, if the next
// batch starts later. Recovery could not tell its start from the batches.
func (w *writer) saveEpochBeforeGap(next int64) error {
	if next == w.end() || len(w.epochs.Below(w.end())) == len(w.epochs) {
		return nil
	}
	w.keeper.mu.Lock()
	defer w.keeper.mu.Unlock()
	return w.keeper.saveEpochs()
}

// checkReplica checks the batches against the log, and notes their offsets.
func (w *writer) checkReplica(r *request) (newest int64, err error) {
	newest, hasProducers := record.NoTimestamp, false
	for b := range batchesIn(r.batch) {
		newest, r.info.LastOffset = max(newest, b.MaxTimestamp()), b.LastOffset()
		hasProducers = hasProducers || b.ProducerID() >= 0
	}
	first := r.batch.BaseOffset()
	if r.info.FirstOffset = first; first >= w.end() && !hasProducers {
		return newest, nil
	}
	// What follows looks at settled state, and tries the batches on a stage of its own.
	if err := w.settle(); err != nil {
		return 0, err
	}
	if first < w.end() && (r.batch.LastOffset() < w.end() || w.view.current().LogStart < w.end()) {
		return 0, unexpectedOffset(first, w.end())
	}
	if err := w.tryProducers(r.batch); err != nil || first >= w.end() {
		return newest, err
	}
	return newest, w.reset(first)
}

func (w *writer) tryProducers(batches []byte) error {
	w.producers.Stage()
	defer w.producers.Rollback()
	for b := range batchesIn(batches) {
		if err := w.producers.CheckReplica(b); err != nil {
			return err
		}
		w.producers.Apply(b)
	}
	return nil
}
