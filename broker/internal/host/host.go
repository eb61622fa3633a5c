// Package host makes a node's logs what the cluster's image says: it has the catalog create and
// delete them, gives each its role, tells the controller what has become of them, and has those
// that are damaged copied again.
//
// Roles must change at once, while making or removing thousands of logs takes long. So one
// goroutine does each, and the second works only on images that the first is through with. A log
// has therefore left its role before it is removed.
package host

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/quorum"
	"github.com/strake/strake/broker/internal/stream"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

// Config is what a host needs.
type Config struct {
	Self    int32
	Catalog *broker.Catalog
	Own     *OwnLogs
	Quorum  *quorum.Quorum
	Link    *link.Link
	// MaxLag is how far a follower may fall behind and stay in sync.
	MaxLag time.Duration
	// ScrubRate is in bytes a second. With a negative one nothing is scrubbed.
	ScrubRate int64
	Logger    *slog.Logger
	// Changed is told when a partition gets or loses its leader here, or that has a new epoch.
	// Failed is told of an error that may mean that a log has failed. Neither may block.
	Changed func(control.PartitionID)
	Failed  func(error)
}

// A Host is safe for concurrent use.
type Host struct {
	Config
	hub    *stream.Hub
	keeper *keeper
	// stirred wakes the goroutine that gives roles, to look at every replica.
	stirred signal
	// tripped has it do so at its next tick, for errors that may come with every request.
	tripped atomic.Bool

	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.RWMutex // is held to change the maps, which only the goroutine that gives roles does
	// slots has one for each replica that the last image gave this node.
	slots map[broker.TopicPartition]*slot
	// byLog has the logs that take part.
	byLog map[*log.Log]*slot
}

// New must come before the link is served.
func New(config Config) *Host {
	h := &Host{Config: config, stirred: newSignal(), slots: map[broker.TopicPartition]*slot{}, byLog: map[*log.Log]*slot{}}
	h.keeper = newKeeper(h)
	h.hub = stream.New(stream.Config{
		Self: h.Self, Trouble: h.streamTrouble,
		IsUp: func(node int32) bool { return h.Quorum.Image().IsUp(node) },
		Dial: func(ctx context.Context, leader int32) (net.Conn, error) { return h.Link.Dial(ctx, leader, link.Fetch) },
	})
	h.Link.Handle(link.Fetch, func(_ context.Context, conn net.Conn, from link.Identity) { h.hub.Feed(conn, from.Node) })
	return h
}

// Start is for when the image has this run's registration. An earlier one may lack topics, whose
// logs would be deleted, and has epochs in which an earlier run took part.
func (h *Host) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	h.cancel = cancel
	r := newRoles(h)
	h.running.Go(func() { r.run(ctx) })
	h.running.Go(func() { r.outbox.run(ctx, h) })
	h.running.Go(func() { h.keeper.run(ctx) })
	if h.ScrubRate > 0 {
		h.running.Go(func() { h.scrub(ctx) })
	}
}

// Close ends every role, which fails those who wait for a commit. It closes no log.
func (h *Host) Close() {
	if h.cancel != nil {
		h.cancel()
	}
	h.running.Wait()
	h.hub.Close()
}

// A Led is a log that this node leads.
type Led struct {
	Log *log.Log
	replica.Leader
}

// Lead returns a topic's partition, or [log.ErrNotLeader]. The id is its topic's.
func (h *Host) Lead(tp broker.TopicPartition) (Led, broker.ID, error) {
	h.mu.RLock()
	s := h.slots[tp]
	h.mu.RUnlock()
	if s == nil {
		return Led{}, broker.ID{}, log.ErrNotLeader
	}
	led, err := s.lead(0)
	return led, s.id.TopicID, err
}

// LeadOwn returns the coordinator's logs in the order of [OwnNames], or [log.ErrNotLeader].
func (h *Host) LeadOwn() (led [len(OwnNames)]Led, err error) {
	h.mu.RLock()
	s := h.slots[broker.TopicPartition{Topic: control.Coordinator}]
	h.mu.RUnlock()
	if s == nil {
		return led, log.ErrNotLeader
	}
	for i := range led {
		led[i], err = s.lead(i)
		if err != nil || led[i].Epoch() != led[0].Epoch() {
			return led, log.ErrNotLeader
		}
	}
	return led, nil
}

// AwaitApplied returns once the catalog and the roles have been brought up to an image, as far as
// they can be.
func (h *Host) AwaitApplied(ctx context.Context, index uint64) error {
	return h.keeper.served.await(ctx, index)
}

// HasDoubt reports whether a log may have lost records, and the controller has yet to learn of
// that. It is for after Close, while the logs are open but nothing reopens them any more.
func (h *Host) HasDoubt() bool {
	return slices.ContainsFunc(h.allSlots(), func(s *slot) bool {
		s.examine(h.keeper.logs(s.id)) // It may have been reopened since the roles last looked.
		return s.hasUnsynced && s.condition != control.Sound && s.condition != control.Damaged
	})
}

// Damage returns what is wrong with the replicas that cannot be copied again for now.
func (h *Host) Damage() (damage []error) {
	for _, s := range h.allSlots() {
		if found := s.damage.Load(); found != nil {
			damage = append(damage, fmt.Errorf("the replica of %s is damaged, and waits for another to be in sync: %w", s.id, found.err))
		}
	}
	return damage
}

func (h *Host) allSlots() []*slot {
	h.mu.RLock()
	defer h.mu.RUnlock()
	slots := make([]*slot, 0, len(h.slots))
	for _, s := range h.slots {
		slots = append(slots, s)
	}
	return slots
}
