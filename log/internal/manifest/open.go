package manifest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// A recovery is the edit that makes a directory what the loader took it for. If a
// crash cut another edit short, the superblock has committed that already.
type recovery struct {
	*load.Result
	membership state.Membership
}

// Memberships are the one under which the journal has been replayed into a log, and the
// one that recovery is to store.
type Memberships struct{ Was, Becomes state.Membership }

// Open loads and recovers a locked directory, and shows it in v. Each step can be
// repeated, so a crash in the middle leaves the next open the same work or less. It
// takes the lock over, and returns what it has found for the other parts.
func Open(ctx context.Context, dir *load.Dir, lock *state.Lock, v *view.View, policy Policy, member Memberships, warner Warner) (m *Manifest, found *load.Result, err error) {
	status, err := dir.Status()
	if err == nil {
		err = policy.Check(&status.Superblock)
	}
	if err == nil && status.Membership != member.Was { // a first look at the superblock has failed
		err = fmt.Errorf("%w: %s may need the journal of its volume; try again", state.ErrLocked, dir.Path)
	}
	if err == nil {
		status.Announcement.AppendedAt = lock.LastAppend()
		found, err = dir.Load(ctx, status)
	}
	if err != nil {
		return nil, nil, errors.Join(err, lock.Release())
	}
	m = &Manifest{
		dir: dir, view: v, warner: warner, lock: lock, policy: policy, summaries: found.Summaries, unsealed: found.Unsealed,
		epochsHash: found.EpochsHash, looseSnapshot: found.LooseSnapshot(), starts: found.Names.Starts,
	}
	r := recovery{found, member.Becomes}
	err = r.begin(m)
	if err == nil {
		err = r.complete(m)
	}
	if err != nil {
		found.Abandon()
		return nil, nil, errors.Join(err, m.Close())
	}
	return m, found, nil
}

func (r recovery) begin(m *Manifest) (err error) {
	if len(r.Damage) > 0 {
		return r.Damage[0]
	}
	// A killed writer may not have synced the superblock by which files are about to go.
	if r.Owned {
		m.file, err = state.Open(m.dir.Dir, r.OnDisk)
	}
	if err == nil {
		_, err = m.Apply(r)
	}
	return err
}

func (r recovery) commit(m *Manifest, _ view.Snapshot) (view.Change, fileChange, error) {
	for i := range r.Torn {
		torn := &r.Torn[i]
		saved, err := SetAside(m.dir.Dir, torn.Path, torn.Position, torn.Length, layout.Torn)
		switch {
		case err == nil:
			torn.SavedTo = saved
		case vfs.IsFull(err): // only an open log can free space, and these bytes were never promised
			r.Warnings = append(r.Warnings, fmt.Errorf("no room to save a torn write: %w", err))
		default:
			return view.Change{}, fileChange{}, err
		}
	}
	if m.dir.TopicID != [16]byte{} && m.dir.TopicID != r.TopicID {
		r.TopicID = m.dir.TopicID
		if err := m.dir.Exchange(layout.TopicIDFile, checkpoint.FormatTopicID(r.TopicID)); err != nil {
			return view.Change{}, fileChange{}, err
		}
	}
	swapped := slices.DeleteFunc(r.Scanned(), func(s *segment.Segment) bool { return !strings.HasSuffix(s.Path(), layout.Swap) })
	// The sync also settles the names that an earlier attempt changed.
	return r.Change(m.dir.HighWatermark(&r.Status)), fileChange{remove: r.Leftovers(), rename: swapped}, m.SyncNames()
}

// complete makes the scanned batches durable, and saves what recovery has established.
func (r recovery) complete(m *Manifest) error {
	for _, s := range r.Scanned() {
		if r.Sealed[s.Base()] != nil {
			continue
		}
		// The superblock on disk may lag behind a summary, but never behind a failed sync.
		err := m.secure(s, r.OnDisk.Durable)
		if vfs.IsFull(err) && m.Err() == nil && r.Owned {
			if !m.insecure.Swap(true) {
				m.insecureFrom = s.Base()
			}
			err = m.secure(s, math.MaxInt64)
		}
		if err != nil {
			return err
		}
	}
	for _, rolled := range r.Unsealed {
		// A snapshot that is there knows more than a replay of compacted batches.
		if producers, damage, err := replay.ReadSnapshot(m.dir.Dir, rolled.Next); err != nil {
			return err
		} else if producers != nil && damage == nil {
			rolled.Snapshot, rolled.Windows = nil, nil
		}
	}
	r.updateSuperblock(m)
	if err := steps.InOrder(m.SyncNames, func() error { return r.saveSuperblock(m) }); err != nil {
		return err
	}
	m.view.Install(view.Change{Stored: &r.Superblock})
	m.view.SetDurable(r.Durable)
	return nil
}

func (r recovery) updateSuperblock(m *Manifest) {
	s := &r.Superblock
	s.HighWatermark = min(m.dir.HighWatermark(&r.Status), max(r.End, s.LogStart))
	switch {
	case m.dir.Replicated && r.Owned: // the appender changes it, once no local transaction is open
	case m.dir.Replicated:
		s.Mode = state.Replicated
	case m.dir.Standalone || s.Mode == state.Held && s.HighWatermark >= r.End:
		s.Mode = state.Standalone
	}
	if s.Durable > r.End || !m.insecure.Load() {
		s.Durable = r.End
	}
	s.GapsBelow, s.EpochHashes = min(s.GapsBelow, r.End), [2]int64{r.EpochsHash, r.EpochsHash}
	s.Membership = r.membership
	s.EndChange()
	if !r.Owned {
		s.ID, s.Epoch = rand.Int64(), 0
	}
	s.Epoch = max(s.Epoch, int64(r.MaxEpoch))
}

func (r recovery) saveSuperblock(m *Manifest) error {
	if !r.Owned {
		stored, err := state.Create(m.dir.Dir, r.Superblock)
		if err != nil {
			return err
		}
		if m.file, err = state.Open(m.dir.Dir, stored); err != nil {
			return err
		}
	}
	m.file.Defer(func(s *state.Superblock) { *s = r.Superblock })
	if r.Owned && r.Mode == r.OnDisk.Mode { // then it can wait, since only an open log can free space
		return m.IfRoom(m.Save())
	}
	return m.Save()
}

// Secure finishes recovery's rewriting, if a full disk has put that off. The durable
// offset must not rise before.
func (m *Manifest) Secure() error {
	if !m.insecure.Load() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.secureLocked()
}

func (m *Manifest) secureLocked() error {
	if !m.insecure.Load() {
		return nil
	}
	now := m.view.Current()
	for _, s := range now.Between(m.insecureFrom, math.MaxInt64) {
		if err := m.secure(s, now.Synced); err != nil {
			return err
		}
	}
	m.insecure.Store(false)
	return nil
}

// secure cuts a file to its batches, and makes those from an offset on durable.
func (m *Manifest) secure(s *segment.Segment, from int64) error {
	summary, _ := s.Summary()
	file, err := m.dir.FS.Open(s.Path(), vfs.Write)
	if err != nil {
		return err
	}
	defer file.Close()
	if summary.End > from && summary.Size > 0 {
		if err := s.Read(context.Background(), func(c *segment.Cursor) error { return rewrite(file, c, from) }); err != nil {
			return err
		}
	}
	return steps.InOrder(
		func() error { return file.Truncate(summary.Size) },
		func() error { return m.Fail(file.Sync()) },
		func() error { return m.dir.FS.SetModTime(s.Path(), time.UnixMilli(summary.ModTime)) },
	)
}

// rewrite writes the batches from offset on over themselves. After a failed sync
// their pages look clean without being on the disk, and no sync would write them.
func rewrite(file vfs.File, c *segment.Cursor, offset int64) error {
	if err := c.SeekOffset(offset); err != nil {
		return err
	}
	w := bufio.NewWriterSize(io.NewOffsetWriter(file, c.Position()), 1<<20)
	for {
		b, err := c.Next()
		if b == nil {
			return cmp.Or(err, w.Flush())
		}
		_, _ = w.Write(b) // Flush has the error
	}
}

// SetAside copies a part of a segment's file to a new file, and returns its path.
func SetAside(dir vfs.Dir, path string, position, length int64, kind string) (string, error) {
	source, err := dir.FS.Open(path, vfs.Read)
	if err != nil {
		return "", err
	}
	defer source.Close()
	base, _, _ := layout.Parse(filepath.Base(path))
	for n := 0; ; n++ {
		name := layout.Name(base, fmt.Sprintf("-%d-%d%s", position, n, kind))
		if taken, err := dir.Has(name); err != nil {
			return "", err
		} else if !taken {
			return dir.Join(name), dir.WriteWith(name, func(w io.Writer) error {
				_, err := vfs.CopyTo(w, source, position, length)
				return err
			})
		}
	}
}
