// Package cursor owns a log's cursors: named, durable positions.
//
// The log's writer keeps them all in one file, so that their changes share a sync. A consumer
// in another process keeps its cursor in a file of its own, which it locks. Nobody writes
// another's file, and of a cursor's two states the one with the later turn counts.
//
// A truncation changes no file. Each state has a stamp, by which whoever reads it applies
// the truncations that have happened since.
package cursor

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// MaxCursors is how many a log may have.
const MaxCursors = 10_000

var errTooMany = fmt.Errorf("%w: a log has at most %d cursors", load.ErrInvalidOptions, MaxCursors)

func checkName(name string) error {
	if name == "" || len(name) > state.MaxCursorName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: a cursor's name is 1 to %d bytes of UTF-8 with no control character, and %.300q is not",
			load.ErrInvalidOptions, state.MaxCursorName, name)
	}
	return nil
}

func errMissing(name string) error { return fmt.Errorf("cursor %q: %w", name, fs.ErrNotExist) }

func errInUse(name, by string) error {
	return fmt.Errorf("%w: cursor %q is in use by %s", state.ErrLocked, name, by)
}

// ownFile returns the name of the file for a consumer in another process.
func ownFile(name string) string { return layout.CursorFile(xxhash.Sum64String(name)) }

func exists(c *state.Cursor) bool { return c.Name != "" && c.Position != state.DeletedCursor }

// newer returns the state that counts, of the writer's and a consumer's. Either may be zero.
// The writer keeps the turn when it only brings a consumer's state up to date.
func newer(writers, consumers state.Cursor) state.Cursor {
	if writers.Name == "" || consumers.Turn > writers.Turn {
		return consumers
	}
	return writers
}

// current returns a state as the log has left it: no further on than a truncation since its
// stamp, or than the end, which a power loss may have lowered.
func current(c state.Cursor, now *view.Snapshot) state.Cursor {
	intact := now.Cuts.IntactBelow(c.Stamp)
	if intact == 0 { // the cut may have been anywhere, so all that the log has is read again
		intact = now.LogStart
	}
	c.Position, c.Stamp = min(c.Position, intact, now.LogEnd), now.Cuts.Stamp
	return c
}

// A change turns a cursor's current state, which may be zero, into the next.
type change func(c *state.Cursor, now *view.Snapshot) error

// apply reports whether there is anything to store.
func (r *request) apply(stored state.Cursor, now *view.Snapshot) (next state.Cursor, changed bool, err error) {
	next = current(stored, now)
	if stored.Name == "" {
		next.Position = state.DeletedCursor
	}
	next.Name = r.name
	before := next.Position
	if err := r.change(&next, now); err != nil || next.Position == before && !r.moves {
		return next, false, err
	}
	next.Turn++
	return next, true, nil
}

func create(c *state.Cursor, now *view.Snapshot) error {
	if !exists(c) {
		c.Position = now.LogStart
	}
	return nil
}

func remove(c *state.Cursor, _ *view.Snapshot) error {
	if !exists(c) {
		return errMissing(c.Name)
	}
	c.Position = state.DeletedCursor
	return nil
}

// A survey is what the files of a directory say.
type survey struct {
	cursors map[string]state.Cursor
	// lost, unless nil, places a cursor of which no intact state is left, nor its name.
	lost error
}

func (s *survey) add(path string, pairs []state.CursorPair) {
	for i, pair := range pairs {
		if pair.Lost {
			s.lost = lostError(path, i)
		} else if pair.Name != "" {
			s.cursors[pair.Name] = newer(s.cursors[pair.Name], pair.Cursor)
		}
	}
}

func lostError(path string, pair int) *segment.CorruptionError {
	damage := state.Damage(path, "both copies of a cursor fail their checksums")
	damage.Position, damage.Length = state.CursorSlotAt(pair, 0), state.CursorSlotSize
	return damage
}

// addConsumers follows the writer's states.
func (s *survey) addConsumers(dir vfs.Dir) error {
	names, err := consumersFiles(dir)
	for _, name := range names {
		pairs, err := state.ReadCursors(dir, name)
		if err != nil {
			return err
		}
		s.add(dir.Join(name), pairs)
	}
	return err
}

// consumersFiles spares a log without cursors the listing, since a consumer first makes sure
// that the writer's file exists.
func consumersFiles(dir vfs.Dir) ([]string, error) {
	if has, err := dir.Has(layout.CursorsFile); !has {
		return nil, err
	}
	names, err := dir.List()
	return slices.DeleteFunc(names, func(name string) bool { return !layout.IsCursorFile(name) }), err
}

// count leaves out the cursors that have been deleted.
func (s *survey) count() (n int) {
	for _, c := range s.cursors {
		if exists(&c) {
			n++
		}
	}
	return n
}

func (s *survey) positions(now *view.Snapshot) (map[string]int64, error) {
	positions := make(map[string]int64)
	for name, c := range s.cursors {
		if exists(&c) {
			positions[name] = current(c, now).Position
		}
	}
	return positions, s.lost
}

func surveyFiles(dir vfs.Dir) (*survey, error) {
	s := &survey{cursors: make(map[string]state.Cursor)}
	pairs, err := state.ReadCursors(dir, layout.CursorsFile)
	if err != nil {
		return nil, err
	}
	s.add(dir.Join(layout.CursorsFile), pairs)
	return s, s.addConsumers(dir)
}

// Positions returns the cursors of the log in dir, beside its writer too. If one is lost,
// it returns the others with that damage.
func Positions(dir vfs.Dir, now view.Snapshot) (map[string]int64, error) {
	s, err := surveyFiles(dir)
	if err != nil {
		return nil, err
	}
	return s.positions(&now)
}

// Holds reports whether dir has the cursors that Store would give it, and no other.
func Holds(dir vfs.Dir, positions map[string]int64) bool {
	s, err := surveyFiles(dir)
	if err != nil {
		return false
	}
	return maps.EqualFunc(s.cursors, positions, func(c state.Cursor, position int64) bool { return exists(&c) && c.Position == position })
}

// Store durably replaces the cursors of a log that the caller has locked, and that is not open.
func Store(dir vfs.Dir, positions map[string]int64) error {
	stored, _, err := state.ReadOwned(dir)
	if err != nil {
		return err
	}
	old, err := consumersFiles(dir)
	if err != nil {
		return err
	}
	if len(positions) == 0 {
		old = append(old, layout.CursorsFile)
	}
	if err := dir.Remove(old...); err != nil || len(positions) == 0 {
		return errors.Join(err, dir.Sync())
	}
	data := make([]byte, state.CursorsSize(len(positions)))
	for i, name := range slices.Sorted(maps.Keys(positions)) {
		c := state.Cursor{Name: name, CursorFields: state.CursorFields{Position: positions[name], Stamp: stored.Cuts().Stamp}}
		slot := state.AppendCursorSlot(nil, 0, &c)
		copy(data[state.CursorSlotAt(i, 0):], slot)
		copy(data[state.CursorSlotAt(i, 1):], slot)
	}
	return dir.Replace(layout.CursorsFile, data)
}
