package index

import "encoding/binary"

const timeEntrySize = 12

// Times is a sparse record of how a segment's greatest timestamp grew.
type Times []byte

// TimeEntry says that the batch ending at Offset was the first to reach
// Timestamp: every batch before it is strictly older.
type TimeEntry struct {
	Timestamp int64 // milliseconds since the Unix epoch
	Offset    int32 // relative to the segment's base offset
}

// Len returns the number of entries.
func (x Times) Len() int { return len(x) / timeEntrySize }

// At returns entry i.
func (x Times) At(i int) TimeEntry {
	entry := x[i*timeEntrySize:]
	return TimeEntry{
		Timestamp: int64(binary.BigEndian.Uint64(entry)),
		Offset:    int32(binary.BigEndian.Uint32(entry[8:])),
	}
}

// Append adds an entry as the built-in append would.
func (x Times) Append(e TimeEntry) Times {
	x = binary.BigEndian.AppendUint64(x, uint64(e.Timestamp))
	return binary.BigEndian.AppendUint32(x, uint32(e.Offset))
}

// Floor returns the last entry at or below a timestamp, if there is one.
func (x Times) Floor(timestamp int64) (TimeEntry, bool) {
	i := floor(x.Len(), timestamp, func(i int) int64 { return x.At(i).Timestamp })
	if i < 0 {
		return TimeEntry{}, false
	}
	return x.At(i), true
}

// Trim drops the zeros with which Kafka pads the index of an active segment.
func (x Times) Trim() Times { return trimPadding(x, timeEntrySize) }
