package peer

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

// A PebbleMap is Pebble at its best for reads: compacted, uncompressed, with Bloom filters,
// and with a cache that holds it all.
type PebbleMap struct {
	db    *pebble.DB
	value []byte
}

// FillPebbleMap returns a map of n entries.
func FillPebbleMap(dir string, n int64, entry func(n int64) (key, value []byte)) (*PebbleMap, error) {
	const cacheBytes, bitsPerKey, batchEntries = 4 << 30, 10, 1000
	options := &pebble.Options{CacheSize: cacheBytes, MemTableSize: 256 << 20, DisableWAL: true, Logger: quietLogger{pebble.DefaultLogger}}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(bitsPerKey)
	db, err := pebble.Open(dir, options)
	if err != nil {
		return nil, err
	}
	batch := db.NewBatch()
	for i := int64(0); i < n && err == nil; i++ {
		key, value := entry(i)
		if err = batch.Set(key, value, nil); err == nil && (batch.Count() == batchEntries || i == n-1) {
			err = batch.Commit(pebble.NoSync)
			batch.Reset()
		}
	}
	if err == nil {
		err = db.Compact(context.Background(), nil, []byte{0xff}, true)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &PebbleMap{db: db}, nil
}

// Get returns a value, which lasts until the next call.
func (m *PebbleMap) Get(key []byte) ([]byte, error) {
	value, closer, err := m.db.Get(key)
	if err != nil {
		return nil, err
	}
	m.value = append(m.value[:0], value...)
	return m.value, closer.Close()
}

// Close closes the database.
func (m *PebbleMap) Close() error { return m.db.Close() }
