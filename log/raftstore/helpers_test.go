package raftstore_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log/raftstore"
)

// small makes a segment hold about six of the entries from makeEntries.
var small = raftstore.Options{SegmentBytes: 1000}

func newDisk(t *testing.T) *simfs.FS {
	disk := simfs.New(1)
	t.Cleanup(disk.Mount())
	return disk
}

func open(t *testing.T, dir string, opts raftstore.Options) *raftstore.Store {
	t.Helper()
	s, err := raftstore.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// makeEntries returns n entries that follow from their indexes and term.
func makeEntries(first uint64, n int, term uint64) []*raft.Log {
	entries := make([]*raft.Log, n)
	for i := range entries {
		index := first + uint64(i)
		entries[i] = &raft.Log{
			Index: index, Term: term, AppendedAt: time.Unix(1_700_000_000, int64(index%1000)),
			Data: bytes.Repeat([]byte{byte(index), byte(term)}, 20+int(index%30)),
		}
	}
	return entries
}

// readAll also checks that nothing lies just outside the bounds.
func readAll(t require.TestingT, s raft.LogStore) []*raft.Log {
	first, err := s.FirstIndex()
	require.NoError(t, err)
	last, err := s.LastIndex()
	require.NoError(t, err)
	for _, outside := range []uint64{first - 1, last + 1} {
		require.Same(t, raft.ErrLogNotFound, s.GetLog(outside, new(raft.Log)), "index %d", outside)
	}
	entries := []*raft.Log{}
	for index := first; index <= last && last > 0; index++ {
		entry := new(raft.Log)
		require.NoError(t, s.GetLog(index, entry), "index %d of %d to %d", index, first, last)
		entries = append(entries, entry)
	}
	return entries
}
