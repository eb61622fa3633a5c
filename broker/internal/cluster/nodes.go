package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/internal/operate"
)

// Cordon keeps new partitions off a node, or lets them on again.
func (m *Member) Cordon(ctx context.Context, node int32, cordoned bool) error {
	return m.command(ctx, control.Command{Cordon: &control.Cordon{Node: node, Cordoned: cordoned}})
}

// Promote gives a node a vote.
func (m *Member) Promote(ctx context.Context, node int32) error {
	return m.command(ctx, control.Command{Promote: &control.Promote{Node: node}})
}

// Remove takes a node out of the cluster, which may be a first voter that has never started.
func (m *Member) Remove(ctx context.Context, node int32) error {
	hasProposed := false
	_, err := m.change(ctx, func(image *control.Image) (*control.Command, error) {
		err := image.CheckMember(node)
		switch {
		case err != nil && hasProposed:
			return nil, nil
		case err != nil && (image.Nodes[node] != nil || !slices.Contains(m.Quorum().Voters(), node)):
			return nil, err
		}
		if err := m.checkRemovable(image, node); err != nil {
			return nil, err
		}
		hasProposed = true
		return &control.Command{Remove: &control.Remove{Node: node}}, nil
	})
	return err
}

// checkRemovable goes by what an image lacks, such as the first voters that have yet to start.
func (m *Member) checkRemovable(image *control.Image, node int32) error {
	if m.config.Listener != nil {
		return fmt.Errorf("the nodes of one process start together, so none can be removed: %w", kerr.InvalidRequest)
	}
	voters := slices.DeleteFunc(m.Quorum().Voters(), func(id int32) bool { return id == node })
	if up := countUp(image, voters); 2*up <= len(voters) {
		return fmt.Errorf("without node %d, %d of %d voters would be up, which is no majority: %w", node, up, len(voters), kerr.InvalidRequest)
	}
	return nil
}

func (m *Member) command(ctx context.Context, c control.Command) error {
	_, err := m.change(ctx, func(*control.Image) (*control.Command, error) { return new(c), nil })
	return err
}

// Drain cordons a node, and starts to move all its replicas to others. If some has nowhere to go,
// it changes nothing. The node may have been removed.
func (m *Member) Drain(ctx context.Context, node int32) error {
	for isCordoning := true; isCordoning; {
		_, err := m.change(ctx, func(image *control.Image) (*control.Command, error) {
			if image.Nodes[node] == nil {
				return nil, image.CheckMember(node)
			}
			moves, err := m.planDrain(image, node)
			isCordoning = image.IsMember(node) && !image.Nodes[node].Cordoned
			switch {
			case err != nil:
				return nil, err
			case isCordoning:
				return &control.Command{Cordon: &control.Cordon{Node: node, Cordoned: true}}, nil
			case len(moves) == 0:
				return nil, nil
			}
			return &control.Command{Moves: moves}, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// PlanDrain returns the moves that [Member.Drain] would start, or its refusal.
func (m *Member) PlanDrain(ctx context.Context, node int32) (planned operate.Moves, err error) {
	if err := m.CatchUp(ctx); err != nil {
		return nil, err
	}
	image := m.Image()
	if image.Nodes[node] == nil {
		return nil, image.CheckMember(node)
	}
	moves, err := m.planDrain(image, node)
	for _, move := range moves {
		planned = append(planned, operate.Move{Topic: move.Topic, Index: move.Index, From: image.Partition(move.PartitionID).Replicas, To: move.To})
	}
	return planned, err
}

// planDrain also replaces the new replicas that are down in the moves which the node waits for.
func (m *Member) planDrain(image *control.Image, node int32) (moves control.Moves, err error) {
	pool := hostPool{image: image, load: map[int32]int{}}
	pool.hosts = slices.DeleteFunc(image.Members(), func(n *control.Node) bool { return n.ID == node || !n.Up || !m.mayHost(n) })
	for _, p := range image.Partitions() {
		for _, id := range p.Target() {
			pool.load[id]++
		}
	}
	for id, p := range image.Partitions() {
		if !slices.Contains(p.Replicas, node) {
			continue
		}
		to := slices.Clone(p.Target())
		for place, replica := range to {
			isStuck := p.Move != nil && !image.IsUp(replica) && !slices.Contains(p.Move.From, replica)
			if replica != node && !isStuck {
				continue
			}
			if !pool.replace(to, place) && replica == node {
				return nil, fmt.Errorf("%s has %d replicas, and no other node that is up and not cordoned can take the one on node %d: %w",
					id, len(to), node, kerr.InvalidReplicationFactor)
			}
		}
		if !slices.Equal(to, p.Target()) {
			moves = append(moves, control.Reassignment{PartitionID: id, To: to})
		}
	}
	return moves, nil
}

// A hostPool has the nodes that may be given replicas, and how many each will have.
type hostPool struct {
	image *control.Image
	hosts []*control.Node
	load  map[int32]int
}

// replace gives one of a partition's replicas to the node that has the fewest, among those in the
// rack that the others use least. It reports whether there is any.
func (pool hostPool) replace(replicas []int32, place int) bool {
	free := slices.DeleteFunc(slices.Clone(pool.hosts), func(n *control.Node) bool { return slices.Contains(replicas, n.ID) })
	if len(free) == 0 {
		return false
	}
	others := slices.Concat(replicas[:place], replicas[place+1:])
	neighbours := func(n *control.Node) int { return pool.image.CountInRack(others, n.Rack) }
	best := slices.MinFunc(free, func(a, b *control.Node) int {
		return cmp.Or(cmp.Compare(neighbours(a), neighbours(b)), cmp.Compare(pool.load[a.ID], pool.load[b.ID]))
	})
	replicas[place] = best.ID
	pool.load[best.ID]++
	return true
}

// Reassign starts the moves that plan returns for the latest image, all or none.
func (m *Member) Reassign(ctx context.Context, plan func(*control.Image) control.Moves) error {
	_, err := m.change(ctx, func(image *control.Image) (*control.Command, error) {
		if moves := plan(image); len(moves) > 0 {
			return &control.Command{Moves: moves}, nil
		}
		return nil, nil
	})
	return err
}

// Elect holds the elections that plan returns for the latest image, and returns an image after them.
func (m *Member) Elect(ctx context.Context, plan func(*control.Image) control.Elect) (*control.Image, error) {
	return m.change(ctx, func(image *control.Image) (_ *control.Command, err error) {
		elect := plan(image)
		if len(elect.Partitions) == 0 {
			return nil, nil
		}
		if elect.Unclean {
			elect.Fullest, err = m.findFullest(ctx, image, elect.Partitions)
		}
		return &control.Command{Elect: &elect}, err
	})
}
