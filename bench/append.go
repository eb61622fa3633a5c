package main

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A load is a way to append values.
type load struct {
	valueBytes, perBatch, writers int
	sync                          log.SyncPolicy
}

func unsynced(perBatch int) load { return load{valueBytes, perBatch, 1, log.SyncNever} }

func synced(perBatch, writers int) load { return load{valueBytes, perBatch, writers, log.SyncAlways} }

// batchBytes returns the size of one batch in Kafka's format, uncompressed.
func (w load) batchBytes() int64 {
	records := make([]record.Record, w.perBatch)
	value := make([]byte, w.valueBytes)
	for i := range records {
		records[i].Value = value
	}
	return record.EncodedSize(records...)
}

// A plan is how much of a load one trial does, and in what kind of segment.
type plan struct {
	load
	batches      int64 // for each writer
	limit        time.Duration
	segmentBytes int64
	// fillers values of fillerBytes are appended first, off the clock.
	fillers int64
}

const fillerBytes = 256 << 10

// plan makes an unsynced load a burst across rolls. A synced one starts deep in
// a segment, where the page cache has begun to use large folios.
func (l *lab) plan(w load) plan {
	size := w.batchBytes()
	if w.sync == log.SyncAlways {
		return plan{w, math.MaxInt64, l.limit, 4*l.segment + size, l.segment / fillerBytes}
	}
	return plan{w, max(1, l.burst/size/int64(w.writers)), l.limit, max(l.segment, size), 0}
}

// appends measures a load on a store. Only Strake must finish a burst.
func (l *lab) appends(kind peer.Kind, w load) subject {
	return subject{kind.Name, func(dir string) (figures []figure, err error) {
		p := l.plan(w)
		strakeBurst := kind.Name == peer.Strake.Name && w.sync != log.SyncAlways
		if strakeBurst {
			p.limit = unlimited
		}
		store, err := kind.Open(dir, peer.Settings{Sync: w.sync, SegmentBytes: p.segmentBytes})
		if err != nil {
			return nil, err
		}
		defer closing(store, &err)
		if err := fillStore(store, p.fillers, 2, fillerBytes); err != nil {
			return nil, err
		}
		t, written, err := p.run(store)
		if err != nil {
			return nil, err
		}
		if figures = append(figures, t.rate()); strakeBurst {
			figures = append(figures, t.allocationsEach())
		}
		return figures, readBack(store, p.fillers, w.valueBytes, written...)
	}}
}

// run returns how many values each writer has appended.
func (p plan) run(store peer.Store) (t timing, written []int64, err error) {
	written = make([]int64, p.writers)
	errs := make([]error, p.writers)
	writers := make([]func(stop *atomic.Bool), p.writers)
	for i := range writers {
		values := newValues(p.perBatch, p.valueBytes)
		appendValues := store.Appender(values)
		writers[i] = func(stop *atomic.Bool) {
			var n int64
			var err error
			for batch := int64(0); err == nil && (batch == 0 || batch < p.batches && !stop.Load()); batch++ {
				stamp(values, int64(i)<<writerShift+n)
				err, n = appendValues(), n+int64(len(values))
			}
			written[i], errs[i] = n, err
		}
	}
	t, err = timed(p.limit, func(stop *atomic.Bool) (total int64, _ error) {
		var group sync.WaitGroup
		for _, write := range writers {
			group.Go(func() { write(stop) })
		}
		group.Wait()
		for _, n := range written {
			total += n
		}
		return total, errors.Join(errs...)
	})
	return t, written, err
}

// fillStore appends n values, stamped from zero.
func fillStore(store peer.Store, n int64, perBatch, size int) error {
	values := newValues(perBatch, size)
	for first := int64(0); first < n; first += int64(perBatch) {
		batch := values[:min(int64(perBatch), n-first)]
		stamp(batch, first)
		if err := store.Appender(batch)(); err != nil {
			return err
		}
	}
	return nil
}
