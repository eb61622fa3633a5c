package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/membership"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
)

// withJournal runs work on a log that is not opened through a volume. If the log is a
// member of one all the same, work gets that volume's journal, locked and replayed, and
// otherwise nil. With salvage, a journal that is damaged or lost is only a warning.
func (l *Log) withJournal(salvage bool, work func(j *journal.Journal, warnings []error) error) error {
	if err := staging.Settle(l.dir.Dir, false); err != nil {
		return err
	}
	stored, err := membership.Read(l.dir.Dir)
	if err != nil {
		return err
	}
	if stored.Membership.Volume == 0 {
		return work(nil, nil)
	}
	dir, err := journal.Locate(l.dir.Dir, stored.Membership.Volume)
	if salvage && errors.Is(err, journal.ErrLost) {
		return work(nil, []error{journal.GivenUp(err, "")})
	}
	if err != nil {
		return err
	}
	defer membership.Borrow(dir)()
	j, found, err := journal.Open(dir, journal.Config{Salvage: salvage, Borrowed: true})
	if err != nil {
		return err
	}
	err = work(j, found.Warnings)
	if closeErr := j.Close(false); closeErr != nil { // the log no longer depends on that
		l.reporter.Warn("cannot close the volume's journal", closeErr)
	}
	return err
}

// readThroughJournal has a read-only log, which is not open yet, see its segments as a
// replay would leave them.
func (l *Log) readThroughJournal(salvage bool) {
	overlay := journal.NewOverlay(l.dir.Dir, salvage)
	l.dir.Overlay, l.dir.FS = overlay, overlay
	seam.ReadThrough(l.dir.Segments, overlay)
}

// openWritable opens a log in a seat, or alone if that is zero. It takes over the lock.
func (l *Log) openWritable(ctx context.Context, lock *state.Lock, j *journal.Journal, seat appender.Seat, warnings []error) error {
	if err := staging.Settle(l.dir.Dir, true); err != nil { // one may have begun since the log was looked at
		return errors.Join(err, lock.Release())
	}
	was, decided, err := membership.Admit(l.dir.Dir, j)
	unsecured := errors.Is(err, journal.ErrUnsecured) // which must not stop it, since only an open log can free space
	if err != nil && !unsecured {
		return errors.Join(err, lock.Release())
	}
	seat.Decided, seat.Was = decided, was
	if seat.Journal != nil {
		seat.Joins = j.NewMembership(l.dir.Dir)
	}
	seat.Becomes = seat.Joins
	if len(decided) > 0 || unsecured { // the entries must be found again until they have done their work
		seat.Becomes = was
	}
	l.incarnation = seat.Joins.Incarnation
	if err := l.open(ctx, lock, seat, warnings); err != nil || was.Volume == 0 {
		return err
	}
	forget := func() {
		if l.appender.Superblock().Membership == was {
			return
		}
		if err := j.Forget(l.dir.Dir, was); err != nil {
			l.reporter.Warn("cannot remove the journal's entries for the log", err)
		}
	}
	if l.appender.FinishRecovery() == nil {
		forget()
	} else { // it syncs by itself until a commit or Close has finished that
		l.forget = forget
	}
	return nil
}

func (l *Log) isMember() bool { return l.appender.Superblock().Membership.Volume != 0 }

// errStaysWhole says that a log's segments have everything, and that there is no room to say so.
var errStaysWhole = errors.New("no room to leave the volume")

// release makes a plain log of a member that is not open. Only one with a commit to
// finish is recovered for that, since any other is then what a kill leaves of a log alone.
func (v *Volume) release(name string) error {
	dir := vfs.At(v.dir.Join(name))
	stored, err := membership.Read(dir)
	if err != nil || stored.Membership.Volume != v.journal.Volume() {
		return err
	}
	l, err := prepare(dir.Path, Options{})
	if err != nil {
		return err
	}
	lock, err := l.dir.Lock(true)
	if err != nil {
		return err
	}
	was, decided, err := membership.Admit(dir, v.journal)
	if err == nil && len(decided) > 0 {
		return l.finishCommits(lock, v.journal)
	}
	if err != nil {
		return errors.Join(err, lock.Release())
	}
	err = state.LeaveVolume(dir)
	if err == nil {
		err = v.journal.Forget(dir, was)
	} else if vfs.IsFull(err) {
		err = errStaysWhole
	}
	return cmp.Or(lock.Release(), err)
}

func (l *Log) finishCommits(lock *state.Lock, j *journal.Journal) error {
	if err := l.openWritable(context.Background(), lock, j, appender.Seat{}, nil); err != nil {
		return err
	}
	if err := l.Close(); err != nil || !l.isMember() {
		return err
	}
	return errors.New("there is no room for the marker of a transaction that has been committed")
}

// VolumeOf returns the directory of the volume that the log in dir is open in, or was left
// in by a crash. It returns "" if there is none, so that the log's files are whole by
// themselves, and a [*CorruptionError] if that volume's journal is lost.
func VolumeOf(dir string) (string, error) {
	path, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	stored, _, err := state.ReadOwned(vfs.At(path))
	if errors.Is(err, state.ErrLost) {
		return "", state.Damage(filepath.Join(path, layout.StateFile), err.Error())
	}
	if err != nil || stored.Membership.Volume == 0 {
		return "", err
	}
	volume, err := journal.Locate(vfs.At(path), stored.Membership.Volume)
	return volume.Path, err
}

func init() {
	seam.Incarnation = func(dir string) int64 {
		stored, _ := membership.Read(vfs.At(dir)) // whoever asks can do without
		return stored.Membership.Incarnation
	}
}

// RepairVolume is [OpenVolume] and [Volume.Close] for a volume whose journal may be
// damaged. It keeps a copy of each damaged file, replays the frames that are intact, and
// returns warnings that say what it has given up.
//
// After a kill that loses nothing. After a power loss, a log may lack its last records or
// its part of a commit. One that lacks records before others is damaged, for [Repair].
func RepairVolume(dir string, opts VolumeOptions) (warnings []error, err error) {
	if isVolume, err := membership.HasVolume(vfs.At(dir)); err != nil {
		return nil, err
	} else if !isVolume {
		return nil, fmt.Errorf("%w: %s holds no volume", ErrNotLog, dir)
	}
	v, err := openVolume(dir, opts, true)
	if err != nil {
		return nil, err
	}
	return v.warnings, v.Close()
}
