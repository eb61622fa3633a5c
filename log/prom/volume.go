package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/strake/strake/log"
)

var volumeMetrics = []metric[log.VolumeStats]{
	ofVolume(gauge, "logs", "Logs that are open in the volume.",
		func(s *log.VolumeStats) int64 { return int64(s.Logs) }),
	ofVolume(gauge, "logs_awake", "Logs that hold descriptors and mappings; the others are parked.",
		func(s *log.VolumeStats) int64 { return int64(s.Awake) }),
	ofVolume(gauge, "failed", "1 if the journal has failed or is closed, and so takes no entries.",
		volumeFailed),
	ofVolume(gauge, "journal_size_bytes", "Size of the journal's files.",
		func(s *log.VolumeStats) int64 { return s.JournalBytes }),
	ofVolume(gauge, "journal_pending_bytes", "Bytes of the journal that wait for a checkpoint.",
		func(s *log.VolumeStats) int64 { return s.PendingBytes }),

	ofVolume(counter, "parkings_total", "Times that a log was parked.",
		func(s *log.VolumeStats) int64 { return s.Parkings }),
	ofVolume(counter, "journal_entries_total", "Entries written to the journal.",
		func(s *log.VolumeStats) int64 { return s.Entries }),
	ofVolume(counter, "journal_written_bytes_total", "Bytes written to the journal.",
		func(s *log.VolumeStats) int64 { return s.WrittenBytes }),
	ofVolume(counter, "journal_bypasses_total", "Groups of appends that synced their own segment: large ones, or for lack of room in the journal.",
		func(s *log.VolumeStats) int64 { return s.Bypasses }),
	ofVolume(counter, "checkpoints_total", "Times that a file of the journal was emptied.",
		func(s *log.VolumeStats) int64 { return s.Checkpoints }),
}

var journalSyncDuration = prometheus.NewDesc("strake_volume_journal_sync_duration_seconds", "Time that a sync of the journal takes.", nil, nil)

func ofVolume(kind prometheus.ValueType, name, help string, value func(*log.VolumeStats) int64) metric[log.VolumeStats] {
	desc := prometheus.NewDesc("strake_volume_"+name, help, nil, nil)
	return metric[log.VolumeStats]{desc, kind, func(s *log.VolumeStats) float64 { return float64(value(s)) }}
}

func volumeFailed(s *log.VolumeStats) int64 {
	if s.Err != nil {
		return 1
	}
	return 0
}

// A volumeCollector reports the volume that it returns, if any.
type volumeCollector func() *log.Volume

func (volumeCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, m := range volumeMetrics {
		descriptions <- m.desc
	}
	descriptions <- journalSyncDuration
}

func (c volumeCollector) Collect(metrics chan<- prometheus.Metric) {
	v := c()
	if v == nil {
		return
	}
	s := v.Stats()
	for _, m := range volumeMetrics {
		metrics <- m.of(&s)
	}
	metrics <- histogram(journalSyncDuration, &s.SyncLatency)
}
