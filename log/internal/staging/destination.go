package staging

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A Refusal says why a destination is left as it is. It matches [fs.ErrExist].
type Refusal struct {
	Dir, Reason string
	// IsOtherLog says that the destination is a backup, and that the source does not go on from it.
	IsOtherLog bool
}

// Refuse returns the [Refusal] of dir.
func Refuse(dir vfs.Dir, reason string) error { return Refusal{Dir: dir.Path, Reason: reason} }

// RefuseNoBackup refuses a directory that has a log and no [Record].
func RefuseNoBackup(dir vfs.Dir) error { return Refuse(dir, "it holds a log that is no backup") }

func (r Refusal) Error() string { return fmt.Sprintf("cannot copy to %s: %s", r.Dir, r.Reason) }
func (r Refusal) Unwrap() error { return fs.ErrExist }

// ListSorted returns the names in a stage or a destination, which has none if it is missing.
func ListSorted(dir vfs.Dir) ([]string, error) {
	names, err := dir.List()
	slices.Sort(names)
	return names, vfs.IgnoreMissing(err)
}

// ShowsLog reports whether a destination that has a file of that name holds a log.
func ShowsLog(name string) bool { return layout.IsLogFile(name) && name != layout.LockFile }
