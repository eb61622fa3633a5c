package simfs_test

import (
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

func TestHookAndTraceSeeEachMutation(t *testing.T) {
	sim := simfs.New(1)
	var hooked []int
	sim.BeforeStep(func(step simfs.Step) { hooked = append(hooked, step.Number) })
	sim.Inject(simfs.Fault{At: 6})
	dir := root(sim)
	require.NoError(t, sim.Mkdir(dir.Join("d")))
	file := must(dir.Create("d/f"))
	write(file, 1, "a")
	require.NoError(t, file.Reserve(1024, 2048))
	require.NoError(t, file.Truncate(7))
	require.Error(t, file.Sync())
	must(dir.ReadFile("d/f"))
	require.NoError(t, dir.Rename("d/f", "g"))
	require.NoError(t, dir.SetModTime("g", time.Unix(1, 0)))
	require.NoError(t, dir.Remove("g"))
	require.NoError(t, dir.Sync())

	require.Equal(t, []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, hooked)
	require.Equal(t, `1 mkdir d
2 create d/f
3 write d/f [512, 1024)
4 reserve d/f [1024, 2048)
5 truncate d/f to 7
6 sync d/f: input/output error
7 rename d/f to g
8 setmodtime g
9 remove g
10 syncdir .
`, sim.Trace().String())
}

func TestDeathFailsEveryLaterCallAndFreezesTheFiles(t *testing.T) {
	sim, file := withFile(t, "ab")
	mapping := must(file.Map(2*sector, true))
	sim.Go(func() { t.Error("the dead ran background work") })
	sim.DieAt(sim.Steps() + 2)
	write(file, 0, "X")
	copy(mapping.Bytes()[sector:], sectors("Y"))
	require.False(t, sim.Dead())

	require.ErrorIs(t, file.Sync(), simfs.ErrDead)
	require.True(t, sim.Dead())
	copy(mapping.Bytes(), sectors("ZZ"))
	for _, err := range []error{
		errOf(file.ReadAt(make([]byte, 1), 0)), errOf(root(sim).List()), root(sim).Remove("f"),
		file.Truncate(0), mapping.Unmap(), file.Close(),
	} {
		require.ErrorIs(t, err, simfs.ErrDead)
	}
	require.Zero(t, sim.RunBackground())
	require.Empty(t, sim.Leaks())
	requireOutcomes(t, sim, "f=ab", "f=Xb", "f=aY", "f=XY")
}

func TestKillKeepsThePageCacheAndReleasesLocks(t *testing.T) {
	sim, file := withFile(t, "a")
	require.NoError(t, file.Lock(true))
	mapped := must(file.Map(sector, true)).Bytes()
	copy(mapped, sectors("X"))
	next := sim.Kill()
	copy(mapped, sectors("Y"))

	require.ErrorIs(t, file.Sync(), simfs.ErrDead)
	require.Empty(t, next.Leaks())
	require.Equal(t, "f=X", state(next))
	requireOutcomes(t, next, "f=a", "f=X")
	reopened := must(root(next).Open("f", vfs.Write))
	require.NoError(t, reopened.Lock(true))
	require.NoError(t, reopened.Sync())
	requireOutcomes(t, next, "f=X")
}

func TestFaultStrikesOnceOrOnward(t *testing.T) {
	sim, file := withFile(t, "a")
	sim.Inject(simfs.Fault{At: sim.Steps() + 2, Err: syscall.ENOSPC})
	write(file, 0, "b")
	require.ErrorIs(t, errOf(file.WriteAt(sectors("c"), 0)), syscall.ENOSPC)
	require.NoError(t, file.Sync())

	sim.Inject(simfs.Fault{Only: simfs.Remove | simfs.Truncate, Onward: true})
	require.NoError(t, file.Sync())
	require.ErrorIs(t, file.Truncate(0), syscall.EIO)
	require.ErrorIs(t, root(sim).Remove("f"), syscall.EIO)
	require.Equal(t, "f=b", state(sim))
	sim.Heal()
	require.NoError(t, file.Truncate(0))
}

func TestShortFaultDoesHalfTheWork(t *testing.T) {
	sim, file := withFile(t, "")
	sim.Inject(simfs.Fault{Short: true, Onward: true})
	n, err := file.WriteAt(sectors("ab"), 0)
	require.ErrorIs(t, err, syscall.EIO)
	require.Equal(t, sector, n)
	require.ErrorIs(t, file.Reserve(sector, 5*sector), syscall.EIO)
	require.Equal(t, "f=a..", state(sim))
}

func TestReadFaultCountsReads(t *testing.T) {
	sim, file := withFile(t, "a")
	sim.InjectRead(simfs.Fault{At: 2})
	must(root(sim).ReadFile("f"))
	require.ErrorIs(t, errOf(file.SendTo(io.Discard, 0, 1)), syscall.EIO)
	must(root(sim).ReadFile("f"))
	require.Equal(t, 3, sim.Reads())
}

func TestFullDiskHasRoomOnceAFileIsRemovedAndLetGo(t *testing.T) {
	sim, old := withFile(t, "aa")
	mapping := must(old.Map(sector, false))
	sim.SetCapacity(3 * sector)
	file := must(root(sim).Create("g"))
	n, err := file.WriteAt(sectors("bc"), 0)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.Equal(t, sector, n)
	require.EqualValues(t, 3*sector, sim.Used())
	write(file, 0, "B")

	for _, release := range []func() error{func() error { return root(sim).Remove("f") }, old.Close, mapping.Unmap} {
		require.ErrorIs(t, file.Reserve(sector, 2*sector), syscall.ENOSPC)
		require.NoError(t, release())
	}
	require.ErrorIs(t, file.Reserve(sector, 4*sector), syscall.ENOSPC)
	require.Equal(t, "g=B..", state(sim))
	require.ErrorIs(t, root(sim.Crash(simfs.KeepAll)).WriteFile("h", []byte("x")), syscall.ENOSPC)
	sim.SetCapacity(simfs.Unlimited)
	require.NoError(t, file.Reserve(3*sector, 4*sector))
}

func TestIgnoredStepsDoNothingInLaterIncarnationsToo(t *testing.T) {
	base, _ := withFile(t, "ab")
	for ignored, want := range map[simfs.Op]string{
		0:              "g=a",
		simfs.Sync:     "g=ab",
		simfs.Truncate: "g=ab",
		simfs.SyncDir:  "f=a",
	} {
		base.Ignore(ignored)
		sim := base.Crash(simfs.KeepAll)
		file := must(root(sim).Open("f", vfs.Write))
		require.NoError(t, file.Truncate(sector))
		require.NoError(t, file.Sync())
		require.NoError(t, root(sim).Rename("f", "g"))
		require.NoError(t, root(sim).Sync())
		require.Equal(t, want, state(sim.Crash(simfs.LoseAll)), "ignoring %v", ignored)
	}
}

func TestStepsAreIgnoredOnlyForTheNamesThatMatch(t *testing.T) {
	for pattern, want := range map[string]string{"[ef]": "f=ab", "g": "f=a"} {
		sim, file := withFile(t, "ab")
		sim.IgnoreFor(pattern, simfs.Sync)
		require.NoError(t, file.Truncate(sector))
		require.NoError(t, file.Sync())
		require.Equal(t, want, state(sim.Crash(simfs.LoseAll)), pattern)
	}
}

func TestBackgroundWorkWaitsToBeRun(t *testing.T) {
	sim := simfs.New(1)
	var order []int
	sim.Go(func() {
		order = append(order, 1)
		sim.Go(func() { order = append(order, 3) })
	})
	sim.Go(func() { order = append(order, 2) })
	require.Empty(t, order)
	require.Equal(t, 3, sim.RunBackground())
	require.Equal(t, []int{1, 2, 3}, order)
}

func TestLeaksAreCountedAndNamed(t *testing.T) {
	sim, file := withFile(t, "a")
	mapping := must(file.Map(1, false))
	require.Equal(t, []string{"open f", "mapped f"}, sim.Leaks())
	require.NoError(t, file.Close())
	require.Equal(t, []int{0, 1}, []int{sim.OpenFiles(), sim.Mappings()})
	require.NoError(t, mapping.Unmap())
	require.Error(t, mapping.Unmap())
	require.Empty(t, sim.Leaks())
}

func TestModTimesFollowTheClock(t *testing.T) {
	sim, file := withFile(t, "a")
	sim.SetClock(time.UnixMilli(1000))
	write(file, 0, "b")
	require.Equal(t, time.UnixMilli(1001), must(root(sim.Crash(simfs.KeepAll)).Stat("f")).ModTime)
}
