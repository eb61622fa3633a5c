package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/log"
)

// Errors that refuse one call. Where Kafka has a code for it, that is given. A replica that does
// not lead, or no longer does, gives [log.ErrNotLeader].
var (
	// ErrNotFollower means that the replica has no leader to fetch from.
	ErrNotFollower = errors.New("replica follows no leader")
	// ErrTooFewInSync is NOT_ENOUGH_REPLICAS. Nothing has been appended.
	ErrTooFewInSync = errors.New("too few replicas are in sync")
	// ErrUncommitted is NOT_ENOUGH_REPLICAS_AFTER_APPEND. The change is in the leader's log, and
	// may yet be committed.
	ErrUncommitted = errors.New("too few replicas have stayed in sync to commit it")
)

// A Partition is one replica of a log. It is safe for concurrent use.
type Partition struct {
	log *log.Log
	id  int32
	// term is nil unless the replica leads. It changes under mu.
	term atomic.Pointer[term]

	mu       sync.Mutex // orders changes of role and a follower's steps, and is held over their I/O
	state    State
	closed   bool
	follower follower
}

// New makes a [log.Replicated] log the replica with an id, and fences it. The log is read as ever,
// but appended to and truncated only through the partition. The caller closes it after the partition.
func New(l *log.Log, id int32) (*Partition, error) {
	if err := l.BecomeFollower(l.LatestEpoch()); err != nil {
		return nil, err
	}
	return &Partition{log: l, id: id, state: State{Leader: None}, follower: follower{log: l}}, nil
}

// Apply takes the role that a state gives the replica. A state that is older than the last is
// ignored. After an error the replica neither leads nor follows, and Apply may be called again.
func (p *Partition) Apply(s State) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return log.ErrClosed
	}
	if s.Version < p.state.Version {
		return nil
	}
	if s.Epoch != p.state.Epoch {
		_ = p.follower.abandon() // The next fetch goes by the log, however that append has gone.
	}
	p.state = s
	if s.Leader != p.id {
		return p.stepDown()
	}
	err := p.lead(s)
	if err != nil {
		p.depose()
		_ = p.log.BecomeFollower(s.Epoch - 1) // which lets the next call lead in this one
	}
	return err
}

// lead keeps a term going through new epochs, since the log is not truncated between them.
func (p *Partition) lead(s State) error {
	t := p.term.Load()
	if t == nil {
		if err := closeGap(p.log, s.Epoch); err != nil {
			return err
		}
	}
	if t == nil || t.epoch() != s.Epoch {
		if err := p.log.BecomeLeader(s.Epoch); err != nil {
			return err
		}
	}
	if t == nil {
		t = newTerm(p.log)
	}
	t.apply(s)
	p.term.Store(t)
	return nil
}

// stepDown ends the term before the log may change under it.
func (p *Partition) stepDown() error {
	p.depose()
	return p.log.BecomeFollower(p.state.Epoch)
}

func (p *Partition) depose() {
	if t := p.term.Swap(nil); t != nil {
		t.end()
		p.follower.owesSync = true // Its producers may not have waited for theirs.
	}
}

// Close ends the replica's role, and fails those who wait for it to commit.
func (p *Partition) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	_ = p.follower.abandon() // Nobody is left to tell.
	_ = p.stepDown()         // A log that cannot be fenced takes no appends either.
}

// Leader returns the replica as the leader of the present epoch, or [log.ErrNotLeader].
func (p *Partition) Leader() (Leader, error) {
	t := p.term.Load()
	if t == nil {
		return Leader{}, log.ErrNotLeader
	}
	return Leader{t, t.epoch()}, nil
}

// Serve answers a follower with at most maxBytes of batches, or one that is larger. It does not
// wait for any: see [Answer.IsUrgent]. It checks the batches, so damage is [log.ErrCorrupt] here
// and never reaches the follower. A fetch in another epoch than the leader's is [log.ErrNotLeader].
func (p *Partition) Serve(ctx context.Context, f Fetch, maxBytes int64) (Answer, error) {
	t := p.term.Load()
	if t == nil {
		return Answer{}, log.ErrNotLeader
	}
	return t.serve(ctx, f, maxBytes)
}

// Tick lets a leader see the time, and returns the in-sync set that it wants for [State.Accept],
// if that is news. It leaves out the followers that have taken over maxLag to reach what was the
// log's end at an earlier tick. Call it several times within maxLag. It proposes again until a
// later state has been applied.
func (p *Partition) Tick(now time.Time, maxLag time.Duration) (proposal Proposal, proposes bool) {
	t := p.term.Load()
	if t == nil {
		return Proposal{}, false
	}
	return t.tick(now, maxLag)
}

// NextFetch returns a follower's next request, once what it has received is as durable as the
// log's policy promises. Batches of transactions are synced under every policy.
func (p *Partition) NextFetch() (Fetch, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.nextFetchLocked()
}

func (p *Partition) nextFetchLocked() (Fetch, error) {
	if s := p.state; p.closed || s.Leader == None || s.Leader == p.id || !slices.Contains(s.Replicas, p.id) {
		return Fetch{}, ErrNotFollower
	}
	if err := p.follower.finish(); err != nil {
		return Fetch{}, err
	}
	o := p.log.Offsets()
	return Fetch{
		Follower: p.id, Leader: p.state.Leader, Epoch: p.state.Epoch,
		LogStart: o.LogStart, HighWatermark: o.HighWatermark, LogEnd: o.LogEnd, LastEpoch: p.log.LatestEpoch(),
	}, nil
}

// Receive acts on a leader's answer, unless that is out of date. It does not wait for a sync of
// the batches, so that many partitions can share one. [Partition.NextFetch] does, and reports how
// the append has gone. The caller leaves the batches alone until then.
func (p *Partition) Receive(a Answer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, err := p.nextFetchLocked()
	if err != nil {
		return err
	}
	if f := a.Fetch; f.Follower != p.id || f.Epoch != now.Epoch || f.LogEnd != now.LogEnd || f.LastEpoch != now.LastEpoch {
		return nil
	}
	switch a.Action {
	case Append:
		return p.follower.append(a)
	case Truncate:
		return p.follower.truncate(a)
	case Reset:
		if a.Fetch.HighWatermark != now.HighWatermark { // The leader went by that, and the producers may be worth keeping.
			return nil
		}
		return p.log.ResetAt(a.LogStart)
	}
	return fmt.Errorf("the leader's answer has the unknown action %d", a.Action)
}
