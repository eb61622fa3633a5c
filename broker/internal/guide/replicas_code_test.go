package guide

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

type controller struct {
	mu    sync.Mutex
	state replica.State                // at first replica.NewState([]int32{1, 2, 3}, 2)
	up    map[int32]*replica.Partition // the replicas that are running
}

func (c *controller) isUp(id int32) bool { return c.up[id] != nil }

func (c *controller) change(next func(replica.State) replica.State) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = next(c.state).Elect(c.isUp) // a cluster stores it before it tells anyone
	for _, p := range c.up {
		err = errors.Join(err, p.Apply(c.state))
	}
	return err
}

func (c *controller) down(id int32) error {
	return c.change(func(s replica.State) replica.State {
		delete(c.up, id)
		return s.Down(id)
	})
}

// start takes a log that has just been opened in log.Replicated mode.
func start(c *controller, id int32, l *log.Log, intact bool) (*replica.Partition, error) {
	p, err := replica.New(l, id)
	if err != nil {
		return nil, err
	}
	return p, c.change(func(s replica.State) replica.State {
		c.up[id] = p
		return s.Restarted(id, intact)
	})
}

// A network takes a fetch to answer, on the node that f.Leader names.
type network func(ctx context.Context, f replica.Fetch) (replica.Answer, error)

func follow(ctx context.Context, p *replica.Partition, send network, report func(error)) {
	for ctx.Err() == nil {
		err := fetchOnce(ctx, p, send)
		if err == nil {
			continue
		}
		if !errors.Is(err, replica.ErrNotFollower) && !errors.Is(err, log.ErrNotLeader) && ctx.Err() == nil {
			report(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func fetchOnce(ctx context.Context, p *replica.Partition, send network) error {
	f, err := p.NextFetch()
	if err != nil {
		return err
	}
	a, err := send(ctx, f)
	if err != nil {
		return err
	}
	return p.Receive(a)
}

func answer(ctx context.Context, l *log.Log, p *replica.Partition, f replica.Fetch, maxWait time.Duration) (replica.Answer, error) {
	changed := make(chan struct{}, 1)
	defer l.Notify(changed)()
	for waited := time.After(maxWait); ; {
		a, err := p.Serve(ctx, f, 1<<20)
		if err != nil || a.IsUrgent() {
			return a, err
		}
		select {
		case <-changed:
		case <-waited:
			return a, nil
		}
	}
}

// tick is called about once a second.
func tick(c *controller, p *replica.Partition, now time.Time) error {
	proposal, proposes := p.Tick(now, 30*time.Second)
	if !proposes {
		return nil
	}
	return c.change(func(s replica.State) replica.State { return s.Accept(proposal, c.isUp) })
}

func produceToAll(ctx context.Context, p *replica.Partition, batch record.Batch) (log.AppendInfo, error) {
	leader, err := p.Leader()
	if err != nil {
		return log.AppendInfo{}, err
	}
	return leader.SubmitBatch(replica.AcksAll, batch).Wait(ctx)
}

func deleteRecords(ctx context.Context, p *replica.Partition, before int64) error {
	leader, err := p.Leader()
	if err != nil {
		return err
	}
	return leader.DeleteBefore(ctx, before)
}

// A guard serves one leader epoch, and takes all its transactional batches and markers.
type guard struct {
	leader replica.Leader
	mu     sync.Mutex
	checks map[int64]*check // by producer id
}

type check struct {
	epoch  int16
	passed bool
}

// submitBatch calls ask to learn from the coordinator whether the partition is in the transaction.
func (g *guard) submitBatch(b record.Batch, ask func() error) (*replica.Pending, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c := g.checks[b.ProducerID()]
	if c == nil || c.epoch != b.ProducerEpoch() {
		c = &check{epoch: b.ProducerEpoch()}
		g.checks[b.ProducerID()] = c
	}
	if !c.passed {
		g.mu.Unlock()
		err := ask()
		g.mu.Lock()
		if err != nil {
			return nil, err
		}
		if g.checks[b.ProducerID()] != c { // a marker has come between
			return nil, txn.ErrInvalidTxnState
		}
		c.passed = true
	}
	return g.leader.SubmitBatch(replica.AcksAll, b), nil
}

func (g *guard) submitMarker(m record.Marker) *replica.Pending {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.checks, m.ProducerID)
	return g.leader.SubmitEndTransaction(m, txn.SameEpoch)
}
