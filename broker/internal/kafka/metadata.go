package kafka

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/reserved"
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

// What a client may do with a topic and with the cluster, as a bit for each of Kafka's operations.
const (
	topicOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationDelete |
		1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	clusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationClusterAction |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs | 1<<kmsg.ACLOperationIdempotentWrite
)

// ifAsked returns the operations, or else the number that stands for none being reported.
func ifAsked(asked bool, operations int32) int32 {
	if asked {
		return operations
	}
	return math.MinInt32
}

// reportReadOnly takes the operations that write out of those that a response reports.
func reportReadOnly(response kmsg.Response) {
	const kept = math.MinInt32 | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
	switch resp := response.(type) {
	case *kmsg.DescribeClusterResponse:
		resp.ClusterAuthorizedOperations &= kept
	case *kmsg.DescribeGroupsResponse:
		for i := range resp.Groups {
			resp.Groups[i].AuthorizedOperations &= kept
		}
	case *kmsg.MetadataResponse:
		resp.AuthorizedOperations &= kept
		for i := range resp.Topics {
			resp.Topics[i].AuthorizedOperations &= kept
		}
	}
}

func (n *Node) metadata(ctx context.Context, req *kmsg.MetadataRequest) (kmsg.Response, error) {
	ask, unknownIDs := n.topicsAskedFor(req)
	found, err := n.Metadata(ctx, ask)
	if err != nil {
		return nil, err
	}
	resp := kmsg.NewPtrMetadataResponse()
	clusterID, controller := n.scope.identify()
	resp.ClusterID, resp.ControllerID = &clusterID, controller
	resp.AuthorizedOperations = ifAsked(req.IncludeClusterAuthorizedOperations, clusterOperations)
	for _, b := range found.Brokers {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b)})
	}
	for _, id := range unknownIDs {
		unknown := kmsg.NewMetadataResponseTopic()
		unknown.TopicID, unknown.ErrorCode = id, kerr.UnknownTopicID.Code
		resp.Topics = append(resp.Topics, unknown)
	}
	for _, t := range found.Topics {
		topic := kmsg.NewMetadataResponseTopic()
		topic.Topic, topic.TopicID, topic.ErrorCode = &t.Name, t.ID, n.code(t.Err)
		// One that exists under such a name holds its owner's records, and is not to be hidden.
		topic.IsInternal = t.Err != nil && reserved.Topic(t.Name)
		topic.AuthorizedOperations = ifAsked(req.IncludeTopicAuthorizedOperations, topicOperations)
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, describePartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}

// topicsAskedFor puts a request in the catalog's terms, which know topics by name.
func (n *Node) topicsAskedFor(req *kmsg.MetadataRequest) (ask broker.MetadataRequest, unknownIDs []broker.ID) {
	ask.NoAutoCreate = req.Version >= 4 && !req.AllowAutoTopicCreation
	if all := req.Topics == nil || req.Version == 0 && len(req.Topics) == 0; !all {
		ask.Topics = []string{}
	}
	seen := set[broker.ID]{}
	for _, t := range req.Topics {
		if t.Topic != nil && t.TopicID == (broker.ID{}) {
			ask.Topics = append(ask.Topics, *t.Topic)
		} else if name, err := n.catalog.TopicName(t.TopicID); err == nil {
			ask.Topics, ask.NoAutoCreate = append(ask.Topics, name), true
		} else if seen.add(t.TopicID) {
			unknownIDs = append(unknownIDs, t.TopicID)
		}
	}
	return ask, unknownIDs
}

func rackOf(b broker.Node) *string {
	if b.Rack == "" {
		return nil
	}
	return &b.Rack
}

func describePartition(p broker.PartitionMetadata) kmsg.MetadataResponseTopicPartition {
	d := kmsg.MetadataResponseTopicPartition{Partition: p.ID, LeaderEpoch: p.LeaderEpoch, Replicas: nodeIDs(p.Replicas), ISR: nodeIDs(p.InSync)}
	for _, replica := range p.Replicas {
		if isDown := replica.Host == ""; isDown || p.Err != nil {
			d.OfflineReplicas = append(d.OfflineReplicas, replica.ID)
		}
	}
	if p.Leader == nil || p.Err != nil {
		d.Leader, d.ErrorCode = broker.NoLeader, kerr.LeaderNotAvailable.Code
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

// The kinds of endpoint that DescribeCluster may ask for.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (n *Node) describeCluster(req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if req.Version > 0 && req.EndpointType != brokerEndpoints {
		wrong := refusal{kerr.UnsupportedEndpointType, "only brokers can be described"}
		if req.EndpointType == controllerEndpoints {
			wrong = refusal{kerr.MismatchedEndpointType, "this is a broker's address, and no controller has one of its own"}
		}
		resp.ErrorCode, resp.ErrorMessage = n.explain(wrong)
		return resp
	}
	resp.ClusterID, resp.ControllerID = n.scope.identify()
	resp.ClusterAuthorizedOperations = ifAsked(req.IncludeClusterAuthorizedOperations, clusterOperations)
	for _, b := range n.catalog.Options().Cluster.Brokers() {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b)})
	}
	if n.member != nil {
		resp.Brokers = describeMembers(n.member.Image(), req.IncludeFencedBrokers)
	}
	return resp
}

// describeMembers calls a node fenced that is down. One that has never registered has no address yet.
func describeMembers(image *control.Image, withFenced bool) (brokers []kmsg.DescribeClusterResponseBroker) {
	for _, m := range image.Members() {
		if m.Up || withFenced && m.Host != "" {
			brokers = append(brokers, kmsg.DescribeClusterResponseBroker{NodeID: m.ID, Host: m.Host, Port: m.Port, Rack: rackOf(m.Broker()), IsFenced: !m.Up})
		}
	}
	return brokers
}

// The kinds of key that FindCoordinator may ask about.
const (
	groupKey         = 0
	transactionalKey = 1
)

// findCoordinator fills in both forms of the answer, and the version picks one.
func (n *Node) findCoordinator(req *kmsg.FindCoordinatorRequest) kmsg.Response {
	at, err := n.scope.coordinatorNode()
	if req.CoordinatorType != groupKey && req.CoordinatorType != transactionalKey {
		err = kerr.InvalidRequest
	}
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: at.ID, Host: at.Host, Port: at.Port}
	if err != nil {
		found = kmsg.FindCoordinatorResponseCoordinator{ErrorCode: n.code(err), NodeID: -1, Port: -1}
	}
	resp := &kmsg.FindCoordinatorResponse{ErrorCode: found.ErrorCode, NodeID: found.NodeID, Host: found.Host, Port: found.Port}
	seen := set[string]{}
	for _, key := range req.CoordinatorKeys {
		if seen.add(key) {
			found.Key = key
			resp.Coordinators = append(resp.Coordinators, found)
		}
	}
	return resp
}
