package view

import (
	"context"
	"slices"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// A window has at most this many bytes of batches, and one batch more.
const windowBytes = 64 << 10

// A Backward walks a log's batches from the newest to the oldest, markers and aborted ones
// included. Batches can only be read forwards, so it copies a window of them at a time. It
// serves one goroutine.
type Backward struct {
	// Below is the offset from which on it has seen all that it is to see.
	Below int64
	// span is how many offsets the next window tries to cover.
	span int64
}

// Step returns copies of the next batches, newest first, and moves below them. There may
// be none, and the log start has been reached once Below is not above it.
func (b *Backward) Step(ctx context.Context, now *Snapshot) (batches []record.Batch, err error) {
	s := now.At(b.Below - 1)
	floor := max(s.Base(), now.LogStart)
	for b.Below > floor {
		b.span = min(max(b.span, 1), b.Below-floor)
		from := b.Below - b.span
		window, whole, err := b.copyWindow(ctx, s, from)
		if err != nil {
			return nil, err
		}
		if !whole {
			b.span /= 2
			continue
		}
		batches = slices.Collect(Batches(window))
		// A batch of magic 0 or 1 is copied again for as long as the windows lie within it.
		if len(window) < windowBytes/2 || len(batches) == 1 && batches[0].Magic() < 2 {
			b.span += min(b.span, from-floor)
		}
		b.Below = from
		if len(batches) > 0 && batches[0].Magic() >= 2 {
			b.Below = min(from, batches[0].BaseOffset())
		}
		slices.Reverse(batches)
		break
	}
	return batches, nil
}

// copyWindow copies the batches that have an offset from one up to Below, unless they are
// too many. A batch of magic 0 or 1 does not say where it begins, so the one that reaches
// beyond Below is copied in case.
func (b *Backward) copyWindow(ctx context.Context, s *segment.Segment, from int64) (window []byte, whole bool, err error) {
	err = s.Read(ctx, func(c *segment.Cursor) error {
		window, whole = nil, true
		if err := c.SeekOffset(from); err != nil {
			return err
		}
		for next := from; next < b.Below; {
			batch, err := c.Next()
			if batch == nil || batch.Magic() >= 2 && batch.BaseOffset() >= b.Below {
				return err
			}
			if whole = len(window) < windowBytes; !whole {
				break
			}
			window, next = append(window, batch...), batch.LastOffset()+1
		}
		return nil
	})
	return window, whole, err
}
