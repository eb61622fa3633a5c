package raftstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// Set gives a key a value. The two together must fit 1 MiB with about 80 bytes
// to spare, and more is [log.ErrTooLarge].
func (s *Store) Set(key, value []byte) error { return s.stable.set(key, value) }

// Get returns the value of a key, which is empty if it was never set.
func (s *Store) Get(key []byte) ([]byte, error) { return s.stable.get(key), nil }

// SetUint64 is [Store.Set] for a number.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.stable.set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns the number under a key, which is 0 if it was never set.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	switch value := s.stable.get(key); len(value) {
	case 0:
		return 0, nil
	case 8:
		return binary.BigEndian.Uint64(value), nil
	default:
		return 0, fmt.Errorf("the value of %q has %d bytes, so it is not a number", key, len(value))
	}
}

// stable is a map in memory, with a compacted log of its changes.
type stable struct {
	log *log.Log

	mu          sync.Mutex
	values      map[string][]byte
	overwritten int // records in the log that a later one replaces
}

const maxOverwritten = 256

func openStable(openLog opener, opts log.Options) (*stable, error) {
	opts.SegmentBytes = 1 << 20
	opts.Compaction = log.Compaction{Enabled: true, KeyMapBytes: 4 << 20}
	l, err := openLog(stableDir, opts)
	if err != nil {
		return nil, err
	}
	s := &stable{log: l, values: make(map[string][]byte)}
	var keyErr error
	err = l.Scan(context.Background(), log.Earliest, log.ReadUncommitted, func(v *record.View) bool {
		if keyErr = checkKey(v.Key, v.Offset, 1); keyErr == nil {
			s.remember(v.Key[1:], v.Value)
		}
		return keyErr == nil
	})
	if err = cmp.Or(err, keyErr); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return s, nil
}

func (s *stable) remember(key, value []byte) {
	if _, known := s.values[string(key)]; known {
		s.overwritten++
	}
	s.values[string(key)] = bytes.Clone(value)
}

func (s *stable) get(key []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.values[string(key)])
}

func (s *stable) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.values) == 0
}

func (s *stable) set(key, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overwritten >= max(maxOverwritten, len(s.values)) {
		if err := s.compact(); err != nil {
			return err
		}
	}
	if _, err := s.log.Append(record.Record{Key: append([]byte{version}, key...), Value: value}); err != nil {
		return err
	}
	s.remember(key, value)
	return nil
}

func (s *stable) compact() error {
	if err := s.log.Roll(); err != nil {
		return err
	}
	if _, err := s.log.Clean(context.Background()); err != nil {
		return err
	}
	s.overwritten = 0
	return nil
}
