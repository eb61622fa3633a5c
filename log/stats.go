package log

import (
	"context"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Stats is a log's present size and what it has done since it was opened.
type Stats struct {
	Offsets Offsets
	// Segments and Bytes cover the whole log, and LocalBytes what is on the local disk.
	Segments          int
	Bytes, LocalBytes int64
	// OldestTransaction is the timestamp at which the oldest open transaction
	// began, or zero.
	OldestTransaction time.Time

	Appended Throughput
	// AppendLatency has every synced append, and one in 64 of the others.
	AppendLatency Latency
	SyncLatency   Latency
	Rolls         int64

	// Cleanings counts the passes of [Log.Clean]. DeletedBytes is what retention,
	// tiering and [Log.DeleteBefore] have removed, CompactedBytes what compaction
	// has, and TieredBytes what has been copied to the store.
	Cleanings, DeletedBytes, CompactedBytes, TieredBytes int64
	// BackgroundFailures counts the [BackgroundFailure] events.
	BackgroundFailures int64
	// Err is why the log takes no more writes, [ErrFailed] or [ErrClosed], or nil.
	Err error
}

// Throughput counts batches, and their records and stored bytes.
type Throughput struct {
	Batches, Records, Bytes int64
}

func (t *Throughput) add(more Throughput) {
	t.Batches, t.Records, t.Bytes = t.Batches+more.Batches, t.Records+more.Records, t.Bytes+more.Bytes
}

// Latency is a histogram of durations.
type Latency struct {
	Count int64
	Sum   time.Duration
	// Buckets[i] counts those of at most 2^i microseconds that no earlier bucket
	// has. The longer ones, of over eight seconds, are in Count alone.
	Buckets [24]int64
}

// Stats returns the log's statistics. It waits for no append.
func (l *Log) Stats() Stats {
	ctx := context.Background()
	_ = l.refresh(ctx) // reads report it
	now, err := l.core.view.detailed()
	m := &l.core.meters
	s := Stats{
		Offsets: now.Offsets, Segments: now.segments.Len(), Appended: now.appended,
		AppendLatency: m.appendLatency.read(), SyncLatency: m.syncLatency.read(), Rolls: m.rolls.Load(),
		Cleanings: m.cleanings.Load(), DeletedBytes: m.deletedBytes.Load(),
		CompactedBytes: m.compactedBytes.Load(), TieredBytes: m.tieredBytes.Load(),
		BackgroundFailures: m.backgroundFailures.Load(), Err: err,
	}
	s.LocalBytes = totalSize(now.local())
	s.Bytes = s.LocalBytes + totalSize(now.between(0, now.localStart))
	if err == nil {
		s.Err = l.core.writable()
	}
	if now.firstOpen != math.MaxInt64 {
		s.OldestTransaction, _ = now.timeAt(ctx, now.firstOpen) // zero will do
	}
	return s
}

const latencySample = 64

type meters struct {
	appendLatency, syncLatency                histogram
	rolls, cleanings, backgroundFailures      atomic.Int64
	deletedBytes, compactedBytes, tieredBytes atomic.Int64
}

type histogram struct {
	sum     atomic.Int64
	buckets [len(Latency{}.Buckets) + 1]atomic.Int64
}

func (h *histogram) observe(d time.Duration) {
	bucket := bits.Len64(uint64(max(d-1, 0) / time.Microsecond))
	h.buckets[min(bucket, len(h.buckets)-1)].Add(1)
	h.sum.Add(int64(d))
}

func (h *histogram) read() Latency {
	l := Latency{Sum: time.Duration(h.sum.Load())}
	for i := range h.buckets {
		n := h.buckets[i].Load()
		if l.Count += n; i < len(l.Buckets) {
			l.Buckets[i] = n
		}
	}
	return l
}
