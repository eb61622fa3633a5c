package log_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestZeroOptionsExpireNothing(t *testing.T) {
	var c clock
	l := newLog(t, log.Options{Clock: c.now})
	must(l.AppendBatch(idempotent(7, 0, 0, value("v"))))
	fillSegments(l, 5, 10)
	c.advance(100 * 365 * day)
	require.Zero(t, must(l.Clean(t.Context())))
	require.Equal(t, span(0, 10), offsetsIn(l, log.ReadCommitted))
	require.Len(t, must(l.Producers(t.Context())), 1)
}

func TestRetentionStopsAtTheHighWatermark(t *testing.T) {
	for _, retention := range []log.Retention{{Age: time.Hour}, {Bytes: 1}} {
		var c clock
		l := newLog(t, log.Options{Mode: log.Replicated, Sync: log.SyncNever, Clock: c.now, Retention: retention})
		fillSegments(l, 100, 200, 210)
		check(l.SetHighWatermark(150))
		c.advance(day)
		require.Equal(t, 1, must(l.Clean(t.Context())).Deleted.Segments)
		requireOffsets(t, l, 100, 150, 150, 210)
	}
}

func TestOneFutureTimestampNeedNotStopRetention(t *testing.T) {
	inMicroseconds := record.Record{Timestamp: time.UnixMilli(epoch.UnixMicro())}
	var c clock
	l := newLog(t, log.Options{Clock: c.now, Retention: log.Retention{Age: 2 * day}})
	must(l.Append(inMicroseconds))
	check(l.Roll())
	reconfigure(t, l, func(o *log.Options) { o.MaxTimestampLead = time.Hour })
	require.ErrorIs(t, errorOf(l.Append(inMicroseconds)), log.ErrInvalidTimestamp)

	for _, step := range []struct {
		wait   time.Duration
		ignore bool
		start  int64
	}{{47 * time.Hour, true, 0}, {2 * time.Hour, false, 0}, {0, true, 1}} {
		c.advance(step.wait)
		l = reopen(t, l)
		reconfigure(t, l, func(o *log.Options) { o.Retention.IgnoreFutureTimestamps = step.ignore })
		must(l.Clean(t.Context()))
		require.Equal(t, step.start, l.Offsets().LogStart)
	}
}

func TestPlanCleanSaysWhatCleanDoesAndChangesNothing(t *testing.T) {
	for _, name := range []string{"compaction", "tiering", "tiering of the last segment"} {
		t.Run(name, func(t *testing.T) {
			disk, dir := newDisk(t)
			opts := log.Options{Retention: log.Retention{Bytes: 1500}, SegmentBytes: 400}
			switch name {
			case "compaction":
				opts.Compaction.Enabled = true
			case "tiering":
				opts.Tier = log.Tier{URL: "file://" + disk.Path("store"), Local: log.Retention{Bytes: 500}}
			default:
				opts.Tier = log.Tier{URL: "file://" + disk.Path("store"), Local: log.Retention{Bytes: log.KeepNone}}
			}
			l := openLog(t, dir, opts)
			for i := range 42 {
				must(l.Append(pair(fmt.Sprint(i%3), "v")))
			}
			disk.RunBackground()
			steps := disk.Steps()
			planned := must(l.PlanClean(t.Context()))
			opts.ReadOnly = true
			require.Equal(t, planned, must(openLog(t, dir, opts).PlanClean(t.Context())))
			require.Empty(t, disk.Trace()[steps:])

			require.Equal(t, must(l.Clean(t.Context())), planned)
			require.Positive(t, planned.Deleted.Bytes)
			require.Positive(t, planned.Compacted.Bytes+planned.Evicted.Bytes)
		})
	}
}

// afterUpkeep lets time pass in a bubble, and the passes that it starts end.
func afterUpkeep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestManyLogsShareAFewWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _ := newDisk(t)
		before := runtime.NumGoroutine()
		upkeep := log.NewUpkeep(2, time.Minute)
		defer upkeep.Close()
		var logs []*log.Log
		for i := range 50 {
			l := openLog(t, disk.Path(fmt.Sprint("orders-", i)), log.Options{Upkeep: upkeep, Retention: log.Retention{Age: 90 * time.Second}})
			fill(l, 2)
			logs = append(logs, l)
		}
		require.NoError(t, logs[0].Close())
		for _, start := range []int64{0, 2} {
			afterUpkeep(time.Minute)
			require.LessOrEqual(t, runtime.NumGoroutine()-before, 3)
			for _, l := range logs[1:] {
				requireOffsets(t, l, start, 2, 2, 2)
			}
		}
		require.Zero(t, logs[0].Stats().Cleanings)

		upkeep.Close()
		fill(logs[1], 3)
		afterUpkeep(time.Hour)
		requireOffsets(t, logs[1], 2, 3, 3, 3)
	})
}

func TestUpkeepCompactsOnlyWhenItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upkeep := log.NewUpkeep(1, time.Minute)
		defer upkeep.Close()
		l := newLog(t, log.Options{Upkeep: upkeep, Compaction: log.Compaction{Enabled: true, MaxLag: time.Hour, TombstoneAge: 2 * time.Hour}})
		must(l.Append(pair("k0000", "old")))
		must(l.Append(pair("k0000", "new")))
		fillSegments(l, 10, 10)
		afterUpkeep(time.Minute)
		require.Equal(t, span(1, 10), offsetsIn(l, log.ReadCommitted), "all of it was dirty")

		must(l.Append(pair("k0000", "newer")))
		check(l.Roll())
		must(l.Append(tombstone("k0002")))
		afterUpkeep(time.Hour)
		require.Equal(t, span(1, 12), offsetsIn(l, log.ReadCommitted), "too little is dirty")
		afterUpkeep(time.Minute)
		require.Equal(t, span(3, 12), offsetsIn(l, log.ReadCommitted), "MaxLag has passed")
		afterUpkeep(2 * time.Hour)
		require.Equal(t, span(3, 11), offsetsIn(l, log.ReadCommitted), "the tombstone has expired")
	})
}
