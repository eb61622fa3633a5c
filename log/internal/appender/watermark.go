package appender

import "github.com/strake/strake/log/internal/view"

// SetHighWatermark raises the high watermark. An offset that appends have reached needs
// nothing from behind the door, and so waits for none of their syncs.
func (a *Appender) SetHighWatermark(offset int64) error {
	if a.trySetHighWatermark(offset) {
		return nil
	}
	return a.callEvenIfFull(func() error {
		if err := a.requireReplicated("SetHighWatermark"); err != nil {
			return err
		}
		if offset < 0 {
			return view.OutOfRange(offset, 0, a.end())
		}
		a.view.RaiseHighWatermark(min(offset, a.end()))
		a.manifest.NoteHighWatermark()
		return nil
	})
}

func (a *Appender) trySetHighWatermark(offset int64) bool {
	a.lowering.RLock()
	defer a.lowering.RUnlock()
	if a.Err() != nil || a.isBehind() {
		return false
	}
	now := a.view.Current()
	reached := now.LogEnd
	if a.config.Load().Sync == 0 { // a leader's batches show before their sync
		reached = now.Durable
	}
	if !now.Replicated || offset < 0 || offset > reached {
		return false
	}
	if offset <= now.HighWatermark {
		return true
	}
	a.view.RaiseHighWatermark(offset)
	if !a.manifest.TryNoteHighWatermark() && !a.noteDue.Swap(true) {
		a.dir.FS.Go(func() {
			a.noteDue.Store(false)
			a.noteHighWatermark()
		})
	}
	return true
}

// noteHighWatermark brings the superblock's up to date. It holds no lock.
func (a *Appender) noteHighWatermark() {
	a.lowering.RLock()
	defer a.lowering.RUnlock()
	a.manifest.NoteHighWatermark()
}
