package log_test

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A mapped store dirties a whole large page, which each sync would then write.
func TestATrickleBetweenSyncsIsWrittenBySystemCalls(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	writesOf := func(records, size int) (writes int) {
		disk.BeforeStep(func(step simfs.Step) {
			if step.Op == simfs.Write && filepath.Ext(step.Path) == layout.Log {
				writes++
			}
		})
		defer disk.BeforeStep(nil)
		for range records {
			must(l.Append(record.Record{Value: make([]byte, size)}))
		}
		check(l.Sync())
		return writes
	}
	require.Zero(t, writesOf(1, 100))
	require.Equal(t, 3, writesOf(3, 100))
	require.Less(t, writesOf(100, 10_000), 10, "a burst goes back to the mapping")
	require.Zero(t, writesOf(100, 10_000))
}

func TestSnapshotsOfManyProducersTakeASmallShareAndStillKnowThemAll(t *testing.T) {
	const producers = 12_000
	dir := t.TempDir()
	l := openLog(t, dir, log.Options{Sync: log.SyncNever, SegmentBytes: 32 << 10})
	for id := range int64(producers) {
		must(l.AppendBatch(idempotent(id, 0, 0, value("v"))))
	}
	l = reopen(t, l)
	var stored int64
	for _, name := range namesEnding(dir, layout.Snapshot) {
		stored += must(vfs.At(dir).Stat(name)).Size
	}
	require.Less(t, stored, l.Stats().Bytes)

	check(errors.Join(l.DeleteBefore(producers/2), l.TruncateTo(producers-1)))
	require.Len(t, must(reopen(t, l).Producers(t.Context())), producers-1)
}

func TestManyEpochsCostNoMoreEachThanAFew(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever, Mode: log.Replicated})
	b, next := replicated(0, 0, value("v")), int32(0)
	require.Less(t, testing.AllocsPerRun(2000, func() {
		b.SetBaseOffset(int64(next))
		b.SetLeaderEpoch(next)
		must(l.AppendReplica(b))
		next++
	}), 1.0)
	_, end := l.EndOffsetForEpoch(1000)
	require.EqualValues(t, 1001, end)
}

func TestAbortsAreFoundUnderALongTransaction(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
	outer := must(l.Begin())
	for i := range 5000 {
		if i%1000 == 0 {
			must(outer.Append(value("outer")))
		}
		tx := must(l.Begin())
		must(tx.Append(value("inner")))
		check(tx.Abort())
	}
	check(outer.Abort())
	for _, offset := range []int64{1, 4003, 9001} {
		f := must(l.Fetch(t.Context(), log.FetchRequest{Offset: offset, Isolation: log.ReadCommitted, MaxBytes: 1}))
		check(f.Close())
		require.Len(t, f.Aborted, 2)
		require.Equal(t, [2]int64{offset, 0}, [2]int64{f.Aborted[0].FirstOffset, f.Aborted[1].FirstOffset})
	}
	require.Empty(t, offsetsIn(l, log.ReadCommitted))
}

func TestAClockThatWasAheadHoldsRetentionBackNoLonger(t *testing.T) {
	for name, opts := range map[string]log.Options{
		"LogAppendTime":          {LogAppendTime: true, Retention: log.Retention{Age: day}},
		"IgnoreFutureTimestamps": {Retention: log.Retention{Age: day, IgnoreFutureTimestamps: true}},
	} {
		t.Run(name, func(t *testing.T) {
			var c clock
			opts.Clock = c.now
			l := newLog(t, opts)
			c.advance(365 * day)
			fillSegments(l, 2, 3)
			c.advance(-365 * day)
			require.Zero(t, must(l.Clean(t.Context())).Deleted)
			fillSegments(l, 5, 5)
			c.advance(day)
			require.Zero(t, must(l.Clean(t.Context())).Deleted, "they may be as new as the next append")
			c.advance(time.Millisecond)
			fill(l, 6)
			must(l.Clean(t.Context()))
			require.Equal(t, []int64{5}, offsetsIn(l, log.ReadCommitted))
			require.False(t, slices.Contains(bases(t, l), 0))
		})
	}
}

func TestABatchWithNoTimestampIsNotTakenForAClockThatWasSetBack(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated, LogAppendTime: true})
	must(l.Append(value("dated")))
	must(l.AppendReplica(replicated(1, 0, record.Record{Timestamp: time.UnixMilli(record.NoTimestamp)})))
	require.Equal(t, []int64{0}, bases(t, l))
}

func TestAClockThatWasAheadKeepsNoSegmentActive(t *testing.T) {
	for name, opts := range map[string]log.Options{
		"LogAppendTime":          {LogAppendTime: true},
		"IgnoreFutureTimestamps": {Retention: log.Retention{IgnoreFutureTimestamps: true}},
	} {
		t.Run(name, func(t *testing.T) {
			var c clock
			opts.Clock = c.now
			l := newLog(t, opts)
			c.advance(2 * time.Hour)
			must(l.Append(value("ahead")))
			c.advance(-2 * time.Hour)
			must(l.Append(value("right")))
			must(l.Append(value("right")))
			require.Equal(t, []int64{0, 1}, bases(t, l))
		})
	}
}

func TestAClockThatWasAheadHoldsCompactionBackNoLonger(t *testing.T) {
	var c clock
	l := newLog(t, log.Options{Clock: c.now, LogAppendTime: true, Compaction: log.Compaction{Enabled: true, MinLag: time.Minute}})
	c.advance(365 * day)
	must(l.Append(pair("k", "ahead")))
	c.advance(-365 * day)
	must(l.Append(pair("k", "right")))
	check(l.Roll())
	require.Zero(t, must(l.Clean(t.Context())).Compacted.Records)
	c.advance(time.Minute)
	require.EqualValues(t, 1, must(l.Clean(t.Context())).Compacted.Records)
}
