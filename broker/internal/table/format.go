package table

import (
	"encoding/json"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A Format says how rows are stored as records.
type Format[K comparable, V any] interface {
	// Encode returns the records that store a row, or that delete it if value is nil.
	// The table always appends them in one batch.
	Encode(key K, value *V) ([]record.Record, error)
	// Apply changes rows as one stored record says.
	Apply(rows map[K]V, r record.Record) error
}

// Replay calls apply with each record of a table's log, oldest first.
func Replay(l *log.Log, apply func(record.Record) error) error {
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		if err != nil {
			return fmt.Errorf("reading %s: %w", l.Dir(), err)
		}
		if err := apply(r); err != nil {
			return fmt.Errorf("reading %s: offset %d: %w", l.Dir(), r.Offset, err)
		}
	}
	return nil
}

// Read returns the rows that a table's log holds.
func Read[K comparable, V any](l *log.Log, format Format[K, V]) (map[K]V, error) {
	rows := map[K]V{}
	err := Replay(l, func(r record.Record) error { return format.Apply(rows, r) })
	return rows, err
}

// JSON is the [Format] that stores a row as one record, whose key and value are
// JSON so that "strake consume" shows them. Strings in a row must be UTF-8.
type JSON[K comparable, V any] struct{}

// Encode implements [Format].
func (JSON[K, V]) Encode(key K, value *V) ([]record.Record, error) {
	var r record.Record
	var err error
	r.Key, err = json.Marshal(key)
	if err == nil && value != nil {
		r.Value, err = json.Marshal(value)
	}
	return []record.Record{r}, err
}

// Decode returns the row in a record. The value is nil for a tombstone.
func (JSON[K, V]) Decode(r record.Record) (key K, value *V, err error) {
	// The value is read first, because its version also governs the key.
	if r.Value != nil {
		value = new(V)
		err = Unmarshal(r.Value, value)
	}
	if err == nil {
		err = json.Unmarshal(r.Key, &key)
	}
	return key, value, err
}

// Apply implements [Format].
func (f JSON[K, V]) Apply(rows map[K]V, r record.Record) error {
	key, value, err := f.Decode(r)
	switch {
	case err != nil:
		return err
	case value == nil:
		delete(rows, key)
	default:
		rows[key] = *value
	}
	return nil
}
