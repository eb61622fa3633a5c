package index

import "math"

// OlderThan returns a relative offset such that every batch ending below it is
// older than timestamp. The first that is not lies within about one index
// interval of it, however long the timestamps stood still before.
//
// It holds for indexes that a [Builder] made, in which each offset entry comes
// with a time entry if any batch so far was newer than the last one.
func (s *Set) OlderThan(timestamp int64) int64 {
	limit := int64(math.MaxInt32)
	older := floor(s.Times.Len(), timestamp-1, func(i int) int64 { return s.Times.At(i).Timestamp })
	if older+1 < s.Times.Len() {
		reached := s.Times.At(older + 1)
		if reached.Timestamp == timestamp {
			return int64(reached.Offset)
		}
		limit = int64(reached.Offset) - 1
	}
	entry, _ := s.Offsets.Floor(limit)
	return int64(entry.Offset)
}
