package peer

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/log"
)

// ErrUnknownTopic means that a cluster has no topic of that name.
var ErrUnknownTopic = errors.New("unknown topic")

// A Topic is one of a cluster's, as it was when described.
type Topic struct {
	ClusterID string
	Name      string
	// ID is zero before Kafka 2.8.
	ID [16]byte
	// Leaders has an element for each partition.
	Leaders []int32
}

// Describe asks the cluster, never a cache, and creates nothing.
func Describe(ctx context.Context, client *kgo.Client, name string) (Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return Topic{}, err
	}
	if resp.ClusterID == nil || len(resp.Topics) != 1 {
		return Topic{}, fmt.Errorf("the answer to Metadata lacks the cluster's id or topic %q", name)
	}
	described := resp.Topics[0]
	switch err := kerr.ErrorForCode(described.ErrorCode); {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		return Topic{}, fmt.Errorf("%w %q", ErrUnknownTopic, name)
	case err != nil:
		return Topic{}, fmt.Errorf("topic %q: %w", name, err)
	}
	t := Topic{*resp.ClusterID, name, described.TopicID, make([]int32, len(described.Partitions))}
	for _, p := range described.Partitions {
		if err := t.checkPartition(p.Partition, 0); err != nil {
			return Topic{}, err
		}
		t.Leaders[p.Partition] = p.Leader
	}
	return t, nil
}

// Same reports whether two descriptions are of one topic with as many partitions.
func (t Topic) Same(other Topic) bool {
	return t.ClusterID == other.ClusterID && t.ID == other.ID && len(t.Leaders) == len(other.Leaders)
}

// checkPartition returns what is wrong with a broker's answer about a partition.
func (t Topic) checkPartition(partition int32, code int16) error {
	if partition < 0 || int(partition) >= len(t.Leaders) {
		return fmt.Errorf("the cluster answers for partition %d of %q, which has %d", partition, t.Name, len(t.Leaders))
	}
	if err := kerr.ErrorForCode(code); err != nil {
		return fmt.Errorf("%s-%d: %w", t.Name, partition, err)
	}
	return nil
}

// Bounds returns, by partition, the first offset and the one at which a reader
// with that isolation stops.
func Bounds(ctx context.Context, client *kgo.Client, t Topic, isolation log.Isolation) (low, high []int64, err error) {
	err = Retry(ctx, func() error {
		if low, err = listOffsets(ctx, client, t, log.Earliest, isolation); err == nil {
			high, err = listOffsets(ctx, client, t, log.Latest, isolation)
		}
		return err
	})
	return low, high, err
}

func listOffsets(ctx context.Context, client *kgo.Client, t Topic, spec int64, isolation log.Isolation) ([]int64, error) {
	wanted := kmsg.ListOffsetsRequestTopic{Topic: t.Name}
	for partition := range t.Leaders {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = int32(partition), spec
		wanted.Partitions = append(wanted.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.Topics = int8(isolation), []kmsg.ListOffsetsRequestTopic{wanted}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	offsets, answers := make([]int64, len(t.Leaders)), 0
	for _, listed := range resp.Topics {
		for _, p := range listed.Partitions {
			if err := t.checkPartition(p.Partition, p.ErrorCode); err != nil {
				return nil, err
			}
			offsets[p.Partition] = p.Offset
			answers++
		}
	}
	if answers != len(offsets) {
		return nil, fmt.Errorf("the cluster lists offsets for %d of the %d partitions of %q", answers, len(offsets), t.Name)
	}
	return offsets, nil
}
