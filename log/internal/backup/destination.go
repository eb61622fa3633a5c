package backup

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/staging"
)

// checkApart refuses a destination that is the source, or lies in or around it.
func checkApart(source, dest vfs.Dir) error {
	switch from, to := source.Real(), dest.Real(); {
	case from.Path == to.Path:
		return staging.Refuse(dest, "it is the source itself")
	case isWithin(to, from):
		return staging.Refuse(dest, fmt.Sprintf("it lies inside the source, %s", source.Path))
	case isWithin(from, to):
		return staging.Refuse(dest, fmt.Sprintf("it holds the source, %s", source.Path))
	}
	return nil
}

func isWithin(dir, outer vfs.Dir) bool {
	name, err := filepath.Rel(outer.Path, dir.Path)
	return err == nil && filepath.IsLocal(name)
}

// lostAndFound is at the top of many a disk, and is nobody's.
const lostAndFound = "lost+found"

func errStray(dir vfs.Dir, name string) error {
	return staging.Refuse(dir, fmt.Sprintf("it holds %q, which is no part of a backup of this source", name))
}

// checkIsCopyOrVacant looks at a destination for one log before anything is made in it.
func checkIsCopyOrVacant(dir vfs.Dir, a staging.Area) error {
	names, err := staging.ListSorted(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !layout.IsLogFile(name) && name != layout.BackupStageDir && name != lostAndFound {
			return errStray(dir, name)
		}
	}
	if !slices.ContainsFunc(names, staging.ShowsLog) || slices.Contains(names, layout.BackupFile) {
		return nil
	}
	if ready, err := a.IsReady(); ready || err != nil {
		return err
	}
	return staging.RefuseNoBackup(dir)
}
