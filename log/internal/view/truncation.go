package view

import (
	"context"
	"fmt"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Resets reports whether a truncation to offset leaves nothing, or why it cannot be made.
func (now Snapshot) Resets(offset int64) (bool, error) {
	remote := now.At(offset).IsRemote()
	if offset > now.LogStart && remote {
		return false, fmt.Errorf("%w: offset %d is only in the object store; truncate to %d or later, or reset the log", ErrOutOfRange, offset, now.LocalStart)
	}
	return offset < now.LogStart || remote, nil
}

// SeekCut moves, in the segment at base, to the first batch that a truncation to offset
// drops. If that begins below offset, it goes on the word of its header, which must
// therefore match its CRC.
func SeekCut(c *segment.Cursor, base, offset int64) error {
	if offset <= base {
		return nil
	}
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

// TruncationPlan is log.TruncationPlan.
type TruncationPlan struct {
	FirstDropped int64
	Uncommitted  []int64
	Doubt        error
}

// PlanTruncation returns what a truncation to offset would do.
func (now Snapshot) PlanTruncation(ctx context.Context, d *record.Decoder, offset int64) (p TruncationPlan, err error) {
	if offset < 0 {
		return p, OutOfRange(offset, 0, now.LogEnd)
	}
	p.FirstDropped = min(max(offset, now.LogStart), now.LogEnd)
	if _, err := now.Resets(offset); err != nil || offset <= now.LogStart || offset >= now.LogEnd {
		return p, err
	}
	first := true
	note := func(b record.Batch) (more bool, _ error) {
		if b.BaseOffset() >= now.LogEnd {
			return false, nil
		}
		// The header of a batch of magic 0 or 1 does not say where it begins.
		if first && d.Reset(b) == nil {
			if r := d.Next(); r != nil {
				p.FirstDropped = max(now.LogStart, min(offset, r.Offset))
			}
		}
		first = false
		m, ok, _ := b.Marker() // one that does not parse commits nothing
		began := m.ProducerID - txn.FirstLocalID
		if ok && m.Commit && began >= 0 && began < p.FirstDropped && p.FirstDropped > now.LogStart {
			p.Uncommitted = append(p.Uncommitted, began)
		}
		return true, nil
	}
	for s := now.At(offset); s != nil && p.Doubt == nil; s = now.After(s) {
		p.Doubt = Each(ctx, s, offset, note)
	}
	return p, nil
}
