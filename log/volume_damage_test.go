package log_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// crashedVolume returns a disk on which the journal has the only copy of five records.
// The mark of the last sync has reached it, as it does within seconds.
func crashedVolume(t *testing.T) (after *simfs.FS, dir string) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("orders-0", log.Options{})), 5)
	mark := must(vfs.At(v.Dir()).Open(layout.VolumeFile, vfs.Write))
	check(errors.Join(mark.Sync(), mark.Close()))
	after = powerCut(t, disk)
	return after, after.Path("v/orders-0")
}

// findInJournal returns where the journal has some text.
func findInJournal(disk *simfs.FS, text string) (path string, position int64) {
	for _, name := range layout.JournalFiles {
		if i := bytes.Index(disk.Files()["v/"+name], []byte(text)); i >= 0 {
			return disk.Path("v/" + name), int64(i)
		}
	}
	panic("the journal lacks " + text)
}

// refusals returns the errors of all ways into a log of the volume.
func refusals(t *testing.T, dir string) []error {
	found := must(log.Verify(t.Context(), dir, log.Options{}))
	require.Len(t, found.Damage, 1)
	v, err := log.OpenVolume(filepath.Dir(dir), log.VolumeOptions{})
	if err == nil {
		_, err = v.Open(filepath.Base(dir), log.Options{})
		check(v.Close())
	}
	return []error{found.Damage[0], err, errorOf(log.Open(dir, log.Options{})), errorOf(log.Open(dir, log.Options{ReadOnly: true}))}
}

func TestDamageToTheJournalIsPlacedAndPassesForNoTornEnd(t *testing.T) {
	for text, left := range map[string][]int64{"v0000": {1, 2, 3, 4}, "v0002": {0, 1, 3, 4}, "v0004": {0, 1, 2, 3}} {
		t.Run(text, func(t *testing.T) {
			disk, dir := crashedVolume(t)
			path, position := findInJournal(disk, text)
			overwrite(path, position, []byte("X"))
			before := disk.Files()
			for _, err := range refusals(t, dir) {
				damage, ok := errors.AsType[*log.CorruptionError](err)
				require.True(t, ok, err)
				require.Equal(t, path, damage.Path)
				require.True(t, damage.Position <= position && position < damage.Position+damage.Length, damage)
			}
			planned := must(log.Repair(t.Context(), dir, log.Options{ReadOnly: true}))
			require.ErrorIs(t, planned.Warnings[0], log.ErrCorrupt)
			require.Equal(t, before, disk.Files())

			done := must(log.Repair(t.Context(), dir, log.Options{}))
			require.ErrorContains(t, done.Warnings[0], "may lack their last records")
			require.Len(t, planned.Losses, len(done.Losses))
			require.Len(t, namesEnding(disk.Path("v"), layout.Damaged), 1)
			l := must(openVolume(t, disk.Path("v"), log.VolumeOptions{}).Open("orders-0", log.Options{}))
			require.Equal(t, left, offsetsIn(l, log.ReadCommitted))
		})
	}
}

func TestRepairingTheJournalAfterAKillLosesNothing(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("orders-0", log.Options{})), 5)
	after, _ := kill(t, disk)
	path, position := findInJournal(after, "v0002")
	overwrite(path, position, []byte("X"))
	require.Len(t, must(log.RepairVolume(after.Path("v"), log.VolumeOptions{})), 1)
	require.EqualValues(t, 1, stateVersion(after, "v/orders-0"))
	require.Equal(t, span(0, 5), offsetsIn(openLog(t, after.Path("v/orders-0"), log.Options{}), log.ReadCommitted))
	require.ErrorIs(t, errorOf(log.RepairVolume(after.Path("elsewhere"), log.VolumeOptions{})), log.ErrNotLog)
}

func TestLogThatHasLostItsJournalSaysSo(t *testing.T) {
	for name, lost := range map[string][]string{
		"all files": ownFiles, "both": ownFiles[:2], "the first": ownFiles[:1], "the second": ownFiles[1:2],
	} {
		t.Run(name, func(t *testing.T) {
			disk, dir := crashedVolume(t)
			check(vfs.At(disk.Path("v")).Remove(lost...))
			for _, err := range refusals(t, dir) {
				require.ErrorIs(t, err, log.ErrCorrupt)
				require.Regexp(t, "lost (this file of )?its journal", err.Error())
			}
			require.NotEmpty(t, must(log.Repair(t.Context(), dir, log.Options{})).Warnings)
			must(openVolume(t, disk.Path("v"), log.VolumeOptions{}).Open("orders-0", log.Options{}))
		})
	}
}

func TestNewerJournalIsRefused(t *testing.T) {
	for _, name := range ownFiles {
		disk, dir := crashedVolume(t)
		be := binary.BigEndian
		block := disk.Files()["v/"+name]
		block = block[:be.Uint16(block[8:])]
		be.PutUint16(block[10:], 2)
		be.PutUint64(block, xxhash.Sum64(block[8:]))
		overwrite(disk.Path("v/"+name), 0, block)
		require.ErrorIs(t, errorOf(log.OpenVolume(disk.Path("v"), log.VolumeOptions{})), log.ErrNewerFormat)
		require.ErrorIs(t, errorOf(log.Open(dir, log.Options{ReadOnly: true})), log.ErrNewerFormat)
	}
}

// crashedOnRealDisk is crashedVolume where directories can be moved and linked.
func crashedOnRealDisk(t *testing.T) (root string) {
	disk, _ := crashedVolume(t)
	root = t.TempDir()
	for path, data := range disk.Files() {
		check(os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755))
		check(os.WriteFile(filepath.Join(root, path), data, 0o644))
	}
	return root
}

func TestJournalFindsALogThatWasRenamedCopiedOrAwayAtTheReplay(t *testing.T) {
	requireWhole := func(t *testing.T, root string, names ...string) {
		v := openVolume(t, root+"/v", log.VolumeOptions{})
		for _, name := range names {
			require.Equal(t, span(0, 5), offsetsIn(must(v.Open(name, log.Options{})), log.ReadCommitted))
		}
	}
	t.Run("renamed and copied", func(t *testing.T) {
		root := crashedOnRealDisk(t)
		check(os.Rename(root+"/v/orders-0", root+"/v/sales-0"))
		check(os.CopyFS(root+"/v/old/copy-0", os.DirFS(root+"/v/sales-0")))
		check(os.WriteFile(root+"/v/notes.txt", nil, 0o644))
		check(os.Symlink(root+"/v/loop", root+"/v/loop"))
		requireWhole(t, root, "sales-0", "old/copy-0")
	})
	t.Run("on a disk that was not mounted", func(t *testing.T) {
		root := crashedOnRealDisk(t)
		check(os.Rename(root+"/v/orders-0", root+"/unmounted"))
		check(os.Symlink(root+"/mounted", root+"/v/orders-0"))
		require.ErrorContains(t, errorOf(log.Open(root+"/unmounted", log.Options{})), "lost its journal")
		require.ErrorContains(t, must(log.RepairVolume(root+"/v", log.VolumeOptions{}))[0], "moved or removed")
		check(os.Rename(root+"/unmounted", root+"/mounted"))
		require.Empty(t, must(log.RepairVolume(root+"/v", log.VolumeOptions{})))
		require.Empty(t, must(log.VolumeOf(root+"/mounted")))
		require.Len(t, must(filepath.Glob(root+"/v/strake-*")), len(ownFiles))
		requireWhole(t, root, "orders-0")
	})
	t.Run("away while a copy was there", func(t *testing.T) {
		root := crashedOnRealDisk(t)
		check(os.CopyFS(root+"/v/copy-0", os.DirFS(root+"/v/orders-0")))
		check(os.Rename(root+"/v/orders-0", root+"/away"))
		for range 2 {
			require.ErrorContains(t, must(log.RepairVolume(root+"/v", log.VolumeOptions{}))[0], "moved or removed")
		}
		check(os.Rename(root+"/away", root+"/v/orders-0"))
		requireWhole(t, root, "copy-0", "orders-0")
	})
	t.Run("beside what cannot be read", func(t *testing.T) {
		root := crashedOnRealDisk(t)
		check(os.MkdirAll(root+"/v/odd/"+layout.StateFile, 0o755))
		check(os.WriteFile(root+"/v/odd/"+layout.OwnerFile, nil, 0o644))
		require.ErrorContains(t, must(log.RepairVolume(root+"/v", log.VolumeOptions{}))[0], "/v/odd needs the journal")
		requireWhole(t, root, "orders-0")
	})
	t.Run("named through a link", func(t *testing.T) {
		root := crashedOnRealDisk(t)
		check(os.Symlink(root+"/v/orders-0", root+"/link"))
		require.Equal(t, span(0, 5), offsetsIn(openLog(t, root+"/link", log.Options{ReadOnly: true}), log.ReadCommitted))

		check(os.Symlink("orders-0", root+"/v/alias-0"))
		v := openVolume(t, root+"/v", log.VolumeOptions{MaxAwake: 1})
		must(v.Open("orders-0", log.Options{}))
		must(v.Open("other-0", log.Options{}))
		require.ErrorIs(t, errorOf(v.Open("alias-0", log.Options{})), log.ErrLocked)
	})
}

// copyTree copies a directory of one simulated disk to another, durably.
func copyTree(from *simfs.FS, source string, to *simfs.FS, destination string) {
	for path, data := range from.Files() {
		if name, within := strings.CutPrefix(path, source+"/"); within {
			dir := vfs.At(to.Path(filepath.Join(destination, filepath.Dir(name))))
			check(dir.Make())
			check(dir.Replace(filepath.Base(name), data))
		}
	}
}

func TestCopyOfALogTakesNothingFromTheOriginal(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	orders, outbox := openParticipants(v, log.Options{})
	check(v.Commit(written(orders), written(outbox)))
	after := powerCut(t, disk)
	for _, name := range []string{"v/a-backup", "v/a-spare"} {
		copyTree(after, "v/orders-0", after, name)
	}
	v = openVolume(t, after.Path("v"), log.VolumeOptions{})
	check(v.Remove(t.Context(), "a-spare", log.Options{}))
	backup := must(v.Open("a-backup", log.Options{}))
	fill(backup, 5)
	orders = must(v.Open("orders-0", log.Options{}))
	must(orders.Append(value("only here")))

	v = openVolume(t, powerCut(t, after).Path("v"), log.VolumeOptions{})
	for name, want := range map[string][]int64{"orders-0": {0, 2}, "outbox-0": {0}, "a-backup": {0, 2, 3, 4}} {
		require.Equal(t, want, offsetsIn(must(v.Open(name, log.Options{})), log.ReadCommitted), name)
	}
}

func TestOlderCopyOfALogEndsWhereItDid(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{}))
	fill(l, 2)
	copyTree(disk, "v/orders-0", disk, "v/backup")
	fill(l, 4)
	disk.RunTimers()
	fill(l, 6)
	require.Equal(t, span(0, 2), offsetsIn(openLog(t, powerCut(t, disk).Path("v/backup"), log.Options{ReadOnly: true}), log.ReadCommitted))
	require.Equal(t, span(0, 2), offsetsIn(openLog(t, powerCut(t, disk).Path("v/backup"), log.Options{}), log.ReadCommitted))
}

func TestRepairReplaysTheFramesBehindDamagedHeaders(t *testing.T) {
	for _, names := range [][]string{ownFiles[:1], ownFiles[1:2], ownFiles[:2]} {
		disk, dir := crashedVolume(t)
		for _, name := range names {
			overwrite(disk.Path("v/"+name), 20, []byte("rot"))
		}
		require.ErrorIs(t, errorOf(log.Open(dir, log.Options{})), log.ErrCorrupt)
		require.Len(t, must(log.RepairVolume(disk.Path("v"), log.VolumeOptions{})), len(names))
		require.Equal(t, span(0, 5), offsetsIn(openLog(t, dir, log.Options{}), log.ReadCommitted))
	}
}

func TestCloseSaysThatALogIsNotWhole(t *testing.T) {
	disk, _ := crashedVolume(t)
	disk.SetCapacity(0)
	_, err := log.RepairVolume(disk.Path("v"), log.VolumeOptions{})
	require.ErrorContains(t, err, "orders-0 still needs the volume")
}

func TestLogInsideAnotherIsReplayed(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("a", log.Options{})), 1)
	fill(must(v.Open("a/b", log.Options{})), 2)
	after := powerCut(t, disk)
	require.Empty(t, must(log.RepairVolume(after.Path("v"), log.VolumeOptions{})))
	require.Empty(t, must(log.VolumeOf(after.Path("v/a/b"))))
	require.Equal(t, span(0, 2), offsetsIn(openLog(t, after.Path("v/a/b"), log.Options{}), log.ReadCommitted))
}
