// Package keys owns a log's key index, which has the offset of the newest committed record
// for each key's hash.
//
// The index is a reader of the log. Appends do nothing for it: it catches up in the
// background, or when it is asked. Its files can always be built again.
package keys

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// Events is told of work that has failed with no caller to hear.
type Events interface {
	Warn(message string, err error)
	Failed(task string, err error)
}

// An Index is safe for concurrent use. It reads nothing before its first use.
type Index struct {
	view      *view.View
	chain     chain
	readLimit atomic.Int64
	// openedAt is where the log ended when it was opened, and openedIn its last truncation then.
	openedAt int64
	openedIn *view.Truncation

	closing context.Context
	cancel  context.CancelFunc

	// merging is full while runs are merged or built again, and extending while the chain is
	// extended. They are taken in that order, and are channels so that a wait can be cancelled.
	merging, extending chan struct{}
	// loaded and damaged belong to whoever extends the chain. The one says that it has looked
	// for its files, and the other names those that have proved to be damaged.
	loaded  bool
	damaged []string
	// following says that the background is extending the chain, and mergeDue that a merge is
	// waiting for its turn.
	following, mergeDue atomic.Bool
	// stale says that an entry has proved to be for a record that is gone.
	stale atomic.Bool
	// asked says that there has been a look-up.
	asked atomic.Bool
}

// New returns the index of the log that v shows.
func New(dir vfs.Dir, readOnly bool, v *view.View, events Events) *Index {
	now := v.Current()
	x := &Index{view: v, openedAt: now.LogEnd, openedIn: now.Truncation, merging: make(chan struct{}, 1), extending: make(chan struct{}, 1)}
	x.chain.dir, x.chain.readOnly, x.chain.events, x.chain.log = dir, readOnly, events, now.Cuts.Log
	x.closing, x.cancel = context.WithCancel(context.Background())
	return x
}

// SetReadLimit bounds a batch's decompressed records.
func (x *Index) SetReadLimit(limit int64) { x.readLimit.Store(limit) }

// enter waits for one of the channels. The caller empties it again.
func (x *Index) enter(ctx context.Context, turn chan struct{}) error {
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if x.closing.Err() != nil {
		<-turn
		return view.ErrClosed
	}
	return nil
}

// nowhere has the chain only follow the log's truncations and trims.
const nowhere = -1

// catchUp extends the chain up to an offset, or to the high watermark if that is lower.
func (x *Index) catchUp(ctx context.Context, until int64) error {
	if err := x.enter(ctx, x.extending); err != nil {
		return err
	}
	defer func() { <-x.extending }()
	return x.extend(ctx, until)
}

// extend is catchUp for whoever has the turn. It gives that up when the index is closing.
func (x *Index) extend(ctx context.Context, until int64) (err error) {
	wasClosing := x.closing.Err() != nil
	until = min(until, x.view.Current().HighWatermark)
	for more := true; more && err == nil; {
		if !wasClosing && x.closing.Err() != nil {
			return view.ErrClosed
		}
		more, err = x.step(ctx, until)
	}
	return err
}

// step extends the chain a little, and reports whether there may be more below an offset. It
// needs the turn.
func (x *Index) step(ctx context.Context, until int64) (more bool, err error) {
	c := &x.chain
	now, err := x.view.Snapshot()
	if err == nil && !x.loaded {
		err = x.load(&now)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return false, err
	}
	c.follow(&now)
	if until == nowhere {
		return false, nil
	}
	more, err = x.read(ctx, &now, max(min(until, now.HighWatermark), c.covered))
	if errors.Is(err, segment.ErrRetired) {
		return true, nil
	}
	// A read-only log goes by its writer's files where it can, rather than fill its heap.
	if c.isFlushDue() && c.readOnly {
		_ = x.load(&now) // or else the heap will do
		more = true
	}
	if c.isFlushDue() {
		c.flush()
		x.mergeInBackground()
	}
	return more, err
}

// read is chain.extend, which does not keep Close waiting for the store.
func (x *Index) read(ctx context.Context, now *view.Snapshot, until int64) (more bool, err error) {
	if x.chain.next >= now.LocalStart {
		return x.chain.extend(ctx, now, until, x.readLimit.Load())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(x.closing, cancel)()
	more, err = x.chain.extend(ctx, now, until, x.readLimit.Load())
	if err != nil && x.closing.Err() != nil {
		return false, view.ErrClosed
	}
	return more, err
}

// load starts the chain from the files, unless it is further on already.
func (x *Index) load(now *view.Snapshot) error {
	c := &x.chain
	runs, others, err := findRuns(c.dir, now, x.damaged)
	if err != nil {
		return err
	}
	if now.Cuts.Log != c.log || x.loaded && (len(runs) == 0 || runs[len(runs)-1].To <= c.covered) {
		release(runs)
		if x.loaded {
			return nil
		}
		runs = nil
	}
	if !c.readOnly {
		_ = c.dir.Remove(others...) // they do no harm
	}
	c.mu.Lock()
	left := c.restartLocked(runs, now.LogStart)
	c.truncation, c.stamp = now.Truncation, now.Cuts.Stamp
	c.mu.Unlock()
	release(left)
	c.restamp()
	x.loaded = true
	return nil
}

// unload has a read-only log start afresh, from the files that its writer has built since.
func (x *Index) unload(ctx context.Context) error {
	if err := x.enter(ctx, x.extending); err != nil {
		return err
	}
	defer func() { <-x.extending }()
	release(x.chain.take())
	x.loaded = false
	return nil
}

// drop has a damaged run, and those after it, built again.
func (x *Index) drop(ctx context.Context, damage damagedRun) error {
	if err := x.enter(ctx, x.extending); err != nil {
		return err
	}
	defer func() { <-x.extending }()
	c := &x.chain
	var left []*run
	c.mu.Lock()
	for _, r := range c.runs {
		if r == damage.run {
			left = c.keepBelowLocked(r.To-1, x.view.Current().LogStart)
		}
	}
	c.mu.Unlock()
	if len(left) > 0 {
		x.damaged = append(x.damaged, damage.run.name)
		c.events.Warn("building a part of the key index again", damage)
	}
	c.discard(left)
	return nil
}
