package offsets

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

// A Cluster says how to reach one: [kgo.SeedBrokers], and TLS or SASL if need be.
type Cluster []kgo.Opt

// DefaultTimeout is the default of [Config.Timeout].
const DefaultTimeout = 10 * time.Second

// Config configures the service.
type Config struct {
	// Clusters are those that a request may name. No other is ever contacted.
	Clusters map[string]Cluster
	// Timeout bounds the wait for a cluster. A sync has it anew for each side, and
	// for each fetch of the mirror's pairs.
	Timeout time.Duration
}

// The service keeps no client between requests, and so no stale metadata.
type service Config

func newService(cfg Config) *service {
	return &service{Clusters: maps.Clone(cfg.Clusters), Timeout: cmp.Or(cfg.Timeout, DefaultTimeout)}
}

const (
	brokerStore = pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_KAFKA_10
	selfManaged = pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_SELF_MANAGE
)

// maxNameBytes keeps a name within the length field that Kafka's protocol has for it.
const maxNameBytes = 1<<15 - 1

func checkName(field, name string) error {
	switch {
	case name == "":
		return refusef(http.StatusBadRequest, "%s is missing", field)
	case len(name) > maxNameBytes:
		return refusef(http.StatusBadRequest, "%s has more than %d bytes", field, maxNameBytes)
	}
	return nil
}

func (s *service) checkCluster(field, name string) error {
	if err := checkName(field, name); err != nil {
		return err
	}
	if _, known := s.Clusters[name]; !known {
		return refusef(http.StatusNotFound, "unknown cluster %q: there are %q", name, slices.Sorted(maps.Keys(s.Clusters)))
	}
	return nil
}

func checkStore(field string, store pb.ConsumerOffsetStore) error {
	switch store {
	case brokerStore, selfManaged:
		return nil
	case pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_KAFKA_8:
		return refusef(http.StatusBadRequest, "%s is %v, which keeps offsets in ZooKeeper, and that is not supported", field, store)
	}
	return refusef(http.StatusBadRequest, "%s is %v: want %v, or in a sync %v", field, store, brokerStore, selfManaged)
}

// checkGroup checks a request about the offsets that a cluster keeps.
func (s *service) checkGroup(cluster, group string, store pb.ConsumerOffsetStore) error {
	err := cmp.Or(s.checkCluster("cluster_name", cluster), checkStore("offset_store", store), checkName("group_name", group))
	if err == nil && store == selfManaged {
		err = refusef(http.StatusBadRequest, "offset_store is %v, and no cluster knows the offsets that a consumer keeps", store)
	}
	return err
}

// visit runs work against a cluster, within the time limit.
func (s *service) visit(ctx context.Context, cluster string, work func(context.Context, *kgo.Client) error) error {
	return s.connect(cluster, func(client *kgo.Client) error {
		return peer.Within(ctx, client, s.Timeout, func(ctx context.Context) error { return work(ctx, client) })
	})
}

// connect lends work a client of a cluster, and names that in an error.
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
	var positions []Position
	err = s.visit(ctx, req.ClusterName, func(ctx context.Context, client *kgo.Client) error {
		g, err := findGroup(ctx, client, req.GroupName)
		switch {
		case err != nil:
		case req.TopicName == "":
			positions, err = g.allPositions(ctx, client)
		default:
			positions, err = g.positionsIn(ctx, client, req.TopicName)
		}
		return err
	})
	resp := new(pb.ConsumerOffsetInfoResponse)
	for _, p := range positions {
		processed := max(p.Offset-1, Unset)
		resp.ConsumerOffsetInfo = append(resp.ConsumerOffsetInfo, &pb.ConsumerOffsetInfo{
			OffsetInfo: &pb.OffsetInfo{
				Cluster: req.ClusterName, Topic: p.Topic, Partition: p.Partition,
				LowWatermark: p.LowWatermark, HighWatermark: p.HighWatermark,
			},
			ConsumerGroup: p.Group, CommittedOffset: processed, UncommittedCount: p.HighWatermark - processed - 1,
		})
	}
	return resp, err
}
