package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// A file of cursors has a pair of slots for each. A slot begins as the superblock's does,
// and fills a sector, so that writing one puts no other at risk. A block has the first slots of a
// group of pairs and the next block their second ones, so that losing a block loses no cursor.
const (
	cursorVersion = 1
	// CursorSlotSize is half a pair.
	CursorSlotSize = 512
	// CursorGroup is how many pairs the file grows by.
	CursorGroup = 8
	groupSize   = 2 * CursorGroup * CursorSlotSize
	// MaxCursorName is the most bytes in a name.
	MaxCursorName = 255
	// DeletedCursor is the position of one that has been deleted.
	DeletedCursor = -1
)

// A Cursor is one state of a named position.
type Cursor struct {
	Name string
	CursorFields
}

// CursorFields are in their stored order.
type CursorFields struct {
	Position int64
	// Turn rises with each change that a consumer makes, and so orders the states that two
	// files have of one cursor.
	Turn  int64
	Stamp Stamp
	// InUse says that the log's writer has acknowledged through it since it opened the log.
	InUse bool
}

// A CursorPair is what the two slots of a cursor hold. Its name is empty if it is unused.
type CursorPair struct {
	Cursor
	// Sequence is that of the newer slot, and Slot which of the two that is.
	Sequence uint64
	Slot     int64
	// Flawed says that a slot fails its checksum, and Lost that both do.
	Flawed, Lost bool
}

// AppendCursorSlot adds a slot, without the padding that follows it.
func AppendCursorSlot(data []byte, sequence uint64, c *Cursor) []byte {
	start := len(data)
	data = append(data, make([]byte, fieldsAt)...)
	data, _ = binary.Append(data, be, &c.CursorFields) // it cannot fail
	data = append(data, c.Name...)
	slot := data[start:]
	be.PutUint16(slot[lengthAt:], uint16(len(slot)))
	be.PutUint16(slot[versionAt:], cursorVersion)
	be.PutUint64(slot[sequenceAt:], sequence)
	be.PutUint64(slot, xxhash.Sum64(slot[lengthAt:]))
	return data
}

func parseCursorSlot(slot []byte) (sequence uint64, c Cursor, err error) {
	sequence, _, fields, err := openSlot(slot, cursorVersion)
	if err != nil {
		return 0, c, err
	}
	n, err := binary.Decode(fields, be, &c.CursorFields)
	c.Name = string(fields[n:])
	if err != nil || c.Name == "" || len(c.Name) > MaxCursorName || c.Position < DeletedCursor || c.Stamp.Truncations < 0 {
		return 0, Cursor{}, ErrLost
	}
	return sequence, c, nil
}

// ParseCursors returns the pairs in the bytes of a file. Its only error is [ErrNewer].
func ParseCursors(data []byte) (pairs []CursorPair, err error) {
	size := int64(len(data))
	slotAt := func(position int64) []byte { return data[min(position, size):min(position+CursorSlotSize, size)] }
	for n := range (len(data) + groupSize - 1) / groupSize * CursorGroup {
		var pair CursorPair
		slots := [...][]byte{slotAt(CursorSlotAt(n, 0)), slotAt(CursorSlotAt(n, 1))}
		// The second slot is first written once the first is on the disk. A few stray bits in one
		// that never was are no cursor.
		const strayBytes = 4
		wasMade := len(slots[1])-bytes.Count(slots[1], []byte{0}) > strayBytes
		for i, slot := range slots {
			sequence, c, err := parseCursorSlot(slot)
			switch {
			case errors.Is(err, ErrLost):
				pair.Flawed = wasMade
			case err != nil:
				return nil, err
			case pair.Name == "" || sequence > pair.Sequence:
				pair.Cursor, pair.Sequence, pair.Slot = c, sequence, int64(i)
			}
		}
		pair.Lost = wasMade && pair.Name == ""
		pairs = append(pairs, pair)
	}
	// A group that a full disk has cut short has no room for a cursor.
	if whole := len(data) / groupSize * CursorGroup; !slices.ContainsFunc(pairs[whole:], func(p CursorPair) bool { return p != CursorPair{} }) {
		pairs = pairs[:whole]
	}
	return pairs, nil
}

// ReadCursors returns the pairs in a file, which may be missing.
func ReadCursors(dir vfs.Dir, name string) (pairs []CursorPair, err error) {
	// Another process may be writing the slot that is read.
	for range 3 {
		data, err := dir.ReadFile(name)
		if err != nil {
			return nil, vfs.IgnoreMissing(err)
		}
		if pairs, err = ParseCursors(data); err != nil {
			return nil, fmt.Errorf("%s: %w", dir.Join(name), err)
		}
		if !slices.ContainsFunc(pairs, func(p CursorPair) bool { return p.Flawed }) {
			break
		}
	}
	return pairs, nil
}

// ReplayCursors makes slots of the writer's file durable, which a volume's journal has
// kept by their positions. Where the file has something newer, it makes that durable instead.
func ReplayCursors(dir vfs.Dir, slots map[int64][]byte) (err error) {
	if len(slots) == 0 {
		return nil
	}
	pairs, err := ReadCursors(dir, layout.CursorsFile)
	if len(pairs) == 0 {
		return err
	}
	file, err := dir.Open(layout.CursorsFile, vfs.Write)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for i, pair := range pairs {
		slot, position := AppendCursorSlot(nil, pair.Sequence, &pair.Cursor), CursorSlotAt(i, pair.Slot)
		newest, journaled := pair.Sequence, false
		for _, at := range [...]int64{CursorSlotAt(i, 0), CursorSlotAt(i, 1)} {
			sequence, _, err := parseCursorSlot(slots[at])
			journaled = journaled || err == nil
			if err == nil && sequence >= newest {
				slot, position, newest = slots[at], at, sequence
			}
		}
		if !journaled {
			continue
		}
		// What the file shows may be in memory alone, so it is written again if there is room.
		if _, err := file.WriteAt(slot, position); err != nil && (newest > pair.Sequence || !vfs.IsFull(err)) {
			return err
		}
	}
	return file.Sync()
}

// PatchCursors does to the bytes of the writer's file what [ReplayCursors] would, and reports
// whether that has changed them.
func PatchCursors(data []byte, slots map[int64][]byte) (patched bool) {
	pairs, _ := ParseCursors(data) // whoever reads the file meets the error
	for i, pair := range pairs {
		for _, position := range [...]int64{CursorSlotAt(i, 0), CursorSlotAt(i, 1)} {
			sequence, _, err := parseCursorSlot(slots[position])
			if err == nil && sequence > pair.Sequence && position < int64(len(data)) {
				copy(data[position:], slots[position])
				patched = true
			}
		}
	}
	return patched
}

// CursorSlotAt returns the position of a slot in its file.
func CursorSlotAt(pair int, slot int64) int64 {
	return int64(pair/CursorGroup)*groupSize + (slot*CursorGroup+int64(pair%CursorGroup))*CursorSlotSize
}

// CursorsSize returns the size of a file with room for so many pairs.
func CursorsSize(pairs int) int64 { return int64(pairs+CursorGroup-1) / CursorGroup * groupSize }
