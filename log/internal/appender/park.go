package appender

import (
	"fmt"
	"time"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/syncer"
)

// Park implements park.Sleeper. It takes the lock without queueing, since no call can
// tell whether it came before or after. All in memory stays, so reads go on.
//
// It syncs first: the kernel may forget a failed write to a file that nobody has open.
func (a *Appender) Park() {
	if !a.lockSoon() {
		return
	}
	defer a.leave(nil)
	if a.parked || a.keptAwake.Load() > 0 || a.isBehind() {
		return
	}
	if a.Err() == nil {
		if err := steps.InOrder(a.Seal, a.parkWriter); err != nil && a.Err() == nil {
			a.events.Warn("cannot park the log", err)
			return
		}
	}
	if a.Err() != nil { // the writer may not be trimmed, and is closed with the log
		return
	}
	a.parked = true
	a.dropDraft()
	a.stage.requests, a.marks, a.written = nil, replay.Marks{}, nil
	_ = a.syncer.SyncPublished() // the batches are synced, and a checkpoint does the rest if this cannot
	a.manifest.Park()
	a.slot.Free()
}

// lockSoon gives up on a log that stays busy. Its change may be a long one, or be waiting in
// one of the options' functions for a lock that the caller's caller holds.
func (a *Appender) lockSoon() bool {
	const patience, longestPause = 100 * time.Millisecond, 2 * time.Millisecond
	started := time.Now()
	for pause := 20 * time.Microsecond; !a.mu.TryLock(); pause = min(2*pause, longestPause) {
		if time.Since(started) > patience {
			return false
		}
		a.hurry()
		time.Sleep(pause)
	}
	return true
}

func (a *Appender) parkWriter() error {
	err := seam.Park(a.active)
	if syncer.IsFinal(a.active, err) {
		return a.manifest.Fail(err)
	}
	return err
}

// wake gives a parked log its files back, unless it has stopped.
func (a *Appender) wake() error {
	if a.slot == nil {
		return nil
	}
	a.slot.Touch()
	if !a.parked || a.Err() != nil {
		return nil
	}
	a.slot.Take()
	if err := steps.InOrder(a.manifest.Wake, func() error { return seam.Wake(a.active) }); err != nil {
		a.manifest.Park()
		a.slot.Free()
		if syncer.IsFinal(a.active, err) {
			return a.manifest.Fail(err)
		}
		return fmt.Errorf("wake the log: %w", err)
	}
	a.parked = false
	a.announce()
	a.slot.Offer(a)
	return nil
}

// KeepAwake keeps the log from being parked until done is called, for work beside the
// door during which readers in other processes must find its lock held. The work wakes
// the log by its first call through the door. It needs no lock.
func (a *Appender) KeepAwake() (done func()) {
	a.keptAwake.Add(1)
	return func() { a.keptAwake.Add(-1) }
}
