package broker

import (
	"cmp"
	"maps"
	"slices"
)

// NoLeader is the leader of a partition that has none.
const NoLeader = -1

// A Node is a broker, and the address at which clients reach it.
type Node struct {
	ID   int32
	Host string
	Port int32
	// Rack is optional, but all brokers have one or none has.
	Rack string
}

// A Cluster is the embedding broker's view of the others. Its methods are
// called concurrently, and must neither change nor close the catalog. The
// catalog only reads the slices that they return, and keeps none beyond the call
// that asked.
type Cluster interface {
	// Brokers returns those that are alive.
	Brokers() []Node
	// Leadership returns the state of a partition that has these replicas. It may
	// return that slice or a part of it, but must not change it.
	Leadership(topic string, partition int32, replicas []int32) Leadership
}

// Leadership is a partition's state, in the ids of brokers.
type Leadership struct {
	// Leader is [NoLeader] if there is none.
	Leader int32
	// InSync lists the replicas that are in sync, with the leader.
	InSync []int32
	// Epoch is the leader epoch.
	Epoch int32
}

type oneNode Node

func (n oneNode) Brokers() []Node { return []Node{Node(n)} }

func (n oneNode) Leadership(_ string, _ int32, replicas []int32) Leadership {
	if i := slices.Index(replicas, n.ID); i >= 0 {
		return Leadership{Leader: n.ID, InSync: replicas[i : i+1]}
	}
	return Leadership{Leader: NoLeader}
}

// A roster is the live brokers at one moment, by id.
type roster map[int32]Node

func (c *Catalog) liveBrokers() roster {
	live := make(roster)
	for _, n := range c.opts.Cluster.Brokers() {
		live[n.ID] = n
	}
	return live
}

func (r roster) sorted() []Node {
	return slices.SortedFunc(maps.Values(r), func(a, b Node) int { return cmp.Compare(a.ID, b.ID) })
}

// nodes gives a broker that is down only its id.
func (r roster) nodes(ids []int32) []Node {
	nodes := make([]Node, len(ids))
	for i, id := range ids {
		nodes[i] = r[id]
		nodes[i].ID = id
	}
	return nodes
}
