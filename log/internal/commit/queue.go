// Package commit lets concurrent writers share one sync.
package commit

import (
	"sync"
	"sync/atomic"
)

// A Ticket names the group that a request has joined. They count from 1.
type Ticket uint64

// A Queue hands requests to a function in groups, in the order they came, one
// group at a time. A group is whatever arrived during the one before, so a
// lone writer never waits for company, and an idle queue has no goroutine.
type Queue[R any] struct {
	commit func([]R)

	mu             sync.Mutex
	waiting        []R
	begun, through Ticket // the last groups whose commits have begun and ended
	// ended wakes the odd groups or the even, since at most two are outstanding.
	ended [2]sync.Cond
	busy  atomic.Bool // some goroutine is committing, and will look at waiting again
	// uncork is nil unless the queue is corked.
	uncork func()

	group []R // belongs to that goroutine
}

// NewQueue returns a queue that calls commit, which must not keep the slice.
func NewQueue[R any](commit func([]R)) *Queue[R] {
	q := &Queue[R]{commit: commit}
	q.ended[0].L, q.ended[1].L = &q.mu, &q.mu
	return q
}

// Busy reports whether a request may have yet to be committed.
func (q *Queue[R]) Busy() bool { return q.busy.Load() }

// Do returns once r has been committed. If the queue is idle, that happens on
// the calling goroutine. It takes out any cork, whose owner may be waiting for the caller.
func (q *Queue[R]) Do(r R) {
	if ticket, lead := q.enter(r); !lead {
		q.Uncork()
		q.Wait(ticket)
	} else if q.commitGroup() {
		go q.drain() // the caller has its answer and should not serve the others
	}
}

// Submit queues r and returns.
func (q *Queue[R]) Submit(r R) Ticket {
	ticket, lead := q.enter(r)
	if lead {
		go q.drain()
	}
	return ticket
}

// Deposit queues r and starts no commit, so that more can join it. It reports whether the
// caller must see to it that Push is called.
func (q *Queue[R]) Deposit(r R) (needsPush bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
	return len(q.waiting) == 1 && !q.busy.Load()
}

// Push commits what has been deposited, on the calling goroutine, unless another is committing.
func (q *Queue[R]) Push() {
	q.mu.Lock()
	lead := len(q.waiting) > 0 && !q.busy.Swap(true)
	q.mu.Unlock()
	if lead && q.commitGroup() {
		go q.drain()
	}
}

// Hold begins a group that the caller commits by other means, if the queue is idle. Later
// requests wait until some goroutine calls Release.
func (q *Queue[R]) Hold() (ticket Ticket, held bool) { return q.hold(nil) }

// Cork is Hold for a group with no request, which lets the next one fill. The first Uncork or Do
// then calls uncork, which goes on with Advance.
func (q *Queue[R]) Cork(uncork func()) bool {
	_, held := q.hold(uncork)
	return held
}

func (q *Queue[R]) hold(uncork func()) (ticket Ticket, held bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) > 0 || q.busy.Swap(true) {
		return 0, false
	}
	q.begun++
	q.uncork = uncork
	return q.begun, true
}

// Uncork takes out the cork, if there is one.
func (q *Queue[R]) Uncork() {
	q.mu.Lock()
	uncork := q.uncork
	q.uncork = nil
	q.mu.Unlock()
	if uncork != nil {
		uncork()
	}
}

// Advance ends the group that Cork began, and begins one of those that have come since. The caller
// commits them by other means and calls Release, or else calls Finish.
func (q *Queue[R]) Advance() []R {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.through = q.begun
	q.group, q.waiting = q.waiting, q.group[:0]
	q.begun++
	return q.group
}

// Finish commits the group that Advance began, and ends it.
func (q *Queue[R]) Finish() {
	q.commit(q.group)
	q.Release()
}

// Release ends the group that Hold or Advance began.
func (q *Queue[R]) Release() {
	clear(q.group)
	if q.endGroup() {
		go q.drain()
	}
}

// Wait returns once a group has been committed.
func (q *Queue[R]) Wait(ticket Ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.through < ticket {
		q.ended[ticket%2].Wait()
	}
}

// enter queues r and reports whether the caller must see to the committing.
func (q *Queue[R]) enter(r R) (ticket Ticket, lead bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
	return q.begun + 1, !q.busy.Swap(true)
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
	q.begun++
	q.mu.Unlock()

	q.commit(q.group)
	clear(q.group)
	return q.endGroup()
}

func (q *Queue[R]) endGroup() (more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.through, more = q.begun, len(q.waiting) > 0
	q.ended[q.through%2].Broadcast()
	q.busy.Store(more)
	return more
}
