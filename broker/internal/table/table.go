// Package table keeps a map in a compacted log. Keys and values are JSON, so
// that "strake consume" shows them.
package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"syscall"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	// segmentBytes is small because only sealed segments are compacted, and all the
	// rest is read at every start.
	segmentBytes = 16 << 20
	// restoreBytes keeps the appends of a reopening well within the batch limit.
	restoreBytes = 1 << 20
)

// An Owner keeps a table's rows in memory.
type Owner[K comparable, V any] interface {
	// Load takes the rows from the stored changes, oldest first. It is called until
	// it succeeds once, and must keep nothing from a call that fails.
	Load(changes iter.Seq2[Change[K, V], error]) error
	// Rows returns the rows, with every change whose Write has succeeded. No Write
	// succeeds meanwhile.
	Rows() map[K]V
}

// Storage is the part of a [Table] that does not depend on what it holds.
type Storage interface {
	// Log returns the log that holds the table, or nil while it is offline.
	Log() *log.Log
	// Err returns why the table takes no writes, or nil.
	Err() error
	// SyncLog makes every Write that has succeeded durable.
	SyncLog() error
	// Reopen opens the log again if it has failed or is offline. What it holds is then
	// made to agree with the owner, so that a Write which failed has no effect and one
	// which succeeded is not lost. It must not run beside itself or Close.
	Reopen() error
	// Close closes the log.
	Close() error
}

// A Table is the stored side of a map that its owner keeps in memory. It is
// safe for concurrent use. Strings in it must be UTF-8.
type Table[K comparable, V any] struct {
	dir     string
	opts    log.Options
	owner   Owner[K, V]
	loaded  atomic.Bool
	current atomic.Pointer[opened]
}

// opened is a log, or the reason why there is none.
type opened struct {
	log *log.Log
	err error
}

// ErrOffline means that a table's log is not open. It comes with the reason.
var ErrOffline = errors.New("log is offline")

// Open opens or creates a table, and has the owner load it. If the disk is full or
// gives I/O errors, which may pass, the table is offline until Reopen succeeds.
func Open[K comparable, V any](dir string, opts log.Options, owner Owner[K, V]) (*Table[K, V], error) {
	opts.Compaction.Enabled, opts.SegmentBytes = true, segmentBytes
	t := &Table[K, V]{dir: dir, opts: opts, owner: owner}
	if err := t.open(); err != nil && !vfs.IsFull(err) && !errors.Is(err, syscall.EIO) {
		return nil, err
	}
	return t, nil
}

// open shows writers the log only once it agrees with the owner.
func (t *Table[K, V]) open() error {
	opts := t.opts
	opts.MustExist = t.loaded.Load()
	l, err := log.Open(t.dir, opts)
	if err != nil {
		return t.goOffline(err)
	}
	if t.loaded.Load() {
		err = t.restore(l)
	} else {
		err = t.owner.Load(changesIn[K, V](l))
	}
	if err != nil {
		return t.goOffline(errors.Join(err, l.Close()))
	}
	t.current.Store(&opened{log: l})
	t.loaded.Store(true)
	return nil
}

func (t *Table[K, V]) goOffline(cause error) error {
	t.current.Store(&opened{err: fmt.Errorf("%w: %w", ErrOffline, cause)})
	return cause
}

// Reopen implements [Storage].
func (t *Table[K, V]) Reopen() error {
	failure := t.Err()
	if failure == nil {
		return nil
	}
	if failed := t.Log(); failed != nil {
		_ = t.goOffline(failure)
		_ = failed.Close() // it can only repeat the failure
	}
	return t.open()
}

// restore durably writes the rows in which a log differs from the owner.
func (t *Table[K, V]) restore(l *log.Log) error {
	stored, err := Fold(changesIn[K, V](l))
	if err != nil {
		return err
	}
	var differences []record.Record
	for key, value := range t.owner.Rows() {
		want, err := encode(key, &value)
		if err != nil {
			return err
		}
		old, found := stored[key]
		delete(stored, key)
		have, err := json.Marshal(old)
		if err != nil || !found || !bytes.Equal(have, want.Value) {
			differences = append(differences, want)
		}
	}
	// Deletions come last, so that no crash loses a row that has moved to another key.
	for key := range stored {
		tombstone, err := encode[K, V](key, nil)
		if err != nil {
			return err
		}
		differences = append(differences, tombstone)
	}
	if err := appendAll(l, differences); err != nil {
		return err
	}
	return l.Sync()
}

// appendAll appends any number of records, in as many batches as it takes.
func appendAll(l *log.Log, records []record.Record) error {
	first, size := 0, 0
	for i, r := range records {
		size += len(r.Key) + len(r.Value)
		if size < restoreBytes && i < len(records)-1 {
			continue
		}
		if _, err := l.Append(records[first : i+1]...); err != nil {
			return err
		}
		first, size = i+1, 0
	}
	return nil
}

// Loaded returns an error until the owner has the rows, and so may answer from them.
func (t *Table[K, V]) Loaded() error {
	if t.loaded.Load() {
		return nil
	}
	return t.current.Load().err
}

// Write makes all the changes or none. A nil value deletes its key.
func (t *Table[K, V]) Write(changes map[K]*V) error {
	if len(changes) == 0 {
		return nil
	}
	records := make([]record.Record, 0, len(changes))
	for key, value := range changes {
		r, err := encode(key, value)
		if err != nil {
			return err
		}
		records = append(records, r)
	}
	return t.use(func(l *log.Log) error {
		_, err := l.Append(records...)
		return err
	})
}

// Log implements [Storage].
func (t *Table[K, V]) Log() *log.Log { return t.current.Load().log }

// Err implements [Storage].
func (t *Table[K, V]) Err() error {
	return t.use(func(l *log.Log) error { return l.Stats().Err })
}

// SyncLog implements [Storage].
func (t *Table[K, V]) SyncLog() error { return t.use(Sync) }

// Close implements [Storage].
func (t *Table[K, V]) Close() error {
	if l := t.Log(); l != nil {
		return l.Close()
	}
	return nil
}

func (t *Table[K, V]) use(call func(*log.Log) error) error {
	current := t.current.Load()
	if current.err != nil {
		return current.err
	}
	return call(current.log)
}

// Sync syncs a log unless all of it is durable already.
func Sync(l *log.Log) error {
	if o := l.Offsets(); o.Durable >= o.LogEnd {
		return nil
	}
	return l.Sync()
}
