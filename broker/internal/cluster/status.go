package cluster

import (
	"cmp"
	"context"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/link"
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
			status.Troubled = append(status.Troubled, describeTroubled(image, id, p))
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

func describeTroubled(image *control.Image, id control.PartitionID, p *control.Partition) operate.Partition {
	described := operate.Partition{
		Topic: id.Topic, Index: id.Index, Leader: p.Leader, Replicas: p.Replicas, InSync: append([]int32{}, p.InSync...),
		Safe:      slices.DeleteFunc(slices.Clone(p.Replicas), func(node int32) bool { return !p.IsSafe(node) }),
		MinInSync: p.MinInSync,
	}
	if p.Move != nil {
		described.MovingTo = p.Move.To
	}
	if p.Leader == replica.None {
		described.Candidate = image.UncleanCandidate(id)
	}
	return described
}

// holdingsCall asks for the ends of some partitions' logs too.
const holdingsCall = link.Method[[]control.PartitionID, holdings]("holdings")

// Holdings are what a node has on its disk.
type holdings struct {
	Stored int `json:"stored"`
	// Ends has an offset for each partition that was asked about, which is -1 if its log is not open.
	Ends []int64 `json:"ends"`
}

func (m *Member) addHoldings(ctx context.Context, image *control.Image, status *operate.Status) {
	var leaderless []*operate.Partition
	var asked []control.PartitionID
	for i, p := range status.Troubled {
		if p.Leader == operate.None {
			status.Troubled[i].LogEnds = map[int32]int64{}
			leaderless = append(leaderless, &status.Troubled[i])
			asked = append(asked, image.Topics[p.Topic].PartitionID(p.Index))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answers := make([]*holdings, len(status.Nodes))
	var calls sync.WaitGroup
	for i, n := range status.Nodes {
		if n.State == operate.Up {
			calls.Go(func() {
				if held, err := holdingsCall.Call(ctx, m.link, n.ID, asked); err == nil && len(held.Ends) == len(asked) {
					answers[i] = &held
				}
			})
		}
	}
	calls.Wait()
	for i, held := range answers {
		switch n := &status.Nodes[i]; {
		case held != nil:
			n.Stored = &held.Stored
			for j, end := range held.Ends {
				if end >= 0 {
					leaderless[j].LogEnds[n.ID] = end
				}
			}
		case n.State == operate.Up:
			n.State = operate.Unreachable
		}
	}
}

func (m *Member) describeHoldings(_ context.Context, _ link.Identity, asked []control.PartitionID) (held holdings, err error) {
	for _, id := range asked {
		held.Ends = append(held.Ends, m.logEnd(id))
	}
	held.Stored, err = m.countStored()
	return held, err
}

// logEnd returns for the coordinator the sum of its logs' ends.
func (m *Member) logEnd(id control.PartitionID) (end int64) {
	if id != control.CoordinatorID {
		l, err := m.catalog.Log(id.Topic, id.Index)
		if err != nil {
			return -1
		}
		return l.Offsets().LogEnd
	}
	logs, err := m.own.Logs()
	if err != nil {
		return -1
	}
	for _, l := range logs {
		end += l.Offsets().LogEnd
	}
	return end
}

// countStored goes by directories, since a log is closed before it is removed, which may fail.
func (m *Member) countStored() (count int, err error) {
	entries, err := os.ReadDir(m.catalog.Dir())
	if err != nil {
		return 0, err
	}
	present := make(map[string]bool, len(entries))
	for _, entry := range entries {
		present[entry.Name()] = true
	}
	present[control.Coordinator] = slices.ContainsFunc(host.OwnNames[:], func(name string) bool {
		_, err := os.Lstat(m.catalog.InternalDir(name))
		return err == nil
	})
	for id := range m.Image().Partitions() {
		if present[id.String()] {
			count++
		}
	}
	return count, nil
}
