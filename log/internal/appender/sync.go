package appender

import (
	"errors"
	"time"

	"github.com/strake/strake/log/internal/view"
)

// Sync makes every append and acknowledgement that has returned, and a replicated log's high
// watermark, durable. It goes through the door only if the log is behind.
func (a *Appender) Sync() error {
	err := a.Err()
	if err == nil && a.isBehind() {
		err = a.call(a.catchUp)
	}
	if err == nil && !a.isJournaled() {
		err = a.syncer.SyncPublished()
	}
	if err == nil {
		err = a.cursors.Sync()
	}
	if err != nil || !a.view.Current().Replicated {
		return err
	}
	defer a.RetryLater()
	a.noteHighWatermark()
	return a.manifest.Save()
}

// Seal finishes the rolled segments now. It goes on when the disk is full: the batches
// are durable by then, and the rest can be rebuilt from them. It needs no lock.
func (a *Appender) Seal() error {
	err := a.syncer.Seal()
	if err != nil && a.manifest.IfRoom(err) == nil {
		a.events.Warn("no room for index files", err)
		return nil
	}
	return err
}

func (a *Appender) sealInBackground() {
	if !a.sealDue.Swap(true) {
		a.dir.FS.Go(func() {
			a.sealDue.Store(false)
			a.inBackground("seal", a.syncer.Seal)
		})
	}
}

// scheduleSync starts the interval of a policy that has one, unless it is running.
func (a *Appender) scheduleSync() {
	if interval := a.config.Load().Sync; interval > 0 && !a.syncDue.Load() && !a.syncDue.Swap(true) {
		a.syncTimer = time.AfterFunc(interval, func() {
			a.syncDue.Store(false)
			a.syncInBackground()
		})
	}
}

func (a *Appender) syncInBackground() {
	if !a.inBackground("sync", a.syncer.SyncPublished) {
		a.dir.FS.After(retryInterval, a.syncInBackground)
	}
}

func (a *Appender) cancelSync() {
	if a.syncTimer != nil && a.syncTimer.Stop() {
		a.syncDue.Store(false)
	}
}

// inBackground runs a task unless the log has stopped, and reports its failure. It
// returns false if the task is worth trying again. It needs no lock.
func (a *Appender) inBackground(task string, run func() error) (over bool) {
	if a.Err() != nil {
		return true
	}
	err := run()
	if err != nil && !errors.Is(err, view.ErrClosed) {
		a.events.Failed(task, err)
	}
	a.RetryLater()
	return err == nil
}
