package log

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

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

const (
	// pollInterval is how often a read-only log looks for news while someone waits.
	pollInterval = 25 * time.Millisecond
	// patience is how long it waits for a writer to finish changing the files.
	patience = 30 * time.Second
)

// An observer keeps a read-only log's view in step with a writer in another
// process. It follows appends, rolls and trimming, and loads the directory
// again after anything else.
type observer struct {
	*core
	refreshedAt atomic.Pointer[time.Time]

	mu        sync.Mutex
	status    status
	tail      *segment.Tail // nil if the last segment is sealed
	producers *txn.State
	epochs    epoch.History
	end       int64
	lastBatch int64 // the offset at which it begins
	timer     *time.Timer
	closed    bool
}

// errStale means that the view cannot be brought up to date step by step.
var errStale = errors.New("the directory keeps changing")

func observe(ctx context.Context, c *core) (*observer, Recovery, error) {
	o := &observer{core: c}
	recovery, err := o.reload(ctx, math.MaxInt64)
	return o, recovery, err
}

func (o *observer) refresh(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return ErrClosed
	}
	err := o.extend(ctx)
	switch {
	case errors.Is(err, segment.ErrRewritten):
		_, err = o.reload(ctx, o.lastBatch)
	case errors.Is(err, errStale) || errors.Is(err, segment.ErrRetired) || errors.Is(err, fs.ErrNotExist):
		_, err = o.reload(ctx, math.MaxInt64)
	}
	return err
}

// refreshIfDue lets a long read notice a truncation.
func (o *observer) refreshIfDue(ctx context.Context) error {
	if time.Since(*o.refreshedAt.Load()) < pollInterval {
		return nil
	}
	return o.refresh(ctx)
}

// reload replaces the view. In Kafka's directory, which does not say where it
// was truncated, rewrittenAt is a guess at that.
func (o *observer) reload(ctx context.Context, rewrittenAt int64) (Recovery, error) {
	found, err := o.loadSettled(ctx)
	if err != nil {
		return Recovery{}, err
	}
	before, old, oldEnd, oldTail, next := o.status, o.view.current().contents, o.end, o.tail, found.contents()
	o.status, o.tail, o.producers, o.epochs = found.status, found.tail, found.replay.producers, found.epochs
	o.end, o.lastBatch = found.end, found.lastBatch
	o.view.move(func(m *marks) {
		if old != nil {
			next.cut = old.cut
			if to := lowestCut(&before, &o.status, min(rewrittenAt, o.end)); to < oldEnd {
				next.truncated(to)
			}
		}
		o.view.contents = next
		o.setMarks(m)
	})
	if old != nil {
		retire(old.all()...)
	}
	if oldTail != nil {
		oldTail.Close()
	}
	return found.recovery, nil
}

// lowestCut returns the offset from which a log may differ from what it was.
func lowestCut(before, after *status, guess int64) int64 {
	switch {
	case !before.owned || !after.owned:
		return guess
	case before.ID != after.ID:
		return 0
	case before.Truncations != after.Truncations:
		return after.LowestCutSince(before.Truncations)
	}
	return math.MaxInt64
}

// loadSettled loads the directory at a moment when no file was being replaced.
func (o *observer) loadSettled(ctx context.Context) (*loader, error) {
	deadline := time.Now().Add(patience)
	for attempt := 0; ; attempt++ {
		found, err := o.loadOnce(ctx, attempt)
		if !errors.Is(err, errStale) {
			return found, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s: %w", o.files.Path, err)
		}
		if err := pause.For(ctx, min(time.Duration(attempt)*time.Millisecond, pollInterval)); err != nil {
			return nil, err
		}
	}
}

func (o *observer) loadOnce(ctx context.Context, attempt int) (*loader, error) {
	before, err := o.readStatus()
	if err != nil {
		return nil, err
	}
	if before.live && before.Changing() {
		return nil, errStale
	}
	found, err := load(ctx, o.core, before, true)
	// Kafka, and a writer that is recovering, do not say when they change files.
	amiss := errors.Is(err, ErrCorrupt) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, segment.ErrRetired) ||
		err == nil && len(found.recovery.Damage) > 0
	stale := amiss && attempt == 0
	if !stale && before.owned {
		after, statusErr := o.readStatus()
		swept := errors.Is(err, ErrStore) && after.LogStart != before.LogStart
		stale = statusErr == nil && (after.Generation != before.Generation || swept || amiss && after.LocalStart != before.LocalStart)
	}
	if !stale {
		return found, err
	}
	if err == nil {
		found.abandon()
	}
	return nil, errStale
}

// extend takes in what has been appended.
func (o *observer) extend(ctx context.Context) error {
	now, err := o.readStatus()
	if err != nil {
		return err
	}
	if was := &o.status; now.owned != was.owned || now.ID != was.ID || now.Generation != was.Generation {
		return errStale
	}
	var rolled []*segment.Segment
	if now.owned {
		// The names of files may have told of a later start than the facts do.
		now.LogStart, now.LocalStart = max(now.LogStart, o.status.LogStart), max(now.LocalStart, o.status.LocalStart)
		rolled, err = o.followStrake(ctx, &now)
	} else {
		rolled, err = o.followKafka(ctx, &now)
	}
	if err == nil {
		o.status = now
	}
	o.publish(rolled)
	return err
}

func (o *observer) followStrake(ctx context.Context, now *status) (rolled []*segment.Segment, err error) {
	for o.tail != nil {
		if err := o.readTail(ctx, now); err != nil {
			return rolled, err
		}
		if o.end == o.tail.Segment().Base() {
			break
		}
		if exists, err := o.files.Has(layout.Name(o.end, layout.Log)); err != nil {
			return rolled, err
		} else if !exists {
			break
		}
		if err := o.roll(o.end); err != nil {
			return rolled, err
		}
		rolled = append(rolled, o.tail.Segment())
	}
	after, err := o.readStatus()
	if err == nil && (after.Generation != now.Generation || o.end < now.Durable || now.live && o.end < now.visibleEnd()) {
		err = errStale
	}
	return rolled, err
}

func (o *observer) followKafka(ctx context.Context, now *status) (rolled []*segment.Segment, err error) {
	names, err := list(o.files)
	if err == nil {
		err = names.resolve(ctx, o.files, now)
	}
	if err != nil {
		return nil, err
	}
	if len(names.bases) == 0 || o.tail == nil {
		return nil, errStale
	}
	now.LocalStart, now.LogStart = names.bases[0], max(now.LogStart, names.bases[0])
	known := o.view.current().between(names.bases[0], math.MaxInt64)
	sameBase := func(s *segment.Segment, base int64) bool { return s.Base() == base }
	if len(known) == 0 || len(known) > len(names.bases) || !slices.EqualFunc(known, names.bases[:len(known)], sameBase) {
		return nil, errStale
	}
	for _, base := range names.bases[len(known):] {
		if err := o.readTail(ctx, now); err != nil {
			return rolled, err
		}
		if o.end != base {
			return rolled, errStale
		}
		if err := o.roll(base); err != nil {
			return rolled, err
		}
		rolled = append(rolled, o.tail.Segment())
	}
	return rolled, o.readTail(ctx, now)
}

// readTail stops at anything but an intact batch, which may be a write under way.
func (o *observer) readTail(ctx context.Context, now *status) error {
	rules := segment.NoRules()
	rules.GapsBelow, rules.Durable = now.GapsBelow, 0
	return o.tail.Read(ctx, rules, now.visibleEnd(), o.producers, func(p segment.Piece) {
		o.epochs, o.lastBatch, o.end = o.epochs.Add(p.Batch), p.Batch.BaseOffset(), p.Batch.LastOffset()+1
	})
}

func (o *observer) roll(base int64) error {
	next, err := o.dir.OpenTail(layout.Name(base, layout.Log))
	if err == nil {
		o.tail.Close()
		o.tail = next
	}
	return err
}

func (o *observer) publish(rolled []*segment.Segment) {
	now, s := o.view.current(), &o.status
	var moved marks
	o.setMarks(&moved)
	if len(rolled) == 0 && moved.offsets() == now.Offsets && s.LocalStart == now.localStart &&
		s.TieredEnd == now.tieredEnd && s.StoreURL == now.storeURL {
		return
	}
	var gone []*segment.Segment
	o.view.edit(func(m *marks, c *contents) {
		for _, s := range rolled {
			c.push(s)
		}
		gone = c.between(0, c.at(min(s.LogStart, s.LocalStart)).Base())
		c.remove(gone...)
		*m, c.epochs, c.localStart, c.tieredEnd, c.storeURL = moved, o.epochs, s.LocalStart, s.TieredEnd, s.StoreURL
	})
	retire(gone...)
}

func (o *observer) setMarks(m *marks) {
	now := time.Now()
	o.refreshedAt.Store(&now)
	m.logStart, m.durable = o.status.LogStart, o.status.Durable
	m.advance(o.end, o.status.highWatermark(o.options.Load().Mode), o.producers)
}

// poll keeps refreshing for as long as anyone watches the view.
func (o *observer) poll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.timer != nil || !o.view.watched() {
		return
	}
	o.timer = time.AfterFunc(pollInterval, func() {
		if o.refresh(context.Background()) != nil {
			o.view.move(func(*marks) {}) // the watchers meet the error themselves
		}
		o.mu.Lock()
		o.timer = nil
		o.mu.Unlock()
		o.poll()
	})
}

func (o *observer) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.view.close()
	if o.timer != nil {
		o.timer.Stop()
	}
	if o.tail != nil {
		o.tail.Close()
	}
}
