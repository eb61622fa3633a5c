package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/log"
)

// holdingsCall asks for the ends of some partitions' logs too.
const holdingsCall = link.Method[[]control.PartitionID, holdings]("holdings")

// Holdings are what a node has on its disk.
type holdings struct {
	Stored int `json:"stored"`
	// Ends has one for each partition that was asked about.
	Ends []logEnd `json:"ends"`
}

// A logEnd is how far a replica has come.
type logEnd struct {
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

var notOpen = logEnd{-1, -1}

// isAfter goes by the epoch first, since a log of an earlier one is longer only by records that a
// later leader never had.
func (e logEnd) isAfter(other logEnd) bool {
	return cmp.Or(cmp.Compare(e.Epoch, other.Epoch), cmp.Compare(e.Offset, other.Offset)) > 0
}

// A survey has the holdings of the nodes that have answered.
type survey map[int32]holdings

func (m *Member) askHoldings(ctx context.Context, image *control.Image, asked []control.PartitionID) survey {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answers := survey{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, n := range image.Members() {
		if !n.Up {
			continue
		}
		calls.Go(func() {
			if held, err := holdingsCall.Call(ctx, m.link, n.ID, asked); err == nil && len(held.Ends) == len(asked) {
				mu.Lock()
				defer mu.Unlock()
				answers[n.ID] = held
			}
		})
	}
	calls.Wait()
	return answers
}

// fullest returns the replica that has most of the partition which was asked about in a place, or
// nil if none can serve. Of equals it is the one that the image alone would choose.
func (s survey) fullest(image *control.Image, id control.PartitionID, place int) *int32 {
	endOn := func(node int32) logEnd {
		if held, hasAnswered := s[node]; hasAnswered {
			return held.Ends[place]
		}
		return notOpen
	}
	p, best := image.Partition(id), image.UncleanCandidate(id)
	for _, node := range p.Replicas {
		if best != nil && image.CanServe(p, node) && endOn(node).isAfter(endOn(*best)) {
			best = &node
		}
	}
	return best
}

// findFullest returns the leaders for an unclean election. It does not guess, since a replica may be
// empty, and the others drop whatever their leader lacks.
func (m *Member) findFullest(ctx context.Context, image *control.Image, asked []control.PartitionID) (map[string]int32, error) {
	answers, leaders := m.askHoldings(ctx, image, asked), map[string]int32{}
	for i, id := range asked {
		p := image.Partition(id)
		for _, node := range p.Replicas {
			if _, hasAnswered := answers[node]; !hasAnswered && image.CanServe(p, node) {
				return nil, fmt.Errorf("node %d has not said how much it has of %s, so nothing was changed: %w", node, id, errTimedOut)
			}
		}
		if fullest := answers.fullest(image, id, i); fullest != nil {
			leaders[id.String()] = *fullest
		}
	}
	return leaders, nil
}

func (m *Member) describeHoldings(_ context.Context, _ link.Identity, asked []control.PartitionID) (held holdings, err error) {
	for _, id := range asked {
		held.Ends = append(held.Ends, m.logEnd(id))
	}
	held.Stored, err = m.countStored()
	return held, err
}

// logEnd returns for the coordinator the later of its logs' epochs, and the sum of their ends.
func (m *Member) logEnd(id control.PartitionID) logEnd {
	logs, err := m.own.Logs()
	if id != control.CoordinatorID {
		logs = make([]*log.Log, 1)
		logs[0], err = m.catalog.Log(id.Topic, id.Index)
	}
	if err != nil {
		return notOpen
	}
	end := logEnd{Epoch: notOpen.Epoch}
	for _, l := range logs {
		end.Epoch = max(end.Epoch, l.LatestEpoch())
		end.Offset += l.Offsets().LogEnd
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
