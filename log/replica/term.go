package replica

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/strake/strake/log"
)

// A term is the time for which a replica leads without a break. Its log only grows meanwhile, so
// an offset that the term has committed holds the record that the term put there. The log's own
// high watermark proves no such thing, since it goes on rising under the next leader.
type term struct {
	log *log.Log
	// inherited is where the log ended when the term began. Earlier leaders may have committed
	// anything below it.
	inherited int64

	mu        sync.Mutex // never held over a sync
	state     State
	ended     bool
	committed int64
	// followers has those that have fetched in this epoch, or are late in doing so.
	followers map[int32]*progress
	// joining are the followers that a proposal on this version may add. The controller may have
	// accepted it already, so they count as in sync until a later state says.
	joining []int32
	// nearing are out of sync, and one answer short of the log's end. The high watermark waits for
	// them too, or under steady appends they might never reach it.
	nearing []int32
	// changed, unless nil, is closed when anything changes that someone may be waiting for.
	changed chan struct{}
}

// progress is what a follower has acknowledged. It never falls within an epoch.
type progress struct {
	position
	// goal is where the leader's log was at goalSetAt, or zero if the follower has got there.
	goal      position
	goalSetAt time.Time
}

type position struct{ start, end int64 }

func (p position) reaches(other position) bool { return p.start >= other.start && p.end >= other.end }

func newTerm(l *log.Log) *term {
	o := l.Offsets()
	return &term{log: l, inherited: o.LogEnd, committed: o.HighWatermark, followers: map[int32]*progress{}}
}

func (t *term) epoch() int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state.Epoch
}

func (t *term) apply(s State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.Epoch != t.state.Epoch {
		clear(t.followers)
	}
	if s.Version != t.state.Version { // Those that are still there will fetch again.
		t.joining = nil
		t.nearing = nil
	}
	t.state = s
	t.advanceLocked()
	t.wakeLocked()
}

func (t *term) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.wakeLocked()
}

func (t *term) progressLocked(id int32) *progress {
	p := t.followers[id]
	if p == nil {
		p = new(progress)
		t.followers[id] = p
	}
	return p
}

// reachedLocked returns the position that every follower has which is in sync, or may be.
func (t *term) reachedLocked(own position) position {
	for _, ids := range [][]int32{t.state.InSync, t.joining, t.nearing} {
		for _, id := range ids {
			if id != t.state.Leader {
				p := t.progressLocked(id)
				own = position{min(own.start, p.start), min(own.end, p.end)}
			}
		}
	}
	return own
}

// advanceLocked raises the high watermark as far as it may go.
func (t *term) advanceLocked() {
	if t.ended || !t.state.CanCommit() {
		return
	}
	o := t.log.Offsets()
	end := t.reachedLocked(position{end: o.LogEnd}).end
	if end > o.Durable && syncsAlways(t.log) {
		end = o.Durable
	}
	// A log that refuses has failed or is closed, which its next append reports.
	if end > t.committed && t.log.SetHighWatermark(end) == nil {
		t.committed = end
		t.wakeLocked()
	}
}

func (t *term) advance() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advanceLocked()
}

// acknowledge takes a fetch from a follower whose log is a prefix of this one, and reports
// whether that has grown since an earlier one.
func (t *term) acknowledge(f Fetch) (advanced bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.checkLocked(f) != nil {
		return false
	}
	p := t.progressLocked(f.Follower)
	if f.LogStart > p.start {
		p.start = f.LogStart
		t.wakeLocked()
	}
	advanced = p.end > 0 && f.LogEnd > p.end
	p.end = max(p.end, f.LogEnd)
	if !slices.Contains(t.state.InSync, f.Follower) {
		needed := position{t.log.Offsets().LogStart, max(t.committed, t.inherited)}
		if (position{f.LogStart, f.LogEnd}).reaches(needed) {
			t.joining = with(t.joining, f.Follower)
			t.nearing = without(t.nearing, f.Follower)
		}
	}
	t.advanceLocked()
	return advanced
}

// holdFor has the high watermark wait for a follower that is being sent all it lacks.
func (t *term) holdFor(f Fetch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.checkLocked(f) == nil && !slices.Contains(slices.Concat(t.state.InSync, t.joining, t.nearing), f.Follower) {
		t.nearing = append(t.nearing, f.Follower)
		t.progressLocked(f.Follower).goal = position{}
	}
}

func (t *term) tick(now time.Time, maxLag time.Duration) (Proposal, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.log.Offsets()
	keepsUp := func(id int32) bool {
		return id == t.state.Leader || t.progressLocked(id).keepsUp(position{o.LogStart, o.LogEnd}, now, maxLag)
	}
	t.nearing = only(t.nearing, keepsUp)
	t.advanceLocked()
	inSync := only(slices.Concat(t.state.InSync, t.joining), keepsUp)
	return Proposal{t.state.Version, inSync}, !t.ended && (len(t.joining) > 0 || len(inSync) < len(t.state.InSync))
}

// keepsUp sets a new goal whenever the follower has reached the last.
func (p *progress) keepsUp(leader position, now time.Time, maxLag time.Duration) bool {
	if p.reaches(p.goal) {
		p.goal = leader
		p.goalSetAt = now
	}
	return now.Sub(p.goalSetAt) <= maxLag
}

// await returns once isDone, which runs under the lock, is true, or can no longer be expected to be.
func (t *term) await(ctx context.Context, isDone func() bool) error {
	for {
		changed, err := t.check(isDone)
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// check returns a channel to wait on, or else the outcome.
func (t *term) check(isDone func() bool) (<-chan struct{}, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case isDone():
		return nil, nil
	case t.ended:
		return nil, log.ErrNotLeader
	case !t.state.CanCommit():
		return nil, ErrUncommitted
	}
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed, nil
}

func (t *term) wakeLocked() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func (t *term) awaitCommit(ctx context.Context, end int64) error {
	return t.await(ctx, func() bool { return t.committed >= end })
}

func (t *term) awaitStart(ctx context.Context, start int64) error {
	return t.await(ctx, func() bool {
		return !t.ended && t.state.CanCommit() && t.reachedLocked(position{start: start}).start >= start
	})
}

// admit returns why an append cannot be committed now.
func (t *term) admit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended && !t.state.CanCommit() {
		return ErrTooFewInSync
	}
	return nil
}

func (t *term) isSettled() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.committed >= t.inherited
}

// deleteBefore takes only an offset that the term has committed, which no later leader has changed.
func (t *term) deleteBefore(offset int64) (start int64, err error) {
	t.mu.Lock()
	ended, committed := t.ended, t.committed
	t.mu.Unlock()
	if offset == log.Latest {
		offset = committed
	}
	switch {
	case ended:
		return 0, log.ErrNotLeader
	case offset > committed:
		return 0, fmt.Errorf("%w: %d is above the high watermark, %d", log.ErrOffsetOutOfRange, offset, committed)
	}
	return offset, t.log.DeleteBefore(offset)
}
