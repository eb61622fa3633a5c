package appender

import (
	"context"
	"errors"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// cutInPlace truncates within the active segment by shortening its file. It returns
// manifest.ErrInUse, with nothing changed, if what stays must be copied instead.
func (a *Appender) cutInPlace(now view.Snapshot, offset int64) error {
	ctx, source := context.Background(), a.active.Segment()
	if now.At(offset) != source {
		return manifest.ErrInUse
	}
	var position int64
	err := source.Read(ctx, func(c *segment.Cursor) error {
		err := view.SeekCut(c, source.Base(), offset)
		position = c.Position()
		return err
	})
	if err != nil {
		return err
	}
	planned, cut, err := seam.PlanCut(ctx, a.active, position)
	if err != nil {
		return err
	} else if cut == nil {
		return manifest.ErrInUse
	}
	left := planned.(*segment.Segment)
	kept, _ := left.Summary()
	producers, err := a.producersBelow(ctx, now, kept.End)
	if err != nil {
		return err
	}
	edit := &manifest.Truncate{Planned: now, Segment: left, Cut: cut}
	edit.Tail.Set(offset, a.highWatermarkAt(offset), producers, a.epochs.Below(offset))
	happened, err := a.syncer.Rewind(edit, a.active)
	if !happened {
		return err
	}
	at := a.config.Load().Now()
	a.active.Publish(at)
	return a.goOnFrom(edit, producers, at, err)
}

// producersBelow returns the state of the producers at an offset in the active segment.
// It reads batches before that only if a producer has written since.
func (a *Appender) producersBelow(ctx context.Context, now view.Snapshot, end int64) (*txn.State, error) {
	source, active, written := a.active.Segment(), a.active.Staged(), false
	if active.HasProducers {
		err := view.Each(ctx, source, end, func(b record.Batch) (more bool, _ error) {
			written = b.ProducerID() >= 0
			return !written, nil
		})
		if errors.Is(err, segment.ErrCorrupt) { // a truncation is a way to be rid of damage
			written = true
		} else if err != nil {
			return nil, err
		}
	}
	if !written {
		return a.producers, nil
	}
	// A mark above the high watermark has forgotten the transactions that still hold it back.
	producers, from, err := a.marks.Between(active.Base, min(end, now.HighWatermark))
	if producers == nil && err == nil {
		from = active.Base
		producers, err = now.ProducersAt(ctx, from, now.HighWatermark)
	}
	if err != nil {
		return nil, err
	}
	seam.SetAppendTime(producers, active.ModTime)
	if end > from {
		err = view.Each(ctx, source, from, func(b record.Batch) (more bool, _ error) {
			producers.Apply(b)
			return b.LastOffset()+1 < end, nil
		})
	}
	config := a.config.Load()
	seam.ExpireIdle(producers, config.Now(), config.Policy.ProducerExpiry)
	return producers, err
}
