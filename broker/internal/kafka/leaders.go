package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/log/replica"
)

// The kinds of election.
const (
	preferredElection = 0
	uncleanElection   = 1
)

// findReplicated is [cluster.Partition] for an operator, who may name the coordinator's logs too.
func findReplicated(image *control.Image, topic string, index int32) (control.PartitionID, *control.Partition, error) {
	if p := image.Partition(control.CoordinatorID); p != nil && topic == control.Coordinator && index == 0 {
		return control.CoordinatorID, p, nil
	}
	return cluster.Partition(image, topic, index)
}

// An election is that of one ElectLeaders request.
type election struct {
	asked     []kmsg.ElectLeadersRequestTopic
	isUnclean bool
	// needed has the partitions that lacked the wanted leader in any image that it has planned on.
	needed set[control.PartitionID]
}

func (e *election) isSatisfied(p *control.Partition) bool {
	if e.isUnclean {
		return p.Leader != replica.None
	}
	return p.Leader == p.Target()[0]
}

func (e *election) topics(image *control.Image) (topics []kmsg.ElectLeadersRequestTopic) {
	if e.asked != nil {
		return e.asked
	}
	for _, name := range slices.Sorted(maps.Keys(image.Topics)) {
		t := kmsg.ElectLeadersRequestTopic{Topic: name}
		for i := range image.Topics[name].Partitions {
			t.Partitions = append(t.Partitions, int32(i))
		}
		topics = append(topics, t)
	}
	return topics
}

func (e *election) plan(image *control.Image) control.Elect {
	elect, planned := control.Elect{Unclean: e.isUnclean}, set[control.PartitionID]{}
	for _, t := range e.topics(image) {
		for _, index := range t.Partitions {
			if id, p, err := findReplicated(image, t.Topic, index); err == nil && !e.isSatisfied(p) && planned.add(id) {
				e.needed.add(id)
				elect.Partitions = append(elect.Partitions, id)
			}
		}
	}
	return elect
}

// outcome judges a partition by an image from after the election.
func (e *election) outcome(image *control.Image, topic string, index int32) error {
	id, p, err := findReplicated(image, topic, index)
	switch {
	case err != nil:
		return kerr.UnknownTopicOrPartition
	case !e.needed.has(id):
		return kerr.ElectionNotNeeded
	case e.isSatisfied(p):
		return nil
	case e.isUnclean:
		return kerr.EligibleLeadersNotAvailable
	}
	return kerr.PreferredLeaderNotAvailable
}

func (n *Node) electLeaders(ctx context.Context, req *kmsg.ElectLeadersRequest) kmsg.Response {
	if req.ElectionType != preferredElection && req.ElectionType != uncleanElection {
		return n.refuse(req, invalidRequest("there is no election of type %d", req.ElectionType))
	}
	e := election{asked: req.Topics, isUnclean: req.ElectionType == uncleanElection, needed: set[control.PartitionID]{}}
	image, err := n.scope.elect(ctx, e.plan)
	if err != nil {
		return n.refuse(req, err)
	}
	resp := kmsg.NewPtrElectLeadersResponse()
	for _, t := range e.topics(image) {
		topic := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			p.ErrorCode, p.ErrorMessage = n.explain(e.outcome(image, t.Topic, index))
			if req.Topics != nil || p.ErrorCode != kerr.ElectionNotNeeded.Code {
				topic.Partitions = append(topic.Partitions, p)
			}
		}
		if t.Topic != control.Coordinator || len(topic.Partitions) > 0 {
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}
