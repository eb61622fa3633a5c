// Package membership knows which volume a log's directory belongs to, and which of a
// volume's directories are in use.
package membership

import (
	"errors"
	"fmt"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/state"
)

// borrowed has a channel for the real path of each volume that a call has borrowed, which
// is closed when that ends.
var borrowed sync.Map

// Borrow keeps the calls of one process from finding each other's lock on a volume. A call
// that waits for its disk holds up none on another volume.
func Borrow(volume vfs.Dir) (giveBack func()) {
	path := volume.Real().Path
	ended := make(chan struct{})
	for {
		other, taken := borrowed.LoadOrStore(path, ended)
		if !taken {
			return func() {
				borrowed.Delete(path)
				close(ended)
			}
		}
		<-other.(chan struct{})
	}
}

// Read returns a log's superblock, for its membership. That is zero if the
// superblock is damaged or newer, which whoever goes on finds again. Any other error may
// pass, and so must not make a member look like a plain log.
func Read(dir vfs.Dir) (state.Stored, error) {
	stored, _, err := state.ReadOwned(dir)
	if errors.Is(err, state.ErrLost) || errors.Is(err, state.ErrNewer) || vfs.IsNoDir(err) {
		return state.Stored{}, nil
	}
	return stored, err
}

// Admit replays what a journal, which may be nil, still has for a log that is locked. It
// returns the membership that the log has, and the transactions that it must commit.
func Admit(dir vfs.Dir, j *journal.Journal) (was state.Membership, decided []int64, err error) {
	stored, err := Read(dir)
	switch was = stored.Membership; {
	case was.Volume == 0:
	case j == nil: // it has joined since it was looked at
		err = fmt.Errorf("%w: %s is open in a volume", state.ErrLocked, dir.Path)
	case was.Volume != j.Volume():
		err = InOtherVolume(dir, was.Volume)
	default:
		decided, err = j.Admit(dir, stored)
	}
	return was, decided, err
}

// InOtherVolume returns the error for a log that is a member of another volume.
func InOtherVolume(dir vfs.Dir, volume int64) error {
	other, err := journal.Locate(dir, volume)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %s belongs to the volume in %s until that has been closed", state.ErrLocked, dir.Path, other.Path)
}

// HasVolume reports whether a directory has any of a volume's files.
func HasVolume(dir vfs.Dir) (bool, error) {
	for _, name := range append(layout.JournalFiles[:], layout.VolumeFile) {
		if has, err := dir.Has(name); has || err != nil {
			return has, err
		}
	}
	return false, nil
}
