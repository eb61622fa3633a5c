package log_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func isDataSync(s simfs.Step) bool {
	return s.Op == simfs.Sync && strings.HasSuffix(s.Path, layout.Log)
}

func dataSyncs(disk *simfs.FS) int {
	return len(slices.DeleteFunc(disk.Trace(), func(s simfs.Step) bool { return !isDataSync(s) }))
}

// holdSyncs makes syncs of data wait for release.
func holdSyncs(disk *simfs.FS) (release func()) {
	released := make(chan struct{})
	disk.BeforeStep(func(s simfs.Step) {
		if isDataSync(s) {
			<-released
		}
	})
	return sync.OnceFunc(func() { close(released) })
}

func TestSyncPolicySaysWhenAppendsBecomeDurable(t *testing.T) {
	for name, c := range map[string]struct {
		policy log.SyncPolicy
		// syncs and durable are what ten appends have led to, at once and a second later.
		syncs, durable [2]int
	}{
		"always": {log.SyncAlways, [2]int{10, 10}, [2]int{10, 10}},
		"every":  {log.SyncEvery(time.Second), [2]int{0, 1}, [2]int{0, 10}},
		"never":  {log.SyncNever, [2]int{0, 0}, [2]int{0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, dir := newDisk(t)
				l := openLog(t, dir, log.Options{Sync: c.policy})
				for _, from := range []int64{0, 10} {
					before := dataSyncs(disk)
					fill(l, from+10)
					requireOffsets(t, l, 0, from+10, from+10, from+10)
					for i := range 2 {
						require.Equal(t, c.syncs[i], dataSyncs(disk)-before)
						require.EqualValues(t, c.durable[i], l.Offsets().Durable-from)
						time.Sleep(time.Second)
						synctest.Wait()
					}
					require.NoError(t, l.Sync())
					require.Equal(t, from+10, l.Offsets().Durable)
				}
			})
		})
	}
}

func TestConcurrentAppendsShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{})
		release := holdSyncs(disk)
		defer release()
		acknowledged := make(chan int64, 51)
		for range 51 {
			go func() { acknowledged <- must(l.Append(value("v"))).FirstOffset }()
			synctest.Wait()
		}

		// Readers neither wait for the sync nor see what it has yet to cover.
		require.Empty(t, acknowledged)
		requireOffsets(t, l, 0, 0, 0, 0)
		require.Empty(t, offsetsIn(l, log.ReadReplica))
		require.Zero(t, must(l.Metadata(t.Context(), log.MetadataFilter{})).Bytes)
		require.Zero(t, l.Stats().Bytes)

		release()
		var offsets []int64
		for range 51 {
			offsets = append(offsets, <-acknowledged)
		}
		require.ElementsMatch(t, span(0, 51), offsets)
		require.Equal(t, 2, dataSyncs(disk), "one for the first append, and one for all that came meanwhile")
	})
}

func TestOneGoroutineHasManyLogsSyncingAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _ := newDisk(t)
		var logs []*log.Log
		for _, name := range []string{"a-0", "a-1", "a-2"} {
			logs = append(logs, openLog(t, disk.Path(name), log.Options{}))
		}
		release := holdSyncs(disk)
		defer release()
		var pending []*log.Pending
		for _, l := range logs {
			for _, sequence := range []int32{0, 1, 1, 2} {
				pending = append(pending, l.SubmitBatch(idempotent(7, 0, sequence, value("v"))))
			}
		}
		synctest.Wait()
		require.Equal(t, len(logs), dataSyncs(disk))

		release()
		want := []log.AppendInfo{{}, {FirstOffset: 1, LastOffset: 1}, {FirstOffset: 1, LastOffset: 1, Duplicate: true}, {FirstOffset: 2, LastOffset: 2}}
		for i, p := range pending {
			require.Equal(t, want[i%4], must(p.Wait()))
			require.Equal(t, want[i%4], must(p.Wait()))
			require.Greater(t, logs[i/4].Offsets().Durable, want[i%4].LastOffset)
		}
	})
}

func TestDuplicateWaitsForTheOriginalsSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{})
		release := holdSyncs(disk)
		defer release()
		answered := make(chan log.AppendInfo, 2)
		for range 2 {
			go func() { answered <- must(l.AppendBatch(idempotent(7, 0, 0, value("v")))) }()
		}
		synctest.Wait()
		require.Empty(t, answered)
		release()
		require.NotEqual(t, (<-answered).Duplicate, (<-answered).Duplicate)
	})
}

func TestSubmissionsKeepTheirOrderWhenTheSyncPolicyChanges(t *testing.T) {
	l := newLog(t, log.Options{})
	var pending []*log.Pending
	for sequence := range int32(400) {
		pending = append(pending, l.SubmitBatch(idempotent(7, 0, sequence, value("v"))))
		reconfigure(t, l, func(o *log.Options) { o.Sync = log.SyncNever - o.Sync })
	}
	for i, p := range pending {
		info, err := p.Wait()
		require.NoError(t, err)
		require.EqualValues(t, i, info.FirstOffset)
	}
}

func TestStricterSyncPolicyCoversEarlierAppends(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever})
	fill(l, 5)
	reconfigure(t, l, func(o *log.Options) { o.Sync = log.SyncAlways })
	require.EqualValues(t, 5, l.Offsets().Durable)
}

func TestUnsyncedAppendsNeverWaitForAnOldSegmentsFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{Sync: log.SyncNever})
		release := holdSyncs(disk)
		defer release()
		fillSegments(l, 10, 20)
		go disk.RunBackground()
		synctest.Wait()
		fillSegments(l, 30, 40, 50)
		require.Zero(t, l.Offsets().Durable)
	})
}

func TestSyncLatencyCoversTheFlushOfARolledSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{Sync: log.SyncNever})
		release := holdSyncs(disk)
		fillSegments(l, 10, 20)
		go disk.RunBackground()
		time.Sleep(time.Second) // of the bubble's clock
		release()
		synctest.Wait()
		require.Equal(t, time.Second, l.Stats().SyncLatency.Sum)
	})
}
