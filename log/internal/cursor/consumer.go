package cursor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/follow"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
)

// A Consumer keeps one cursor of a read-only log, beside its writer if it has one. Each
// change is synced. It is safe for concurrent use.
type Consumer struct {
	dir      vfs.Dir
	follower *follow.Follower
	view     *view.View

	mu   sync.Mutex // guards all below, and is held over I/O
	lock vfs.File   // nil once it is closed
	file *file
}

// OpenBeside returns a cursor, which it creates if need be, and the consumer to close.
func OpenBeside(dir vfs.Dir, f *follow.Follower, v *view.View, name string) (*Handle, *Consumer, error) {
	if err := checkName(name); err != nil {
		return nil, nil, err
	}
	c := &Consumer{dir: dir, follower: f, view: v}
	if err := c.checkAvailable(name); err != nil {
		return nil, nil, err
	}
	err := c.take(name)
	var h *Handle
	if err == nil {
		h, err = open(c, name)
	}
	if err != nil {
		return nil, nil, errors.Join(err, c.Close())
	}
	return h, c, nil
}

func (c *Consumer) checkAvailable(name string) error {
	s, err := surveyFiles(c.dir)
	if err != nil {
		return err
	}
	stored := s.cursors[name]
	switch {
	case stored.Name == "" && s.lost != nil: // it may be that one
		return s.lost
	case !exists(&stored) && s.count() >= MaxCursors:
		return errTooMany
	case !stored.InUse:
		return nil
	}
	live, err := c.hasWriter()
	if live {
		return errInUse(name, "the log's writer")
	}
	return err
}

func (c *Consumer) hasWriter() (bool, error) {
	if _, live, err := state.Listen(c.dir); live || err != nil {
		return live, err
	}
	// A parked log does not hold its lock.
	stored, _, err := state.ReadOwned(c.dir)
	if err != nil || stored.Membership.Volume == 0 {
		return false, err
	}
	volume, err := journal.Locate(c.dir, stored.Membership.Volume)
	if err != nil {
		return false, err
	}
	return state.VolumeRuns(volume)
}

// take locks the cursor's file, after the writer's has come to exist.
func (c *Consumer) take(name string) (err error) {
	if has, err := c.dir.Has(layout.CursorsFile); err != nil {
		return err
	} else if !has {
		made, err := c.dir.Open(layout.CursorsFile, vfs.WriteOrMake)
		if err != nil {
			return err
		}
		if err := errors.Join(made.Close(), c.dir.Sync()); err != nil {
			return err
		}
	}
	if c.lock, err = lockOwnFile(c.dir, name, vfs.WriteOrMake); err != nil {
		return err
	}
	if c.file, err = loadFile(c.dir, ownFile(name)); err != nil {
		return err
	}
	return c.file.anchor()
}

func (c *Consumer) look(name string) (state.Cursor, view.Snapshot, error) {
	consumers, _, err := readOwnFile(c.dir, name)
	if err != nil {
		return state.Cursor{}, view.Snapshot{}, err
	}
	pairs, err := state.ReadCursors(c.dir, layout.CursorsFile)
	var writers state.Cursor
	for _, pair := range pairs {
		if pair.Name == name {
			writers = pair.Cursor
		}
	}
	err = cmp.Or(err, c.follower.Refresh(context.Background()))
	return newer(writers, consumers), c.view.Current(), err
}

func (c *Consumer) change(r *request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lock == nil {
		return view.ErrClosed
	}
	stored, now, err := c.look(r.name)
	if err != nil {
		return err
	}
	next, changed, err := r.apply(stored, &now)
	if !changed {
		return err
	}
	if len(c.file.pairs) == 0 {
		if err := c.file.grow(); err != nil {
			return err
		}
	}
	next.InUse = false
	c.file.set(0, next)
	return c.file.sync()
}

// Close lets others have the cursor. It may be called again.
func (c *Consumer) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	lock := c.lock
	c.lock = nil
	if lock == nil {
		return nil
	}
	return lock.Close()
}

// readOwnFile returns the state that a consumer in another process has stored, which may be
// zero, and whether one has the cursor now.
func readOwnFile(dir vfs.Dir, name string) (c state.Cursor, held bool, err error) {
	file, err := dir.Open(ownFile(name), vfs.Read)
	if err != nil {
		return c, false, vfs.IgnoreMissing(err)
	}
	defer file.Close()
	if held, err = file.Locked(); err != nil {
		return c, false, err
	}
	pairs, err := state.ReadCursors(dir, ownFile(name))
	switch {
	case len(pairs) == 0:
		return c, held, err
	case pairs[0].Lost:
		return c, held, lostError(dir.Join(ownFile(name)), 0)
	case pairs[0].Name != "" && pairs[0].Name != name:
		return c, held, fmt.Errorf("cursor %q needs the file %s, which cursor %q has", name, dir.Join(ownFile(name)), pairs[0].Name)
	}
	return pairs[0].Cursor, held, nil
}

func lockOwnFile(dir vfs.Dir, name string, mode vfs.Mode) (vfs.File, error) {
	file, err := dir.Open(ownFile(name), mode)
	if err != nil {
		return nil, err
	}
	err = file.Lock(true)
	if err == nil {
		err = checkStillNamed(dir, ownFile(name), file)
	}
	if errors.Is(err, vfs.ErrLocked) {
		err = errInUse(name, "another process")
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// checkStillNamed fails for a file that the writer has removed since it was opened.
func checkStillNamed(dir vfs.Dir, name string, file vfs.File) error {
	opened, err := file.Stat()
	if err != nil {
		return err
	}
	named, err := dir.Stat(name)
	if vfs.IgnoreMissing(err) == nil && named.ID != opened.ID {
		return vfs.ErrLocked
	}
	return err
}

// removeOwnFile tidies up after the writer has deleted a cursor, unless a consumer has made
// it again. A file that stays does no harm.
func removeOwnFile(dir vfs.Dir, deleted state.Cursor) {
	file, err := lockOwnFile(dir, deleted.Name, vfs.Write)
	if err != nil {
		return
	}
	defer file.Close()
	if consumers, _, err := readOwnFile(dir, deleted.Name); err == nil && newer(deleted, consumers) == deleted {
		_ = dir.Remove(ownFile(deleted.Name))
	}
}
