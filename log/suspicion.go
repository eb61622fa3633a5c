package log

import (
	"context"
	"errors"
	"math"
	"slices"
)

// A suspicion is what an observer knew before a read that has failed. What looks
// like damage may be a file that the writer has just replaced or removed, so it
// counts only once the directory is known to have stood still around the read.
type suspicion struct {
	replaced []int64 // changes when a file is replaced; nil before the first look
	starts   [2]int64
	failure  string
}

// look returns the suspicion as it stands, with no failure yet.
func (o *observer) look() suspicion {
	o.mu.Lock()
	defer o.mu.Unlock()
	known := suspicion{replaced: []int64{o.status.Generation}, starts: [2]int64{o.status.LogStart, o.status.LocalStart}}
	if !o.status.owned {
		now := o.view.current()
		for _, s := range now.between(0, now.active.Base()) {
			info, _ := o.files.FS.Stat(s.Path())
			known.replaced = append(known.replaced, s.Base(), info.Size)
		}
	}
	return known
}

// confirms loads the directory again, and reports whether the failure is real. If
// not, the read is to be tried again with the same suspicion.
func (o *observer) confirms(ctx context.Context, known *suspicion, failure string) bool {
	if err := o.recheck(ctx); err != nil {
		return !errors.Is(err, ErrClosed) && ctx.Err() == nil // those two the next attempt reports
	}
	before := *known
	*known = o.look()
	known.failure = failure
	// No file is removed twice, so a failure that recurs is not due to trimming,
	// which in a queue may never pause.
	return slices.Equal(before.replaced, known.replaced) && (before.starts == known.starts || before.failure == failure)
}

func (o *observer) recheck(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return ErrClosed
	}
	_, err := o.reload(ctx, math.MaxInt64)
	return err
}
