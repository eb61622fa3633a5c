package raftstore_test

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/raftstore"
)

func TestStoreLogsCostsOneSync(t *testing.T) {
	disk := newDisk(t)
	s := open(t, disk.Path("node"), raftstore.Options{SegmentBytes: 1 << 20})
	require.NoError(t, s.StoreLogs(makeEntries(1, 1, 1)))
	next := uint64(2)
	for _, n := range []int{1, 64, 500} {
		syncs := 0
		disk.BeforeStep(func(step simfs.Step) {
			if step.Op&(simfs.Sync|simfs.SyncDir) != 0 {
				syncs++
			}
		})
		require.NoError(t, s.StoreLogs(makeEntries(next, n, 1)))
		disk.BeforeStep(nil)
		require.Equal(t, 1, syncs, "%d entries", n)
		next += uint64(n)
	}
}

func TestDeletingTheTailKeepsTheEntriesStoredWithIt(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, raftstore.Options{})
	require.NoError(t, s.StoreLogs(makeEntries(1, 10, 1)))
	require.NoError(t, s.DeleteRange(6, 10))
	require.NoError(t, s.StoreLogs(makeEntries(6, 2, 2)))
	require.NoError(t, s.Close())
	require.Equal(t, slices.Concat(makeEntries(1, 5, 1), makeEntries(6, 2, 2)), readAll(t, open(t, dir, raftstore.Options{})))
}

func TestDeletingTheHeadFreesTheDisk(t *testing.T) {
	disk := newDisk(t)
	s := open(t, disk.Path("node"), raftstore.Options{SegmentBytes: 16 << 10})
	require.NoError(t, s.StoreLogs(makeEntries(1, 3000, 1)))
	disk.RunBackground()
	before := disk.Used()
	require.NoError(t, s.DeleteRange(1, 2990))
	require.Less(t, disk.Used(), before/4)
	require.Equal(t, makeEntries(2991, 10, 1), readAll(t, s))
}

func TestAnEmptyStoreStartsAtAnyIndex(t *testing.T) {
	s := open(t, newDisk(t).Path("node"), small)
	require.True(t, s.IsMonotonic())
	require.NoError(t, s.DeleteRange(0, 0))
	require.NoError(t, s.StoreLogs(nil))
	for _, first := range []uint64{1, 1 << 40, 7, math.MaxInt64 - 3, 1} {
		require.Empty(t, readAll(t, s))
		require.NoError(t, s.StoreLogs(makeEntries(first, 3, 1)))
		require.Equal(t, makeEntries(first, 3, 1), readAll(t, s))
		require.NoError(t, s.DeleteRange(0, math.MaxUint64))
	}
}

func TestWhatWouldLeaveAGapIsRefusedAndChangesNothing(t *testing.T) {
	s := open(t, newDisk(t).Path("node"), small)
	for _, index := range []uint64{0, math.MaxInt64, math.MaxUint64} {
		require.ErrorIs(t, s.StoreLogs(makeEntries(index, 1, 1)), log.ErrUnexpectedOffset)
	}
	stored := makeEntries(5, 5, 1)
	require.NoError(t, s.StoreLogs(stored))
	for name, entries := range map[string][]*raft.Log{
		"after a gap": makeEntries(11, 1, 2),
		"overlapping": makeEntries(9, 2, 2),
		"before":      makeEntries(4, 1, 2),
		"with a gap":  append(makeEntries(10, 1, 2), makeEntries(12, 1, 2)...),
		"twice":       append(makeEntries(10, 1, 2), makeEntries(10, 1, 2)...),
	} {
		require.ErrorIs(t, s.StoreLogs(entries), log.ErrUnexpectedOffset, name)
	}
	err := s.StoreLogs(append(makeEntries(10, 1, 2), &raft.Log{Index: 11, Data: make([]byte, small.SegmentBytes)}))
	require.ErrorIs(t, err, log.ErrTooLarge)
	require.ErrorContains(t, err, "SegmentBytes")
	require.ErrorContains(t, s.DeleteRange(6, 8), "gap")
	for _, nothing := range [][2]uint64{{0, 4}, {10, 20}, {8, 6}, {5, 4}} {
		require.NoError(t, s.DeleteRange(nothing[0], nothing[1]))
	}
	// As offsets, these would be the log's start and its end.
	for _, index := range []uint64{math.MaxUint64 - 1, math.MaxUint64} {
		require.Same(t, raft.ErrLogNotFound, s.GetLog(index, new(raft.Log)))
	}
	require.Equal(t, stored, readAll(t, s))
}

func TestEntriesThatMeetAFullDiskCanBeOfferedAgain(t *testing.T) {
	failures := 0
	for write := 1; ; write++ {
		disk := newDisk(t)
		s := open(t, disk.Path("node"), small)
		require.NoError(t, s.StoreLogs(makeEntries(1, 2, 1)))
		disk.Inject(simfs.Fault{At: disk.Steps() + write, Only: simfs.Reserve | simfs.Create, Err: syscall.ENOSPC})
		err := s.StoreLogs(makeEntries(3, 20, 1))
		if disk.Heal(); err == nil {
			break
		}
		failures++
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.Equal(t, makeEntries(1, 2, 1), readAll(t, s))
		require.NoError(t, s.StoreLogs(makeEntries(3, 20, 1)))
		require.Equal(t, makeEntries(1, 22, 1), readAll(t, s))
	}
	require.Greater(t, failures, 3, "the entries should span segments")
}

// As in Raft, one goroutine appends and deletes tails, another deletes heads, and
// others read.
func TestReadersSeeWholeEntriesBesideAppendsAndDeletions(t *testing.T) {
	s := open(t, t.TempDir(), raftstore.Options{SegmentBytes: 4 << 10})
	var (
		committed atomic.Uint64
		done      atomic.Bool
		others    sync.WaitGroup
	)
	snapshots := make(chan uint64, 1)
	others.Go(func() {
		for index := range snapshots {
			assert.NoError(t, s.DeleteRange(0, index))
		}
	})
	others.Go(func() {
		for step := uint64(0); !done.Load(); step++ {
			var entry raft.Log
			newest := committed.Load()
			index := newest + 8 - step%16
			err := s.GetLog(index, &entry)
			first, _ := s.FirstIndex()
			if errors.Is(err, raft.ErrLogNotFound) && (index > newest || index < first || index == 0) {
				continue
			}
			if !assert.NoError(t, err, "index %d", index) || !assert.Equal(t, makeEntries(index, 1, entry.Term)[0], &entry) {
				return
			}
		}
	})
	defer others.Wait()
	defer done.Store(true)
	defer close(snapshots)
	for term := uint64(1); term <= 30; term++ {
		last := committed.Load()
		require.NoError(t, s.StoreLogs(makeEntries(last+1, 12, term)))
		committed.Store(last + 8)
		snapshots <- last + 4
		require.NoError(t, s.DeleteRange(last+9, last+12))
	}
}
