package kafka

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/placement"
)

func (n *Node) createTopics(req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreateTopicsResponse()
	seen := set[string]{}
	for _, t := range req.Topics {
		if !seen.add(t.Topic) {
			continue
		}
		topic := kmsg.NewCreateTopicsResponseTopic()
		created, err := n.createTopic(t, req.ValidateOnly)
		topic.Topic, topic.TopicID = t.Topic, created.ID
		if topic.ErrorCode, topic.ErrorMessage = n.explain(n.changed(err)); err == nil {
			topic.NumPartitions, topic.ReplicationFactor = int32(len(created.Replicas)), int16(len(created.Replicas[0]))
			for _, s := range n.catalog.Settings(created.Settings) {
				topic.Configs = append(topic.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: s.Name, Value: &s.Value, Source: int8(source(s))})
			}
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) createTopic(t kmsg.CreateTopicsRequestTopic, validateOnly bool) (broker.Topic, error) {
	// On the wire -1 asks for the default, and in the catalog zero does.
	switch {
	case t.NumPartitions == 0 || t.NumPartitions < -1:
		return broker.Topic{}, fmt.Errorf("%w: %d", broker.ErrInvalidPartitions, t.NumPartitions)
	case t.ReplicationFactor != 1 && t.ReplicationFactor != -1:
		return broker.Topic{}, fmt.Errorf("%w: %d, and this broker is a single node", broker.ErrInvalidReplicationFactor, t.ReplicationFactor)
	}
	spec := broker.NewTopic{
		Name: t.Topic, Partitions: max(int(t.NumPartitions), 0), ValidateOnly: validateOnly,
		Replicas: make(placement.Assignment, len(t.ReplicaAssignment)), Settings: map[string]string{},
	}
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(spec.Replicas) {
			return broker.Topic{}, fmt.Errorf("%w: partitions are numbered from 0 without gaps", broker.ErrInvalidAssignment)
		}
		spec.Replicas[a.Partition] = a.Replicas
	}
	for _, c := range t.Configs {
		if c.Value == nil {
			return broker.Topic{}, noValue(c.Name)
		}
		spec.Settings[c.Name] = *c.Value
	}
	n.deleting.RLock()
	defer n.deleting.RUnlock()
	if err := n.checkForgotten(t.Topic); err != nil {
		return broker.Topic{}, err
	}
	return n.catalog.Create(spec)
}

func (n *Node) createPartitions(req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreatePartitionsResponse()
	for _, t := range req.Topics {
		spec := broker.NewPartitions{Topic: t.Topic, Total: int(t.Count), ValidateOnly: req.ValidateOnly}
		for _, a := range t.Assignment {
			spec.Replicas = append(spec.Replicas, a.Replicas)
		}
		_, err := n.catalog.AddPartitions(spec)
		topic := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		topic.ErrorCode, topic.ErrorMessage = n.explain(n.changed(err))
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
