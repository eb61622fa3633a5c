package txn

import (
	"cmp"
	"math"
	"slices"

	"github.com/strake/strake/internal/seam"
)

// openList links the entries that have an open transaction, by first offset.
// Transactions open in offset order, so a new one goes last.
type openList struct {
	first, last *entry
}

// insert links e after earlier, or at the front if that is nil.
func (l *openList) insert(e, earlier *entry) {
	forward := l.after(earlier)
	e.earlier, e.later = earlier, *forward
	*forward, *l.before(e.later) = e, e
}

func (l *openList) remove(e *entry) {
	*l.after(e.earlier), *l.before(e.later) = e.later, e.earlier
	e.earlier, e.later = nil, nil
}

// after returns the link to what follows e, where nil is the list's start.
func (l *openList) after(e *entry) **entry {
	if e == nil {
		return &l.first
	}
	return &e.later
}

// before returns the link to what precedes e, where nil is the list's end.
func (l *openList) before(e *entry) **entry {
	if e == nil {
		return &l.last
	}
	return &e.earlier
}

type span = seam.Span

func init() {
	seam.Finished = func(state any) []span { return state.(*State).finished.lend() }
}

// finishedQueue holds transactions that have ended but whose marker is not yet
// below the high watermark.
//
// It takes only those that were the oldest open transaction when they ended.
// Any other lies inside an older one that ends later, and so can never be the
// first unstable. That leaves the queue sorted by first offset and by marker
// alike.
type finishedQueue struct {
	spans []span
	head  int // spans before it have been passed
	// lent says that someone may be reading spans, so that they must not be moved.
	lent bool
}

func (q *finishedQueue) lend() []span {
	q.lent = true
	return slices.Clip(q.spans[q.head:])
}

func (q *finishedQueue) empty() bool { return q.head == len(q.spans) }

func (q *finishedQueue) push(s span) { q.spans = append(q.spans, s) }

// unpush takes back the last push.
func (q *finishedQueue) unpush() { q.spans = q.spans[:len(q.spans)-1] }

// dropBelow drops the transactions whose marker is below offset.
func (q *finishedQueue) dropBelow(offset int64) {
	for !q.empty() && q.spans[q.head].Marker < offset {
		q.head++
	}
	// Moving no more spans than were dropped keeps the cost of each constant.
	switch {
	case 2*q.head < len(q.spans):
	case q.lent:
		q.shrink()
	default:
		q.spans = q.spans[:copy(q.spans, q.spans[q.head:])]
		q.head = 0
	}
}

// shrink gives up the memory that a backlog left behind.
func (q *finishedQueue) shrink() {
	if q.empty() {
		*q = finishedQueue{}
		return
	}
	*q = finishedQueue{spans: slices.Clone(q.spans[q.head:])}
}

// Advance forgets the finished transactions whose marker is below the high
// watermark.
func (s *State) Advance(highWatermark int64) {
	if !s.finished.empty() {
		s.finished.dropBelow(highWatermark)
	}
}

// KeepFinished adds the finished transactions of other, which describes the same
// log at the same offset. It gives a state that comes from a snapshot what only
// a replay knows. Neither may be staging.
func (s *State) KeepFinished(other *State) {
	spans := slices.Concat(s.finished.spans[s.finished.head:], other.finished.spans[other.finished.head:])
	slices.SortFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(b.Marker, a.Marker), cmp.Compare(a.First, b.First))
	})
	oldest, open := s.FirstOpen()
	if !open {
		oldest = math.MaxInt64
	}
	s.finished = finishedQueue{}
	for _, t := range spans {
		if t.First < oldest { // otherwise it lies inside one that ends later
			s.finished.push(t)
			oldest = t.First
		}
	}
	slices.Reverse(s.finished.spans)
}

// FirstUnstable returns the lowest first offset among the open transactions and
// the finished ones that [State.Advance] has not passed, if there are any. It
// may lie below the start of a log that was trimmed.
func (s *State) FirstUnstable() (int64, bool) {
	if q := &s.finished; !q.empty() {
		return q.spans[q.head].First, true
	}
	return s.FirstOpen()
}

// FirstOpen returns the first offset of the oldest open transaction, if there
// is one.
func (s *State) FirstOpen() (int64, bool) {
	if s.open.first == nil {
		return 0, false
	}
	return s.open.first.txnFirstOffset, true
}
