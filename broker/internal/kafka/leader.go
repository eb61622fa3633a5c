package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/lead"
)

// findLeader is the one place that says which log a client may read or write, and in which
// leader epoch. It is a [lead.Finder]. Whatever takes a partition away or changes its epoch,
// and leaves its log open, must then call n.fetches.Recheck.
func (n *Node) findLeader(topic lead.Topic, partition, believedEpoch int32) (leader lead.Leader, err error) {
	name := topic.Name
	if topic.ByID {
		if name, err = n.topicName(topic.ID); err != nil {
			return lead.Leader{}, err
		}
	}
	l, err := n.catalog.Log(name, partition)
	if topic.ByID {
		// The name may have passed to a new topic meanwhile. An id never comes back.
		if _, gone := n.topicName(topic.ID); gone != nil {
			return lead.Leader{}, gone
		}
	}
	if err != nil {
		return lead.Leader{}, err
	}
	leader = lead.Leader{TopicPartition: broker.TopicPartition{Topic: name, Partition: partition}, Log: l, Epoch: leaderEpoch}
	if err := leader.CheckEpoch(believedEpoch); err != nil {
		return lead.Leader{}, err
	}
	return leader, nil
}

func (n *Node) topicName(id broker.ID) (string, error) {
	name, err := n.catalog.TopicName(id)
	if errors.Is(err, broker.ErrUnknownTopic) {
		return "", kerr.UnknownTopicID
	}
	return name, err
}
