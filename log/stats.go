package log

import (
	"context"
	"math"
	"time"

	"github.com/strake/strake/log/internal/view"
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
	l.latest()
	now, err := l.view.Details()
	r := l.reporter
	appends, syncs := l.appender.Stats()
	s := Stats{
		Offsets: Offsets(now.Offsets), Segments: now.Len(), Appended: Throughput(now.Appended),
		AppendLatency: Latency(appends), SyncLatency: Latency(syncs), Rolls: r.rolls.Load(),
		Cleanings: r.cleanings.Load(), DeletedBytes: r.deletedBytes.Load(),
		CompactedBytes: r.compactedBytes.Load(), TieredBytes: r.tieredBytes.Load(),
		BackgroundFailures: r.backgroundFailures.Load(), Err: err,
	}
	s.LocalBytes = view.Size(now.Local())
	s.Bytes = s.LocalBytes + view.Size(now.Between(0, now.LocalStart))
	if err == nil && !l.dir.ReadOnly {
		s.Err = l.appender.Err()
	}
	if now.FirstOpen != math.MaxInt64 {
		began, _ := now.TimeAt(context.Background(), now.FirstOpen) // none will do
		s.OldestTransaction = timeOrZero(began)
	}
	return s
}
