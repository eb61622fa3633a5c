package prom

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/strake/strake/log"
)

var totalMetrics = []metric[totals]{
	total(gauge, "logs", "Logs that are reported.",
		func(t *totals) int64 { return t.logs }),
	total(gauge, "logs_omitted", "Logs without series of their own: beyond the limit, or with the labels of another.",
		func(t *totals) int64 { return t.omitted }),
	total(gauge, "logs_failed", "Logs that take no writes until they are reopened.",
		func(t *totals) int64 { return t.failed }),
	total(gauge, "cursors_omitted", "Cursors that are beyond the limit, in logs that have series of their own.",
		func(t *totals) int64 { return t.omittedCursors }),
	total(gauge, "segments", "Segments, local or remote.",
		func(t *totals) int64 { return t.segments }),
	total(gauge, "size_bytes", "Stored batches, local or remote.",
		func(t *totals) int64 { return t.bytes }),
	total(gauge, "local_size_bytes", "Stored batches on the local disk.",
		func(t *totals) int64 { return t.localBytes }),
	total(gauge, "uncommitted_offsets", "Offsets between the high watermark and the log end.",
		func(t *totals) int64 { return t.uncommitted }),
	total(gauge, "unsynced_offsets", "Offsets that a power loss could take.",
		func(t *totals) int64 { return t.unsynced }),
	total(gauge, "oldest_transaction_age_seconds", "Age of the oldest open transaction, or 0.",
		func(t *totals) float64 { return t.transactionAge.Seconds() }),

	total(counter, "appended_batches_total", "Batches appended.",
		func(t *totals) int64 { return t.appended.Batches }),
	total(counter, "appended_records_total", "Records appended, markers included.",
		func(t *totals) int64 { return t.appended.Records }),
	total(counter, "appended_bytes_total", "Bytes appended, as stored.",
		func(t *totals) int64 { return t.appended.Bytes }),
	total(counter, "rolls_total", "Segments begun.",
		func(t *totals) int64 { return t.rolls }),
	total(counter, "cleanings_total", "Passes of retention, compaction and tiering.",
		func(t *totals) int64 { return t.cleanings }),
	total(counter, "deleted_bytes_total", "Bytes removed by retention or trimming, or from the local disk by tiering.",
		func(t *totals) int64 { return t.deletedBytes }),
	total(counter, "compacted_bytes_total", "Bytes removed by compaction.",
		func(t *totals) int64 { return t.compactedBytes }),
	total(counter, "tiered_bytes_total", "Bytes of batches copied to an object store.",
		func(t *totals) int64 { return t.tieredBytes }),
	total(counter, "background_failures_total", "Syncs, sealings and cleanings that failed in the background.",
		func(t *totals) int64 { return t.backgroundFailures }),
}

var partitionMetrics = []metric[sample]{
	perPartition(gauge, "log_start_offset", "The first offset that can be read.",
		func(s *sample) int64 { return s.Offsets.LogStart }),
	perPartition(gauge, "last_stable_offset", "The offset below which every transaction is decided.",
		func(s *sample) int64 { return s.Offsets.LastStable }),
	perPartition(gauge, "high_watermark", "The offset at which consumers stop.",
		func(s *sample) int64 { return s.Offsets.HighWatermark }),
	perPartition(gauge, "log_end_offset", "The offset that the next record gets.",
		func(s *sample) int64 { return s.Offsets.LogEnd }),
	perPartition(gauge, "segments", "Segments, local or remote.",
		func(s *sample) int64 { return int64(s.Segments) }),
	perPartition(gauge, "size_bytes", "Stored batches, local or remote.",
		func(s *sample) int64 { return s.Bytes }),
	perPartition(gauge, "local_size_bytes", "Stored batches on the local disk.",
		func(s *sample) int64 { return s.LocalBytes }),
	perPartition(gauge, "oldest_transaction_age_seconds", "Age of the oldest open transaction, or 0.",
		func(s *sample) float64 { return s.transactionAge.Seconds() }),
	perPartition(gauge, "failed", "1 if the log takes no writes until it is reopened.",
		func(s *sample) int64 { return s.failed }),
	perPartition(counter, "appended_bytes_total", "Bytes appended since the log was opened, as stored.",
		func(s *sample) int64 { return s.Appended.Bytes }),
}

var (
	appendDuration = prometheus.NewDesc("strake_append_duration_seconds",
		"Time that an append takes: every synced one, and one in 64 of the others.", nil, nil)
	syncDuration = prometheus.NewDesc("strake_sync_duration_seconds", "Time that a sync takes.", nil, nil)
)

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

// A metric is one number that is read from a T.
type metric[T any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*T) float64
}

func (m metric[T]) of(source *T, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(m.desc, m.kind, m.value(source), labels...)
}

func total[N int64 | float64](kind prometheus.ValueType, name, help string, value func(*totals) N) metric[totals] {
	desc := prometheus.NewDesc("strake_"+name, help, nil, nil)
	return metric[totals]{desc, kind, func(t *totals) float64 { return float64(value(t)) }}
}

func perPartition[N int64 | float64](kind prometheus.ValueType, name, help string, value func(*sample) N) metric[sample] {
	desc := prometheus.NewDesc("strake_partition_"+name, help, []string{"topic", "partition"}, nil)
	return metric[sample]{desc, kind, func(s *sample) float64 { return float64(value(s)) }}
}

func histogram(desc *prometheus.Desc, l *log.Latency) prometheus.Metric {
	buckets, atMost := make(map[float64]uint64, len(l.Buckets)), uint64(0)
	for i, n := range l.Buckets {
		atMost += uint64(n)
		buckets[float64(time.Microsecond<<i)/float64(time.Second)] = atMost
	}
	return prometheus.MustNewConstHistogram(desc, uint64(l.Count), l.Sum.Seconds(), buckets)
}
