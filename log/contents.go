package log

import (
	"iter"
	"math"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/segment"
)

// contents is the part of a log's state that most appends leave alone. Once
// readers can see it, it never changes: the view makes a copy.
type contents struct {
	segments *btree.BTreeG[entry] // never empty
	active   *segment.Segment     // the last of them
	epochs   epoch.History        // may begin below the log start
	cut      *truncation

	localStart int64 // the base of the first segment on the local disk
	tieredEnd  int64
	storeURL   string
	replicated bool
	topicID    [16]byte
	// damage may hide the marker that would move the last stable offset.
	damage error
}

// An entry is a segment's place in the tree.
type entry struct {
	base int64
	// newestBefore bounds the timestamps of all earlier segments. It ascends with
	// base, so the same tree can be searched by time.
	newestBefore int64
	segment      *segment.Segment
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

func newContents() *contents {
	return &contents{segments: btree.NewG(16, entryLess), cut: new(truncation)}
}

// push adds a segment after the last, which must be complete.
func (c *contents) push(s *segment.Segment) {
	e := entry{base: s.Base(), newestBefore: -1, segment: s}
	if last, ok := c.segments.Max(); ok {
		e.newestBefore = math.MaxInt64
		if summary, known := last.segment.Summary(); known && !summary.Partial {
			e.newestBefore = max(last.newestBefore, summary.MaxTimestamp)
		}
	}
	c.segments.ReplaceOrInsert(e)
	c.active = s
}

// substitute puts s in the place of the segment with its base.
func (c *contents) substitute(s *segment.Segment) {
	e, _ := c.segments.Get(entry{base: s.Base()})
	if e.segment == c.active {
		c.active = s
	}
	e.segment = s
	c.segments.ReplaceOrInsert(e)
}

func (c *contents) remove(segments ...*segment.Segment) {
	for _, s := range segments {
		c.segments.Delete(entry{base: s.Base()})
	}
}

func (c *contents) holds(s *segment.Segment) bool {
	e, _ := c.segments.Get(entry{base: s.Base()})
	return e.segment == s
}

// floor returns the last segment at or below pivot, or else the first.
func (c *contents) floor(pivot entry) *segment.Segment {
	var found entry
	c.segments.DescendLessOrEqual(pivot, func(e entry) bool {
		found = e
		return false
	})
	if found.segment == nil {
		found, _ = c.segments.Min()
	}
	return found.segment
}

// at returns the segment in which an offset lies, or else the first.
func (c *contents) at(offset int64) *segment.Segment {
	if offset >= c.active.Base() {
		return c.active
	}
	return c.floor(entry{base: offset})
}

// atTime returns a segment before which none reaches timestamp.
func (c *contents) atTime(timestamp int64) *segment.Segment {
	return c.floor(entry{base: byTime, newestBefore: timestamp})
}

// after returns the segment that follows s, or nil.
func (c *contents) after(s *segment.Segment) (next *segment.Segment) {
	c.segments.AscendGreaterOrEqual(entry{base: s.Base() + 1}, func(e entry) bool {
		next = e.segment
		return false
	})
	return next
}

// from yields the segments from the one in which offset lies.
func (c *contents) from(offset int64) iter.Seq[*segment.Segment] {
	return func(yield func(*segment.Segment) bool) {
		c.segments.AscendGreaterOrEqual(entry{base: c.at(offset).Base()}, func(e entry) bool { return yield(e.segment) })
	}
}

func (c *contents) all() []*segment.Segment { return c.between(0, math.MaxInt64) }

func (c *contents) local() []*segment.Segment { return c.between(c.localStart, math.MaxInt64) }

// between returns the segments whose bases lie from one offset up to another.
func (c *contents) between(from, to int64) (segments []*segment.Segment) {
	c.segments.AscendRange(entry{base: from}, entry{base: to}, func(e entry) bool {
		segments = append(segments, e.segment)
		return true
	})
	return segments
}

func retire(segments ...*segment.Segment) {
	for _, s := range segments {
		s.Retire()
	}
}

func totalSize(segments []*segment.Segment) (size int64) {
	for _, s := range segments {
		summary, _ := s.Summary()
		size += summary.Size
	}
	return size
}

// A truncation is a link in the list of a log's truncations. Whoever holds one
// learns of all later ones, and the log itself holds only the last.
type truncation struct {
	to   int64
	next atomic.Pointer[truncation]
}

func (t *truncation) isLast() bool { return t.next.Load() == nil }

// catchUp returns the last truncation, and a [*TruncatedError] if one since t
// has dropped anything below end.
func (t *truncation) catchUp(end int64) (*truncation, error) {
	lowest := end
	for next := t.next.Load(); next != nil; next = t.next.Load() {
		t, lowest = next, min(lowest, next.to)
	}
	if lowest < end {
		return t, &TruncatedError{Offset: lowest}
	}
	return t, nil
}

// truncated tells the readers of earlier contents.
func (c *contents) truncated(to int64) {
	cut := &truncation{to: to}
	c.cut.next.Store(cut)
	c.cut = cut
}
