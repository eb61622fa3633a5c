package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// catalogLog names the directory of the catalog's table.
const catalogLog = "catalog"

// A store has the catalog's rows in memory, and owns the table that keeps them. It
// adds what lets a deletion go ahead on a full disk: rows that are written later,
// and tombstone files. Every method but Err needs [Catalog.changing].
type store struct {
	rowFormat
	*table.Table[string, row]
	// dir holds the table's directory and the tombstone files.
	dir vfs.Dir
	// lock keeps a second catalog out while the table's log is closed to be reopened.
	lock vfs.File

	rows map[string]row
	// unwritten has the rows that have changed only in memory, which the next write carries.
	unwritten map[string]*row
	// inDoubt has the names for which a crash could show a put that failed.
	inDoubt map[string]bool
	// tombstones names the empty files that each say that a topic is deleted. They
	// stay for as long as any row is unwritten.
	tombstones []string
}

func openStore(home *logHome, base log.Options) (*store, error) {
	name := filepath.Join(layout.InternalDir, catalogLog)
	dir := filepath.Join(home.dir, name)
	open := func(opts log.Options) (*log.Log, error) { return home.open(name, opts) }
	s := &store{dir: vfs.At(dir).Parent(), unwritten: make(map[string]*row), inDoubt: make(map[string]bool)}
	var err error
	s.Table, err = table.Open(table.Opener(open), log.Options{Upkeep: base.Upkeep, Clock: base.Clock, Logger: base.Logger}, s)
	if err != nil {
		return nil, err
	}
	// This file is always there, so locking it takes no room on a full disk.
	s.lock, err = vfs.At(dir).Open(layout.OwnerFile, vfs.Write)
	if err != nil {
		return nil, errors.Join(err, s.Table.Close())
	}
	err = s.lock.Lock(true)
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%w: another broker has %s", log.ErrLocked, dir)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Load implements [table.Owner].
func (s *store) Load(l *log.Log) (err error) {
	s.rows, err = table.Read(l, s)
	return err
}

// Rows implements [table.Owner]. The caller must not change the map.
func (s *store) Rows() map[string]row { return s.rows }

// Close closes the table, and lets another catalog in.
func (s *store) Close() error { return errors.Join(s.Table.Close(), s.lock.Close()) }

// get returns the zero row for a name that has none.
func (s *store) get(name string) row { return s.rows[name] }

// withLeftovers returns the names that have any, in order.
func (s *store) withLeftovers() (names []string) {
	for name, r := range s.rows {
		if !r.leftovers.isEmpty() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// put durably replaces a row. If it fails, the old row stays.
func (s *store) put(name string, r row) error {
	changes := maps.Clone(s.unwritten)
	changes[name] = &r
	err := s.write(changes)
	if err == nil {
		s.set(name, r)
	} else if !vfs.IsFull(err) || s.Err() != nil {
		// An append that only lacked room was never whole, but any other may be.
		s.inDoubt[name] = true
	}
	return err
}

// putLater replaces a row in memory, and leaves it to the next write.
func (s *store) putLater(name string, r row) {
	s.set(name, r)
	s.unwritten[name] = &r
}

func (s *store) set(name string, r row) {
	if r.isEmpty() {
		delete(s.rows, name)
	} else {
		s.rows[name] = r
	}
}

// flush writes the unwritten rows.
func (s *store) flush() error { return s.write(s.unwritten) }

// write stores changes, which must cover every unwritten row.
func (s *store) write(changes map[string]*row) error {
	if err := s.Write(changes); err != nil {
		return fmt.Errorf("write the catalog: %w", err)
	}
	if len(changes) > 0 {
		clear(s.inDoubt)
	}
	clear(s.unwritten)
	// A file that stays names an id which is never used again, so it does no harm.
	if s.dir.Remove(s.tombstones...) == nil {
		s.tombstones = nil
	}
	return nil
}

// namesInDoubt returns the names that [store.confirm] has to write.
func (s *store) namesInDoubt() []string { return slices.Sorted(maps.Keys(s.inDoubt)) }

// confirm returns nil once no crash can show a put of the name that failed. Only a
// write that succeeds proves that.
func (s *store) confirm(name string) error {
	if !s.inDoubt[name] {
		return nil
	}
	return s.put(name, s.get(name))
}

// putTombstone durably deletes a topic when the table has no room for its next row.
// A full disk still takes an empty file.
func (s *store) putTombstone(t Topic, next row, logger *slog.Logger) error {
	name := t.ID.String() + layout.Deleted
	file, err := s.dir.Open(name, vfs.WriteOrMake)
	if err != nil {
		return err
	}
	// The file cannot be taken back for certain, so a failed sync does not stop the
	// deletion. A topic that stayed in use could vanish at the next start.
	if err := errors.Join(file.Close(), s.dir.Sync()); err != nil {
		logger.Warn("the deletion of a topic is not yet durable", "topic", t.Name, "error", err)
	}
	s.tombstones = append(s.tombstones, name)
	s.putLater(t.Name, next)
	// The file deletes the topic whatever the log holds.
	delete(s.inDoubt, t.Name)
	return nil
}

// readTombstones returns the ids of the topics that files say are deleted. The next
// write removes the files, so the caller must first delete those topics by putLater.
func (s *store) readTombstones() (map[ID]bool, error) {
	names, err := s.dir.List()
	deleted := make(map[ID]bool)
	for _, name := range names {
		var id ID
		text, found := strings.CutSuffix(name, layout.Deleted)
		if found && id.UnmarshalText([]byte(text)) == nil {
			deleted[id] = true
			s.tombstones = append(s.tombstones, name)
		}
	}
	return deleted, err
}
