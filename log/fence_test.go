package log_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// aloneAndInAVolume gives test a replicated log that leads in epoch 1.
func aloneAndInAVolume(t *testing.T, test func(*testing.T, *simfs.FS, *log.Log)) {
	t.Run("alone", func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{Mode: log.Replicated})
		check(l.BecomeLeader(1))
		test(t, disk, l)
	})
	t.Run("in a volume", func(t *testing.T) {
		disk, v := newVolume(t, log.VolumeOptions{})
		l := must(v.Open("orders-0", log.Options{Mode: log.Replicated}))
		check(l.BecomeLeader(1))
		test(t, disk, l)
	})
}

// stallInSync runs work, and returns when that is stuck in the next sync of a file whose name
// has a suffix. Resume lets it go on, and returns its error.
func stallInSync(t *testing.T, disk *simfs.FS, suffix string, work func() error) (resume func() error) {
	stuck, released, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	var taken atomic.Bool
	disk.BeforeStep(func(s simfs.Step) {
		if s.Op == simfs.Sync && strings.HasSuffix(s.Path, suffix) && !taken.Swap(true) {
			close(stuck)
			<-released
		}
	})
	go func() { done <- work() }()
	receive(t, stuck)
	resume = sync.OnceValue(func() error {
		close(released)
		return receive(t, done)
	})
	t.Cleanup(func() { _ = resume() }) // for a test that has failed
	return resume
}

func promptly(t *testing.T, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return receive(t, done)
}

func afterPowerCut(t *testing.T, disk *simfs.FS, l *log.Log) *log.Log {
	return openLog(t, powerCut(t, disk).Path(must(filepath.Rel(disk.Root(), l.Dir()))), l.Options())
}

func TestALogThatNeverFollowsIsNotFenced(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated, SegmentBytes: 200})
	fill(l, 1)
	must(l.AppendReplica(replicated(1, 3, value("copied"))))
	check(l.BecomeLeader(3))
	must(l.AppendReplica(replicated(2, 3, value("copied by a leader"))))
	fill(l, 4)
	require.ErrorIs(t, errorOf(l.AppendReplica(replicated(4, 3, value(strings.Repeat("v", 200))))), log.ErrExceedsSegment)

	check(l.BecomeFollower(4))
	fill(reopen(t, l), 5) // the role is not stored
	require.ErrorIs(t, newLog(t, log.Options{}).BecomeFollower(1), log.ErrWrongMode)
}

func TestAFollowerTakesOnlyItsLeadersBatches(t *testing.T) {
	for _, policy := range []log.SyncPolicy{log.SyncAlways, log.SyncNever} {
		l := newLog(t, log.Options{Mode: log.Replicated, Sync: policy})
		check(l.BecomeLeader(1))
		fill(l, 2)
		deposed := l.AsLeader(1)
		before := deposed.Submit(value("in time"))
		check(l.BecomeFollower(2))
		require.EqualValues(t, 2, must(before.Wait()).FirstOffset)

		calls := changes(t, l)
		for _, name := range []string{"Append", "AppendAt", "AppendBatch", "SubmitBatch", "EndTransaction"} {
			require.ErrorIs(t, calls[name](), log.ErrNotLeader, name)
		}
		must(l.AppendReplica(replicated(3, 2, value("copied"))))

		require.ErrorIs(t, l.BecomeLeader(2), log.ErrStaleEpoch)
		check(l.BecomeLeader(3))
		require.ErrorIs(t, errorOf(l.AppendReplica(replicated(4, 2, value("late")))), log.ErrStaleEpoch)
		for _, other := range []log.Leader{deposed, l.AsLeader(4)} {
			require.ErrorIs(t, errorOf(other.Submit(value("v")).Wait()), log.ErrNotLeader)
			require.ErrorIs(t, errorOf(other.SubmitBatch(idempotent(1, 0, 0, value("v"))).Wait()), log.ErrNotLeader)
			require.ErrorIs(t, errorOf(other.SubmitEndTransaction(record.Marker{}, txn.SameEpoch).Wait()), log.ErrNotLeader)
		}
		require.EqualValues(t, 4, must(l.AsLeader(3).Submit(value("v")).Wait()).FirstOffset)
	}
}

func TestAFollowerTakesABatchLargerThanItsSegments(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated, SegmentBytes: 200})
	check(l.BecomeFollower(1))
	large := value(strings.Repeat("v", 5000))
	var batches []record.Batch
	for offset, r := range []record.Record{large, value("small"), large, large} {
		batches = append(batches, replicated(int64(offset), 1, r))
		must(l.AppendReplica(batches[offset]))
	}
	l = reopen(t, l)
	fill(l, 5)
	require.Equal(t, batches, storedBatches(t, l)[:4])
	require.Equal(t, span(0, 5), bases(t, l))
	check(l.TruncateTo(3))
	require.Equal(t, batches[:3], storedBatches(t, l))
}

func TestTheHighWatermarkMovesWhileASyncIsStuck(t *testing.T) {
	aloneAndInAVolume(t, func(t *testing.T, disk *simfs.FS, l *log.Log) {
		fill(l, 3)
		changed := make(chan struct{}, 1)
		resume := stallInSync(t, disk, "", func() error { return errorOf(l.Append(value("v"))) })
		defer l.Notify(changed)()
		require.NoError(t, promptly(t, func() error { return l.SetHighWatermark(2) }))
		receive(t, changed)
		require.Equal(t, span(0, 2), offsetsIn(l, log.ReadCommitted))
		check(resume())
		requireOffsets(t, l, 0, 2, 2, 4)

		resume = stallInSync(t, disk, layout.StateFile, l.Sync)
		require.NoError(t, promptly(t, func() error { return l.SetHighWatermark(4) }))
		requireOffsets(t, l, 0, 4, 4, 4)
		check(resume())
		check(l.Sync())
		requireOffsets(t, afterPowerCut(t, disk, l), 0, 4, 4, 4)
	})
}

func TestTheHighWatermarkMovesWhileACheckpointWaitsForASync(t *testing.T) {
	const records = 200
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{Mode: log.Replicated}))
	fill(l, records)
	var waiting sync.WaitGroup
	t.Cleanup(waiting.Wait)
	resume := stallInSync(t, disk, layout.StateFile, l.Sync)
	// First the storing of the high watermark queues behind that sync, and then the checkpoint.
	queued := map[int64]func(){1: func() { disk.RunBackground() }, records / 2: disk.RunTimers}
	for offset := int64(1); offset <= records; offset++ {
		require.NoError(t, promptly(t, func() error { return l.SetHighWatermark(offset) }))
		if work := queued[offset]; work != nil {
			waiting.Go(work)
		}
		runtime.Gosched()
	}
	requireOffsets(t, l, 0, records, records, records)
	check(resume())
}

func TestTheLastStableOffsetMovesWithTheHighWatermark(t *testing.T) {
	aloneAndInAVolume(t, func(t *testing.T, disk *simfs.FS, l *log.Log) {
		for id := range int64(3) {
			must(l.AppendBatch(transactional(id, 0, 0, value("v"))))
		}
		end(l, 1, 0, true)
		end(l, 0, 0, false)
		end(l, 2, 0, true)
		must(l.AppendBatch(transactional(3, 0, 0, value("open"))))
		resume := stallInSync(t, disk, "", func() error {
			return errorOf(l.AsLeader(1).SubmitEndTransaction(record.Marker{ProducerID: 3, Commit: true}, txn.SameEpoch).Wait())
		})
		for highWatermark, stable := range []int64{0, 0, 0, 0, 0, 2, 6, 6} {
			check(promptly(t, func() error { return l.SetHighWatermark(int64(highWatermark)) }))
			requireOffsets(t, l, 0, stable, int64(highWatermark), 8)
		}
		check(resume())
		requireOffsets(t, l, 0, 6, 7, 8)
		check(l.SetHighWatermark(8))
		require.Equal(t, []int64{1, 2, 6}, offsetsIn(l, log.ReadCommitted))
	})
}

func TestOnlyFollowersSeeALeadersBatchBeforeItsSync(t *testing.T) {
	aloneAndInAVolume(t, func(t *testing.T, disk *simfs.FS, l *log.Log) {
		fill(l, 1)
		check(l.SetHighWatermark(1))
		reader := openLog(t, l.Dir(), log.Options{ReadOnly: true})
		resume := stallInSync(t, disk, "", func() error { return errorOf(l.AsLeader(1).Submit(value("early")).Wait()) })
		require.Equal(t, span(0, 2), offsetsIn(l, log.ReadReplica))
		require.Equal(t, log.Offsets{LastStable: 1, HighWatermark: 1, LogEnd: 2, Durable: 1}, l.Offsets())
		require.Equal(t, []int64{0}, bases(t, l))
		for _, isolation := range []log.Isolation{log.ReadCommitted, log.ReadUncommitted} {
			require.Equal(t, span(0, 1), offsetsIn(l, isolation))
			require.Equal(t, span(0, 1), offsetsIn(reader, isolation))
		}
		requireOffsets(t, afterPowerCut(t, disk, l), 0, 0, 0, 1)
		check(resume())
		require.EqualValues(t, 2, l.Offsets().Durable)
		require.EqualValues(t, 2, l.Stats().Appended.Batches)

		resume = stallInSync(t, disk, "", func() error { return errorOf(l.Append(value("names no epoch"))) })
		require.Equal(t, span(0, 2), offsetsIn(l, log.ReadReplica))
		check(resume())
	})
}

func TestABatchThatWasShownStaysWhenItsSyncFails(t *testing.T) {
	aloneAndInAVolume(t, func(t *testing.T, disk *simfs.FS, l *log.Log) {
		fill(l, 1)
		b := idempotent(1, 0, 0, value("shown"))
		disk.Inject(simfs.Fault{At: disk.Steps() + 1, Only: simfs.Sync})
		require.ErrorIs(t, errorOf(l.AsLeader(1).SubmitBatch(b).Wait()), log.ErrFailed)
		require.ErrorIs(t, errorOf(l.AsLeader(1).SubmitBatch(b).Wait()), log.ErrFailed)
		require.ErrorIs(t, l.SetHighWatermark(2), log.ErrFailed)
		require.Equal(t, log.Offsets{LogEnd: 2, Durable: 1}, l.Offsets())
		require.Equal(t, span(0, 2), offsetsIn(l, log.ReadReplica))
		require.Equal(t, span(0, 1), offsetsIn(afterPowerCut(t, disk, l), log.ReadReplica))
	})
}

func TestARetryOfABatchThatWasShownIsAcknowledgedOnlyOnceThatIsDurable(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Mode: log.Replicated})
	check(l.BecomeLeader(1))
	fill(l, 1)
	check(l.Roll())
	b := idempotent(1, 0, 0, value("shown"))
	// The new segment's name cannot be synced without a descriptor.
	disk.InjectShortage(simfs.Shortage{Of: simfs.Descriptor, At: disk.Acquisitions() + 1, Onward: true})
	for range 2 {
		require.ErrorIs(t, errorOf(l.AsLeader(1).SubmitBatch(b).Wait()), syscall.EMFILE)
		require.Equal(t, log.Offsets{LogEnd: 2, Durable: 1}, l.Offsets())
	}
	disk.Heal()
	require.Equal(t, log.AppendInfo{FirstOffset: 1, LastOffset: 1, Duplicate: true}, must(l.AsLeader(1).SubmitBatch(b).Wait()))
	require.Equal(t, span(0, 2), offsetsIn(afterPowerCut(t, disk, l), log.ReadReplica))
}

func TestAParkedLogKeepsItsRoleAndStoresItsHighWatermark(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	l := must(v.Open("orders-0", log.Options{Mode: log.Replicated}))
	fill(l, 3)
	fill(must(v.Open("orders-1", log.Options{})), 1)
	check(l.BecomeFollower(1))
	check(l.SetHighWatermark(2))
	require.EqualValues(t, 1, v.Stats().Parkings, "neither call has woken it")
	requireOffsets(t, openLog(t, l.Dir(), log.Options{ReadOnly: true}), 0, 2, 2, 3)
	check(l.Sync())
	requireOffsets(t, afterPowerCut(t, disk, l), 0, 2, 2, 3)
	require.ErrorIs(t, errorOf(l.Append(value("v"))), log.ErrNotLeader)
}
