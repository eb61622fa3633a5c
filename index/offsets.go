package index

import "encoding/binary"

const offsetEntrySize = 8

// Offsets is a sparse map from offsets to byte positions in one segment.
type Offsets []byte

// OffsetEntry says where to start scanning for Offset. In Strake's indexes the
// batch at Position ends at Offset; old Kafka followers pointed to an earlier
// batch.
type OffsetEntry struct {
	Offset   int32 // relative to the segment's base offset
	Position int32
}

// Len returns the number of entries.
func (x Offsets) Len() int { return len(x) / offsetEntrySize }

// At returns entry i.
func (x Offsets) At(i int) OffsetEntry {
	entry := binary.BigEndian.Uint64(x[i*offsetEntrySize:])
	return OffsetEntry{Offset: int32(entry >> 32), Position: int32(entry)}
}

// Append adds an entry as the built-in append would.
func (x Offsets) Append(e OffsetEntry) Offsets {
	return binary.BigEndian.AppendUint64(x, uint64(e.Offset)<<32|uint64(uint32(e.Position)))
}

// Floor returns the last entry at or below a relative offset, if there is one.
func (x Offsets) Floor(offset int64) (OffsetEntry, bool) {
	i := floor(x.Len(), offset, func(i int) int64 { return int64(x.At(i).Offset) })
	if i < 0 {
		return OffsetEntry{}, false
	}
	return x.At(i), true
}

// Trim drops the zeros with which Kafka pads the index of an active segment.
func (x Offsets) Trim() Offsets { return trimPadding(x, offsetEntrySize) }
