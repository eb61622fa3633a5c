package table

import (
	"encoding/json"
	"fmt"
	"iter"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A Change is one stored record of a table.
type Change[K comparable, V any] struct {
	Key K
	// Value is nil for a deletion.
	Value *V
	// Position is the record's offset, which compaction keeps.
	Position int64
}

// Fold returns the rows that changes leave.
func Fold[K comparable, V any](changes iter.Seq2[Change[K, V], error]) (map[K]V, error) {
	rows := map[K]V{}
	for c, err := range changes {
		switch {
		case err != nil:
			return nil, err
		case c.Value == nil:
			delete(rows, c.Key)
		default:
			rows[c.Key] = *c.Value
		}
	}
	return rows, nil
}

func changesIn[K comparable, V any](l *log.Log) iter.Seq2[Change[K, V], error] {
	return func(yield func(Change[K, V], error) bool) {
		for r, err := range l.Records(log.Earliest, log.ReadUncommitted) {
			var c Change[K, V]
			if err == nil {
				c, err = decode[K, V](r)
			}
			if err != nil {
				yield(c, fmt.Errorf("reading %s: %w", l.Dir(), err))
				return
			}
			if !yield(c, nil) {
				return
			}
		}
	}
}

func decode[K comparable, V any](r record.Record) (c Change[K, V], err error) {
	c.Position = r.Offset
	if r.Value != nil { // first, since its version also governs the key
		c.Value = new(V)
		err = Unmarshal(r.Value, c.Value)
	}
	if err == nil {
		err = json.Unmarshal(r.Key, &c.Key)
	}
	if err != nil {
		return c, fmt.Errorf("offset %d: %w", r.Offset, err)
	}
	return c, nil
}

func encode[K comparable, V any](key K, value *V) (r record.Record, err error) {
	r.Key, err = json.Marshal(key)
	if err == nil && value != nil {
		r.Value, err = json.Marshal(value)
	}
	return r, err
}
