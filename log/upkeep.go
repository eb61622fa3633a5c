package log

import (
	"context"
	"errors"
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

	mu   sync.Mutex
	logs map[*Log]bool // true while a worker has it
}

// NewUpkeep starts at least one worker, and offers each log a pass once in every
// interval, which is at least a millisecond. Unlike [Log.Clean], a pass compacts
// only when [Compaction] says that it is due.
func NewUpkeep(workers int, interval time.Duration) *Upkeep {
	ctx, cancel := context.WithCancel(context.Background())
	u := &Upkeep{cancel: cancel, logs: make(map[*Log]bool)}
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
		for _, l := range u.takeIdle() {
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
		if l.appender.Err() == nil {
			_, err := l.clean(ctx, clean.Mode{Background: true})
			if err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed) {
				l.reporter.Failed("clean", err)
			}
		}
		u.mu.Lock()
		if u.logs[l] {
			u.logs[l] = false
		}
		u.mu.Unlock()
	}
}

func (u *Upkeep) takeIdle() (idle []*Log) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for l, busy := range u.logs {
		if !busy {
			u.logs[l] = true
			idle = append(idle, l)
		}
	}
	return idle
}

func (u *Upkeep) add(l *Log) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.logs[l] = false
}

func (u *Upkeep) remove(l *Log) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.logs, l)
}
