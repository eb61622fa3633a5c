package appender

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/steps"
)

// do carries out a request, unless preparing it failed. It holds no lock.
//
// A request joins the queue if it has a sync to share, or if any request is in the
// queue, which it would overtake. Otherwise it goes straight in.
func (a *Appender) do(r *request) (Info, error) {
	switch {
	case a.manifest == nil:
		r.err = ErrReadOnly
	case r.err != nil:
	case a.queues(r):
		a.hurry()
		a.queue.Do(r)
	case !a.tryExtend(r):
		a.commit([]*request{r})
	}
	return r.finish(&a.latency)
}

func (a *Appender) queues(r *request) bool {
	return r.change == nil && r.waitsForSync() || a.queue.Busy()
}

// A Pending is log.Pending.
type Pending struct {
	appender *Appender
	queued   *request
	ticket   commit.Ticket
	info     Info
	err      error
}

// submit is do without waiting for the queue.
func (a *Appender) submit(r *request) (p Pending) {
	if a.manifest != nil && r.err == nil && a.queues(r) {
		ticket, taken := a.trySuspend(r)
		if !taken {
			ticket = a.queue.Submit(r)
		}
		return Pending{appender: a, queued: r, ticket: ticket}
	}
	p.info, p.err = a.do(r)
	return p
}

// Wait returns the outcome.
func (p *Pending) Wait() (Info, error) {
	if p.queued != nil {
		p.appender.hurry()
		p.appender.queue.Wait(p.ticket)
		p.info, p.err = p.queued.finish(&p.appender.latency)
		p.queued = nil
	}
	return p.info, p.err
}

// call runs change behind the door, with nothing staged. It holds no lock.
func (a *Appender) call(change func() error) error {
	r := requests.Get().(*request)
	r.change = change
	_, err := a.do(r)
	return err
}

// callParked is call for a change that needs none of the files that parking closes. If
// it catches up with arrears, that wakes the log.
func (a *Appender) callParked(change func() error) error {
	r := requests.Get().(*request)
	r.change, r.letsSleep = change, true
	_, err := a.do(r)
	return err
}

// callCaughtUp is call for a change that needs all arrears to be made up first.
func (a *Appender) callCaughtUp(change func() error) error {
	return a.call(func() error { return steps.InOrder(a.catchUp, change) })
}

// callEvenIfFull is callCaughtUp for a change that needs no room on the disk, and so
// does not wait for the arrears that do.
func (a *Appender) callEvenIfFull(change func() error) error {
	return a.call(func() error { return steps.InOrder(a.catchUpIfRoom, change) })
}

// commit takes the lock, and carries out a group of requests in order.
func (a *Appender) commit(group []*request) {
	a.mu.Lock()
	defer a.leave(group)
	for _, r := range group {
		if a.slot != nil && !r.letsSleep {
			if r.err = a.wake(); r.err != nil {
				continue
			}
		}
		if r.change != nil {
			_ = a.settle() // it tells the requests
			r.err = r.change()
			continue
		}
		a.stageNext(r)
	}
	_ = a.settle()
}

// stageNext adds an append to the stage, or gives it its error.
func (a *Appender) stageNext(r *request) {
	if a.stage.added.Batches == 0 {
		r.err = a.catchUp()
	}
	if r.err == nil && r.origin == fromLeader {
		r.err = a.stageReplica(r)
	} else if r.err == nil {
		r.err = a.stageBatch(r)
	}
	if r.err == nil {
		a.stage.requests = append(a.stage.requests, r)
	}
}

// leave releases the lock. It must be deferred.
func (a *Appender) leave(group []*request) {
	a.failOnPanic(recover(), group...)
	a.mu.Unlock()
	a.RetryLater()
}

// failOnPanic takes what recover has returned. If one of the options' functions has
// panicked, the end is in no known state, so the log fails rather than keep the others
// waiting for ever.
func (a *Appender) failOnPanic(cause any, group ...*request) {
	if cause == nil {
		return
	}
	err := a.discard(a.manifest.Fail(fmt.Errorf("panic: %v\n%s", cause, debug.Stack())))
	for _, r := range group {
		r.err = cmp.Or(r.err, err)
	}
}

// arrears are what a call that met a shortage halfway has left undone. Every later
// change catches up with them first, and so does a timer.
type arrears struct {
	// cutTo is where a truncation that is not finished has the log end, or -1.
	cutTo int64
	// gap is the base of an active segment after a gap that is not recorded, or 0.
	gap int64
	// orphans are the local transactions that nobody is left to end, ascending.
	orphans []int64
	// decided are those that the journal has committed, and that have no marker yet.
	decided []int64
	// unclamped says that the cursors' file may have one above the log's end, which new records
	// would make look right.
	unclamped bool
	// cause is why catching up last failed.
	cause error

	// owed says that there are any, and retrying that the timer is set. They need no lock.
	owed, retrying atomic.Bool
}

const retryInterval = time.Second

// RetryLater sets the timer, if the log is behind. It needs no lock.
func (a *Appender) RetryLater() {
	if a.isBehind() && a.Err() == nil && !a.retrying.Swap(true) {
		a.dir.FS.After(retryInterval, func() {
			a.retrying.Store(false)
			_ = a.call(a.catchUp) // the call that failed has reported it
		})
	}
}

func (a *Appender) isBehind() bool { return a.owed.Load() || a.manifest.Behind() }

// catchUp returns why the log cannot be changed now.
func (a *Appender) catchUp() error {
	if err := a.manifest.Err(); err != nil || !a.isBehind() {
		return err
	}
	a.owed.Store(true)
	a.cause = steps.InOrder(a.wake, a.manifest.Finish, a.finishTruncation, a.syncGap, a.manifest.CatchUp, a.clampCursors)
	if a.cause != nil {
		return a.cause
	}
	a.cause = a.writeOwedMarkers() // they hold up no other change
	a.owed.Store(a.cause != nil)
	return a.manifest.Err()
}

// catchUpIfRoom leaves to a later call what needs room on the disk.
func (a *Appender) catchUpIfRoom() error {
	err := a.catchUp()
	if vfs.IsFull(err) && a.cutTo < 0 {
		return a.manifest.Finish()
	}
	return err
}

func (a *Appender) clampCursors() error {
	if !a.unclamped {
		return nil
	}
	err := a.cursors.Settle()
	a.unclamped = err != nil
	return err
}

func (a *Appender) syncGap() error {
	if a.gap == 0 {
		return nil
	}
	err := a.syncer.Sync(a.gap, a.gap)
	if err == nil {
		a.gap = 0
	}
	return err
}
