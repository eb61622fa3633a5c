package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
)

// A log of many segments has one batch of this many records in each.
const recordsPerSmallSegment = 40

// The measures of a log that has grown.
const (
	appendMeasure = "append"
	rollMeasure   = "roll"
	offsetMeasure = "read by offset"
	timeMeasure   = "look-up by time"
	openedHeap    = "heap a segment, opened"
	readHeap      = "heap a segment, all read"
	segmentsRead  = "segments read"
)

func smallSegmentBytes() int64 { return unsynced(recordsPerSmallSegment).batchBytes() * 3 / 2 }

func (l *lab) ofSegments(n int) source {
	return l.dataSet(recordsPerSmallSegment, int64(n), smallSegmentBytes())
}

func (l *lab) opens() subject {
	return subject{peer.Strake.Name, func(string) ([]figure, error) {
		d, err := l.ofSegments(l.segments)()
		if err != nil {
			return nil, err
		}
		t, err := d.timeOpen()
		if err != nil {
			return nil, err
		}
		return []figure{seconds("", t.elapsed)}, expect("records after opening", t.count, d.records())
	}}
}

func (l *lab) kafkaOpens() subject {
	return subject{kafkaName, func(string) (_ []figure, err error) {
		w := unsynced(recordsPerSmallSegment).encoded()
		dir, err := l.kafkaDataSet(w, int64(l.segments), smallSegmentBytes())
		if err != nil {
			return nil, err
		}
		k, err := l.openKafka(dir, w, smallSegmentBytes())
		if err != nil {
			return nil, err
		}
		defer closing(k, &err)
		return []figure{seconds("", k.opening.Elapsed)},
			expect("records after opening", k.opening.Records, int64(l.segments)*recordsPerSmallSegment)
	}}
}

// grown times the basic operations on a data set. It adds a little to it.
// The controls run after its reads, and their figures come last.
func (l *lab) grown(name string, from source, controls ...control) subject {
	return subject{name, l.onWarm(from, func(d dataSet, lg *log.Log) ([]figure, error) {
		end := lg.Offsets().LogEnd
		gets, getErr := getAtRandom(seeking(lg), d.records(), l.limit/4)
		lookUps, lookUpErr := l.lookUpAtRandom(lg, d, l.limit/4)
		var further []figure
		for _, measure := range controls {
			f, err := measure(d, lg)
			if err != nil {
				return nil, err
			}
			further = append(further, f)
		}
		appends, appendErr := l.timeAppends(lg)
		rolls, rollErr := timeRolls(lg)
		figures := []figure{appends.each(appendMeasure), rolls.each(rollMeasure), gets.each(offsetMeasure), lookUps.each(timeMeasure)}
		return append(figures, further...),
			errors.Join(getErr, lookUpErr, appendErr, rollErr, l.scanRange(lg, end, lg.Offsets().LogEnd))
	})}
}

// A control is a measure that has no target, and helps to explain the others.
type control func(dataSet, *log.Log) (figure, error)

// getsWithin reads from only n segments of a log that has a batch in each. Logs
// of any size then put the same data through the processor's caches.
func (l *lab) getsWithin(n int) control {
	return func(d dataSet, lg *log.Log) (figure, error) {
		t, err := getEach(seeking(lg), l.limit/4, d.inSpreadBatches(int64(n)))
		return t.each(fmt.Sprintf("%s, within %d segments", offsetMeasure, n)), err
	}
}

// inSpreadBatches chooses among the offsets of n evenly spread batches.
func (d dataSet) inSpreadBatches(n int64) func(*rand.Rand) int64 {
	perBatch := int64(d.perBatch)
	stride := d.batches / n * perBatch
	return func(random *rand.Rand) int64 { return random.Int64N(n)*stride + random.Int64N(perBatch) }
}

// timeAppends appends single records to a new segment that has room for them all.
func (l *lab) timeAppends(lg *log.Log) (timing, error) {
	options := lg.Options()
	options.SegmentBytes = l.segment
	if err := errors.Join(lg.Reconfigure(options), lg.Roll(), lg.Sync()); err != nil {
		return timing{}, err
	}
	f := newFiller(lg, 1)
	return repeat(l.segment/8/unsynced(1).batchBytes(), unlimited, func(int64) error { return f.appendBatch() })
}

// timeRolls syncs between the rolls, so that none meets a backlog.
func timeRolls(lg *log.Log) (total timing, _ error) {
	const rolls = 10
	f := newFiller(lg, 1)
	for range rolls {
		if err := errors.Join(f.appendBatch(), lg.Sync()); err != nil {
			return total, err
		}
		t, err := timed(unlimited, func(*atomic.Bool) (int64, error) { return 1, lg.Roll() })
		if err != nil {
			return total, err
		}
		total.elapsed, total.count = total.elapsed+t.elapsed, total.count+1
	}
	return total, nil
}

// liveHeap collects twice, which also empties the pools.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// A footprint is the heap that an open log holds.
type footprint struct{ segments, opened, read float64 }

func (l *lab) footprintOf(from source) (f footprint, err error) {
	d, err := from()
	if err != nil {
		return f, err
	}
	before := liveHeap()
	lg, err := d.open()
	if err != nil {
		return f, err
	}
	defer closing(lg, &err)
	f.segments, f.opened = float64(lg.Stats().Segments), liveHeap()-before
	_, err = l.scanAll(lg)
	f.read = liveHeap() - before
	return f, err
}

// heapGrows measures what each further segment costs.
func (l *lab) heapGrows(name string, small, large source) subject {
	return subject{name, func(string) ([]figure, error) {
		from, err := l.footprintOf(small)
		if err != nil {
			return nil, err
		}
		to, err := l.footprintOf(large)
		added := to.segments - from.segments
		return []figure{
			{openedHeap, report.Bytes, (to.opened - from.opened) / added},
			{readHeap, report.Bytes, (to.read - from.read) / added},
		}, err
	}}
}

// staysReadable extends the log of many segments to n, so no other row may use
// it afterwards. It then reopens it and reads it all, in order and at random.
func (l *lab) staysReadable(n int) subject {
	extended := func() (_ dataSet, err error) {
		d, err := l.ofSegments(l.segments)()
		if err != nil {
			return d, err
		}
		lg, err := d.open()
		if err != nil {
			return d, err
		}
		defer closing(lg, &err)
		f := newFiller(lg, d.perBatch)
		for err == nil && lg.Stats().Segments < n {
			err = f.appendBatches(l.ctx, int64(n-lg.Stats().Segments))
		}
		return d, err
	}
	return subject{peer.Strake.Name, l.onWarm(extended, func(_ dataSet, lg *log.Log) ([]figure, error) {
		if _, err := getAtRandom(seeking(lg), lg.Offsets().LogEnd, l.limit); err != nil {
			return nil, err
		}
		held, err := heldByProcess()
		return []figure{
			count(segmentsRead, lg.Stats().Segments),
			count("mappings of the process", held.mappings),
			count("descriptors of the process", held.descriptors),
		}, err
	})}
}
