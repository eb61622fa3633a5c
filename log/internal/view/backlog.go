package view

import (
	"context"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// BlankUntil returns how far, from one offset up to another, a committed reader is known
// to have nothing to get. What cannot be read is not known.
func (now *Snapshot) BlankUntil(ctx context.Context, from, to int64) int64 {
	to = min(to, now.LastStable)
	var aborts AbortFilter
	for s := now.At(from); s != nil && from < to && s.Base() < to; s = now.After(s) {
		next := max(from, s.Base())
		if summary, known := s.Summary(); known && !summary.HasProducers && summary.Rules().GapsBelow <= s.Base() && next < summary.End {
			return next
		}
		var found bool
		err := s.Read(ctx, func(c *segment.Cursor) (err error) {
			next, found, err = now.findShown(ctx, c, &aborts, next, to)
			return err
		})
		switch {
		case err != nil || !now.Truncation.IsLast():
			return from
		case found:
			return next
		}
	}
	return max(from, to)
}

// findShown returns where, from one offset up to another, a segment's first batch begins that
// has records for a committed reader, or may yet have.
func (now *Snapshot) findShown(ctx context.Context, c *segment.Cursor, aborts *AbortFilter, from, to int64) (at int64, found bool, err error) {
	if err := c.SeekOffset(from); err != nil {
		return from, false, err
	}
	for from < to {
		b, err := c.Next()
		if b == nil {
			return from, false, err
		}
		if b.Magic() >= 2 {
			from = min(max(from, b.BaseOffset()), to)
		}
		hidden := b.IsControl() || b.Count() == 0
		if !hidden && b.IsTransactional() && b.LastOffset() < now.LastStable {
			hidden, err = aborts.Hides(ctx, now.Version, b, now.LastStable)
		}
		if !hidden || err != nil {
			return from, true, err
		}
		from = b.LastOffset() + 1
	}
	return to, false, nil
}

// maxCounted bounds the batches that Backlog looks at.
const maxCounted = 1000

// Backlog returns how many records lie from an offset up to the high watermark, other than
// markers and aborted ones. Where it would have to read too much, or from a store, or
// cannot read, every offset counts.
func (now *Snapshot) Backlog(ctx context.Context, from int64) int64 {
	from = min(max(from, now.LogStart), now.HighWatermark)
	count := backlogCount{ctx: ctx, now: now, next: from, records: now.HighWatermark - from}
	for s := now.At(from); s != nil && count.batches < maxCounted; s = now.After(s) {
		summary, known := s.Summary()
		if !known || s.IsRemote() {
			continue
		}
		end := now.HighWatermark
		if following := now.After(s); following != nil {
			end = min(end, following.Base())
		}
		count.next = max(count.next, s.Base())
		if count.next < end && (summary.HasProducers || max(summary.Rules().GapsBelow, now.gapsBelow) > s.Base() || summary.End < end) {
			_ = s.Read(ctx, func(c *segment.Cursor) error { return count.walk(c, end) })
		}
	}
	return count.records
}

// A backlogCount takes from a number of offsets those that it finds to have no record.
type backlogCount struct {
	ctx              context.Context
	now              *Snapshot
	aborts           AbortFilter
	next             int64 // the first offset that has not been looked at
	records, batches int64
}

// walk reads only headers, up to an offset.
func (n *backlogCount) walk(c *segment.Cursor, end int64) error {
	if err := c.SeekOffset(n.next); err != nil {
		return err
	}
	for ; n.next < end && n.batches < maxCounted; n.batches++ {
		header, err := c.Peek()
		if err != nil {
			return err
		}
		next, records := end, int64(0)
		if header != nil {
			next = min(header.LastOffset()+1, end)
			if records, err = n.shown(header, next); err != nil {
				return err
			}
			c.Skip(header)
		}
		n.records -= next - n.next - records
		n.next = next
	}
	return nil
}

// shown returns how many of a batch's records below an offset are yet to be counted.
func (n *backlogCount) shown(header record.Batch, below int64) (int64, error) {
	if header.Magic() < 2 {
		return below - n.next, nil
	}
	hidden, err := header.IsControl(), error(nil)
	if !hidden && header.IsTransactional() && header.LastOffset() < n.now.LastStable {
		hidden, err = n.aborts.Hides(n.ctx, n.now.Version, header, n.now.LastStable)
	}
	if hidden {
		return 0, nil
	}
	return max(min(int64(header.Count()), below-max(n.next, header.BaseOffset())), 0), err
}
