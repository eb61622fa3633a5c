package nodes

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience is long, since a slow disk takes minutes to create thousands of partitions.
const patience = 5 * time.Minute

// CreateTopic makes a topic with a new name and a replica on every node. A write needs a majority
// of them in sync.
func (s *Set) CreateTopic(ctx context.Context, partitions int, settings map[string]string) (name string, _ error) {
	s.topics++
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: fmt.Sprint("bench-", s.topics), NumPartitions: int32(partitions), ReplicationFactor: int16(len(s.Nodes)),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(fmt.Sprint(len(s.Nodes)/2 + 1))}},
	}
	for setting, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
	}
	request := kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: int32(patience.Milliseconds())}
	response, err := request.RequestWith(ctx, s.admin)
	if err != nil {
		return "", fmt.Errorf("creating a topic: %w", err)
	}
	for _, created := range response.Topics {
		if err := kerr.ErrorForCode(created.ErrorCode); err != nil {
			return "", fmt.Errorf("creating a topic: %w", err)
		}
	}
	return topic.Topic, s.AwaitInSync(ctx)
}

// Partitions returns a topic's partitions as the cluster has them now.
func (s *Set) Partitions(ctx context.Context, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	response, err := request.RequestWith(ctx, s.admin)
	if err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 {
		return nil, fmt.Errorf("asked for one topic, and was told of %d", len(response.Topics))
	}
	return response.Topics[0].Partitions, kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// AwaitInSync returns once each node says that all are up, and in sync in every partition.
func (s *Set) AwaitInSync(ctx context.Context) error {
	deadline := time.Now().Add(patience)
	for i, seed := range s.admin.SeedBrokers() {
		for {
			asked := time.Now()
			err := s.checkInSync(ctx, seed)
			if err == nil {
				break
			}
			if ended := s.ended(); ended != nil {
				return ended
			}
			if ctx.Err() != nil || asked.After(deadline) {
				return fmt.Errorf("waiting for node %d: %w", i+1, err)
			}
			time.Sleep(20*time.Millisecond + 4*time.Since(asked)) // A large answer is asked for less often.
		}
	}
	return nil
}

func (s *Set) checkInSync(ctx context.Context, node *kgo.Broker) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, node)
	if err != nil {
		return err
	}
	if len(response.Brokers) != len(s.Nodes) || len(response.Topics) < s.topics {
		return fmt.Errorf("it knows of %d nodes and %d topics", len(response.Brokers), len(response.Topics))
	}
	for _, topic := range response.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return err
		}
		for _, p := range topic.Partitions {
			if p.Leader < 0 || len(p.ISR) != len(s.Nodes) {
				return fmt.Errorf("partition %d has the leader %d, and %v in sync", p.Partition, p.Leader, p.ISR)
			}
		}
	}
	return nil
}
