// Package manifest owns what is stored about a writable log: its superblock, and
// all files but the batches of its open segments. [Manifest.Apply] is the only way
// to change the set of segments.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
)

var (
	// ErrFailed is described in package log.
	ErrFailed = errors.New("log has failed and must be reopened")
	// ErrOvertaken means that the log has changed under whoever planned an edit, who
	// may plan it afresh.
	ErrOvertaken = errors.New("the log has changed meanwhile")
	// ErrInUse means that a segment's file cannot be cut, since someone may need its bytes.
	ErrInUse = errors.New("the segment is in use")
)

// A Warner is told of what a log can do without.
type Warner interface {
	Warn(message string, err error)
}

// A Manifest is safe for concurrent use. An append waits for its lock only to change
// the mode, to save epochs before a gap, or to catch up after a shortage.
type Manifest struct {
	dir    *load.Dir
	view   *view.View
	warner Warner
	lock   *state.Lock
	file   *state.File
	// stopped holds the reason why the log takes no more writes.
	stopped atomic.Pointer[error]
	// behind says that unfinished or starts is not empty, and insecure that
	// insecureFrom is set. Both change under mu.
	behind, insecure atomic.Bool

	mu         sync.Mutex // guards all below, and is held over changes to the files
	unfinished fileChange // must be done before the files change again
	policy     Policy
	summaries  *state.Summaries
	unsealed   []*replay.Rolled // durable, but without index files
	// epochsHash is that of the epoch checkpoint as it stands, or 0 if there is none.
	// epochsUnsynced says that its name is not durable yet.
	epochsHash     int64
	epochsUnsynced bool
	looseSnapshot  int64    // the offset of one that is at no segment's base, or -1
	starts         []string // the files that stand for a log start which the superblock may lack
	insecureFrom   int64    // the first segment that recovery had no room to write again
}

// Err returns why the log takes no more writes, or nil.
func (m *Manifest) Err() error {
	if err := m.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// Fail stops all writing, if cause is not nil. That is for when what is on the disk
// is no longer known, as after a failed sync, so that only recovery can find out.
func (m *Manifest) Fail(cause error) error {
	if cause == nil {
		return nil
	}
	m.stopped.CompareAndSwap(nil, new(fmt.Errorf("%w: %w", ErrFailed, cause)))
	return m.Err()
}

// IfRoom drops the error of a full disk, for work that can wait for room.
func (m *Manifest) IfRoom(err error) error {
	if vfs.IsFull(err) {
		return m.Err()
	}
	return err
}

// SyncNames makes the directory's names durable.
func (m *Manifest) SyncNames() error {
	err := m.dir.Sync()
	if vfs.IsUnopened(err) {
		return err
	}
	return m.Fail(err)
}

// Announce tells readers in other processes how far the log has come.
func (m *Manifest) Announce(a state.Announcement) { m.lock.Announce(a) }

// Superblock returns the present superblock.
func (m *Manifest) Superblock() state.Superblock {
	current, _ := m.file.Superblocks()
	return current
}

// note changes fields that may lag, so a failure loses nothing.
func (m *Manifest) note(change func(*state.Superblock)) {
	m.warnOfNote(m.file.Note(change))
}

func (m *Manifest) warnOfNote(err error) {
	if err != nil {
		m.warner.Warn("cannot update the log's state", err)
	}
}

func (m *Manifest) save(change func(*state.Superblock)) error {
	if err := m.Err(); err != nil {
		return err
	}
	final, err := m.file.Save(change)
	if final {
		return m.Fail(err)
	}
	return err
}

// saveAndShow is save for fields that readers see. It needs the lock.
func (m *Manifest) saveAndShow(change func(*state.Superblock)) error {
	err := m.save(change)
	if err == nil {
		m.view.Install(view.Change{Stored: new(m.Superblock())})
	}
	return err
}

// NoteDurable records an offset that has been synced.
func (m *Manifest) NoteDurable(offset int64) {
	m.note(func(s *state.Superblock) { s.Durable = offset })
	m.view.SetDurable(offset)
}

// NoteHighWatermark records the view's, though durably only with the next Save. No
// truncation may be under way.
func (m *Manifest) NoteHighWatermark() {
	if now := m.view.Current(); now.Replicated && m.Err() == nil && now.HighWatermark > m.Superblock().HighWatermark {
		m.note(m.takeHighWatermark)
	}
}

// TryNoteHighWatermark reports false where NoteHighWatermark would wait for a sync.
func (m *Manifest) TryNoteHighWatermark() bool {
	noted, err := m.file.TryNote(m.takeHighWatermark)
	m.warnOfNote(err)
	return noted
}

func (m *Manifest) takeHighWatermark(s *state.Superblock) {
	s.HighWatermark = m.view.Current().HighWatermark
}

// NoteEpoch records a leader epoch. That must come before its batches are synced.
func (m *Manifest) NoteEpoch(epoch int32) {
	m.note(func(s *state.Superblock) { s.Epoch = int64(epoch) })
}

// Save makes all that has been noted durable.
func (m *Manifest) Save() error { return m.save(func(*state.Superblock) {}) }

// SaveMembership records the log's place in a volume, or with the zero value that it has none.
func (m *Manifest) SaveMembership(membership state.Membership) error {
	return m.save(func(s *state.Superblock) { s.Membership = membership })
}

// SaveGap records where offsets go on after a gap. Recovery takes any other gap
// for a torn write.
func (m *Manifest) SaveGap(next int64) error {
	return m.save(func(s *state.Superblock) { s.GapsBelow = max(s.GapsBelow, next) })
}

// SaveMode changes what moves the high watermark.
func (m *Manifest) SaveMode(mode state.Mode, highWatermark int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.saveAndShow(func(s *state.Superblock) { s.Mode, s.HighWatermark = mode, highWatermark })
}

// SaveCompacted records that keys are unique below end, unless the log has been
// truncated since.
func (m *Manifest) SaveCompacted(since *view.Truncation, end, nextHorizon int64) error {
	return m.saveUnlessTruncated(since, m.pruneSummaries, func(s *state.Superblock) {
		s.CleanedEnd, s.NextHorizon = max(s.CleanedEnd, end), nextHorizon
	})
}

// SaveTiered records that the segments below end have copies, unless the log has
// been truncated since.
func (m *Manifest) SaveTiered(since *view.Truncation, end int64) error {
	return m.saveUnlessTruncated(since, m.SyncNames, func(s *state.Superblock) { s.TieredEnd = end })
}

func (m *Manifest) saveUnlessTruncated(since *view.Truncation, first func() error, change func(*state.Superblock)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !since.IsLast() {
		return ErrOvertaken
	}
	return steps.InOrder(m.finishLocked, first, func() error { return m.saveAndShow(change) })
}

// A Policy is the part of the options that a manifest goes by.
type Policy struct {
	Compacted           bool
	StoreURL, StoreName string
	ProducerExpiry      time.Duration
}

// Check refuses a policy that would strand the copies of a tiered log.
func (p Policy) Check(s *state.Superblock) error {
	switch {
	case s.StoreURL == "":
	case p.StoreURL != "" && p.StoreURL != s.StoreURL || p.StoreName != "" && p.StoreName != s.StoreName:
		return fmt.Errorf("%w: the log is already tiered to folder %s of %s", load.ErrInvalidOptions, s.StoreName, s.StoreURL)
	case p.Compacted:
		return fmt.Errorf("%w: the log is tiered to %s, and so cannot be compacted", load.ErrInvalidOptions, s.StoreURL)
	}
	return nil
}

// SetPolicy refuses one that does not agree with the log's store.
func (m *Manifest) SetPolicy(p Policy) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := p.Check(new(m.Superblock()))
	if err == nil {
		m.policy = p
	}
	return err
}

// SaveClaim records a claim. Unless url is empty, the claim has won that folder,
// which is refused if the policy has turned against it meanwhile.
func (m *Manifest) SaveClaim(claim state.Claim, url, name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.policy.Check(&state.Superblock{StoreURL: url, StoreName: name}) != nil {
		return ErrOvertaken
	}
	return m.saveAndShow(func(s *state.Superblock) {
		s.Claim, s.StoreURL, s.StoreName = claim, cmp.Or(url, s.StoreURL), cmp.Or(name, s.StoreName)
	})
}

// Park lets go of the lock and the descriptors, in a log that its volume guards. Like
// Wake and Announce, it must be called from behind the appender's door.
func (m *Manifest) Park() {
	m.file.Park()
	_ = m.lock.Release() // nothing in it is meant to last
}

// Wake undoes Park. After an error the caller must Park again.
func (m *Manifest) Wake() error {
	return steps.InOrder(func() error { return m.lock.Retake(m.dir.Dir) }, m.checkUntouched, m.file.Wake)
}

// checkUntouched fails a log that another writer has had, by a path that does not lead
// through the volume. The journal would no longer be replayed into it.
func (m *Manifest) checkUntouched() error {
	stored, _, err := state.ReadOwned(m.dir.Dir)
	if err == nil && stored.Membership.Volume != m.Superblock().Membership.Volume {
		return m.Fail(fmt.Errorf("another program has written or removed %s while it was parked", m.dir.Path))
	}
	return err
}

// Stop saves the superblock, as that of a plain log if leavesVolume, and refuses all
// later writes.
func (m *Manifest) Stop(leavesVolume bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.stopped.Store(&view.ErrClosed)
	if m.summaries.Len() > len(m.view.Current().Local()) {
		if err := steps.InOrder(m.Err, m.pruneSummaries); err != nil {
			return err
		}
	}
	save := m.Save
	if leavesVolume {
		save = func() error { return m.SaveMembership(state.Membership{}) }
	}
	err := steps.InOrder(m.Err, m.SyncNames, save)
	// Of what may lag in the superblock, only the high watermark is promised to last.
	if current, saved := m.file.Superblocks(); current.Mode != state.Replicated || current.HighWatermark == saved.HighWatermark {
		return m.IfRoom(err)
	}
	return err
}

// Close lets go of the directory, and leaves what is unfinished to recovery. The
// log must have stopped.
func (m *Manifest) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unfinished.closeOutput()
	if m.file != nil {
		err = m.file.Close()
	}
	return errors.Join(err, m.lock.Release())
}
