package log

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/strake/strake/index"
	"github.com/strake/strake/segment"
)

// A FetchRequest asks for stored batches.
type FetchRequest struct {
	// Offset may also be [Earliest] or [Latest].
	Offset    int64
	Isolation Isolation
	// MaxBytes is 1 MiB by default. A first batch that is larger is returned all
	// the same, so that a consumer can always move on, unless Strict is set.
	MaxBytes int64
	Strict   bool
}

// Fetched is whole batches of one segment, exactly as stored. Their bytes stay
// as they are, whatever happens to the log, until Close. It serves one goroutine.
type Fetched struct {
	// Offsets is the snapshot that the batches were chosen by.
	Offsets Offsets
	// NextOffset is where the next fetch should begin.
	NextOffset int64
	// Aborted lists, under [ReadCommitted], the aborted transactions that have
	// records among the batches. The receiver must drop those.
	Aborted []index.Aborted

	region *segment.Region // nil if there are no batches
}

// Fetch returns batches for a broker to pass on, starting with the one that
// holds the offset, or none if that is at the isolation level's bound. It does
// not wait: see [Log.Notify]. It checks the batches' headers, and leaves their
// CRCs to the receiver. The caller must close the result, whose fields stay valid.
func (l *Log) Fetch(ctx context.Context, req FetchRequest) (*Fetched, error) {
	if err := cmp.Or(req.Isolation.check(), l.refresh(ctx)); err != nil {
		return nil, err
	}
	if req.MaxBytes == 0 {
		req.MaxBytes = 1 << 20
	}
	f := new(Fetched)
	if err := l.read(ctx, func(now snapshot) error { return f.fill(ctx, now, req) }); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Fetched) fill(ctx context.Context, now snapshot, req FetchRequest) error {
	from, err := req.Isolation.resolve(req.Offset, &now.Offsets)
	if err != nil {
		return err
	}
	*f = Fetched{Offsets: now.Offsets, NextOffset: from}
	bound := req.Isolation.bound(&now.Offsets)
	for s := range now.from(from) {
		if f.NextOffset = max(f.NextOffset, min(s.Base(), bound)); f.NextOffset >= bound {
			break
		}
		exhausted := false
		err := s.Read(ctx, func(c *segment.Cursor) (err error) {
			if err = c.SeekOffset(from); err == nil {
				exhausted, err = f.take(ctx, now, c, req)
			}
			return err
		})
		if err != nil || !exhausted {
			return err
		}
	}
	return nil
}

// take takes the batches at the cursor, and reports whether the segment has none.
func (f *Fetched) take(ctx context.Context, now snapshot, c *segment.Cursor, req FetchRequest) (exhausted bool, err error) {
	start, from, bound, transactional := c.Position(), f.NextOffset, req.Isolation.bound(&now.Offsets), false
	for f.NextOffset < bound {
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
			c.Position()+header.Size()-start > req.MaxBytes && (!first || req.Strict) {
			break
		}
		transactional = transactional || header.IsTransactional()
		f.NextOffset = header.LastOffset() + 1
		c.Skip(header)
	}
	if c.Position() == start {
		return false, nil
	}
	if transactional && req.Isolation == ReadCommitted {
		if f.Aborted, err = now.aborted(ctx, from, f.NextOffset); err != nil {
			return false, err
		}
	}
	f.region, err = c.Region(start)
	return false, err
}

// Size returns the number of bytes in the batches.
func (f *Fetched) Size() int64 {
	if f.region == nil {
		return 0
	}
	return f.region.Size()
}

// WriteTo writes all the batches, by sendfile if w is a socket or a file.
func (f *Fetched) WriteTo(w io.Writer) (int64, error) {
	if f.region == nil {
		return 0, nil
	}
	return f.region.WriteTo(w)
}

// Bytes returns a copy of the batches.
func (f *Fetched) Bytes() ([]byte, error) {
	// ReadFrom would otherwise grow the buffer to look for more.
	buffer := bytes.NewBuffer(make([]byte, 0, f.Size()+bytes.MinRead))
	_, err := f.WriteTo(buffer)
	return buffer.Bytes(), err
}

// Close lets go of the batches, after which there are none.
func (f *Fetched) Close() error {
	region := f.region
	if f.region = nil; region == nil {
		return nil
	}
	return region.Close()
}
