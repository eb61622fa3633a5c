package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/reserved"
	"github.com/strake/strake/broker/placement"
)

// errRepeated refuses a change that a request asks for twice, perhaps in two ways.
var errRepeated = invalidRequest("the request names it twice")

// repeats returns the keys that more than one item has.
func repeats[T any, K comparable](items []T, key func(T) K) set[K] {
	seen, repeated := set[K]{}, set[K]{}
	for _, item := range items {
		if k := key(item); !seen.add(k) {
			repeated.add(k)
		}
	}
	return repeated
}

func (n *Node) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreateTopicsResponse()
	seen, repeated := set[string]{}, repeats(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, t := range req.Topics {
		if !seen.add(t.Topic) {
			continue
		}
		created, err := broker.Topic{}, errRepeated
		if !repeated.has(t.Topic) {
			created, err = n.createTopic(ctx, t, req.ValidateOnly)
		}
		topic := kmsg.NewCreateTopicsResponseTopic()
		topic.Topic, topic.TopicID = t.Topic, created.ID
		topic.ErrorCode, topic.ErrorMessage = n.explain(n.changed(err))
		if err == nil {
			topic.NumPartitions, topic.ReplicationFactor = int32(len(created.Replicas)), int16(len(created.Replicas[0]))
			for _, c := range n.topicConfigs(created) {
				topic.Configs = append(topic.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
			}
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) createTopic(ctx context.Context, t kmsg.CreateTopicsRequestTopic, validateOnly bool) (broker.Topic, error) {
	// A client that provisions its topics ignores TOPIC_ALREADY_EXISTS, so that comes before any other refusal.
	exists, err := n.scope.hasTopic(ctx, t.Topic)
	if err != nil {
		return broker.Topic{}, err
	}
	if exists {
		return broker.Topic{}, fmt.Errorf("%w: %q", broker.ErrTopicExists, t.Topic)
	}
	spec, err := newTopic(t)
	if err != nil {
		return broker.Topic{}, err
	}
	spec.ValidateOnly = validateOnly
	return n.scope.createTopic(ctx, spec)
}

// newTopic puts a request in the catalog's terms, where zero and not -1 asks for a default.
func newTopic(t kmsg.CreateTopicsRequestTopic) (broker.NewTopic, error) {
	spec := broker.NewTopic{
		Name: t.Topic, Partitions: max(int(t.NumPartitions), 0), ReplicationFactor: max(int(t.ReplicationFactor), 0),
		Replicas: make(placement.Assignment, len(t.ReplicaAssignment)), Settings: map[string]string{},
	}
	if reserved.Topic(t.Topic) || t.Topic == "__cluster_metadata" {
		return spec, invalidRequest("%s is one of Kafka's internal topics, which clients cannot create", t.Topic)
	}
	if err := broker.CheckTopicName(t.Topic); err != nil {
		return spec, err
	}
	for _, c := range t.Configs {
		if c.Value == nil {
			return spec, fmt.Errorf("%w: %.100q has no value", broker.ErrInvalidSetting, c.Name)
		}
		spec.Settings[c.Name] = *c.Value
	}
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != -1 || t.ReplicationFactor != -1):
		return spec, invalidRequest("with an assignment, the number of partitions and the replication factor must be -1")
	case t.ReplicationFactor == 0 || t.ReplicationFactor < -1:
		return spec, fmt.Errorf("%w: %d", broker.ErrInvalidReplicationFactor, t.ReplicationFactor)
	case t.NumPartitions == 0 || t.NumPartitions < -1:
		return spec, fmt.Errorf("%w: %d", broker.ErrInvalidPartitions, t.NumPartitions)
	}
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(spec.Replicas) {
			return spec, fmt.Errorf("%w: partitions are numbered from 0 without gaps", broker.ErrInvalidAssignment)
		}
		spec.Replicas[a.Partition] = a.Replicas
	}
	return spec, nil
}

func (n *Node) createPartitions(ctx context.Context, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	resp := kmsg.NewPtrCreatePartitionsResponse()
	seen, repeated := set[string]{}, repeats(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, t := range req.Topics {
		if !seen.add(t.Topic) {
			continue
		}
		err := errRepeated
		if !repeated.has(t.Topic) {
			err = n.growTopic(ctx, t, req.ValidateOnly)
		}
		topic := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		topic.ErrorCode, topic.ErrorMessage = n.explain(n.changed(err))
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (n *Node) growTopic(ctx context.Context, t kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	spec := broker.NewPartitions{Topic: t.Topic, Total: int(t.Count)}
	for _, a := range t.Assignment {
		spec.Replicas = append(spec.Replicas, a.Replicas)
	}
	// The catalog would take an empty assignment for none, which on the wire is null.
	placesNone := t.Assignment != nil && len(t.Assignment) == 0
	spec.ValidateOnly = validateOnly || placesNone
	err := n.scope.addPartitions(ctx, spec)
	if err == nil && placesNone {
		return fmt.Errorf("%w: it places no partition", broker.ErrInvalidAssignment)
	}
	return err
}
