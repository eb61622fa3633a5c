package view

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Isolation is log.Isolation.
type Isolation int

// The values are those of package log.
const (
	ReadCommitted Isolation = 1
	ReadReplica   Isolation = 2

	Latest   = -1
	Earliest = -2
)

// Bound returns the offset at which an isolation level stops.
func (o *Offsets) Bound(i Isolation) int64 {
	switch i {
	case ReadCommitted:
		return o.LastStable
	case ReadReplica:
		return o.LogEnd
	}
	return o.HighWatermark
}

// Resolve turns a position into an offset within the log.
func (o *Offsets) Resolve(position int64, i Isolation) (int64, error) {
	switch {
	case position == Earliest:
		return o.LogStart, nil
	case position == Latest:
		return o.Bound(i), nil
	case position < o.LogStart || position > o.LogEnd:
		return 0, OutOfRange(position, o.LogStart, o.LogEnd)
	}
	return position, nil
}

// A Reader walks the batches that an isolation level shows, through one snapshot
// after another. Between its steps it holds no segment. It serves one goroutine.
type Reader struct {
	Isolation Isolation
	// Next is the lowest offset that it has yet to see, or at first a position.
	Next int64
	// Floor is the offset below which records, in the first batch, were not asked for.
	Floor int64
	// Until is where it stops. If negative, the first step sets it to the bound.
	Until int64
	// Markers has it hide nothing.
	Markers bool
	// Truncation is the last that it knows of.
	Truncation *Truncation

	aborts AbortFilter
}

// Step shows visit the data batches of one segment, until it returns false, and
// reports whether there may be more. The batches lie in the segment's mapping.
func (r *Reader) Step(ctx context.Context, now Snapshot, visit func(record.Batch) bool) (more bool, err error) {
	if r.Truncation != now.Truncation {
		if err := r.join(now.Truncation); err != nil || r.Truncation != now.Truncation {
			return err == nil, err // the snapshot is older than what it has learnt
		}
	}
	if blank := now.Blank; r.Next < now.LogStart && r.Next >= blank.From && r.Next < blank.To && r.Isolation == ReadCommitted {
		r.Next = blank.To
	}
	asked := r.Next
	if asked < now.LogStart || asked > now.LogEnd {
		offset, err := now.Resolve(asked, r.Isolation)
		if err != nil {
			return false, err
		}
		r.Next, r.Floor = offset, offset
	}
	more, err = r.read(ctx, &now, visit)
	if err != nil && asked < 0 && r.Next == r.Floor {
		r.Next = asked // so that a log start which moves meanwhile is no error
	}
	return more, err
}

// join catches up with truncations.
func (r *Reader) join(latest *Truncation) (err error) {
	if r.Truncation == nil {
		r.Truncation, r.Floor = latest, r.Next
		return nil
	}
	r.aborts = AbortFilter{}
	r.Truncation, err = r.Truncation.CatchUp(r.Next)
	return err
}

func (r *Reader) read(ctx context.Context, now *Snapshot, visit func(record.Batch) bool) (more bool, err error) {
	if r.Until < 0 {
		r.Until = now.Bound(r.Isolation)
	}
	bound := min(now.Bound(r.Isolation), r.Until)
	if r.Next >= bound {
		if r.Isolation == ReadCommitted && now.LastStable < now.HighWatermark {
			return false, now.Damage // it may be what holds the last stable offset back
		}
		return false, nil
	}
	s, exhausted := now.At(r.Next), false
	err = s.Read(ctx, func(c *segment.Cursor) (err error) {
		if err := c.SeekOffset(r.Next); err != nil {
			return err
		}
		more, exhausted, err = r.walk(ctx, now.Version, c, bound, visit)
		return err
	})
	if err != nil || !exhausted {
		return more, err
	}
	following := now.After(s)
	if following != nil {
		r.Next = max(r.Next, min(following.Base(), bound))
	}
	return following != nil, nil
}

func (r *Reader) walk(ctx context.Context, v *Version, c *segment.Cursor, bound int64, visit func(record.Batch) bool) (more, exhausted bool, err error) {
	for r.Next < bound && r.Truncation.IsLast() {
		b, err := c.Next()
		if b == nil {
			return false, err == nil, err
		}
		last := b.LastOffset()
		if last >= bound {
			return false, false, nil
		}
		hidden := b.IsControl()
		if r.Isolation == ReadCommitted && !hidden && b.IsTransactional() {
			if hidden, err = r.aborts.Hides(ctx, v, b, bound); err != nil {
				return false, false, err
			}
		}
		r.Next = last + 1
		if (!hidden || r.Markers) && !visit(b) {
			break
		}
	}
	return true, false, nil
}

// Undecodable places a batch whose CRC matches but whose records do not parse.
func (v *Version) Undecodable(ctx context.Context, offset int64, cause error) error {
	s := v.At(offset)
	if errors.Is(cause, record.ErrTooLarge) {
		return fmt.Errorf("%s, offset %d: %w", s.Path(), offset, cause)
	}
	damage := &segment.CorruptionError{Path: s.Path(), Offset: offset, EndOffset: -1, Reason: cause.Error()}
	_ = s.Read(ctx, func(c *segment.Cursor) error { // without the position, the rest still holds
		err := c.SeekOffset(offset)
		damage.Position = c.Position()
		return err
	})
	return damage
}

// Each shows visit the batches of a segment that end at or after offset, until it
// returns false or an error. They lie in the segment's mapping.
func Each(ctx context.Context, s *segment.Segment, offset int64, visit func(record.Batch) (more bool, err error)) error {
	return s.Read(ctx, func(c *segment.Cursor) error {
		if err := c.SeekOffset(offset); err != nil {
			return err
		}
		for {
			b, err := c.Next()
			if b == nil {
				return err
			}
			if more, err := visit(b); !more || err != nil {
				return err
			}
		}
	})
}

// Batches yields batches whose framing has been checked.
func Batches(data []byte) iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for rest := data; len(rest) > 0; {
			size := record.Batch(rest).Size()
			if !yield(rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}
