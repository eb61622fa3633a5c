package broker_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

// openOnFullDisk is prepare, after a restart on a disk with no byte to spare. The
// catalog's log has given its reserved space back by then.
func openOnFullDisk(t *testing.T) (*simfs.FS, *broker.Catalog) {
	disk, c := prepare(t)
	create(t, c, broker.NewTopic{Name: "other"})
	require.NoError(t, c.Close())
	disk.SetCapacity(disk.Used())
	c, err := broker.Open(c.Dir(), broker.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() }) // its disk may be full
	disk.SetCapacity(disk.Used())
	return disk, c
}

func TestDeletingATopicFreesAFullDiskAndIsAtomic(t *testing.T) {
	disk, c := openOnFullDisk(t)
	require.ErrorIs(t, c.Check(), syscall.ENOSPC)
	before, used := summarize(t, c), disk.Used()
	var crashed []*simfs.FS
	disk.BeforeStep(func(step simfs.Step) {
		crashed = append(crashed, disk.Clone(), disk.Crash(simfs.LoseAll), disk.Crash(uint64(step.Number)))
	})
	require.NoError(t, c.Delete(t.Context(), "old"))
	disk.BeforeStep(nil)
	require.Equal(t, []string{"other-0"}, directories(t, c))
	require.Less(t, disk.Used(), used)
	after := summarize(t, c)

	var outcomes []string
	for _, image := range crashed {
		outcomes = append(outcomes, recovered(t, image))
	}
	slices.Sort(outcomes)
	require.ElementsMatch(t, []string{before, after}, slices.Compact(outcomes))
	require.Equal(t, after, recovered(t, disk.Crash(simfs.LoseAll)))
}

func TestADeletionHoldsThoughOthersTakeTheRoomThatItFrees(t *testing.T) {
	disk, c := openOnFullDisk(t)
	disk.BeforeStep(func(simfs.Step) { disk.SetCapacity(disk.Used()) })
	require.NoError(t, c.Delete(t.Context(), "old"))
	require.ErrorIs(t, c.Recover(t.Context()), syscall.ENOSPC)
	disk.BeforeStep(nil)
	require.Equal(t, summarize(t, c), recovered(t, disk.Crash(simfs.LoseAll)))

	disk.SetCapacity(simfs.Unlimited)
	require.NoError(t, c.Check())
	create(t, c, broker.NewTopic{Name: "old", Partitions: 2})
	require.Equal(t, summarize(t, c), recovered(t, disk.Crash(simfs.LoseAll)))
	internal, err := vfs.At(c.InternalDir("")).List()
	require.NoError(t, err)
	require.Equal(t, []string{"catalog"}, internal)
}

func TestCreationsOnAFullDiskTakeNoneOfTheCatalogsRoom(t *testing.T) {
	disk, c := prepare(t)
	disk.SetCapacity(disk.Used() + 10_000)
	before := disk.Files()
	for _, name := range []string{"create", "add partitions"} {
		require.ErrorIs(t, changes[name](c), syscall.ENOSPC)
	}
	require.Equal(t, []string{"old-0"}, directories(t, c))
	require.Equal(t, before, disk.Files())
}

func TestACreationLeavesNothingWheneverTheDiskFillsUp(t *testing.T) {
	disk, c := prepare(t)
	first := disk.Steps() + 1
	require.NoError(t, changes["create"](c))

	failures := 0
	for step := first; step <= disk.Steps(); step++ {
		disk, c := prepare(t)
		disk.BeforeStep(func(s simfs.Step) {
			if s.Number >= step {
				disk.SetCapacity(disk.Used())
			}
		})
		if changes["create"](c) == nil {
			continue
		}
		failures++
		require.Equal(t, []string{"old-0"}, directories(t, c), "step %d", step)
		disk.BeforeStep(nil)
		disk.SetCapacity(simfs.Unlimited)
		require.NoError(t, changes["create"](c), "step %d", step)
	}
	require.Greater(t, failures, 20)
}
