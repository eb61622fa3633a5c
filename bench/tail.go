package main

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	followers  = 100
	tick       = 10 * time.Millisecond
	gapMeasure = "longest gap between ticks"
)

// timeEach appends single records, each with a key of its own, for as long as
// more says so and at most a burst. It checks that they read back.
func (l *lab) timeEach(lg *log.Log, more func() bool) ([]time.Duration, error) {
	latencies := make([]time.Duration, 0, l.burst/unsynced(1).batchBytes())
	first, values := lg.Offsets().LogEnd, newValues(1, valueBytes)
	records := []record.Record{{Key: values[0][:stampBytes], Value: values[0]}}
	_, err := timed(unlimited, func(*atomic.Bool) (_ int64, err error) {
		for err == nil && (len(latencies) == 0 || len(latencies) < cap(latencies) && more()) {
			stamp(values, first+int64(len(latencies)))
			started := time.Now()
			_, err = lg.Append(records...)
			latencies = append(latencies, time.Since(started))
		}
		return 0, err
	})
	if err != nil {
		return nil, err
	}
	return latencies, l.scanRange(lg, first, first+int64(len(latencies)))
}

// quantiles returns a function that gives the latency which a share of them do not exceed.
func quantiles(latencies []time.Duration) func(share float64) time.Duration {
	sorted := slices.Sorted(slices.Values(latencies))
	return func(share float64) time.Duration { return sorted[int(share*float64(len(sorted)-1))] }
}

func percentiles(latencies []time.Duration) []figure {
	at := quantiles(latencies)
	return []figure{
		seconds("p50", at(0.5)), seconds("p99", at(0.99)), seconds("p99.9", at(0.999)), seconds("maximum", at(1)),
		count("appends", len(latencies)),
	}
}

// tails returns a subject that does work on a new, unsynced log.
func (l *lab) tails(compaction log.Compaction, work func(*log.Log) ([]figure, error)) subject {
	return subject{peer.Strake.Name, func(dir string) (_ []figure, err error) {
		lg, err := log.Open(dir, log.Options{Sync: log.SyncNever, SegmentBytes: l.segment, Compaction: compaction})
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		return work(lg)
	}}
}

// acrossRolls also sets the appends that rolled beside the flush of a segment,
// for which they must not wait.
func (l *lab) acrossRolls() subject {
	return l.tails(log.Compaction{}, func(lg *log.Log) ([]figure, error) {
		latencies, err := l.timeEach(lg, func() bool { return true })
		if err != nil {
			return nil, err
		}
		if err := lg.Sync(); err != nil {
			return nil, err
		}
		metadata, err := lg.Metadata(l.ctx, log.MetadataFilter{})
		if err != nil {
			return nil, err
		}
		var slowest time.Duration
		for _, s := range metadata.Segments[1:] {
			slowest = max(slowest, latencies[s.BaseOffset])
		}
		flush, err := l.timeFlush(lg)
		return append(percentiles(latencies), seconds("slowest append that rolled", slowest), flush.each("flush of one segment")), err
	})
}

// timeFlush fills a new segment, and times its sync.
func (l *lab) timeFlush(lg *log.Log) (timing, error) {
	batches := l.segment / unsynced(recordsIn16KiB).batchBytes()
	if err := errors.Join(lg.Roll(), lg.Sync(), newFiller(lg, recordsIn16KiB).appendBatches(l.ctx, batches)); err != nil {
		return timing{}, err
	}
	return timed(unlimited, func(*atomic.Bool) (int64, error) { return 1, lg.Sync() })
}

// withFollowers yields between appends, so that there are followers to wake.
func (l *lab) withFollowers() subject {
	return l.tails(log.Compaction{}, func(lg *log.Log) ([]figure, error) {
		ctx, cancel := context.WithCancel(l.ctx)
		defer cancel()
		var group errgroup.Group
		for range followers {
			group.Go(func() error { return follow(ctx, lg) })
		}
		deadline := time.Now().Add(l.limit)
		latencies, err := l.timeEach(lg, func() bool {
			runtime.Gosched()
			return time.Now().Before(deadline)
		})
		if err == nil {
			_, err = lg.Append(record.Record{})
		}
		if err != nil {
			cancel()
		}
		if err := errors.Join(err, group.Wait()); err != nil {
			return nil, err
		}
		return percentiles(latencies), nil
	})
}

// follow checks every record up to the first one without a value.
func follow(ctx context.Context, lg *log.Log) error {
	var next int64
	for r, err := range lg.Follow(ctx, log.Earliest, log.ReadUncommitted) {
		if err != nil {
			return err
		}
		if r.Value == nil {
			return expect("records followed", next, r.Offset)
		}
		if err := expect("record followed", stampOf(r.Value), next); err != nil {
			return err
		}
		next++
	}
	return errors.New("following ended early")
}

func (l *lab) duringCompaction() subject {
	return l.tails(log.Compaction{Enabled: true}, func(lg *log.Log) ([]figure, error) {
		if err := l.fillWithRepeatedKeys(lg); err != nil {
			return nil, err
		}
		var cleaned log.Cleaned
		var done atomic.Bool
		var group errgroup.Group
		group.Go(func() (err error) {
			defer done.Store(true)
			cleaned, err = lg.Clean(l.ctx)
			return err
		})
		latencies, err := l.timeEach(lg, func() bool { return !done.Load() })
		if err := errors.Join(err, group.Wait()); err != nil {
			return nil, err
		}
		if cleaned.Compacted.Records == 0 {
			return nil, errors.New("compaction dropped nothing")
		}
		return percentiles(latencies), nil
	})
}

// fillWithRepeatedKeys seals a segment's worth of records, with every key twice.
func (l *lab) fillWithRepeatedKeys(lg *log.Log) error {
	f := newFiller(lg, recordsIn16KiB)
	batches := l.segment / unsynced(recordsIn16KiB).batchBytes()
	for range batches {
		for i := range f.records {
			key := (f.next + int64(i)) % (batches * recordsIn16KiB / 2)
			f.records[i].Key = strconv.AppendInt(f.records[i].Key[:0], key, 10)
		}
		if err := f.appendBatch(); err != nil {
			return err
		}
	}
	return errors.Join(lg.Roll(), lg.Sync())
}

// ticksBesideScan has a scanner for each thread of the scheduler, so that page
// faults could stall them all. The files are first given to prepare.
func (l *lab) ticksBesideScan(name string, prepare func(dir string) error) subject {
	return subject{name, func(string) (_ []figure, err error) {
		d, err := l.ofBytes(l.large / 2)()
		if err != nil {
			return nil, err
		}
		if err := prepare(d.dir); err != nil {
			return nil, err
		}
		lg, err := d.open()
		if err != nil {
			return nil, err
		}
		defer closing(lg, &err)
		readBefore := bytesReadFromDisk()
		gap, err := longestGap(func() error {
			var group errgroup.Group
			scanners := int64(runtime.GOMAXPROCS(0))
			for i := range scanners {
				group.Go(func() error { return l.scanRange(lg, d.records()*i/scanners, d.records()*(i+1)/scanners) })
			}
			return group.Wait()
		})
		return []figure{seconds(gapMeasure, gap), {"read from the disk", report.Bytes, bytesReadFromDisk() - readBefore}}, err
	}}
}

func evictFiles(dir string) error { return eachFile(dir, evict) }

func bytesReadFromDisk() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return float64(usage.Inblock) * 512
}

// longestGap returns the longest that a goroutine waited for a tick during work.
func longestGap(work func() error) (longest time.Duration, err error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var done atomic.Bool
	var group sync.WaitGroup
	last := time.Now()
	group.Go(func() {
		for range ticker.C {
			now := time.Now()
			if longest, last = max(longest, now.Sub(last)), now; done.Load() {
				return
			}
		}
	})
	err = work()
	done.Store(true)
	group.Wait()
	return longest, err
}
