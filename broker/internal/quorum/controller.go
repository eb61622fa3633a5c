package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
)

const (
	// HeartbeatInterval is how often a node calls [Quorum.Heartbeat].
	HeartbeatInterval = 200 * time.Millisecond
	// tick is the controller's unit of time. It counts ticks and not the clock, so that a pause of
	// its own makes no other node late.
	tick = 100 * time.Millisecond
	// suspicion is the silence after which it looks whether a node's process is gone.
	suspicion = HeartbeatInterval + tick
)

// A controller does what only the leader of Raft does. Leases are not replicated, so each new
// controller grants fresh ones.
type controller struct {
	*Quorum
	// reconciling is held while Raft's members are changed.
	reconciling sync.Mutex

	mu     sync.Mutex
	leases map[int32]*lease
}

type lease struct {
	run     int64
	silence time.Duration
	// due is the index that the node must have applied to renew it.
	due uint64
	// isProbed says that a probe is under way, and isGone that one has found the port closed.
	isProbed, isGone bool
}

func (c *controller) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var term uint64 // in which it has taken office
	var preferredAt time.Time
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		c.shutOutRemoved()
		if c.raft.State() != raft.Leader {
			continue
		}
		if now := c.raft.CurrentTerm(); now != term {
			if c.takeOffice() != nil {
				continue
			}
			term, preferredAt = now, time.Now()
		}
		c.expireLeases()
		_ = c.reconcile(c.ctx) // The next tick tries again.
		if time.Since(preferredAt) > c.config.PreferredInterval {
			c.preferLeaders()
			preferredAt = time.Now()
		}
	}
}

// shutOutRemoved has the roster refuse a removed node only once Raft does without it. Until then a
// majority may need it, as when one of two voters goes.
func (c *controller) shutOutRemoved() {
	for id, n := range c.Image().Nodes {
		if !n.Removed {
			continue
		}
		if _, isKnown := c.suffrages()[id]; !isKnown {
			c.roster.Learn(identity(n))
		}
	}
}

// takeOffice waits until the image has all that earlier controllers committed.
func (c *controller) takeOffice() error {
	if _, err := c.barrier(c.ctx); err != nil {
		return err
	}
	c.config.Logger.Info("this node is the controller")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leases = nil
	for _, n := range c.Image().Members() {
		c.leaseLocked(n.ID, n.Run).silence = suspicion // since its predecessor has probably died
	}
	return nil
}

func (c *controller) leaseLocked(node int32, run int64) *lease {
	if c.leases == nil {
		c.leases = map[int32]*lease{}
	}
	if l := c.leases[node]; l == nil || l.run < run {
		c.leases[node] = &lease{run: run}
	}
	return c.leases[node]
}

// hear does not renew the lease of a node that commands no longer reach, which would go on in
// roles that it has lost.
func (c *controller) hear(_ context.Context, from link.Identity, beat heartbeat) (struct{}, error) {
	if c.raft.State() != raft.Leader {
		return struct{}{}, errNotController
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.leaseLocked(from.Node, from.Run)
	if beat.Index < l.due {
		return struct{}{}, errors.New("the node lags behind the controller")
	}
	l.silence, l.due, l.isGone = 0, c.Image().Index, false
	return struct{}{}, nil
}

func (c *controller) expireLeases() {
	for _, n := range c.Image().Members() {
		if reason := c.age(n); reason != "" {
			c.config.Logger.Warn("a node is down", "node", n.ID, "reason", reason)
			_, _ = c.apply(c.ctx, control.Command{SetUp: &control.SetUp{Node: n.ID, Run: n.Run}}) // The next tick tries again.
		}
	}
}

// age returns why a node no longer counts as up, if it does not.
func (c *controller) age(n *control.Node) (reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.leaseLocked(n.ID, n.Run)
	if !n.Up || n.ID == c.self {
		l.silence, l.isGone = 0, false
		return ""
	}
	l.silence += tick
	switch {
	case l.isGone:
		return "its port is closed"
	case l.silence > c.config.Lease:
		return fmt.Sprintf("it has been silent for %v", c.config.Lease)
	case l.silence > suspicion && !l.isProbed:
		l.isProbed = true
		c.running.Go(func() { c.probe(n.ID, l) })
	}
	return ""
}

// probe spares a process that has died the rest of its lease. One that is only slow still has its port.
func (c *controller) probe(node int32, l *lease) {
	err := c.config.Link.Probe(c.ctx, node)
	c.mu.Lock()
	defer c.mu.Unlock()
	l.isProbed = false
	l.isGone = errors.Is(err, syscall.ECONNREFUSED) && l.silence > suspicion
}

func (c *controller) preferLeaders() {
	image := c.Image()
	var elect control.Elect
	for id, p := range image.Partitions() {
		if preferred := p.Target()[0]; p.Leader != preferred && slices.Contains(p.InSync, preferred) {
			elect.Partitions = append(elect.Partitions, id)
		}
	}
	if len(elect.Partitions) > 0 {
		_, _ = c.apply(c.ctx, control.Command{Elect: &elect}) // The next round tries again.
	}
}

func (c *controller) suffrages() map[int32]raft.ServerSuffrage {
	suffrages := map[int32]raft.ServerSuffrage{}
	for _, server := range c.raft.GetConfiguration().Configuration().Servers {
		if node, ok := parseNode(server.ID); ok {
			suffrages[node] = server.Suffrage
		}
	}
	return suffrages
}

// reconcile makes Raft's members those of the image. It leaves a first voter that has yet to register.
//
// A controller leaves its own removal to its successor. Were it one of two voters, and the other
// missed that entry, it would neither stand for election nor vote for the other's shorter log.
func (c *controller) reconcile(ctx context.Context) error {
	c.reconciling.Lock()
	defer c.reconciling.Unlock()
	suffrages, image := c.suffrages(), c.Image()
	for id, n := range image.Nodes {
		suffrage, isKnown := suffrages[id]
		var change raft.Future
		switch {
		case n.Removed && isKnown && id != c.self:
			change = c.raft.RemoveServer(serverID(id), 0, attemptTimeout)
		case n.Removed:
			continue
		case !isKnown:
			change = c.raft.AddNonvoter(serverID(id), serverAddress(id), 0, attemptTimeout)
		case n.Voter && suffrage != raft.Voter:
			change = c.raft.AddVoter(serverID(id), serverAddress(id), 0, attemptTimeout)
		default:
			continue
		}
		if err := c.wait(ctx, change); err != nil {
			return err
		}
	}
	if self := image.Nodes[c.self]; self != nil && self.Removed {
		c.StepDown()
		return errNotController
	}
	return nil
}

// admit first completes any removal, so that a wiped node does not inherit its vote.
func (c *controller) admit(ctx context.Context, _ link.Identity, node link.Identity) (link.Admission, error) {
	if _, err := c.barrier(ctx); err != nil {
		return link.Admission{}, err
	}
	if err := c.reconcile(ctx); err != nil {
		return link.Admission{}, err
	}
	image := c.Image()
	if image.ClusterID == "" {
		return link.Admission{}, errNotController
	}
	if _, isKnown := c.suffrages()[node.Node]; isKnown && image.Nodes[node.Node] == nil {
		return link.Admission{}, fmt.Errorf("node %d is one of the first voters, and starts with --voters: %w", node.Node, kerr.DuplicateBrokerRegistration)
	}
	admit := control.Admit{Node: node.Node, Directory: node.Directory, Address: node.Address}
	if _, err := c.apply(ctx, control.Command{Layout: image.Layout, Admit: &admit}); errors.Is(err, control.ErrOutdated) {
		return link.Admission{}, errNotController // which has it tried again
	} else if err != nil {
		return link.Admission{}, err
	}
	image = c.Image()
	admission := link.Admission{Cluster: image.ClusterID, Voters: c.roster.Self().Voters, Admitted: image.Nodes[node.Node].Admitted}
	for _, n := range image.Members() {
		admission.Nodes = append(admission.Nodes, identity(n))
	}
	return admission, nil
}

// Voters returns the nodes that have a vote, with any of the first that has yet to register.
func (q *Quorum) Voters() (ids []int32) {
	for id, suffrage := range q.controller.suffrages() {
		if suffrage == raft.Voter {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
