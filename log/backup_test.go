package log_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func requireSound(t *testing.T, dir string) log.Offsets {
	t.Helper()
	found := must(log.Verify(t.Context(), dir, log.Options{}))
	require.Empty(t, found.Damage)
	require.Empty(t, found.Rebuildable)
	require.Empty(t, found.Torn)
	require.Empty(t, found.Warnings)
	return found.Offsets
}

// requireBackup backs a log up, and wants the copy to answer as the log does.
func requireBackup(t *testing.T, l *log.Log, dir string) {
	t.Helper()
	offsets, err := l.Backup(t.Context(), dir)
	require.NoError(t, err)
	want := l.Offsets()
	want.Durable = want.LogEnd
	require.Equal(t, want, offsets)
	require.Equal(t, want, requireSound(t, dir))

	c := must(log.Open(dir, log.Options{ReadOnly: true}))
	defer c.Close()
	require.Equal(t, storedBatches(t, l), storedBatches(t, c))
	require.Equal(t, offsetsIn(l, log.ReadCommitted), offsetsIn(c, log.ReadCommitted))
	require.Equal(t, must(l.Producers(t.Context())), must(c.Producers(t.Context())))
	if want.LogStart < want.LogEnd {
		require.Equal(t, l.LatestEpoch(), c.LatestEpoch())
	}
}

func filesBelow(disk *simfs.FS, dir string) map[string][]byte {
	files := disk.Files()
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return !strings.HasPrefix(disk.Path(name), dir+"/") })
	return files
}

// copiedBy returns how many bytes of batches a backup from outside the process writes.
func copiedBy(t *testing.T, source, dir string) int64 {
	return must(seam.Copy(t.Context(), source, dir, log.Options{}, seam.CopyOptions{})).Copied
}

func TestABackupFollowsEveryKindOfChange(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{TopicID: [16]byte{7}, Compaction: log.Compaction{Enabled: true, TombstoneAge: log.KeepNone}})
		source := l
		if readOnly {
			source = openLog(t, dir, log.Options{ReadOnly: true})
		}
		open := must(l.Begin())
		for _, change := range []func(){
			func() {},
			func() { fillSegments(l, 5, 10, 12) },
			func() { fill(l, 14) },
			func() { must(l.AppendBatch(transactional(4, 0, 0, pair("k0001", "aborted")))) },
			func() { check(l.Roll()) },
			func() { end(l, 4, 0, false) },
			func() { must(l.AppendBatch(idempotent(5, 0, 0, pair("k0002", "a"), tombstone("k0003")))) },
			func() { check(l.BecomeLeader(3)); fillSegments(l, 20, 22) },
			func() { must(open.Append(pair("k0004", "open"))) },
			func() { check(open.Commit()); check(l.Roll()); must(l.Clean(t.Context())) },
			func() { must(l.Clean(t.Context())); must(l.Clean(t.Context())) },
			func() { check(l.DeleteBefore(7)) },
			func() { fillSegments(l, 30, 33); check(l.TruncateTo(28)) },
			func() { check(l.TruncateTo(26)); must(l.Append(pair("a", "b"), pair("c", "d"))); fill(l, 40) },
			func() { check(l.TruncateTo(27)) },
			func() { check(l.DeleteBefore(27)) },
			func() { fill(l, 29); check(l.Roll()); check(l.DeleteBefore(29)) },
			func() { check(l.ResetAt(3)); fill(l, 5) },
		} {
			change()
			disk.RunBackground()
			requireBackup(t, source, disk.Path("backup"))
		}
		c := openLog(t, disk.Path("backup"), log.Options{MustExist: true})
		require.Zero(t, c.Recovery())
		require.Equal(t, [16]byte{7}, must(c.Metadata(t.Context(), log.MetadataFilter{})).TopicID)
	}
}

func TestABackupKeepsTheTimesOfSegmentsAndRecognisesRetries(t *testing.T) {
	disk, dir := newDisk(t)
	var now clock
	l := openLog(t, dir, log.Options{Clock: now.now})
	for sequence := range int32(3) {
		must(l.AppendBatch(idempotent(1, 0, sequence, value("v"))))
		check(l.Roll())
		now.advance(day)
	}
	disk.RunBackground()
	must(l.Backup(t.Context(), disk.Path("backup")))
	for base := range int64(3) {
		info := must(disk.Stat(dataFile(disk.Path("backup"), base)))
		require.WithinDuration(t, epoch.Add(time.Duration(base)*day), info.ModTime, 0)
	}
	require.True(t, must(openLog(t, disk.Path("backup"), log.Options{}).AppendBatch(idempotent(1, 0, 0, value("v")))).Duplicate)
}

func TestABackupOfAReplicaHasWhatLiesAboveTheHighWatermark(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Mode: log.Replicated})
	must(l.AppendReplica(replicated(0, 1, value("a"))))
	must(l.AppendReplica(replicated(5, 2, value("b"))))
	must(l.AppendBatch(transactional(4, 0, 0, value("c"))))
	end(l, 4, 0, true)
	for _, highWatermark := range []int64{1, 7, 8} {
		check(l.SetHighWatermark(highWatermark))
		requireBackup(t, l, disk.Path("backup"))
	}
	require.NoError(t, openLog(t, disk.Path("backup"), log.Options{}).SetHighWatermark(8))
}

func TestARepeatedBackupCopiesOnlyWhatIsNew(t *testing.T) {
	for _, kafka := range []bool{false, true} {
		disk, dir := newDisk(t)
		grow := func(ends ...int64) {
			l := openLog(t, dir, log.Options{})
			fillSegments(l, ends...)
			check(l.Close())
			if kafka {
				disown(dir)
			}
		}
		backup, each := disk.Path("backup"), int64(len(encode(record.Encoding{}, pair("k0000", "v0000"))))
		grow(10, 20, 25)
		require.Equal(t, 25*each, copiedBy(t, dir, backup))
		before := filesBelow(disk, backup)
		require.Zero(t, copiedBy(t, dir, backup))
		require.Equal(t, before, filesBelow(disk, backup))

		grow(27)
		require.Equal(t, 2*each, copiedBy(t, dir, backup))
		check(openLog(t, backup, log.Options{}).Close())
		grow(30, 33)
		require.Equal(t, 6*each, copiedBy(t, dir, backup))
		require.EqualValues(t, 33, requireSound(t, backup).LogEnd)
	}
}

func tieredLog(t *testing.T, disk *simfs.FS, dir string) *log.Log {
	l := openLog(t, dir, log.Options{Tier: log.Tier{URL: "file://" + disk.Path("store"), Local: log.Retention{Bytes: log.KeepNone}}})
	fillSegments(l, 4, 6)
	must(l.AppendBatch(transactional(4, 0, 0, value("aborted"))))
	check(l.Roll())
	end(l, 4, 0, false)
	must(l.AppendBatch(idempotent(5, 0, 0, value("a"), value("b"))))
	must(l.AppendBatch(transactional(6, 0, 0, value("committed"))))
	fill(l, 12)
	end(l, 6, 0, true)
	check(l.Roll())
	disk.RunBackground()
	must(l.Clean(t.Context()))
	require.EqualValues(t, 13, listOffset(t, l, log.EarliestLocal, log.ReadReplica))
	return l
}

func TestABackupOfATieredLogStandsWithoutTheStore(t *testing.T) {
	disk, dir := newDisk(t)
	l := tieredLog(t, disk, dir)
	fill(l, 15)
	requireBackup(t, l, disk.Path("backup"))
	require.Zero(t, copiedBy(t, dir, disk.Path("backup")))

	noStore := log.Tier{Open: func(string) (log.Store, error) { return nil, fs.ErrPermission }}
	c := openLog(t, disk.Path("backup"), log.Options{Tier: noStore})
	must(c.Clean(t.Context()))
	require.Equal(t, offsetsIn(l, log.ReadCommitted), offsetsIn(c, log.ReadCommitted))
}

func TestDamageInTheSourceIsNamedAndReplacesNothing(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		disk, dir := newDisk(t)
		l, backup := openLog(t, dir, log.Options{}), disk.Path("backup")
		fill(l, 3)
		must(l.Backup(t.Context(), backup))
		before := filesBelow(disk, backup)
		fillSegments(l, 5, 8, 9)
		disk.RunBackground()
		if readOnly {
			l = openLog(t, dir, log.Options{ReadOnly: true})
		}
		for _, base := range []int64{0, 5} { // in what has a good copy, and in what is new
			intact := must(vfs.At(dir).ReadFile(layout.Name(base, layout.Log)))
			overwrite(dataFile(dir, base), record.HeaderSize+8, []byte("rot"))
			_, err := l.Backup(t.Context(), backup)
			var damage *log.CorruptionError
			require.ErrorAs(t, err, &damage)
			require.Equal(t, dataFile(dir, base), damage.Path)
			require.Equal(t, before, filesBelow(disk, backup))
			overwrite(dataFile(dir, base), 0, intact)
			l = reopen(t, l)
		}
	}
}

func TestABackupReplacesWhatIsDamagedInTheLastOne(t *testing.T) {
	disk, dir := newDisk(t)
	l, backup := openLog(t, dir, log.Options{TopicID: [16]byte{1}, IndexInterval: 100}), vfs.At(disk.Path("backup"))
	must(l.AppendBatch(transactional(4, 0, 0, value("aborted"))))
	end(l, 4, 0, false)
	fillSegments(l, 5, 10, 15)
	disk.RunBackground()
	must(l.Backup(t.Context(), backup.Path))
	for _, name := range namesEnding(backup.Path, "") {
		if name == layout.BackupFile || name == layout.LockFile {
			continue
		}
		if info, _ := backup.Stat(name); info.Size > 0 {
			overwrite(backup.Join(name), min(info.Size-1, 30), []byte{0xa5})
			requireBackup(t, l, backup.Path)
		}
		check(backup.Remove(name))
		requireBackup(t, l, backup.Path)
	}
}

func TestABackupRefusesADestinationThatHoldsAnythingElse(t *testing.T) {
	backedUp := func(l *log.Log, dir string) string {
		must(l.Backup(t.Context(), dir))
		return dir
	}
	change := func(dir string, change func(*log.Log)) string {
		l := must(log.Open(dir, log.Options{}))
		change(l)
		check(l.Close())
		return dir
	}
	for name, spoil := range map[string]func(l *log.Log, dir string) string{
		"a stray file": func(l *log.Log, dir string) string {
			check(vfs.At(backedUp(l, dir)).WriteFile("notes.txt", nil))
			return dir
		},
		"another log": func(_ *log.Log, dir string) string { return change(dir, func(c *log.Log) { fill(c, 1) }) },
		"another log's backup": func(_ *log.Log, dir string) string {
			change(dir+"-other", func(other *log.Log) { backedUp(other, dir) })
			return dir
		},
		"appended to": func(l *log.Log, dir string) string { return change(backedUp(l, dir), func(c *log.Log) { fill(c, 11) }) },
		"appended to under Kafka": func(l *log.Log, dir string) string {
			disown(change(backedUp(l, dir), func(c *log.Log) { fillSegments(c, 11, 11) }))
			return dir
		},
		"rewritten": func(l *log.Log, dir string) string {
			return change(backedUp(l, dir), func(c *log.Log) { check(c.TruncateTo(7)); must(c.Append(value("other"))) })
		},
		"the source":        func(l *log.Log, _ string) string { return l.Dir() },
		"inside the source": func(l *log.Log, _ string) string { return filepath.Join(l.Dir(), "backup") },
		"around the source": func(l *log.Log, _ string) string { return filepath.Dir(l.Dir()) },
	} {
		t.Run(name, func(t *testing.T) {
			disk, dir := newDisk(t)
			l := openLog(t, dir, log.Options{})
			fillSegments(l, 5, 10)
			backup := spoil(l, disk.Path("backup"))
			fill(l, 20)
			before := disk.Files()
			require.ErrorIs(t, errorOf(l.Backup(t.Context(), backup)), fs.ErrExist)
			after := disk.Files()
			delete(before, "backup/"+layout.LockFile)
			delete(after, "backup/"+layout.LockFile)
			require.Equal(t, before, after)
		})
	}
}

func TestABackupThatWasOnlyOpenedGoesOn(t *testing.T) {
	disk, dir := newDisk(t)
	l, backup := openLog(t, dir, log.Options{}), disk.Path("backup")
	open := must(l.Begin())
	must(open.Append(value("open")))
	must(l.Backup(t.Context(), backup))

	c := openLog(t, backup, log.Options{})
	require.Equal(t, 1, c.Recovery().AbortedTransactions)
	require.ErrorIs(t, errorOf(l.Backup(t.Context(), backup)), log.ErrLocked)
	check(c.Close())
	check(open.Commit())
	requireBackup(t, l, backup)

	disown(backup)
	fill(l, 5)
	requireBackup(t, l, backup)
	check(log.Remove(t.Context(), backup, log.Options{}))
}

func TestABackupOutlivesASourceThatWasReplaced(t *testing.T) {
	root := t.TempDir()
	dir, older, backup := filepath.Join(root, "orders-0"), filepath.Join(root, "older"), filepath.Join(root, "backup")
	l := openLog(t, dir, log.Options{})
	fill(l, 3)
	check(os.CopyFS(older, os.DirFS(dir)))
	fill(l, 6)
	must(l.Backup(t.Context(), backup))
	check(l.Close())
	require.ErrorIs(t, errorOf(l.Backup(t.Context(), backup)), log.ErrClosed)

	check(os.RemoveAll(dir))
	require.ErrorContains(t, errorOf(openLog(t, dir, log.Options{}).Backup(t.Context(), backup)), "deleted or replaced")
	rolledBack := openLog(t, older, log.Options{})
	require.ErrorContains(t, errorOf(rolledBack.Backup(t.Context(), backup)), "lost without a truncation")
	for range 5 {
		must(rolledBack.Append(value("another history")))
	}
	require.ErrorContains(t, errorOf(rolledBack.Backup(t.Context(), backup)), "lost without a truncation")
	require.EqualValues(t, 6, requireSound(t, backup).LogEnd)
}

func TestABackupHasWhatItBeganWithThoughCleaningTakesThatAway(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Compaction: log.Compaction{Enabled: true}})
	fillSegments(l, 3, 6, 9)
	want, cleaned := storedBatches(t, l), false
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Write && strings.HasSuffix(step.Path, layout.Log) && !cleaned {
			cleaned = true
			must(l.Append(pair("k0007", "later")))
			check(l.Roll())
			check(l.DeleteBefore(3))
			require.EqualValues(t, 1, must(l.Clean(t.Context())).Compacted.Records)
		}
	})
	must(l.Backup(t.Context(), disk.Path("backup")))
	require.True(t, cleaned)
	require.Equal(t, want, storedBatches(t, openLog(t, disk.Path("backup"), log.Options{})))
}

func TestACancelledBackupLeavesTheLastOne(t *testing.T) {
	disk, dir := newDisk(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l, backup := openLog(t, dir, log.Options{}), disk.Path("backup")
	fill(l, 3)
	must(l.Backup(ctx, backup))
	before := filesBelow(disk, backup)
	fillSegments(l, 5, 8)
	reconfigure(t, l, func(o *log.Options) { o.Progress = func(int64, int64) { cancel() } })
	require.ErrorIs(t, errorOf(l.Backup(ctx, backup)), context.Canceled)
	require.Equal(t, before, filesBelow(disk, backup))
}

func TestADetachedRestoreEndsWhereItIsToldAndLeavesItsSource(t *testing.T) {
	disk, dir := newDisk(t)
	l := tieredLog(t, disk, dir)
	must(l.Backup(t.Context(), disk.Path("backup")))
	store, backup := filesBelow(disk, disk.Path("store")), filesBelow(disk, disk.Path("backup"))
	opts := log.Options{Tier: log.Tier{URL: l.Options().Tier.URL, Name: "orders-0"}}
	for i, from := range []string{"", disk.Path("backup")} {
		for until, want := range map[int64]struct {
			end       int64
			committed []int64
		}{
			0:  {13, []int64{0, 1, 2, 3, 4, 5, 8, 9, 10, 11}},
			5:  {5, span(0, 5)},
			7:  {8, span(0, 6)},                           // the abort's marker is supplied
			9:  {8, span(0, 6)},                           // inside a batch
			12: {13, []int64{0, 1, 2, 3, 4, 5, 8, 9, 11}}, // before the commit's marker
		} {
			restored := disk.Path(fmt.Sprint("restored-", i, "-", until))
			offsets := must(log.RestoreDetached(t.Context(), restored, log.RestoreFrom{Backup: from, UntilOffset: until}, opts))
			require.Equal(t, log.Offsets{LastStable: want.end, HighWatermark: want.end, LogEnd: want.end, Durable: want.end}, offsets, until)
			require.Equal(t, offsets, requireSound(t, restored))
			c := openLog(t, restored, log.Options{Retention: log.Retention{Bytes: log.KeepNone}})
			require.Equal(t, want.committed, offsetsIn(c, log.ReadCommitted), until)
			must(c.Clean(t.Context()))
			check(c.Close())

			require.ErrorIs(t, errorOf(log.RestoreDetached(t.Context(), restored, log.RestoreFrom{Backup: from}, opts)), fs.ErrExist)
			require.ErrorIs(t, errorOf(l.Backup(t.Context(), restored)), fs.ErrExist)
			check(log.Remove(t.Context(), restored, log.Options{}))
		}
		require.ErrorIs(t, errorOf(log.RestoreDetached(t.Context(), disk.Path("late"), log.RestoreFrom{Backup: from, UntilOffset: 14}, opts)), log.ErrOffsetOutOfRange)
		require.ErrorIs(t, errorOf(disk.Stat(disk.Path("late"))), fs.ErrNotExist)
	}
	require.Equal(t, store, filesBelow(disk, disk.Path("store")))
	require.Equal(t, backup, filesBelow(disk, disk.Path("backup")))
}

func TestARestoreUntilATimeLeavesOutTheFirstRecordOfThatTime(t *testing.T) {
	disk, dir := newDisk(t)
	var now clock
	l := openLog(t, dir, log.Options{Clock: now.now})
	for offset := range int64(4) {
		fill(l, offset+1)
		now.advance(time.Hour)
	}
	must(l.Backup(t.Context(), disk.Path("backup")))
	until := func(after time.Duration) (log.Offsets, error) {
		return log.RestoreDetached(t.Context(), disk.Path(after.String()), log.RestoreFrom{Backup: disk.Path("backup"), UntilTime: epoch.Add(after)}, log.Options{})
	}
	for after, end := range map[time.Duration]int64{2 * time.Hour: 2, 2*time.Hour + time.Millisecond: 3, day: 4} {
		require.Equal(t, end, must(until(after)).LogEnd)
	}
	require.ErrorIs(t, errorOf(until(0)), log.ErrOffsetOutOfRange)
}

// volumeOfTwo returns a volume whose logs have one commit.
func volumeOfTwo(t *testing.T, dir string) (v *log.Volume, a, b *log.Log) {
	v = must(log.OpenVolume(dir, log.VolumeOptions{}))
	t.Cleanup(func() { _ = v.Close() }) // some tests fail it on purpose
	a, b = must(v.Open("a", log.Options{})), must(v.Open("raft/7/b", log.Options{}))
	commitTo(v, a, b)
	return v, a, b
}

func commitTo(v *log.Volume, logs ...*log.Log) {
	var txns []*log.Txn
	for _, l := range logs {
		txns = append(txns, must(l.Begin()))
		must(txns[len(txns)-1].Append(value("v")))
	}
	check(v.Commit(txns...))
}

func committedIn(dir string) []int64 {
	l := must(log.Open(dir, log.Options{ReadOnly: true}))
	defer l.Close()
	return offsetsIn(l, log.ReadCommitted)
}

func TestABackupSuppliesTheMarkersThatOnlyTheJournalStandsFor(t *testing.T) {
	disk, _ := newDisk(t)
	volumeOfTwo(t, disk.Path("v"))
	lost := disk.Crash(simfs.LoseAll)
	t.Cleanup(lost.Mount())
	require.Empty(t, committedIn(lost.Path("v/a")))

	check(log.BackupDir(t.Context(), lost.Path("v"), lost.Path("all"), log.Options{}))
	check(log.BackupDir(t.Context(), lost.Path("v/a"), lost.Path("one"), log.Options{}))
	for _, name := range []string{"all/a", "all/raft/7/b", "one"} {
		require.Equal(t, []int64{0}, committedIn(lost.Path(name)), name)
		require.Empty(t, must(log.VolumeOf(lost.Path(name))))
	}
}

func TestACommitBetweenTheCopiesOfTwoLogsIsInNeither(t *testing.T) {
	disk, _ := newDisk(t)
	v, a, b := volumeOfTwo(t, disk.Path("v"))
	committed := false
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Write && strings.HasSuffix(step.Path, "a/"+layout.BackupFile) && !committed {
			committed = true
			commitTo(v, a, b)
			require.ErrorIs(t, errorOf(log.Open(disk.Path("backup/a"), log.Options{})), log.ErrLocked)
			require.ErrorIs(t, errorOf(log.OpenVolume(disk.Path("backup"), log.VolumeOptions{})), log.ErrLocked)
			require.ErrorIs(t, log.BackupDir(t.Context(), v.Dir(), disk.Path("backup"), log.Options{}), log.ErrLocked)
		}
	})
	for _, want := range [][]int64{{0}, {0, 2}} {
		check(log.BackupDir(t.Context(), v.Dir(), disk.Path("backup"), log.Options{}))
		require.Equal(t, want, committedIn(disk.Path("backup/a")))
		require.Equal(t, want, committedIn(disk.Path("backup/raft/7/b")))
		b := requireSound(t, disk.Path("backup/raft/7/b"))
		require.Equal(t, b.LogEnd, b.LastStable)
	}
}

func TestTheCopyOfARemovedLogStaysUntilItIsPruned(t *testing.T) {
	disk, _ := newDisk(t)
	v, a, _ := volumeOfTwo(t, disk.Path("v"))
	var warnings []error
	backUp := func(source string, prune bool) error {
		warnings = nil
		how := seam.CopyOptions{Prune: prune, Warn: func(err error) { warnings = append(warnings, err) }}
		return errorOf(seam.Copy(t.Context(), source, disk.Path("backup"), log.Options{}, how))
	}
	check(backUp(v.Dir(), false))
	check(a.Close())
	check(v.Remove(t.Context(), "a", log.Options{}))
	check(backUp(v.Dir(), false))
	require.ErrorContains(t, warnings[0], "a is no longer in the source")

	a = must(v.Open("a", log.Options{}))
	require.ErrorIs(t, backUp(v.Dir(), false), fs.ErrExist)
	other, _, _ := volumeOfTwo(t, disk.Path("other"))
	require.ErrorContains(t, backUp(other.Dir(), true), "another source")
	check(vfs.At(disk.Path("empty")).Make())
	require.ErrorIs(t, backUp(disk.Path("empty"), true), log.ErrNotLog)
	require.Equal(t, []int64{0}, committedIn(disk.Path("backup/a")))

	fill(a, 2)
	check(backUp(v.Dir(), true))
	require.Equal(t, []int64{0, 1}, committedIn(disk.Path("backup/a")))
	check(a.Close())
	check(v.Remove(t.Context(), "a", log.Options{}))
	check(backUp(v.Dir(), true))
	require.ErrorIs(t, errorOf(disk.Stat(disk.Path("backup/a"))), fs.ErrNotExist)
}

func TestABackupCarriesCursorsAndLeavesTheKeyIndexToBeRebuilt(t *testing.T) {
	disk, dir := newDisk(t)
	opts, backup := log.Options{KeyIndex: true}, disk.Path("backup")
	l := openLog(t, dir, opts)
	fillSegments(l, 5, 10)
	billing := must(l.Cursor("billing"))
	requireCopy := func(dir string, position int64, newest string) {
		c := must(log.Open(dir, opts))
		defer c.Close()
		require.Equal(t, position, must(c.Cursor("billing")).Position())
		require.Equal(t, newest, string(must(c.Lookup(t.Context(), []byte("k0003"))).Value))
		disk.RunBackground()
	}
	for _, offset := range []int64{2, 7} {
		check(billing.Ack(offset))
		must(l.Backup(t.Context(), backup))
		requireCopy(backup, offset+1, "v0003")
	}
	must(log.RestoreDetached(t.Context(), disk.Path("restored"), log.RestoreFrom{Backup: backup, UntilOffset: 6}, log.Options{}))
	requireCopy(disk.Path("restored"), 6, "v0003")

	check(l.TruncateTo(4))
	must(l.Append(pair("k0003", "rewritten")))
	fillSegments(l, 5, 12)
	must(l.Backup(t.Context(), backup))
	require.Empty(t, namesEnding(backup, layout.Keys))
	requireCopy(backup, 4, "rewritten")
}

func TestABackupTakesALaterCutIfCompactionHasPassedTheFirst(t *testing.T) {
	disk, _ := newDisk(t)
	v, a, _ := volumeOfTwo(t, disk.Path("v"))
	state := must(v.Open("state", log.Options{Compaction: log.Compaction{Enabled: true}}))
	must(state.Append(pair("k", "before")))
	rewritten := false
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op != simfs.Write || !strings.HasSuffix(step.Path, "a/"+layout.BackupFile) || rewritten {
			return
		}
		rewritten = true
		txns := []*log.Txn{must(a.Begin()), must(state.Begin())}
		for _, txn := range txns {
			must(txn.Append(pair("k", "after")))
		}
		check(v.Commit(txns...))
		check(state.Roll())
		require.EqualValues(t, 1, must(state.Clean(t.Context())).Compacted.Records)
	})
	check(log.BackupDir(t.Context(), v.Dir(), disk.Path("backup"), log.Options{}))
	require.Equal(t, []int64{1}, committedIn(disk.Path("backup/state")))
	require.Equal(t, []int64{0, 2}, committedIn(disk.Path("backup/a")))
}

func TestABackupOfAnIdleLogPutsBackTheCursorsThatWereMovedInIt(t *testing.T) {
	disk, dir := newDisk(t)
	l, backup := openLog(t, dir, log.Options{}), disk.Path("backup")
	fill(l, 5)
	check(must(l.Cursor("billing")).Ack(1))
	must(l.Backup(t.Context(), backup))
	for _, name := range []string{"billing", "drill"} {
		c := openLog(t, backup, log.Options{})
		check(must(c.Cursor(name)).Ack(4))
		check(c.Close())
		must(l.Backup(t.Context(), backup))
		require.Equal(t, must(l.Cursors(t.Context())), must(openLog(t, backup, log.Options{ReadOnly: true}).Cursors(t.Context())))
	}
}

func TestARestoreFromABackupThatIsUpdatedMeanwhileHasNoCommitInPart(t *testing.T) {
	first, _ := newDisk(t)
	v := must(log.OpenVolume(first.Path("v"), log.VolumeOptions{}))
	defer v.Close()
	a, b := must(v.Open("a", log.Options{})), must(v.Open("b", log.Options{}))
	fill(a, 1)
	fill(b, 1)
	check(log.BackupDir(t.Context(), v.Dir(), first.Path("backup"), log.Options{}))
	commitTo(v, a, b)
	disk := first.Crash(simfs.LoseAll) // so that the next backup supplies the markers
	t.Cleanup(disk.Mount())
	updated := false
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Write && strings.HasSuffix(step.Path, "a/"+layout.BackupFile) && !updated {
			updated = true
			check(log.BackupDir(t.Context(), disk.Path("v"), disk.Path("backup"), log.Options{}))
		}
	})
	must(log.RestoreDetached(t.Context(), disk.Path("restored"), log.RestoreFrom{Backup: disk.Path("backup")}, log.Options{}))
	require.True(t, updated)
	require.Equal(t, committedIn(disk.Path("restored/a")), committedIn(disk.Path("restored/b")))
}

func TestPruningRemovesTheCopyOfALogThatHoldsAnother(t *testing.T) {
	disk, _ := newDisk(t)
	v, _, _ := volumeOfTwo(t, disk.Path("v"))
	check(must(v.Open("x", log.Options{})).Close())
	check(must(v.Open("x/y", log.Options{})).Close())
	check(backUpAndPrune(t, v.Dir(), disk.Path("backup")))
	check(v.Remove(t.Context(), "x/y", log.Options{}))
	check(v.Remove(t.Context(), "x", log.Options{}))
	require.NoError(t, backUpAndPrune(t, v.Dir(), disk.Path("backup")))
	require.ErrorIs(t, errorOf(disk.Stat(disk.Path("backup/x"))), fs.ErrNotExist)
}

func TestBackupIsAsPrivateAsItsSource(t *testing.T) {
	root := t.TempDir()
	l := openLog(t, filepath.Join(root, "data", "orders-0"), log.Options{})
	fill(l, 3)
	check(os.Chmod(l.Dir(), 0o700))
	one, all := filepath.Join(root, "one"), filepath.Join(root, "all")
	must(l.Backup(t.Context(), one))
	check(log.BackupDir(t.Context(), filepath.Dir(l.Dir()), all, log.Options{}))
	for _, dir := range []string{one, all} {
		require.Equal(t, fs.FileMode(0o700), must(os.Stat(dir)).Mode().Perm())
	}
}
