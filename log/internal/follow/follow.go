// Package follow keeps a read-only log's view in step with a writer in another
// process. It follows appends, rolls and trims, and loads the directory again after
// anything else.
package follow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// patience is how long a follower waits for a writer to finish changing the files.
const patience = 30 * time.Second

// errStale means that the view cannot be brought up to date step by step.
var errStale = errors.New("the directory keeps changing")

// A Follower is safe for concurrent use.
type Follower struct {
	dir         *load.Dir
	view        *view.View
	refreshedAt atomic.Pointer[time.Time]

	mu sync.Mutex // guards all below, and is held while the directory is read
	// log is the last load, of which the status, the tail and all that batches change
	// have been kept up to date.
	log      load.Result
	timer    *time.Timer
	listener *state.Listener
	closed   bool
}

// Open loads the directory and shows it in v. Of the result, the caller may use only
// what it has found amiss, and the inventory.
func Open(ctx context.Context, dir *load.Dir, v *view.View) (*Follower, *load.Result, error) {
	f := &Follower{dir: dir, view: v}
	err := f.reload(ctx, math.MaxInt64)
	return f, new(f.log), err
}

// Refresh catches up with the writer.
func (f *Follower) Refresh(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return view.ErrClosed
	}
	switch err := f.extend(ctx); {
	case errors.Is(err, segment.ErrRewritten):
		return f.reload(ctx, f.log.LastBatch)
	case errors.Is(err, errStale) || errors.Is(err, segment.ErrRetired) || errors.Is(err, fs.ErrNotExist):
		return f.reload(ctx, math.MaxInt64)
	default:
		return err
	}
}

// RefreshIfDue lets a long read notice a truncation.
func (f *Follower) RefreshIfDue(ctx context.Context) error {
	if time.Since(*f.refreshedAt.Load()) < pollInterval {
		return nil
	}
	return f.Refresh(ctx)
}

// reload replaces all segments. In Kafka's directory, which does not say where it was
// truncated, rewrittenAt is a guess at that. It needs the lock.
func (f *Follower) reload(ctx context.Context, rewrittenAt int64) error {
	found, err := f.loadSettled(ctx)
	if err != nil {
		return err
	}
	before := f.log
	change := found.Change(f.dir.HighWatermark(&found.Status))
	if len(change.Add) == 0 {
		change.Add = append(change.Add, f.dir.Segments.Missing(found.End, found.End))
	}
	change.Drop = f.view.Current().All()
	change.TruncatedTo = lowestCut(&before.Status, &found.Status, min(rewrittenAt, found.End))
	change.Truncated = change.TruncatedTo < before.End
	f.view.Install(change)
	f.refreshedAt.Store(new(time.Now()))
	f.log = *found
	f.log.Segments = nil // the view has them
	if before.Tail != nil {
		before.Tail.Close()
	}
	return nil
}

// lowestCut returns the offset from which a log may differ from what it was.
func lowestCut(before, after *load.Status, guess int64) int64 {
	switch {
	case !before.Owned || !after.Owned:
		return guess
	case before.ID != after.ID || before.Truncations > after.Truncations:
		return 0
	}
	cuts := after.Cuts()
	return cuts.IntactBelow(before.Cuts().Stamp)
}

// loadSettled loads the directory at a moment when no file was being replaced.
func (f *Follower) loadSettled(ctx context.Context) (*load.Result, error) {
	deadline := time.Now().Add(patience)
	for attempt := 0; ; attempt++ {
		found, err := f.loadOnce(ctx, attempt)
		if !errors.Is(err, errStale) {
			return found, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s: %w", f.dir.Path, err)
		}
		if err := pause.For(ctx, min(time.Duration(attempt)*time.Millisecond, pollInterval)); err != nil {
			return nil, err
		}
	}
}

func (f *Follower) loadOnce(ctx context.Context, attempt int) (*load.Result, error) {
	before, err := f.dir.Status()
	if err != nil {
		return nil, err
	}
	if before.Live && before.Changing() {
		return nil, errStale
	}
	found, err := f.dir.Load(ctx, before)
	// Kafka, and a writer that is recovering, do not say when they change files.
	amiss := errors.Is(err, segment.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, segment.ErrRetired) ||
		err == nil && len(found.Damage) > 0
	stale := amiss && attempt == 0
	if !stale && before.Owned {
		after, statusErr := f.dir.Status()
		swept := errors.Is(err, tier.ErrStore) && after.LogStart != before.LogStart
		stale = statusErr == nil && (after.Generation != before.Generation || swept || amiss && after.LocalStart != before.LocalStart)
	}
	if !stale {
		return found, err
	}
	if err == nil {
		found.Abandon()
	}
	return nil, errStale
}

// Superblock returns what is stored about the log.
func (f *Follower) Superblock() state.Superblock {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Superblock
}

// Producers returns the known producers, by id.
func (f *Follower) Producers() []txn.Producer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Producers.Producers()
}

// AppendedAt returns the time of a live writer's last append, or 0. It is newer than
// the file's time, which mapped stores seldom move.
func (f *Follower) AppendedAt() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Announcement.AppendedAt
}

// Close fails new reads, and frees the segments as the last reads end.
func (f *Follower) Close() error {
	f.mu.Lock()
	f.closed = true
	f.view.Close()
	if f.timer != nil {
		f.timer.Stop()
	}
	f.log.Abandon()
	listener := f.listener
	f.mu.Unlock()
	if listener != nil {
		listener.Interrupt()
	}
	return nil
}

// A Suspicion is what a follower knew before a read that has failed. What looks like
// damage may be a file that the writer has just replaced or removed, so it counts
// only once the directory is known to have stood still around the read.
type Suspicion struct {
	replaced []int64 // changes when a file is replaced; nil before the first look
	starts   [2]int64
	failure  string
}

// Look returns the suspicion as it stands, with no failure yet.
func (f *Follower) Look() Suspicion {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := Suspicion{replaced: []int64{f.log.Generation}, starts: [2]int64{f.log.LogStart, f.log.LocalStart}}
	if now := f.view.Current(); !f.log.Owned {
		for _, s := range now.Between(0, now.Active.Base()) {
			info, _ := f.dir.FS.Stat(s.Path())
			known.replaced = append(known.replaced, s.Base(), info.Size)
		}
	}
	return known
}

// Confirms loads the directory again, and reports whether the failure is real. If
// not, the read is to be tried again with the same suspicion.
func (f *Follower) Confirms(ctx context.Context, known *Suspicion, failure string) bool {
	err := view.ErrClosed
	f.mu.Lock()
	if !f.closed {
		err = f.reload(ctx, math.MaxInt64)
	}
	f.mu.Unlock()
	if err != nil {
		return !errors.Is(err, view.ErrClosed) && ctx.Err() == nil // those two the next attempt reports
	}
	before := *known
	*known = f.Look()
	known.failure = failure
	// No file is removed twice, so a failure that recurs is not due to trimming,
	// which in a queue may never pause.
	return slices.Equal(before.replaced, known.replaced) && (before.starts == known.starts || before.failure == failure)
}
