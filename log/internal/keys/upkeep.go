package keys

import (
	"context"
	"errors"
	"math"

	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// Cover makes sure that the files index the log up to an offset, as they should before its
// segments leave the local disk.
func (x *Index) Cover(ctx context.Context, offset int64) error {
	if err := x.enter(ctx, x.extending); err != nil {
		return err
	}
	defer func() { <-x.extending }()
	if err := x.extend(ctx, offset); err != nil || x.chain.covered >= offset {
		return err
	}
	x.chain.flush()
	x.mergeInBackground()
	return nil
}

// Trimmed removes the files that have nothing above the log start.
func (x *Index) Trimmed(ctx context.Context) error { return x.catchUp(ctx, nowhere) }

// Compacted builds the index again beside the look-ups, without the keys that have been deleted.
func (x *Index) Compacted(ctx context.Context) error {
	if err := x.enter(ctx, x.merging); err != nil {
		return err
	}
	defer func() { <-x.merging }()
	return x.rebuild(ctx)
}

// rebuild needs the turn for merging.
func (x *Index) rebuild(ctx context.Context) error {
	x.stale.Store(false)
	if err := x.Cover(ctx, x.view.Current().HighWatermark); err != nil {
		return err
	}
	// The snapshot comes first, so that the runs are no older.
	now := x.view.Current()
	old, stamp := x.chain.borrow()
	defer release(old)
	if len(old) == 0 || stamp != now.Cuts.Stamp {
		return nil
	}
	c := &chain{dir: x.chain.dir, events: x.chain.events, log: x.chain.log, truncation: now.Truncation, stamp: stamp}
	c.restartLocked(nil, now.LogStart)
	defer func() { c.discard(c.take()) }()
	until := old[len(old)-1].To
	for more := true; more; {
		var err error
		if now = x.view.Current(); now.Cuts.Stamp != stamp {
			return nil // a truncation has overtaken it
		}
		if x.closing.Err() != nil {
			return view.ErrClosed
		}
		c.follow(&now)
		if more, err = c.extend(ctx, &now, until, x.readLimit.Load()); errors.Is(err, segment.ErrRetired) {
			more, err = true, nil
		}
		if err == nil && !more {
			c.next = max(c.next, until) // over a gap
		}
		if err == nil && (!more || c.isFlushDue()) {
			c.flush()
			err = c.merge(now.LogStart, unpaced)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	x.chain.replace(old, c.take())
	return nil
}

// maxInherited is how far the index may be behind the log as that was opened, for Close to
// catch up all the same.
const maxInherited = 1 << 20

// Close leaves the files so that the next look-up reads no more of the log than its record,
// unless the index has yet to be built or the log has failed. The view must still be open.
func (x *Index) Close(failed bool) {
	x.cancel()
	x.merging <- struct{}{}
	x.extending <- struct{}{}
	defer func() {
		release(x.chain.take())
		<-x.extending
		<-x.merging
	}()
	if now := x.view.Current(); x.chain.readOnly || failed || !x.loaded && now.LogEnd == x.openedAt && now.Truncation == x.openedIn {
		return
	}
	c, ctx := &x.chain, context.Background()
	err := x.extend(ctx, nowhere)
	if err == nil && x.openedAt-c.next <= maxInherited && c.next >= x.view.Current().LocalStart {
		err = x.extend(ctx, math.MaxInt64)
	}
	if x.loaded {
		c.flush()
		err = errors.Join(err, c.merge(x.view.Current().LogStart, unpaced))
	}
	if err != nil {
		c.events.Warn("the key index is left to catch up when it is next used", err)
	}
}
