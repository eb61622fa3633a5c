package kafka

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/group"
)

func TestAReadOnlyUserIsToldOfNoOperationThatWrites(t *testing.T) {
	const describes = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
	n := openNode(t)
	answer, err := n.handleReadOnly(t.Context(), &kmsg.MetadataRequest{Version: 10, IncludeTopicAuthorizedOperations: true}, group.Client{})
	require.NoError(t, err)
	resp := answer.(*kmsg.MetadataResponse)
	require.EqualValues(t, describes|1<<kmsg.ACLOperationRead, resp.Topics[0].AuthorizedOperations)
	require.EqualValues(t, math.MinInt32, resp.AuthorizedOperations, "they were not asked for")

	cluster, err := n.handleReadOnly(t.Context(), &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: true}, group.Client{})
	require.NoError(t, err)
	require.EqualValues(t, describes, cluster.(*kmsg.DescribeClusterResponse).ClusterAuthorizedOperations)
}
