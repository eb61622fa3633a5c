package cursor

import (
	"errors"
	"slices"
	"time"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/state"
)

// An update is changes to a table that are stored together. It needs the lock for writing.
type update struct {
	*Table
	// changed are the pairs, and before has what they were.
	changed []int
	before  map[int]state.Cursor
	// mustSync says that a change is more than an acknowledgement.
	mustSync bool
}

func (t *Table) newUpdate() *update { return &update{Table: t, before: make(map[int]state.Cursor)} }

func (u *update) stage(r *request) error {
	consumers, held, err := readOwnFile(u.dir, r.name)
	if err != nil {
		return err
	}
	var own state.Cursor
	if i, placed := u.places[r.name]; placed {
		own = u.file.pairs[i].Cursor
	}
	stored, now := newer(own, consumers), u.view.Current()
	if stored.Name == "" && u.shown.lost != nil { // it may be that one
		return u.shown.lost
	}
	next, changed, err := r.apply(stored, &now)
	switch {
	case !changed:
		return err
	case held:
		return errInUse(r.name, "another process")
	}
	next.InUse = r.acknowledges || own.InUse && exists(&next)
	// A cursor that is new to the file needs room there, and its name must last.
	u.mustSync = u.mustSync || !r.acknowledges || own.Name == ""
	return u.set(next, !exists(&stored))
}

// set refuses only a new cursor for the limit, since one that a consumer in another process
// has made must follow the log too.
func (u *update) set(c state.Cursor, isNew bool) error {
	if err := u.outcome(u.file.anchor()); err != nil {
		return err
	}
	i, err := u.place(c.Name, isNew)
	if err != nil {
		return err
	}
	if _, known := u.before[i]; !known {
		u.changed, u.before[i] = append(u.changed, i), u.file.pairs[i].Cursor
	}
	u.put(i, c)
	return nil
}

func (u *update) put(i int, c state.Cursor) {
	delete(u.places, u.file.pairs[i].Name)
	u.file.set(i, c)
	u.places[c.Name] = i
}

// place returns the pair for a cursor. That of a deleted one is free once the deletion is
// durable, and no consumer's file would bring the cursor back.
func (u *update) place(name string, isNew bool) (int, error) {
	if i, placed := u.places[name]; placed {
		return i, nil
	}
	for i := range u.file.pairs {
		pair := &u.file.pairs[i]
		if _, unsynced := u.file.unsynced[i]; pair.Lost || unsynced || exists(&pair.Cursor) {
			continue
		}
		if pair.Name == "" {
			return i, nil
		}
		if has, err := u.dir.Has(ownFile(pair.Name)); err != nil {
			return 0, err
		} else if !has {
			return i, u.manifest.SyncNames() // so that such a file is gone for good
		}
	}
	if isNew && len(u.file.pairs) >= MaxCursors {
		return 0, errTooMany
	}
	next := len(u.file.pairs)
	return next, u.file.grow()
}

// store makes the changes as durable as promised and shows them, or else takes them back.
func (u *update) store() error {
	if len(u.changed) == 0 {
		return nil
	}
	err := u.write()
	if err != nil {
		u.undo()
		return err
	}
	u.show()
	return nil
}

// undo leaves the file to the next sync, so a crash before that may find either state. A write that
// stopped halfway may have torn the last change that was not synced, so it tries to put that back.
func (u *update) undo() {
	for _, i := range u.changed {
		was := u.before[i]
		if was.Name == "" {
			was = u.file.pairs[i].Cursor
			was.Position, was.Turn = state.DeletedCursor, 0
		}
		u.put(i, was)
	}
	if u.errLocked() == nil {
		_ = u.file.write(u.changed) // the caller has the error
	}
}

func (u *update) show() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, i := range u.changed {
		delete(u.shown.cursors, u.before[i].Name)
	}
	for _, i := range u.changed {
		u.shown.cursors[u.file.pairs[i].Name] = u.file.pairs[i].Cursor
	}
}

func (u *update) write() error {
	policy := time.Duration(u.policy.Load())
	if u.mustSync || policy == 0 && !u.mayJournal() {
		return u.syncLocked()
	}
	if err := u.file.write(u.changed); err != nil {
		return err
	}
	switch {
	case policy == 0:
		return u.journal()
	case policy > 0:
		u.syncAfter(policy)
	}
	return nil
}

// mayJournal reports whether a replay would find the log's entries.
func (u *update) mayJournal() bool {
	return u.member != nil && u.manifest.Superblock().Membership.Incarnation == u.member.ID
}

// journal makes the changes durable by the sync that a volume's logs share.
func (u *update) journal() error {
	request := journal.Request{Members: []*journal.Member{u.member}}
	for _, i := range slices.Sorted(slices.Values(u.changed)) {
		e := journalfile.Entry{Kind: journalfile.Cursor, Log: u.member.ID}
		e.Data, e.Position = u.file.slot(i)
		request.Entries = append(request.Entries, e)
	}
	err := u.member.Journal.Write(&request)
	if errors.Is(err, journal.ErrNoRoom) {
		u.member.Bypass()
		return u.syncLocked()
	}
	u.journaled = true
	return u.manifest.Fail(err)
}
