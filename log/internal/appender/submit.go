package appender

import (
	"errors"
	"slices"

	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/journal"
)

// A submitted append that goes to the journal needs no goroutine of its own. The caller
// stages it and leaves it at the journal, with the door still shut. Whoever syncs the journal
// then publishes it and opens the door. So appends to many logs take one sync between them.

// trySuspend reports false, with nothing changed, unless the log is ready for that.
func (a *Appender) trySuspend(r *request) (ticket commit.Ticket, taken bool) {
	if !a.lockToSuspend(r) {
		return 0, false
	}
	ticket, taken = a.queue.Hold()
	if taken {
		a.suspend(r)
	} else {
		a.mu.Unlock()
	}
	return ticket, taken
}

// Cork is that of package seam.
func (a *Appender) Cork() (uncork func()) {
	if !a.journals(a.config.Load()) || !a.queue.Cork(a.startCorked) {
		return nil
	}
	return a.queue.Uncork
}

func (a *Appender) startCorked() {
	if group := a.queue.Advance(); a.lockToSuspend(group...) {
		a.suspend(group...)
	} else {
		go a.queue.Finish()
	}
}

func (a *Appender) lockToSuspend(group ...*request) bool {
	isUnfit := func(r *request) bool { return r.change != nil || !a.journals(r.config) || len(r.batch) >= maxDraft }
	if slices.ContainsFunc(group, isUnfit) || !a.mu.TryLock() {
		return false
	}
	isReady := !a.parked && !a.isBehind() && a.Err() == nil
	if !isReady {
		a.mu.Unlock()
	}
	return isReady
}

// suspend has the lock, and the queue's present group.
func (a *Appender) suspend(group ...*request) {
	a.slot.Touch()
	switch {
	case !a.stageAll(group):
		a.reopenDoor()
	case a.readyDraft():
		a.suspended.Store(true)
		a.member.Journal.Submit(&a.draft.Request, a)
	default:
		go func() { a.resume(a.bypass()) }()
	}
}

// stageAll stages and flushes appends, and reports whether they have yet to become durable.
func (a *Appender) stageAll(group []*request) (staged bool) {
	defer func() { a.failOnPanic(recover(), group...) }()
	for _, r := range group {
		a.stageNext(r)
	}
	if a.stage.added.Batches == 0 {
		a.stage.clear()
		return false
	}
	if err := a.flushStage(); err != nil {
		_ = a.discard(err) // it tells the request
		return false
	}
	return true
}

// Written implements journal.Submitter. It has the lock that trySuspend took.
func (a *Appender) Written(err error) {
	a.suspended.Store(false)
	if errors.Is(err, journal.ErrNoRoom) {
		go func() { a.resume(a.bypass()) }() // its own sync must not hold up the journal
	} else {
		a.resume(a.afterJournal(err))
	}
}

func (a *Appender) resume(err error) {
	_ = a.concludeStage(err) // it tells the request
	a.reopenDoor()
}

func (a *Appender) reopenDoor() {
	a.mu.Unlock()
	a.queue.Release()
	a.RetryLater()
}

// hurry has the journal sync now if the door is waiting for that. It needs no lock.
func (a *Appender) hurry() {
	if a.suspended.Load() {
		a.member.Journal.Push()
	}
}
