package kafka

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/strake/strake/internal/pause"
)

const (
	shortestBackoff = 100 * time.Millisecond
	longestBackoff  = 30 * time.Second
	// calmPeriod is how long after its last attempt a task's back-off is forgotten.
	calmPeriod = 2 * longestBackoff
)

// retries runs named tasks in the background until they succeed. The pause doubles
// with each attempt, successful or not, so that a log which opens and fails again at
// once is not reopened in a tight loop. It is safe for concurrent use.
type retries struct {
	logger  *slog.Logger
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	tasks map[string]*task
}

// A task's fields are guarded by the lock of its retries.
type task struct {
	// wanted says that an attempt must yet begin, and active that a goroutine will see to it.
	wanted, active bool
	endedAt        time.Time // of the last attempt
	backoff        time.Duration
}

func newRetries(logger *slog.Logger) *retries {
	ctx, cancel := context.WithCancel(context.Background())
	return &retries{logger: logger, ctx: ctx, cancel: cancel, tasks: map[string]*task{}}
}

// stop waits for the attempts under way. Nothing may be started beside it.
func (r *retries) stop() {
	r.cancel()
	r.running.Wait()
}

// start calls attempt in the background until a call that began after start succeeds.
func (r *retries) start(name string, attempt func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tasks[name]
	if t == nil || !t.active && time.Since(t.endedAt) > calmPeriod {
		t = new(task)
		r.tasks[name] = t
	}
	t.wanted = true
	if !t.active {
		t.active = true
		r.running.Go(func() { r.run(name, t, attempt) })
	}
}

func (r *retries) run(name string, t *task, attempt func(context.Context) error) {
	failing := false
	for r.awaitTurn(t) {
		err := attempt(r.ctx)
		if err != nil && !failing && r.ctx.Err() == nil {
			r.logger.Error("failed, and will keep trying", "task", name, "error", err)
		}
		failing = err != nil
		r.mu.Lock()
		t.end(time.Now(), failing)
		r.mu.Unlock()
	}
}

// awaitTurn reports whether to make another attempt, once that is due.
func (r *retries) awaitTurn(t *task) bool {
	r.mu.Lock()
	t.active = t.wanted
	wanted, due := t.wanted, t.endedAt.Add(t.backoff)
	r.mu.Unlock()
	if !wanted || pause.For(r.ctx, time.Until(due)) != nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.wanted = false
	return true
}

func (t *task) end(now time.Time, failed bool) {
	t.wanted = t.wanted || failed
	t.endedAt = now
	t.backoff = min(max(2*t.backoff, shortestBackoff), longestBackoff)
}
