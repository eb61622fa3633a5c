package main

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A truncation is the setting in which a log loses its last batch.
type truncation struct {
	// idempotent gives the batches a producer, whose state must go back too.
	idempotent bool
	// lent keeps a Fetched of that batch open, so that the segment must be copied.
	lent bool
}

// truncates fills one segment with 16 KiB batches, syncs it, and times dropping the last.
// The log stays open throughout, since what it finds at Open is never cut in place.
func (l *lab) truncates(bytes int64, how truncation) subject {
	return subject{size(bytes), func(dir string) (_ []figure, err error) {
		lg, err := log.Open(dir, log.Options{Sync: log.SyncNever})
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		f := newFiller(lg, recordsIn16KiB)
		if how.idempotent {
			f.producer = &record.Producer{ID: 1}
		}
		if err := errors.Join(f.appendBatches(l.ctx, bytes/unsynced(recordsIn16KiB).batchBytes()), lg.Sync()); err != nil {
			return nil, err
		}
		f.next -= recordsIn16KiB
		t, err := l.timeTruncation(lg, f.next, how.lent)
		if err != nil {
			return nil, err
		}
		// A producer that was not taken back would have this batch dropped as a duplicate.
		if err := errors.Join(expect("end after the truncation", lg.Offsets().LogEnd, f.next), f.appendBatch()); err != nil {
			return nil, err
		}
		return []figure{t.each("")}, l.scanRange(lg, 0, f.next)
	}}
}

// timeTruncation notes it if the log did not go the way that the row means to measure.
func (l *lab) timeTruncation(lg *log.Log, offset int64, lent bool) (t timing, err error) {
	if lent {
		var fetched *log.Fetched
		if fetched, err = lg.Fetch(l.ctx, log.FetchRequest{Offset: offset}); err != nil {
			return t, err
		}
		defer closing(fetched, &err)
	}
	path := filepath.Join(lg.Dir(), layout.Name(0, layout.Log))
	before, err := os.Stat(path)
	if err != nil {
		return t, err
	}
	if t, err = timed(unlimited, func(*atomic.Bool) (int64, error) { return 1, lg.TruncateTo(offset) }); err != nil {
		return t, err
	}
	after, err := os.Stat(path)
	switch {
	case err != nil:
	case os.SameFile(before, after) && lent:
		err = errors.New("a segment was cut in place under an open Fetched")
	case !os.SameFile(before, after) && !lent:
		l.notef("The segment was copied, not cut in place.")
	}
	return t, err
}
