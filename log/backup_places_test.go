package log_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

func backUpAndPrune(t *testing.T, source, dir string) error {
	return errorOf(seam.Copy(t.Context(), source, dir, log.Options{}, seam.CopyOptions{Prune: true}))
}

func TestABackupRefusesALinkInItsDestination(t *testing.T) {
	root := t.TempDir()
	v, _, _ := volumeOfTwo(t, filepath.Join(root, "v"))
	backup := filepath.Join(root, "backup")
	check(backUpAndPrune(t, v.Dir(), backup))
	fill(must(v.Open("new", log.Options{})), 1)
	for _, link := range [][2]string{{"current", "a"}, {"new", "unmounted/new"}, {"new", t.TempDir()}} {
		check(os.Symlink(link[1], filepath.Join(backup, link[0])))
		err := backUpAndPrune(t, v.Dir(), backup)
		require.Equal(t, []int64{0}, committedIn(filepath.Join(backup, "a")))
		require.ErrorIs(t, err, fs.ErrExist)
		require.ErrorContains(t, err, "is a link")
		check(os.Remove(filepath.Join(backup, link[0])))
	}
}

func TestABackupHasALogWhoseNameBeginsWithADot(t *testing.T) {
	disk, _ := newDisk(t)
	v, a, _ := volumeOfTwo(t, disk.Path("v"))
	commitTo(v, a, must(v.Open(".audit", log.Options{})))
	check(log.BackupDir(t.Context(), v.Dir(), disk.Path("backup"), log.Options{}))
	require.Equal(t, []int64{0}, committedIn(disk.Path("backup/.audit")))
}

func TestABackupPassesOverANamedPipe(t *testing.T) {
	root := t.TempDir()
	v, _, _ := volumeOfTwo(t, filepath.Join(root, "v"))
	check(syscall.Mkfifo(filepath.Join(v.Dir(), "input"), 0o600))
	done := make(chan error, 1)
	go func() { done <- log.BackupDir(t.Context(), v.Dir(), filepath.Join(root, "backup"), log.Options{}) }()
	select {
	case err := <-done:
		require.NoError(t, err)
	case <-time.After(patience):
		t.Fatal("it waits for the pipe's writer")
	}
}

func TestPruningSparesTheBackupOfALogFromElsewhere(t *testing.T) {
	disk, dir := newDisk(t)
	v, a, _ := volumeOfTwo(t, disk.Path("v"))
	must(a.Backup(t.Context(), disk.Path("backup/a")))
	check(backUpAndPrune(t, v.Dir(), disk.Path("backup")))
	other := openLog(t, dir, log.Options{})
	fill(other, 2)
	must(other.Backup(t.Context(), disk.Path("backup/orders-0")))

	require.ErrorIs(t, backUpAndPrune(t, v.Dir(), disk.Path("backup")), fs.ErrExist)
	must(v.Open("orders-0", log.Options{}))
	require.ErrorIs(t, backUpAndPrune(t, v.Dir(), disk.Path("backup")), fs.ErrExist)
	require.Equal(t, []int64{0, 1}, committedIn(disk.Path("backup/orders-0")))
}

func TestABackupLeavesItsHardLinkedCopyAsItIs(t *testing.T) {
	root := t.TempDir()
	l, backup, monday := openLog(t, filepath.Join(root, "orders-0"), log.Options{}), filepath.Join(root, "backup"), t.TempDir()
	fill(l, 5)
	must(l.Backup(t.Context(), backup))
	for _, entry := range must(os.ReadDir(backup)) {
		check(os.Link(filepath.Join(backup, entry.Name()), filepath.Join(monday, entry.Name())))
	}
	check(l.TruncateTo(2))
	requireBackup(t, l, backup)
	require.EqualValues(t, 5, requireSound(t, monday).LogEnd)
}

func TestABackupDoesNotCopyItselfThroughALinkInItsSource(t *testing.T) {
	root, disk := t.TempDir(), t.TempDir()
	v, _, _ := volumeOfTwo(t, filepath.Join(root, "v"))
	check(os.Symlink(disk, filepath.Join(v.Dir(), "backups")))
	for range 2 {
		require.Equal(t, 2, must(seam.Copy(t.Context(), v.Dir(), filepath.Join(disk, "nightly"), log.Options{}, seam.CopyOptions{})).Logs)
	}
}
