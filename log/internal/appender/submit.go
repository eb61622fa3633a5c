package appender

import (
	"errors"

	"github.com/strake/strake/log/internal/commit"
	"github.com/strake/strake/log/internal/journal"
)

// A submitted append that goes to the journal needs no goroutine of its own. The caller
// stages it and leaves it at the journal, with the door still shut. Whoever syncs the journal
// then publishes it and opens the door. So appends to many logs take one sync between them.

// trySuspend reports false, with nothing changed, unless the log is ready for that.
func (a *Appender) trySuspend(r *request) (ticket commit.Ticket, taken bool) {
	if !a.journals(r.config) || len(r.batch) >= maxDraft || !a.mu.TryLock() {
		return 0, false
	}
	if !a.parked && !a.isBehind() && a.Err() == nil {
		ticket, taken = a.queue.Hold()
	}
	if !taken {
		a.mu.Unlock()
		return 0, false
	}
	a.slot.Touch()
	switch {
	case !a.stageAlone(r):
		a.reopenDoor()
	case a.readyDraft():
		a.suspended.Store(true)
		a.member.Journal.Submit(&a.draft.Request, a)
	default:
		go func() { a.resume(a.bypass()) }()
	}
	return ticket, true
}

// stageAlone stages and flushes a request, and reports whether it has yet to become durable.
func (a *Appender) stageAlone(r *request) (staged bool) {
	defer func() { a.failOnPanic(recover(), r) }()
	if r.err = a.stageRequest(r); r.err == nil {
		a.stage.requests = append(a.stage.requests, r)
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
