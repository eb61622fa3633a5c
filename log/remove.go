package log

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
)

// Remove deletes the log in dir, with its copies in the store, for which it needs
// [Tier.Open]. The log must not be open for writing. A directory that does not
// exist is no error, and one with other files in it stays, with an error.
//
// A crash in the middle leaves the whole log or an empty one, unless Kafka wrote
// it last, and Remove can be repeated.
func Remove(ctx context.Context, dir string, opts Options) error {
	c, err := newCore(dir, opts)
	if err != nil {
		return err
	}
	if opts.ReadOnly {
		return ErrReadOnly
	}
	if _, err := list(c.files); errors.Is(err, fs.ErrNotExist) {
		return ignoreMissing(c.files.Parent().Sync()) // an earlier call may have ended just short of it
	} else if err != nil {
		return err
	}
	lock, err := state.Acquire(c.files)
	if err != nil {
		return err
	}
	err = inOrder(func() error { return c.void(ctx) }, c.removeFiles)
	if err = errors.Join(err, lock.Release()); err != nil {
		return err
	}
	if err := c.files.FS.Remove(c.files.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return c.files.Parent().Sync()
}

// void empties the log at one stroke, and then its folder in the store.
func (c *core) void(ctx context.Context) error {
	status, err := c.readStatus()
	if errors.Is(err, ErrCorrupt) || err == nil && !status.owned {
		return nil
	}
	if err != nil {
		return err
	}
	facts, err := state.Open(c.files, status.Stored)
	if err != nil {
		return err
	}
	err = facts.Save(func(f *state.Facts) {
		f.Truncated(0)
		f.Resetting, f.LogStart, f.LocalStart, f.HighWatermark, f.Durable, f.TieredEnd = 1, 0, 0, 0, 0, 0
		f.GapsBelow, f.CleanedEnd = 0, 0
	})
	if err = errors.Join(err, facts.Close()); err != nil {
		return err
	}
	return c.eraseFolder(ctx, &status.Facts)
}

// eraseFolder spares a folder that another log has claimed, as one may once an
// interrupted Remove has erased it. It goes by the options where the log has no
// store, since a log labels its folder before it remembers it.
func (c *core) eraseFolder(ctx context.Context, f *state.Facts) error {
	t := &c.options.Load().Tier
	storeURL := cmp.Or(f.StoreURL, t.URL)
	if storeURL == "" {
		return nil
	}
	folder, err := c.folder(storeURL, cmp.Or(f.StoreName, t.Name, filepath.Base(c.files.Path)))
	if err != nil {
		return err
	}
	label, err := folder.Label(ctx)
	if err != nil || label != nil && label.ID != f.ID || label == nil && f.StoreURL == "" {
		return err
	}
	return folder.Erase(ctx)
}

func (c *core) removeFiles() error {
	names, err := c.files.List()
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		_, _, numbered := layout.Parse(name)
		return !numbered && !isLeftover(name, false)
	})
	slices.Sort(names)
	if err := c.files.Remove(names...); err != nil {
		return err
	}
	// The state must outlast the segments, and the file that calls for it.
	for _, name := range fixedFiles {
		if name == layout.OwnerFile || name == layout.StateFile {
			if err := c.files.Sync(); err != nil {
				return err
			}
		}
		if err := c.files.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
