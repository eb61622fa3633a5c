// Package control is the state machine that a cluster keeps in Raft: its nodes, its topics, and
// each partition's leader and in-sync set. It does no I/O and reads no clock, so every node that
// applies the same commands has the same [Image].
package control

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/placement"
	"github.com/strake/strake/log/replica"
)

// Coordinator names the partition that stands for the logs of the groups and the transactions,
// which share a leader and an in-sync set. No topic can have that name. Its topic id is zero.
const Coordinator = "(coordinator)"

// An Image is the cluster after a command. Nothing in it ever changes, and what a command has not
// touched is the same pointer in the next.
type Image struct {
	// Index is that of the last command in Raft's log.
	Index uint64 `json:"index"`
	// Layout is the index of the last change to what placement and validation go by.
	Layout uint64 `json:"layout"`
	// ClusterID is empty until the first node has registered.
	ClusterID string `json:"cluster_id"`
	// NextProducerID is the first that has not been reserved.
	NextProducerID int64             `json:"next_producer_id"`
	Nodes          map[int32]*Node   `json:"nodes"`
	Topics         map[string]*Topic `json:"topics"`
	// Unforgotten has the deleted topics in which groups may still have offsets, by name.
	Unforgotten map[string]broker.ID `json:"unforgotten,omitempty"`
}

// A Node is a member of the cluster, or one that has been removed.
type Node struct {
	ID int32 `json:"id"`
	// Host and Port are for clients, and Address is for other nodes.
	Host    string `json:"host,omitempty"`
	Port    int32  `json:"port,omitempty"`
	Rack    string `json:"rack,omitempty"`
	Address string `json:"address,omitempty"`
	// Directory tells its data directory from any other. Admitted is the index at which that
	// joined, or 0 for one of the first voters.
	Directory string `json:"directory,omitempty"`
	Admitted  uint64 `json:"admitted,omitempty"`
	// Run counts the directory's starts, up to the one that registered last.
	Run int64 `json:"run,omitempty"`
	// Shunned says that its embedder's MayHost refused it at that start. The state machine cannot
	// ask, since each node might answer differently.
	Shunned bool `json:"shunned,omitempty"`

	Up       bool `json:"up,omitempty"`
	Voter    bool `json:"voter,omitempty"`
	Cordoned bool `json:"cordoned,omitempty"`
	Removed  bool `json:"removed,omitempty"`
}

// Broker returns the node as clients know it.
func (n *Node) Broker() broker.Node {
	return broker.Node{ID: n.ID, Host: n.Host, Port: n.Port, Rack: n.Rack}
}

// A Topic is a topic, or the [Coordinator].
type Topic struct {
	Name       string            `json:"name"`
	ID         broker.ID         `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Policy     Policy            `json:"policy"`
	Partitions []Partition       `json:"partitions"`
}

// A Policy is what a topic's settings mean for replication. The node that takes a request works it
// out, so that the state machine depends on no node's defaults.
type Policy struct {
	MinInSync       int  `json:"min_in_sync"`
	UncleanElection bool `json:"unclean_election,omitempty"`
}

// ForCatalog returns the topic as a catalog stores it, which shares the image's memory.
func (t *Topic) ForCatalog() broker.Topic {
	replicas := make(placement.Assignment, len(t.Partitions))
	for i, p := range t.Partitions {
		replicas[i] = p.Replicas
	}
	return broker.Topic{Name: t.Name, ID: t.ID, Settings: t.Settings, Replicas: replicas}
}

// A Partition is the state of its replicas. Version also rises with a change to its other fields.
type Partition struct {
	replica.State
	// LastLeader is the best guess at who has the most, when no replica is known to have all.
	LastLeader int32 `json:"last_leader"`
	// UncleanEpoch is the last that began with a leader which was not known to have every record.
	UncleanEpoch int32 `json:"unclean_epoch,omitempty"`
	// Offline are the replicas whose nodes cannot open them.
	Offline []int32 `json:"offline,omitempty"`
	// Move is nil unless the replicas are being reassigned. They are then those of both its lists.
	Move *Move `json:"move,omitempty"`
}

// A Move is a reassignment under way.
type Move struct {
	From []int32 `json:"from"`
	To   []int32 `json:"to"`
}

// Target returns the replicas that the partition will have once it is not moving.
func (p *Partition) Target() []int32 {
	if p.Move != nil {
		return p.Move.To
	}
	return p.Replicas
}

// IsSafe reports whether a replica is known to have every committed record.
func (p *Partition) IsSafe(id int32) bool {
	return slices.Contains(p.InSync, id) || slices.Contains(p.Eligible, id)
}

// A PartitionID names a partition of one topic, and of no later one with the same name.
type PartitionID struct {
	Topic   string    `json:"topic"`
	TopicID broker.ID `json:"topic_id"`
	Index   int32     `json:"partition"`
}

// CoordinatorID is the partition of the [Coordinator].
var CoordinatorID = PartitionID{Topic: Coordinator}

// String returns the name of a topic's partition as its directory has it.
func (id PartitionID) String() string {
	if id == CoordinatorID {
		return Coordinator
	}
	return broker.TopicPartition{Topic: id.Topic, Partition: id.Index}.String()
}

// PartitionID returns the id of one of the topic's partitions.
func (t *Topic) PartitionID(index int32) PartitionID { return PartitionID{t.Name, t.ID, index} }

// Partition returns nil if there is no such partition.
func (im *Image) Partition(id PartitionID) *Partition {
	t := im.Topics[id.Topic]
	if t == nil || t.ID != id.TopicID || id.Index < 0 || int(id.Index) >= len(t.Partitions) {
		return nil
	}
	return &t.Partitions[id.Index]
}

// Partitions yields every partition, the coordinator's too, by topic and index.
func (im *Image) Partitions() iter.Seq2[PartitionID, *Partition] {
	return func(yield func(PartitionID, *Partition) bool) {
		for _, name := range slices.Sorted(maps.Keys(im.Topics)) {
			t := im.Topics[name]
			for i := range t.Partitions {
				if !yield(t.PartitionID(int32(i)), &t.Partitions[i]) {
					return
				}
			}
		}
	}
}

// Members returns the nodes that have not been removed, by id.
func (im *Image) Members() []*Node {
	members := slices.DeleteFunc(slices.Collect(maps.Values(im.Nodes)), func(n *Node) bool { return n.Removed })
	slices.SortFunc(members, func(a, b *Node) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// IsUp reports whether a node serves, as far as the controller knows.
func (im *Image) IsUp(id int32) bool { return im.Nodes[id] != nil && im.Nodes[id].Up }

// IsMember reports whether a node is known and has not been removed.
func (im *Image) IsMember(id int32) bool { return im.Nodes[id] != nil && !im.Nodes[id].Removed }

// CanServe reports whether a replica's node is up and has it open.
func (im *Image) CanServe(p *Partition, id int32) bool {
	return im.IsUp(id) && !slices.Contains(p.Offline, id)
}

// CountInRack counts the replicas whose nodes are in a rack. Those that name none share one.
func (im *Image) CountInRack(replicas []int32, rack string) (count int) {
	for _, id := range replicas {
		if im.Nodes[id].Rack == rack {
			count++
		}
	}
	return count
}
