package nodes

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/interop"
)

// StartKafka runs n nodes of Kafka under dir, until ctx ends at the latest.
func StartKafka(ctx context.Context, dir string, n int) (*Set, error) {
	brokers, err := interop.NewCluster(ctx, dir, n)
	if err != nil {
		return nil, err
	}
	s := &Set{}
	s.controller = s.quorumLeader
	for _, b := range brokers {
		s.Nodes = append(s.Nodes, b)
		s.Addrs = append(s.Addrs, b.Addr)
	}
	return s, s.start(ctx)
}

// quorumLeader is for Kafka, whose metadata names a random broker as the controller.
func (s *Set) quorumLeader(ctx context.Context) (int32, error) {
	request := kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
	response, err := request.RequestWith(ctx, s.admin)
	if err != nil {
		return 0, err
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			return p.LeaderID, kerr.ErrorForCode(p.ErrorCode)
		}
	}
	return 0, errors.Join(errors.New("the quorum was not described"), kerr.ErrorForCode(response.ErrorCode))
}
