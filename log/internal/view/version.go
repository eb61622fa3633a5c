package view

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// A Version is the part of a snapshot that appends leave alone: the set of
// segments, and what is stored about them. It never changes.
type Version struct {
	Dir      vfs.Dir
	segments *btree.BTreeG[entry] // never empty once the log is open
	// Active is the last segment.
	Active *segment.Segment
	// Truncation is the last that had happened.
	Truncation *Truncation
	Cuts       state.Cuts
	// Blank had nothing for a committed reader, who so loses nothing by its being trimmed.
	Blank Range

	logStart int64
	// gapsBelow bounds the offsets that compaction may have emptied, inside a batch too.
	gapsBelow int64
	// LocalStart is the base of the first segment on the local disk, and TieredEnd
	// the offset below which segments have a copy in the store.
	LocalStart, TieredEnd int64
	StoreURL              string
	Replicated            bool
	Found
}

// A Range is the offsets from one up to another.
type Range struct{ From, To int64 }

// Found is what only a load of the directory learns.
type Found struct {
	TopicID [16]byte
	// Damage may hide the marker that would move the last stable offset.
	Damage error
}

// An entry is a segment's place in the tree.
type entry struct {
	base int64
	// newestBefore is the greatest timestamp in the earlier segments, leaving out
	// the first, of which any part may lie below the log start. It ascends with base,
	// so the same tree can be searched by time.
	newestBefore int64
	segment      *segment.Segment
	aborts       *abortTree
}

// byTime is the base of a pivot that is compared by newestBefore.
const byTime = math.MinInt64

func entryLess(a, b entry) bool {
	switch {
	case a.base == byTime:
		return a.newestBefore <= b.newestBefore
	case b.base == byTime:
		return a.newestBefore < b.newestBefore
	}
	return a.base < b.base
}

// apply returns the next version, and the segments that it no longer has.
func (v *Version) apply(c *Change, highWatermark int64) (next *Version, left []*segment.Segment) {
	next, left = new(*v), slices.Clone(c.Drop)
	next.segments = v.segments.Clone()
	for _, s := range c.Drop {
		next.segments.Delete(entry{base: s.Base()})
	}
	var last entry
	if len(c.Add) > 0 {
		last = next.floor(entry{base: c.Add[0].Base() - 1})
	}
	for _, s := range c.Add {
		last = entry{s.Base(), next.newestThrough(last), s, new(abortTree)}
		if replaced, ok := next.segments.ReplaceOrInsert(last); ok {
			left = append(left, replaced.segment)
		}
	}
	next.updateNewest(entry{base: -1})
	next.updateNewest(last)
	active, _ := next.segments.Max()
	next.Active = active.segment
	if s := c.Stored; s != nil {
		next.logStart, next.LocalStart, next.TieredEnd = s.LogStart, s.LocalStart, s.TieredEnd
		next.StoreURL, next.Replicated = s.StoreURL, s.Mode == state.Replicated
		next.Cuts, next.gapsBelow = s.Cuts(), s.GapsBelow
	}
	if c.Found != nil {
		next.Found = *c.Found
	}
	if c.Truncated {
		next.Truncation, next.Blank = &Truncation{to: c.TruncatedTo, wasShown: c.TruncatedTo < highWatermark}, Range{}
		v.Truncation.next.Store(next.Truncation)
	}
	return next, left
}

// newestThrough returns newestBefore for the entry after e, which may be no entry.
func (v *Version) newestThrough(e entry) int64 {
	if first, _ := v.segments.Min(); e.segment == nil || e.base <= first.base {
		return record.NoTimestamp
	}
	if summary, known := e.segment.Summary(); known && !summary.Partial {
		return max(e.newestBefore, summary.MaxTimestamp)
	}
	return math.MaxInt64
}

// updateNewest corrects newestBefore after last, for as long as it differs. So one
// timestamp far in the future is forgotten with its segment.
func (v *Version) updateNewest(last entry) {
	var stale []entry
	seen := 0
	v.segments.AscendGreaterOrEqual(entry{base: last.base + 1}, func(e entry) bool {
		was := e.newestBefore
		e.newestBefore = v.newestThrough(last)
		if e.newestBefore != was {
			stale = append(stale, e)
		}
		last, seen = e, seen+1
		return e.newestBefore != was || seen <= 2 // those two may have lost their say without changing
	})
	for _, e := range stale {
		v.segments.ReplaceOrInsert(e)
	}
}

// floor returns the last entry at or below pivot, if there is one.
func (v *Version) floor(pivot entry) (found entry) {
	v.segments.DescendLessOrEqual(pivot, func(e entry) bool {
		found = e
		return false
	})
	return found
}

// At returns the segment in which an offset lies, or else the first.
func (v *Version) At(offset int64) *segment.Segment {
	if offset >= v.Active.Base() {
		return v.Active
	}
	found := v.floor(entry{base: offset})
	if found.segment == nil {
		found, _ = v.segments.Min()
	}
	return found.segment
}

// After returns the segment that follows s, or nil.
func (v *Version) After(s *segment.Segment) (next *segment.Segment) {
	v.segments.AscendGreaterOrEqual(entry{base: s.Base() + 1}, func(e entry) bool {
		next = e.segment
		return false
	})
	return next
}

// from yields the entries from the one in which offset lies.
func (v *Version) from(offset int64) iter.Seq[entry] {
	return func(yield func(entry) bool) { v.segments.AscendGreaterOrEqual(entry{base: v.At(offset).Base()}, yield) }
}

// Between returns the segments whose bases lie from one offset up to another.
func (v *Version) Between(from, to int64) (segments []*segment.Segment) {
	v.segments.AscendRange(entry{base: from}, entry{base: to}, func(e entry) bool {
		segments = append(segments, e.segment)
		return true
	})
	return segments
}

// All returns the segments, oldest first.
func (v *Version) All() []*segment.Segment { return v.Between(0, math.MaxInt64) }

// Local returns the segments on the local disk.
func (v *Version) Local() []*segment.Segment { return v.Between(v.LocalStart, math.MaxInt64) }

// Len returns the number of segments.
func (v *Version) Len() int { return v.segments.Len() }

// Holds reports whether s is one of the segments.
func (v *Version) Holds(s *segment.Segment) bool {
	e, _ := v.segments.Get(entry{base: s.Base()})
	return e.segment == s
}

// Retire retires each of the segments.
func Retire(segments ...*segment.Segment) {
	for _, s := range segments {
		s.Retire()
	}
}

// Size returns the bytes of the segments' batches.
func Size(segments []*segment.Segment) (size int64) {
	for _, s := range segments {
		summary, _ := s.Summary()
		size += summary.Size
	}
	return size
}

// A Truncation is a link in the list of a log's truncations. Whoever holds one
// learns of all later ones, and the log itself holds only the last.
type Truncation struct {
	to int64
	// wasShown says that it has dropped offsets below the high watermark.
	wasShown bool
	next     atomic.Pointer[Truncation]
}

// IsLast reports whether the log has not been truncated since.
func (t *Truncation) IsLast() bool { return t.next.Load() == nil }

// CatchUp returns the last truncation, and a [TruncatedError] if one since t has
// dropped anything below end.
func (t *Truncation) CatchUp(end int64) (*Truncation, error) {
	lowest := end
	for next := t.next.Load(); next != nil; next = t.next.Load() {
		t, lowest = next, min(lowest, next.to)
	}
	if lowest < end {
		return t, TruncatedError(lowest)
	}
	return t, nil
}

// LowestShownCut returns the last truncation, and the lowest offset to which those since t
// have lowered the high watermark, or math.MaxInt64.
func (t *Truncation) LowestShownCut() (last *Truncation, lowest int64) {
	lowest = math.MaxInt64
	for next := t.next.Load(); next != nil; next = t.next.Load() {
		t = next
		if t.wasShown {
			lowest = min(lowest, t.to)
		}
	}
	return t, lowest
}

// A TruncatedError is the first offset that was dropped. Package log turns it into
// its own type of that name.
type TruncatedError int64

func (e TruncatedError) Error() string { return fmt.Sprint("log was truncated to offset ", int64(e)) }
