package simfs_test

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
)

func TestSectorsSurviveInAnyOrderUntilSynced(t *testing.T) {
	sim, file := withFile(t, "ab")
	require.False(t, sim.Unsynced())
	write(file, 0, "XY")
	require.True(t, sim.Unsynced())
	requireOutcomes(t, sim, "f=ab", "f=Xb", "f=aY", "f=XY")
	require.NoError(t, file.Sync())
	require.False(t, sim.Unsynced())
	requireOutcomes(t, sim, "f=XY")
}

func TestEachVersionOfASectorMaySurvive(t *testing.T) {
	sim, file := withFile(t, "a")
	write(file, 0, "b")
	write(file, 0, "c")
	requireOutcomes(t, sim, "f=a", "f=b", "f=c")
}

func TestSizeSurvivesApartFromContents(t *testing.T) {
	sim, file := withFile(t, "a")
	write(file, 1, "b")
	write(file, 2, "c")
	requireOutcomes(t, sim, "f=a", "f=a.", "f=ab", "f=a..", "f=ab.", "f=a.c", "f=abc")
}

func TestTruncatedBytesComeBackOnlyUntilSynced(t *testing.T) {
	sim, file := withFile(t, "ab")
	require.NoError(t, file.Truncate(sector))
	requireOutcomes(t, sim, "f=a", "f=ab", "f=a.")
	require.NoError(t, file.Sync())
	require.NoError(t, file.Reserve(sector, 2*sector))
	requireOutcomes(t, sim, "f=a", "f=a.")
}

func TestBytesPastALostSizeStayLost(t *testing.T) {
	sim, file := withFile(t, "")
	must(file.WriteAt([]byte("a"), 0))
	require.NoError(t, file.Sync())
	must(file.WriteAt([]byte("b"), 1))
	for seed := range uint64(100) {
		next := sim.Crash(seed)
		before := next.Files()["f"]
		require.NoError(t, must(root(next).Open("f", vfs.Write)).Truncate(3))
		require.Equal(t, append(before, 0, 0)[:3], next.Files()["f"])
	}
}

func TestMappedStoresAreLikeWrites(t *testing.T) {
	sim, file := withFile(t, "ab")
	mapping := must(file.Map(1<<30, true))
	copy(mapping.Bytes(), sectors("XY"))
	require.True(t, sim.Unsynced())
	requireOutcomes(t, sim, "f=ab", "f=Xb", "f=aY", "f=XY")
	require.NoError(t, file.Sync())
	copy(mapping.Bytes(), sectors("Z"))
	require.NoError(t, mapping.Unmap())
	requireOutcomes(t, sim, "f=XY", "f=ZY")
}

func TestStoresPastTheEndAreLost(t *testing.T) {
	for _, length := range []int64{4 * sector, 1 << 20} {
		sim, file := withFile(t, "a")
		mapping := must(file.Map(length, true))
		for _, position := range []int64{sector, length / 2, length - 1} {
			mapping.Bytes()[position] = 'x'
		}
		require.NoError(t, file.Reserve(sector, length))
		require.NoError(t, file.Sync())
		require.Equal(t, "f=a"+strings.Repeat(".", int(length/sector-1)), state(sim.Crash(simfs.KeepAll)))
	}
}

func TestANewMappingShowsNothingOfAnEarlierFile(t *testing.T) {
	for _, length := range []int64{sector, 1 << 20, sector, 1 << 20} {
		_, file := withFile(t, "")
		mapping := must(file.Map(length, true))
		require.Empty(t, strings.Trim(string(mapping.Bytes()), "\x00"))
		copy(mapping.Bytes(), strings.Repeat("x", int(length)))
		require.NoError(t, mapping.Unmap())
	}
}

func TestSyncCoversOnlyWhatPrecedesIt(t *testing.T) {
	sim, file := withFile(t, "abc")
	mapped := must(file.Map(3*sector, true)).Bytes()
	copy(mapped, sectors("X"))
	sim.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Sync {
			copy(mapped[sector:], sectors("Y"))
			write(file, 2, "Z")
		}
	})
	require.NoError(t, file.Sync())
	requireOutcomes(t, sim, "f=Xbc", "f=XYc", "f=XbZ", "f=XYZ")
}

func TestDirectorySyncCoversOnlyWhatPrecedesIt(t *testing.T) {
	sim := simfs.New(1)
	require.NoError(t, root(sim).WriteFile("early", nil))
	sim.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.SyncDir {
			require.NoError(t, root(sim).WriteFile("late", nil))
		}
	})
	require.NoError(t, root(sim).Sync())
	requireOutcomes(t, sim, "early=", "early= late=")
}

func TestFailedSyncDropsItsSectorsUntilTheyAreWrittenAgain(t *testing.T) {
	sim, file := withFile(t, "a")
	copy(must(file.Map(sector, true)).Bytes(), sectors("X"))
	write(file, 1, "Y")
	sim.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, file.Sync(), syscall.EIO)

	next := sim.Kill()
	file = must(root(next).Open("f", vfs.Write))
	must(file.Map(2*sector, true))
	require.NoError(t, file.Sync())
	require.Equal(t, "f=XY", state(next))
	requireOutcomes(t, next, "f=a.")

	write(file, 1, "Y")
	require.NoError(t, file.Sync())
	requireOutcomes(t, next, "f=aY")
}

func TestNamesSurviveInAnyOrderUntilTheirDirectoryIsSynced(t *testing.T) {
	sim, _ := withFile(t, "a")
	require.NoError(t, root(sim).WriteFile("g", sectors("b")))
	require.NoError(t, root(sim).Remove("f"))
	requireOutcomes(t, sim, "", "f=a", "g=b", "f=a g=b")
	require.NoError(t, root(sim).Sync())
	requireOutcomes(t, sim, "g=b")
}

func TestRenameIsAtomicButSyncsNoContents(t *testing.T) {
	sim, _ := withFile(t, "a")
	file := must(root(sim).Create("g"))
	require.NoError(t, root(sim).Sync())
	write(file, 0, "b")
	require.NoError(t, root(sim).Rename("g", "f"))
	requireOutcomes(t, sim, "f=a g=", "f=a g=.", "f=a g=b", "f=", "f=.", "f=b")
}

func TestRenamedFileIsNotLostToTheNextUserOfItsName(t *testing.T) {
	sim, _ := withFile(t, "a")
	require.NoError(t, root(sim).Rename("f", "g"))
	require.NoError(t, root(sim).WriteFile("f", sectors("b")))
	requireOutcomes(t, sim, "f=a", "g=a", "f=b g=a")
}

func TestFilesAreLostWithTheirUnsyncedDirectory(t *testing.T) {
	sim := simfs.New(1)
	sub := vfs.Dir{FS: sim, Path: sim.Path("sub")}
	require.NoError(t, sim.Mkdir(sub.Path))
	require.NoError(t, sub.Replace("f", sectors("a")))
	requireOutcomes(t, sim, "", "sub/f=a")
	require.Zero(t, sim.Crash(simfs.LoseAll).Used())
}

func TestRenameBetweenDirectoriesLeavesOneName(t *testing.T) {
	sim := simfs.New(1)
	require.NoError(t, sim.Mkdir(sim.Path("sub")))
	require.NoError(t, root(sim).Sync())
	require.NoError(t, root(sim).WriteFile("f", sectors("a")))
	require.NoError(t, root(sim).Rename("f", "sub/f"))
	requireOutcomes(t, sim, "", "f=a", "sub/f=a")
	require.NoError(t, sim.SyncDir(sim.Path("sub")))
	require.NoError(t, root(sim).Sync())
	requireOutcomes(t, sim, "sub/f=a")
}

func TestAllLostAndAllKeptComeUpOften(t *testing.T) {
	sim, file := withFile(t, "")
	write(file, 0, strings.Repeat("a", 50))
	for i := range 10 {
		write(must(root(sim).Create(fmt.Sprint(i))), 0, "bbb")
	}
	counts := map[string]int{}
	for seed := range uint64(500) {
		counts[state(sim.Crash(seed))]++
	}
	require.Equal(t, "f=", state(sim.Crash(simfs.LoseAll)))
	require.Equal(t, state(sim), state(sim.Crash(simfs.KeepAll)))
	require.Greater(t, counts["f="], 30)
	require.Greater(t, counts[state(sim)], 30)
	require.Greater(t, len(counts), 300)
}

func TestSeedsReplayARunWhateverTheHookLooksAt(t *testing.T) {
	run := func(seed uint64, look bool) (history []any) {
		sim := simfs.New(seed)
		peek := func(simfs.Step) {
			if look {
				sim.Crash(7)
				must(root(sim).List())
			}
		}
		for round := range uint64(5) {
			sim.BeforeStep(peek)
			for i := range 8 {
				file := must(root(sim).Create(fmt.Sprint(i)))
				write(file, 0, "abc")
				mapped := must(file.Map(sector, true)).Bytes()
				copy(mapped, sectors("X"))
				peek(simfs.Step{})
				copy(mapped, sectors("Y"))
				history = append(history, must(file.Stat()))
			}
			history = append(history, must(root(sim).List()), sim.Trace())
			sim = sim.Crash(100*seed + round)
			history = append(history, state(sim))
		}
		return history
	}
	require.Equal(t, run(1, false), run(1, true))
	require.NotEqual(t, run(1, false), run(2, false))
}

func TestListingOrderFollowsTheSeed(t *testing.T) {
	orders := map[string]bool{}
	for seed := range uint64(100) {
		sim := simfs.New(seed)
		for _, name := range []string{"a", "b", "c"} {
			require.NoError(t, root(sim).WriteFile(name, nil))
		}
		orders[strings.Join(must(root(sim).List()), "")] = true
	}
	require.Len(t, orders, 6)
}

func TestCloneAndOriginalGoTheirOwnWays(t *testing.T) {
	sim, file := withFile(t, "a")
	for range 3 {
		write(file, 0, "b")
	}
	clone := sim.Clone()
	require.NotEqual(t, sim.Root(), clone.Root())
	require.Error(t, errOf(clone.Stat(sim.Path("f"))))

	write(must(root(clone).Open("f", vfs.Write)), 0, "C")
	write(file, 0, "O")
	require.NoError(t, root(sim).Rename("f", "g"))
	require.NoError(t, root(sim).Sync())
	requireOutcomes(t, clone, "f=a", "f=b", "f=C")
	requireOutcomes(t, sim, "g=a", "g=b", "g=O")
}

func TestCrashesBesideWritersKeepWhatWasSynced(t *testing.T) {
	const records = 100
	sim, file := withFile(t, strings.Repeat("a", records))
	mapped := must(file.Map(records*sector, true)).Bytes()
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for i := writer; i < records; i += 4 {
				if writer%2 == 0 {
					copy(mapped[i*sector:], sectors("X"))
				} else {
					write(file, int64(i), "X")
				}
				assert.NoError(t, file.Sync())
				assert.Equal(t, sectors("X"), sim.Crash(uint64(i)).Files()["f"][i*sector:][:sector])
			}
		})
	}
	writers.Wait()
}

// BenchmarkCrashState takes a crash image of a small log's worth of files, and
// maps, writes to and syncs one of them as a recovery would.
func BenchmarkCrashState(b *testing.B) {
	for _, length := range []int64{16 << 10, 1 << 30} {
		b.Run(fmt.Sprint("mapping=", length), func(b *testing.B) {
			sim, file := withFile(b, strings.Repeat("a", 16))
			for i := range 15 {
				require.NoError(b, root(sim).Replace(fmt.Sprint(i), sectors("abcdefgh")))
			}
			copy(must(file.Map(length, true)).Bytes(), sectors("XYZ"))
			b.ReportAllocs()
			for seed := uint64(0); b.Loop(); seed++ {
				file := must(root(sim.Crash(seed)).Open("f", vfs.Write))
				mapping := must(file.Map(length, true))
				mapping.Bytes()[0]++
				if file.Sync() != nil || mapping.Unmap() != nil {
					b.Fatal("the image is not writable")
				}
			}
		})
	}
}
