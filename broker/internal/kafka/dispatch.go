package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/group"
)

// handle answers a request. No response is sent for nil, and an error ends the
// connection.
func (n *Node) handle(ctx context.Context, request kmsg.Request, client group.Client) (kmsg.Response, error) {
	ctx, cancel := n.scope.limit(ctx, request)
	defer cancel()
	switch req := request.(type) {
	case *kmsg.ProduceRequest:
		return n.produce(ctx, req)
	case *kmsg.FetchRequest:
		return n.fetch(ctx, req), nil
	case *kmsg.ListOffsetsRequest:
		return n.listOffsets(ctx, req), nil
	case *kmsg.OffsetForLeaderEpochRequest:
		return n.offsetForLeaderEpoch(req), nil
	case *kmsg.DeleteRecordsRequest:
		return n.deleteRecords(ctx, req), nil
	case *kmsg.DescribeProducersRequest:
		return n.describeProducers(ctx, req), nil
	case *kmsg.DescribeLogDirsRequest:
		return n.describeLogDirs(req), nil

	case *kmsg.ApiVersionsRequest:
		return apiVersions(req), nil
	case *kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest:
		return illegalSASLState(req), nil
	case *kmsg.MetadataRequest:
		return n.metadata(ctx, req)
	case *kmsg.DescribeClusterRequest:
		return n.describeCluster(req), nil
	case *kmsg.FindCoordinatorRequest:
		return n.findCoordinator(req), nil
	case *kmsg.CreateTopicsRequest:
		return n.createTopics(ctx, req), nil
	case *kmsg.DeleteTopicsRequest:
		return n.deleteTopics(ctx, req), nil
	case *kmsg.CreatePartitionsRequest:
		return n.createPartitions(ctx, req), nil
	case *kmsg.DescribeConfigsRequest:
		return n.describeConfigs(ctx, req), nil
	case *kmsg.AlterConfigsRequest:
		return n.alterConfigs(ctx, req), nil
	case *kmsg.IncrementalAlterConfigsRequest:
		return n.incrementalAlterConfigs(ctx, req), nil

	case *kmsg.ElectLeadersRequest:
		return n.electLeaders(ctx, req), nil
	case *kmsg.AlterPartitionAssignmentsRequest:
		return n.alterPartitionReassignments(ctx, req), nil
	case *kmsg.ListPartitionReassignmentsRequest:
		return n.listPartitionReassignments(ctx, req), nil
	case *kmsg.AlterReplicaLogDirsRequest:
		return n.alterReplicaLogDirs(req), nil
	case *kmsg.UnregisterBrokerRequest:
		return n.unregisterBroker(ctx, req), nil

	case *kmsg.InitProducerIDRequest:
		return n.initProducerID(req), nil
	case *kmsg.AddPartitionsToTxnRequest:
		return n.addPartitionsToTxn(req), nil
	case *kmsg.AddOffsetsToTxnRequest:
		return n.addOffsetsToTxn(req), nil
	case *kmsg.TxnOffsetCommitRequest:
		return n.txnOffsetCommit(req), nil
	case *kmsg.EndTxnRequest:
		return n.endTxn(req), nil
	case *kmsg.ListTransactionsRequest:
		return n.listTransactions(req), nil
	case *kmsg.DescribeTransactionsRequest:
		return n.describeTransactions(req), nil

	case *kmsg.JoinGroupRequest:
		return n.joinGroup(ctx, req, client), nil
	case *kmsg.SyncGroupRequest:
		return n.syncGroup(ctx, req), nil
	case *kmsg.HeartbeatRequest:
		return n.heartbeat(req), nil
	case *kmsg.LeaveGroupRequest:
		return n.leaveGroup(req), nil
	case *kmsg.OffsetCommitRequest:
		return n.offsetCommit(req), nil
	case *kmsg.OffsetFetchRequest:
		return n.offsetFetch(req), nil
	case *kmsg.OffsetDeleteRequest:
		return n.offsetDelete(req), nil
	case *kmsg.ListGroupsRequest:
		return n.listGroups(req), nil
	case *kmsg.DescribeGroupsRequest:
		return n.describeGroups(req), nil
	case *kmsg.DeleteGroupsRequest:
		return n.deleteGroups(req), nil
	}
	return nil, fmt.Errorf("no handler for %s", kmsg.NameForKey(request.Key()))
}

// A set lets a handler answer once for a name that a request repeats, where
// the answer is much larger than the name.
type set[T comparable] map[T]struct{}

func (s set[T]) has(v T) bool {
	_, had := s[v]
	return had
}

// add reports whether v is new.
func (s set[T]) add(v T) bool {
	_, had := s[v]
	s[v] = struct{}{}
	return !had
}
