package view

import (
	"context"
	"slices"
	"sort"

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

// maxCounted bounds the batches that a backlog looks at.
const maxCounted = 1000

// Backlogs returns, for each offset, how many records lie from there up to the high watermark,
// other than markers and aborted ones. Where it would have to read too much, or from a store,
// or cannot read, every offset counts.
func (now *Snapshot) Backlogs(ctx context.Context, offsets []int64) (map[int64]int64, error) {
	backlogs := make(map[int64]int64)
	if len(offsets) == 0 {
		return backlogs, nil
	}
	sparse := now.sparseFrom(slices.Min(offsets))
	for _, offset := range offsets {
		if _, known := backlogs[offset]; known {
			continue
		}
		from := min(max(offset, now.LogStart), now.HighWatermark)
		count := backlogCount{ctx: ctx, now: now, next: from, records: now.HighWatermark - from}
		first := sort.Search(len(sparse), func(i int) bool { return sparse[i].end > from })
		for i := first; i < len(sparse) && count.batches < maxCounted; i++ {
			count.next = max(count.next, sparse[i].Base())
			count.batches++ // so that segments which cannot be read count too
			_ = sparse[i].Read(ctx, func(c *segment.Cursor) error { return count.walk(c, sparse[i].end) })
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		backlogs[offset] = count.records
	}
	return backlogs, nil
}

// A sparseSegment is a local one in which an offset below its end may have no record to show.
type sparseSegment struct {
	*segment.Segment
	end int64
}

func (now *Snapshot) sparseFrom(offset int64) (sparse []sparseSegment) {
	segments := now.Between(now.At(offset).Base(), now.HighWatermark)
	for i, s := range segments {
		end := now.HighWatermark
		if i+1 < len(segments) {
			end = segments[i+1].Base()
		}
		summary, known := s.Summary()
		if known && !s.IsRemote() && (summary.HasProducers || max(summary.Rules().GapsBelow, now.gapsBelow) > s.Base() || summary.End < end) {
			sparse = append(sparse, sparseSegment{s, end})
		}
	}
	return sparse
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
