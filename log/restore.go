package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
)

// Restore rebuilds a lost log in dir from its copies in the store that
// [Options.Tier] names, up to the last offset that was copied, and opens it. The
// segments stay in the store. The directory must hold no log.
//
// It changes nothing in the store. The restored log takes the folder over at its
// first pass of [Log.Clean], unless the original has gone on there meanwhile. From
// then on the original gets [ErrNotOwner], and [Remove] on it spares the copies.
//
// A local transaction whose marker had not been copied is aborted, and any other
// stays open. If the store has lost its oldest or newest copies, [Log.Recovery] has a warning.
//
// An interrupted Restore leaves either no log, and can be repeated, or the whole
// log, for [Open].
func Restore(ctx context.Context, dir string, opts Options) (*Log, error) {
	c, err := newCore(dir, opts)
	if err != nil {
		return nil, err
	}
	if opts.Tier.URL == "" || opts.ReadOnly {
		return nil, fmt.Errorf("%w: Restore needs Tier.URL, and cannot be ReadOnly", ErrInvalidOptions)
	}
	folder, err := c.folder(opts.Tier.URL, cmp.Or(opts.Tier.Name, filepath.Base(c.files.Path)))
	if err != nil {
		return nil, err
	}
	label, err := folder.Newest(ctx)
	if err == nil && label == nil {
		err = fmt.Errorf("%w: folder %s of %s holds no log", ErrNotLog, folder.Name, folder.URL)
	}
	if err != nil {
		return nil, err
	}
	lock, err := c.lockDir(false)
	if err != nil {
		return nil, err
	}
	if err := c.restore(ctx, folder, label); err != nil {
		return nil, errors.Join(err, lock.Release())
	}
	l, err := open(ctx, c, lock)
	if err != nil {
		return nil, err
	}
	if start := l.Offsets().LogStart; start > label.LogStart {
		l.recovery.Warnings = append(l.recovery.Warnings, fmt.Errorf("%w: folder %s of %s has lost the offsets from %d to %d",
			ErrStore, folder.Name, folder.URL, label.LogStart, start-1))
	}
	if end := l.core.view.current().localStart; end < label.End && label.Number > 0 {
		l.recovery.Warnings = append(l.recovery.Warnings, fmt.Errorf("%w: folder %s of %s has lost the offsets from %d to %d",
			ErrStore, folder.Name, folder.URL, end, label.End-1))
	}
	return l, nil
}

// clearForRestore removes what an earlier log, or an attempt to restore one, has
// left, lest it pass for this log's.
func (c *core) clearForRestore() error {
	owned, err := c.files.Has(layout.OwnerFile)
	if err != nil {
		return err
	}
	names, err := list(c.files)
	if err != nil {
		return err
	}
	if owned || len(names.bases) > 0 {
		return fmt.Errorf("restore into %s, which holds a log: %w", c.files.Path, fs.ErrExist)
	}
	names.discardRange(0, math.MaxInt64, everything)
	return c.files.Remove(append(slices.Concat(names.leftovers, names.starts), layout.EpochsFile, layout.TopicIDFile, layout.SummariesFile)...)
}

// restore writes the files of a log whose segments are all in the store.
func (c *core) restore(ctx context.Context, folder *tier.Folder, label *tier.Label) error {
	if err := c.clearForRestore(); err != nil {
		return err
	}
	copies, err := folder.Copies(ctx, label.Number, label.End)
	if err != nil {
		return err
	}
	facts := state.Facts{ID: label.ID, LogStart: label.LogStart, StoreURL: folder.URL, StoreName: folder.Name, Claim: label.Record()}
	end := label.LogStart
	if n := len(copies); n > 0 && copies[n-1].Next >= end {
		end = copies[n-1].Next
		facts.LogStart, facts.TieredEnd = max(label.LogStart, copies[0].Base), end
		if err := c.restoreState(ctx, folder, &copies[n-1], &facts); err != nil {
			return err
		}
	}
	facts.LocalStart, facts.HighWatermark, facts.Durable, facts.GapsBelow = end, end, end, end
	if label.Replicated {
		facts.Mode = state.Replicated
	}
	if len(label.TopicID) == 16 {
		if err := c.files.Replace(layout.TopicIDFile, checkpoint.FormatTopicID([16]byte(label.TopicID))); err != nil {
			return err
		}
	}
	catalog := &catalog{file: state.NoSummaries(c.files, layout.RemoteFile)}
	if catalog.set(copies); !catalog.complete(&facts) {
		return fmt.Errorf("%w: the copies in folder %s of %s have a hole", ErrStore, folder.Name, folder.URL)
	}
	if err := catalog.file.Replace(copies); err != nil {
		return err
	}
	_, err = state.Create(c.files, facts)
	return err
}

// restoreState brings back the producers and epochs as they were after a copy.
func (c *core) restoreState(ctx context.Context, folder *tier.Folder, last *tier.Copy, facts *state.Facts) error {
	for _, file := range [...]struct{ extension, name string }{
		{layout.Snapshot, layout.Name(last.Next, layout.Snapshot)},
		{layout.Window, layout.Name(last.Next, layout.Window)},
		{layout.Epochs, layout.EpochsFile},
	} {
		data, err := folder.Download(ctx, last, file.extension)
		if file.extension == layout.Epochs {
			data = tier.Checked(data)
		}
		if err == nil && data != nil {
			err = c.files.WriteFile(file.name, data)
		}
		if err != nil {
			return err
		}
		if file.extension == layout.Epochs {
			history, _ := epoch.Parse(data) // opening rebuilds what is missing
			facts.Epoch = int64(max(history.Latest(), last.MaxEpoch, 0))
			facts.EpochHashes[0] = hashEpochs(data)
		}
	}
	return nil
}
