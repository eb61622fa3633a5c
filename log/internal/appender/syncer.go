package appender

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/strake/strake/log/internal/latency"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// A syncer owns the durable offset and the segments' open writers. It raises the
// offset only once the batches below it, and the names of their files, are on the
// disk. It is safe for concurrent use, and its locks are taken in the order given.
type syncer struct {
	manifest *manifest.Manifest
	view     *view.View
	latency  latency.Histogram

	sealing sync.Mutex // held while rolled segments are synced and closed

	syncing sync.Mutex // guards these two, and is held over a sync
	durable int64
	named   int64 // the base of the last segment whose name is durable

	mu   sync.Mutex    // guards open, and is never held over I/O, so that no roll waits
	open []openSegment // oldest first; replaced or appended to, never changed
}

// An openSegment still has its writer. All but the active one have been rolled.
type openSegment struct {
	*segment.Writer
	rolled *replay.Rolled
}

func (s *syncer) segments() []openSegment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open
}

// track notes that the last segment has been rolled, and that next follows it.
// Either may be nil.
func (s *syncer) track(next *segment.Writer, rolled *replay.Rolled) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.open) - 1; rolled != nil {
		s.open = append(s.open[:last:last], openSegment{s.open[last].Writer, rolled})
	}
	if next != nil {
		s.open = append(s.open, openSegment{Writer: next})
	}
}

// dismiss closes a writer whose batches are durable, or no longer wanted.
func (s *syncer) dismiss(w *segment.Writer) error {
	s.syncing.Lock()
	s.mu.Lock()
	s.open = slices.DeleteFunc(slices.Clone(s.open), func(o openSegment) bool { return o.Writer == w })
	s.mu.Unlock()
	s.syncing.Unlock()
	return w.Close()
}

// sync makes the batches below end durable; they must have been flushed. If some
// begin after a gap, gap is where the last of those begins.
func (s *syncer) sync(end, gap int64) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	return s.syncLocked(end, gap)
}

// syncPublished looks for the end under the lock, which a truncation takes to lower it.
func (s *syncer) syncPublished() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	var last segment.Summary
	if open := s.segments(); len(open) > 0 {
		last, _ = open[len(open)-1].Segment().Summary()
	}
	return s.syncLocked(min(last.End, s.view.Current().LogEnd), 0)
}

func (s *syncer) syncLocked(end, gap int64) error {
	if err := steps.InOrder(s.manifest.Err, s.manifest.Secure); err != nil {
		return err
	}
	if end > s.durable {
		started := time.Now()
		if err := s.syncFiles(end); err != nil {
			return err
		}
		s.latency.Observe(time.Since(started))
	}
	// If this fails the batches are erased, so the durable offset must not go with it.
	if gap > 0 {
		if err := s.manifest.SaveGap(gap); err != nil {
			return err
		}
	}
	if end > s.durable {
		s.durable = end
		s.manifest.NoteDurable(end)
	}
	return nil
}

func (s *syncer) syncFiles(end int64) error {
	newest := s.named
	for _, o := range s.segments() {
		base := o.Segment().Base()
		if base > end {
			break
		}
		newest = base
		if base < end && (o.rolled == nil || o.rolled.Next > s.durable) {
			if err := o.Sync(); err != nil {
				return s.manifest.Fail(err)
			}
		}
	}
	if newest != s.named {
		if err := s.manifest.SyncNames(); err != nil {
			return err
		}
	}
	s.named = newest
	return nil
}

// trim gives back a writer's reserved space, and syncs it.
func (s *syncer) trim(w *segment.Writer) error {
	err := w.Trim()
	if isFinal(w, err) {
		return s.manifest.Fail(err)
	}
	return err
}

// seal syncs and closes the rolled segments, and has the manifest write their other files.
func (s *syncer) seal() (err error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	var closed []*replay.Rolled
	for _, o := range s.segments() {
		if o.rolled == nil {
			continue
		}
		err = s.finish(o)
		if err != nil {
			break
		}
		closed = append(closed, o.rolled)
		err = s.dismiss(o.Writer)
	}
	return cmp.Or(s.manifest.Seal(closed...), err)
}

// finish makes a rolled segment's batches durable, even if it cannot be trimmed.
func (s *syncer) finish(o openSegment) error {
	if err := s.manifest.Finish(); err != nil {
		return err
	}
	now, end := s.view.Current(), o.Staged().End
	if !now.Holds(o.Segment()) { // a trim on a full disk has dropped it
		return nil
	}
	started := time.Now()
	err := s.trim(o.Writer)
	if err == nil && now.Synced < end { // which leaves the sync nothing to time
		s.latency.Observe(time.Since(started))
	}
	return cmp.Or(s.sync(end, 0), err)
}

// rewind applies a truncation, with no sync or sealing under way, and closes the
// writers of the segments that it drops.
func (s *syncer) rewind(edit *manifest.Truncate, tail *segment.Writer) (happened bool, err error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	s.syncing.Lock()
	happened, err = s.manifest.Apply(edit)
	if happened {
		s.durable, s.named = tail.Staged().End, tail.Staged().Base
	}
	if happened && edit.Cut == nil {
		s.track(tail, nil)
	}
	s.syncing.Unlock()
	for _, o := range s.segments() {
		if happened && o.Writer != tail && (edit.Reset || o.Segment().Base() >= tail.Staged().Base) {
			err = errors.Join(err, s.dismiss(o.Writer))
		}
	}
	return happened, err
}

// close waits for the work under way, and closes every writer. The log must have stopped.
func (s *syncer) close() (err error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	for _, o := range s.segments() {
		err = errors.Join(err, s.dismiss(o.Writer))
	}
	return err
}

// Sync makes every append and acknowledgement that has returned, and a replicated log's high
// watermark, durable. It goes through the door only if the log is behind.
func (a *Appender) Sync() error {
	err := a.Err()
	if err == nil && a.isBehind() {
		err = a.call(a.catchUp)
	}
	if err == nil && !a.isJournaled() {
		err = a.syncer.syncPublished()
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
	err := a.syncer.seal()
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
			a.inBackground("seal", a.syncer.seal)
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
	if !a.inBackground("sync", a.syncer.syncPublished) {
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
