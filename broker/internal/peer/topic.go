package peer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrUnknownTopic means that a cluster has no topic of that name.
var ErrUnknownTopic = errors.New("unknown topic")

// ErrReplaced means that a topic was deleted and created again while it was in use.
var ErrReplaced = errors.New("deleted and created again")

// ErrLeftOut means that a broker's answer says nothing of a partition that was asked about.
var ErrLeftOut = errors.New("the broker's answer leaves the partition out")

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

// Redescribe describes the topic again, and fails if another has taken its name.
func (t Topic) Redescribe(ctx context.Context, client *kgo.Client) (Topic, error) {
	now, err := Describe(ctx, client, t.Name)
	if err == nil && (now.ClusterID != t.ClusterID || now.ID != t.ID) {
		return Topic{}, fmt.Errorf("topic %q was %w", t.Name, ErrReplaced)
	}
	return now, err
}

// Retry is the package's [Retry] for an attempt that goes to the topic's leaders. It
// looks them up again before each repeat, and ignores partitions that have been added
// meanwhile.
func (t *Topic) Retry(ctx context.Context, client *kgo.Client, attempt func() error) error {
	stale := false
	return Retry(ctx, func() error {
		if stale {
			now, err := t.Redescribe(ctx, client)
			if err != nil {
				return err
			}
			// Other copies of the topic share the old slice.
			t.Leaders = slices.Clone(t.Leaders)
			copy(t.Leaders, now.Leaders)
		}
		stale = true
		return attempt()
	})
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
