package vfs_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/strake/strake/internal/vfs"
)

func TestLockConflictsWithTheClassicLocksThatJavaTakes(t *testing.T) {
	dir := vfs.At(t.TempDir())
	ours := fileOf(t, dir, ".lock", "")
	theirs := must(os.OpenFile(dir.Join(".lock"), os.O_RDWR, 0))
	defer theirs.Close()
	classic := func(kind int16) error {
		return unix.FcntlFlock(theirs.Fd(), unix.F_SETLK, &unix.Flock_t{Type: kind})
	}

	require.NoError(t, classic(unix.F_WRLCK))
	require.True(t, must(ours.Locked()))
	require.ErrorIs(t, ours.Lock(false), vfs.ErrLocked)

	require.NoError(t, classic(unix.F_UNLCK))
	require.NoError(t, ours.Lock(false))
	require.ErrorIs(t, classic(unix.F_WRLCK), unix.EAGAIN)
}

func TestReserveAllocatesBlocks(t *testing.T) {
	dir := vfs.At(t.TempDir())
	require.NoError(t, fileOf(t, dir, "f", "").Reserve(0, 1<<20))
	blocks := must(os.Stat(dir.Join("f"))).Sys().(*syscall.Stat_t).Blocks
	require.GreaterOrEqual(t, blocks*512, int64(1<<20))
}
