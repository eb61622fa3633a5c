package peer

import (
	"sync"

	"github.com/tidwall/wal"

	"github.com/strake/strake/log"
)

var (
	// Tidwall is tidwall/wal with its defaults.
	Tidwall = tidwall("tidwall/wal", wal.Options{})
	// TidwallCached keeps the whole log on the heap, and lends it without copying.
	TidwallCached = tidwall("tidwall/wal, all on the heap", wal.Options{SegmentCacheSize: 1 << 10, NoCopy: true})
)

func tidwall(name string, tuning wal.Options) Kind {
	return Kind{name, func(dir string, s Settings) (Store, error) {
		options := tuning
		options.NoSync, options.SegmentSize = s.Sync != log.SyncAlways, int(s.SegmentBytes)
		l, err := wal.Open(dir, &options)
		return &tidwallStore{Log: l}, err
	}}
}

type tidwallStore struct {
	*wal.Log
	mu   sync.Mutex // the caller numbers the entries, so writers must take turns
	last uint64
}

func (s *tidwallStore) Appender(values [][]byte) func() error {
	var batch wal.Batch // which a write clears
	return func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, value := range values {
			s.last++
			batch.Write(s.last, value)
		}
		return s.WriteBatch(&batch)
	}
}

func (s *tidwallStore) Scan(visit func([]byte) bool) error {
	last, err := s.LastIndex()
	if err != nil {
		return err
	}
	return scanByNumber(s, int64(last), visit)
}

func (s *tidwallStore) Get(n int64) ([]byte, error) { return s.Read(uint64(n + 1)) }
