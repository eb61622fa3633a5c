// Package staging changes the logs in a backup's destination all at once.
//
// A run first *stages* all that the destination lacks in a hidden directory, and changes
// nothing else. One empty file then marks the stage as ready, which is the commit point. The
// *switch* moves the files into place, by steps that can be repeated. Until that is done a
// reader sees the directory as it will be, and a writer finishes the switch first.
package staging

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
)

// Names in an area.
const (
	readyFile  = "ready"
	copiesDir  = "copy"
	scratchDir = "store"
)

// Extension follows the name of a staged segment whose first bytes are in the destination.
const Extension = ".more"

// An Area is the hidden directory in which the logs of one destination are staged.
type Area struct {
	dir, root vfs.Dir
}

// AreaOf returns the area of a destination. It need not exist.
func AreaOf(root vfs.Dir) Area { return Area{vfs.At(root.Join(layout.BackupStageDir)), root} }

// StageOf returns the directory for the log with that name, which is "." if the destination
// is one log.
func (a Area) StageOf(name string) vfs.Dir { return vfs.At(a.dir.Join(filepath.Join(copiesDir, name))) }

// IsReady reports whether the area has passed its commit point.
func (a Area) IsReady() (bool, error) { return a.dir.Has(readyFile) }

// Scratch returns a directory in the area that is never switched.
func (a Area) Scratch() vfs.Dir { return vfs.At(a.dir.Join(scratchDir)) }

// RemoveScratch removes the scratch directory with all that it holds.
func (a Area) RemoveScratch() error { return a.Scratch().RemoveAll() }

// Due returns the names of the logs that are ready, and have yet to be switched.
func (a Area) Due() (names []string, err error) {
	ready, err := a.IsReady()
	if ready {
		err = a.findStages(".", &names)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		due, _ := a.StageOf(name).Has(layout.BackupFile)
		return !due
	}), err
}

// Update finishes what an earlier run has left, and then stages and switches. The caller has
// locked the destination, as a log or as a volume.
func (a Area) Update(ctx context.Context, isLog bool, stage func() error) error {
	if err := a.finish(isLog); err != nil {
		return err
	}
	if err := steps.InOrder(stage, ctx.Err); err != nil {
		_ = a.clear() // or else the next run does
		return err
	}
	if staged, err := a.dir.Has("."); !staged {
		return err
	}
	return steps.InOrder(func() error { return a.dir.WriteFile(readyFile, nil) }, func() error { return a.finish(isLog) })
}

// finish switches the logs if they are ready, and removes the area.
func (a Area) finish(isLog bool) error {
	ready, err := a.IsReady()
	if err != nil {
		return err
	}
	if ready {
		var names []string
		err := steps.InOrder(a.dir.Sync, func() error { return a.findStages(".", &names) })
		if err == nil {
			err = steps.InParallel(len(names), Workers(len(names), 0), func(i int) error { return a.switchLog(names[i], isLog) })
		}
		if err != nil {
			return err
		}
	}
	return a.clear()
}

func (a Area) findStages(name string, found *[]string) error {
	children, err := ListSorted(a.StageOf(name))
	*found = append(*found, name)
	for _, child := range children {
		if err == nil && !IsStagedFile(child) {
			err = a.findStages(filepath.Join(name, child), found)
		}
	}
	if vfs.IsNoDir(err) { // a file that someone has left there
		*found = (*found)[:len(*found)-1]
		return nil
	}
	return err
}

// IsStagedFile tells a file in a log's stage from the stage of another log inside it.
func IsStagedFile(name string) bool { return layout.IsLogFile(strings.TrimSuffix(name, Extension)) }

// clear removes the area, which is durably not ready before anything else goes.
func (a Area) clear() error {
	if exists, err := a.dir.Has("."); !exists {
		return err
	}
	return steps.InOrder(func() error { return a.dir.Remove(readyFile) }, a.dir.Sync, a.dir.RemoveAll)
}

// switchLog moves a ready stage into place. The record goes last, and so says that this is
// still to be done.
func (a Area) switchLog(name string, isLocked bool) (err error) {
	stage, dest := a.StageOf(name), vfs.At(a.root.Join(name))
	if due, err := stage.Has(layout.BackupFile); err != nil {
		return err
	} else if !due { // whoever has moved it may not have lived to sync that
		return steps.InOrder(func() error { return vfs.IgnoreMissing(dest.Sync()) }, func() error { return vfs.IgnoreMissing(stage.Sync()) })
	}
	if !isLocked {
		lock, lockErr := state.Acquire(dest)
		if lockErr != nil {
			return lockErr
		}
		defer func() { err = errors.Join(err, lock.Release()) }()
	}
	r, err := ReadRecord(stage)
	if r == nil {
		return err
	}
	names, err := ListSorted(stage)
	if err != nil {
		return err
	}
	move := func(name string) error { return stage.FS.Rename(stage.Join(name), dest.Join(name)) }
	if err := steps.InOrder(func() error { return dest.Remove(r.Switch.Drop...) }, func() error { return extend(dest, stage, r.Switch.Extend) }); err != nil {
		return err
	}
	for _, name := range names {
		if layout.IsLogFile(name) && name != layout.BackupFile {
			if err := move(name); err != nil {
				return err
			}
		}
	}
	if err := dest.Sync(); err != nil {
		return err
	}
	if r.Switch.Restore {
		return steps.InOrder(func() error { return stage.Remove(layout.BackupFile) }, stage.Sync)
	}
	return steps.InOrder(func() error { return move(layout.BackupFile) }, dest.Sync)
}

// extend gives a segment the staged bytes after its first ones.
func extend(dest, stage vfs.Dir, kept Prefix) (err error) {
	if kept.Size == 0 {
		return nil
	}
	name := layout.Name(kept.Base, layout.Log)
	more, err := stage.Open(name+Extension, vfs.Read)
	if err != nil {
		return err
	}
	defer more.Close()
	info, err := more.Stat()
	if err != nil {
		return err
	}
	file, err := dest.Open(name, vfs.Write)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := vfs.CopyTo(io.NewOffsetWriter(file, kept.Size), more, 0, info.Size); err != nil {
		return err
	}
	return steps.InOrder(func() error { return file.Truncate(kept.Size + info.Size) }, func() error { return dest.SetModTime(name, info.ModTime) }, file.Sync)
}

// locate finds the area that has a stage for the log in dir. It passes over what it cannot
// look at, since most logs have nothing to do with any backup.
func locate(dir vfs.Dir) (a Area, name string, found bool) {
	for _, path := range slices.Compact([]string{dir.Path, dir.Real().Path}) {
		root := vfs.At(path)
		for range journal.MaxDepth + 1 {
			a = AreaOf(root)
			name, _ = filepath.Rel(root.Path, path) // both are absolute
			if found, _ = a.StageOf(name).Has("."); found {
				return a, name, true
			}
			root = root.Parent()
		}
	}
	return Area{}, "", false
}

// Settle comes before any change to the log in dir, whose lock the caller may have. It finishes
// the switch of a backup that was interrupted, and refuses beside one that is under way.
func Settle(dir vfs.Dir, isLocked bool) error {
	a, name, found := locate(dir)
	if !found {
		return nil
	}
	if running, err := a.isLockedAsVolume(); err != nil {
		return err
	} else if running {
		return fmt.Errorf("%w: a backup is being made in %s", state.ErrLocked, a.root.Path)
	}
	if ready, err := a.IsReady(); !ready {
		return err
	}
	return steps.InOrder(a.dir.Sync, func() error { return a.switchLog(name, isLocked) })
}

func (a Area) isLockedAsVolume() (bool, error) {
	file, err := a.root.Open(layout.VolumeFile, vfs.Read)
	if err != nil {
		return false, vfs.IgnoreMissing(err)
	}
	defer file.Close()
	return file.Locked()
}

// SettleAll is Settle for a directory of logs. It drops what was staged and not ready.
func SettleAll(root vfs.Dir) error {
	a := AreaOf(root)
	if exists, err := a.dir.Has("."); !exists {
		if vfs.IsNoDir(err) {
			return nil
		}
		return err
	}
	lock, err := state.AcquireVolume(root)
	if err != nil {
		return err
	}
	return errors.Join(a.finish(false), lock.Release())
}
