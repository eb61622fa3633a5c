// Package table keeps a map in a compacted log. Keys and values are JSON, so
// that "strake consume" shows them.
package table

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// segmentBytes is small because only sealed segments are compacted, and all the
// rest is read at every start.
const segmentBytes = 16 << 20

// A Table is the stored side of a map that its owner keeps in memory. It is
// safe for concurrent use. Strings in it must be UTF-8.
type Table[K comparable, V any] struct {
	log *log.Log
}

// Open opens or creates a table, and returns what it holds.
func Open[K comparable, V any](dir string, opts log.Options) (*Table[K, V], map[K]V, error) {
	opts.Compaction.Enabled, opts.SegmentBytes = true, segmentBytes
	l, err := log.Open(dir, opts)
	if err != nil {
		return nil, nil, err
	}
	t := &Table[K, V]{log: l}
	rows, err := t.load()
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("reading %s: %w", dir, err), l.Close())
	}
	return t, rows, nil
}

func (t *Table[K, V]) load() (map[K]V, error) {
	rows := map[K]V{}
	for r, err := range t.log.Records(log.Earliest, log.ReadUncommitted) {
		if err != nil {
			return nil, err
		}
		var (
			key   K
			value V
		)
		if r.Value != nil { // first, since its version also governs the key
			err = Unmarshal(r.Value, &value)
		}
		if err == nil {
			err = json.Unmarshal(r.Key, &key)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("offset %d: %w", r.Offset, err)
		case r.Value == nil:
			delete(rows, key)
		default:
			rows[key] = value
		}
	}
	return rows, nil
}

// Write makes all the changes or none. A nil value deletes its key.
func (t *Table[K, V]) Write(changes map[K]*V) error {
	if len(changes) == 0 {
		return nil
	}
	records := make([]record.Record, 0, len(changes))
	for key, value := range changes {
		var (
			r   record.Record
			err error
		)
		if r.Key, err = json.Marshal(key); err == nil && value != nil {
			r.Value, err = json.Marshal(value)
		}
		if err != nil {
			return err
		}
		records = append(records, r)
	}
	_, err := t.log.Append(records...)
	return err
}

// Log returns the log that holds the table.
func (t *Table[K, V]) Log() *log.Log { return t.log }
