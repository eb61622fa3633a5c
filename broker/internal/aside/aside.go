// Package aside keeps the directories of damaged replicas where no log is looked for.
package aside

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// NewPlace returns one within a data directory that is named after the time. It is not made yet.
func NewPlace(dataDir string) vfs.Dir {
	return vfs.At(filepath.Join(dataDir, layout.InternalDir, layout.DamagedDir, time.Now().UTC().Format("20060102T150405.000Z")))
}

// Move durably moves a directory into a place. It returns the new path, or "" if there is nothing
// to move.
func Move(path string, to vfs.Dir) (string, error) {
	from := vfs.At(path)
	if _, err := from.FS.Stat(path); err != nil {
		return "", vfs.IgnoreMissing(err)
	}
	if err := to.Make(); err != nil {
		return "", err
	}
	moved := to.Join(filepath.Base(path))
	if err := from.FS.Rename(path, moved); err != nil {
		return "", err
	}
	return moved, errors.Join(to.Sync(), from.Parent().Sync())
}

// IsAbsent reports whether a log could not be removed only because it is not there.
func IsAbsent(err error) bool { return errors.Is(err, log.ErrNotLog) || errors.Is(err, fs.ErrNotExist) }
