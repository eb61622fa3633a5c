package appender

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/syncer"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// TruncateTo drops the records from offset on.
func (a *Appender) TruncateTo(offset int64) error {
	return a.callBetweenCommits(func() error {
		switch {
		case offset < 0:
			return view.OutOfRange(offset, 0, a.end())
		case offset >= a.end() && !a.hasUnusedEpoch():
			return nil
		case offset >= a.end():
			a.epochs = a.epochs.Below(a.end())
			a.publish()
			return a.manifest.TrimEpochs()
		}
		for {
			// A trim or a compaction that was under way may replace the segment that is cut.
			if err := a.truncate(offset); !errors.Is(err, manifest.ErrOvertaken) && !errors.Is(err, segment.ErrRetired) {
				return err
			}
		}
	})
}

// ResetAt leaves an empty log that starts at offset.
func (a *Appender) ResetAt(offset int64) error {
	return a.callBetweenCommits(func() error {
		if offset < 0 || offset == math.MaxInt64 {
			return view.OutOfRange(offset, 0, math.MaxInt64-1)
		}
		return a.reset(offset)
	})
}

func (a *Appender) reset(offset int64) error {
	name := layout.Name(offset, layout.Log+layout.Temp)
	if err := a.dir.Remove(name); err != nil {
		return err
	}
	empty, err := a.dir.Segments.Create(name, a.capacity())
	if err != nil {
		return err
	}
	edit, producers := &manifest.Truncate{Reset: true}, new(txn.State)
	edit.Tail.Set(offset, offset, producers, nil)
	if err := a.replaceTail(edit, empty, producers); err != nil {
		return err
	}
	return a.manifest.TellKafka(true)
}

func (a *Appender) truncate(offset int64) error {
	if err := steps.InOrder(a.Seal, a.syncer.SyncPublished); err != nil {
		return err
	}
	now := a.view.Current()
	if resets, err := now.Resets(offset); err != nil {
		return err
	} else if resets {
		return a.reset(offset)
	}
	if err := a.cutInPlace(now, offset); !errors.Is(err, manifest.ErrInUse) {
		return err
	}
	name := layout.Name(now.At(offset).Base(), layout.Log+layout.Temp)
	tail, producers, err := a.copyPrefix(now, offset, name)
	if err != nil {
		return errors.Join(err, a.dir.Remove(name))
	}
	edit := &manifest.Truncate{Planned: now}
	edit.Tail.Set(offset, a.highWatermarkAt(offset), producers, a.epochs.Below(offset))
	return a.replaceTail(edit, tail, producers)
}

// copyPrefix writes the batches that stay to a new file, and reads them back for
// their indexes and producers.
func (a *Appender) copyPrefix(now view.Snapshot, offset int64, name string) (*segment.Writer, *txn.State, error) {
	ctx, source := context.Background(), now.At(offset)
	var prefix *segment.Region
	err := source.Read(ctx, func(c *segment.Cursor) (err error) {
		if err := view.SeekCut(c, source.Base(), offset); err != nil {
			return err
		}
		prefix, err = c.Region(0)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	defer prefix.Close()
	err = a.dir.WriteWith(name, func(file io.Writer) error {
		_, err := prefix.WriteTo(file)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	producers, err := now.ProducersAt(ctx, source.Base(), now.HighWatermark)
	if err != nil {
		return nil, nil, err
	}
	tail, err := a.dir.Segments.OpenTail(name)
	if err != nil {
		return nil, nil, err
	}
	summary, _ := source.Summary()
	config := a.config.Load()
	seam.SetAppendTime(producers, summary.ModTime)
	err = tail.Read(ctx, summary.Rules(), math.MaxInt64, producers, nil)
	if copied, _ := tail.Segment().Summary(); err == nil && (copied.Partial || copied.Size != prefix.Size()) {
		err = cmp.Or(state.FirstDamage(ctx, source), fmt.Errorf("the copy of %s does not match it", source.Path()))
	}
	if err != nil {
		tail.Segment().Retire()
		tail.Close()
		return nil, nil, err
	}
	seam.ExpireIdle(producers, config.Now(), config.Policy.ProducerExpiry)
	writer, err := tail.Resume(a.capacity())
	return writer, producers, err
}

// replaceTail makes tail the active segment.
func (a *Appender) replaceTail(edit *manifest.Truncate, tail *segment.Writer, producers *txn.State) error {
	now := a.config.Load().Now()
	tail.Publish(now)
	edit.Segment = tail.Segment()
	happened, err := a.syncer.Rewind(edit, tail)
	if !happened {
		tail.Segment().Retire()
		_ = tail.Close() // it is not wanted
		if a.manifest.Err() == nil {
			_ = a.dir.FS.Remove(tail.Segment().Path()) // or else the next open does
		}
		return err
	}
	a.active = tail
	return a.goOnFrom(edit, producers, now, err)
}

// goOnFrom follows a truncation that has happened, at a time and perhaps with an error. It
// aborts the local transactions that have lost records by that.
func (a *Appender) goOnFrom(edit *manifest.Truncate, producers *txn.State, now int64, err error) error {
	before := a.producers
	if edit.Reset {
		a.marks = replay.Marks{}
	}
	a.marks.DropAbove(a.end())
	a.producers, a.tail = producers, edit.Tail
	a.epochs, a.cutTo = a.tail.Epochs, a.tail.End
	a.appendedAt, a.firstAppendAt, a.era = now, now, rand.Int64()
	a.dropDraft()
	a.journaled, a.truncations = 0, a.manifest.Superblock().Truncations
	a.announce()
	a.written, a.nudgedAt = nil, a.end()
	if err := a.cursors.Settle(); err != nil { // their stamps stand in for that
		a.events.Warn("cannot yet store where the truncation has left the cursors", err)
	}
	a.findOrphans(before)
	if err == nil {
		err = a.catchUp()
	}
	return cmp.Or(err, a.cause) // which is why the orphans are still there, if they are
}

// finishTruncation erases what was dropped, starts a segment at the new end if the batches
// stop short of it, and lets readers in other processes go on.
func (a *Appender) finishTruncation() error {
	if a.cutTo < 0 {
		return nil
	}
	if err := a.active.Discard(); syncer.IsFinal(a.active, err) { // which shortens a file that was cut in place
		return a.manifest.Fail(err)
	} else if err != nil {
		return err
	}
	if a.end() < a.cutTo {
		// Recording the gap needs room, and has its own place among the arrears.
		if err := a.roll(a.cutTo, a.capacity()); err != nil && (a.end() < a.cutTo || !vfs.IsFull(err)) {
			return err
		}
	}
	a.cutTo = -1
	a.manifest.EndChange()
	return nil
}
