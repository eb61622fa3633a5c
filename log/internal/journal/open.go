package journal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
)

// The bounds of Config.Bytes, and the most that it is by default.
const (
	MinBytes     = 4 * journalfile.HeaderSize
	MaxBytes     = 512 << 20
	defaultBytes = 128 << 20
	// diskShare is the part of a small disk that the journal takes by default.
	diskShare = 16
)

// Recovered is what opening has found.
type Recovered struct {
	// Members names the logs that the volume was not closed with.
	Members  []string
	Warnings []error
}

// Open locks the volume in dir, making its journal if it has none, and replays that into
// the logs' segments. Each step can be repeated.
func Open(dir vfs.Dir, config Config) (_ *Journal, r Recovered, err error) {
	j := &Journal{dir: dir, config: config}
	j.queue = commit.NewQueue(j.commit)
	j.lingering = time.AfterFunc(time.Hour, j.Push)
	j.lingering.Stop()
	if j.lock, err = state.AcquireVolume(dir); err != nil {
		return nil, r, err
	}
	var found *journalfile.Journal
	read := func() (err error) {
		found, err = journalfile.Read(dir)
		return newer(err)
	}
	err = steps.InOrder(j.chooseLimit, read,
		func() error { return j.judge(found, &r) },
		func() error { return j.openFiles(found) },
		func() error { return j.replayAll(found, &r) },
		func() error { return j.begin(&r) },
	)
	if err != nil {
		return nil, r, errors.Join(err, j.release())
	}
	return j, r, nil
}

// newer gives the error about a newer format the type that package log promises.
func newer(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w: %w", state.ErrNewer, err)
	}
	return err
}

func (j *Journal) chooseLimit() error {
	if j.config.Bytes != 0 {
		return nil
	}
	capacity, err := j.dir.FS.Capacity(j.dir.Path)
	j.config.Bytes = max(min(capacity/diskShare, defaultBytes), MinBytes)
	return err
}

// judge refuses damage, or else keeps a copy of the files that have it.
func (j *Journal) judge(found *journalfile.Journal, r *Recovered) error {
	if len(found.Damage) > 0 && !j.config.Salvage {
		return found.Damage[0]
	}
	saved := make(map[string]string)
	for _, damage := range found.Damage {
		if _, copied := saved[damage.Path]; !copied {
			path, err := keepCopy(j.dir, damage.Path)
			if err != nil {
				return err
			}
			saved[damage.Path] = path
		}
		r.Warnings = append(r.Warnings, GivenUp(damage, saved[damage.Path]))
	}
	return nil
}

// openFiles leaves both files full, since either may end with a torn frame.
func (j *Journal) openFiles(found *journalfile.Journal) error {
	j.volume, j.sequence = cmp.Or(found.Volume, newID()), found.Last
	j.backlog = backlog{dir: j.dir, read: j.readFrames, abandoned: make(map[int64]bool)}
	for i, name := range layout.JournalFiles {
		header, err := journalfile.ReadHeader(j.dir, name)
		hasFrames := slices.ContainsFunc(found.Frames, func(f journalfile.Placed) bool { return f.File == i })
		if found.Volume == 0 || len(found.Damage) > 0 && !hasFrames && (err != nil || header.Volume != j.volume) {
			if err := j.makeFile(name, found.Volume == 0); err != nil {
				return err
			}
		}
		opened, err := j.dir.Open(name, vfs.Write)
		if err != nil {
			return err
		}
		j.files[i] = file{File: opened, end: journalfile.HeaderSize, taken: &j.taken, last: found.Last, full: true}
		info, err := opened.Stat()
		if err != nil {
			return err
		}
		j.files[i].setSize(info.Size)
	}
	return j.dir.Sync() // an earlier attempt may have ended just short of it
}

// makeFile writes a file with no frames. Those of a new journal are closed until both
// exist, and take the place of any that was left alone.
func (j *Journal) makeFile(name string, isNew bool) error {
	if isNew && name == layout.JournalFiles[0] {
		if err := steps.InOrder(func() error { return j.dir.Remove(layout.JournalFiles[1]) }, j.dir.Sync); err != nil {
			return err
		}
	}
	data := make([]byte, journalfile.HeaderSize)
	journalfile.Header{Volume: j.volume, Salt: rand.Uint64(), Closed: isNew}.Append(data[:0])
	return j.dir.Replace(name, data)
}

// replayAll leaves in the backlog what the logs' segments have not taken.
func (j *Journal) replayAll(found *journalfile.Journal, r *Recovered) error {
	byLog := journalfile.ByLog(found.Frames)
	j.backlog.waiting = make(map[int64][]journalfile.Entry)
	if found.Closed || j.config.Borrowed && len(found.Frames) == 0 {
		return nil
	}
	if n := len(found.Frames); n > 0 {
		if err := j.secure(found.Frames[n-1]); err != nil {
			return err
		}
	}
	// left has what each log that is where it joined has not taken.
	left := make(map[int64][]journalfile.Entry)
	s := search{volume: j.dir, id: j.volume, visit: func(name string, stored state.Stored) {
		r.Members = append(r.Members, name)
		dir, id := vfs.At(j.dir.Join(name)), stored.Membership.Incarnation
		rest, err := j.replayInto(dir, stored, byLog[id])
		if err != nil {
			r.Warnings = append(r.Warnings, fmt.Errorf("cannot replay the journal into %s before that is opened: %w", dir.Path, err))
		}
		if isOriginal(j.dir, dir, stored.Membership) {
			left[id] = rest
		}
	}}
	if err := s.below("", 0); err != nil {
		return err
	}
	j.mayHaveOthers, r.Warnings = s.incomplete, append(r.Warnings, s.warnings...)
	r.Members = append(r.Members, s.doubtful...) // so that closing the volume looks at them again
	ids, err := setAsideLogs(j.dir)
	ids = slices.AppendSeq(ids, maps.Keys(byLog))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		rest, seen := left[id]
		if !seen {
			rest = byLog[id]
			r.Warnings = append(r.Warnings, fmt.Errorf(
				"the journal has entries for a log that has been moved or removed, or that Kafka has opened; they are kept in %s", j.dir.Join(layout.SetAsideFile(id))))
		}
		if len(rest) > 0 {
			j.backlog.waiting[id] = rest
		}
	}
	return err
}

// replayInto returns those of the entries that a log still needs afterwards.
func (j *Journal) replayInto(dir vfs.Dir, stored state.Stored, entries []journalfile.Entry) ([]journalfile.Entry, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	earlier, err := j.backlog.entries(stored.Membership.Incarnation)
	if err != nil {
		return entries, err
	}
	all := slices.Concat(earlier, entries)
	if err := replayCursors(dir, all); err != nil {
		return entries, err
	}
	writes, _ := needed(all, &stored.Superblock)
	if slices.ContainsFunc(entries, func(e journalfile.Entry) bool { return isVoid(&e, &stored.Superblock) }) {
		if err := secureSuperblock(dir, stored); err != nil {
			return entries, err
		}
	}
	if err := j.replay(dir, stored, writes); err != nil {
		return entries, err
	}
	var decisions []journalfile.Entry
	for _, e := range entries {
		if e.Kind == journalfile.Commit && e.Truncations == stored.Truncations {
			decisions = append(decisions, e)
		}
	}
	return decisions, nil
}

// secure makes sure of the last frame, which may be in memory alone, before any log
// acts on it. Otherwise a power loss could take a decision that one log has carried out.
func (j *Journal) secure(last journalfile.Placed) error {
	f, data := &j.files[last.File], make([]byte, last.End-last.Position)
	if _, err := f.ReadAt(data, last.Position); err != nil {
		return err
	}
	if _, err := f.WriteAt(data, last.Position); err != nil && !vfs.IsFull(err) {
		return err
	}
	return f.Sync()
}

// begin empties the files. If it cannot, as on a full disk, the logs sync by themselves
// until it can, since only an open log can free space.
func (j *Journal) begin(r *Recovered) error {
	err := j.Checkpoint()
	j.checkpoints.Store(0)
	if err != nil && j.Err() == nil {
		r.Warnings = append(r.Warnings, fmt.Errorf("cannot yet empty the journal: %w", err))
	}
	return j.Err()
}

// ErrUnsecured says that a log's segments show all that its entries have, and that there is
// no room to write it again, as after a kill on a full disk that copies on write. The log
// may open, but needs the entries until it has done that itself.
var ErrUnsecured = errors.New("cannot make sure of what the journal has for the log")

// Admit readies a log for its recovery, and returns the transactions that this must
// commit. The caller has locked the log, whose superblock is stored.
func (j *Journal) Admit(dir vfs.Dir, stored state.Stored) (decided []int64, err error) {
	if stored.Membership.Volume != j.volume {
		return nil, Lost(dir)
	}
	entries, err := j.backlog.entries(stored.Membership.Incarnation)
	if err != nil {
		return nil, err
	}
	if err := replayCursors(dir, entries); err != nil {
		return nil, err
	}
	writes, decided := needed(entries, &stored.Superblock)
	err = j.replay(dir, stored, writes)
	if vfs.IsFull(err) && seemsReplayed(dir, writes) {
		err = fmt.Errorf("%w: %w", ErrUnsecured, err)
	}
	return decided, err
}

// Forget drops the entries that were kept for the log in dir, which had that membership
// and no longer needs them.
func (j *Journal) Forget(dir vfs.Dir, was state.Membership) error {
	if !isOriginal(j.dir, dir, was) {
		return nil
	}
	abandoned, err := j.backlog.forget(was.Incarnation)
	if abandoned { // so that the files may still have them
		_ = j.Write(leaving(was.Incarnation)) // or else a crash sets them aside again
	}
	return err
}

// Close lets go of the volume, whose logs must be closed. If they are all plain logs
// again, the next open need not look for any.
func (j *Journal) Close(allPlain bool) error {
	err := j.Checkpoint()
	j.checkpointing.Lock()
	defer j.checkpointing.Unlock()
	if allPlain = allPlain && !j.mayHaveOthers; allPlain {
		away, listErr := setAsideLogs(j.dir)
		allPlain = listErr == nil && len(away) == 0
	}
	for i := range j.files {
		if err == nil && allPlain {
			_, err = j.reuse(&j.files[i], true)
		}
		if err == nil {
			err = j.files[i].shrink(journalfile.HeaderSize)
		}
	}
	if vfs.IsFull(err) { // the files have all that is needed, and the next open goes on
		err = nil
	}
	return errors.Join(err, j.release())
}

func (j *Journal) release() (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopped.Store(&errClosed)
	for i := range j.files {
		if f := &j.files[i]; f.File != nil {
			err = errors.Join(err, f.Close())
		}
	}
	j.buffer, j.files = nil, [2]file{}
	return errors.Join(err, j.lock.Release())
}
