package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
)

// MaxDepth is how many elements the name of a log in a volume may have.
const MaxDepth = 3

// newID draws the id of a volume or an incarnation, which is never 0.
func newID() int64 { return 1 + rand.Int64N(math.MaxInt64) }

// NewMembership returns one for the log in dir, which lies in the volume.
func (j *Journal) NewMembership(dir vfs.Dir) state.Membership {
	return state.Membership{Volume: j.volume, Incarnation: newID(), Name: hashName(j.dir, dir)}
}

func hashName(volume, dir vfs.Dir) int64 {
	name, _ := filepath.Rel(volume.Path, dir.Path) // both are absolute
	return int64(xxhash.Sum64String(name))
}

// isOriginal reports whether a member is where it joined. Any other may be a copy, which
// has the same incarnation. It is given the entries too, but does not use them up, and may
// be too old to go on with them.
func isOriginal(volume, dir vfs.Dir, m state.Membership) bool {
	return m.Name == hashName(volume, dir) || m.Name == hashName(volume.Real(), dir.Real())
}

// A search finds the members of a volume.
type search struct {
	volume vfs.Dir
	id     int64
	visit  func(name string, stored state.Stored)

	// incomplete says that a member may have been passed over, which keeps its entries.
	incomplete bool
	warnings   []error
	// doubtful are the names that the disk has failed to read, and may read later.
	doubtful []string
}

// below searches the directory with that name in the volume, and returns only the errors
// that would keep it from any.
func (s *search) below(name string, depth int) error {
	children, err := s.volume.FS.List(s.volume.Join(name))
	if err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		if layout.IsLogFile(child) || layout.IsVolumeFile(child) {
			continue
		}
		child = filepath.Join(name, child)
		stored, _, err := state.ReadOwned(vfs.At(s.volume.Join(child)))
		if err == nil && stored.Membership.Volume == s.id {
			s.visit(child, stored)
		}
		if err == nil && depth+1 < MaxDepth {
			err = s.below(child, depth+1)
		}
		if vfs.IsShortage(err) {
			return err
		}
		s.passOver(child, err)
	}
	return nil
}

func (s *search) passOver(name string, err error) {
	if err == nil || vfs.IsNoDir(err) {
		return
	}
	s.incomplete = true
	if vfs.IsDiskError(err) {
		s.doubtful = append(s.doubtful, name)
	}
	// Many a disk has a lost+found, and a link may lead to one that is not mounted.
	if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
		s.warnings = append(s.warnings, fmt.Errorf("cannot tell whether %s needs the journal: %w", s.volume.Join(name), err))
	}
}

// setAsideLogs returns the incarnations that have entries in files of their own.
func setAsideLogs(volume vfs.Dir) (ids []int64, err error) {
	names, err := volume.List()
	for _, name := range names {
		if id, ok := layout.ParseSetAsideFile(name); ok {
			ids = append(ids, id)
		}
	}
	return ids, err
}
