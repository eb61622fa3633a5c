package vfs_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

func TestMountCoversItsSubtreeUntilUnmounted(t *testing.T) {
	sim := simfs.New(1)
	unmount := sim.Mount()
	require.Same(t, sim, vfs.At(sim.Root()+"/").FS)
	require.Same(t, sim, vfs.At(sim.Path("a/b")).Parent().FS)
	require.Equal(t, vfs.OS{}, vfs.At(sim.Root()+"x").FS)
	require.Equal(t, vfs.OS{}, vfs.At("relative").FS)

	other := mounted(t, simfs.New(1))
	unmount()
	unmount()
	require.Equal(t, vfs.OS{}, vfs.At(sim.Root()).FS)
	require.Same(t, other.FS, vfs.At(other.Path).FS)
	require.ErrorIs(t, vfs.At(sim.Path("log")).Make(), syscall.ENOTDIR, "nothing escapes to the real disk")
}

func TestMakeCreatesParentsAndRefusesAFile(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		deep := vfs.At(dir.Join("a/b/c"))
		require.NoError(t, deep.Make())
		require.NoError(t, deep.Make())
		require.NoError(t, dir.Make())
		require.True(t, must(deep.Stat(".")).IsDir)

		fileOf(t, dir, "file", "")
		require.ErrorIs(t, vfs.At(dir.Join("file")).Make(), syscall.ENOTDIR)
	})
}

func TestMakeIsDurableAfterAnInterruptedMake(t *testing.T) {
	for step, interrupted := 1, true; interrupted; step++ {
		first := simfs.New(1)
		first.DieAt(step)
		interrupted = vfs.At(mounted(t, first).Join("a/b/c")).Make() != nil
		require.Equal(t, first.Dead(), interrupted)

		second := first.Kill()
		require.NoError(t, vfs.At(mounted(t, second).Join("a/b/c")).Make())
		require.True(t, must(mounted(t, second.Crash(simfs.LoseAll)).Has("a/b/c")), "%v\n%v", first.Trace(), second.Trace())
	}
}

func TestMakeNeedsNoRightsToTheParentOfAnExistingDirectory(t *testing.T) {
	sim := simfs.New(1)
	root := mounted(t, sim)
	existing := vfs.At(root.Join("existing"))
	require.NoError(t, existing.Make())

	sim.Inject(simfs.Fault{Only: simfs.SyncDir, Err: syscall.EIO})
	require.ErrorIs(t, existing.Make(), syscall.EIO)
	sim.Inject(simfs.Fault{Only: simfs.SyncDir, Err: syscall.EACCES, Onward: true})
	require.NoError(t, existing.Make())
	require.ErrorIs(t, vfs.At(root.Join("new")).Make(), syscall.EACCES)
}

func TestRemoveSkipsMissingFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		fileOf(t, dir, "f", "")
		require.True(t, must(dir.Has("f")))
		require.ErrorIs(t, errOf(dir.Has("f/below")), syscall.ENOTDIR)
		require.NoError(t, dir.Remove("none", "f"))
		require.False(t, must(dir.Has("f")))
	})
}

func TestCreateLeavesTheOldBytesToTheirReaders(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		old := fileOf(t, dir, "f", "old")
		require.NoError(t, must(dir.Create("f")).Close())
		require.Empty(t, contents(t, dir, "f"))
		require.EqualValues(t, 3, must(old.Stat()).Size)
	})
}

func TestReadFileRefusesAHugeFile(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		require.NoError(t, fileOf(t, dir, "f", "").Truncate(1<<30+1))
		require.ErrorIs(t, errOf(dir.ReadFile("f")), syscall.EFBIG)
	})
}

func TestFailedWriteLeavesNoFile(t *testing.T) {
	onBoth(t, func(t *testing.T, dir vfs.Dir) {
		failure := errors.New("no more")
		require.ErrorIs(t, dir.WriteWith("f", func(w io.Writer) error {
			must(io.WriteString(w, "part"))
			return failure
		}), failure)
		require.Empty(t, must(dir.List()))
	})
}

func TestReplaceIsAtomicAndThenDurable(t *testing.T) {
	sim := simfs.New(1)
	dir := mounted(t, sim)
	require.NoError(t, dir.Replace("f", []byte("old")))
	outcomes := func() map[string]bool {
		seen := map[string]bool{}
		for seed := range uint64(50) {
			seen[string(sim.Crash(seed).Files()["f"])] = true
		}
		return seen
	}
	sim.BeforeStep(func(step simfs.Step) {
		require.Subset(t, map[string]bool{"old": true, "newer": true}, outcomes(), "before %v", step)
	})
	require.NoError(t, dir.Replace("f", []byte("newer")))
	require.Equal(t, map[string]bool{"newer": true}, outcomes())
}

func TestReplaceReportsAFaultAtAnyStep(t *testing.T) {
	base := simfs.New(1)
	require.NoError(t, mounted(t, base).Replace("f", []byte("old")))
	for step := 1; step <= base.Steps(); step++ {
		sim := base.Clone()
		dir := mounted(t, sim)
		sim.Inject(simfs.Fault{At: step, Short: true})
		require.ErrorIs(t, dir.Replace("f", []byte("newer")), syscall.EIO)
		require.Contains(t, []string{"old", "newer"}, contents(t, dir, "f"))
		require.NoError(t, dir.Replace("f", []byte("newest")))
		require.Equal(t, map[string][]byte{"f": []byte("newest")}, sim.Crash(simfs.LoseAll).Files())
	}
}

func TestIsFull(t *testing.T) {
	require.True(t, vfs.IsFull(&fs.PathError{Err: syscall.ENOSPC}))
	require.True(t, vfs.IsFull(fmt.Errorf("append: %w", syscall.EDQUOT)))
	require.False(t, vfs.IsFull(syscall.EIO))
	require.False(t, vfs.IsFull(nil))
}
