package segment

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
)

// A Cursor moves through the batches that a segment had when the read began,
// starting at the first. It is valid only inside [Segment.Read], on that
// goroutine, and so is every slice that it returns; those are read-only, and
// last until it next moves.
type Cursor struct {
	window
	handle  *handle
	summary Summary
	indexes index.Set
	damage  []*CorruptionError
	growing bool

	position int64
	next     int64            // the offset after the batch before position
	indexed  bool             // next is instead the last offset of the batch at position
	limit    int64            // where the intact batches from position on end
	obstacle *CorruptionError // what lies at limit, if it is not the end
	touched  byte             // keeps the compiler from dropping the loads of prefetch
	seeking  bool             // it has yet to pass the batch that a seek was for
}

var cursors = sync.Pool{New: func() any { return new(Cursor) }}

// Read lends use a cursor. The segment's bytes stay as they are until use
// returns, whatever happens to the segment, and a fault in its mapping becomes a
// [*CorruptionError], whereas one anywhere else panics. If it meets damage in a
// seek, or in the first batch after one, use may be called once more.
func (s *Segment) Read(ctx context.Context, use func(*Cursor) error) error {
	c := cursors.Get().(*Cursor)
	defer cursors.Put(c)
	err := s.lend(ctx, c, use)
	if err != nil && c.seeking && errors.Is(err, ErrCorrupt) && s.beginToSuspect() {
		// The damage may lie before what is sought. A scan finds its extent.
		err = s.lend(ctx, c, use)
	}
	return err
}

func (s *Segment) lend(ctx context.Context, c *Cursor, use func(*Cursor) error) error {
	c.seeking = false
	if err := s.pin(ctx, c); err != nil {
		return err
	}
	defer c.unpin()
	h := c.handle
	c.ctx, c.mapped, c.source, c.size, c.readAhead = ctx, h.data, h.file, c.summary.Size, 0
	if s.remote != nil {
		c.source = remoteFile{ctx, s.remote, layout.Log}
	}
	c.moveTo(0, s.base, false)
	err := vfs.GuardOnly(h, func() error { return use(c) })
	if errors.Is(err, vfs.ErrFault) {
		return c.corrupt(err.Error())
	}
	return err
}

func (c *Cursor) unpin() {
	c.handle.release()
	c.handle, c.indexes, c.damage, c.obstacle = nil, index.Set{}, nil, nil
	c.window = window{buffer: c.buffer}
	if cap(c.buffer) > maxReadAhead {
		c.buffer = nil
	}
}

func (s *Segment) beginToSuspect() bool {
	s.mu.Lock()
	h, fresh := s.handle, s.scan < suspected && s.life >= finished
	if fresh {
		s.scan = suspected
	}
	s.mu.Unlock()
	if fresh {
		s.drop(h)
	}
	return fresh
}

func (c *Cursor) moveTo(position, next int64, indexed bool) {
	c.position, c.next, c.indexed = position, next, indexed
	c.limit, c.obstacle = c.size, nil
	for _, damage := range c.damage {
		if damage.Position >= position || damage.Position+damage.Length > position {
			c.limit, c.obstacle = max(damage.Position, position), damage
			break
		}
	}
}

// Position returns the byte at which the next batch starts.
func (c *Cursor) Position() int64 { return c.position }

// SeekOffset moves to the first batch that ends at or after offset, or to the end.
func (c *Cursor) SeekOffset(offset int64) error {
	defer func() { c.seeking = true }() // a damaged batch can also end a seek too early
	c.moveNear(offset)
	for _, damage := range c.damage {
		end := damage.Position + damage.Length
		if damage.EndOffset >= 0 && damage.EndOffset <= offset && end > c.position {
			c.moveTo(end, damage.EndOffset, false)
		}
	}
	for first := true; ; first = false {
		header, err := c.Peek()
		if err != nil {
			return err
		}
		if header == nil || header.LastOffset() >= offset {
			return nil
		}
		if first {
			c.prefetch(header, offset)
		}
		// Without gaps, the next header confirms the offsets of this one.
		if !c.summary.gaps {
			c.Skip(header)
		} else if _, err := c.Next(); err != nil {
			return err
		}
	}
}

// prefetch touches the bytes up to where offset would be if all batches were like
// the one that data starts with. These cache misses overlap, whereas each in a
// walk from header to header waits for the one before.
func (c *Cursor) prefetch(data record.Batch, offset int64) {
	const cacheLine, farthest = 64, 8 << 10
	batches := min((offset-data.BaseOffset())/max(int64(data.Count()), 1)+1, farthest)
	if size := data.Size(); size < farthest/8 {
		var sum byte
		for i := range min(batches*size, farthest, int64(len(data))) / cacheLine {
			sum += data[i*cacheLine]
		}
		c.touched = sum
	}
}

// moveNear moves to the last indexed batch that ends at or before offset.
func (c *Cursor) moveNear(offset int64) {
	if entry, ok := c.indexes.Offsets.Floor(offset - c.summary.Base); ok {
		c.moveTo(int64(entry.Position), c.summary.Base+int64(entry.Offset), true)
	} else {
		c.moveTo(0, c.summary.Base, false)
	}
}

// SeekTime moves to a batch before which none both reaches timestamp and ends
// at or after offset. It may take a few more batches to come to one that does.
func (c *Cursor) SeekTime(timestamp, offset int64) error {
	// An index rebuilt around damage knows nothing of the timestamps in it.
	if len(c.damage) == 0 {
		offset = max(offset, c.summary.Base+c.indexes.OlderThan(timestamp))
	}
	return c.SeekOffset(offset)
}

// MaxTimestampBelow returns the greatest timestamp of the batches that end below
// offset, or [record.NoTimestamp]. It moves the cursor.
//
// Deprecated: Use [Summary.MaxTimestamp], or log.Log.ListOffset.
func (c *Cursor) MaxTimestampBelow(offset int64) (int64, error) {
	c.moveNear(offset - 1)
	newest := int64(record.NoTimestamp)
	for i := c.indexes.Times.Len() - 1; i >= 0 && c.indexed; i-- {
		if entry := c.indexes.Times.At(i); c.summary.Base+int64(entry.Offset) <= c.next {
			newest = entry.Timestamp
			break
		}
	}
	for {
		b, err := c.Next()
		if b == nil || b.LastOffset() >= offset {
			return newest, err
		}
		newest = max(newest, b.MaxTimestamp())
	}
}

// Peek returns at least the header of the next batch, or nil at the end. It
// checks the header's offset, length and epoch, but not the CRC.
func (c *Cursor) Peek() (record.Batch, error) {
	left := c.limit - c.position
	if left < record.PrefixSize {
		return nil, c.atLimit()
	}
	data, err := c.at(c.position, min(left, record.HeaderSize))
	if err != nil {
		return nil, c.readError(err)
	}
	size, err := record.SizeOf(data)
	if err != nil {
		return nil, c.corrupt(reasonOf(err))
	}
	header := record.Batch(data)
	if size > left || size > c.summary.largest {
		return nil, c.corrupt(fmt.Sprintf("the batch claims %d bytes", size))
	}
	if epoch := header.LeaderEpoch(); epoch < c.summary.MinEpoch || epoch > c.summary.MaxEpoch {
		return nil, c.corrupt(fmt.Sprintf("the batch claims leader epoch %d", epoch))
	}
	if header.BaseOffset() != c.next || c.indexed {
		return header, c.checkOffsets(header)
	}
	return header, nil
}

func (c *Cursor) checkOffsets(header record.Batch) error {
	base, last := header.BaseOffset(), header.LastOffset()
	if c.indexed && last == c.next || !c.indexed && c.summary.gaps && base > c.next && last < c.summary.End {
		return nil
	}
	return c.corrupt(fmt.Sprintf("the batch claims offsets %d to %d", base, last))
}

func (c *Cursor) atLimit() error {
	switch {
	case c.obstacle != nil:
		return c.obstacle
	case c.position != c.limit || c.next != c.summary.End:
		return c.corrupt(fmt.Sprintf("the batches should end at offset %d", c.summary.End))
	}
	return nil
}

// Skip moves past the batch whose header Peek has just returned.
func (c *Cursor) Skip(header record.Batch) {
	c.position, c.next, c.indexed = c.position+header.Size(), header.LastOffset()+1, false
	c.seeking = false
}

// Next returns the next batch, checked in full, or nil at the end.
func (c *Cursor) Next() (record.Batch, error) {
	if b := c.nextInWindow(); b != nil {
		return b, nil
	}
	b, err := c.Peek()
	if b == nil || err != nil {
		return nil, err
	}
	size := b.Size()
	if size > int64(len(b)) {
		if b, err = c.at(c.position, size); err != nil {
			return nil, c.readError(err)
		}
	}
	b = b[:size:size]
	if err := b.CheckCRC(); err != nil {
		return nil, c.corrupt(reasonOf(err))
	}
	c.Skip(b)
	return b, nil
}

// nextInWindow is Next, with the same checks, for an intact batch that follows on from the
// last and lies in the window. It returns nil for any other.
func (c *Cursor) nextInWindow() record.Batch {
	skip, s := c.position-c.start, &c.summary
	if skip < 0 || skip+record.HeaderSize > int64(len(c.bytes)) || c.indexed {
		return nil
	}
	b := record.Batch(c.bytes[skip:])
	size, epoch := b.Size(), b.LeaderEpoch()
	if size < record.HeaderSize || size > int64(len(b)) || size > c.limit-c.position || size > s.largest ||
		b.BaseOffset() != c.next || epoch < s.MinEpoch || epoch > s.MaxEpoch {
		return nil
	}
	b = b[:size:size]
	if b.CheckCRC() != nil {
		return nil
	}
	c.position, c.next, c.seeking = c.position+size, b.LastOffset()+1, false
	return b
}

// Aborts returns the transactions whose abort markers lie in the segment.
func (c *Cursor) Aborts() (index.Aborts, error) {
	if c.summary.Partial && len(c.damage) > 0 {
		return nil, c.damage[0]
	}
	return c.indexes.Aborts, c.handle.abortsErr
}

func (c *Cursor) readError(err error) error {
	if errors.Is(err, errCutShort) {
		return c.corrupt(err.Error())
	}
	return err
}

func (c *Cursor) corrupt(reason string) error {
	return &CorruptionError{Path: c.handle.segment.Path(), Position: c.position, Offset: c.next, EndOffset: -1, Reason: reason}
}
