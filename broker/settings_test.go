package broker_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestEachSettingReachesTheOpenLog(t *testing.T) {
	c := fresh(t, broker.Options{Log: log.Options{Retention: log.Retention{Age: time.Hour}}})
	create(t, c, broker.NewTopic{Name: "t"})
	l := logOf(t, c, "t", 0)
	// Functions are never equal.
	current := func() log.Options {
		o := l.Options()
		o.Clock, o.Tier.Open = nil, nil
		return o
	}
	base, most := current(), strconv.FormatInt(math.MaxInt64, 10)

	for _, test := range []struct {
		name, value string
		want        func(*log.Options)
	}{
		{"retention.ms", "1500", func(o *log.Options) { o.Retention.Age = 1500 * time.Millisecond }},
		{"retention.ms", "-1", func(o *log.Options) { o.Retention.Age = 0 }},
		{"retention.ms", "0", func(o *log.Options) { o.Retention.Age = log.KeepNone }},
		{"retention.ms", most, func(o *log.Options) { o.Retention.Age = time.Duration(math.MaxInt64).Truncate(time.Millisecond) }},
		{"retention.bytes", "100", func(o *log.Options) { o.Retention.Bytes = 100 }},
		{"retention.bytes", "0", func(o *log.Options) { o.Retention.Bytes = log.KeepNone }},
		{"cleanup.policy", "compact", func(o *log.Options) { o.Compaction.Enabled, o.Retention.Age = true, 0 }},
		{"cleanup.policy", "delete, compact", func(o *log.Options) { o.Compaction.Enabled = true }},
		{"cleanup.policy", "", func(o *log.Options) { o.Retention.Age = 0 }},
		{"segment.bytes", "1000", func(o *log.Options) { o.SegmentBytes = 1000 }},
		{"segment.ms", "1", func(o *log.Options) { o.SegmentAge = time.Millisecond }},
		{"segment.index.bytes", "240", func(o *log.Options) { o.IndexBytes = 240 }},
		{"max.message.bytes", "500", func(o *log.Options) { o.MaxBatchBytes = 500 }},
		{"max.message.bytes", "0", func(o *log.Options) { o.MaxBatchBytes = 1 }},
		{"compression.type", "zstd", func(o *log.Options) { o.Recompress, o.Compression = true, record.Zstd }},
		{"compression.type", "uncompressed", func(o *log.Options) { o.Recompress = true }},
		{"compression.type", "producer", func(*log.Options) {}},
		{"message.timestamp.type", "LogAppendTime", func(o *log.Options) { o.LogAppendTime = true }},
		{"message.timestamp.before.max.ms", "0", func(o *log.Options) { o.MaxTimestampAge = time.Nanosecond }},
		{"message.timestamp.after.max.ms", "1000", func(o *log.Options) { o.MaxTimestampLead = time.Second }},
		{"delete.retention.ms", "0", func(o *log.Options) { o.Compaction.TombstoneAge = log.KeepNone }},
		{"min.compaction.lag.ms", "1000", func(o *log.Options) { o.Compaction.MinLag = time.Second }},
		{"max.compaction.lag.ms", "1000", func(o *log.Options) { o.Compaction.MaxLag = time.Second }},
		{"retention.bytes", "-7", func(*log.Options) {}},
		{"segment.index.bytes", "4", func(o *log.Options) { o.IndexBytes = 24 }},
		{"internal.segment.bytes", "500", func(o *log.Options) { o.SegmentBytes = 500 }},
		{"local.retention.ms", "1000", func(o *log.Options) { o.Tier.Local.Age = time.Second }},
		{"local.retention.ms", "-1", func(*log.Options) {}},
		{"local.retention.bytes", "0", func(o *log.Options) { o.Tier.Local.Bytes = log.KeepNone }},
		{"min.insync.replicas", "3", func(*log.Options) {}},
		{"preallocate", "true", func(*log.Options) {}},
		{"max.decompressed.message.bytes", "2147483639", func(*log.Options) {}},
		{"min.cleanable.dirty.ratio", "0.25", func(o *log.Options) { o.Compaction.MinDirtyRatio = 0.25 }},
	} {
		reconfigure(t, c, broker.Reconfiguration{Topic: "t", ResetAll: true, Set: map[string]string{test.name: test.value}})
		want := base
		test.want(&want)
		require.Equal(t, want, current(), "%s=%s", test.name, test.value)
	}

	defaults := make(map[string]string)
	for _, s := range c.Settings(nil) {
		defaults[s.Name] = s.Value
	}
	require.Subset(t, defaults, map[string]string{
		"retention.ms": "3600000", "retention.bytes": "-1", "cleanup.policy": "delete",
		"max.message.bytes": "1048588", "max.compaction.lag.ms": most, "segment.bytes": "1073741824",
	})
	reconfigure(t, c, broker.Reconfiguration{Topic: "t", Set: defaults})
	require.Equal(t, base, current(), "setting each to its default changes nothing")
}

func TestSettingsChangeTogetherOrNotAtAll(t *testing.T) {
	c := fresh(t, broker.Options{Tune: func(_ string, partition int32, o *log.Options) { o.ProducerExpiry = time.Duration(partition) }})
	create(t, c, broker.NewTopic{Name: "t", Partitions: 2, Settings: map[string]string{"max.compaction.lag.ms": "10", "segment.ms": "5"}})
	for _, bad := range [][2]string{
		{"retention.ms", "-2"}, {"retention.ms", "1h"}, {"segment.bytes", "60"}, {"segment.bytes", "2147483648"},
		{"segment.ms", "0"}, {"cleanup.policy", "shred"}, {"compression.type", "brotli"}, {"message.timestamp.type", "Now"},
		{"min.cleanable.dirty.ratio", "NaN"}, {"min.compaction.lag.ms", "11"}, {"colour", "red"},
		{"min.insync.replicas", "0"}, {"preallocate", "yes"}, {"compression.gzip.level", "0"}, {"flush.messages", "0"},
		{"leader.replication.throttled.replicas", "0:1,*"}, {"max.decompressed.message.bytes", "1048576"}, {"remote.storage.enable", "true"},
	} {
		_, err := c.Reconfigure(broker.Reconfiguration{Topic: "t", Set: map[string]string{"retention.bytes": "1", bad[0]: bad[1]}})
		require.ErrorIs(t, err, broker.ErrInvalidSetting, bad)
	}
	_, err := c.Reconfigure(broker.Reconfiguration{Topic: "t", Reset: []string{"colour"}})
	require.ErrorIs(t, err, broker.ErrInvalidSetting)
	require.Empty(t, reconfigure(t, c, broker.Reconfiguration{Topic: "t", ResetAll: true, ValidateOnly: true}).Settings)
	changed := reconfigure(t, c, broker.Reconfiguration{Topic: "t", Reset: []string{"max.compaction.lag.ms"}})
	require.Equal(t, c.Topics()[0], changed)
	clear(changed.Settings)
	require.NotEmpty(t, c.Topics()[0].Settings, "the result is a copy")
	require.EqualValues(t, 1, logOf(t, c, "t", 1).Options().ProducerExpiry)

	c = reopen(t, c)
	settings := c.Topics()[0].Settings
	require.Equal(t, map[string]string{"segment.ms": "5"}, settings)
	require.Contains(t, c.Settings(settings), broker.Setting{Name: "segment.ms", Value: "5", Default: "604800000", Overridden: true})
}

func TestFlushSettingsOnlyMakeSyncingStricter(t *testing.T) {
	second, most := log.SyncEvery(time.Second), strconv.FormatInt(math.MaxInt64, 10)
	changes := [][2]string{{"flush.ms", "0"}, {"flush.ms", "10"}, {"flush.ms", "5000"}, {"flush.ms", most}, {"flush.messages", "100"}, {"flush.messages", most}}
	for base, want := range map[log.SyncPolicy][]log.SyncPolicy{
		log.SyncAlways: {log.SyncAlways, log.SyncAlways, log.SyncAlways, log.SyncAlways, log.SyncAlways, log.SyncAlways},
		second:         {log.SyncAlways, second / 100, second, second, log.SyncAlways, second},
		log.SyncNever:  {log.SyncAlways, second / 100, 5 * second, log.SyncNever, log.SyncAlways, log.SyncNever},
	} {
		c := fresh(t, broker.Options{Log: log.Options{Sync: base}, Volume: &log.VolumeOptions{}})
		create(t, c, broker.NewTopic{Name: "t"})
		for i, change := range changes {
			reconfigure(t, c, broker.Reconfiguration{Topic: "t", ResetAll: true, Set: map[string]string{change[0]: change[1]}})
			require.Equal(t, want[i], logOf(t, c, "t", 0).Options().Sync, "%v over %v", change, base)
		}
	}
}

func TestANewIndexIntervalWaitsForTheNextOpen(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t", Settings: map[string]string{"index.interval.bytes": "0"}})
	write(t, logOf(t, c, "t", 0), "one")
	reconfigure(t, c, broker.Reconfiguration{Topic: "t", Set: map[string]string{"index.interval.bytes": "100"}})
	require.EqualValues(t, 1, logOf(t, c, "t", 0).Options().IndexInterval)
	require.EqualValues(t, 100, logOf(t, reopen(t, c), "t", 0).Options().IndexInterval)
}

func TestABrokerThatReplicatesReadsItsSettingsInOneSpelling(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t", Settings: map[string]string{"min.insync.replicas": " +2", "unclean.leader.election.enable": "TRUE"}})
	c = reopen(t, c)
	require.Subset(t, c.Settings(c.Topics()[0].Settings), []broker.Setting{
		{Name: "min.insync.replicas", Value: "2", Default: "1", Overridden: true},
		{Name: "unclean.leader.election.enable", Value: "true", Default: "false", Overridden: true},
	})
}
