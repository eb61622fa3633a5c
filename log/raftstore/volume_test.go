package raftstore_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/raftstore"
)

// cramped makes a volume of two stores checkpoint and park all the time.
var cramped = log.VolumeOptions{JournalBytes: 16 << 10, MaxAwake: 2}

func openVolume(t *testing.T, disk *simfs.FS, opts log.VolumeOptions) *log.Volume {
	t.Helper()
	v, err := log.OpenVolume(disk.Path("v"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, v.Close()) })
	return v
}

func openIn(t *testing.T, v *log.Volume, name string) *raftstore.Store {
	t.Helper()
	s, err := raftstore.OpenIn(v, name, small)
	require.NoError(t, err)
	return s
}

func TestAnAppendOrAVoteInAVolumeSyncsOnlyTheJournal(t *testing.T) {
	disk := newDisk(t)
	s := openIn(t, openVolume(t, disk, log.VolumeOptions{}), "raft/7")
	require.NoError(t, s.StoreLogs(makeEntries(1, 1, 1)))
	before := disk.Steps()
	require.NoError(t, s.StoreLogs(makeEntries(2, 3, 1)))
	require.NoError(t, s.SetUint64(termKey, 2))
	var synced []string
	for _, step := range disk.Trace()[before:] {
		if step.Op&(simfs.Sync|simfs.SyncDir) != 0 {
			synced = append(synced, filepath.Base(step.Path))
		}
	}
	require.Len(t, synced, 2)
	require.Subset(t, layout.JournalFiles, synced)
}

func TestGroupsInAVolumeShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newDisk(t)
		v := openVolume(t, disk, log.VolumeOptions{})
		stores := make([]*raftstore.Store, 20)
		for i := range stores {
			stores[i] = openIn(t, v, fmt.Sprint("group-", i))
			require.NoError(t, stores[i].StoreLogs(makeEntries(1, 1, 1)))
		}
		// The first sync is held up until every other group is waiting for the next.
		allWaiting := make(chan struct{})
		disk.BeforeStep(func(s simfs.Step) {
			if s.Op == simfs.Sync {
				<-allWaiting
			}
		})
		before := v.Stats()
		var stored sync.WaitGroup
		for _, s := range stores {
			stored.Go(func() { assert.NoError(t, s.StoreLogs(makeEntries(2, 1, 1))) })
			synctest.Wait()
		}
		close(allWaiting)
		stored.Wait()
		after := v.Stats()
		require.EqualValues(t, len(stores), after.Entries-before.Entries)
		require.EqualValues(t, 2, after.SyncLatency.Count-before.SyncLatency.Count)
	})
}

// recoverGroups is recoverFrom for stores in a volume, which it opens there or alone.
func recoverGroups(t *testing.T, disk *simfs.FS, names []string, alone bool, context string) (found []state) {
	defer disk.Mount()()
	open := func(name string) (*raftstore.Store, error) { return raftstore.Open(disk.Path("v/"+name), small) }
	if !alone {
		v, err := log.OpenVolume(disk.Path("v"), cramped)
		require.NoError(t, err, context)
		defer func() { require.NoError(t, v.Close(), context) }()
		open = func(name string) (*raftstore.Store, error) { return raftstore.OpenIn(v, name, small) }
	}
	for _, name := range names {
		s, err := open(name)
		require.NoError(t, err, context)
		found = append(found, resume(t, s, context))
	}
	return found
}

func TestPowerLossKeepsWhatEachGroupInAVolumeCountsOn(t *testing.T) {
	stepsForEachCrash := 6
	if testing.Short() {
		stepsForEachCrash = 30
	}
	names := []string{"one", "raft/two"}
	for seed := range uint64(3) {
		random, disk := rand.New(rand.NewPCG(seed, 1)), newDisk(t)
		var crashes []*simfs.FS
		disk.BeforeStep(func(simfs.Step) {
			luck := [...]uint64{simfs.LoseAll, random.Uint64(), random.Uint64()}
			if random.IntN(stepsForEachCrash) == 0 {
				crashes = append(crashes, disk.Crash(luck[seed%3]))
			}
		})
		now := []state{{entries: []*raft.Log{}}, {entries: []*raft.Log{}}}
		check := func(name string, after []state) {
			for i, crashed := range crashes {
				context := fmt.Sprintf("seed %d, crash %d of %s", seed, i, name)
				for group, found := range recoverGroups(t, crashed, names, i%4 == 0, context) {
					requireBetween(t, now[group], after[group], found, context)
				}
			}
			context := fmt.Sprintf("seed %d, after %s", seed, name)
			require.Equal(t, after, recoverGroups(t, disk.Crash(simfs.LoseAll), names, false, context), context)
			crashes, now = nil, after
		}
		v := openVolume(t, disk, cramped)
		stores := []*raftstore.Store{openIn(t, v, names[0]), openIn(t, v, names[1])}
		check("open", now)
		for range 20 {
			group, after := random.IntN(len(stores)), slices.Clone(now)
			c := randomChange(random, now[group])
			require.NoError(t, c.call(stores[group]), c.name)
			switch random.IntN(6) {
			case 0:
				disk.RunTimers()
			case 1, 2:
				disk.RunBackground()
			}
			after[group] = c.after
			check(c.name+" in "+names[group], after)
		}
		stats := v.Stats()
		require.Positive(t, min(stats.Entries, stats.Checkpoints, stats.Parkings), "%+v", stats)
		require.NoError(t, v.Close())
		check("close", now)
		disk.BeforeStep(nil)
	}
}

func TestAStoreMovesIntoAVolumeAndOutAgain(t *testing.T) {
	disk := newDisk(t)
	alone := open(t, disk.Path("v/node"), small)
	require.NoError(t, alone.StoreLogs(makeEntries(1, 10, 1)))
	require.NoError(t, alone.Close())

	v := openVolume(t, disk, log.VolumeOptions{})
	joined := openIn(t, v, "node")
	require.NoError(t, joined.StoreLogs(makeEntries(11, 2, 1)))
	require.NoError(t, joined.SetUint64(termKey, 3))
	_, err := raftstore.OpenIn(v, "node", small)
	require.ErrorIs(t, err, log.ErrLocked)
	_, err = raftstore.Open(disk.Path("v/node"), small)
	require.ErrorIs(t, err, log.ErrLocked)

	require.NoError(t, v.Close())
	require.ErrorIs(t, joined.StoreLogs(makeEntries(13, 1, 1)), log.ErrClosed)
	require.NoError(t, joined.Close())
	require.Equal(t, state{makeEntries(1, 12, 1), 3}, stateOf(t, open(t, disk.Path("v/node"), small)))
}

func TestAStoreInAVolumeThatHasLostItsJournalOrALogDoesNotOpen(t *testing.T) {
	disk := newDisk(t)
	s := openIn(t, openVolume(t, disk, log.VolumeOptions{}), "node")
	require.NoError(t, s.SetUint64(termKey, 1))
	require.NoError(t, s.StoreLogs(makeEntries(1, 2, 1)))

	for _, lose := range []func(vfs.Dir) error{
		func(v vfs.Dir) error { return v.Remove(layout.JournalFiles[:]...) },
		func(v vfs.Dir) error { return v.FS.Rename(v.Join("node/stable"), v.Join("moved")) },
		func(v vfs.Dir) error { return v.FS.Rename(v.Join("node/entries"), v.Join("moved")) },
	} {
		after := disk.Crash(simfs.LoseAll)
		t.Cleanup(after.Mount())
		require.NoError(t, lose(vfs.At(after.Path("v"))))
		_, err := raftstore.OpenIn(openVolume(t, after, log.VolumeOptions{}), "node", small)
		require.Error(t, err)
	}
}

func TestOpenInRefusesWhatAVolumeCannotHoldAndMakesNothing(t *testing.T) {
	disk := newDisk(t)
	v := openVolume(t, disk, log.VolumeOptions{})
	steps := disk.Steps()
	for _, name := range []string{"", ".", "a/..", "../x", "/x", "a/b/c", layout.VolumeFile} {
		_, err := raftstore.OpenIn(v, name, small)
		require.ErrorIs(t, err, log.ErrInvalidOptions, name)
	}
	_, err := raftstore.OpenIn(nil, "node", small)
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	_, err = raftstore.OpenIn(v, "node", raftstore.Options{SegmentBytes: -1})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.Equal(t, steps, disk.Steps())
}
