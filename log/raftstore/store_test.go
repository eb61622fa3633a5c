package raftstore_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/raftstore"
)

func TestASecondOpenFailsUntilTheFirstIsClosed(t *testing.T) {
	disk := newDisk(t)
	s := open(t, disk.Path("node"), small)
	_, err := raftstore.Open(disk.Path("node"), small)
	require.ErrorIs(t, err, log.ErrLocked)
	require.NoError(t, s.Close())
	require.Empty(t, disk.Leaks())
	require.ErrorIs(t, s.StoreLogs(makeEntries(1, 1, 1)), log.ErrClosed)
	require.ErrorIs(t, s.GetLog(1, new(raft.Log)), log.ErrClosed)
	require.ErrorIs(t, s.SetUint64(termKey, 1), log.ErrClosed)
	open(t, disk.Path("node"), small)
}

func TestAClosedStoreStillAnswersFromMemory(t *testing.T) {
	s := open(t, newDisk(t).Path("node"), small)
	require.NoError(t, s.SetUint64(termKey, 7))
	require.NoError(t, s.StoreLogs(makeEntries(5, 3, 7)))
	require.NoError(t, s.Close())
	require.ErrorIs(t, s.DeleteRange(5, 5), log.ErrClosed)
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	term, termErr := s.GetUint64(termKey)
	require.NoError(t, errors.Join(firstErr, lastErr, termErr))
	require.Equal(t, []uint64{5, 7, 7}, []uint64{first, last, term})
}

func TestBadOptionsCreateNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "node")
	_, err := raftstore.Open(dir, raftstore.Options{SegmentBytes: -1})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.NoDirExists(t, dir)
}

// An unset setting would otherwise put the votes wherever the process starts.
func TestAnEmptyNameIsNotTheWorkingDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	_, err := raftstore.Open("", small)
	require.ErrorIs(t, err, log.ErrNotLog)
	require.NoDirExists(t, "stable")
}

func TestAStoreThatHasLostEitherLogDoesNotOpen(t *testing.T) {
	for _, lost := range []string{"entries", "stable"} {
		dir := t.TempDir()
		s := open(t, dir, small)
		require.NoError(t, s.SetUint64(termKey, 1))
		require.NoError(t, s.StoreLogs(makeEntries(1, 1, 1)))
		require.NoError(t, s.Close())
		require.NoError(t, os.RemoveAll(filepath.Join(dir, lost)))
		for range 2 {
			_, err := raftstore.Open(dir, small)
			require.ErrorContains(t, err, filepath.Join(dir, lost))
		}
	}
}

// Raft would answer a missing entry by sending a snapshot, and hide the loss.
func TestADamagedEntryIsCorruptAndNotMerelyMissing(t *testing.T) {
	dir, entries := t.TempDir(), makeEntries(1, 20, 1)
	s := open(t, dir, small)
	require.NoError(t, s.StoreLogs(entries))
	require.NoError(t, s.Close())
	file := filepath.Join(dir, "entries", "00000000000000000001.log")
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	data[bytes.Index(data, entries[2].Data)] ^= 1
	require.NoError(t, os.WriteFile(file, data, 0o600))

	requireOnlyTheThirdIsLost := func() {
		s := open(t, dir, small)
		require.ErrorIs(t, s.GetLog(3, new(raft.Log)), log.ErrCorrupt)
		require.NoError(t, s.GetLog(2, new(raft.Log)))
		require.NoError(t, s.GetLog(4, new(raft.Log)))
		require.NoError(t, s.Close())
	}
	requireOnlyTheThirdIsLost()
	_, err = log.Repair(t.Context(), filepath.Join(dir, "entries"), log.Options{})
	require.NoError(t, err)
	requireOnlyTheThirdIsLost()
}

func TestStableValuesAreCopiesAndAbsentOnesAreEmpty(t *testing.T) {
	s := open(t, newDisk(t).Path("node"), small)
	value, err := s.Get([]byte("absent"))
	require.NoError(t, err)
	require.Empty(t, value)
	number, err := s.GetUint64([]byte("absent"))
	require.NoError(t, err)
	require.Zero(t, number)

	value = []byte("node-1")
	require.NoError(t, s.Set(nil, value))
	require.NoError(t, s.Set([]byte("large"), make([]byte, 1<<20-len("large")-80)))
	require.ErrorIs(t, s.Set(nil, make([]byte, 1<<20)), log.ErrTooLarge)
	for range 2 {
		clear(value)
		value, err = s.Get(nil)
		require.NoError(t, err)
		require.Equal(t, "node-1", string(value))
	}
	_, err = s.GetUint64(nil)
	require.ErrorContains(t, err, "not a number")
}

func TestEndlessElectionsDoNotGrowTheStableLog(t *testing.T) {
	const terms = 1000
	dir := newDisk(t).Path("node")
	s := open(t, dir, small)
	require.NoError(t, s.Set([]byte("early"), []byte("kept")))
	for term := range uint64(terms) {
		require.NoError(t, s.SetUint64(termKey, term+1))
		if term%200 == 199 { // sooner than a compaction is due
			require.NoError(t, s.Close())
			s = open(t, dir, small)
		}
	}
	early, err := s.Get([]byte("early"))
	require.NoError(t, err)
	require.Equal(t, "kept", string(early))
	require.EqualValues(t, terms, stateOf(t, s).term)
	require.NoError(t, s.Close())
	edit(t, dir, "stable", func(l *log.Log) {
		const recordBytes = 90
		require.Less(t, l.Stats().Bytes, int64(260*recordBytes))
	})
}
