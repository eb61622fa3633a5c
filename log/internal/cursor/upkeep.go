package cursor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sort"

	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
)

// Recover reads the file, and moves back the cursors that a power loss has left above the log's
// end. What it has no room for follows when there is. It returns a cursor that is lost as damage.
func (t *Table) Recover() error {
	t.writing.Lock()
	defer t.writing.Unlock()
	if err := t.load(); err != nil {
		return err
	}
	// A killed writer may not have synced a change, which its caller would now find done.
	if err := t.outcome(t.file.anchor()); err != nil {
		return err
	}
	return cmp.Or(t.settleLocked(true), t.absorbDeletions(), t.shown.lost)
}

// absorbDeletions removes the files of cursors that consumers in other processes have deleted,
// once the writer's file would not bring them back. It needs the lock for writing.
func (t *Table) absorbDeletions() error {
	s, err := t.survey()
	if err != nil {
		return err
	}
	u := t.newUpdate()
	u.mustSync = true
	var deleted []state.Cursor
	for _, name := range slices.Sorted(maps.Keys(s.cursors)) {
		c := s.cursors[name]
		if exists(&c) {
			continue
		}
		deleted = append(deleted, c)
		if i, placed := t.places[name]; placed && t.file.pairs[i].Cursor != c {
			err = cmp.Or(err, u.set(c, false))
		}
	}
	if err = cmp.Or(u.store(), t.syncLocked(), err); err != nil {
		return err
	}
	forgotten := false
	for _, c := range deleted {
		removeOwnFile(t.dir, c)
		_, placed := t.places[c.Name]
		forgotten = forgotten || !placed
	}
	if forgotten { // its turns begin again, so its file must not come back with a later one
		return t.manifest.SyncNames()
	}
	return nil
}

// Settle stores where truncations have left the cursors, before the log forgets those. No
// append may be under way.
func (t *Table) Settle() error {
	t.writing.Lock()
	defer t.writing.Unlock()
	return t.settleLocked(false)
}

// settleLocked with release also says that the writer uses no cursor.
func (t *Table) settleLocked(release bool) error {
	now := t.view.Current()
	return t.adjust(func(c *state.Cursor) {
		*c = current(*c, &now)
		c.InUse = c.InUse && !release
	})
}

// adjust changes cursors on their consumers' behalf, and so keeps their turns. Unlike a
// consumer's change, it is not taken back if it cannot be stored. It needs the lock for writing.
func (t *Table) adjust(change func(*state.Cursor)) error {
	s, err := t.survey()
	if err != nil || len(s.cursors) == 0 {
		return err
	}
	if err := steps.InOrder(t.errLocked, t.load); err != nil {
		return err
	}
	u := t.newUpdate()
	for _, name := range slices.Sorted(maps.Keys(s.cursors)) {
		c := s.cursors[name]
		if exists(&c) {
			change(&c)
		}
		if c != s.cursors[name] {
			err = cmp.Or(err, u.set(c, false))
		}
	}
	u.show()
	if err = cmp.Or(t.syncLocked(), err); err != nil {
		t.syncAfter(retryInterval)
	}
	return err
}

// Hold keeps cursors from being made or moved back until release is called, so that what
// they have acknowledged stays so.
func (t *Table) Hold() (release func()) {
	t.freeing.Lock()
	return t.freeing.Unlock
}

// Acknowledged returns the offset below which no cursor has a record left to read, or 0 if
// there is none.
func Acknowledged(ctx context.Context, now *view.Snapshot, positions map[string]int64) int64 {
	if len(positions) == 0 {
		return 0
	}
	// The first record after the slowest cursor holds back the others' too, or else they have it.
	slowest := slices.Min(slices.Collect(maps.Values(positions)))
	return now.BlankUntil(ctx, max(slowest, now.LogStart), now.Active.Base())
}

// BeforeTrim keeps a consumer that has read every record below the next log start from being
// told that it has missed any. It moves such cursors there, and makes all durable.
func (t *Table) BeforeTrim(ctx context.Context, logStart int64) error {
	then := t.view.Current()
	// This may wait for the store, so no acknowledgement must wait for it.
	blank, err := t.blankBelow(ctx, &then, logStart)
	if err != nil {
		return err
	}
	t.writing.Lock()
	defer t.writing.Unlock()
	if now := t.view.Current(); blank.From < blank.To && now.Truncation == then.Truncation {
		err = t.adjust(func(c *state.Cursor) {
			if next := current(*c, &now); next.Position >= blank.From && next.Position < blank.To {
				*c, c.Position = next, logStart
			}
		})
		t.view.SetBlank(blank, now.Truncation)
	}
	return cmp.Or(err, t.syncLocked())
}

// blankBelow returns the range from the lowest cursor that has no record to read below an
// offset. It is empty if there is none.
func (t *Table) blankBelow(ctx context.Context, now *view.Snapshot, to int64) (view.Range, error) {
	s, err := t.survey()
	if err != nil {
		return view.Range{}, err
	}
	byName, _ := s.positions(now) // one that is lost cannot be moved
	positions := slices.DeleteFunc(slices.Sorted(maps.Values(byName)), func(p int64) bool { return p < now.LogStart || p >= to })
	positions = append(slices.Compact(positions), to)
	lowest := sort.Search(len(positions)-1, func(i int) bool { return now.BlankUntil(ctx, positions[i], to) >= to })
	return view.Range{From: positions[lowest], To: to}, nil
}
