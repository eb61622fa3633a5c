package backup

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
	readyFile = "ready"
	copiesDir = "copy"
	// extension follows the name of a segment whose first bytes are in the destination.
	extension = ".more"
)

// An area is the hidden directory in which the logs of one destination are staged.
type area struct {
	vfs.Dir
	root vfs.Dir
}

func areaOf(root vfs.Dir) area { return area{vfs.At(root.Join(layout.BackupStageDir)), root} }

// stageOf returns the directory for the log with that name, which is "." if the destination
// is one log.
func (a area) stageOf(name string) vfs.Dir { return vfs.At(a.Join(filepath.Join(copiesDir, name))) }

func (a area) isReady() (bool, error) { return a.Has(readyFile) }

// update finishes what an earlier run has left, and then stages and switches. The caller has
// locked the destination, as a log or as a volume.
func (a area) update(ctx context.Context, isLog bool, stage func() error) error {
	if err := a.finish(isLog); err != nil {
		return err
	}
	if err := steps.InOrder(stage, ctx.Err); err != nil {
		_ = a.clear() // or else the next run does
		return err
	}
	if staged, err := a.Has("."); !staged {
		return err
	}
	return steps.InOrder(func() error { return a.WriteFile(readyFile, nil) }, func() error { return a.finish(isLog) })
}

// finish switches the logs if they are ready, and removes the area.
func (a area) finish(isLog bool) error {
	ready, err := a.isReady()
	if err != nil {
		return err
	}
	if ready {
		var names []string
		err := steps.InOrder(a.Sync, func() error { return a.findStages(".", &names) })
		if err == nil {
			err = inParallel(len(names), workersFor(len(names)), func(i int) error { return a.switchLog(names[i], isLog) })
		}
		if err != nil {
			return err
		}
	}
	return a.clear()
}

func (a area) findStages(name string, found *[]string) error {
	children, err := listSorted(a.stageOf(name))
	*found = append(*found, name)
	for _, child := range children {
		if err == nil && !isStagedFile(child) {
			err = a.findStages(filepath.Join(name, child), found)
		}
	}
	if vfs.IsNoDir(err) { // a file that someone has left there
		*found = (*found)[:len(*found)-1]
		return nil
	}
	return err
}

func isStagedFile(name string) bool { return layout.IsLogFile(strings.TrimSuffix(name, extension)) }

// clear removes the area, which is durably not ready before anything else goes.
func (a area) clear() error {
	if exists, err := a.Has("."); !exists {
		return err
	}
	return steps.InOrder(func() error { return a.Remove(readyFile) }, a.Sync, func() error { return removeTree(a.Dir) })
}

// removeTree follows no link, since it looks only into what it cannot remove.
func removeTree(dir vfs.Dir) error {
	failure := vfs.IgnoreMissing(dir.FS.Remove(dir.Path))
	if _, isLink := dir.Target(); failure == nil || isLink {
		return failure
	}
	names, err := listSorted(dir)
	if err != nil || len(names) == 0 {
		return failure
	}
	for _, name := range names {
		if err := removeTree(vfs.At(dir.Join(name))); err != nil {
			return err
		}
	}
	return dir.FS.Remove(dir.Path)
}

// switchLog moves a ready stage into place. The record goes last, and so says that this is
// still to be done.
func (a area) switchLog(name string, isLocked bool) (err error) {
	stage, dest := a.stageOf(name), vfs.At(a.root.Join(name))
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
	r, err := readRecord(stage)
	if r == nil {
		return err
	}
	names, err := listSorted(stage)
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
func extend(dest, stage vfs.Dir, kept prefix) (err error) {
	if kept.Size == 0 {
		return nil
	}
	name := layout.Name(kept.Base, layout.Log)
	more, err := stage.Open(name+extension, vfs.Read)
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
func locate(dir vfs.Dir) (a area, name string, found bool) {
	for _, path := range slices.Compact([]string{dir.Path, dir.Real().Path}) {
		root := vfs.At(path)
		for range journal.MaxDepth + 1 {
			a = areaOf(root)
			name, _ = filepath.Rel(root.Path, path) // both are absolute
			if found, _ = a.stageOf(name).Has("."); found {
				return a, name, true
			}
			root = root.Parent()
		}
	}
	return area{}, "", false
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
	if ready, err := a.isReady(); !ready {
		return err
	}
	return steps.InOrder(a.Sync, func() error { return a.switchLog(name, isLocked) })
}

func (a area) isLockedAsVolume() (bool, error) {
	file, err := a.root.Open(layout.VolumeFile, vfs.Read)
	if err != nil {
		return false, vfs.IgnoreMissing(err)
	}
	defer file.Close()
	return file.Locked()
}

// SettleAll is Settle for a directory of logs. It drops what was staged and not ready.
func SettleAll(root vfs.Dir) error {
	a := areaOf(root)
	if exists, err := a.Has("."); !exists {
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
