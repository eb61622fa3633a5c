package log

import (
	"time"

	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
)

// A call that meets a shortage halfway fails, and leaves the log in arrears with
// the rest of its work. Every later change catches up first, and so does a timer.
// Only a failed sync stops the log, since only then is the disk's state unknown.

// retryInterval is how often a log in arrears tries to catch up by itself.
const retryInterval = time.Second

// fallBehind notes that there is work to catch up with.
func (c *core) fallBehind() {
	c.behind.Store(true)
	if !c.retrying.Swap(true) {
		c.files.FS.After(retryInterval, c.retry)
	}
}

func (w *writer) retry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retrying.Store(false)
	_ = w.catchUp() // the call that failed has reported it
}

// catchUp returns why the log cannot be changed now. It needs the writer's lock.
func (w *writer) catchUp() error { return w.catchUpOr(func(error) bool { return false }) }

// catchUpOr is catchUp, but goes on after those errors of the work that needs room
// which excused takes.
func (w *writer) catchUpOr(excused func(error) bool) error {
	if err := w.writable(); err != nil || !w.behind.Load() {
		return err
	}
	w.behind.Store(false)
	if err := inOrder(w.keeper.finish, w.finishTruncation); err != nil {
		w.fallBehind()
		return err
	}
	if err := inOrder(w.syncer.catchUp, w.keeper.removeStarts); err != nil {
		w.arrears = err
		w.fallBehind()
		if excused(err) {
			return w.writable()
		}
		return err
	}
	if w.arrears = w.abortOrphans(); w.arrears != nil { // they hold up no other change
		w.fallBehind()
	}
	return w.writable()
}

// free is write for a change that may free space, and so must need none.
func (l *Log) free(change func(*writer) error) error {
	w := l.writer
	if w == nil {
		return ErrReadOnly
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.catchUpOr(vfs.IsFull); err != nil {
		return err
	}
	return change(w)
}

// carryOut takes steps that must all happen before the files change again. Each
// can be repeated, and needs no room. It needs the keeper's lock.
func (k *keeper) carryOut(steps ...func() error) error {
	k.unfinished = append(k.unfinished, steps...)
	return k.finishLocked()
}

func (k *keeper) finish() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.finishLocked()
}

func (k *keeper) finishLocked() error {
	for len(k.unfinished) > 0 {
		if err := inOrder(k.writable, k.unfinished[0]); err != nil {
			k.fallBehind()
			return err
		}
		k.unfinished = k.unfinished[1:]
	}
	k.unfinished = nil
	return k.writable()
}

// removeStarts removes the files that stand for a log start, once the facts have it.
func (k *keeper) removeStarts() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.starts) == 0 {
		return nil
	}
	err := inOrder(k.syncer.saveOwed, func() error { return k.files.Remove(k.starts...) }, k.syncNames)
	if err == nil {
		k.starts = nil
	}
	return err
}

// catchUp makes durable what a full disk has kept from it.
func (s *syncer) catchUp() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.insecureFrom >= 0 || s.unrecordedGap > 0 {
		if err := s.syncLocked(s.view.writtenEnd(), s.unrecordedGap); err != nil {
			return err
		}
		s.unrecordedGap = 0
	}
	return s.saveOwed()
}

func (s *syncer) saveOwed() error {
	if !s.facts.Owing() {
		return nil
	}
	return s.save(func(*state.Facts) {})
}

// owe changes the facts now, and leaves it to catchUp to save them.
func (s *syncer) owe(change func(*state.Facts)) {
	s.facts.Owe(change)
	s.fallBehind()
}
