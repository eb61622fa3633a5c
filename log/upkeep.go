package log

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/strake/strake/log/internal/clean"
)

// An Upkeep cleans logs in the background with a few workers, however many logs
// share it. Name it in [Options.Upkeep]. A failed pass is a [BackgroundFailure]
// event, and is tried again in the next round. It is safe for concurrent use.
type Upkeep struct {
	cancel  context.CancelFunc
	stopped sync.WaitGroup

	mu sync.Mutex // is taken under a view's lock, and so is never held over another
	// ready has the logs for the next round: not those that a worker has, or that rest.
	// It is nil once the upkeep is closed.
	ready map[*Log]struct{}
}

// NewUpkeep starts at least one worker, and offers each log a pass once in every
// interval, which is at least a millisecond. Unlike [Log.Clean], a pass compacts
// only when [Compaction] says that it is due.
//
// A log in a [Volume] gets no further pass after one that found nothing to do, until it
// changes or one of its time limits may have run out.
func NewUpkeep(workers int, interval time.Duration) *Upkeep {
	ctx, cancel := context.WithCancel(context.Background())
	u := &Upkeep{cancel: cancel, ready: make(map[*Log]struct{})}
	due := make(chan *Log)
	u.stopped.Go(func() { u.dispatch(ctx, due, max(interval, time.Millisecond)) })
	for range max(workers, 1) {
		u.stopped.Go(func() { u.work(ctx, due) })
	}
	return u
}

// Close cancels the passes under way and waits for them. The logs stay open, but
// are cleaned no more. It may be called again.
func (u *Upkeep) Close() {
	u.cancel()
	u.stopped.Wait()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ready = nil
}

func (u *Upkeep) dispatch(ctx context.Context, due chan<- *Log, interval time.Duration) {
	defer close(due)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for l := range u.takeReady() {
			select {
			case due <- l:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (u *Upkeep) work(ctx context.Context, due <-chan *Log) {
	for l := range due {
		if l.appender.Err() == nil && !u.pass(ctx, l) && l.appender.Err() == nil {
			u.add(l)
		}
	}
}

// pass cleans a log, and reports whether that now rests, and will come back by itself.
func (u *Upkeep) pass(ctx context.Context, l *Log) (rests bool) {
	was, options := l.view.Current(), l.options()
	done, err := l.cleaner.Run(ctx, clean.Mode{Background: true})
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed) {
		l.reporter.Failed("clean", err)
	}
	timeless := done.Due == math.MaxInt64
	// No timer can follow a clock of the caller's own.
	if err != nil || l.departed == nil || done != (clean.Result{Due: done.Due}) || !timeless && options.Clock != nil {
		return false
	}
	// The timer is bounded, since it does not notice when the machine's clock is set.
	const longestRest = time.Hour
	var timer *time.Timer
	if !timeless {
		timer = time.AfterFunc(longestRest, l.view.Stir)
	}
	stopTimer := func() {
		if timer != nil {
			timer.Stop()
		}
	}
	stirred := func() {
		stopTimer()
		u.add(l)
	}
	if !l.view.OnChange(was, stirred) {
		stopTimer()
		return false
	}
	if timer != nil {
		timer.Reset(min(time.Until(time.UnixMilli(done.Due+1)), longestRest))
	}
	if l.options() != options { // Reconfigure has stirred it too early
		l.view.Stir()
	}
	return true
}

func (u *Upkeep) takeReady() (ready map[*Log]struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.ready) > 0 {
		ready, u.ready = u.ready, make(map[*Log]struct{})
	}
	return ready
}

func (u *Upkeep) add(l *Log) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ready != nil {
		u.ready[l] = struct{}{}
	}
}

func (u *Upkeep) remove(l *Log) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.ready, l)
}
