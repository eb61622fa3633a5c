package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A window file is an xxhash of the rest, a version, an xxhash of the snapshot
// that it adds to, and then each producer's recent batches, oldest first.
//
// An entry with the complement of a producer's id has only a timestamp: that of
// the producer's last append. No producer has such an id, so a reader that does not
// know these entries skips them.
const (
	windowVersion    = 1
	windowVersionAt  = 8
	windowSnapshotAt = 10
	windowHeaderSize = 18
	windowEntrySize  = 32

	// usualDelay is how many milliseconds a batch may be older than its append before
	// that is worth storing.
	usualDelay = 1000
)

// AppendWindows appends to dst what the snapshot of s has no room for: all the
// batches whose retry would be recognised, and when old ones were appended. The format is Strake's own. It
// appends nothing if the snapshot says it all.
func (s *State) AppendWindows(dst, snapshot []byte) []byte {
	be, start := binary.BigEndian, len(dst)
	dst = be.AppendUint64(dst, 0)
	dst = be.AppendUint16(dst, windowVersion)
	dst = be.AppendUint64(dst, xxhash.Sum64(snapshot))
	for _, e := range s.producers.sorted() {
		if e.appendedAt != 0 && e.appendedAt-usualDelay > e.lastTimestamp {
			dst = be.AppendUint64(dst, uint64(^e.id))
			dst = be.AppendUint64(dst, 0)
			dst = be.AppendUint64(dst, uint64(e.appendedAt))
			dst = be.AppendUint64(dst, 0)
		}
		if e.filled == 0 || e.filled == 1 && e.recent(0).timestamp == e.lastTimestamp {
			continue
		}
		for age := e.filled; age > 0; age-- {
			w := e.recent(age - 1)
			dst = be.AppendUint64(dst, uint64(e.id))
			dst = be.AppendUint64(dst, uint64(w.lastOffset))
			dst = be.AppendUint64(dst, uint64(w.timestamp))
			dst = be.AppendUint32(dst, uint32(w.lastSequence))
			dst = be.AppendUint32(dst, uint32(w.offsetDelta))
		}
	}
	if len(dst) == start+windowHeaderSize {
		return dst[:start]
	}
	be.PutUint64(dst[start:], xxhash.Sum64(dst[start+windowVersionAt:]))
	return dst
}

// LoadWindows adds what [State.AppendWindows] wrote to a state that has just
// been parsed from snapshot. On an error it changes nothing: that is
// [errors.ErrUnsupported] for a later format, and otherwise [ErrCorruptSnapshot].
func (s *State) LoadWindows(data, snapshot []byte) error {
	be := binary.BigEndian
	if len(data) < windowHeaderSize || be.Uint64(data) != xxhash.Sum64(data[windowVersionAt:]) {
		return fmt.Errorf("%w: the recent batches fail their checksum", ErrCorruptSnapshot)
	}
	if version := be.Uint16(data[windowVersionAt:]); version != windowVersion {
		return fmt.Errorf("%w: recent batches in format version %d", errors.ErrUnsupported, version)
	}
	entries := data[windowHeaderSize:]
	if be.Uint64(data[windowSnapshotAt:]) != xxhash.Sum64(snapshot) || len(entries)%windowEntrySize != 0 {
		return fmt.Errorf("%w: the recent batches belong to another snapshot", ErrCorruptSnapshot)
	}
	var previous *entry
	for src := range slices.Chunk(entries, windowEntrySize) {
		id := int64(be.Uint64(src))
		e := s.producers.find(max(id, ^id))
		if e == nil {
			continue
		}
		if id < 0 {
			e.appendedAt = int64(be.Uint64(src[16:]))
			continue
		}
		if e != previous {
			e.filled, previous = 0, e
		}
		latest := e.lastTimestamp // a marker's, if one came after these
		e.remember(written{
			lastOffset:   int64(be.Uint64(src[8:])),
			timestamp:    int64(be.Uint64(src[16:])),
			lastSequence: int32(be.Uint32(src[24:])),
			offsetDelta:  int32(be.Uint32(src[28:])),
		})
		e.lastTimestamp = latest
	}
	return nil
}
