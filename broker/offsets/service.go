package offsets

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

// The service keeps no client between requests, and so no stale metadata.
type service Options

const (
	brokerStore = pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_KAFKA_10
	selfManaged = pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_SELF_MANAGE
)

// visit runs work against a cluster, within the time limit.
func (s *service) visit(ctx context.Context, cluster string, work func(context.Context, *kgo.Client) error) error {
	return s.connect(cluster, func(client *kgo.Client) error {
		return peer.Within(ctx, client, s.Timeout, func(ctx context.Context) error { return work(ctx, client) })
	})
}

// connect calls work with a client of a cluster, and names the cluster in any error.
func (s *service) connect(cluster string, work func(*kgo.Client) error) error {
	client, err := peer.Dial(s.Clusters[cluster])
	if err == nil {
		defer client.Close()
		err = work(client)
	}
	if err != nil {
		return fmt.Errorf("cluster %q: %w", cluster, err)
	}
	return nil
}

func (s *service) listGroup(ctx context.Context, req *pb.ListGroupRequest) (*pb.ListGroupResponse, error) {
	if err := s.checkCluster("cluster_name", req.ClusterName); err != nil {
		return nil, err
	}
	resp := new(pb.ListGroupResponse)
	return resp, s.visit(ctx, req.ClusterName, func(ctx context.Context, client *kgo.Client) error {
		names, err := listGroups(ctx, client)
		for _, name := range names {
			resp.GroupList = append(resp.GroupList, &pb.GroupInfo{GroupName: name, ClusterName: req.ClusterName, OffsetStore: brokerStore})
		}
		return err
	})
}

func (s *service) groupSubscription(ctx context.Context, req *pb.GroupSubscriptionRequest) (*pb.GroupSubscriptionResponse, error) {
	if err := s.checkGroup(req.ClusterName, req.GroupName, req.OffsetStore); err != nil {
		return nil, err
	}
	resp := &pb.GroupSubscriptionResponse{ClusterName: req.ClusterName, GroupName: req.GroupName}
	return resp, s.visit(ctx, req.ClusterName, func(ctx context.Context, client *kgo.Client) error {
		g, err := findGroup(ctx, client, req.GroupName)
		resp.Topics = g.topics()
		return err
	})
}

func (s *service) consumerOffsetInfo(ctx context.Context, req *pb.ConsumerOffsetInfoRequest) (*pb.ConsumerOffsetInfoResponse, error) {
	err := s.checkGroup(req.ClusterName, req.GroupName, req.OffsetStore)
	if err == nil && req.TopicName != "" {
		err = checkName("topic_name", req.TopicName)
	}
	if err != nil {
		return nil, err
	}
	var findings []Finding
	err = s.visit(ctx, req.ClusterName, func(ctx context.Context, client *kgo.Client) error {
		g, err := findGroup(ctx, client, req.GroupName)
		if err != nil {
			return err
		}
		survey, err := newSurveyor(s.Clusters[req.ClusterName], client, s.Timeout)
		if err != nil {
			return err
		}
		defer survey.close()
		if req.TopicName == "" {
			findings, err = survey.inAllTopics(ctx, g)
		} else {
			findings, err = survey.inTopic(ctx, g, req.TopicName)
		}
		return err
	})
	resp := new(pb.ConsumerOffsetInfoResponse)
	for _, f := range findings {
		if f.Err == nil || f.Offline() {
			resp.ConsumerOffsetInfo = append(resp.ConsumerOffsetInfo, offsetInfo(req.ClusterName, f))
		}
	}
	return resp, err
}

func offsetInfo(cluster string, f Finding) *pb.ConsumerOffsetInfo {
	processed := max(f.Offset-1, Unset)
	info := &pb.ConsumerOffsetInfo{
		OffsetInfo: &pb.OffsetInfo{
			Cluster: cluster, Topic: f.Topic, Partition: f.Partition,
			LowWatermark: f.LowWatermark, HighWatermark: f.HighWatermark,
		},
		ConsumerGroup: f.Group, CommittedOffset: processed, UncommittedCount: f.HighWatermark - processed - 1,
	}
	if f.Err != nil {
		info.UncommittedCount = Unset
		info.Error = new(f.Err.Error())
	}
	return info
}
