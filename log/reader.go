package log

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/strake/strake/index"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Isolation says how far a read goes, and what it hides.
type Isolation int

const (
	// ReadUncommitted reads up to the high watermark, aborted records included.
	ReadUncommitted Isolation = iota
	// ReadCommitted reads up to the last stable offset, and hides aborted records.
	ReadCommitted
	// ReadReplica is ReadUncommitted up to the log's end, as a follower needs.
	ReadReplica
)

// Positions that may stand for an offset. Their values are Kafka's.
const (
	// Latest is the bound of the isolation level: only later records follow it.
	Latest = -1
	// Earliest is the log start.
	Earliest = -2
)

func (i Isolation) check() error {
	if i < ReadUncommitted || i > ReadReplica {
		return fmt.Errorf("%w: unknown Isolation %d", ErrInvalidOptions, i)
	}
	return nil
}

func (i Isolation) bound(o *Offsets) int64 {
	switch i {
	case ReadCommitted:
		return o.LastStable
	case ReadReplica:
		return o.LogEnd
	}
	return o.HighWatermark
}

// resolve turns a position into an offset within the log.
func (i Isolation) resolve(position int64, o *Offsets) (int64, error) {
	switch {
	case position == Earliest:
		return o.LogStart, nil
	case position == Latest:
		return i.bound(o), nil
	case position < o.LogStart || position > o.LogEnd:
		return 0, outOfRange(position, o.LogStart, o.LogEnd)
	}
	return position, nil
}

// read runs attempt on a snapshot, and again on a newer one for as long as the
// segments that it needs are removed or replaced under it.
func (l *Log) read(ctx context.Context, attempt func(snapshot) error) error {
	var known suspicion
	for {
		now, err := l.core.view.snapshot()
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		if err = attempt(now); err == nil {
			return nil
		}
		lost := errors.Is(err, ErrCorrupt) || errors.Is(err, ErrStore)
		switch {
		case errors.Is(err, segment.ErrRetired):
		case lost && l.observer != nil:
			if l.observer.confirms(ctx, &known, err.Error()) {
				return err
			}
		case lost && l.core.view.current().LogStart != now.LogStart:
		default:
			return err
		}
	}
}

// A reader walks the batches that an isolation level shows. Between its steps
// it holds no segment.
type reader struct {
	log       *Log
	ctx       context.Context
	isolation Isolation

	next  int64 // the lowest offset that it has yet to see, or at first a position
	floor int64 // records below it, in the first batch, were not asked for
	until int64 // the bound when it began, or else the greatest offset
	cut   *truncation

	// filter knows the aborted transactions below filterEnd. Each covers more
	// offsets than the last, so a short read looks up few and a long one seldom.
	filter               *txn.Filter
	filterEnd, filterLen int64
}

const firstFilterLen = 1024

func (l *Log) newReader(ctx context.Context, from int64, isolation Isolation) reader {
	return reader{log: l, ctx: ctx, isolation: isolation, next: from, until: -1, filterLen: firstFilterLen}
}

func (l *Log) newFollower(ctx context.Context, from int64, isolation Isolation) reader {
	r := l.newReader(ctx, from, isolation)
	r.until = math.MaxInt64
	return r
}

func (r *reader) begin() error {
	if err := r.isolation.check(); err != nil {
		return err
	}
	return r.log.refresh(r.ctx)
}

// step shows visit the data batches of one segment, until it returns false, and
// reports whether there may be more. The batches lie in the segment's mapping.
func (r *reader) step(visit func(record.Batch) bool) (more bool, err error) {
	if o := r.log.observer; o != nil {
		if err := o.refreshIfDue(r.ctx); err != nil {
			return false, err
		}
	}
	err = r.log.read(r.ctx, func(now snapshot) (err error) {
		asked := r.next
		more, err = r.stepIn(now, visit)
		if err != nil && asked < 0 && r.next == r.floor {
			r.next = asked // so that a log start which moves meanwhile is no error
		}
		return err
	})
	return more, err
}

func (r *reader) stepIn(now snapshot, visit func(record.Batch) bool) (more bool, err error) {
	if r.cut != now.cut {
		if err := r.join(now); err != nil || r.cut != now.cut {
			return err == nil, err // the snapshot is older than what it has learnt
		}
	}
	if r.next < now.LogStart || r.next > now.LogEnd {
		from := r.next
		if r.next, err = r.isolation.resolve(from, &now.Offsets); err != nil {
			r.next = from
			return false, err
		}
		r.floor = r.next
	}
	bound := r.isolation.bound(&now.Offsets)
	if r.until < 0 {
		r.until = bound
	}
	if bound = min(bound, r.until); r.next >= bound {
		return false, r.atBound(now)
	}
	s, exhausted := now.at(r.next), false
	err = s.Read(r.ctx, func(c *segment.Cursor) (err error) {
		if err = c.SeekOffset(r.next); err == nil {
			more, exhausted, err = r.walk(now, c, bound, visit)
		}
		return err
	})
	if err == nil && exhausted {
		following := now.after(s)
		if more = following != nil; more {
			r.next = max(r.next, min(following.Base(), bound))
		}
	}
	return more, err
}

// join catches up with truncations.
func (r *reader) join(now snapshot) (err error) {
	if r.cut == nil {
		r.cut, r.floor = now.cut, r.next
		return nil
	}
	r.filter, r.filterEnd = nil, 0
	r.cut, err = r.cut.catchUp(r.next)
	return err
}

// atBound says whether it is damage that holds the last stable offset back.
func (r *reader) atBound(now snapshot) error {
	if r.isolation == ReadCommitted && now.LastStable < now.HighWatermark {
		return now.damage
	}
	return nil
}

func (r *reader) walk(now snapshot, c *segment.Cursor, bound int64, visit func(record.Batch) bool) (more, exhausted bool, err error) {
	for r.next < bound && r.cut.isLast() {
		b, err := c.Next()
		if b == nil {
			return false, err == nil, err
		}
		last := b.LastOffset()
		if last >= bound {
			return false, false, nil
		}
		hidden := b.IsControl()
		if r.isolation == ReadCommitted && !hidden && b.IsTransactional() {
			if hidden, err = r.isAborted(now, b, bound); err != nil {
				return false, false, err
			}
		}
		if r.next = last + 1; !hidden && !visit(b) {
			break
		}
	}
	return true, false, nil
}

func (r *reader) isAborted(now snapshot, b record.Batch, bound int64) (bool, error) {
	if last := b.LastOffset(); last >= r.filterEnd {
		end := last + min(r.filterLen, bound-last)
		aborted, err := now.aborted(r.ctx, b.BaseOffset(), end)
		if err != nil {
			return false, err
		}
		const maxFilterLen = 1 << 20
		r.filter, r.filterEnd, r.filterLen = txn.NewFilter(aborted), end, min(2*r.filterLen, maxFilterLen)
	}
	return r.filter.Aborted(b), nil
}

// aborted returns the aborted transactions that overlap the offsets from one up
// to another, all of which must be decided. Their markers may lie any number of
// segments further on.
func (c *contents) aborted(ctx context.Context, from, to int64) (aborted []index.Aborted, err error) {
	for s := range c.from(from) {
		summary, known := s.Summary()
		complete := false
		if !known || summary.HasAborts {
			err = s.Read(ctx, func(cursor *segment.Cursor) error {
				entries, err := cursor.Aborts()
				for a := range entries.From(from) {
					if a.FirstOffset < to {
						aborted = append(aborted, a)
					}
					if complete = a.LastStableOffset >= to; complete {
						return nil
					}
				}
				return err
			})
			summary, _ = s.Summary()
		}
		if err != nil || complete || summary.Stable >= to {
			break
		}
	}
	return aborted, err
}

// undecodable places a batch whose CRC matches but whose records do not parse.
func (l *Log) undecodable(ctx context.Context, offset int64, cause error) error {
	s := l.core.view.current().at(offset)
	if errors.Is(cause, ErrTooLarge) {
		return fmt.Errorf("%s, offset %d: %w", s.Path(), offset, cause)
	}
	damage := &CorruptionError{Path: s.Path(), Offset: offset, EndOffset: -1, Reason: cause.Error()}
	_ = s.Read(ctx, func(c *segment.Cursor) error { // without the position, the rest still holds
		err := c.SeekOffset(offset)
		damage.Position = c.Position()
		return err
	})
	return damage
}
