package host

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/stream"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

const (
	// tick is how often the replicas are looked at that wait for something, and every so many ticks
	// all are.
	tick     = 50 * time.Millisecond
	restTime = 2 * time.Second
	// proposeTimeout lets a newer proposal take the place of one that finds no controller.
	proposeTimeout = 5 * time.Second
)

// noState is that of a slot with no part.
var noState = replica.State{Epoch: -1, Leader: replica.None}

// roles is the goroutine that gives them.
type roles struct {
	*Host
	// image is the last that it is through with, and kept the index that the keeper had reached.
	image *control.Image
	kept  uint64
	// waiting has the slots that have no part, or lead with followers out of sync.
	waiting map[*slot]bool
	outbox  *outbox
}

func newRoles(h *Host) *roles {
	return &roles{Host: h, image: new(control.Image), waiting: map[*slot]bool{}, outbox: &outbox{filled: newSignal()}}
}

func (r *roles) run(ctx context.Context) {
	defer func() {
		for _, s := range r.slots {
			r.retire(s)
		}
	}()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ticks := 0; ; {
		image, changed := r.Quorum.Watch()
		r.kept = r.keeper.kept.get()
		r.take(image)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-r.keeper.moved:
			r.kept = r.keeper.kept.get()
			r.look(r.waitingSlots())
			r.keeper.served.set(r.kept)
		case <-r.stirred:
			r.look(r.allSlots())
		case <-ticker.C:
			ticks++
			if r.tripped.Swap(false) || ticks >= r.ticksPerRound() {
				ticks = 0
				r.look(r.allSlots())
			} else {
				r.look(r.waitingSlots())
			}
		}
	}
}

func (r *roles) waitingSlots() (slots []*slot) {
	for s := range r.waiting {
		slots = append(slots, s)
	}
	return slots
}

// take goes through the topics that have changed since the last image.
func (r *roles) take(image *control.Image) {
	old := r.image
	if image == old {
		return
	}
	r.image = image
	for name, was := range old.Topics {
		if t := image.Topics[name]; t == nil || t.ID != was.ID {
			for i := range was.Partitions {
				r.unassign(broker.TopicPartition{Topic: name, Partition: int32(i)})
			}
		}
	}
	for name, t := range image.Topics {
		if old.Topics[name] != t {
			r.takeTopic(t)
		}
	}
	r.keeper.offer(image)
}

func (r *roles) takeTopic(t *control.Topic) {
	for i := range t.Partitions {
		tp, p := broker.TopicPartition{Topic: t.Name, Partition: int32(i)}, &t.Partitions[i]
		if !slices.Contains(p.Replicas, r.Self) {
			r.unassign(tp)
			continue
		}
		s := r.slots[tp]
		if s == nil {
			s = r.assign(tp, t.PartitionID(tp.Partition))
		}
		if p.Version != s.state.Version {
			r.step(s, p)
		}
	}
}

func (r *roles) assign(tp broker.TopicPartition, id control.PartitionID) *slot {
	s := &slot{id: id, assignedAt: r.image.Index, spentEpoch: -1, state: noState}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.slots[tp] = s
	return s
}

func (r *roles) unassign(tp broker.TopicPartition) {
	s := r.slots[tp]
	if s == nil {
		return
	}
	r.retire(s)
	delete(r.waiting, s)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.slots, tp)
}

// look steps some slots, and posts what they want the controller to know.
func (r *roles) look(slots []*slot) {
	var findings []control.Finding
	var proposals control.Propose
	now := time.Now()
	for _, s := range slots {
		p := r.image.Partition(s.id)
		if unagreed := r.step(s, p); unagreed != "" {
			findings = append(findings, control.Finding{PartitionID: s.id, Epoch: p.Epoch, Condition: unagreed})
		} else if proposal, ok := s.proposal(now, r.MaxLag); ok {
			proposals = append(proposals, control.Proposal{PartitionID: s.id, Proposal: proposal})
			r.waiting[s] = true
		}
	}
	r.outbox.post(findings, proposals)
}

// step gives a replica its role, unless it returns a condition that the controller has yet to learn.
func (r *roles) step(s *slot, p *control.Partition) (unagreed control.Condition) {
	defer r.noteWaiting(s, p)
	if r.kept < s.assignedAt || s.renewing.Load() {
		return ""
	}
	logs, failure := r.keeper.logs(s.id)
	if !slices.Equal(logs, s.logs) {
		r.retire(s)
	}
	s.examine(logs, failure)
	r.heedSetback(s, p)
	condition := s.condition
	if condition.IsOpen() && !s.restUntil.IsZero() && time.Now().Before(s.restUntil) {
		condition = control.Offline
	}
	isUnwanted := condition == control.Ruined || condition == control.Damaged && !p.IsSafe(r.Self)
	if isUnwanted || !s.isAgreed(p, r.Self, condition) {
		r.retire(s)
	}
	switch {
	case !s.isAgreed(p, r.Self, condition):
		return condition
	case condition == control.Unsynced || condition == control.Repaired:
		s.settleDoubt()
		return r.step(s, p)
	case isUnwanted && !p.IsSafe(r.Self) && p.Leader != replica.None:
		s.hasUnsynced = false
		r.keeper.renew(s)
	case !isUnwanted && condition.IsOpen():
		r.apply(s, p.State)
	}
	return ""
}

func (r *roles) noteWaiting(s *slot, p *control.Partition) {
	if s.part.Load() == nil || p.Leader == r.Self && r.hasStraggler(p) {
		r.waiting[s] = true
	} else {
		delete(r.waiting, s)
	}
}

// hasStraggler reports whether a replica is out of sync, and could be catching up.
func (r *roles) hasStraggler(p *control.Partition) bool {
	return len(p.InSync) < len(p.Replicas) &&
		slices.ContainsFunc(p.Replicas, func(id int32) bool { return !slices.Contains(p.InSync, id) && r.image.CanServe(p, id) })
}

// ticksPerRound lets a node with thousands of replicas look at each less often, though still
// several times within a follower's lag.
func (r *roles) ticksPerRound() int {
	const least, replicasPerTick = 20, 125
	return max(least, min(len(r.slots)/replicasPerTick, int(r.MaxLag/3/tick)))
}

func (r *roles) apply(s *slot, state replica.State) {
	if s.part.Load() != nil && state.Version == s.state.Version {
		return
	}
	was := s.state
	s.state = state
	if err := r.applyToPart(s); err != nil {
		r.noteTrouble(s, s.logs[0], err)
		r.retire(s)
		s.restUntil = time.Now().Add(restTime)
		return
	}
	if was.Epoch != state.Epoch && (was.Leader == r.Self || state.Leader == r.Self) {
		r.Changed(s.id)
	}
}

func (r *roles) applyToPart(s *slot) error {
	p := s.part.Load()
	if p == nil {
		p = &part{logs: s.logs}
		for _, l := range s.logs {
			partition, err := replica.New(l, r.Self)
			if err != nil {
				return err
			}
			p.partitions = append(p.partitions, partition)
		}
		r.setPart(s, p)
	}
	for i, partition := range p.partitions {
		if err := partition.Apply(s.state); err != nil {
			return err
		}
		r.hub.Put(stream.Replica{Key: s.key(i), Log: p.logs[i], Partition: partition, Leader: s.state.Leader})
	}
	return nil
}

func (r *roles) setPart(s *slot, p *part) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := s.part.Swap(p); old != nil {
		for _, l := range old.logs {
			delete(r.byLog, l)
		}
	}
	if p != nil {
		for _, l := range p.logs {
			r.byLog[l] = s
		}
	}
}

// retire ends a replica's part. It can have another only in a later epoch.
func (r *roles) retire(s *slot) {
	p := s.part.Load()
	if p == nil {
		return
	}
	r.setPart(s, nil)
	for i, partition := range p.partitions {
		r.hub.Remove(s.key(i))
		partition.Close()
		s.hasUnsynced = s.hasUnsynced || p.logs[i].Options().Sync != log.SyncAlways
	}
	s.spentEpoch = s.state.Epoch
	if s.state.Leader == r.Self {
		r.Changed(s.id)
	}
	s.state = noState
}

// An outbox has the latest news for the controller. Older news is dropped, since the slots repeat
// what has had no effect.
type outbox struct {
	filled signal

	mu        sync.Mutex
	findings  []control.Finding
	proposals control.Propose
}

func (o *outbox) post(findings []control.Finding, proposals control.Propose) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.findings, o.proposals = findings, proposals
	if len(findings)+len(proposals) > 0 {
		o.filled.raise()
	}
}

func (o *outbox) run(ctx context.Context, h *Host) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.filled:
		}
		o.mu.Lock()
		findings, proposals := o.findings, o.proposals
		o.findings, o.proposals = nil, nil
		o.mu.Unlock()
		if len(findings) > 0 {
			h.propose(ctx, control.Command{Report: &control.Report{Node: h.Self, Findings: findings}})
		}
		if len(proposals) > 0 {
			h.propose(ctx, control.Command{Propose: proposals})
		}
	}
}

// propose returns once the outcome is in the image, so that the slots do not repeat themselves.
func (h *Host) propose(ctx context.Context, c control.Command) {
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	if outcome, err := h.Quorum.Propose(ctx, c); err == nil {
		_, _ = h.Quorum.AwaitIndex(ctx, outcome.Index)
	}
}
