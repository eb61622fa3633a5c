package log

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/segment"
)

// A syncer owns the durable offset. It raises it only once the batches below
// it, and the names of their files, are on the disk.
type syncer struct {
	*core
	facts *state.Store

	mu      sync.Mutex // held over syncs
	durable int64
	named   int64 // the base of the last segment whose name is durable
	// insecureFrom is the base of the first segment that recovery had no room to
	// write again, or -1.
	insecureFrom int64
	// unrecordedGap is the base of an active segment after a gap of which the facts
	// have yet to learn, or 0.
	unrecordedGap int64

	// open lists the segments that still have a writer, oldest first. A roll
	// adds to it, so it has a lock that is never held over I/O.
	openMu sync.Mutex
	open   []*segment.Writer
	timer  *time.Timer

	scheduled atomic.Bool
}

func (s *syncer) track(w *segment.Writer) {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	s.open = append(s.open, w)
}

// dismiss closes a writer whose batches are durable, or no longer wanted.
func (s *syncer) dismiss(w *segment.Writer) error {
	s.mu.Lock()
	s.openMu.Lock()
	s.open = slices.DeleteFunc(s.open, func(other *segment.Writer) bool { return other == w })
	s.openMu.Unlock()
	s.mu.Unlock()
	return w.Close()
}

// sync makes the batches below end durable; they must have been flushed. If
// some begin after a gap, gapsBelow is where the last of those begins, and is
// recorded durably: recovery takes any other gap for a torn write.
func (s *syncer) sync(end, gapsBelow int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.syncLocked(end, gapsBelow)
}

// syncGap records that a new segment begins after a gap, now or as soon as it can.
func (s *syncer) syncGap(base int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.syncLocked(base, base)
	if err != nil {
		s.unrecordedGap = base
		s.fallBehind()
	}
	return err
}

// syncPublished reads the log's end under the lock, which a truncation takes
// to lower it.
func (s *syncer) syncPublished() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.syncLocked(s.view.writtenEnd(), 0)
}

// syncAll covers a replicated log's high watermark too.
func (s *syncer) syncAll() error {
	if err := s.syncPublished(); err != nil || !s.view.current().replicated {
		return err
	}
	return s.save(func(*state.Facts) {})
}

func (s *syncer) syncLocked(end, gapsBelow int64) error {
	if err := inOrder(s.writable, s.secureLocked); err != nil {
		return err
	}
	if end > s.durable {
		started := time.Now()
		if err := s.syncFiles(end); err != nil {
			return err
		}
		s.meters.syncLatency.observe(time.Since(started))
	}
	// If this fails the batches are erased, so the durable offset must not go with it.
	if gapsBelow > 0 {
		if err := s.save(func(f *state.Facts) { f.GapsBelow = max(f.GapsBelow, gapsBelow) }); err != nil {
			return err
		}
	}
	if end > s.durable {
		s.durable = end
		s.note(func(f *state.Facts) { f.Durable = end })
		s.view.setDurable(end)
	}
	return nil
}

// secure finishes recovery's rewriting, if a full disk has put that off.
func (s *syncer) secure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secureLocked()
}

func (s *syncer) secureLocked() error {
	if s.insecureFrom < 0 {
		return nil
	}
	for _, scanned := range s.view.current().between(s.insecureFrom, math.MaxInt64) {
		if err := s.core.secure(context.Background(), scanned, s.durable); err != nil {
			return err
		}
	}
	s.insecureFrom = -1
	return nil
}

func (s *syncer) syncFiles(end int64) error {
	s.openMu.Lock()
	open := s.open
	s.openMu.Unlock()
	newest := s.named
	for i, w := range open {
		base := w.Segment().Base()
		if base > end {
			break
		}
		newest = base
		if done := i+1 < len(open) && open[i+1].Segment().Base() <= s.durable; base < end && !done {
			if err := w.Sync(); err != nil {
				return s.fail(err)
			}
		}
	}
	if newest == s.named {
		return nil
	}
	if err := s.syncNames(); err != nil {
		return err
	}
	s.named = newest
	return nil
}

// note changes facts that may lag, so a failure loses nothing.
func (s *syncer) note(change func(*state.Facts)) {
	if err := s.facts.Note(change); err != nil {
		s.warn("cannot update the log's state", err)
	}
}

func (s *syncer) save(change func(*state.Facts)) error {
	if err := s.writable(); err != nil {
		return err
	}
	err := s.facts.Save(change)
	if err == nil {
		return nil
	}
	s.fallBehind()
	return cmp.Or(s.fail(s.facts.Err()), err)
}

// schedule starts the interval of a [SyncEvery] policy, unless it is running.
func (s *syncer) schedule() {
	interval := time.Duration(s.options.Load().Sync)
	if interval <= 0 || s.scheduled.Load() || s.scheduled.Swap(true) {
		return
	}
	s.openMu.Lock()
	defer s.openMu.Unlock()
	s.timer = time.AfterFunc(interval, func() {
		s.scheduled.Store(false)
		s.inBackground("sync", func() error {
			err := s.syncPublished()
			if err != nil && s.writable() == nil {
				s.files.FS.After(retryInterval, s.schedule)
			}
			return err
		})
	})
}

// close waits for a sync under way, and closes every writer. The log must have
// been stopped.
func (s *syncer) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openMu.Lock()
	defer s.openMu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	for _, w := range s.open {
		err = errors.Join(err, w.Close())
	}
	s.open = nil
	return err
}
