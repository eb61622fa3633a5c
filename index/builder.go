package index

import "math"

// Set holds the three indexes of one segment.
type Set struct {
	Offsets Offsets
	Times   Times
	Aborts  Aborts
}

// Builder grows a Set by Kafka's rule as batches are added to a segment. It
// only ever appends, so a copy of a Builder, or of its Set, is a snapshot that
// other goroutines may read while one goroutine goes on adding.
type Builder struct {
	Set
	interval  int64
	unindexed int64     // bytes since the last offset entry
	newest    TimeEntry // the greatest timestamp so far
}

// NewBuilder returns a Builder that adds an entry whenever more than interval
// bytes have gone by.
func NewBuilder(interval int64) Builder {
	return Builder{interval: interval, newest: TimeEntry{Timestamp: -1}}
}

// Add notes a batch, given its last offset relative to the segment's base. A
// batch whose offset is negative, or whose offset or position overflows 32
// bits, gets no entry, which leaves look-ups slower but right.
func (b *Builder) Add(lastOffset, maxTimestamp, position, size int64) {
	if lastOffset < 0 || lastOffset > math.MaxInt32 || position > math.MaxInt32 {
		return
	}
	if maxTimestamp > b.newest.Timestamp {
		b.newest = TimeEntry{Timestamp: maxTimestamp, Offset: int32(lastOffset)}
	}
	if b.unindexed > b.interval {
		b.Offsets = b.Offsets.Append(OffsetEntry{Offset: int32(lastOffset), Position: int32(position)})
		if b.timeAdvanced() {
			b.Times = b.Times.Append(b.newest)
		}
		b.unindexed = 0
	}
	b.unindexed += size
}

// Full reports whether an index could outgrow a file of limit bytes. The time
// index keeps one slot for the entry that Final adds.
func (b *Builder) Full(limit int64) bool {
	return int64(len(b.Offsets))+offsetEntrySize > limit || int64(len(b.Times))+2*timeEntrySize > limit
}

// Final returns the indexes as they belong on disk, where Kafka takes the last
// time entry for the segment's greatest timestamp. The Builder is unchanged.
func (b *Builder) Final() Set {
	set := b.Set
	if b.timeAdvanced() {
		set.Times = set.Times[:len(set.Times):len(set.Times)].Append(b.newest)
	}
	return set
}

func (b *Builder) timeAdvanced() bool {
	if n := b.Times.Len(); n > 0 {
		return b.newest.Timestamp > b.Times.At(n-1).Timestamp
	}
	return b.newest.Timestamp >= 0
}
