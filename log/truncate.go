package log

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// TruncateTo durably drops the records from offset on, with the whole of a batch
// that straddles it, so that the log ends at offset. Below the log start it is
// [Log.ResetAt]. Producer state becomes what it was at offset, and a reader that
// was past it gets a [*TruncatedError].
//
// A local transaction that loses records or its marker is then aborted, which
// appends a marker.
//
// The part of the segment that stays is copied, because bytes lent to readers
// must not change. That takes time, and room on the disk.
func (l *Log) TruncateTo(offset int64) error {
	return l.write(func(w *writer) error {
		switch {
		case offset < 0:
			return outOfRange(offset, 0, w.end())
		case offset >= w.end():
			return w.dropUnusedEpoch()
		}
		return w.truncate(offset)
	})
}

// ResetAt durably drops every record, epoch and producer, and leaves an empty
// log that starts at offset.
func (l *Log) ResetAt(offset int64) error {
	return l.write(func(w *writer) error {
		if offset < 0 || offset == math.MaxInt64 {
			return outOfRange(offset, 0, math.MaxInt64-1)
		}
		return w.reset(offset)
	})
}

// dropUnusedEpoch forgets an epoch that has no batch.
func (w *writer) dropUnusedEpoch() error {
	used := w.epochs.Below(w.end())
	if len(used) == len(w.epochs) {
		return nil
	}
	w.keeper.mu.Lock()
	defer w.keeper.mu.Unlock()
	w.setEpochs(used)
	return w.keeper.carryOut(w.keeper.trimEpochs)
}

// A newTail is a segment, still under a temporary name, that is to end the log.
type newTail struct {
	writer    *segment.Writer
	producers *txn.State
	logEnd    int64 // beyond its batches, if it was cut inside one or inside a gap
	reset     bool
}

func (w *writer) reset(offset int64) error {
	w.keeper.mu.Lock()
	err := w.resetLocked(offset)
	w.keeper.mu.Unlock()
	if err != nil {
		return err
	}
	return w.catchUp()
}

func (w *writer) resetLocked(offset int64) error {
	name := layout.Name(offset, layout.Log+vfs.TempSuffix)
	if err := w.files.Remove(name); err != nil {
		return err
	}
	empty, err := w.dir.Create(name, w.options.Load().SegmentBytes)
	if err != nil {
		return err
	}
	if err := w.replaceTail(newTail{writer: empty, producers: new(txn.State), logEnd: offset, reset: true}); err != nil {
		return err
	}
	return w.keeper.tellKafka(offset)
}

func (w *writer) truncate(offset int64) error {
	if err := inOrder(func() error { return w.cutAt(offset) }, w.catchUp); err != nil {
		return err
	}
	return w.abortOrphans() // for its error, which catchUp keeps to itself
}

// finishTruncation starts a segment at the new end if the batches stop short of
// it, and lets readers in other processes go on.
func (w *writer) finishTruncation() error {
	if w.cutTo < 0 {
		return nil
	}
	if w.end() < w.cutTo {
		if err := w.roll(w.cutTo, w.options.Load().SegmentBytes); err != nil && (w.end() < w.cutTo || !vfs.IsFull(err)) {
			return err
		}
	}
	w.cutTo = -1
	w.facts.Owe((*state.Facts).EndChange)
	return nil
}

func (w *writer) cutAt(offset int64) error {
	k := w.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	now := w.view.current()
	switch remote := now.at(offset).IsRemote(); {
	case offset < now.LogStart || offset == now.LogStart && remote:
		return w.resetLocked(offset)
	case remote:
		return fmt.Errorf("%w: offset %d is only in the object store; truncate to %d or later, or reset the log",
			ErrOffsetOutOfRange, offset, now.localStart)
	}
	if err := inOrder(k.sealIfRoomLocked, w.syncer.syncPublished); err != nil {
		return err
	}
	name := layout.Name(now.at(offset).Base(), layout.Log+vfs.TempSuffix)
	tail, err := w.copyPrefix(now, offset, name)
	if err != nil {
		return errors.Join(err, w.files.Remove(name))
	}
	return w.replaceTail(tail)
}

// copyPrefix writes the batches that stay to a new file, and reads them back for
// their indexes and producers.
func (w *writer) copyPrefix(now snapshot, offset int64, name string) (newTail, error) {
	ctx, cut := context.Background(), now.at(offset)
	var prefix *segment.Region
	err := cut.Read(ctx, func(c *segment.Cursor) (err error) {
		if offset > cut.Base() {
			err = seekCut(c, offset)
		}
		if err == nil {
			prefix, err = c.Region(0)
		}
		return err
	})
	if err != nil {
		return newTail{}, err
	}
	defer prefix.Close()
	err = w.files.WriteWith(name, func(file io.Writer) error {
		_, err := prefix.WriteTo(file)
		return err
	})
	if err != nil {
		return newTail{}, err
	}

	producers, err := replayProducers(ctx, w.files, now.contents, cut.Base(), now.HighWatermark)
	if err != nil {
		return newTail{}, err
	}
	tail, err := w.dir.OpenTail(name)
	if err != nil {
		return newTail{}, err
	}
	summary, _ := cut.Summary()
	producers.SetAppendTime(summary.ModTime)
	err = tail.Read(ctx, summary.Rules(), math.MaxInt64, producers, nil)
	if copied, _ := tail.Segment().Summary(); err == nil && (copied.Partial || copied.Size != prefix.Size()) {
		err = damageIn(ctx, cut)
	}
	if err != nil {
		tail.Segment().Retire()
		tail.Close()
		return newTail{}, err
	}
	expireProducers(producers, w.options.Load())
	writer, err := tail.Resume(w.options.Load().SegmentBytes)
	return newTail{writer: writer, producers: producers, logEnd: offset}, err
}

// seekCut moves to the first batch that goes. If that begins below offset, it
// goes on the word of its header, which must therefore match its CRC.
func seekCut(c *segment.Cursor, offset int64) error {
	if err := c.SeekOffset(offset); err != nil {
		return err
	}
	if header, err := c.Peek(); header == nil || err != nil || header.BaseOffset() >= offset {
		return err
	}
	if _, err := c.Next(); err != nil {
		return err
	}
	return c.SeekOffset(offset)
}

// damageIn places the damage that a copy of a segment has shown.
func damageIn(ctx context.Context, s *segment.Segment) error {
	damage, err := s.Check(ctx, nil)
	if len(damage) > 0 {
		return damage[0]
	}
	return errors.Join(err, fmt.Errorf("the copy of %s does not match it", s.Path()))
}

// replaceTail puts tail in the place of the segments from its base on. The
// facts come first: whichever files a crash then leaves, recovery finds a prefix
// of the old log that reaches at least as far as the new one.
func (w *writer) replaceTail(tail newTail) error {
	old, before, now, kept := w.active, w.producers, w.view.current(), tail.writer.Segment()
	from := kept.Base()
	if tail.reset {
		from = -1
	}
	doomed := now.between(from, math.MaxInt64)
	if err := w.commitTail(tail, doomed); err != nil {
		kept.Retire()
		err = errors.Join(err, tail.writer.Close())
		if w.writable() == nil {
			_ = w.files.FS.Remove(kept.Path()) // or else the next open does
		}
		return err
	}
	retire(doomed...)
	w.cutTo = tail.logEnd
	w.fallBehind()
	orphaned := w.orphans
	w.findOrphans(func(p txn.Producer) bool {
		was, ok := before.Producer(p.ID)
		return !ok || was.LastOffset != p.LastOffset || slices.Contains(orphaned, p.ID)
	})
	dismissErr := w.dismissWriters(old, from)

	slices.Reverse(doomed)
	if !tail.reset {
		doomed = doomed[:len(doomed)-1] // the rename replaces it, and its snapshot holds
	}
	stale := layout.SideFiles(kept.Base())
	var snapshots []string // go first, lest one outlive its producers' recent batches
	for _, s := range doomed {
		snapshots = append(snapshots, layout.Name(s.Base(), layout.Snapshot))
	}
	if loose := w.keeper.looseOffset; loose > w.end() || tail.reset && loose >= 0 {
		snapshots = append(snapshots, layout.Name(loose, layout.Snapshot))
		stale, w.keeper.looseOffset = append(stale, layout.Name(loose, layout.Window)), -1
	}
	err := w.keeper.carryOut(
		func() error { return w.files.Remove(snapshots...) },
		w.syncNames,
		func() error { return w.keeper.removeSegments(doomed) },
		func() error { return w.files.Remove(stale...) },
		w.syncNames,
		func() error { return kept.Rename("") },
		w.syncNames,
		w.keeper.trimEpochs,
	)
	return errors.Join(err, dismissErr)
}

// commitTail makes the truncation a fact, and shows it to readers.
func (w *writer) commitTail(tail newTail, doomed []*segment.Segment) error {
	s, kept := w.syncer, tail.writer.Staged()
	s.mu.Lock()
	defer s.mu.Unlock()
	highWatermark, epochs := min(w.highWatermark, tail.logEnd), w.epochs.Below(tail.logEnd)
	if tail.reset {
		highWatermark, epochs = tail.logEnd, nil
	}
	var facts state.Facts
	err := s.save(func(f *state.Facts) {
		f.Truncated(tail.logEnd)
		f.Durable, f.HighWatermark = kept.End, highWatermark
		f.GapsBelow, f.CleanedEnd, f.TieredEnd = min(f.GapsBelow, kept.End), min(f.CleanedEnd, kept.Base), min(f.TieredEnd, kept.Base)
		if tail.reset {
			f.Resetting, f.LogStart, f.LocalStart = 1, kept.Base, kept.Base
			f.GapsBelow, f.CleanedEnd, f.TieredEnd, f.NextHorizon = 0, 0, 0, 0
		}
		facts = *f
	})
	if err != nil {
		return err
	}
	s.track(tail.writer)
	s.durable, s.named = kept.End, kept.Base
	w.active, w.producers, w.highWatermark, w.epochs = tail.writer, tail.producers, highWatermark, epochs
	w.appendedAt = w.options.Load().now()
	w.firstAppendAt = w.appendedAt
	tail.writer.Publish(w.appendedAt)
	w.view.edit(func(m *marks, c *contents) {
		c.remove(doomed...)
		c.push(tail.writer.Segment())
		c.truncated(tail.logEnd)
		c.epochs, c.localStart, c.tieredEnd = epochs, facts.LocalStart, facts.TieredEnd
		m.logStart, m.durable = facts.LogStart, kept.End
		m.advance(tail.logEnd, w.highWatermarkAt(tail.logEnd), w.producers)
	})
	w.lock.Announce(kept.End, w.appendedAt)
	return nil
}

// dismissWriters closes the writers of dropped segments, and forgets their sealing.
func (w *writer) dismissWriters(active *segment.Writer, from int64) error {
	err := w.syncer.dismiss(active)
	dropped := func(job *sealing) bool { return job.next > from }
	for _, job := range w.keeper.queued() {
		if dropped(job) && job.writer != nil {
			err = errors.Join(err, w.syncer.dismiss(job.writer))
		}
	}
	w.keeper.dequeue(func(queue []*sealing) []*sealing { return slices.DeleteFunc(queue, dropped) })
	return err
}
