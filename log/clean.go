package log

import (
	"context"
	"errors"
	"math"

	"github.com/strake/strake/segment"
)

// Cleaned says what a pass of [Log.Clean] did.
type Cleaned struct {
	// Deleted is what retention removed, and Evicted what left the local disk
	// because the store has it.
	Deleted, Evicted Deleted
	Compacted        Compacted
	Tiered           Tiered
}

// Clean runs one pass of retention, compaction and tiering, as far as the options
// ask for each, beside readers and writers. Only sealed segments are compacted or
// copied, so [Log.Roll] first to include the latest records. After an error, or
// when ctx is done, it returns what it had achieved.
func (l *Log) Clean(ctx context.Context) (Cleaned, error) {
	if l.writer == nil {
		return Cleaned{}, ErrReadOnly
	}
	return l.cleaner.run(ctx, cleaning{})
}

// PlanClean returns what [Log.Clean] would do, and changes nothing, so the log
// may be read-only. If the keys do not fit [Compaction.KeyMapBytes], it counts
// what the first pass would drop.
func (l *Log) PlanClean(ctx context.Context) (Cleaned, error) {
	if err := l.refresh(ctx); err != nil {
		return Cleaned{}, err
	}
	return l.cleaner.run(ctx, cleaning{dry: true})
}

// errOvertaken means that a truncation or a trim has taken the segments that a
// pass was working on. The next pass starts afresh.
var errOvertaken = errors.New("the log changed during the pass")

// A cleaner runs a log's passes, one at a time.
type cleaner struct {
	log     *Log
	closing context.Context
	cancel  context.CancelFunc

	turn    chan struct{} // full during a pass
	tiering tiering
}

func newCleaner(l *Log) *cleaner {
	c := &cleaner{log: l, turn: make(chan struct{}, 1)}
	c.closing, c.cancel = context.WithCancel(context.Background())
	if l.writer != nil {
		c.tiering = tiering{core: l.core, keeper: l.writer.keeper}
	}
	return c
}

// stop cancels the pass under way, and waits for it.
func (c *cleaner) stop() {
	c.cancel()
	c.turn <- struct{}{}
	<-c.turn
}

func (c *cleaner) run(ctx context.Context, pass cleaning) (Cleaned, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return Cleaned{}, ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.closing, cancel)()
	if c.closing.Err() != nil {
		return Cleaned{}, ErrClosed
	}
	pass.cleaner, pass.ctx, pass.options = c, ctx, c.log.core.options.Load()
	pass.progress = &progress{report: pass.options.Progress}
	if pass.forced {
		err := inOrder(ctx.Err, pass.begin, pass.takeOver)
		return pass.done, err
	}
	err := inOrder(ctx.Err, pass.begin, pass.retain, pass.compact, pass.tier)
	switch {
	case err != nil && c.closing.Err() != nil:
		err = ErrClosed
	case errors.Is(err, errOvertaken) || errors.Is(err, segment.ErrRetired) || errors.Is(err, ErrTruncated):
		err = nil
	}
	if !pass.dry {
		c.log.core.meters.cleanings.Add(1)
	}
	return pass.done, err
}

// A cleaning is one pass.
type cleaning struct {
	*cleaner
	ctx     context.Context
	options *Options
	dry     bool
	// background leaves a compaction until it is worth its cost.
	background bool
	// forced takes the folder in the store over, and does nothing else.
	forced bool

	progress *progress
	done     Cleaned
}

// begin finishes what earlier calls have left, and expires producers.
func (p *cleaning) begin() error {
	if p.dry {
		return nil
	}
	return p.log.free(func(w *writer) error {
		w.expireProducers()
		return nil
	})
}

// snapshot returns the log as the pass has left it, or would have.
func (p *cleaning) snapshot() snapshot {
	now := p.log.core.view.current()
	if p.dry && p.done.Deleted.LogStart > now.LogStart {
		now.LogStart = p.done.Deleted.LogStart
		now.LastStable = max(now.LastStable, now.LogStart)
	}
	return now
}

// settledSnapshot returns the log with its sealing done, and with all that
// decides its transactions on the disk: a pass acts on that for good.
func (p *cleaning) settledSnapshot() (snapshot, error) {
	if p.dry {
		return p.snapshot(), nil
	}
	w := p.log.writer
	w.mu.Lock() // so that no roll is half done
	now := p.snapshot()
	w.mu.Unlock()
	return now, inOrder(w.keeper.seal, w.syncer.syncAll)
}

// rollIf rolls if the active segment is still the one in now.
func (p *cleaning) rollIf(due bool, now snapshot) error {
	if !due || p.dry {
		return nil
	}
	return p.log.free(func(w *writer) error {
		if w.active.Segment() != now.active || w.end() != now.LogEnd {
			return nil
		}
		return w.rollNow()
	})
}

func (p *cleaning) retain() error {
	now := p.snapshot()
	segments := now.between(now.at(now.LogStart).Base(), math.MaxInt64)
	below, err := p.options.Retention.expiredBelow(p.ctx, segments, now.LogEnd, now.HighWatermark, p.options.now())
	if err == nil {
		err = p.rollIf(below > now.active.Base(), now)
	}
	if err != nil {
		return err
	}
	if p.dry {
		gone := now.between(0, below)
		p.done.Deleted = Deleted{LogStart: max(below, now.LogStart), Segments: len(gone), Bytes: totalSize(gone)}
		return nil
	}
	current := p.snapshot()
	if below = current.at(below).Base(); len(current.between(0, max(below, current.at(current.LogStart).Base()))) > 0 {
		p.done.Deleted, err = p.log.writer.keeper.trim(now.cut, below, 0)
	}
	return err
}

func (p *cleaning) tier() error {
	now := p.snapshot()
	if now.storeURL == "" && p.options.Tier.URL == "" {
		return nil
	}
	// A segment that is too old or too large to stay must be rolled to be copied.
	local, at := &p.options.Tier.Local, p.options.now()
	below, err := local.expiredBelow(p.ctx, now.local(), now.LogEnd, now.LastStable, at)
	if err == nil {
		err = p.rollIf(below > now.active.Base(), now)
	}
	if err != nil {
		return err
	}
	if p.dry {
		first := now.at(max(now.LogStart, now.localStart)).Base()
		due := now.between(max(first, now.tieredEnd), max(below, now.at(now.LastStable).Base()))
		evicted := now.between(first, below)
		p.done.Tiered = Tiered{Segments: len(due), Bytes: totalSize(due)}
		p.done.Evicted = Deleted{LogStart: now.LogStart, Segments: len(evicted), Bytes: totalSize(evicted)}
		return nil
	}
	if now = p.snapshot(); len(toCopy(now)) > 0 {
		if now, err = p.settledSnapshot(); err != nil {
			return err
		}
	}
	idle := len(toCopy(now)) == 0 && below <= now.local()[0].Base()
	if idle && p.background && p.tiering.isSwept() {
		return nil
	}
	p.progress.expect(totalSize(toCopy(now)))
	p.done.Tiered, err = p.tiering.copyDue(p.ctx, now, p.progress)
	if errors.Is(err, ErrNotOwner) || err != nil && p.done.Tiered.Segments == 0 && !errors.Is(err, ErrCorrupt) {
		return err
	}
	return errors.Join(err, p.evict(now.tieredEnd, at))
}

// evict removes the local segments that the store has. The copies from fresh on
// were made, and so checked, by this pass.
func (p *cleaning) evict(fresh, at int64) error {
	now := p.snapshot()
	below, err := p.options.Tier.Local.expiredBelow(p.ctx, now.local(), now.LogEnd, min(now.tieredEnd, p.tiering.claimedEnd), at)
	if err != nil {
		return err
	}
	first := now.at(max(now.LogStart, now.localStart)).Base()
	doubtful, doubt := p.tiering.confirm(p.ctx, now, now.between(first, min(below, fresh)))
	if doubtful != nil {
		if below = doubtful.Base(); below == first {
			return doubt
		}
	}
	if below > now.localStart {
		p.done.Evicted, err = p.log.writer.keeper.trim(now.cut, 0, below)
	}
	return errors.Join(doubt, err)
}

// A progress reports how far a long task has come.
type progress struct {
	report      func(done, total int64)
	done, total int64
	reported    int64
}

func (p *progress) expect(bytes int64) { p.total += bytes }

func (p *progress) add(bytes int64) {
	const step = 1 << 20
	if p.done += bytes; p.report != nil && (p.done-p.reported >= step || p.done >= p.total) {
		p.reported = p.done
		p.report(p.done, max(p.total, p.done))
	}
}
