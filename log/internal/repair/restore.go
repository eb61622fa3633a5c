package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
)

// Restore writes the files of a log whose segments are all in its folder of the store.
// It returns the directory's lock, and warnings about what the store has lost.
func Restore(ctx context.Context, dir *load.Dir) (*state.Lock, []error, error) {
	folder, label, err := FindFolder(ctx, dir.Remote)
	if err != nil {
		return nil, nil, err
	}
	lock, err := dir.Lock(false)
	if err != nil {
		return nil, nil, err
	}
	s := state.Superblock{ID: label.ID, LogStart: label.LogStart, StoreURL: folder.URL, StoreName: folder.Name, Claim: label.Record()}
	if err := steps.InOrder(func() error { return clearOut(dir) }, func() error { return restore(ctx, dir, folder, label, &s) }); err != nil {
		return nil, nil, errors.Join(err, lock.Release())
	}
	var warnings []error
	for _, lost := range [...][2]int64{{label.LogStart, s.LogStart}, {s.LocalStart, label.End}} {
		if lost[0] < lost[1] && lost[1] != math.MaxInt64 {
			warnings = append(warnings, fmt.Errorf("%w: folder %s of %s has lost the offsets from %d to %d", tier.ErrStore, folder.Name, folder.URL, lost[0], lost[1]-1))
		}
	}
	return lock, warnings, nil
}

// FindFolder returns the folder that the options name, and what it says of its log.
func FindFolder(ctx context.Context, remote *tier.Remote) (*tier.Folder, *tier.Label, error) {
	folder, err := remote.Folder(new(state.Superblock))
	if err != nil {
		return nil, nil, err
	}
	label, err := folder.Newest(ctx)
	if label == nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("%w: folder %s of %s holds no log", load.ErrNotLog, folder.Name, folder.URL))
	}
	return folder, label, nil
}

// clearOut removes what an earlier log, or an attempt to restore one, has left, lest
// it pass for this log's.
func clearOut(dir *load.Dir) error {
	owned, err := dir.Has(layout.OwnerFile)
	if err != nil {
		return err
	}
	names, err := dir.Listing()
	if err != nil {
		return err
	}
	if owned || len(names.Bases) > 0 {
		return fmt.Errorf("restore into %s, which holds a log: %w", dir.Path, fs.ErrExist)
	}
	if err := removeSegmentFiles(dir.Dir); err != nil {
		return err
	}
	return dir.Remove(layout.CursorsFile, layout.EpochsFile, layout.TopicIDFile, layout.SummariesFile)
}

func restore(ctx context.Context, dir *load.Dir, folder *tier.Folder, label *tier.Label, s *state.Superblock) error {
	copies, err := folder.Copies(ctx, label.Number, label.End)
	if err != nil {
		return err
	}
	end := label.LogStart
	if n := len(copies); n > 0 && copies[n-1].Next >= end {
		end = copies[n-1].Next
		s.LogStart, s.TieredEnd = max(label.LogStart, copies[0].Base), end
		if err := restoreState(ctx, dir, &copies[n-1], s); err != nil {
			return err
		}
	}
	s.LocalStart, s.HighWatermark, s.Durable, s.GapsBelow = end, end, end, end
	if label.Replicated {
		s.Mode = state.Replicated
	}
	if len(label.TopicID) == 16 {
		if err := dir.Replace(layout.TopicIDFile, checkpoint.FormatTopicID([16]byte(label.TopicID))); err != nil {
			return err
		}
	}
	if !tier.NewInventory(copies).Complete(s) {
		return fmt.Errorf("%w: the copies in folder %s of %s have a hole", tier.ErrStore, folder.Name, folder.URL)
	}
	if err := state.NoSummaries(dir.Dir, layout.RemoteFile).Replace(copies); err != nil {
		return err
	}
	_, err = state.Create(dir.Dir, *s)
	return err
}

// restoreState brings back the producers and epochs as they were after a copy.
func restoreState(ctx context.Context, dir *load.Dir, last *tier.Copy, s *state.Superblock) error {
	for _, file := range [...]struct{ extension, name string }{
		{layout.Snapshot, layout.Name(last.Next, layout.Snapshot)},
		{layout.Window, layout.Name(last.Next, layout.Window)},
		{layout.Epochs, layout.EpochsFile},
	} {
		data, err := dir.Remote.Download(ctx, s, last, file.extension)
		if file.extension == layout.Epochs {
			data = tier.Checked(data)
		}
		if err == nil && data != nil {
			err = dir.WriteFile(file.name, data)
		}
		if err != nil {
			return err
		}
		if file.extension == layout.Epochs {
			history, _ := epoch.Parse(data) // opening rebuilds what is missing
			s.Epoch = int64(max(history.Latest(), last.MaxEpoch, 0))
			s.EpochHashes[0] = state.HashEpochs(data)
		}
	}
	return nil
}
