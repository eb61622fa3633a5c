package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/segment"
)

// Remove deletes a log, with its copies if it owns them. Otherwise spared says why not.
func Remove(ctx context.Context, dir *load.Dir) (spared, err error) {
	if _, err := dir.Listing(); errors.Is(err, fs.ErrNotExist) {
		return nil, vfs.IgnoreMissing(dir.Parent().Sync()) // an earlier call may have ended just short of it
	} else if err != nil {
		return nil, err
	}
	lock, err := dir.Lock(false)
	if err != nil {
		return nil, err
	}
	err = void(ctx, dir)
	if errors.Is(err, tier.ErrNotOwner) || errors.Is(err, tier.ErrUnfit) {
		spared, err = err, nil
	}
	if err == nil {
		err = removeFiles(dir.Dir)
	}
	if err := errors.Join(err, lock.Release()); err != nil {
		return spared, err
	}
	return spared, steps.InOrder(func() error { return vfs.IgnoreMissing(dir.FS.Remove(dir.Path)) }, dir.Parent().Sync)
}

// void empties the log at one stroke, and then its folder in the store.
func void(ctx context.Context, dir *load.Dir) error {
	status, err := dir.Status()
	if errors.Is(err, segment.ErrCorrupt) || err == nil && !status.Owned {
		return nil
	}
	if err != nil {
		return err
	}
	file, err := state.Open(dir.Dir, status.Stored)
	if err != nil {
		return err
	}
	defer file.Close()
	file.Defer(func(s *state.Superblock) {
		s.Truncated(0)
		s.Void(0)
	})
	final, err := file.Save(func(*state.Superblock) {})
	if vfs.IsFull(err) && !final { // even an overwrite needs room
		err = removeSegmentFiles(dir.Dir)
	}
	if err != nil {
		return err
	}
	folder, err := dir.Remote.Folder(&status.Superblock)
	if folder == nil {
		return err
	}
	return eraseFolder(ctx, dir.Dir, file, folder)
}

func eraseFolder(ctx context.Context, dir vfs.Dir, file *state.File, folder *tier.Folder) error {
	_, inventory, err := state.ReadSummaries(dir, layout.RemoteFile)
	if err != nil {
		return err
	}
	stored, _ := file.Superblocks()
	claimant, err := tier.NewClaimant(dir, &stored, inventory, [16]byte{})
	if err != nil {
		return err
	}
	bid, err := folder.Bid(ctx, claimant)
	if err != nil || bid.Vacant {
		return err
	}
	if !bid.Renews {
		return fmt.Errorf("%w: folder %s of %s belongs to the log that this one is a copy of", tier.ErrNotOwner, folder.Name, folder.URL)
	}
	surplus, err := folder.Surplus(ctx, nil)
	if err != nil {
		return err
	}
	bid.Changes()
	if _, err := file.Save(func(s *state.Superblock) { s.Claim = bid.Intent(s.Claim) }); err != nil {
		return err
	}
	return steps.InOrder(
		func() error { return folder.Claim(ctx, bid) },
		func() error { return folder.Delete(ctx, surplus...) },
		func() error { return folder.Vacate(ctx, bid.Number) },
	)
}

// removeSegmentFiles removes all of the log's files that have no fixed name.
func removeSegmentFiles(dir vfs.Dir) error {
	names, err := dir.List()
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !layout.IsLogFile(name) || slices.Contains(layout.FixedFiles, name) })
	slices.Sort(names)
	return dir.Remove(names...)
}

func removeFiles(dir vfs.Dir) error {
	hasCursors, err := dir.Has(layout.CursorsFile)
	if err == nil {
		err = removeSegmentFiles(dir)
	}
	for _, name := range layout.FixedFiles {
		// The state must outlast the segments, and the file that calls for it. The writer's cursors must
		// outlast the consumers', which nobody looks for without them.
		if err == nil && (name == layout.OwnerFile || name == layout.StateFile || name == layout.CursorsFile && hasCursors) {
			err = dir.Sync()
		}
		if err == nil {
			err = dir.Remove(name)
		}
	}
	return err
}
