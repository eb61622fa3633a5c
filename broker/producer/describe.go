package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Node is a broker. Of one that is down only the ID is known.
type Node struct {
	ID   int32
	Host string
	Port int32
}

// A PartitionInfo says which brokers have a partition.
type PartitionInfo struct {
	ID int32
	// Leader is nil if the partition has none, or if that is down.
	Leader *Node
	// Replicas begins with the preferred leader.
	Replicas, InSync []Node
}

// Describe readies the first send to a topic as [Producer.Cluster] does, and returns
// who has each of its partitions now, in the order of their ids. For that it asks
// the cluster at every call. The slice is the caller's to keep.
func (p *Producer) Describe(topic string, maxWait time.Duration) ([]PartitionInfo, error) {
	ctx, cancel := limit(context.Background(), "maxWait", maxWait)
	defer cancel()
	partitions, err := p.describe(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("describing topic %q: %w", topic, cmp.Or(context.Cause(ctx), err))
	}
	return partitions, nil
}

func (p *Producer) describe(ctx context.Context, topic string) ([]PartitionInfo, error) {
	if _, err := p.warmUp(ctx, topic); err != nil {
		return nil, err
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := req.RequestWith(ctx, p.client)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 {
		return nil, errors.New("the broker's answer leaves the topic out")
	}
	if err := kerr.ErrorForCode(resp.Topics[0].ErrorCode); err != nil {
		return nil, err
	}
	return partitionInfos(resp.Brokers, resp.Topics[0].Partitions), nil
}

func partitionInfos(brokers []kmsg.MetadataResponseBroker, partitions []kmsg.MetadataResponseTopicPartition) []PartitionInfo {
	live := make(map[int32]Node, len(brokers))
	for _, b := range brokers {
		live[b.NodeID] = Node{b.NodeID, b.Host, b.Port}
	}
	nodes := func(ids []int32) (found []Node) {
		for _, id := range ids {
			found = append(found, cmp.Or(live[id], Node{ID: id}))
		}
		return found
	}
	infos := make([]PartitionInfo, len(partitions))
	for i, p := range partitions {
		infos[i] = PartitionInfo{ID: p.Partition, Replicas: nodes(p.Replicas), InSync: nodes(p.ISR)}
		if leader, alive := live[p.Leader]; alive {
			infos[i].Leader = &leader
		}
	}
	slices.SortFunc(infos, func(a, b PartitionInfo) int { return cmp.Compare(a.ID, b.ID) })
	return infos
}
