package log_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func openVolume(t testing.TB, dir string, opts log.VolumeOptions) *log.Volume {
	t.Helper()
	v, err := log.OpenVolume(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = v.Close() }) // some tests fail it on purpose
	return v
}

func newVolume(t *testing.T, opts log.VolumeOptions) (*simfs.FS, *log.Volume) {
	t.Helper()
	disk, _ := newDisk(t)
	return disk, openVolume(t, disk.Path("v"), opts)
}

// powerCut returns a disk that has lost all that was not synced.
func powerCut(t *testing.T, disk *simfs.FS) *simfs.FS {
	successor := disk.Crash(simfs.LoseAll)
	t.Cleanup(successor.Mount())
	return successor
}

// syncsDuring returns the names of the files that work syncs.
func syncsDuring(disk *simfs.FS, work func()) (names []string) {
	var mu sync.Mutex
	disk.BeforeStep(func(s simfs.Step) {
		if s.Op&(simfs.Sync|simfs.SyncDir) != 0 {
			mu.Lock()
			defer mu.Unlock()
			names = append(names, filepath.Base(s.Path))
		}
	})
	defer disk.BeforeStep(nil)
	work()
	return names
}

func volumeFiles(disk *simfs.FS) (names []string) {
	for _, path := range slices.Sorted(maps.Keys(disk.Files())) {
		if filepath.Dir(path) == "v" {
			names = append(names, filepath.Base(path))
		}
	}
	return names
}

var ownFiles = []string{layout.JournalFiles[0], layout.JournalFiles[1], layout.VolumeFile}

func TestOneSyncOfTheJournalAcknowledgesAnAppend(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{}))
	synced := syncsDuring(disk, func() {
		fill(l, 1)
		check(l.Sync())
	})
	require.Len(t, synced, 1)
	require.Contains(t, layout.JournalFiles, synced[0])
	require.EqualValues(t, 1, l.Offsets().Durable)

	after := powerCut(t, disk)
	require.Empty(t, after.Files()["v/orders-0/"+layout.Name(0, layout.Log)], "the journal has the only copy")
	again := must(openVolume(t, after.Path("v"), log.VolumeOptions{}).Open("orders-0", log.Options{}))
	require.Equal(t, storedBatches(t, l), storedBatches(t, again))
	require.Zero(t, again.Recovery())
}

func TestAppendsToManyLogsShareASync(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	var logs []*log.Log
	for i := range 20 {
		logs = append(logs, must(v.Open(fmt.Sprint("orders-", i), log.Options{})))
	}
	// On a slow machine a sync may begin early, and is held up until all have been submitted.
	submitted := make(chan struct{})
	disk.BeforeStep(func(s simfs.Step) {
		if s.Op == simfs.Sync {
			<-submitted
		}
	})
	var pending []*log.Pending
	for _, l := range logs {
		pending = append(pending, l.SubmitBatch(encode(record.Encoding{}, value("a"))))
	}
	close(submitted)
	for _, p := range pending {
		must(p.Wait())
	}
	stats := v.Stats()
	require.EqualValues(t, len(logs), stats.Entries)
	require.LessOrEqual(t, stats.SyncLatency.Count, int64(2))
	require.Equal(t, span(0, 1), offsetsIn(openLog(t, powerCut(t, disk).Path("v/orders-19"), log.Options{}), log.ReadCommitted))
}

func TestSubmittedAppendGoesAheadUnawaitedAndIsNotOvertaken(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 2, JournalBytes: 16 << 10})
	logs := openMany(v, 3, log.Options{})
	batch := encode(record.Encoding{}, value("submitted"))
	// The journal fills, so that later ones sync their own segments.
	for round := range int64(60) {
		l := logs[2-round%2]
		end := l.Offsets().LogEnd
		first, second := l.SubmitBatch(batch), l.SubmitBatch(batch)
		fill(logs[0], round+2) // which parks the other
		require.Equal(t, end+2, must(l.Append(value("later"))).FirstOffset)
		require.Equal(t, end+1, must(second.Wait()).FirstOffset)
		require.Equal(t, end, must(first.Wait()).FirstOffset)
	}
	require.Positive(t, v.Stats().Bypasses)

	_, v = newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{}))
	changed := make(chan struct{}, 1)
	defer l.Notify(changed)()
	l.SubmitBatch(batch)
	receive(t, changed)
	require.EqualValues(t, 1, l.Offsets().Durable)
	last := l.SubmitBatch(batch)
	check(l.Close())
	require.EqualValues(t, 1, must(last.Wait()).FirstOffset)
}

func TestSubmittedAppendGetsItsOwnRefusal(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{VerifyTransaction: func(int64, int16) error { panic("broken") }}))
	sent := idempotent(7, 0, 0, value("v"))
	must(l.SubmitBatch(sent).Wait())
	require.True(t, must(l.SubmitBatch(sent).Wait()).Duplicate)
	require.ErrorIs(t, errorOf(l.SubmitBatch(idempotent(7, 0, 5, value("v"))).Wait()), txn.ErrOutOfOrderSequence)
	require.ErrorIs(t, errorOf(l.SubmitBatch(transactional(8, 0, 0, value("v"))).Wait()), log.ErrFailed)

	other := must(v.Open("orders-1", log.Options{}))
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, errorOf(other.SubmitBatch(sent).Wait()), log.ErrFailed)
	require.Zero(t, other.Offsets().LogEnd)
}

func TestLargeAndUnsyncedAppendsSkipTheJournal(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("unsynced-0", log.Options{Sync: log.SyncNever})), 3)
	require.Zero(t, v.Stats().Entries)

	l := must(v.Open("orders-0", log.Options{}))
	fill(l, 1)
	must(l.Append(record.Record{Value: make([]byte, 1<<20)}))
	fill(l, 3)
	stats := v.Stats()
	require.EqualValues(t, 2, stats.Entries)
	require.EqualValues(t, 1, stats.Bypasses)
	require.Less(t, stats.WrittenBytes, int64(1000))
	require.Equal(t, span(0, 3), offsetsIn(openLog(t, powerCut(t, disk).Path("v/orders-0"), log.Options{}), log.ReadCommitted))
}

func TestJournalStaysWithinItsBoundWhetherOrNotCheckpointsRun(t *testing.T) {
	const limit = 16 << 10
	disk, v := newVolume(t, log.VolumeOptions{JournalBytes: limit})
	l := must(v.Open("orders-0", log.Options{}))
	fill(l, 200)
	require.Positive(t, v.Stats().Bypasses)
	bypasses := v.Stats().Bypasses
	for end := int64(200); end <= 400; end += 10 {
		disk.RunBackground()
		fill(l, end)
	}
	stats := v.Stats()
	require.Equal(t, bypasses, stats.Bypasses)
	require.Greater(t, stats.Checkpoints, int64(3))
	files := disk.Files()
	require.EqualValues(t, stats.JournalBytes, len(files["v/"+layout.JournalFiles[0]])+len(files["v/"+layout.JournalFiles[1]]))
	require.LessOrEqual(t, stats.JournalBytes, int64(limit))
	require.Equal(t, span(0, 400), offsetsIn(openLog(t, powerCut(t, disk).Path("v/orders-0"), log.Options{}), log.ReadCommitted))
}

func TestQuietVolumeEmptiesItsJournalAndThenDoesNothing(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("orders-0", log.Options{})), 3)
	require.Positive(t, v.Stats().PendingBytes)
	disk.RunTimers()
	require.Zero(t, v.Stats().PendingBytes)
	steps := disk.Steps()
	disk.RunTimers()
	require.Equal(t, steps, disk.Steps())
}

func TestReplayRevivesNothingThatWasDropped(t *testing.T) {
	for name, drop := range map[string]func(*testing.T, *log.Volume, *log.Log) *log.Log{
		"truncated": func(_ *testing.T, _ *log.Volume, l *log.Log) *log.Log { check(l.TruncateTo(2)); return l },
		"reset":     func(_ *testing.T, _ *log.Volume, l *log.Log) *log.Log { check(l.ResetAt(0)); return l },
		"trimmed":   func(_ *testing.T, _ *log.Volume, l *log.Log) *log.Log { check(l.DeleteBefore(log.Latest)); return l },
		"made again": func(t *testing.T, v *log.Volume, l *log.Log) *log.Log {
			check(l.Close())
			check(v.Remove(t.Context(), "orders-0", log.Options{}))
			return must(v.Open("orders-0", log.Options{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk, v := newVolume(t, log.VolumeOptions{})
			l := must(v.Open("orders-0", log.Options{}))
			fill(l, 6)
			l = drop(t, v, l)
			must(l.Append(value("new")))
			after := powerCut(t, disk)
			again := must(openVolume(t, after.Path("v"), log.VolumeOptions{}).Open("orders-0", log.Options{}))
			require.Equal(t, l.Offsets(), again.Offsets())
			require.Equal(t, storedBatches(t, l), storedBatches(t, again))
			require.Equal(t, ownFiles, volumeFiles(after))
		})
	}
}

// stateVersion returns the highest format version in a log's state file.
func stateVersion(disk *simfs.FS, dir string) byte {
	const versionAt, slotSize = 11, 4096
	data := disk.Files()[dir+"/"+layout.StateFile]
	return max(data[versionAt], data[slotSize+versionAt])
}

func TestCloseLeavesPlainLogsEvenThoseThatACrashLeftUnopened(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	names := []string{"orders-0", "raft/one/log"}
	for _, name := range names {
		fill(must(v.Open(name, log.Options{})), 3)
		require.EqualValues(t, 3, stateVersion(disk, "v/"+name))
		require.Equal(t, v.Dir(), must(log.VolumeOf(disk.Path("v/"+name))))
	}
	after := powerCut(t, disk)
	check(v.Close())
	check(openVolume(t, after.Path("v"), log.VolumeOptions{}).Close())
	for _, disk := range []*simfs.FS{disk, after} {
		check(vfs.At(disk.Path("v")).Remove(ownFiles...))
		for _, name := range names {
			require.EqualValues(t, 1, stateVersion(disk, "v/"+name))
			require.Empty(t, must(log.VolumeOf(disk.Path("v/"+name))))
			require.Equal(t, span(0, 3), offsetsIn(openLog(t, disk.Path("v/"+name), log.Options{}), log.ReadCommitted))
		}
	}
}

func TestReaderUsesTheJournalAndChangesNothing(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{}))
	fillSegments(l, 3, 6)
	require.Equal(t, span(0, 6), offsetsIn(openLog(t, l.Dir(), log.Options{ReadOnly: true}), log.ReadCommitted))

	after := powerCut(t, disk)
	dir := after.Path("v/orders-0")
	reader := openLog(t, dir, log.Options{ReadOnly: true})
	require.Equal(t, storedBatches(t, l), storedBatches(t, reader))
	found := must(log.Verify(t.Context(), dir, log.Options{}))
	require.EqualValues(t, 6, found.Records)
	require.Empty(t, found.Damage)
	require.Zero(t, after.Steps())

	again := must(openVolume(t, after.Path("v"), log.VolumeOptions{}).Open("orders-0", log.Options{}))
	check(again.TruncateTo(4))
	must(again.Append(value("new")))
	require.Equal(t, span(0, 5), offsetsIn(reader, log.ReadCommitted))
	require.Equal(t, storedBatches(t, again), storedBatches(t, reader))
}

func TestRunningVolumeGuardsItsParkedLogs(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	parked := must(v.Open("orders-0", log.Options{}))
	must(v.Open("orders-1", log.Options{}))
	_, alone := log.Open(parked.Dir(), log.Options{})
	_, twice := v.Open("./orders-0", log.Options{})
	_, repaired := log.Repair(t.Context(), parked.Dir(), log.Options{})
	_, second := log.OpenVolume(v.Dir(), log.VolumeOptions{})
	around := openVolume(t, filepath.Join(v.Dir(), ".."), log.VolumeOptions{})
	_, outer := around.Open("v/orders-0", log.Options{})
	for _, err := range []error{
		alone, twice, repaired, second, outer, log.Remove(t.Context(), parked.Dir(), log.Options{}), v.Remove(t.Context(), "orders-0", log.Options{}),
		around.Remove(t.Context(), "v/orders-0", log.Options{}),
	} {
		require.ErrorIs(t, err, log.ErrLocked)
	}
	fill(parked, 1)

	fill(openLog(t, filepath.Join(v.Dir(), "never-joined"), log.Options{}), 1)
	check(parked.Close())
	fill(openLog(t, parked.Dir(), log.Options{}), 2)
}

func TestVolumeRefusesWhatItCannotTake(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	for _, name := range []string{"", ".", "..", "../x", "/x", "a/b/c/d", layout.VolumeFile, "Strake-Journal.a"} {
		_, err := v.Open(name, log.Options{})
		require.ErrorIs(t, err, log.ErrInvalidOptions, name)
	}
	_, err := v.Open("orders-0", log.Options{ReadOnly: true})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	for _, opts := range []log.VolumeOptions{{JournalBytes: -1}, {JournalBytes: 1}, {JournalBytes: 1 << 40}, {MaxAwake: -1}} {
		_, err := log.OpenVolume(disk.Path("w"), opts)
		require.ErrorIs(t, err, log.ErrInvalidOptions)
	}
	_, err = log.OpenVolume(must(v.Open("orders-0", log.Options{})).Dir(), log.VolumeOptions{})
	require.ErrorContains(t, err, "is a log's directory")
	_, err = log.Open(v.Dir(), log.Options{})
	require.ErrorIs(t, err, log.ErrNotLog)

	check(v.Close())
	_, err = v.Open("orders-0", log.Options{})
	require.ErrorIs(t, err, log.ErrClosed)
	require.ErrorIs(t, v.Commit(), log.ErrClosed)
	require.ErrorIs(t, v.Stats().Err, log.ErrClosed)
}

func TestFailedSyncOfTheJournalFailsTheAppendsAndLosesNothing(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, audit := must(v.Open("orders-0", log.Options{})), must(v.Open("audit-0", log.Options{}))
	fill(orders, 2)
	fill(must(v.Open("healthy-0", log.Options{})), 1)
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	for _, l := range []*log.Log{orders, audit} {
		_, err := l.Append(value("refused"))
		require.ErrorIs(t, err, log.ErrFailed)
	}
	require.ErrorIs(t, v.Stats().Err, log.ErrFailed)
	require.Equal(t, span(0, 2), offsetsIn(orders, log.ReadCommitted))
	require.Error(t, v.Close())
	require.Equal(t, span(0, 2), offsetsIn(openLog(t, powerCut(t, disk).Path("v/orders-0"), log.Options{}), log.ReadCommitted))
	require.Empty(t, must(log.RepairVolume(v.Dir(), log.VolumeOptions{})))
	require.Equal(t, ownFiles, volumeFiles(disk))
}

func TestRemovingAFailedLogDropsItsEntriesThoughItsDirectoryStays(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{}))
	fill(l, 3)
	check(vfs.At(l.Dir()).WriteFile(".DS_Store", nil))
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	disk.RunTimers()
	require.Error(t, l.Close())
	require.ErrorIs(t, v.Remove(t.Context(), "orders-0", log.Options{}), syscall.ENOTEMPTY)
	require.Equal(t, ownFiles, volumeFiles(disk))
}

func TestFailedLogKeepsItsEntriesWithoutHoldingUpTheJournal(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, audit := must(v.Open("orders-0", log.Options{})), must(v.Open("audit-0", log.Options{}))
	fill(orders, 3)
	fill(audit, 3)
	disk.Inject(simfs.Fault{Only: simfs.Sync, Err: syscall.EIO})
	disk.RunTimers() // the checkpoint, whose first sync is that of the orders
	require.ErrorIs(t, orders.Stats().Err, log.ErrFailed)
	require.Zero(t, v.Stats().PendingBytes)
	require.Len(t, volumeFiles(disk), len(ownFiles)+1)
	fill(audit, 4)

	require.Equal(t, span(0, 3), offsetsIn(openLog(t, powerCut(t, disk).Path("v/orders-0"), log.Options{ReadOnly: true}), log.ReadCommitted))
	require.Equal(t, span(0, 3), offsetsIn(openLog(t, powerCut(t, disk).Path("v/orders-0"), log.Options{}), log.ReadCommitted))
	require.Error(t, orders.Close())
	require.Equal(t, span(0, 3), offsetsIn(must(v.Open("orders-0", log.Options{})), log.ReadCommitted))
	require.Equal(t, ownFiles, volumeFiles(disk))
}

func TestReadingEveryLogOfACrashedVolumeReadsTheJournalOnce(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	logs := openMany(v, 3, log.Options{})
	after := powerCut(t, disk)
	var reads []int
	for _, l := range logs {
		before := after.Reads()
		require.Equal(t, span(0, 1), offsetsIn(openLog(t, after.Path("v/"+filepath.Base(l.Dir())), log.Options{ReadOnly: true}), log.ReadCommitted))
		reads = append(reads, after.Reads()-before)
	}
	require.Equal(t, []int{reads[0], reads[0] - len(ownFiles), reads[0] - len(ownFiles)}, reads)
}
