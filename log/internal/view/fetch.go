package view

import (
	"context"

	"github.com/strake/strake/index"
	"github.com/strake/strake/segment"
)

// A Fetch takes whole batches of one segment, as log.Fetch describes.
type Fetch struct {
	Isolation Isolation
	MaxBytes  int64
	Strict    bool

	// The rest is its result.
	Next    int64
	Aborted []index.Aborted
	Region  segment.Region
}

// From fetches from an offset or a position.
func (f *Fetch) From(ctx context.Context, now Snapshot, position int64) error {
	from, err := now.Resolve(position, f.Isolation)
	if err != nil {
		return err
	}
	f.Next, f.Aborted = from, nil
	bound := now.Bound(f.Isolation)
	for s := now.At(from); s != nil; s = now.After(s) {
		f.Next = max(f.Next, min(s.Base(), bound))
		if f.Next >= bound {
			break
		}
		exhausted := false
		err := s.Read(ctx, func(c *segment.Cursor) (err error) {
			if err := c.SeekOffset(from); err != nil {
				return err
			}
			exhausted, err = f.take(ctx, now.Version, c, bound)
			return err
		})
		if err != nil || !exhausted {
			return err
		}
	}
	return nil
}

// take takes the batches at the cursor, and reports whether the segment has none.
func (f *Fetch) take(ctx context.Context, v *Version, c *segment.Cursor, bound int64) (exhausted bool, err error) {
	start, from, transactional := c.Position(), f.Next, false
	for f.Next < bound {
		first := c.Position() == start
		header, err := c.Peek()
		if first && (header == nil || err != nil) {
			return err == nil, err
		}
		if first && header.LastOffset() >= bound {
			_, err := c.Next() // a damaged count of offsets would otherwise stall the consumer for good
			return false, err
		}
		// Damage further on is left to the fetch that begins there.
		if header == nil || err != nil || header.LastOffset() >= bound ||
			c.Position()+header.Size()-start > f.MaxBytes && (!first || f.Strict) {
			break
		}
		transactional = transactional || header.IsTransactional()
		f.Next = header.LastOffset() + 1
		c.Skip(header)
	}
	if c.Position() == start {
		return false, nil
	}
	if transactional && f.Isolation == ReadCommitted {
		if f.Aborted, err = v.Aborted(ctx, from, f.Next); err != nil {
			return false, err
		}
	}
	region, err := c.Region(start)
	if err == nil {
		f.Region = *region
	}
	return false, err
}
