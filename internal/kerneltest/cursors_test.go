package kerneltest

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

type cursor interface {
	Position() int64
	Ack(offset int64) error
	MoveTo(offset int64) error
}

// cursorOf returns one beside the writer if the log is read-only.
func (s *stress) cursorOf(l *log.Log, name string) cursor {
	if !l.Options().ReadOnly {
		c, err := l.Cursor(name)
		require.NoError(s, err)
		return c
	}
	c, err := seam.CursorBeside(l, name)
	require.NoError(s, err)
	s.closers = append(s.closers, c.Close)
	return c
}

// consumer reads a log that is being cut and trimmed.
func (s *stress) consumer(l *log.Log, name string) {
	c := s.cursorOf(l, name)
	s.worker("consume", s.afterChange(l, func(random *rand.Rand) error {
		kept := s.watch(l)
		last := c.Position() - 1
		left, from := 1+random.IntN(200), last+1
		for r, err := range l.Records(from, log.ReadCommitted) {
			if errors.Is(err, log.ErrOffsetOutOfRange) {
				return c.MoveTo(log.Earliest)
			} else if err != nil {
				return err
			}
			s.check(&last, r.Offset, r.Key, r.Value, log.ReadCommitted)
			if left--; left == 0 {
				break
			}
		}
		if last < from {
			return nil
		}
		err := c.Ack(last)
		if position := c.Position(); (err != nil || position != last+1) && kept(last) {
			s.Errorf("after Ack(%d) with error %v, cursor %s is at %d", last, err, name, position)
		}
		return err
	}))
}

// passingCursors makes and deletes cursors, which take each other's places in the file.
func (s *stress) passingCursors(l *log.Log) {
	s.worker("make and delete cursors", s.afterChange(l, func(random *rand.Rand) error {
		name := fmt.Sprint("passing ", random.IntN(3))
		requireListed := func(want bool) error {
			cursors, err := l.Cursors(s.ctx)
			if err == nil && slices.ContainsFunc(cursors, func(c log.CursorInfo) bool { return c.Name == name }) != want {
				s.Errorf("whether there is a cursor %q is not %t: %v", name, want, cursors)
			}
			return err
		}
		c, err := l.Cursor(name)
		if err != nil {
			return err
		}
		if err := errors.Join(c.MoveTo(log.Latest), requireListed(true), l.DeleteCursor(name)); err != nil {
			return err
		}
		return requireListed(false)
	}))
}

var queueOptions = log.Options{SegmentBytes: 1 << 10, Retention: log.Retention{Acknowledged: true}}

// A queue is a log that only its cursors trim, so that each consumer must get every job.
type queue struct {
	*stress
	writer *log.Log
	// acknowledged has, by cursor, the position that its last Ack has promised, and done how many
	// jobs lie below that.
	acknowledged, done map[string]*atomic.Int64
	progress           chan struct{}
}

func (q *queue) leastDone() int64 {
	least := int64(math.MaxInt64)
	for _, done := range q.done {
		least = min(least, done.Load())
	}
	return least
}

func (s *stress) queue(writer, observer *log.Log) *queue {
	q := &queue{s, writer, map[string]*atomic.Int64{}, map[string]*atomic.Int64{}, make(chan struct{}, 1)}
	q.consume(writer, "first")
	q.consume(writer, "second")
	q.consume(observer, "beside")
	const backlog = 20
	jobs := int64(0)
	s.worker("enqueue", func(random *rand.Rand) error {
		for q.leastDone() < jobs-backlog {
			select {
			case <-q.progress:
			case <-s.ctx.Done():
				return nil
			}
		}
		tx, err := writer.Begin()
		if err == nil {
			_, err = tx.Append(record.Record{Value: strconv.AppendInt(nil, jobs, 10)})
		}
		if err != nil {
			return err
		}
		if random.IntN(3) == 0 {
			return tx.Abort()
		}
		jobs++
		return tx.Commit()
	})
	s.workUntil("free the queue", func() bool { return writer.Offsets().LogStart > 0 }, s.afterChange(writer, func(*rand.Rand) error {
		_, err := writer.Clean(s.ctx)
		return err
	}))
	return q
}

func (q *queue) consume(l *log.Log, name string) {
	c, acknowledged, done := q.cursorOf(l, name), new(atomic.Int64), new(atomic.Int64)
	q.acknowledged[name], q.done[name] = acknowledged, done
	q.worker("work off the queue", func(random *rand.Rand) error {
		from := c.Position()
		for r, err := range l.Follow(q.ctx, from, log.ReadCommitted) {
			// A trim takes a cursor along if only markers and aborted records lie before it.
			if errors.Is(err, log.ErrOffsetOutOfRange) && c.Position() <= max(from, acknowledged.Load()) && !q.closing.Load() {
				q.Errorf("retention has passed cursor %s: %v", name, err)
			}
			if err != nil {
				return err
			}
			if next := done.Load(); string(r.Value) != strconv.FormatInt(next, 10) {
				return fmt.Errorf("cursor %s gets job %s at offset %d, and not job %d", name, r.Value, r.Offset, next)
			}
			if err := c.Ack(r.Offset); err != nil {
				return err
			}
			done.Add(1)
			acknowledged.Store(r.Offset + 1)
			select {
			case q.progress <- struct{}{}:
			default:
			}
			if random.IntN(4) == 0 {
				break
			}
		}
		return nil
	})
}

// requireResumable is for the closed log.
func (q *queue) requireResumable() {
	l, err := log.Open(q.writer.Dir(), log.Options{ReadOnly: true})
	require.NoError(q, err)
	defer l.Close()
	cursors, err := l.Cursors(q.Context())
	require.NoError(q, err)
	require.Len(q, cursors, len(q.acknowledged))
	for _, c := range cursors {
		require.GreaterOrEqual(q, c.Position, max(q.acknowledged[c.Name].Load(), l.Offsets().LogStart), c.Name)
		for r, err := range l.Records(max(q.acknowledged[c.Name].Load(), l.Offsets().LogStart), log.ReadCommitted) {
			require.NoError(q, err)
			require.GreaterOrEqual(q, r.Offset, c.Position, "cursor %s has passed a job", c.Name)
		}
	}
}
