package segment

import (
	"fmt"

	"github.com/strake/strake/internal/vfs"
)

// park syncs the batches, and gives up the writer's descriptor, mappings and reserved
// space. The segment can still be read. Nothing may be staged, and until
// wake has succeeded the writer takes no call but Staged, Sync and Close.
func (w *Writer) park() error {
	w.publishExtended()
	w.syncing.Lock()
	untouched := w.synced == w.staged.Size && w.space.End() == w.staged.Size && !w.littered && w.syncErr == nil
	w.syncing.Unlock()
	finish := w.Trim
	if untouched {
		finish = w.pager.Close
	}
	if err := finish(); err != nil {
		return err
	}
	w.syncing.Lock()
	h := w.handle
	w.handle = nil
	w.space.SetFile(nil)
	w.syncing.Unlock()

	s := w.segment
	s.mu.Lock()
	held := s.handle == h
	if held {
		s.handle = nil
	}
	s.life = max(s.life, parked)
	s.mu.Unlock()
	if held {
		h.release()
	}
	h.release()
	return nil
}

// wake undoes park. It does nothing to a writer that is awake.
func (w *Writer) wake() error {
	if w.handle != nil {
		return nil
	}
	s := w.segment
	file, info, err := s.openData(vfs.Write)
	if err != nil {
		return err
	}
	h := newHandle(s)
	h.file = file
	if info.Size != w.staged.Size {
		err = s.vanished(fmt.Sprintf("another program has changed its length from %d to %d bytes", w.staged.Size, info.Size))
	} else if !s.dir.Unmapped {
		h.data, err = mapData(file, w.space.Capacity())
	}
	if err != nil {
		h.release()
		return err
	}
	w.syncing.Lock()
	w.handle = h
	w.space.SetFile(file)
	w.syncing.Unlock()

	s.mu.Lock()
	borrowed := s.handle
	if s.life == parked {
		h.references.Add(1)
		s.handle, s.life = h, growing
	}
	woken := s.handle == h
	s.mu.Unlock()
	if borrowed != nil && woken {
		budget.forget(borrowed)
		borrowed.release()
	}
	return nil
}

// loadParked lends a parked segment a handle from the budget. The caller looks again
// afterwards, since the writer may have woken meanwhile.
func (s *Segment) loadParked(size int64) error {
	h := newHandle(s)
	if err := s.attachData(h); err != nil {
		h.release()
		return err
	}
	s.mu.Lock()
	if s.life != parked || s.handle != nil || s.summary.Size != size {
		s.mu.Unlock()
		h.release()
		return nil
	}
	s.adoptAndUnlock(h)
	return nil
}

// finishParked is Segment.finish for a writer that has no handle.
func (s *Segment) finishParked() {
	s.mu.Lock()
	borrowed := s.handle
	s.handle, s.life, s.indexes = nil, max(s.life, finished), nil
	s.mu.Unlock()
	if borrowed != nil {
		budget.forget(borrowed)
		borrowed.release()
	}
}
