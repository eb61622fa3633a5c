// Package syncer makes a log's segments durable, and closes those that have been rolled.
package syncer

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

// A Syncer owns the durable offset and the segments' open writers. It raises the
// offset only once the batches below it, and the names of their files, are on the
// disk. It is safe for concurrent use, and its locks are taken in the order given.
type Syncer struct {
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

// New returns the syncer of a log that is durable below an offset. It has no writer yet.
func New(m *manifest.Manifest, v *view.View, durable int64) *Syncer {
	return &Syncer{manifest: m, view: v, durable: durable, named: -1}
}

// Latency has the time of each sync, to which a journal's may be added.
func (s *Syncer) Latency() *latency.Histogram { return &s.latency }

// Writers returns how many are open.
func (s *Syncer) Writers() int { return len(s.segments()) }

func (s *Syncer) segments() []openSegment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open
}

// Track notes that the last segment has been rolled, and that next follows it.
// Either may be nil.
func (s *Syncer) Track(next *segment.Writer, rolled *replay.Rolled) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.open) - 1; rolled != nil {
		s.open = append(s.open[:last:last], openSegment{s.open[last].Writer, rolled})
	}
	if next != nil {
		s.open = append(s.open, openSegment{Writer: next})
	}
}

// Dismiss closes a writer whose batches are durable, or no longer wanted.
func (s *Syncer) Dismiss(w *segment.Writer) error {
	s.syncing.Lock()
	s.mu.Lock()
	s.open = slices.DeleteFunc(slices.Clone(s.open), func(o openSegment) bool { return o.Writer == w })
	s.mu.Unlock()
	s.syncing.Unlock()
	return w.Close()
}

// Sync makes the batches below end durable; they must have been flushed. If some
// begin after a gap, gap is where the last of those begins.
func (s *Syncer) Sync(end, gap int64) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	return s.syncLocked(end, gap)
}

// SyncPublished looks for the end under the lock, which a truncation takes to lower it.
func (s *Syncer) SyncPublished() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	var last segment.Summary
	if open := s.segments(); len(open) > 0 {
		last, _ = open[len(open)-1].Segment().Summary()
	}
	return s.syncLocked(min(last.End, s.view.Current().LogEnd), 0)
}

func (s *Syncer) syncLocked(end, gap int64) error {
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

func (s *Syncer) syncFiles(end int64) error {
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

// Trim gives back a writer's reserved space, and syncs it.
func (s *Syncer) Trim(w *segment.Writer) error {
	err := w.Trim()
	if IsFinal(w, err) {
		return s.manifest.Fail(err)
	}
	return err
}

// Seal syncs and closes the rolled segments, and has the manifest write their other files.
func (s *Syncer) Seal() (err error) {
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
		err = s.Dismiss(o.Writer)
	}
	return cmp.Or(s.manifest.Seal(closed...), err)
}

// finish makes a rolled segment's batches durable, even if it cannot be trimmed.
func (s *Syncer) finish(o openSegment) error {
	if err := s.manifest.Finish(); err != nil {
		return err
	}
	now, end := s.view.Current(), o.Staged().End
	if !now.Holds(o.Segment()) { // a trim on a full disk has dropped it
		return nil
	}
	started := time.Now()
	err := s.Trim(o.Writer)
	if err == nil && now.Synced < end { // which leaves the sync nothing to time
		s.latency.Observe(time.Since(started))
	}
	return cmp.Or(s.Sync(end, 0), err)
}

// Rewind applies a truncation, with no sync or sealing under way, and closes the
// writers of the segments that it drops.
func (s *Syncer) Rewind(edit *manifest.Truncate, tail *segment.Writer) (happened bool, err error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	s.syncing.Lock()
	happened, err = s.manifest.Apply(edit)
	if happened {
		s.durable, s.named = tail.Staged().End, tail.Staged().Base
	}
	if happened && edit.Cut == nil {
		s.Track(tail, nil)
	}
	s.syncing.Unlock()
	for _, o := range s.segments() {
		if happened && o.Writer != tail && (edit.Reset || o.Segment().Base() >= tail.Staged().Base) {
			err = errors.Join(err, s.Dismiss(o.Writer))
		}
	}
	return happened, err
}

// Close waits for the work under way, and closes every writer. The log must have stopped.
func (s *Syncer) Close() (err error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	for _, o := range s.segments() {
		err = errors.Join(err, s.Dismiss(o.Writer))
	}
	return err
}

// IsFinal reports whether a writer's error is from a sync, or says that someone has
// cut its file.
func IsFinal(w *segment.Writer, err error) bool {
	return err != nil && (w.SyncErr() != nil || errors.Is(err, segment.ErrCorrupt))
}
