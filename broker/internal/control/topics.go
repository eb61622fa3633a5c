package control

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log/replica"
)

// PutTopic creates a topic, or gives it other settings and more partitions. A catalog has
// validated it, on the image whose layout the command names.
type PutTopic struct {
	Name     string            `json:"name"`
	ID       broker.ID         `json:"id"`
	Settings map[string]string `json:"settings,omitempty"`
	Policy   Policy            `json:"policy"`
	// Added has the replicas of each new partition.
	Added [][]int32 `json:"added,omitempty"`
}

func (e *edit) putTopic(put PutTopic) error {
	if _, reserved := e.Unforgotten[put.Name]; reserved {
		return refuse(kerr.KafkaStorageError, "the offsets in the deleted topic %q are not yet removed", put.Name)
	}
	if e.Topics[put.Name] == nil {
		if len(put.Added) == 0 {
			return refuse(kerr.UnknownTopicOrPartition, "the topic %q has been deleted", put.Name)
		}
		e.Topics[put.Name] = &Topic{Name: put.Name, ID: put.ID}
	}
	t := e.topic(put.Name)
	if t.ID != put.ID {
		return ErrOutdated
	}
	t.Settings = put.Settings
	t.Policy = put.Policy
	for _, replicas := range put.Added {
		p := newPartition(replicas)
		e.settle(t, &p)
		for _, id := range replicas {
			if !e.IsUp(id) {
				p.State = p.Down(id)
			}
		}
		t.Partitions = append(t.Partitions, p)
	}
	for i := range t.Partitions {
		e.settle(t, &t.Partitions[i])
	}
	e.changeLayout()
	return nil
}

func newPartition(replicas []int32) Partition {
	return Partition{State: replica.NewState(replicas, 1), LastLeader: replica.None}
}

// DeleteTopic removes a topic, and reserves its name until it is [Forgotten].
type DeleteTopic struct {
	Name string    `json:"name"`
	ID   broker.ID `json:"id"`
}

func (e *edit) deleteTopic(d DeleteTopic) {
	if t := e.Topics[d.Name]; t == nil || t.ID != d.ID || d.Name == Coordinator {
		return
	}
	delete(e.Topics, d.Name)
	e.Unforgotten = cloneOrMake(e.Unforgotten)
	e.Unforgotten[d.Name] = d.ID
	e.changeLayout()
}

// Forgotten has deleted topics in which no group has an offset any more.
type Forgotten map[string]broker.ID

func (e *edit) forgotten(f Forgotten) {
	e.Unforgotten = maps.Clone(e.Unforgotten)
	maps.DeleteFunc(e.Unforgotten, func(name string, id broker.ID) bool { return f[name] == id })
}

// Moves start reassignments.
type Moves []Reassignment

// A Reassignment with no replicas turns back the one under way.
type Reassignment struct {
	PartitionID
	To []int32 `json:"to,omitempty"`
}

func (e *edit) move(moves Moves) error {
	for _, m := range moves {
		if err := e.CheckMove(m); err != nil {
			return err
		}
		e.change(m.PartitionID, func(p *Partition) {
			if m.To == nil {
				m.To = p.Move.From
			}
			p.startMove(m.To)
		})
	}
	e.changeLayout()
	return nil
}

// CheckMove returns why a reassignment would be refused.
func (im *Image) CheckMove(m Reassignment) error {
	p := im.Partition(m.PartitionID)
	switch {
	case p == nil:
		return kerr.UnknownTopicOrPartition
	case m.To == nil && p.Move == nil:
		return kerr.NoReassignmentInProgress
	case m.To == nil:
		return nil
	}
	return im.CheckReplicas(m.To, p.Replicas)
}

// CheckReplicas refuses a list that is empty, repeats a node, or adds one that is no member.
func (im *Image) CheckReplicas(replicas, existing []int32) error {
	if len(replicas) == 0 {
		return refuse(kerr.InvalidReplicaAssignment, "a partition needs a replica")
	}
	for i, id := range replicas {
		if !im.IsMember(id) && !slices.Contains(existing, id) {
			return refuse(kerr.InvalidReplicaAssignment, "the cluster has no node %d", id)
		}
		if slices.Contains(replicas[:i], id) {
			return refuse(kerr.InvalidReplicaAssignment, "a partition has node %d twice", id)
		}
	}
	return nil
}

// UncleanCandidate returns the leader that a partition would have after an unclean election that names no
// replica, or nil.
func (im *Image) UncleanCandidate(id PartitionID) *int32 {
	p := *im.Partition(id)
	(&edit{Image: im}).electUnclean(&p)
	if p.Leader == replica.None {
		return nil
	}
	return &p.Leader
}
