// Package commit lets concurrent writers share one sync.
package commit

import "sync"

// A Waiter is a request that can wait in a Queue.
type Waiter interface {
	// Done returns a channel with room for one signal, which the queue sends
	// once the request has been committed.
	Done() chan struct{}
}

// A Queue hands requests to a function in groups, in the order they came, one
// group at a time. A group is whatever arrived during the one before, so a
// lone writer never waits for company, and an idle queue has no goroutine.
type Queue[R Waiter] struct {
	commit func([]R)

	mu      sync.Mutex
	waiting []R
	busy    bool // some goroutine is committing, and will look at waiting again

	group []R // belongs to that goroutine
}

// NewQueue returns a queue that calls commit, which must not keep the slice.
func NewQueue[R Waiter](commit func([]R)) *Queue[R] { return &Queue[R]{commit: commit} }

// Do returns once r has been committed. If the queue is idle, that happens on
// the calling goroutine.
func (q *Queue[R]) Do(r R) {
	if q.enter(r) && q.commitGroup() {
		go q.drain() // the caller has its answer and should not serve the others
	}
	<-r.Done()
}

// Submit queues r and returns. The caller then receives from r.Done.
func (q *Queue[R]) Submit(r R) {
	if q.enter(r) {
		go q.drain()
	}
}

// enter queues r and reports whether the caller must see to the committing.
func (q *Queue[R]) enter(r R) (lead bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
	lead, q.busy = !q.busy, true
	return lead
}

func (q *Queue[R]) drain() {
	for more := true; more; {
		more = q.commitGroup()
	}
}

// commitGroup commits all that waits, and reports whether more has come since.
func (q *Queue[R]) commitGroup() (more bool) {
	q.mu.Lock()
	q.group, q.waiting = q.waiting, q.group[:0]
	q.mu.Unlock()

	q.commit(q.group)
	for _, r := range q.group {
		r.Done() <- struct{}{}
	}
	clear(q.group)

	q.mu.Lock()
	defer q.mu.Unlock()
	q.busy = len(q.waiting) > 0
	return q.busy
}
