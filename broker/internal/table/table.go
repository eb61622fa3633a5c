// Package table keeps a map in a compacted log. The catalog, the groups
// and the states of transactions are each stored in one.
//
// The table's owner has the rows in memory, and they are the truth. The log can
// differ from them after a failure: a write that failed may have reached the disk,
// and a failed sync may have lost writes that succeeded. [Table.Reopen] then
// writes the owner's rows over the log's.
package table

import (
	"errors"
	"fmt"
	"reflect"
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
	Format[K, V]
	// Load takes the rows from the log, by [Read] or [Replay]. It is called until it
	// succeeds once, and must keep nothing from a call that fails.
	Load(l *log.Log) error
	// Rows returns the rows, with every change whose Write has succeeded. No Write
	// succeeds meanwhile, and the table does not change the map.
	Rows() map[K]V
}

// Storage is the part of a [Table] that does not depend on what it holds.
type Storage interface {
	// Log returns the log that holds the table, or nil while it is offline.
	Log() *log.Log
	// Err returns why the table takes no writes, or nil.
	Err() error
	// SyncLog makes every Write that has succeeded durable. It fails if the log has, even with
	// nothing to sync, since a restart might then show a Write that the owner takes for undone.
	SyncLog() error
	// Reopen opens the log again if it has failed or is offline. What it holds is then
	// made to agree with the owner, so that a Write which failed has no effect and one
	// which succeeded is not lost. It must not run beside itself or Close.
	Reopen() error
	// Close closes the log.
	Close() error
}

// A Table is the stored side of a map that its owner keeps in memory. It is
// safe for concurrent use.
type Table[K comparable, V any] struct {
	home  Home
	opts  log.Options
	owner Owner[K, V]
	// loaded is set for good once the owner's Load has succeeded.
	loaded  atomic.Bool
	current atomic.Pointer[opened]
}

// opened is a log, or the reason why there is none.
type opened struct {
	log *log.Log
	err error
}

// ErrOffline means that a log is not open. It comes with the reason. Package broker
// exports it, and uses it for the logs of partitions too.
var ErrOffline = errors.New("replica is offline")

// LogOptions returns those that a table's log is opened with.
func LogOptions(opts log.Options) log.Options {
	opts.Compaction.Enabled = true
	opts.SegmentBytes = segmentBytes
	return opts
}

// Open opens or creates a table, and has the owner load it. If that fails, it
// returns the error with a table that is offline until Reopen succeeds.
func Open[K comparable, V any](home Home, opts log.Options, owner Owner[K, V]) (*Table[K, V], error) {
	t := &Table[K, V]{home: home, opts: LogOptions(opts), owner: owner}
	return t, t.open()
}

// OpenOrOffline is [Open], except that a full disk or an I/O error, which may pass,
// only leaves the table offline.
func OpenOrOffline[K comparable, V any](home Home, opts log.Options, owner Owner[K, V]) (*Table[K, V], error) {
	t, err := Open(home, opts, owner)
	if err != nil && !vfs.IsFull(err) && !errors.Is(err, syscall.EIO) && !errors.Is(err, errNowhere) {
		return nil, err
	}
	return t, nil
}

// open lets writers use the log only once it agrees with the owner.
func (t *Table[K, V]) open() error {
	opts := t.opts
	opts.MustExist = t.loaded.Load()
	l, err := t.home.open(opts)
	if err != nil {
		return t.goOffline(err)
	}
	if t.loaded.Load() {
		err = t.restore(l)
	} else {
		err = t.owner.Load(l)
	}
	if err != nil {
		return t.goOffline(errors.Join(err, t.home.close(l)))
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
		_ = t.home.close(failed) // Closing a failed log only repeats its error.
	}
	return t.open()
}

// restore durably writes the rows in which a log differs from the owner.
func (t *Table[K, V]) restore(l *log.Log) error {
	stored, err := Read(l, t.owner)
	if err != nil {
		return err
	}
	var differences [][]record.Record
	for key, value := range t.owner.Rows() {
		want, err := t.owner.Encode(key, &value)
		if err != nil {
			return err
		}
		old, found := stored[key]
		delete(stored, key)
		have, err := t.owner.Encode(key, &old)
		if err != nil || !found || !reflect.DeepEqual(have, want) {
			differences = append(differences, want)
		}
	}
	// Deletions come last, so that no crash loses a row that has moved to another key.
	for key := range stored {
		tombstones, err := t.owner.Encode(key, nil)
		if err != nil {
			return err
		}
		differences = append(differences, tombstones)
	}
	if err := appendRows(l, differences); err != nil {
		return err
	}
	return l.Sync()
}

// appendRows appends any number of encoded rows, in as many batches as it takes.
// No row is split between two batches.
func appendRows(l *log.Log, rows [][]record.Record) error {
	var batch []record.Record
	size := 0
	for i, row := range rows {
		for _, r := range row {
			batch = append(batch, r)
			size += len(r.Key) + len(r.Value)
		}
		if size < restoreBytes && i < len(rows)-1 {
			continue
		}
		if _, err := l.Append(batch...); err != nil {
			return err
		}
		batch = nil
		size = 0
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
//
// If it fails, a crash may still show the changes, until Reopen has replaced the
// log or another Write has succeeded. A log that goes on erases a failed append
// before it takes the next.
func (t *Table[K, V]) Write(changes map[K]*V) error {
	if len(changes) == 0 {
		return nil
	}
	records := make([]record.Record, 0, len(changes))
	for key, value := range changes {
		encoded, err := t.owner.Encode(key, value)
		if err != nil {
			return err
		}
		records = append(records, encoded...)
	}
	return t.use(func(l *log.Log) error { return t.home.append(l, records) })
}

// Log implements [Storage].
func (t *Table[K, V]) Log() *log.Log { return t.current.Load().log }

// Err implements [Storage].
func (t *Table[K, V]) Err() error {
	return t.use(func(l *log.Log) error { return l.Stats().Err })
}

// SyncLog implements [Storage].
func (t *Table[K, V]) SyncLog() error { return t.use(t.home.sync) }

// Close implements [Storage].
func (t *Table[K, V]) Close() error {
	if l := t.Log(); l != nil {
		return t.home.close(l)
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
