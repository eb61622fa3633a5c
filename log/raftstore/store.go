// Package raftstore keeps the log and the votes of a hashicorp/raft node in
// Strake. One [Store] serves as both:
//
//	store, err := raftstore.Open(dir, raftstore.Options{})
//	node, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
//
// With [OpenIn], the stores of many Raft groups share the syncs of one [log.Volume].
package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// Options configure a store. The zero value is ready.
type Options struct {
	_ [0]func() // rules out == and unkeyed literals, so that any field can be added

	// SegmentBytes is the size of the files that hold entries: 64 MiB by default.
	// An entry must fit one, and deleting the tail copies at most one.
	SegmentBytes int64
	// Logger, unless nil, gets the events of the logs underneath.
	Logger *slog.Logger
}

// A Store is a [raft.LogStore], a [raft.MonotonicLogStore] and a
// [raft.StableStore]. Every change is durable on return. It keeps no reference
// to an argument, returns only copies, and is safe for concurrent use. After
// [log.ErrFailed] it must be closed and opened again.
type Store struct {
	// entries has a batch for each entry, at the offset of its index. So no batch
	// straddles a deletion, and a read checks and decodes only what it returns.
	entries *log.Log
	stable  *stable
	// resumed says that Open found entries, which a snapshot may have overtaken.
	resumed bool

	// Locks are taken in this order. Deleting the head takes only the first, so
	// that appends do not wait while files are removed.
	deleting  sync.Mutex
	appending sync.Mutex
	encoder   encoder // under appending
	// deletedEnd, under appending, is the index after a deleted tail that nothing
	// has replaced yet, or 0. Raft still takes it for the end of its log, so entries
	// that begin there follow no snapshot.
	deletedEnd int64
}

var _ interface {
	raft.LogStore
	raft.MonotonicLogStore
	raft.StableStore
} = (*Store)(nil)

const entriesDir, stableDir = "entries", "stable"

// Open opens the store in dir, creating it if need be. Its errors are those of
// [log.Open]. A store that has lost its entries or its votes does not open: a
// node that forgets either can undo what the cluster has committed.
//
// The store takes the names "entries" and "stable" in dir, so Raft's snapshots
// may lie there too. While it is open, another Open is [log.ErrLocked].
func Open(dir string, opts Options) (*Store, error) {
	if err := opts.forEntries().Validate(); err != nil {
		return nil, err
	}
	if dir == "" {
		return nil, fmt.Errorf("%w: the directory's name is empty", log.ErrNotLog)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return open(dir, opts, func(name string, opts log.Options) (*log.Log, error) {
		return log.Open(filepath.Join(dir, name), opts)
	})
}

// OpenIn is [Open] for the directory with that name in a volume, whose stores and
// other logs all share their syncs. A name has one or two elements, such as
// "group-7" or "raft/7".
//
// The files are the same, so either function opens what the other has left.
// Closing the store leaves the volume open, and closing the volume closes the store.
func OpenIn(volume *log.Volume, name string, opts Options) (*Store, error) {
	if err := opts.forEntries().Validate(); err != nil {
		return nil, err
	}
	if volume == nil {
		return nil, fmt.Errorf("%w: the volume is nil", log.ErrInvalidOptions)
	}
	dir := filepath.Clean(name)
	// A log's name has up to three elements, and the last is the store's to choose.
	switch elements := strings.Split(dir, string(filepath.Separator)); {
	case !filepath.IsLocal(name) || dir == "." || len(elements) > 2:
		return nil, fmt.Errorf("%w: %q is no relative path of 1 or 2 elements inside the volume", log.ErrInvalidOptions, name)
	case layout.IsVolumeFile(elements[0]):
		return nil, fmt.Errorf("%w: %q is a name of the volume's own", log.ErrInvalidOptions, name)
	}
	return open(filepath.Join(volume.Dir(), dir), opts, func(name string, opts log.Options) (*log.Log, error) {
		return volume.Open(filepath.Join(dir, name), opts)
	})
}

func (o Options) forEntries() log.Options {
	return log.Options{
		Mode:          log.Replicated, // which appends many batches with one sync
		SegmentBytes:  cmp.Or(o.SegmentBytes, 64<<20),
		IndexInterval: 1024, // batches are small, and a read walks from an indexed one
		Logger:        o.Logger,
	}
}

// An opener opens the log with that name in the store's directory.
type opener func(name string, opts log.Options) (*log.Log, error)

func open(dir string, opts Options, openLog opener) (*Store, error) {
	// The stable log is made first and written last, so each vouches for the other.
	hasEntries, err := vfs.At(dir).Has(entriesDir)
	if err != nil {
		return nil, err
	}
	stable, err := openStable(openLog, log.Options{MustExist: hasEntries, Logger: opts.Logger})
	if err != nil {
		return nil, fmt.Errorf("open Raft's stable store: %w", err)
	}
	entryOptions := opts.forEntries()
	entryOptions.MustExist = !stable.isEmpty()
	entries, err := openLog(entriesDir, entryOptions)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open Raft's entries: %w", err), stable.log.Close())
	}
	return &Store{entries: entries, stable: stable, resumed: entries.Offsets().LogEnd > 0}, nil
}

// Close releases the store, and may be called again. Shut Raft down first: changes
// and [Store.GetLog] then fail with [log.ErrClosed], while the first and last
// index and the stable values stay as they were.
func (s *Store) Close() error { return errors.Join(s.entries.Close(), s.stable.log.Close()) }
