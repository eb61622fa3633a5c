package log

import (
	"cmp"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// makeRoom rolls if the active segment should not take size more bytes, with
// the offsets from first to last.
func (w *writer) makeRoom(r *request, size, first, last, timestamp int64) error {
	o, active := r.options, w.active.Staged()
	age := r.now - w.firstAppendAt
	if active.FirstTimestamp != record.NoTimestamp {
		age = timestamp - active.FirstTimestamp
	}
	if w.active.Fits(size, last) && active.Size+size <= o.SegmentBytes &&
		(active.Size == 0 || age <= o.rollAge() && !w.active.IndexFull(o.IndexBytes)) {
		return nil
	}
	if err := w.settle(); err != nil {
		return err
	}
	return w.roll(first, o.SegmentBytes)
}

func (w *writer) rollNow() error {
	if w.active.Staged().Size == 0 {
		return nil
	}
	return w.roll(w.end(), w.options.Load().SegmentBytes)
}

// roll starts a segment at base, and leaves the old one to the keeper. Nothing
// may be staged.
func (w *writer) roll(base, capacity int64) error {
	// What a failed write has left can wait for the keeper, unless its offsets are
	// about to become a gap.
	if err := w.active.Discard(); err != nil && (!vfs.IsFull(err) || base > w.end() || w.active.SyncErr() != nil) {
		return w.discard(err)
	}
	if base == w.active.Staged().Base {
		return w.enlarge(capacity)
	}
	if err := w.keeper.relieve(); err != nil {
		return err
	}
	name := layout.Name(base, layout.Log)
	next, err := w.dir.Create(name, capacity)
	if err != nil {
		// Left behind, the file would claim offsets that the old segment may yet get.
		if made, statErr := w.files.Has(name); made || statErr != nil {
			w.keeper.mu.Lock()
			defer w.keeper.mu.Unlock()
			_ = w.keeper.carryOut(func() error { return w.files.Remove(name) }, w.syncNames)
		}
		return cmp.Or(w.writable(), err)
	}
	w.expireProducers()
	old, end := w.sealing(base), w.end()
	w.active, w.appendedAt = next, w.options.Load().now()
	next.Publish(w.appendedAt)
	w.syncer.track(next)
	w.view.edit(func(_ *marks, c *contents) { c.push(next.Segment()) })
	w.keeper.enqueue(old)
	w.keeper.sealInBackground()
	w.meters.rolls.Add(1)
	w.emit(Rolled{BaseOffset: base})
	if base > end {
		err = w.syncer.syncGap(base)
	}
	if w.writable() == nil {
		w.publish()
	}
	return err
}

// enlarge gives an empty active segment the capacity of new options.
func (w *writer) enlarge(capacity int64) error {
	old := w.active
	if err := w.trimWriter(old); err != nil {
		return err
	}
	next, err := w.dir.Create(layout.Name(w.end(), layout.Log), capacity)
	if err != nil {
		return err
	}
	w.active = next
	w.view.edit(func(_ *marks, c *contents) { c.substitute(next.Segment()) })
	old.Segment().Retire()
	w.syncer.track(next)
	return w.syncer.dismiss(old)
}

// sealing describes the active segment for the keeper, as if next followed it.
func (w *writer) sealing(next int64) *sealing {
	job := newSealing(w.active.Segment(), next, w.producers)
	job.writer = w.active
	return job
}

func newSealing(s *segment.Segment, next int64, producers *txn.State) *sealing {
	job := &sealing{segment: s, next: next, stable: next, snapshot: producers.AppendSnapshot(nil)}
	job.windows = producers.AppendWindows(nil, job.snapshot)
	if first, open := producers.FirstOpen(); open {
		job.stable = first
	}
	return job
}

func (w *writer) expireProducers() { expireProducers(w.producers, w.options.Load()) }

func expireProducers(producers *txn.State, o *Options) {
	if o.ProducerExpiry > 0 {
		producers.ExpireIdle(o.now() - o.ProducerExpiry.Milliseconds())
	}
}
