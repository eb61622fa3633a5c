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
	Superblock
	// DamagedSlot is the position of a slot that failed its checksum, or -1.
	DamagedSlot int64

	sequence uint64
	slot     int64 // the one that the superblock came from
}

// Read returns the newest intact superblock in a directory.
func Read(dir vfs.Dir) (Stored, error) {
	data, err := dir.ReadFile(layout.StateFile)
	if vfs.IgnoreMissing(err) != nil {
		return Stored{}, err
	}
	stored, err := Parse(data)
	if errors.Is(err, ErrNewer) {
		err = fmt.Errorf("%s: %w", dir.Join(layout.StateFile), err)
	}
	return stored, err
}

// ReadOwned is Read for a directory that Strake wrote last. Any other has no state.
func ReadOwned(dir vfs.Dir) (stored Stored, owned bool, err error) {
	if owned, err = dir.Has(layout.OwnerFile); !owned {
		return Stored{}, false, err
	}
	stored, err = Read(dir)
	return stored, true, err
}

// Parse returns the newest intact superblock in the bytes of a state file.
func Parse(data []byte) (Stored, error) {
	newest := Stored{DamagedSlot: -1, slot: -1}
	for slot := range int64(2) {
		sequence, superblock, err := parseSlot(data[min(slot*slotSize, int64(len(data))):])
		switch {
		case errors.Is(err, ErrLost):
			newest.DamagedSlot = slot * slotSize
		case err != nil:
			return Stored{}, err
		case newest.slot < 0 || sequence > newest.sequence:
			newest.Superblock, newest.sequence, newest.slot = superblock, sequence, slot
		}
	}
	if newest.slot < 0 {
		return Stored{}, ErrLost
	}
	return newest, nil
}

// A File is an open state file. It is safe for concurrent use.
//
// One of its two slots, the anchor, is known to be on the disk. Writes go to the
// other, so however they are torn, the last superblock that was saved survives.
type File struct {
	// unsaved says that the disk may have another superblock than current, in a way
	// that matters. It changes under mu.
	unsaved atomic.Bool

	mu       sync.Mutex // guards all below, and is held over writes and syncs
	dir      vfs.Dir
	file     vfs.File // nil while parked
	current  Superblock
	saved    Superblock // what the anchor holds
	sequence uint64
	anchor   int64
	anchored bool // this process has written and synced the anchor
	buffer   []byte
	err      error // of a failed sync, after which nothing is known to be on the disk
}

// Create durably replaces the state file, and then marks the directory as
// Strake's.
func Create(dir vfs.Dir, superblock Superblock) (Stored, error) {
	data := make([]byte, 2*slotSize)
	slot := appendSlot(nil, 0, &superblock)
	copy(data, slot)
	copy(data[slotSize:], slot)
	if err := dir.Replace(layout.StateFile, data); err != nil {
		return Stored{}, err
	}
	owner, err := dir.Open(layout.OwnerFile, vfs.WriteOrMake)
	if err != nil {
		return Stored{}, err
	}
	return Stored{Superblock: superblock}, errors.Join(owner.Close(), dir.Sync())
}

// Open opens the state file from which stored was read, and syncs it. It needs no
// room on the disk.
func Open(dir vfs.Dir, stored Stored) (*File, error) {
	file, err := dir.Open(layout.StateFile, vfs.Write)
	if err != nil {
		return nil, err
	}
	f := &File{dir: dir, file: file, current: stored.Superblock, saved: stored.Superblock, sequence: stored.sequence, anchor: stored.slot}
	err = f.secureAnchor()
	if f.err == nil && vfs.IsFull(err) {
		err = file.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

// secureAnchor makes sure of the slot that was read, which may have come from the
// page cache alone. Writing the same bytes again does that without risking the other.
func (f *File) secureAnchor() error {
	if f.err != nil || f.anchored {
		return f.err
	}
	if err := f.write(f.anchor, &f.saved); err != nil {
		return err
	}
	f.err = f.file.Sync()
	f.anchored = f.err == nil
	return f.err
}

// Superblocks returns the present superblock, and the last that was saved.
func (f *File) Superblocks() (current, saved Superblock) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current, f.saved
}

// Note changes the superblock so that it survives the process, but perhaps not a
// power loss. If the write fails, a later Note or Save carries the change.
func (f *File) Note(change func(*Superblock)) error {
	f.mu.Lock()
	return f.noteAndUnlock(change)
}

// TryNote is Note, unless that would wait for another write or for a sync.
func (f *File) TryNote(change func(*Superblock)) (noted bool, err error) {
	if !f.mu.TryLock() {
		return false, nil
	}
	return true, f.noteAndUnlock(change)
}

func (f *File) noteAndUnlock(change func(*Superblock)) error {
	defer f.mu.Unlock()
	if f.file == nil {
		defer f.parkLocked()
	}
	return f.noteLocked(change)
}

func (f *File) noteLocked(change func(*Superblock)) error {
	change(&f.current)
	if err := f.wakeLocked(); err != nil {
		return err
	}
	if err := f.secureAnchor(); err != nil {
		return err
	}
	f.sequence++
	return f.write(1-f.anchor, &f.current)
}

// Save changes the superblock durably. After a failure it is as before, though a
// crash may find either until a Save has succeeded. Only a failed sync is final.
func (f *File) Save(change func(*Superblock)) (final bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		defer f.parkLocked()
	}
	before := f.current
	err = f.noteLocked(change)
	if err == nil {
		f.err = f.file.Sync()
		err = f.err
	}
	f.unsaved.Store(err != nil)
	if err != nil {
		f.current = before
		return f.err != nil, err
	}
	// The copy only keeps damage to the new anchor from bringing an older
	// superblock back, so it may fail.
	f.anchor, f.saved = 1-f.anchor, f.current
	_ = f.write(1-f.anchor, &f.current)
	return false, nil
}

// Defer changes the superblock in memory, and leaves it unsaved.
func (f *File) Defer(change func(*Superblock)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.current)
	f.unsaved.Store(true)
}

// Unsaved reports whether a Save must succeed before the log takes another record.
func (f *File) Unsaved() bool { return f.unsaved.Load() }

func (f *File) write(slot int64, superblock *Superblock) error {
	f.buffer = appendSlot(f.buffer, f.sequence, superblock)
	_, err := f.file.WriteAt(f.buffer, slot*slotSize)
	return err
}

// Park gives up the descriptor. Until Wake, each write opens the file for itself.
func (f *File) Park() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.parkLocked()
}

func (f *File) parkLocked() {
	if f.file != nil {
		_ = f.file.Close() // all that must last has been synced
	}
	f.file, f.buffer = nil, nil
}

// Wake undoes Park.
func (f *File) Wake() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wakeLocked()
}

func (f *File) wakeLocked() (err error) {
	if f.file != nil || f.err != nil {
		return f.err
	}
	f.file, err = f.dir.Open(layout.StateFile, vfs.Write)
	return err
}

// Close closes the file, and syncs nothing.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = fs.ErrClosed
	file := f.file
	f.file = nil
	return closeAll(file)
}
