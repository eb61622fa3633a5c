package group

import (
	"container/heap"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxVisits bounds the groups that are attended to at once. A visit may wait for a
// write, which should neither hold up the other groups nor go into a sync alone.
const maxVisits = 128

// An agenda has the groups that will need attention, by time. A group that is not on
// it costs nothing. It is safe for concurrent use.
type agenda struct {
	// hastened says that the first group may be due sooner than run expects.
	hastened chan struct{}

	mu    sync.Mutex
	queue queue
}

// A slot is a group's place in the agenda. Its time is zero while the group has none.
type slot struct {
	due   time.Time
	index int
}

func newAgenda() *agenda { return &agenda{hastened: make(chan struct{}, 1)} }

// book sets the time of a group's next visit. The zero time cancels it.
func (a *agenda) book(g *group, due time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !g.slot.due.IsZero() {
		heap.Remove(&a.queue, g.slot.index)
	}
	g.slot.due = due
	if due.IsZero() {
		return
	}
	heap.Push(&a.queue, g)
	if g.slot.index == 0 {
		select {
		case a.hastened <- struct{}{}:
		default:
		}
	}
}

// take removes and returns a group that is due. If there is none, it returns when
// one will be, or the zero time.
func (a *agenda) take(now time.Time) (*group, time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) == 0 {
		return nil, time.Time{}
	}
	g := a.queue[0]
	if g.slot.due.After(now) {
		return nil, g.slot.due
	}
	heap.Pop(&a.queue)
	g.slot.due = time.Time{}
	return g, time.Time{}
}

// run visits each group when it is due, until ctx is done and the visits have ended.
func (a *agenda) run(ctx context.Context, visit func(*group)) {
	var visits errgroup.Group
	visits.SetLimit(maxVisits)
	for ctx.Err() == nil {
		g, next := a.take(time.Now())
		if g == nil {
			a.sleep(ctx, next)
			continue
		}
		visits.Go(func() error {
			visit(g)
			return nil
		})
	}
	_ = visits.Wait() // No visit returns an error.
}

func (a *agenda) sleep(ctx context.Context, until time.Time) {
	var alarm <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		alarm = timer.C
	}
	select {
	case <-alarm:
	case <-a.hastened:
	case <-ctx.Done():
	}
}

// A queue implements [heap.Interface].
type queue []*group

func (q queue) Len() int { return len(q) }

func (q queue) Less(i, j int) bool { return q[i].slot.due.Before(q[j].slot.due) }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].slot.index = i
	q[j].slot.index = j
}

func (q *queue) Push(x any) {
	g := x.(*group)
	g.slot.index = len(*q)
	*q = append(*q, g)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	g := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return g
}

// earliest and latest treat the zero time as none.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
