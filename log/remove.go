package log

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/internal/vfs"
)

// Remove deletes the log in dir, which must not be open for writing. A directory
// that does not exist is no error, and one with other files in it stays, with an error.
//
// If the log is the owner of its folder in the store, Remove deletes its copies too,
// for which it needs [Tier.Open]. Otherwise it leaves the store alone, and says why
// to [Options.Logger]. A copied or restored log is no owner before its first pass
// of [Log.Clean].
//
// A crash in the middle leaves the whole log or an empty one, unless Kafka wrote
// it last or the disk has no room even for an overwrite. Remove can be repeated.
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
	if err := c.refuseDataDir(); err != nil {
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
func (c *core) void(ctx context.Context) (err error) {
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
	defer func() { err = errors.Join(err, facts.Close()) }()
	empty := func(f *state.Facts) {
		f.Truncated(0)
		f.Resetting, f.LogStart, f.LocalStart, f.HighWatermark, f.Durable, f.TieredEnd = 1, 0, 0, 0, 0, 0
		f.GapsBelow, f.CleanedEnd = 0, 0
	}
	tiered := status.StoreURL != "" || c.options.Load().Tier.URL != ""
	if err = facts.Save(empty); vfs.IsFull(err) && facts.Err() == nil {
		if err = c.removeSegmentFiles(); err == nil && tiered {
			err = facts.Save(empty)
		}
	}
	if err != nil || !tiered {
		return err
	}
	err = c.eraseFolder(ctx, facts)
	if errors.Is(err, ErrNotOwner) || errors.Is(err, tier.ErrUnfit) {
		c.warn("left the folder in the store as it is", err)
		return nil
	}
	return err
}

func (c *core) eraseFolder(ctx context.Context, facts *state.Store) error {
	f := facts.Facts()
	folder, claimant, err := c.claimant(&f)
	if err != nil {
		return err
	}
	bid, err := folder.Bid(ctx, claimant)
	if err != nil || bid.Vacant {
		return err
	}
	if !bid.Renews {
		return fmt.Errorf("%w: folder %s of %s belongs to the log that this one is a copy of", ErrNotOwner, folder.Name, folder.URL)
	}
	surplus, err := folder.Surplus(ctx, nil)
	if err != nil {
		return err
	}
	bid.Changes()
	return inOrder(
		func() error { return facts.Save(func(f *state.Facts) { f.Claim = bid.Intent(f.Claim) }) },
		func() error { return folder.Claim(ctx, bid) },
		func() error { return folder.Delete(ctx, surplus) },
		func() error { return folder.Vacate(ctx, bid.Number) },
	)
}

// removeSegmentFiles removes all of the log's files that have no fixed name.
func (c *core) removeSegmentFiles() error {
	names, err := c.files.List()
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return !layout.IsLogFile(name) || slices.Contains(layout.FixedFiles, name)
	})
	slices.Sort(names)
	return c.files.Remove(names...)
}

func (c *core) removeFiles() error {
	if err := c.removeSegmentFiles(); err != nil {
		return err
	}
	// The state must outlast the segments, and the file that calls for it.
	for _, name := range layout.FixedFiles {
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
