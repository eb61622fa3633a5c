package log_test

import (
	"path"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// What the model test and the crash simulator have found, each by its shortest way.

func onlyCursorIn(t *testing.T, dir string) log.CursorInfo {
	t.Helper()
	l := openLog(t, dir, log.Options{ReadOnly: true})
	defer l.Close()
	cursors := must(l.Cursors(t.Context()))
	require.Len(t, cursors, 1)
	return cursors[0]
}

func withoutPower(t *testing.T, disk *simfs.FS) *simfs.FS {
	disk = disk.Crash(simfs.LoseAll)
	t.Cleanup(disk.Mount())
	return disk
}

// strikeOnce injects a fault at the next step of a kind on a file with a name.
func strikeOnce(disk *simfs.FS, op simfs.Op, name string, fault simfs.Fault) {
	struck := false
	disk.BeforeStep(func(step simfs.Step) {
		if !struck && step.Op == op && path.Base(step.Path) == name {
			struck = true
			disk.Inject(fault)
		}
	})
}

func TestMovingACursorToWhereItIsMakesThatDurable(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fill(l, 5)
	check(l.Sync())
	c := must(l.Cursor("c"))
	check(c.Ack(2))
	check(c.MoveTo(3))
	require.EqualValues(t, 3, onlyCursorIn(t, withoutPower(t, disk).Path("orders-0")).Position)
}

func TestAnAckThatIsWrittenInPartKeepsTheOneBefore(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fill(l, 5)
	c := must(l.Cursor("c"))
	check(c.Ack(2))
	strikeOnce(disk, simfs.Write, layout.CursorsFile, simfs.Fault{Err: syscall.ENOSPC, Short: true})
	require.ErrorIs(t, c.Ack(4), syscall.ENOSPC)
	_, dir = kill(t, disk)
	require.EqualValues(t, 3, onlyCursorIn(t, dir).Position)
}

func TestAppendsWaitUntilACursorAboveTheEndHasBeenMovedBack(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fill(l, 2)
	check(l.Sync())
	fill(l, 5)
	check(must(l.Cursor("c")).MoveTo(5))

	disk = withoutPower(t, disk)
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Write && path.Base(step.Path) == layout.CursorsFile {
			disk.Inject(simfs.Fault{Err: syscall.ENOSPC})
		}
	})
	l = openLog(t, disk.Path("orders-0"), log.Options{})
	require.ErrorIs(t, errorOf(l.Append(value("v"))), syscall.ENOSPC)
	disk.BeforeStep(nil)
	fill(l, 8)
	require.EqualValues(t, 2, onlyCursorIn(t, withoutPower(t, disk).Path("orders-0")).Position)
}

// journaledAck returns a volume in which only the journal has that a cursor is at 3.
func journaledAck(t *testing.T) (*simfs.FS, *log.Volume) {
	disk, _ := newDisk(t)
	v := must(log.OpenVolume(disk.Path("v"), log.VolumeOptions{MaxAwake: 1}))
	t.Cleanup(func() { _ = v.Close() }) // some tests fail it on purpose
	l := must(v.Open("orders-0", log.Options{}))
	fill(l, 5)
	check(must(l.Cursor("c")).Ack(2))
	return disk, v
}

func TestAReaderFindsAnAckThatOnlyTheJournalHas(t *testing.T) {
	disk, _ := journaledAck(t)
	require.EqualValues(t, 3, onlyCursorIn(t, withoutPower(t, disk).Path("v/orders-0")).Position)
}

func TestAJournaledAckOutlastsAFailedSyncOfTheCursors(t *testing.T) {
	disk, v := journaledAck(t)
	strikeOnce(disk, simfs.Sync, layout.CursorsFile, simfs.Fault{})
	require.ErrorIs(t, v.Close(), log.ErrFailed)
	require.EqualValues(t, 3, onlyCursorIn(t, withoutPower(t, disk).Path("v/orders-0")).Position)
}

func TestAParkedLogKeepsTheCursorThatItIsUsing(t *testing.T) {
	disk, v := journaledAck(t)
	fill(must(v.Open("other-0", log.Options{})), 1)
	require.Positive(t, v.Stats().Parkings)
	_, err := seam.CursorBeside(openLog(t, disk.Path("v/orders-0"), log.Options{ReadOnly: true}), "c")
	require.ErrorIs(t, err, log.ErrLocked)
}

func TestATrimTakesACursorIntoAnAbortedBatchAndOverAGap(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated})
	c := must(l.Cursor("c"))
	must(l.AppendBatch(transactional(1, 0, 0, value("a"), value("b"))))
	end(l, 1, 0, false)
	check(l.Roll())
	must(l.AppendReplica(replicated(7, 0, value("v"))))
	check(l.SetHighWatermark(8))
	for _, start := range []int64{1, 4, 7} {
		check(l.DeleteBefore(start))
		require.Equal(t, start, c.Position())
	}
	check(l.DeleteBefore(8))
	require.EqualValues(t, 7, c.Position())
}

func TestLagLeavesOutWhatCompactionHasTakenFromInsideABatch(t *testing.T) {
	l := newLog(t, log.Options{Compaction: log.Compaction{Enabled: true}})
	must(l.Cursor("c"))
	must(l.Append(pair("a", "1"), pair("a", "2"), pair("b", "3")))
	check(l.Roll())
	must(l.Clean(t.Context()))
	require.EqualValues(t, 2, must(l.Cursors(t.Context()))[0].Lag)
}

func TestAnOpenTransactionHoldsUpNoKeyButItsOwn(t *testing.T) {
	l := newLog(t, log.Options{KeyIndex: true})
	must(must(l.Begin()).Append(pair(twinKey(1), "open")))
	_, err := l.AppendIf(t.Context(), []byte(twinKey(2)), log.Absent, pair(twinKey(2), "v"))
	require.NoError(t, err)
	_, err = l.AppendIf(t.Context(), []byte(twinKey(1)), log.Absent, pair(twinKey(1), "v"))
	require.ErrorIs(t, err, log.ErrUnexpectedOffset)
}

func TestClosingAFailedLogWritesNoKeys(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{KeyIndex: true})
	fill(l, 3)
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, errorOf(l.Append(value("v"))), log.ErrFailed)
	require.ErrorIs(t, l.Close(), log.ErrFailed)
	require.Empty(t, namesEnding(dir, layout.Keys))
}

func TestATruncationTakesNoIndexFromASealThatHasFailed(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	fillSegments(l, 5, 6)
	strikeOnce(disk, simfs.Create, layout.Name(0, layout.TimeIndex), simfs.Fault{Err: syscall.ENOSPC})
	check(l.TruncateTo(2))
	require.Empty(t, namesEnding(dir, layout.Index))
}

func TestACursorThatIsMadeAgainOutlastsItsDeletionBesideTheWriter(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	beside := must(seam.CursorBeside(openLog(t, dir, log.Options{ReadOnly: true}), "c"))
	check(beside.Delete())
	check(beside.Close())
	must(reopen(t, l).Cursor("c"))
	require.Equal(t, "c", onlyCursorIn(t, withoutPower(t, disk).Path("orders-0")).Name)
}

func TestAReplayTakesTheNewerOfACursorsSlots(t *testing.T) {
	for syncs := range 4 { // each of which changes the slot that is written next
		disk, v := journaledAck(t)
		l := must(v.Open("jobs-0", log.Options{}))
		fill(l, 9)
		c := must(l.Cursor("c"))
		for offset := range int64(syncs) {
			check(c.Ack(offset))
			check(c.MoveTo(offset + 1))
		}
		check(c.Ack(7))
		for seed := range uint64(40) {
			image := disk.Crash(seed)
			t.Cleanup(image.Mount())
			l := openLog(t, image.Path("v/jobs-0"), log.Options{})
			require.EqualValues(t, 8, must(l.Cursor("c")).Position())
		}
	}
}
