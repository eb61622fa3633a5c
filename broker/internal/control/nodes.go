package control

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Register says that a node has started. It begins a new epoch for each of its replicas.
type Register struct {
	// Node has what the node knows of itself: all but Admitted, Up, Voter, Cordoned and Removed.
	Node Node `json:"node"`
	// Unsynced says that it may have lost records of topics, which it did not sync.
	Unsynced bool `json:"unsynced,omitempty"`
	// Founding counts if the cluster has had no node yet.
	Founding *Founding `json:"founding,omitempty"`
}

// A Founding is what the first node brings along.
type Founding struct {
	ClusterID      string     `json:"cluster_id"`
	NextProducerID int64      `json:"next_producer_id,omitempty"`
	Topics         []PutTopic `json:"topics,omitempty"`
	// Epoch is the greatest leader epoch in its logs.
	Epoch int32 `json:"epoch,omitempty"`
}

func (e *edit) register(r Register) error {
	id := r.Node.ID
	old := e.Nodes[id]
	switch {
	case old == nil:
	case old.Removed:
		return refuse(kerr.BrokerIDNotRegistered, "node %d has been removed from the cluster, and can only join it again", id)
	case old.Directory != r.Node.Directory || old.Run > r.Node.Run:
		return refuse(kerr.DuplicateBrokerRegistration, "node %d is registered with another directory, or a later copy of it", id)
	case old.Run == r.Node.Run:
		return nil
	}
	if e.ClusterID == "" {
		if r.Founding == nil {
			return refuse(kerr.InconsistentClusterID, "node %d belongs to a cluster that has been founded already", id)
		}
		e.found(id, *r.Founding)
	}
	n := e.node(id)
	n.Host, n.Port, n.Rack, n.Address = r.Node.Host, r.Node.Port, r.Node.Rack, r.Node.Address
	n.Directory, n.Run = r.Node.Directory, r.Node.Run
	n.Shunned = r.Node.Shunned
	n.Voter = n.Voter || old == nil // only the first voters come without being admitted
	n.Up = true
	e.changeLayout()
	e.changeReplicasOf(id, func(partition PartitionID, p *Partition) {
		p.setOffline(id, false)
		p.restart(id, !r.Unsynced || partition == CoordinatorID)
	})
	return nil
}

func (e *edit) found(node int32, f Founding) {
	e.ClusterID = f.ClusterID
	e.NextProducerID = f.NextProducerID
	coordinator := PutTopic{Name: Coordinator, Added: [][]int32{{node}}}
	for _, put := range append(slices.Clip(f.Topics), coordinator) {
		t := &Topic{Name: put.Name, ID: put.ID, Settings: put.Settings, Policy: put.Policy}
		for _, replicas := range put.Added {
			p := newPartition(replicas)
			p.Epoch = f.Epoch
			t.Partitions = append(t.Partitions, p)
		}
		e.Topics[t.Name] = t
	}
}

// restart takes a partition's only replica for intact, as a broker of one node does. There is no
// other to choose.
func (p *Partition) restart(id int32, intact bool) {
	p.State = p.Restarted(id, intact || len(p.Replicas) == 1)
}

// SetUp says that a node can be reached again, or that it cannot or is stopping.
type SetUp struct {
	Node int32 `json:"node"`
	Run  int64 `json:"run"`
	Up   bool  `json:"up"`
}

func (e *edit) setUp(s SetUp) {
	if n := e.Nodes[s.Node]; n == nil || n.Removed || n.Run != s.Run || n.Up == s.Up {
		return
	}
	e.node(s.Node).Up = s.Up
	e.changeReplicasOf(s.Node, func(_ PartitionID, p *Partition) {
		if !s.Up {
			p.State = p.Down(s.Node)
		}
	})
}

// Admit makes a node a member with no vote.
type Admit struct {
	Node      int32  `json:"node"`
	Directory string `json:"directory"`
	Address   string `json:"address"`
}

func (e *edit) admit(a Admit) error {
	old := e.Nodes[a.Node]
	if old != nil && !old.Removed {
		if old.Directory != a.Directory {
			return refuse(kerr.DuplicateBrokerRegistration,
				"the cluster has a node %d with another directory; choose another id, or remove that node first", a.Node)
		}
		return nil
	}
	e.Nodes[a.Node] = &Node{ID: a.Node, Directory: a.Directory, Address: a.Address, Admitted: e.Index}
	e.changeLayout()
	// Anything may have happened to the replicas of a node that was removed.
	e.changeReplicasOf(a.Node, func(_ PartitionID, p *Partition) { p.State = p.Restarted(a.Node, false) })
	return nil
}

// Promote gives a node a vote.
type Promote struct {
	Node int32 `json:"node"`
}

func (e *edit) promote(id int32) error {
	if err := e.CheckMember(id); err != nil {
		return err
	}
	if !e.IsUp(id) {
		return refuse(kerr.InvalidRequest, "node %d is down, and a voter that is down counts against the majority", id)
	}
	e.node(id).Voter = true
	return nil
}

// Remove takes a node out of the cluster. One that is down may still have replicas, which it gets
// back if it joins again.
type Remove struct {
	Node int32 `json:"node"`
}

func (e *edit) remove(id int32) error {
	if held := e.Replicas(id); held > 0 && e.IsUp(id) {
		return refuse(kerr.InvalidRequest, "node %d is up and has %d replicas; drain it first", id, held)
	}
	n := e.node(id)
	n.Removed = true
	n.Up, n.Voter, n.Cordoned = false, false, false
	e.changeLayout()
	voters := slices.DeleteFunc(e.Members(), func(n *Node) bool { return !n.Voter })
	up := slices.DeleteFunc(slices.Clone(voters), func(n *Node) bool { return !n.Up })
	if 2*len(up) <= len(voters) {
		return refuse(kerr.InvalidRequest, "without node %d, %d of %d voters would be up, which is no majority", id, len(up), len(voters))
	}
	return nil
}

// Cordon keeps new partitions off a node, or lets them on again.
type Cordon struct {
	Node     int32 `json:"node"`
	Cordoned bool  `json:"cordoned"`
}

func (e *edit) cordon(c Cordon) error {
	if err := e.CheckMember(c.Node); err != nil {
		return err
	}
	e.node(c.Node).Cordoned = c.Cordoned
	e.changeLayout()
	return nil
}

// CheckMember refuses an id that is no member's.
func (im *Image) CheckMember(id int32) error {
	if !im.IsMember(id) {
		return refuse(kerr.BrokerIDNotRegistered, "the cluster has no node %d", id)
	}
	return nil
}

// Replicas counts those that a node has, the coordinator's included.
func (im *Image) Replicas(node int32) (count int) {
	for _, p := range im.Partitions() {
		if slices.Contains(p.Replicas, node) {
			count++
		}
	}
	return count
}
