package log_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/record"
)

func TestNoCallOvertakesASubmittedAppend(t *testing.T) {
	for name, c := range map[string]struct {
		call   func(*log.Log) error
		verify func(*testing.T, *log.Log)
	}{
		"Close": {(*log.Log).Close, func(t *testing.T, l *log.Log) { require.EqualValues(t, 2, reopen(t, l).Offsets().LogEnd) }},
		"Roll":  {(*log.Log).Roll, func(t *testing.T, l *log.Log) { require.Equal(t, []int64{0, 2}, bases(t, l)) }},
		"TruncateTo": {
			func(l *log.Log) error { return l.TruncateTo(1) },
			func(t *testing.T, l *log.Log) { requireOffsets(t, l, 0, 1, 1, 1) },
		},
		"ResetAt": {
			func(l *log.Log) error { return l.ResetAt(9) },
			func(t *testing.T, l *log.Log) { requireOffsets(t, l, 9, 9, 9, 9) },
		},
		"DeleteBefore": {
			func(l *log.Log) error { return l.DeleteBefore(log.Latest) },
			func(t *testing.T, l *log.Log) { requireOffsets(t, l, 2, 2, 2, 2) },
		},
		"BecomeLeader": {
			func(l *log.Log) error { return l.BecomeLeader(5) },
			func(t *testing.T, l *log.Log) { require.Zero(t, storedBatches(t, l)[1].LeaderEpoch()) },
		},
		"Reconfigure": {
			func(l *log.Log) error { return l.Reconfigure(log.Options{Sync: log.SyncNever}) },
			func(t *testing.T, l *log.Log) { require.EqualValues(t, 2, l.Offsets().Durable) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, dir := newDisk(t)
				l, synced := openLog(t, dir, log.Options{}), make(chan struct{})
				disk.BeforeStep(func(simfs.Step) { <-synced })
				first := l.SubmitBatch(encode(record.Encoding{}, value("first")))
				synctest.Wait()
				second, done := l.SubmitBatch(encode(record.Encoding{}, value("second"))), make(chan error)
				go func() { done <- c.call(l) }()
				synctest.Wait()
				close(synced)
				require.NoError(t, <-done)
				require.Equal(t, [2]int64{0, 1}, [2]int64{must(first.Wait()).FirstOffset, must(second.Wait()).FirstOffset})
				c.verify(t, l)
			})
		})
	}
}

func TestABatchTakesTheEpochOfALeadersBatchInItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l, synced := openLog(t, dir, log.Options{Mode: log.Replicated}), make(chan struct{})
		disk.BeforeStep(func(simfs.Step) { <-synced })
		l.SubmitBatch(encode(record.Encoding{}, value("first")))
		synctest.Wait()
		l.SubmitReplica(replicated(1, 5, value("a leader's")))
		last := l.SubmitBatch(encode(record.Encoding{}, value("last")))
		close(synced)
		require.EqualValues(t, 2, must(last.Wait()).FirstOffset)
		require.EqualValues(t, 5, l.LatestEpoch())
		check(l.SetHighWatermark(3))
		require.EqualValues(t, 5, storedBatches(t, l)[2].LeaderEpoch())
	})
}

func TestANewSyncIntervalAppliesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLog(t, log.Options{Sync: log.SyncEvery(time.Hour)})
		fill(l, 1)
		reconfigure(t, l, func(o *log.Options) { o.Sync = log.SyncEvery(time.Second) })
		fill(l, 2)
		time.Sleep(time.Second)
		synctest.Wait()
		require.EqualValues(t, 2, l.Offsets().Durable)
	})
}

func TestAPanicInAnOptionsFunctionFailsTheLogWithItsReason(t *testing.T) {
	bug := func() { panic("the caller's bug") }
	for name, opts := range map[string]log.Options{
		"OnEvent":           {SegmentBytes: 100, OnEvent: func(log.Event) { bug() }},
		"VerifyTransaction": {VerifyTransaction: func(int64, int16) error { bug(); return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLog(t, opts)
			fill(l, 1)
			for _, err := range []error{errorOf(l.SubmitBatch(transactional(7, 0, 0, value("v"))).Wait()), errorOf(l.Append(value("v"))), l.Close()} {
				require.ErrorIs(t, err, log.ErrFailed)
				require.ErrorContains(t, err, "the caller's bug")
			}
			require.Equal(t, span(0, 1), offsetsIn(openLog(t, l.Dir(), log.Options{}), log.ReadCommitted))
		})
	}
}

// An openWatch may refuse the opening of a file.
type openWatch struct {
	vfs.OS
	opening func(name string) error
}

func (w *openWatch) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if w.opening != nil {
		if err := w.opening(filepath.Base(path)); err != nil {
			return nil, err
		}
	}
	return w.OS.Open(path, mode)
}

// withoutAbortIndex returns a log whose segment 3 must rebuild its index, in which a
// transaction from offset 2 is aborted. Only offsets 0 and 5 are committed.
func withoutAbortIndex(t *testing.T, lost ...string) (*log.Log, *openWatch) {
	dir, files := t.TempDir(), new(openWatch)
	t.Cleanup(vfs.Mount(dir, files))
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	must(l.AppendBatch(idempotent(7, 0, 0, value("kept"))))
	check(l.Roll())
	must(l.AppendBatch(transactional(8, 0, 0, value("aborted"))))
	must(l.AppendBatch(transactional(8, 0, 1, value("aborted"))))
	check(l.Roll())
	must(l.AppendBatch(transactional(8, 0, 2, value("aborted"))))
	end(l, 8, 0, false)
	fillSegments(l, 5, 6)
	check(l.Close())
	for _, extension := range append(lost, layout.TxnIndex) {
		check(os.Remove(filepath.Join(dir, layout.Name(3, extension))))
	}
	return openLog(t, dir, log.Options{}), files
}

func TestAnErrorThatPassesWhileAnIndexIsRebuiltIsNotKept(t *testing.T) {
	l, files := withoutAbortIndex(t)
	files.opening = func(name string) error {
		if strings.HasSuffix(name, layout.Snapshot) {
			return syscall.EMFILE
		}
		return nil
	}
	require.ErrorIs(t, errorOf(readAll(l, 0, log.ReadCommitted)), syscall.EMFILE)
	files.opening = nil
	require.Equal(t, []int64{0, 5}, offsetsIn(l, log.ReadCommitted))

	must(l.Clean(t.Context()))
	require.FileExists(t, filepath.Join(l.Dir(), layout.Name(3, layout.TxnIndex)))
}

func TestATrimWhileAnIndexIsRebuiltFromEarlierSegmentsEndsNoRead(t *testing.T) {
	l, files := withoutAbortIndex(t, layout.Snapshot)
	files.opening = func(name string) error {
		if name == layout.Name(1, layout.Log) {
			files.opening = nil
			check(l.DeleteBefore(3))
		}
		return nil
	}
	require.EqualValues(t, 5, must(readAll(l, 3, log.ReadCommitted))[0].Offset)
	require.Nil(t, files.opening)
}

func TestAFaultInTheCallersOwnMemoryIsNoCorruptionOfTheLog(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
	fill(l, 1)
	own := must(syscall.Mmap(-1, 0, 4096, syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE))
	defer func() { check(syscall.Munmap(own)) }()
	require.Panics(t, func() {
		_ = l.Scan(t.Context(), 0, log.ReadUncommitted, func(*record.View) bool {
			own[0] = 1
			return true
		})
	})
	require.Equal(t, span(0, 1), offsetsIn(l, log.ReadCommitted))
}

func TestALogIsNeverBothTieredAndCompacted(t *testing.T) {
	s := newSite(t)
	var l *log.Log
	var outcomes []error
	l = s.openMeddled("first", func(string) error {
		outcomes = append(outcomes, l.Reconfigure(log.Options{Compaction: log.Compaction{Enabled: true}}))
		return nil
	})
	fillSegments(l, 2, 3)
	require.Zero(t, must(l.Clean(t.Context())).Tiered)
	require.Equal(t, []error{nil}, outcomes)
	require.Empty(t, must(reopen(t, l).Metadata(t.Context(), log.MetadataFilter{})).StoreURL)
}

func TestCleanReturnsARealErrorBesideAHarmlessOne(t *testing.T) {
	disk, dir := newDisk(t)
	var l *log.Log
	opts := log.Options{Compaction: log.Compaction{Enabled: true}, Progress: func(int64, int64) {
		// The pass is overtaken, and then cannot remove what it has written.
		check(l.TruncateTo(3))
		disk.Inject(simfs.Fault{Only: simfs.Remove, Onward: true})
	}}
	l = openLog(t, dir, opts)
	for range 2 {
		must(l.Append(pair("key", "v"), pair("key", "v")))
		check(l.Roll())
	}
	_, err := l.Clean(t.Context())
	disk.Heal()
	require.ErrorIs(t, err, syscall.EIO)
}

func TestATransactionCanEndInSegmentsSmallerThanAMarker(t *testing.T) {
	l := newLog(t, log.Options{SegmentBytes: 70})
	tx := must(l.Begin())
	must(tx.Append(value("v")))
	require.NoError(t, tx.Commit())
	must(must(l.Begin()).Append(value("v")))
	l = reopen(t, l)
	requireOffsets(t, l, 0, 4, 4, 4)

	follower := newLog(t, log.Options{SegmentBytes: 70, Mode: log.Replicated})
	for _, b := range storedBatches(t, l) {
		must(follower.AppendReplica(b))
	}
	require.ErrorIs(t, errorOf(l.Append(value("a record as large"))), log.ErrExceedsSegment)
}

func TestPlanTruncateToSaysWhatWouldGo(t *testing.T) {
	l := newLog(t, log.Options{})
	tx := must(l.Begin())
	must(tx.Append(value("a")))
	must(l.Append(value("b"), value("c")))
	check(errors.Join(l.Roll(), tx.Commit()))
	for offset, want := range map[int64]log.TruncationPlan{0: {}, 2: {FirstDropped: 1, Uncommitted: []int64{0}}, 9: {FirstDropped: 4}} {
		require.Equal(t, want, must(openLog(t, l.Dir(), log.Options{ReadOnly: true}).PlanTruncateTo(t.Context(), offset)), offset)
	}
	require.ErrorIs(t, errorOf(l.PlanTruncateTo(t.Context(), -1)), log.ErrOffsetOutOfRange)
}

func TestCloseLetsGoOfTheDirectoryThoughAHandlerPanics(t *testing.T) {
	l := newLog(t, log.Options{SegmentBytes: 100, OnEvent: func(log.Event) { panic("the caller's bug") }})
	must(must(l.Begin()).Append(value("its abort rolls")))
	require.ErrorIs(t, l.Close(), log.ErrFailed)
	require.Empty(t, offsetsIn(openLog(t, l.Dir(), log.Options{}), log.ReadCommitted))
}

func TestAHandlerThatPanicsAtABackgroundFailureEndsNoProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{Sync: log.SyncEvery(time.Second), OnEvent: func(log.Event) { panic("the caller's bug") }})
		fill(l, 1)
		disk.Inject(simfs.Fault{Only: simfs.Sync})
		time.Sleep(time.Second)
		synctest.Wait()
		require.EqualValues(t, 1, l.Stats().BackgroundFailures)
	})
}

func TestAPassGoesByTheOptionsAtItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		l := newLog(t, log.Options{Compaction: log.Compaction{Enabled: true}, Progress: func(int64, int64) { <-release }})
		fillSegments(l, 2, 4)
		go func() { must(l.PlanClean(t.Context())) }()
		synctest.Wait()
		reconfigure(t, l, func(o *log.Options) { o.Retention.Bytes = log.KeepNone })
		waiting := make(chan log.Cleaned)
		go func() { waiting <- must(l.Clean(t.Context())) }()
		synctest.Wait()
		reconfigure(t, l, func(o *log.Options) { o.Retention.Bytes = 0 })
		close(release)
		require.Zero(t, (<-waiting).Deleted)
	})
}

func TestEachStepOfAPassIsSeenBeforeTheNextBegins(t *testing.T) {
	var events journal
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever, SegmentBytes: 3 << 20, OnEvent: events.add})
	for i := range 16 {
		must(l.Append(pair(fmt.Sprint(i/2), strings.Repeat("v", 1<<19))))
	}
	check(l.Roll())
	reports := 0
	reconfigure(t, l, func(o *log.Options) {
		o.Compaction.Enabled, o.Retention.Bytes = true, 5<<20
		o.Progress = func(int64, int64) {
			reports++
			require.IsType(t, log.Deleted{}, events.all()[len(events.all())-1])
			// A reader in another process waits while the generation is odd.
			stored := must(state.Read(vfs.At(l.Dir())))
			require.False(t, stored.Changing())
		}
	})
	require.Positive(t, must(l.Clean(t.Context())).Compacted.Records)
	require.Greater(t, reports, 5)

	check(l.Close())
	require.ErrorIs(t, errorOf(l.Clean(t.Context())), log.ErrClosed)
	require.EqualValues(t, 1, l.Stats().Cleanings)
}

func TestATxnThatNeverBeganCanBeAborted(t *testing.T) {
	var never log.Txn
	require.NoError(t, never.Abort())
}
