// Package clean runs a log's passes of retention, compaction and tiering. A pass
// works on snapshots, with no lock, and hands what it finds to the manifest as edits.
package clean

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Config is the part of log.Options that a pass goes by. It never changes.
type Config struct {
	Retention, Local Retention
	Compaction       Compaction
	// Tiered says that the options name a store.
	Tiered                              bool
	SegmentBytes, IndexBytes, ReadLimit int64
	ProducerExpiry                      time.Duration
	// Now returns the time in milliseconds.
	Now      func() int64
	Progress func(done, total int64)
}

// A Mode says what kind of pass to run.
type Mode struct {
	// Dry changes nothing, and returns what the pass would do.
	Dry bool
	// Background leaves a compaction until it is worth its cost, and asks the store
	// nothing if there is no work for it.
	Background bool
	// TakeOver takes the folder in the store, and does nothing else.
	TakeOver bool
}

// Result is log.Cleaned, and more.
type Result struct {
	Deleted, Evicted manifest.Trimmed
	Compacted        Compacted
	Tiered           Tiered
	// Due is the time in milliseconds before which another pass would find no more to do,
	// unless the log changes. It is math.MaxInt64 if time alone brings none.
	Due int64
}

// Compacted is log.Compacted.
type Compacted struct {
	Records, Bytes int64
	Passes         int
}

// Tiered is log.Tiered.
type Tiered struct {
	Segments int
	Bytes    int64
}

// Events is told of each pass that is not dry, and of its steps as they end. The
// appender reports the trims.
type Events interface {
	Cleaning()
	Compacted(Compacted)
	Tiered(Tiered)
}

// A Source is whichever part keeps the view up to date: the appender or a follower.
type Source interface {
	Superblock() state.Superblock
	Producers() []txn.Producer
	Close() error
}

// A Cleaner runs a log's passes, one at a time. It is safe for concurrent use.
type Cleaner struct {
	dir      *load.Dir
	view     *view.View
	source   Source
	appender *appender.Appender
	manifest *manifest.Manifest // nil in a read-only log, where all passes are dry
	keys     *keys.Index        // nil unless the log has one
	events   Events
	config   atomic.Pointer[Config]

	closing context.Context
	cancel  context.CancelFunc

	turn   chan struct{} // full during a pass, which then owns folder
	folder folderState
}

// New returns a cleaner that takes over the inventory in found. It has yet to be configured.
func New(dir *load.Dir, found *load.Result, v *view.View, source Source, a *appender.Appender, m *manifest.Manifest, x *keys.Index, events Events) *Cleaner {
	c := &Cleaner{dir: dir, view: v, source: source, appender: a, manifest: m, keys: x, events: events, turn: make(chan struct{}, 1)}
	c.folder = folderState{inventory: found.Inventory, file: found.InventoryFile}
	c.closing, c.cancel = context.WithCancel(context.Background())
	return c
}

// Configure sets the options for the passes that have yet to get their turn.
func (c *Cleaner) Configure(config *Config) { c.config.Store(config) }

// Stop cancels the pass under way, waits for it, and refuses later ones.
func (c *Cleaner) Stop() {
	c.cancel()
	c.turn <- struct{}{}
	<-c.turn
}

// Run runs a pass. After an error it returns what that had achieved.
func (c *Cleaner) Run(ctx context.Context, mode Mode) (Result, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	if c.closing.Err() != nil {
		return Result{}, view.ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.closing, cancel)()
	config := c.config.Load()
	p := &pass{Cleaner: c, Config: config, Mode: mode, ctx: ctx, progress: steps.Progress{Report: config.Progress}}
	p.done.Due = math.MaxInt64
	work := []func() error{ctx.Err}
	if !p.Dry {
		work = append(work, p.tidy)
		defer c.appender.RetryLater()
	}
	if p.TakeOver {
		err := steps.InOrder(append(work, p.takeOver)...)
		return p.done, err
	}
	if !p.Dry {
		c.events.Cleaning()
	}
	err := steps.InOrder(append(work, p.retain, p.compact, p.tier, p.tidyKeys)...)
	if err != nil && c.closing.Err() != nil {
		return p.done, view.ErrClosed
	}
	return p.done, withoutOvertaken(err)
}

// withoutOvertaken drops those parts of an error that only say that a truncation or a
// trim has taken the segments which the pass was working on. The next starts afresh.
func withoutOvertaken(err error) error {
	_, truncated := errors.AsType[view.TruncatedError](err)
	if !truncated && !errors.Is(err, manifest.ErrOvertaken) && !errors.Is(err, segment.ErrRetired) {
		return err
	}
	var rest error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			rest = errors.Join(rest, withoutOvertaken(part))
		}
	}
	return rest
}

// A pass is one run, which has the cleaner to itself.
type pass struct {
	*Cleaner
	*Config
	Mode
	ctx      context.Context
	progress steps.Progress
	done     Result
}

// snapshot returns the log as the pass has left it, or would have.
func (p *pass) snapshot() view.Snapshot {
	now := p.view.Current()
	if p.Dry && p.done.Deleted.LogStart > now.LogStart {
		now.LogStart = p.done.Deleted.LogStart
		now.LastStable = max(now.LastStable, now.LogStart)
	}
	return now
}

// settledSnapshot is for work that acts for good on how transactions have ended.
func (p *pass) settledSnapshot() (view.Snapshot, error) {
	if p.Dry {
		return p.snapshot(), nil
	}
	return p.appender.Settle()
}

// rollIf rolls if the log's end is still as in now.
func (p *pass) rollIf(due bool, now view.Snapshot) error {
	if !due || p.Dry {
		return nil
	}
	return p.appender.RollIfUnchanged(now)
}

// dueAt notes a time at which there may be work.
func (p *pass) dueAt(at int64) { p.done.Due = min(p.done.Due, at) }

func (p *pass) tidy() error {
	hasProducers, err := p.appender.Tidy()
	if hasProducers && p.ProducerExpiry > 0 {
		const looks = 8 // so a producer stays an eighth longer at most
		p.dueAt(p.Now() + p.ProducerExpiry.Milliseconds()/looks)
	}
	return err
}

// tidyKeys has the key index let go of what the pass has removed.
func (p *pass) tidyKeys() error {
	switch {
	case p.keys == nil || p.Dry:
	case p.done.Compacted.Records > 0:
		return p.keys.Compacted(p.ctx)
	case p.done.Deleted.Segments > 0:
		return p.keys.Trimmed(p.ctx)
	}
	return nil
}

func (p *pass) retain() error {
	if p.Retention.Acknowledged && !p.Dry {
		defer p.appender.Cursors().Hold()()
	}
	now := p.snapshot()
	segments := now.Between(now.At(now.LogStart).Base(), math.MaxInt64)
	below, err := p.expiredBelow(&p.Retention, segments, now.LogEnd, now.HighWatermark, p.Now())
	if err == nil {
		err = p.rollIf(below > now.Active.Base(), now)
	}
	if err != nil {
		return err
	}
	if p.Dry {
		p.done.Deleted = planned(max(below, now.LogStart), now.Between(0, below))
		return nil
	}
	// Only whole segments go, and an append may have kept the active one from rolling.
	// Those that an earlier trim has left below the log start go too.
	current := p.snapshot()
	below = current.At(below).Base()
	if len(current.Between(0, max(below, current.At(current.LogStart).Base()))) > 0 {
		p.done.Deleted, err = p.appender.Trim(manifest.Trim{Since: now.Truncation, LogStart: below})
	}
	return err
}

func planned(logStart int64, leaving []*segment.Segment) manifest.Trimmed {
	return manifest.Trimmed{LogStart: logStart, Segments: len(leaving), Bytes: view.Size(leaving)}
}
