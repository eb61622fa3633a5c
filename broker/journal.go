package broker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const journalName = "catalog"

// The journal is the catalog's compacted log. One append is one atomic change.
// Only err is safe for concurrent use.
//
// The catalog's memory is the truth. Where the log may differ from it, because an
// append failed or had no room, the next append puts that right.
type journal struct {
	dir  vfs.Dir
	opts log.Options
	// held keeps a second catalog out while the log is closed to be reopened.
	held vfs.File
	// current has no log after an attempt to reopen it has failed.
	current atomic.Pointer[replica]

	// owed has the standings that the next append must carry.
	owed map[string]standing
	// doubtful has the names for which the log may hold a change that failed.
	doubtful map[string]bool
	// marks names the files that stand in for deletions until owed is stored.
	marks []string
}

func openJournal(dir string, base log.Options) (*journal, error) {
	opts := log.Options{
		SegmentBytes: 16 << 20,
		Compaction:   log.Compaction{Enabled: true},
		Upkeep:       base.Upkeep,
		Clock:        base.Clock,
		Logger:       base.Logger,
	}
	l, err := log.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	j := &journal{dir: vfs.At(dir), opts: opts, owed: make(map[string]standing), doubtful: make(map[string]bool)}
	j.current.Store(&replica{log: l})
	// This file is always there, so locking it takes no room on a full disk.
	j.held, err = j.dir.Open(layout.OwnerFile, vfs.Write)
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	err = j.held.Lock(true)
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%w: another broker has %s", log.ErrLocked, dir)
	}
	if err != nil {
		return nil, errors.Join(err, j.close())
	}
	return j, nil
}

func (j *journal) close() error { return errors.Join(j.current.Load().close(), j.held.Close()) }

// err returns why the log takes no appends, or nil.
func (j *journal) err() error { return j.current.Load().failure() }

// reopen replaces a log that has failed.
func (j *journal) reopen() error {
	if j.err() == nil {
		return nil
	}
	_ = j.current.Load().close() // it can only repeat the failure
	opts := j.opts
	opts.MustExist = true
	l, err := log.Open(j.dir.Path, opts)
	j.current.Store(new(newReplica(l, err)))
	return err
}

// replay returns what the log holds, and the topics that are marked as deleted.
func (j *journal) replay() (s stored, deleted map[ID]bool, err error) {
	names, err := j.dir.Parent().List()
	if err != nil {
		return s, nil, err
	}
	deleted = make(map[ID]bool)
	for _, name := range names {
		var id ID
		if text, isMark := strings.CutSuffix(name, layout.Deleted); isMark && id.UnmarshalText([]byte(text)) == nil {
			deleted[id] = true
			j.marks = append(j.marks, name)
		}
	}
	s, err = replay(j.current.Load().log)
	return s, deleted, err
}

// change durably takes a name from one standing to the next. If it fails, the
// name keeps the first, though a crash may yet show the second.
func (j *journal) change(name string, from, to standing) error {
	changes := maps.Clone(j.owed)
	changes[name] = to
	err := j.store(changes)
	// An append that only lacked room was never whole.
	if err != nil && (!vfs.IsFull(err) || j.err() != nil) {
		j.owed[name], j.doubtful[name] = from, true
	}
	return err
}

// owe leaves a standing to the next append.
func (j *journal) owe(name string, s standing) { j.owed[name] = s }

// markDeleted durably deletes a topic for which the log has no room. The mark is
// an empty file, which a full disk still takes.
func (j *journal) markDeleted(t Topic, to standing) error {
	dir, mark := j.dir.Parent(), t.ID.String()+layout.Deleted
	file, err := dir.Open(mark, vfs.WriteOrMake)
	if err != nil {
		return err
	}
	// Nothing can take the mark back for certain, so a failed sync does not stop
	// the deletion. A topic that went on would vanish at the next start.
	if err := errors.Join(file.Close(), dir.Sync()); err != nil && j.opts.Logger != nil {
		j.opts.Logger.Warn("the deletion of a topic is not yet durable", "topic", t.Name, "error", err)
	}
	j.marks = append(j.marks, mark)
	j.owed[t.Name] = to
	delete(j.doubtful, t.Name) // the mark outweighs whatever the log holds
	return nil
}

// flush stores what is owed.
func (j *journal) flush() error { return j.store(j.owed) }

// resolveDoubt makes sure that no crash shows a change to the name that failed.
func (j *journal) resolveDoubt(name string) error {
	if !j.doubtful[name] {
		return nil
	}
	return j.flush()
}

// store appends standings, among which are all that are owed.
func (j *journal) store(changes map[string]standing) error {
	var facts []fact
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		facts = append(facts, changes[name].facts(name)...)
	}
	if err := j.write(facts...); err != nil {
		return err
	}
	clear(j.owed)
	clear(j.doubtful)
	// A mark that stays names an id which is never used again, so it does no harm.
	if j.dir.Parent().Remove(j.marks...) == nil {
		j.marks = nil
	}
	return nil
}

func (j *journal) write(facts ...fact) error {
	if len(facts) == 0 {
		return nil
	}
	var records []record.Record
	for _, f := range facts {
		r, err := f.encode()
		if err != nil {
			return err
		}
		records = append(records, r)
	}
	current := j.current.Load()
	err := current.err
	if err == nil {
		_, err = current.log.Append(records...)
	}
	if err != nil {
		return fmt.Errorf("write the catalog: %w", err)
	}
	return nil
}
