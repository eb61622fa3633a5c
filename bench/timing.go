package main

import (
	"context"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/strake/strake/bench/internal/report"
)

// unlimited is the time limit of work that must be done in full.
const unlimited = 24 * time.Hour

const allocationsMeasure = "allocations a record"

// A timing is what some work cost.
type timing struct {
	elapsed     time.Duration
	count       int64 // of records, or look-ups
	allocations uint64
}

// timed runs work, which returns how much it did. It raises stop once limit has
// passed, so that a loop need not read the clock. In a CPU profile the work has
// the tag "timed".
func timed(limit time.Duration, work func(stop *atomic.Bool) (int64, error)) (t timing, err error) {
	var stop atomic.Bool
	var before, after runtime.MemStats
	pprof.Do(context.Background(), pprof.Labels("phase", "timed"), func(context.Context) {
		runtime.ReadMemStats(&before)
		defer time.AfterFunc(limit, func() { stop.Store(true) }).Stop()
		started := time.Now()
		t.count, err = work(&stop)
		t.elapsed = time.Since(started)
		runtime.ReadMemStats(&after)
	})
	t.allocations = after.Mallocs - before.Mallocs
	return t, err
}

// repeat times step, at least once, until it has run n times or limit has passed.
func repeat(n int64, limit time.Duration, step func(i int64) error) (timing, error) {
	return timed(limit, func(stop *atomic.Bool) (i int64, err error) {
		for ; err == nil && (i == 0 || i < n && !stop.Load()); i++ {
			err = step(i)
		}
		return i, err
	})
}

// times turns a count of batches into one of their records.
func (t timing) times(perBatch int) timing {
	t.count *= int64(perBatch)
	return t
}

func (t timing) rate() figure {
	return figure{"", report.RecordsPerSecond, float64(t.count) / t.elapsed.Seconds()}
}

func (t timing) each(measure string) figure {
	return figure{measure, report.Seconds, t.elapsed.Seconds() / float64(t.count)}
}

func (t timing) allocationsEach() figure {
	return figure{allocationsMeasure, report.Count, float64(t.allocations) / float64(t.count)}
}

func seconds(measure string, d time.Duration) figure {
	return figure{measure, report.Seconds, d.Seconds()}
}

func count[N int | int64](measure string, n N) figure {
	return figure{measure, report.Count, float64(n)}
}
