package cluster

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/log/replica"
)

// statusTimeout is how long a status waits for a majority, and then again for the nodes.
const statusTimeout = 2 * time.Second

// Status returns the cluster's state, which without a majority is the last that this node has seen.
func (m *Member) Status(ctx context.Context) operate.Status {
	syncing, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	_, doubt := m.Quorum().Sync(syncing)
	image := m.Image()

	status := Describe(image)
	status.AnsweredBy = m.self.ID
	status.DefaultFactor = m.factor(image)
	status.Quorum = doubt == nil
	if id, known := m.Quorum().Controller(); known && status.Quorum {
		status.Controller = id
	}
	for _, id := range m.Quorum().Voters() {
		if image.Nodes[id] == nil {
			status.Nodes = append(status.Nodes, operate.Node{ID: id, State: operate.Absent, Voter: true})
		}
	}
	slices.SortFunc(status.Nodes, func(a, b operate.Node) int { return cmp.Compare(a.ID, b.ID) })
	m.addHoldings(ctx, image, &status)
	return status
}

// Describe returns as much of a status as an image holds.
func Describe(image *control.Image) operate.Status {
	status := operate.Status{ClusterID: image.ClusterID, Controller: operate.None, Coordinator: operate.None, Troubled: []operate.Partition{}}
	replicas, leaders := map[int32]int{}, map[int32]int{}
	for id, p := range image.Partitions() {
		status.Partitions++
		leaders[p.Leader]++
		for _, node := range p.Replicas {
			replicas[node]++
		}
		if id == control.CoordinatorID {
			status.Coordinator = p.Leader
		}
		if p.Leader == replica.None || len(p.InSync) < len(p.Replicas) || p.Move != nil {
			status.Troubled = append(status.Troubled, describeTroubled(id, p))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(image.Nodes)) {
		if n := image.Nodes[id]; !n.Removed || replicas[id] > 0 {
			described := describeNode(n)
			described.Replicas, described.Leaders = replicas[id], leaders[id]
			status.Nodes = append(status.Nodes, described)
		}
	}
	return status
}

func describeNode(n *control.Node) operate.Node {
	described := operate.Node{ID: n.ID, ClusterAddress: n.Address, Rack: n.Rack, State: operate.Down, Voter: n.Voter, Cordoned: n.Cordoned}
	if n.Host != "" {
		described.Address = net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port)))
	}
	switch {
	case n.Removed:
		described.State = operate.Removed
	case n.Up:
		described.State = operate.Up
	}
	return described
}

func describeTroubled(id control.PartitionID, p *control.Partition) operate.Partition {
	described := operate.Partition{
		Topic: id.Topic, Index: id.Index, Leader: p.Leader, Replicas: p.Replicas, InSync: append([]int32{}, p.InSync...),
		Safe:      slices.DeleteFunc(slices.Clone(p.Replicas), func(node int32) bool { return !p.IsSafe(node) }),
		MinInSync: p.MinInSync,
	}
	if p.Move != nil {
		described.MovingTo = p.Move.To
	}
	return described
}

func (m *Member) addHoldings(ctx context.Context, image *control.Image, status *operate.Status) {
	var leaderless []*operate.Partition
	var asked []control.PartitionID
	for i, p := range status.Troubled {
		if p.Leader == operate.None {
			leaderless = append(leaderless, &status.Troubled[i])
			asked = append(asked, image.Topics[p.Topic].PartitionID(p.Index))
		}
	}
	answers := m.askHoldings(ctx, image, asked)
	for i := range status.Nodes {
		n := &status.Nodes[i]
		if held, hasAnswered := answers[n.ID]; hasAnswered {
			n.Stored = &held.Stored
		} else if n.State == operate.Up {
			n.State = operate.Unreachable
		}
	}
	for i, p := range leaderless {
		p.LogEnds = map[int32]int64{}
		for node, held := range answers {
			if end := held.Ends[i].Offset; end >= 0 {
				p.LogEnds[node] = end
			}
		}
		p.Candidate = answers.fullest(image, asked[i], i)
	}
}
