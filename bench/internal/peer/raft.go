package peer

import (
	"cmp"
	"io"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	wal "github.com/hashicorp/raft-wal"
	"go.etcd.io/bbolt"

	"github.com/strake/strake/log/raftstore"
)

// The Raft stores sync every append, whatever the settings.
var (
	StrakeRaft = Kind{Strake.Name, func(dir string, s Settings) (Store, error) {
		store, err := raftstore.Open(dir, raftstore.Options{SegmentBytes: s.SegmentBytes})
		return &raftStore{logStore: store}, err
	}}
	RaftWAL = Kind{"raft-wal", func(dir string, s Settings) (Store, error) {
		size := cmp.Or(int(s.SegmentBytes), wal.DefaultSegmentSize)
		w, err := wal.Open(dir, wal.WithSegmentSize(size), wal.WithLogger(hclog.NewNullLogger()))
		return &raftStore{logStore: w}, err
	}}
	RaftBolt = Kind{"raft-boltdb", func(dir string, _ Settings) (Store, error) {
		b, err := raftboltdb.New(raftboltdb.Options{
			Path:        filepath.Join(dir, "raft.db"),
			BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		})
		return &raftStore{logStore: b}, err
	}}
)

type logStore interface {
	raft.LogStore
	io.Closer
}

type raftStore struct {
	logStore
	mu    sync.Mutex // the caller numbers the entries, so writers must take turns
	last  uint64
	entry raft.Log
}

func (s *raftStore) Appender(values [][]byte) func() error {
	entries := make([]*raft.Log, len(values))
	for i, value := range values {
		entries[i] = &raft.Log{Term: 1, Data: value}
	}
	return func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, entry := range entries {
			s.last++
			entry.Index = s.last
		}
		return s.StoreLogs(entries)
	}
}

func (s *raftStore) Scan(visit func([]byte) bool) error {
	last, err := s.LastIndex()
	if err != nil {
		return err
	}
	return scanByNumber(s, int64(last), visit)
}

func (s *raftStore) Get(n int64) ([]byte, error) {
	s.entry = raft.Log{} // as Raft passes it
	err := s.GetLog(uint64(n+1), &s.entry)
	return s.entry.Data, err
}
