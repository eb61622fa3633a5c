package crashtest

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// A cursor is the writer's, or that of a consumer beside it.
type cursor interface {
	Position() int64
	Ack(offset int64) error
	MoveTo(offset int64) error
	Delete() error
}

type writersCursor struct {
	*log.Cursor
	log  *log.Log
	name string
}

func (c writersCursor) Delete() error { return c.log.DeleteCursor(c.name) }

// A consumer has one cursor for the length of an action.
type consumer struct {
	*process
	cursor cursor
	name   string
	beside bool
}

// change makes a call that takes the cursor to a position.
func (c *consumer) change(what string, to int64, durable bool, call func() error) error {
	c.tell("%s: cursor %s goes to %d, beside the writer: %t", what, c.name, to, c.beside)
	before := c.now().cursors.of(c.name)
	during, after := before.or(cursorAt(to)), cursorAt(to)
	during.doubtful = during.doubtful || c.beside
	if !durable {
		after.lasting, after.doubtful = during.lasting, before.doubtful
	}
	return c.attempt(promises{c.now().withCursor(c.name, during)}, call, c.now().withCursor(c.name, after))
}

func (c *consumer) position() int64 { return c.now().cursors.of(c.name).seen }

func (c *consumer) open(call func() error) error {
	var err error
	if c.position() == noCursor {
		err = c.change("create", c.now().start.lowest, true, call)
	} else {
		err = c.keep("open cursor "+c.name, call)
	}
	if err != nil {
		return err
	}
	// Another process cannot see what the writer has had no room to store.
	position := c.cursor.Position()
	if lags := c.beside && wasFull(c.disk) && slices.Contains(c.now().cursors.of(c.name).killed, position); position != c.position() && !lags {
		return broken("cursor %q is listed at %d, and has position %d", c.name, c.position(), position)
	}
	return nil
}

// withCursor returns an action on the writer's cursor with a name, or with "" on any.
func withCursor(name string, uses ...func(*consumer) error) action {
	return func(p *process) error {
		c := p.newConsumer(name, false)
		err := c.open(func() error {
			opened, err := p.log.Cursor(c.name)
			c.cursor = writersCursor{opened, p.log, c.name}
			return err
		})
		return c.use(err, uses)
	}
}

// withCursorBeside is withCursor as if in another process. It does nothing if the writer is using
// the cursor.
func withCursorBeside(name string, uses ...func(*consumer) error) action {
	return func(p *process) error {
		reader, err := log.Open(p.disk.Path(p.dir), on(p.disk, log.Options{ReadOnly: true}))
		if err != nil {
			return err
		}
		defer reader.Close()
		c := p.newConsumer(name, true)
		var opened seam.Cursor
		err = c.open(func() (err error) {
			opened, err = seam.CursorBeside(reader, c.name)
			c.cursor = opened
			return err
		})
		if opened != nil {
			defer opened.Close()
		} else if errors.Is(err, log.ErrLocked) {
			return nil
		}
		return c.use(err, uses)
	}
}

func (p *process) newConsumer(name string, beside bool) *consumer {
	if name == "" {
		name = cursorNames[p.random.IntN(len(cursorNames))]
	}
	return &consumer{process: p, name: name, beside: beside}
}

func (c *consumer) use(err error, uses []func(*consumer) error) error {
	for ; err == nil && len(uses) > 0; uses = uses[1:] {
		err = uses[0](c)
	}
	return err
}

func ackSome(c *consumer) error {
	if last := c.log.Offsets().HighWatermark - 1; c.position() <= last {
		return c.ack(c.between(c.position(), last))
	}
	return nil
}

func ackAll(c *consumer) error { return c.ack(c.log.Offsets().HighWatermark - 1) }

// ackCommitted stops at the last record, and so before any markers.
func ackCommitted(c *consumer) error {
	if due := c.now().written.committed(c.position(), c.log.Offsets().LastStable); len(due) > 0 {
		return c.ack(due[len(due)-1].offset)
	}
	return nil
}

func (c *consumer) ack(offset int64) error {
	if offset < c.position() {
		return nil
	}
	durable := c.beside || c.log.Options().Sync == log.SyncAlways
	return c.change("ack", offset+1, durable, func() error { return c.cursor.Ack(offset) })
}

func (c *consumer) moveTo(offset int64) error {
	return c.change("move", offset, true, func() error { return c.cursor.MoveTo(offset) })
}

func move(c *consumer) error {
	offsets := c.log.Offsets()
	return c.moveTo(c.between(offsets.LogStart, offsets.HighWatermark))
}

func rewind(c *consumer) error { return c.moveTo(c.log.Offsets().LogStart) }

// moveInPlace has only to make the position durable.
func moveInPlace(c *consumer) error {
	offsets := c.log.Offsets()
	return c.moveTo(min(max(c.position(), offsets.LogStart), offsets.HighWatermark))
}

func deleteCursor(c *consumer) error {
	if err := c.change("delete", noCursor, true, c.cursor.Delete); err != nil {
		return err
	}
	if err := c.cursor.Ack(0); !errors.Is(err, fs.ErrNotExist) && (err == nil || !isShortage(err)) {
		return broken("acknowledging through a deleted cursor: %v", err)
	}
	return nil
}

// ackOnTimer has the sync that an interval starts make an acknowledgement durable.
func ackOnTimer(c *consumer) error {
	before, timed := c.log.Options(), c.log.Options()
	failed := false
	timed.Sync, timed.OnEvent = log.SyncEvery(time.Hour), func(e log.Event) {
		_, isFailure := e.(log.BackgroundFailure)
		failed = failed || isFailure
	}
	c.tell("set a sync interval")
	if err := c.log.Reconfigure(timed); err != nil {
		return err
	}
	was := c.position()
	err := ackAll(c)
	if err == nil {
		c.tell("the timers fire")
		c.disk.RunTimers()
		err = c.log.Stats().Err
	}
	if err == nil && c.position() != was && !failed {
		c.promises = promises{c.now().withCursor(c.name, c.now().cursors.of(c.name).synced())}
	}
	if restoreErr := c.log.Reconfigure(before); err == nil {
		return restoreErr
	}
	return err
}

// pinCursors follows a call that makes them durable if there is room.
func (p *process) pinCursors() {
	if now := p.now(); len(now.cursors) > 0 && !wasFull(p.disk) {
		now.cursors = now.cursors.each(cursorPromise.pinned)
		p.promises = promises{now}
	}
}

// unreadFrom returns the offset up to which retention by acknowledgement may go.
func (p promise) unreadFrom() int64 {
	var offsets []int64
	for _, c := range p.cursors {
		if c.seen != noCursor {
			offsets = append(offsets, p.firstUnread(max(c.seen, p.start.lowest)))
		}
	}
	if len(offsets) == 0 {
		return p.start.lowest
	}
	return slices.Min(offsets)
}

// trim is attempt for a call that may raise the log start. That first makes the cursors durable,
// if there is room.
func (p *process) trim(during promises, call func() error, after promise) error {
	start := p.now().start.lowest
	if err := p.attempt(during, call, after); err != nil {
		for i := range p.promises {
			p.promises[i].freesOnlyRead = p.promises[i].freesOnlyRead && !wasFull(p.disk)
		}
		return err
	}
	if p.now().start.lowest > start {
		p.pinCursors()
	}
	return nil
}
