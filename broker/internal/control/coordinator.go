package control

import (
	"cmp"
	"slices"
)

// coordinatorReplicas is how many the coordinator's logs grow to.
const coordinatorReplicas = 3

// placeCoordinator gives the coordinator's logs more replicas as nodes come, and then better ones.
// They exist before the second node does, so they cannot be placed once, as a topic is.
func (e *edit) placeCoordinator() {
	p := e.Partition(CoordinatorID)
	if p == nil {
		return
	}
	to := e.grown(p.Target())
	isAtRest := p.Move == nil && len(p.InSync) == len(to)
	if isAtRest {
		to = e.improved(to)
	}
	if !slices.Equal(to, p.Target()) {
		e.change(CoordinatorID, func(p *Partition) { p.startMove(to) })
		e.changeLayout()
	}
}

// grown returns the replicas with as many more as they lack and there are nodes for.
func (im *Image) grown(replicas []int32) []int32 {
	for len(replicas) < coordinatorReplicas {
		free := im.freeNodes(replicas)
		if len(free) == 0 {
			break
		}
		best := slices.MinFunc(free, im.byFitBeside(replicas))
		replicas = append(slices.Clip(replicas), best.ID)
	}
	return replicas
}

// improved returns the replicas with one replaced, if a free node fits better. It tries the
// preferred leader last.
func (im *Image) improved(replicas []int32) []int32 {
	free := im.freeNodes(replicas)
	if len(free) == 0 {
		return replicas
	}
	for place, id := range slices.Backward(replicas) {
		others := slices.Concat(replicas[:place], replicas[place+1:])
		compare := im.byFitBeside(others)
		if best := slices.MinFunc(free, compare); compare(best, im.Nodes[id]) < 0 {
			return append(others, best.ID)
		}
	}
	return replicas
}

// freeNodes returns those that could take a further replica.
func (im *Image) freeNodes(replicas []int32) []*Node {
	return slices.DeleteFunc(im.Members(), func(n *Node) bool {
		return !n.Up || n.Cordoned || slices.Contains(replicas, n.ID)
	})
}

// byFitBeside orders nodes by how few of the replicas share their racks, with the shunned ones last.
func (im *Image) byFitBeside(replicas []int32) func(a, b *Node) int {
	cost := func(n *Node) int {
		if n.Shunned {
			return im.CountInRack(replicas, n.Rack) + coordinatorReplicas
		}
		return im.CountInRack(replicas, n.Rack)
	}
	return func(a, b *Node) int { return cmp.Compare(cost(a), cost(b)) }
}
