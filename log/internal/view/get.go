package view

import (
	"context"
	"errors"
	"fmt"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// ErrNoRecord is described in package log.
var ErrNoRecord = errors.New("no record")

func noRecord(offset int64, reason string) error {
	return fmt.Errorf("%w: offset %d %s", ErrNoRecord, offset, reason)
}

// Get sets found to a copy of the record at an offset or a position.
func (now *Snapshot) Get(ctx context.Context, d *record.Decoder, position int64, i Isolation, found *record.Record) error {
	offset, err := now.Resolve(position, i)
	if bound := now.Bound(i); err != nil || offset >= bound {
		return now.beyond(position, i)
	}
	var undecodable error
	err = now.At(offset).Read(ctx, func(c *segment.Cursor) error {
		if err := seam.FindBatch(c, offset); err != nil {
			return err
		}
		b, err := c.Next()
		if err == nil {
			err = now.checkShown(ctx, b, offset, i)
		}
		if err != nil {
			return err
		}
		if undecodable = d.Reset(b); undecodable != nil {
			return nil
		}
		v := d.Next()
		for v != nil && v.Offset < offset {
			v = d.Next()
		}
		if v != nil && v.Offset == offset {
			copyRecord(found, v)
		} else if undecodable = d.Err(); undecodable == nil {
			return noRecord(offset, "lies in a gap")
		}
		return nil
	})
	if undecodable != nil {
		return now.Undecodable(ctx, offset, undecodable)
	}
	return err
}

func (now *Snapshot) beyond(position int64, i Isolation) error {
	if i == ReadCommitted && position >= now.LastStable && position < now.HighWatermark && now.Damage != nil {
		return now.Damage // it may be what holds the last stable offset back
	}
	return OutOfRange(position, now.LogStart, now.Bound(i)-1)
}

// checkShown returns why an isolation level shows no record of b at offset. That is the
// first batch to end at or after it, or nil.
func (now *Snapshot) checkShown(ctx context.Context, b record.Batch, offset int64, i Isolation) error {
	switch {
	case b == nil || b.Magic() >= 2 && b.BaseOffset() > offset: // an older header does not say where it begins
		return noRecord(offset, "lies in a gap")
	case b.LastOffset() >= now.Bound(i):
		return fmt.Errorf("%w: the batch with offset %d reaches beyond %d", ErrOutOfRange, offset, now.Bound(i)-1)
	case b.IsControl():
		return noRecord(offset, "is a transaction's marker")
	case i != ReadCommitted || !b.IsTransactional():
		return nil
	}
	aborted, err := now.Aborted(ctx, b.BaseOffset(), b.LastOffset()+1)
	if err == nil && len(aborted) > 0 && txn.NewFilter(aborted).Aborted(b) {
		err = noRecord(offset, "belongs to an aborted transaction")
	}
	return err
}

// copyRecord makes one allocation for all the record's bytes, and keeps nil apart from empty.
func copyRecord(r *record.Record, v *record.View) {
	*r = v.Record()
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	memory := make([]byte, size)
	move := func(field *[]byte) {
		if *field != nil {
			n := copy(memory, *field)
			*field, memory = memory[:n:n], memory[n:]
		}
	}
	move(&r.Key)
	move(&r.Value)
	for i := range r.Headers {
		move(&r.Headers[i].Value)
	}
}
