package cursor

import (
	"math"
	"sync"

	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
)

// A keeper stores cursors: the writer's [Table], or a [Consumer] in another process.
type keeper interface {
	// look returns a cursor's state, and a snapshot that is no older.
	look(name string) (state.Cursor, view.Snapshot, error)
	change(r *request) error
}

// A request is one change on its way to a file.
type request struct {
	name   string
	change change
	// acknowledges says that it need only be as durable as an append.
	acknowledges bool
	// moves says that it is stored even if it changes nothing, since the position may not be durable.
	moves bool
	err   error
}

// A Handle is log.Cursor.
type Handle struct {
	keeper keeper
	name   string

	mu       sync.Mutex // guards all below, and is held over a call
	position int64      // as last known
	// cut is the lowest offset that has been dropped since the consumer last learnt its
	// position, as far as truncation, the last that it has looked at.
	cut        int64
	truncation *view.Truncation
}

func open(k keeper, name string) (*Handle, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	h := &Handle{keeper: k, name: name}
	return h, h.place(create, false)
}

// place makes a change after which the consumer knows where it is.
func (h *Handle) place(change change, moves bool) error {
	var position int64
	var truncation *view.Truncation
	err := h.keeper.change(&request{name: h.name, moves: moves, change: func(c *state.Cursor, now *view.Snapshot) error {
		err := change(c, now)
		position, truncation = c.Position, now.Truncation
		return err
	}})
	if err == nil {
		h.position, h.truncation, h.cut = position, truncation, math.MaxInt64
	}
	return err
}

// Position returns the last that is known, if it cannot look.
func (h *Handle) Position() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c, now, err := h.keeper.look(h.name); err == nil && exists(&c) {
		h.position, h.truncation, h.cut = current(c, &now).Position, now.Truncation, math.MaxInt64
	}
	return h.position
}

// Ack moves the cursor beyond an offset, unless it is there already.
func (h *Handle) Ack(offset int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	position := h.position
	err := h.keeper.change(&request{name: h.name, acknowledges: true, change: func(c *state.Cursor, now *view.Snapshot) error {
		last, cut := h.truncation.LowestShownCut()
		h.truncation, h.cut = last, min(h.cut, cut)
		switch {
		case !exists(c):
			return errMissing(h.name)
		case offset >= h.cut:
			return view.TruncatedError(h.cut)
		case offset < 0 || offset >= max(now.HighWatermark, c.Position):
			return view.OutOfRange(offset, 0, now.HighWatermark-1)
		}
		c.Position = max(c.Position, offset+1)
		position = c.Position
		return nil
	}})
	if err == nil {
		h.position = position
	}
	return err
}

// MoveTo moves the cursor to an offset or a position.
func (h *Handle) MoveTo(position int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.place(func(c *state.Cursor, now *view.Snapshot) error {
		offset, err := now.Resolve(position, view.ReadCommitted)
		switch {
		case !exists(c):
			return errMissing(h.name)
		case err != nil || offset > now.HighWatermark:
			return view.OutOfRange(position, now.LogStart, now.HighWatermark)
		}
		c.Position = offset
		return nil
	}, true)
}

// Delete deletes the cursor.
func (h *Handle) Delete() error { return h.keeper.change(&request{name: h.name, change: remove}) }
