package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/wire"
)

func apiVersions(req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ApiKeys = wire.Versions()
	announceTransactions(resp, req.Version)
	if !wire.Supports(kmsg.ApiVersions, req.Version) {
		// A client that got every request's versions would not ask again, and so would miss the features.
		resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey != req.Key() })
		resp.ErrorCode = kerr.UnsupportedVersion.Code
	}
	return resp
}

func (n *Node) metadata(ctx context.Context, req *kmsg.MetadataRequest) (kmsg.Response, error) {
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = new(n.catalog.ClusterID()), n.self.ID
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: n.self.ID, Host: n.self.Host, Port: n.self.Port}}

	ask := broker.MetadataRequest{NoAutoCreate: req.Version >= 4 && !req.AllowAutoTopicCreation}
	if all := req.Topics == nil || req.Version == 0 && len(req.Topics) == 0; !all {
		ask.Topics = []string{}
	}
	for _, t := range req.Topics {
		if t.Topic != nil && t.TopicID == (broker.ID{}) {
			ask.Topics = append(ask.Topics, *t.Topic)
		} else if name, err := n.catalog.TopicName(t.TopicID); err == nil {
			ask.Topics, ask.NoAutoCreate = append(ask.Topics, name), true
		} else {
			unknown := kmsg.NewMetadataResponseTopic()
			unknown.TopicID, unknown.ErrorCode = t.TopicID, kerr.UnknownTopicID.Code
			resp.Topics = append(resp.Topics, unknown)
		}
	}
	if slices.ContainsFunc(ask.Topics, func(name string) bool { return n.checkForgotten(name) != nil }) {
		ask.NoAutoCreate = true
	}
	found, err := n.catalog.Metadata(ctx, ask)
	if err != nil {
		return nil, err
	}
	for _, t := range found.Topics {
		topic := kmsg.NewMetadataResponseTopic()
		topic.Topic, topic.TopicID, topic.ErrorCode = &t.Name, t.ID, n.code(n.changed(t.Err))
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, describePartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}

func describePartition(p broker.PartitionMetadata) kmsg.MetadataResponseTopicPartition {
	d := kmsg.MetadataResponseTopicPartition{Partition: p.ID, LeaderEpoch: leaderEpoch, Replicas: nodeIDs(p.Replicas), ISR: nodeIDs(p.InSync)}
	if p.Leader == nil || p.Err != nil {
		d.Leader, d.ErrorCode, d.OfflineReplicas = broker.NoLeader, kerr.LeaderNotAvailable.Code, d.Replicas
	} else {
		d.Leader = p.Leader.ID
	}
	return d
}

func nodeIDs(nodes []broker.Node) []int32 {
	ids := make([]int32, len(nodes))
	for i, node := range nodes {
		ids[i] = node.ID
	}
	return ids
}

// findCoordinator fills in both forms of the answer, and the version picks one.
func (n *Node) findCoordinator(req *kmsg.FindCoordinatorRequest) kmsg.Response {
	resp := &kmsg.FindCoordinatorResponse{NodeID: n.self.ID, Host: n.self.Host, Port: n.self.Port}
	seen := set[string]{}
	for _, key := range req.CoordinatorKeys {
		if seen.add(key) {
			resp.Coordinators = append(resp.Coordinators,
				kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: n.self.ID, Host: n.self.Host, Port: n.self.Port})
		}
	}
	return resp
}
