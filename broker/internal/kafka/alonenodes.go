package kafka

import (
	"context"

	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/log/replica"
)

// image is that of a cluster of one, in which no move or election could change anything.
func (n *alone) image() *control.Image {
	self := &control.Node{ID: n.self.ID, Host: n.self.Host, Port: n.self.Port, Rack: n.self.Rack, Up: true, Voter: true}
	image := &control.Image{ClusterID: n.catalog.ClusterID(), Nodes: map[int32]*control.Node{self.ID: self}, Topics: map[string]*control.Topic{}}
	for _, t := range n.catalog.Topics() {
		topic := &control.Topic{Name: t.Name, ID: t.ID}
		for i := range t.Replicas {
			state := replica.NewState([]int32{self.ID}, 1)
			if _, err := n.catalog.Log(t.Name, int32(i)); err == nil {
				state.Leader = self.ID
			}
			topic.Partitions = append(topic.Partitions, control.Partition{State: state})
		}
		image.Topics[t.Name] = topic
	}
	return image
}

func (n *alone) latest(context.Context) (*control.Image, error) { return n.image(), nil }

func (n *alone) reassign(_ context.Context, plan func(*control.Image) control.Moves) error {
	plan(n.image())
	return nil
}

func (n *alone) elect(_ context.Context, plan func(*control.Image) control.Elect) (*control.Image, error) {
	image := n.image()
	plan(image)
	return image, nil
}

func (n *alone) remove(_ context.Context, node int32) error {
	if err := n.image().CheckMember(node); err != nil {
		return err
	}
	return errAlone
}

func (n *alone) status(context.Context) operate.Status {
	status := cluster.Describe(n.image())
	status.Alone, status.Quorum = true, true
	status.AnsweredBy, status.Controller, status.Coordinator = n.self.ID, n.self.ID, n.self.ID
	status.DefaultFactor = 1
	status.Nodes[0].Stored = new(status.Nodes[0].Replicas)
	return status
}
