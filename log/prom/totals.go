package prom

import (
	"time"

	"github.com/strake/strake/log"
)

// totals sums up the logs of one scrape.
type totals struct {
	activity
	logs, omitted, failed       int64
	omittedCursors              int64
	segments, bytes, localBytes int64
	uncommitted, unsynced       int64
	transactionAge              time.Duration
}

func (t *totals) add(s *sample) {
	t.activity.add(activityOf(&s.Stats))
	t.logs++
	t.failed += s.failed
	t.segments += int64(s.Segments)
	t.bytes += s.Bytes
	t.localBytes += s.LocalBytes
	t.uncommitted += s.Offsets.LogEnd - s.Offsets.HighWatermark
	t.unsynced += s.Offsets.LogEnd - max(s.Offsets.Durable, s.Offsets.LogStart)
	t.transactionAge = max(t.transactionAge, s.transactionAge)
}

// activity is the part of the statistics that only grows.
type activity struct {
	appended                                  log.Throughput
	appendLatency, syncLatency                log.Latency
	rolls, cleanings, backgroundFailures      int64
	deletedBytes, compactedBytes, tieredBytes int64
}

func activityOf(s *log.Stats) activity {
	return activity{
		appended: s.Appended, appendLatency: s.AppendLatency, syncLatency: s.SyncLatency,
		rolls: s.Rolls, cleanings: s.Cleanings, backgroundFailures: s.BackgroundFailures,
		deletedBytes: s.DeletedBytes, compactedBytes: s.CompactedBytes, tieredBytes: s.TieredBytes,
	}
}

func (a *activity) add(more activity) {
	a.appended.Batches += more.appended.Batches
	a.appended.Records += more.appended.Records
	a.appended.Bytes += more.appended.Bytes
	addLatency(&a.appendLatency, &more.appendLatency)
	addLatency(&a.syncLatency, &more.syncLatency)
	a.rolls += more.rolls
	a.cleanings += more.cleanings
	a.backgroundFailures += more.backgroundFailures
	a.deletedBytes += more.deletedBytes
	a.compactedBytes += more.compactedBytes
	a.tieredBytes += more.tieredBytes
}

func addLatency(sum, more *log.Latency) {
	sum.Count += more.Count
	sum.Sum += more.Sum
	for i, n := range more.Buckets {
		sum.Buckets[i] += n
	}
}
