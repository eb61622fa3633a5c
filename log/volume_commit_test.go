package log_test

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// written returns a transaction that has one record.
func written(l *log.Log) *log.Txn {
	t := must(l.Begin())
	must(t.Append(value("v")))
	return t
}

var participants = []string{"orders-0", "outbox-0"}

func openParticipants(v *log.Volume, opts log.Options) (orders, outbox *log.Log) {
	return must(v.Open(participants[0], opts)), must(v.Open(participants[1], opts))
}

// requireCommitted opens the participants on a disk, each by itself.
func requireCommitted(t *testing.T, disk *simfs.FS, want []int64) {
	t.Helper()
	for _, name := range participants {
		l := openLog(t, disk.Path("v/"+name), log.Options{})
		require.Equal(t, want, offsetsIn(l, log.ReadCommitted), name)
		require.Equal(t, l.Offsets().LogEnd, l.Offsets().LastStable, name)
		check(l.Close())
		require.EqualValues(t, 1, stateVersion(disk, "v/"+name))
	}
	require.Equal(t, ownFiles, volumeFiles(disk))
}

func TestCommitAcrossLogsTakesOneSyncAndOutlastsItsMarkers(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, outbox := openParticipants(v, log.Options{})
	first, second := written(orders), written(outbox)
	requireCommitted(t, powerCut(t, disk), nil)

	require.Len(t, syncsDuring(disk, func() { check(v.Commit(first, second, first, must(orders.Begin()))) }), 1)
	require.Equal(t, span(0, 1), offsetsIn(orders, log.ReadCommitted))
	require.Equal(t, span(0, 1), offsetsIn(outbox, log.ReadCommitted))
	require.ErrorIs(t, first.Abort(), log.ErrTxnDone)
	requireCommitted(t, powerCut(t, disk), span(0, 1))

	// The next entry takes the marker along.
	require.Len(t, syncsDuring(disk, func() { fill(orders, 3); fill(outbox, 3) }), 2)
	require.Zero(t, v.Stats().Bypasses)
	requireCommitted(t, powerCut(t, disk), []int64{0, 2})
}

func TestCommitAcrossLogsIsDurableUnderAnyPolicy(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	orders, outbox := openParticipants(v, log.Options{Sync: log.SyncNever})
	check(v.Commit(written(orders), written(outbox)))
	requireCommitted(t, powerCut(t, disk), span(0, 1))
	disk.RunTimers()
	require.Zero(t, v.Stats().PendingBytes)
	requireCommitted(t, powerCut(t, disk), span(0, 1))
}

func TestClosingVolumeFinishesTheCommitsOfLogsThatWereNotOpened(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, outbox := openParticipants(v, log.Options{})
	check(v.Commit(written(orders), written(outbox)))
	after := powerCut(t, disk)
	check(openVolume(t, after.Path("v"), log.VolumeOptions{}).Close())
	for _, name := range participants {
		require.EqualValues(t, 1, stateVersion(after, "v/"+name))
	}
	requireCommitted(t, after, span(0, 1))
}

func TestRefusedCommitLeavesEveryTransactionOpen(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, outbox := openParticipants(v, log.Options{})
	sound, cut, ended := written(orders), written(outbox), must(outbox.Begin())
	check(outbox.TruncateTo(0))
	check(ended.Abort())
	require.Equal(t, &log.TruncatedError{Offset: 0}, v.Commit(sound, cut))
	require.ErrorIs(t, v.Commit(sound, ended), log.ErrTxnDone)
	require.ErrorIs(t, v.Commit(sound, nil), log.ErrInvalidOptions)
	require.ErrorIs(t, v.Commit(sound, new(log.Txn)), log.ErrInvalidOptions)
	require.ErrorContains(t, v.Commit(sound, written(openLog(t, disk.Path("alone"), log.Options{}))), "is not open in this volume")
	closed := written(outbox)
	check(outbox.Close())
	require.ErrorIs(t, v.Commit(sound, closed), log.ErrClosed)

	require.Empty(t, offsetsIn(orders, log.ReadCommitted))
	check(v.Commit(sound))
	require.Equal(t, span(0, 1), offsetsIn(orders, log.ReadCommitted))
}

func TestDecidedCommitIsAbortedByNeitherFullDiskNorClose(t *testing.T) {
	for name, afterwards := range map[string]func(*testing.T, *simfs.FS, *log.Volume, *log.Log){
		"room returns": func(t *testing.T, disk *simfs.FS, _ *log.Volume, l *log.Log) {
			disk.SetCapacity(simfs.Unlimited)
			disk.RunTimers()
			require.Equal(t, span(0, 1), offsetsIn(l, log.ReadCommitted))
		},
		"checkpoint": func(_ *testing.T, disk *simfs.FS, _ *log.Volume, _ *log.Log) { disk.RunTimers() },
		"truncation": func(t *testing.T, _ *simfs.FS, _ *log.Volume, l *log.Log) {
			require.ErrorIs(t, l.TruncateTo(1), syscall.ENOSPC)
		},
		"log closes": func(_ *testing.T, _ *simfs.FS, _ *log.Volume, l *log.Log) { _ = l.Close() },
		"log reopens": func(t *testing.T, disk *simfs.FS, v *log.Volume, l *log.Log) {
			_ = l.Close()
			disk.SetCapacity(simfs.Unlimited)
			require.Equal(t, span(0, 1), offsetsIn(must(v.Open(participants[1], log.Options{})), log.ReadCommitted))
		},
		"volume closes": func(_ *testing.T, _ *simfs.FS, v *log.Volume, _ *log.Log) { _ = v.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			disk, v := newVolume(t, log.VolumeOptions{})
			orders, outbox := openParticipants(v, log.Options{})
			first, second := written(orders), written(outbox)
			check(outbox.Roll()) // so that its marker needs room
			disk.RunBackground()
			disk.SetCapacity(0)
			check(v.Commit(first, second))
			require.Equal(t, span(0, 1), offsetsIn(orders, log.ReadCommitted))
			require.Empty(t, offsetsIn(outbox, log.ReadCommitted))
			require.ErrorIs(t, second.Abort(), log.ErrTxnDone)

			afterwards(t, disk, v, outbox)
			after := powerCut(t, disk)
			after.SetCapacity(simfs.Unlimited)
			requireCommitted(t, after, span(0, 1))
		})
	}
}

func TestCommitWhoseSyncFailedEndsTheSameInEveryLog(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, outbox := openParticipants(v, log.Options{})
	first, second := written(orders), written(outbox)
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, v.Commit(first, second), log.ErrFailed)
	require.ErrorIs(t, first.Abort(), log.ErrFailed)
	require.Error(t, v.Close())
	requireCommitted(t, powerCut(t, disk), nil)

	// The decision is in memory alone, and one log acts on it before the power fails.
	check(openLog(t, orders.Dir(), log.Options{}).Close())
	requireCommitted(t, powerCut(t, disk), span(0, 1))
}

func TestCommitWaitsForACheckpointWhenTheJournalIsFull(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{JournalBytes: 16 << 10})
	orders, outbox := openParticipants(v, log.Options{})
	first, second := written(orders), written(outbox)
	filler := must(v.Open("filler-0", log.Options{}))
	for v.Stats().Bypasses == 0 {
		must(filler.Append(value("v")))
	}
	check(filler.Close())
	check(v.Commit(first, second))
	requireCommitted(t, powerCut(t, disk), span(0, 1))

	var many []*log.Txn
	for range 300 {
		many = append(many, written(orders))
	}
	require.ErrorIs(t, v.Commit(many...), log.ErrTooLarge)
	check(v.Commit(many[:100]...))
}

func TestConcurrentCommitsInEitherOrderAllEnd(t *testing.T) {
	const writers, rounds = 6, 15
	v := openVolume(t, t.TempDir(), log.VolumeOptions{JournalBytes: 16 << 10, MaxAwake: 1})
	orders, outbox := openParticipants(v, log.Options{})
	var done sync.WaitGroup
	for w := range writers {
		done.Go(func() {
			for round := range rounds {
				pair := [2]*log.Txn{must(orders.Begin()), must(outbox.Begin())}
				for _, txn := range pair {
					must(txn.Append(record.Record{Value: fmt.Append(nil, w, round, strings.Repeat(".", 100))}))
				}
				check(v.Commit(pair[w%2], pair[1-w%2]))
				check(outbox.TruncateTo(1 << 40)) // which cuts nothing, but keeps commits away
			}
		})
	}
	done.Wait()
	require.Len(t, offsetsIn(orders, log.ReadCommitted), writers*rounds)
	require.Len(t, offsetsIn(outbox, log.ReadCommitted), writers*rounds)
	check(v.Close())
	require.Empty(t, namesEnding(v.Dir(), layout.Temp))
}
