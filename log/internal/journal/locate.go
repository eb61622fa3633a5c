package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// ErrLost matches the error of [Lost].
var ErrLost = errors.New("the log has lost its journal")

type lostError struct{ *segment.CorruptionError }

func (e lostError) Unwrap() []error { return []error{e.CorruptionError, ErrLost} }

// Lost returns the corruption of a log whose volume is not around it.
func Lost(dir vfs.Dir) error {
	return lostError{state.Damage(dir.Join(layout.StateFile), ErrLost.Error()+
		": it was left open in a volume, whose journal may have its last records and is not in the directories above it;"+
		" put the two together again, or repair the log to take it as it is")}
}

// Locate returns the directory of the volume that a log is a member of. It looks above
// the log's name, and above where that leads if it has links in it.
func Locate(dir vfs.Dir, volume int64) (vfs.Dir, error) {
	var damaged []vfs.Dir
	var unreadable error
	for _, above := range slices.Compact([]vfs.Dir{dir, dir.Real()}) {
		for range MaxDepth {
			above = above.Parent()
			switch id, err := journalfile.Identify(above); {
			case id == volume:
				return above, nil
			case errors.Is(err, segment.ErrCorrupt):
				damaged = append(damaged, above)
			case err != nil && !vfs.IsNoDir(err):
				unreadable = cmp.Or(unreadable, newer(err))
			}
		}
	}
	if len(damaged) > 0 { // which reading it will report
		return damaged[0], nil
	}
	return vfs.Dir{}, cmp.Or(unreadable, Lost(dir))
}

// GivenUp describes damage to the journal that a repair goes on in spite of. The file
// has been copied to savedTo, unless that is empty.
func GivenUp(damage error, savedTo string) error {
	const risk = "if the power failed, logs of the volume may lack their last records, or their part of a commit"
	if savedTo == "" {
		return fmt.Errorf("%w; %s", damage, risk)
	}
	return fmt.Errorf("%w; %s; the file is kept as %s", damage, risk, savedTo)
}

// keepCopy copies a damaged file of the volume's, if it exists, and returns the new path.
func keepCopy(dir vfs.Dir, path string) (string, error) {
	source, err := dir.FS.Open(path, vfs.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return "", err
	}
	for n := 0; ; n++ {
		name := fmt.Sprintf("%s.%d%s", filepath.Base(path), n, layout.Damaged)
		if taken, err := dir.Has(name); err != nil {
			return "", err
		} else if !taken {
			return dir.Join(name), dir.WriteWith(name, func(w io.Writer) error {
				_, err := vfs.CopyTo(w, source, 0, info.Size)
				return err
			})
		}
	}
}

// Salvage gives up the entries that were set aside for a log, if they are damaged, and
// then says so.
func (j *Journal) Salvage(incarnation int64) (warning, err error) {
	name := layout.SetAsideFile(incarnation)
	_, damage := journalfile.ReadSetAside(j.dir, name)
	if !errors.Is(damage, segment.ErrCorrupt) {
		return nil, newer(damage)
	}
	savedTo, err := keepCopy(j.dir, j.dir.Join(name))
	if err != nil {
		return nil, err
	}
	return GivenUp(damage, savedTo), j.dir.Remove(name)
}
