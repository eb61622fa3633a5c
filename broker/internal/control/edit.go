package control

import (
	"slices"

	"github.com/strake/strake/log/replica"
)

// An edit is the next image while a command makes it. Its maps are its own, and what they point
// to is copied before it changes.
type edit struct {
	*Image
	// copied has the names of the topics that are its own too.
	copied map[string]bool
}

func (e *edit) changeLayout() { e.Layout = e.Index }

// node returns a copy, which has taken the node's place.
func (e *edit) node(id int32) *Node {
	n := &Node{ID: id}
	if old := e.Nodes[id]; old != nil {
		*n = *old
	}
	e.Nodes[id] = n
	return n
}

func (e *edit) topic(name string) *Topic {
	if !e.copied[name] {
		t := *e.Topics[name]
		t.Partitions = slices.Clone(t.Partitions)
		e.Topics[name] = &t
		e.copied[name] = true
	}
	return e.Topics[name]
}

// change lets a function change a copy of a partition, if that exists, and then draws the
// consequences. The function replaces slices, and does not write to them.
func (e *edit) change(id PartitionID, change func(*Partition)) {
	old := e.Partition(id)
	if old == nil {
		return
	}
	p := *old
	change(&p)
	e.settle(e.Topics[id.Topic], &p)
	if p.Version != old.Version {
		e.topic(id.Topic).Partitions[id.Index] = p
	}
}

// changeReplicasOf changes every partition that has a replica on a node.
func (e *edit) changeReplicasOf(node int32, change func(PartitionID, *Partition)) {
	for id, p := range e.Partitions() {
		if slices.Contains(p.Replicas, node) {
			e.change(id, func(p *Partition) { change(id, p) })
		}
	}
}

// settle finishes a move that is ready, and elects a leader if one is needed.
func (e *edit) settle(t *Topic, p *Partition) {
	if t.isReadyToMove(p) {
		p.State = p.Reassigned(p.Move.To)
		p.Offline = slices.DeleteFunc(slices.Clone(p.Offline), func(id int32) bool { return !slices.Contains(p.Replicas, id) })
		p.Move = nil
		p.Version++
	}
	// Replicas that are still catching up must not raise the minimum.
	established := p.Replicas
	if p.Move != nil {
		established = p.Move.From
	}
	p.State = p.WithMinInSync(t.minInSync(len(established)))
	p.State = p.Elect(e.canServe(p))
	if t.Policy.UncleanElection {
		e.electUnclean(p)
	}
	if p.Leader != replica.None {
		p.LastLeader = p.Leader
	}
	// The election may have brought the last replica into sync, and no other change need follow.
	if t.isReadyToMove(p) {
		e.settle(t, p)
	}
}

func (t *Topic) isReadyToMove(p *Partition) bool {
	return p.Move != nil && p.hasArrived(t.minInSync(len(p.Move.To)))
}

func (e *edit) canServe(p *Partition) func(int32) bool {
	return func(id int32) bool { return e.CanServe(p, id) }
}

func (e *edit) electUnclean(p *Partition) {
	p.State = p.Elect(e.canServe(p))
	if p.Leader != replica.None {
		return
	}
	p.State = p.ElectUnclean(func(id int32) bool { return id == p.LastLeader && e.CanServe(p, id) })
	p.State = p.ElectUnclean(e.canServe(p))
	if p.Leader != replica.None {
		p.UncleanEpoch = p.Epoch
	}
}

func (t *Topic) minInSync(replicas int) int {
	if t.Name == Coordinator {
		return (replicas + 1) / 2
	}
	return min(t.Policy.MinInSync, replicas)
}

// hasArrived reports whether every replica that a move adds is in sync, and enough of all that stay.
func (p *Partition) hasArrived(minInSync int) bool {
	inSync := 0
	for _, id := range p.Move.To {
		if slices.Contains(p.InSync, id) {
			inSync++
		} else if !slices.Contains(p.Move.From, id) {
			return false
		}
	}
	return inSync >= max(minInSync, 1)
}

// startMove replaces any move that is under way.
func (p *Partition) startMove(to []int32) {
	from := p.Replicas
	if p.Move != nil {
		from = p.Move.From
	}
	all := slices.Clone(p.Replicas)
	for _, id := range to {
		if !slices.Contains(all, id) {
			all = append(all, id)
		}
	}
	p.State = p.Reassigned(all)
	p.Move = &Move{From: from, To: to}
	p.Version++
}
