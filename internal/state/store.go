package state

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// Stored is what a state file holds.
type Stored struct {
	Facts
	// DamagedSlot is the position of a slot that failed its checksum, or -1.
	DamagedSlot int64

	sequence uint64
	slot     int64 // the one that the facts came from
}

// Read returns the newest intact facts in a directory.
func Read(dir vfs.Dir) (Stored, error) {
	data, err := dir.ReadFile(layout.StateFile)
	if errors.Is(err, fs.ErrNotExist) {
		return Stored{}, ErrLost
	}
	if err != nil {
		return Stored{}, err
	}
	stored, err := Parse(data)
	if errors.Is(err, ErrNewer) {
		err = fmt.Errorf("%s: %w", dir.Join(layout.StateFile), err)
	}
	return stored, err
}

// Parse returns the newest intact facts in the bytes of a state file.
func Parse(data []byte) (Stored, error) {
	newest := Stored{DamagedSlot: -1, slot: -1}
	for slot := range int64(2) {
		sequence, facts, err := parseSlot(data[min(slot*slotSize, int64(len(data))):])
		switch {
		case errors.Is(err, ErrLost):
			newest.DamagedSlot = slot * slotSize
		case err != nil:
			return Stored{}, err
		case newest.slot < 0 || sequence > newest.sequence:
			newest.Facts, newest.sequence, newest.slot = facts, sequence, slot
		}
	}
	if newest.slot < 0 {
		return Stored{}, ErrLost
	}
	return newest, nil
}

// A Store changes the facts of a log. It is safe for concurrent use.
//
// One of the file's two slots, the anchor, is known to be on the disk. Writes
// go to the other, so however they are torn, the last saved facts survive.
type Store struct {
	mu       sync.Mutex
	file     vfs.File
	facts    Facts
	sequence uint64
	anchor   int64
	buffer   []byte
	// anchored says that the anchor has been written and synced by this process.
	anchored bool
	// saved is what the anchor holds.
	saved Facts
	// owing says that the disk may have other facts than those of the last Save that
	// succeeded, or lacks those of an Owe.
	owing atomic.Bool
	err   error // of a failed sync, after which nothing is known to be on the disk
}

// Create durably replaces the state file, and then marks the directory as
// Strake's.
func Create(dir vfs.Dir, facts Facts) (Stored, error) {
	data := make([]byte, 2*slotSize)
	slot := appendSlot(nil, 0, &facts)
	copy(data, slot)
	copy(data[slotSize:], slot)
	if err := dir.Replace(layout.StateFile, data); err != nil {
		return Stored{}, err
	}
	owner, err := dir.Open(layout.OwnerFile, vfs.WriteOrMake)
	if err != nil {
		return Stored{}, err
	}
	return Stored{Facts: facts}, errors.Join(owner.Close(), dir.Sync())
}

// Open opens the state file from which stored was read, and syncs it. On a disk
// with no room for an overwrite it leaves the store owing.
func Open(dir vfs.Dir, stored Stored) (*Store, error) {
	file, err := dir.Open(layout.StateFile, vfs.Write)
	if err != nil {
		return nil, err
	}
	s := &Store{file: file, facts: stored.Facts, saved: stored.Facts, sequence: stored.sequence, anchor: stored.slot}
	err = s.dropAnchor()
	if s.err == nil && vfs.IsFull(err) {
		s.owing.Store(true)
		err = file.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

// dropAnchor makes sure of the slot that was read, which may have come from the
// page cache alone. Writing the same bytes again does that without risking the other.
func (s *Store) dropAnchor() error {
	if s.err != nil || s.anchored {
		return s.err
	}
	if err := s.write(s.anchor, &s.saved); err != nil {
		return err
	}
	s.err = s.file.Sync()
	s.anchored = s.err == nil
	return s.err
}

// Facts returns the present facts.
func (s *Store) Facts() Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts
}

// Note changes the facts so that they survive the process, but perhaps not a
// power loss. If it fails, a later Note or Save carries the change.
func (s *Store) Note(change func(*Facts)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.note(change)
}

func (s *Store) note(change func(*Facts)) error {
	change(&s.facts)
	if err := s.dropAnchor(); err != nil {
		return err
	}
	s.sequence++
	return s.write(1-s.anchor, &s.facts)
}

// Save changes the facts durably. After a failure they are as before, but a crash
// may find either, so the store is owing. Only a failed sync is final: see Err.
func (s *Store) Save(change func(*Facts)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.facts
	err := s.note(change)
	if err == nil {
		s.err = s.file.Sync()
		err = s.err
	}
	s.owing.Store(err != nil)
	if err != nil {
		s.facts = before
		return err
	}
	// The copy only keeps damage to the new anchor from bringing older facts back,
	// so it may fail.
	s.anchor, s.saved = 1-s.anchor, s.facts
	_ = s.write(1-s.anchor, &s.facts)
	return nil
}

// Owe changes the facts in memory, and leaves the store owing.
func (s *Store) Owe(change func(*Facts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.facts)
	s.owing.Store(true)
}

// Owing reports whether a Save must succeed before the log takes another record.
func (s *Store) Owing() bool { return s.owing.Load() }

// Saved returns the facts that are known to be on the disk.
func (s *Store) Saved() Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saved
}

// Err returns the error of a failed sync, if there has been one.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *Store) write(slot int64, facts *Facts) error {
	s.buffer = appendSlot(s.buffer, s.sequence, facts)
	_, err := s.file.WriteAt(s.buffer, slot*slotSize)
	return err
}

// Close closes the file, and syncs nothing.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = fs.ErrClosed
	return s.file.Close()
}
