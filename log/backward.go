package log

import (
	"context"
	"iter"
	"slices"

	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

// Backward is [Log.Records] in reverse: it yields the records from an offset, that one
// included, or from [Latest], down to the log start. It begins no higher than the
// isolation level's bound, and ends early if the log start rises meanwhile.
//
// It holds about 64 KiB and one batch at a time, however long the log is.
func (l *Log) Backward(from int64, isolation Isolation) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		r := reverser{log: l, ctx: context.Background(), isolation: view.Isolation(isolation)}
		err := l.read(r.ctx, isolation, func(now view.Snapshot) error { return r.begin(&now, from) })
		for more := true; more && err == nil; {
			more, err = r.step(yield)
		}
		if err != nil {
			yield(record.Record{}, exported(err))
		}
	}
}

// A reverser yields the records of one window of batches after another.
type reverser struct {
	log       *Log
	ctx       context.Context
	isolation view.Isolation
	walk      view.Backward
	// end is the offset after the first that is wanted, and bound the isolation level's.
	end, bound int64
	truncation *view.Truncation
	decoder    record.Decoder
	records    []record.Record // of one batch
}

func (r *reverser) begin(now *view.Snapshot, position int64) error {
	from, err := now.Resolve(position, r.isolation)
	if err != nil {
		return err
	}
	r.bound, r.truncation = now.Bound(r.isolation), now.Truncation
	if from >= r.bound && r.isolation == view.ReadCommitted && r.bound < now.HighWatermark && now.Damage != nil {
		return now.Damage // it may be what holds the last stable offset back
	}
	r.end = min(from, r.bound-1) + 1
	r.walk.Below = r.end
	r.decoder.Retain, r.decoder.MaxDecompressedBytes = true, r.log.options().readLimit()
	return nil
}

// checkTruncation fails if any of what the read began with has been dropped.
func (r *reverser) checkTruncation() (err error) {
	r.truncation, err = r.truncation.CatchUp(r.end)
	return err
}

func (r *reverser) step(yield func(record.Record, error) bool) (more bool, err error) {
	if err := r.log.refreshIfDue(r.ctx); err != nil {
		return false, err
	}
	var batches []record.Batch
	var logStart int64
	before := r.walk
	err = r.log.retry(r.ctx, func(now view.Snapshot) (err error) {
		if err := r.checkTruncation(); err != nil {
			return err
		}
		r.walk, logStart = before, now.LogStart
		if batches, err = r.walk.Step(r.ctx, &now); err == nil {
			batches, err = r.keepShown(&now, batches)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	for _, b := range batches {
		if err := r.decode(b, max(r.walk.Below, logStart), before.Below); err != nil {
			return false, err
		}
		for i := len(r.records) - 1; i >= 0; i-- {
			if err := r.checkTruncation(); err != nil || !yield(r.records[i], nil) {
				return false, err
			}
		}
	}
	return r.walk.Below > logStart, nil
}

// keepShown drops from batches, which descend, those that the isolation level hides.
func (r *reverser) keepShown(now *view.Snapshot, batches []record.Batch) (shown []record.Batch, err error) {
	var aborts view.AbortFilter
	for _, b := range slices.Backward(batches) {
		hidden := b.IsControl() || b.LastOffset() >= r.bound
		if !hidden && r.isolation == view.ReadCommitted && b.IsTransactional() {
			if hidden, err = aborts.Hides(r.ctx, now.Version, b, min(batches[0].LastOffset()+1, r.bound)); err != nil {
				return nil, err
			}
		}
		if !hidden {
			shown = append(shown, b)
		}
	}
	slices.Reverse(shown)
	return shown, nil
}

// decode sets the records to those of a batch from one offset up to another.
func (r *reverser) decode(b record.Batch, from, to int64) error {
	r.records = r.records[:0]
	_ = r.decoder.Reset(b) // Err has it
	for v := r.decoder.Next(); v != nil; v = r.decoder.Next() {
		if v.Offset >= from && v.Offset < to {
			r.records = append(r.records, v.Record())
		}
	}
	if err := r.decoder.Err(); err != nil {
		return r.log.view.Current().Undecodable(r.ctx, b.BaseOffset(), err)
	}
	return nil
}
