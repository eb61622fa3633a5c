package cursor

import (
	"cmp"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
)

// Events is told of work that has failed with no caller to hear.
type Events interface {
	Failed(task string, err error)
}

// A Table is the cursors of a writable log. It is safe for concurrent use, and its locks are
// taken in the order given.
type Table struct {
	dir      vfs.Dir
	view     *view.View
	manifest *manifest.Manifest
	member   *journal.Member // nil unless the log is in a volume
	events   Events
	// policy is a time.Duration: 0 to sync always, negative for never, and else an interval.
	policy  atomic.Int64
	syncDue atomic.Bool
	// queue is made for the first change, since most logs have none.
	queue func() *commit.Queue[*request]

	// freeing is held by retention, and shared by whoever may put a cursor in its way.
	freeing sync.RWMutex

	writing sync.Mutex // guards all up to mu, and is held over I/O
	file    *file      // nil until there is a cursor
	places  map[string]int
	// journaled says that the file lacks, or has not synced, what the journal has.
	journaled, closed bool

	mu sync.Mutex // guards shown, and is never held over I/O
	// shown has the states that the file has, once they are as durable as promised.
	shown survey
}

// New returns a table that has yet to look at its file. If there is one, the caller must call
// [Table.Recover] before the log takes a record.
func New(dir vfs.Dir, v *view.View, m *manifest.Manifest, member *journal.Member, events Events) *Table {
	t := &Table{dir: dir, view: v, manifest: m, member: member, events: events}
	t.queue = sync.OnceValue(func() *commit.Queue[*request] { return commit.NewQueue(t.commit) })
	return t
}

// load needs the lock for writing.
func (t *Table) load() error {
	if t.file != nil {
		return nil
	}
	loaded, err := loadFile(t.dir, layout.CursorsFile)
	if err != nil {
		return err
	}
	t.file, t.places = loaded, make(map[string]int)
	for i, pair := range loaded.pairs {
		if pair.Name != "" {
			t.places[pair.Name] = i
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shown.cursors = make(map[string]state.Cursor)
	t.shown.add(t.dir.Join(layout.CursorsFile), loaded.pairs)
	return nil
}

// SetPolicy says how durable an acknowledgement is.
func (t *Table) SetPolicy(sync time.Duration) { t.policy.Store(int64(sync)) }

// Cursor returns the one with that name, which it creates if need be.
func (t *Table) Cursor(name string) (*Handle, error) { return open(t, name) }

// Delete deletes a cursor.
func (t *Table) Delete(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if err := t.change(&request{name: name, change: remove}); err != nil {
		return err
	}
	t.writing.Lock()
	defer t.writing.Unlock()
	if i, placed := t.places[name]; placed && !exists(&t.file.pairs[i].Cursor) {
		removeOwnFile(t.dir, t.file.pairs[i].Cursor)
	}
	return nil
}

func (t *Table) look(name string) (state.Cursor, view.Snapshot, error) {
	consumers, _, err := readOwnFile(t.dir, name)
	t.mu.Lock()
	c := newer(t.shown.cursors[name], consumers)
	t.mu.Unlock()
	return c, t.view.Current(), err
}

// Positions is the package's, and waits for no change.
func (t *Table) Positions(now view.Snapshot) (map[string]int64, error) {
	s, err := t.survey()
	if err != nil {
		return nil, err
	}
	return s.positions(&now)
}

func (t *Table) survey() (*survey, error) {
	t.mu.Lock()
	s := &survey{cursors: make(map[string]state.Cursor), lost: t.shown.lost}
	maps.Copy(s.cursors, t.shown.cursors)
	t.mu.Unlock()
	return s, s.addConsumers(t.dir)
}

func (t *Table) change(r *request) error {
	if !r.acknowledges {
		t.freeing.RLock()
		defer t.freeing.RUnlock()
	}
	t.queue().Do(r)
	t.view.Stir() // retention may have work
	return r.err
}

// commit carries out a group of requests in order, with one sync.
func (t *Table) commit(group []*request) {
	t.writing.Lock()
	defer t.writing.Unlock()
	u := t.newUpdate()
	for _, r := range group {
		r.err = steps.InOrder(t.errLocked, t.load)
		if r.err == nil {
			r.err = u.stage(r)
		}
	}
	err := u.store()
	for _, r := range group {
		r.err = cmp.Or(r.err, err)
	}
}

func (t *Table) errLocked() error {
	if t.closed {
		return view.ErrClosed
	}
	return t.manifest.Err()
}

// Sync makes every change that has returned durable in the file.
func (t *Table) Sync() error {
	t.writing.Lock()
	defer t.writing.Unlock()
	return t.syncLocked()
}

func (t *Table) syncLocked() error {
	if t.file == nil || len(t.file.unsynced) == 0 {
		return nil
	}
	if err := t.errLocked(); err != nil {
		return err
	}
	err := t.outcome(t.file.sync())
	t.journaled = t.journaled && err != nil
	return err
}

// outcome fails the log if an error of the file's is that of a sync.
func (t *Table) outcome(err error) error {
	return cmp.Or(t.manifest.Fail(t.file.failure), err)
}

const retryInterval = time.Second

// syncAfter starts the timer, unless it is running.
func (t *Table) syncAfter(wait time.Duration) {
	if t.syncDue.Swap(true) {
		return
	}
	t.dir.FS.After(wait, func() {
		t.syncDue.Store(false)
		if t.manifest.Err() != nil {
			return
		}
		if err := t.Sync(); err != nil {
			t.events.Failed("sync", err)
			t.syncAfter(retryInterval)
		}
	})
}

// Close syncs the cursors, and refuses later changes.
func (t *Table) Close() error {
	t.writing.Lock()
	defer t.writing.Unlock()
	defer func() { t.closed = true }()
	if t.file == nil || t.errLocked() != nil {
		return nil
	}
	_ = t.settleLocked(true) // the next open does that again
	return t.syncLocked()
}

// NeedsJournal reports whether a volume's journal may have the only durable copy of a change.
func (t *Table) NeedsJournal() bool {
	t.writing.Lock()
	defer t.writing.Unlock()
	return t.journaled
}
