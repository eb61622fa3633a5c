package view

import (
	"context"
	"errors"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Listed is log.ListedOffset.
type Listed struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// NotFound is the answer where there is none.
var NotFound = Listed{Offset: -1, Timestamp: record.NoTimestamp, LeaderEpoch: epoch.None}

// FindNewest returns the first record with the greatest timestamp.
func (now Snapshot) FindNewest(ctx context.Context, d *record.Decoder) (Listed, error) {
	newest := int64(record.NoTimestamp)
	for e := range now.from(0) {
		summary, err := e.segment.Summarize(ctx)
		if err == nil && summary.End > now.LogEnd { // it has grown since the snapshot
			err = e.segment.Read(ctx, func(c *segment.Cursor) (err error) {
				summary.MaxTimestamp, err = c.MaxTimestampBelow(now.LogEnd)
				return err
			})
		}
		if err != nil {
			return NotFound, err
		}
		if damage := e.segment.Damage(); summary.Partial && len(damage) > 0 {
			return NotFound, damage[0]
		}
		newest = max(newest, summary.MaxTimestamp)
	}
	if newest == record.NoTimestamp {
		return NotFound, nil
	}
	return now.FindTime(ctx, d, newest, 0)
}

// FindTime returns the first record from an offset on that is not older than
// timestamp.
func (v *Version) FindTime(ctx context.Context, d *record.Decoder, timestamp, from int64) (found Listed, err error) {
	found = NotFound
	search := func(c *segment.Cursor) error {
		if err := c.SeekTime(timestamp, from); err != nil {
			return err
		}
		for {
			b, err := c.Next()
			if b == nil {
				return err
			}
			if b.MaxTimestamp() < timestamp {
				continue
			}
			_ = d.Reset(b) // Err has it
			for r := d.Next(); r != nil; r = d.Next() {
				if r.Timestamp >= timestamp && r.Offset >= from {
					found = Listed{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch()}
					return nil
				}
			}
			if err := d.Err(); err != nil {
				return v.Undecodable(ctx, b.BaseOffset(), err)
			}
		}
	}
	// No segment between the first and this one reaches the timestamp.
	likely := v.floor(entry{base: byTime, newestBefore: timestamp})
	for s := v.At(from); s != nil; {
		summary, err := s.Summarize(ctx)
		if err == nil && (summary.MaxTimestamp >= timestamp || summary.Partial) {
			err = s.Read(ctx, search)
		}
		if err != nil || found.Offset >= 0 {
			return found, err
		}
		if s.Base() < likely.base {
			s = likely.segment
		} else {
			s = v.After(s)
		}
	}
	return found, nil
}

// TimeAt returns the timestamp of the batch at an offset, or none if it cannot be
// had from the local disk.
func (v *Version) TimeAt(ctx context.Context, offset int64) (timestamp int64, err error) {
	timestamp = record.NoTimestamp
	err = Each(ctx, v.At(max(offset, v.LocalStart)), offset, func(b record.Batch) (bool, error) {
		timestamp = b.MaxTimestamp()
		return false, nil
	})
	if errors.Is(err, segment.ErrCorrupt) {
		err = nil
	}
	return timestamp, err
}
