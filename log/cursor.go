package log

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/view"
)

// A Cursor is a named, durable position in a log. It serves one consumer, who reads from
// [Cursor.Position] and acknowledges what it has dealt with. It needs no closing.
//
// A truncation moves a cursor that lies beyond it back to the cut. If records are trimmed before
// they are acknowledged, the cursor stays below the log start, so that reading from it fails
// with [ErrOffsetOutOfRange] until it is moved.
type Cursor struct{ handle *cursor.Handle }

// Cursor returns the cursor with a name, which is up to 255 bytes of UTF-8 with no control
// character. A new one begins at the log start, and is durable on return. A log has at most 10,000.
func (l *Log) Cursor(name string) (*Cursor, error) {
	if l.dir.ReadOnly {
		return nil, ErrReadOnly
	}
	handle, err := l.appender.Cursors().Cursor(name)
	if err != nil {
		return nil, err
	}
	return &Cursor{handle}, nil
}

// DeleteCursor durably deletes a cursor. If there is none, the error matches [io/fs.ErrNotExist],
// as do those of a [Cursor] with that name until it is made again.
func (l *Log) DeleteCursor(name string) error {
	if l.dir.ReadOnly {
		return ErrReadOnly
	}
	return l.appender.Cursors().Delete(name)
}

// Position returns the offset to read next.
func (c *Cursor) Position() int64 { return c.handle.Position() }

// Ack says that all records up to and including an offset are done with. It is as durable as
// an append, and shares a sync with the log's other cursors, or in a [Volume] with all its logs.
//
// An offset that has been acknowledged already changes nothing, and one that is not below the
// high watermark is [ErrOffsetOutOfRange]. If a truncation has dropped the offset since the last
// call of Position, the consumer may have read another record than the log now has there, and
// gets a [*TruncatedError]. While the strake command has the cursor, a change is [ErrLocked].
func (c *Cursor) Ack(offset int64) error { return exported(c.handle.Ack(offset)) }

// MoveTo durably makes an offset the next to read, in either direction. It may be [Earliest], or
// [Latest] for the last stable offset.
func (c *Cursor) MoveTo(offset int64) error { return c.handle.MoveTo(offset) }

// CursorInfo describes a cursor.
type CursorInfo struct {
	Name string
	// Position is below the log start if records were trimmed before they were acknowledged.
	Position int64
	// Lag counts the records from there to the high watermark, but for markers and aborted
	// ones. In a store, and beyond 1,000 batches that have to be looked at, every offset counts.
	Lag int64
}

// Cursors lists the log's cursors by name. The log may be read-only. A cursor that damage has
// made unreadable is left out, and [Verify] reports it.
func (l *Log) Cursors(ctx context.Context) (cursors []CursorInfo, err error) {
	err = l.read(ctx, ReadReplica, func(now view.Snapshot) (err error) {
		cursors, err = l.describeCursors(ctx, &now)
		return err
	})
	return cursors, err
}

func (l *Log) describeCursors(ctx context.Context, now *view.Snapshot) (cursors []CursorInfo, err error) {
	positions, err := l.appender.CursorPositions(*now)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return nil, err
	}
	lags, err := now.Backlogs(ctx, slices.Collect(maps.Values(positions)))
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(positions)) {
		cursors = append(cursors, CursorInfo{Name: name, Position: positions[name], Lag: lags[positions[name]]})
	}
	return cursors, nil
}

func init() {
	seam.CursorBeside = func(readOnly any, name string) (seam.Cursor, error) {
		l := readOnly.(*Log)
		if l.follower == nil {
			return nil, fmt.Errorf("%w: the log is not read-only", ErrInvalidOptions)
		}
		handle, consumer, err := cursor.OpenBeside(l.dir.Dir, l.follower, l.view, name)
		if err != nil {
			return nil, err
		}
		return besideCursor{&Cursor{handle}, consumer}, nil
	}
}

// A besideCursor is a seam.Cursor.
type besideCursor struct {
	*Cursor
	consumer *cursor.Consumer
}

func (c besideCursor) Delete() error { return c.handle.Delete() }
func (c besideCursor) Close() error  { return c.consumer.Close() }
