package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/wire"
)

// readOnlyRights has the error with which a request of a read-only user is refused, or
// nil if it is answered. A request that is not listed is refused.
var readOnlyRights = map[kmsg.Key]*kerr.Error{
	kmsg.ApiVersions:      nil,
	kmsg.SASLHandshake:    nil,
	kmsg.SASLAuthenticate: nil,

	kmsg.Fetch:                      nil, // but not as a replica
	kmsg.Metadata:                   nil, // which then creates nothing
	kmsg.ListOffsets:                nil,
	kmsg.OffsetForLeaderEpoch:       nil,
	kmsg.FindCoordinator:            nil,
	kmsg.DescribeProducers:          nil,
	kmsg.DescribeLogDirs:            nil,
	kmsg.DescribeConfigs:            nil,
	kmsg.ListConfigResources:        nil,
	kmsg.DescribeTopicPartitions:    nil,
	kmsg.DescribeCluster:            nil,
	kmsg.DescribeQuorum:             nil,
	kmsg.ListPartitionReassignments: nil,
	kmsg.ListTransactions:           nil,
	kmsg.DescribeTransactions:       nil,

	kmsg.JoinGroup:      nil,
	kmsg.SyncGroup:      nil,
	kmsg.Heartbeat:      nil,
	kmsg.LeaveGroup:     nil,
	kmsg.OffsetCommit:   nil,
	kmsg.OffsetFetch:    nil,
	kmsg.ListGroups:     nil,
	kmsg.DescribeGroups: nil,

	kmsg.Produce:                 kerr.TopicAuthorizationFailed,
	kmsg.DeleteRecords:           kerr.TopicAuthorizationFailed,
	kmsg.CreateTopics:            kerr.TopicAuthorizationFailed,
	kmsg.DeleteTopics:            kerr.TopicAuthorizationFailed,
	kmsg.CreatePartitions:        kerr.TopicAuthorizationFailed,
	kmsg.AlterConfigs:            kerr.TopicAuthorizationFailed,
	kmsg.IncrementalAlterConfigs: kerr.TopicAuthorizationFailed,

	kmsg.InitProducerID:     kerr.TransactionalIDAuthorizationFailed,
	kmsg.AddPartitionsToTxn: kerr.TransactionalIDAuthorizationFailed,
	kmsg.AddOffsetsToTxn:    kerr.TransactionalIDAuthorizationFailed,
	kmsg.TxnOffsetCommit:    kerr.TransactionalIDAuthorizationFailed,
	kmsg.EndTxn:             kerr.TransactionalIDAuthorizationFailed,

	kmsg.DeleteGroups: kerr.GroupAuthorizationFailed,
	kmsg.OffsetDelete: kerr.GroupAuthorizationFailed,

	kmsg.WriteTxnMarkers:           kerr.ClusterAuthorizationFailed,
	kmsg.ElectLeaders:              kerr.ClusterAuthorizationFailed,
	kmsg.AlterPartitionAssignments: kerr.ClusterAuthorizationFailed,
	kmsg.AlterReplicaLogDirs:       kerr.ClusterAuthorizationFailed,
	kmsg.UnregisterBroker:          kerr.ClusterAuthorizationFailed,
	kmsg.AddRaftVoter:              kerr.ClusterAuthorizationFailed,
	kmsg.RemoveRaftVoter:           kerr.ClusterAuthorizationFailed,
}

// readOnlyRefusal returns nil for a request that a read-only user may make.
func readOnlyRefusal(request kmsg.Request) *kerr.Error {
	switch req := request.(type) {
	case *kmsg.FetchRequest:
		// A replica's fetch reads past the high watermark, and moves it.
		if req.ReplicaID >= 0 || req.ReplicaState.ID >= 0 {
			return kerr.TopicAuthorizationFailed
		}
	case *kmsg.InitProducerIDRequest:
		if req.TransactionalID == nil {
			return kerr.ClusterAuthorizationFailed
		}
	}
	if refusal, listed := readOnlyRights[kmsg.Key(request.Key())]; listed {
		return refusal
	}
	return kerr.ClusterAuthorizationFailed
}

// handleAs is [Node.handle] within the rights of a login.
func (n *Node) handleAs(ctx context.Context, login *auth.Login, request kmsg.Request, client group.Client) (kmsg.Response, error) {
	readOnly, err := login.ReadOnly()
	if err != nil {
		return nil, err
	}
	if readOnly {
		return n.handleReadOnly(ctx, request, client)
	}
	return n.handle(ctx, request, client)
}

func (n *Node) handleReadOnly(ctx context.Context, request kmsg.Request, client group.Client) (resp kmsg.Response, err error) {
	if refusal := readOnlyRefusal(request); refusal != nil {
		if req, ok := request.(*kmsg.ProduceRequest); ok && req.Acks == 0 {
			// Closing the connection is the only way to tell the client.
			return nil, fmt.Errorf("a Produce request with acks=0: %w", auth.ErrReadOnly)
		}
		return wire.Refuse(request, refusal, auth.ErrReadOnly.Error()), nil
	}
	if req, ok := request.(*kmsg.MetadataRequest); ok {
		resp, err = n.metadataWithoutCreating(ctx, req)
	} else {
		resp, err = n.handle(ctx, request, client)
	}
	reportReadOnly(resp)
	return resp, err
}

// metadataWithoutCreating refuses the topics that would have been created, as Kafka does.
func (n *Node) metadataWithoutCreating(ctx context.Context, req *kmsg.MetadataRequest) (kmsg.Response, error) {
	const firstThatCanDecline = 4
	declining := *req
	declining.Version, declining.AllowAutoTopicCreation = max(req.Version, firstThatCanDecline), false
	if req.Version == 0 && len(req.Topics) == 0 {
		declining.Topics = nil // which is how later versions ask for all
	}
	resp, err := n.metadata(ctx, &declining)
	if err != nil || n.catalog.Options().NoAutoCreate || req.Version >= firstThatCanDecline && !req.AllowAutoTopicCreation {
		return resp, err
	}
	topics := resp.(*kmsg.MetadataResponse).Topics
	for i, t := range topics {
		if t.ErrorCode == kerr.UnknownTopicOrPartition.Code && !t.IsInternal {
			topics[i].ErrorCode = kerr.TopicAuthorizationFailed.Code
		}
	}
	return resp, nil
}
