package raftstore_test

import (
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/raftstore"
	"github.com/strake/strake/record"
)

func TestEveryFieldComesBackAsACopy(t *testing.T) {
	entries := func() []*raft.Log {
		return []*raft.Log{
			{Index: 1, Term: math.MaxUint64, Type: raft.LogConfiguration, Data: []byte("d"), Extensions: []byte("e"), AppendedAt: time.Unix(1<<34, 999_999_999)},
			{Index: 2},
			{Index: 3, Type: 255, Data: []byte{}, AppendedAt: time.Unix(-5, 1)},
			{Index: 4, AppendedAt: time.Unix(0, 0)},
		}
	}
	s, given := open(t, t.TempDir(), raftstore.Options{}), entries()
	require.NoError(t, s.StoreLogs(given))
	clear(given[0].Data)
	var reused raft.Log
	for _, want := range entries() {
		require.NoError(t, s.GetLog(want.Index, &reused))
		require.Equal(t, want, &reused)
		clear(reused.Data)
		clear(reused.Extensions)
	}
	require.Equal(t, entries(), readAll(t, s))
}

// edit opens one of a closed store's logs.
func edit(t *testing.T, dir, name string, use func(*log.Log)) {
	l, err := log.Open(filepath.Join(dir, name), log.Options{MustExist: true})
	require.NoError(t, err)
	use(l)
	require.NoError(t, l.Close())
}

func TestTheStoredBytesAreThoseOfVersionOne(t *testing.T) {
	dir := newDisk(t).Path("node")
	s := open(t, dir, small)
	require.NoError(t, s.StoreLog(&raft.Log{
		Index: 9, Term: 0x0102, Type: raft.LogBarrier, Data: []byte("data"), Extensions: []byte("xy"), AppendedAt: time.Unix(0x0304, 0x0506),
	}))
	require.NoError(t, s.SetUint64([]byte("term"), 0x0708))
	require.NoError(t, s.Close())
	for name, want := range map[string][]any{
		"entries": {int64(9), "\x01\x04" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x00\x00\x00\x03\x04" + "\x00\x00\x05\x06" + "xy", "data"},
		"stable":  {int64(0), "\x01term", "\x00\x00\x00\x00\x00\x00\x07\x08"},
	} {
		var found []any
		edit(t, dir, name, func(l *log.Log) {
			for r, err := range l.Records(log.Earliest, log.ReadReplica) {
				require.NoError(t, err)
				found = append(found, r.Offset, string(r.Key), string(r.Value))
			}
		})
		require.Equal(t, want, found)
	}
}

func TestRecordsOfALaterVersionOrOfAnotherProgramAreErrors(t *testing.T) {
	for key, want := range map[string]error{"\x02later": log.ErrNewerFormat, "\x00": log.ErrCorrupt, "": log.ErrCorrupt} {
		dir := newDisk(t).Path("node")
		addRecord := func(l *log.Log) {
			_, err := l.Append(record.Record{Key: []byte(key)})
			require.NoError(t, err)
		}
		s := open(t, dir, small)
		require.NoError(t, s.StoreLogs(makeEntries(1, 1, 1)))
		require.NoError(t, s.Close())

		edit(t, dir, "entries", addRecord)
		s = open(t, dir, small)
		require.ErrorIs(t, s.GetLog(2, new(raft.Log)), want)
		require.NoError(t, s.Close())

		edit(t, dir, "stable", addRecord)
		_, err := raftstore.Open(dir, small)
		require.ErrorIs(t, err, want)
	}
}
