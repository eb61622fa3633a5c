package kafka

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAReadOnlyUserIsToldOfNoOperationThatWrites(t *testing.T) {
	const describes = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs
	n := openNode(t)
	answer, err := n.metadataWithoutCreating(t.Context(), &kmsg.MetadataRequest{Version: 10, IncludeTopicAuthorizedOperations: true})
	require.NoError(t, err)
	resp := answer.(*kmsg.MetadataResponse)
	require.EqualValues(t, describes|1<<kmsg.ACLOperationRead, resp.Topics[0].AuthorizedOperations)
	require.EqualValues(t, math.MinInt32, resp.AuthorizedOperations, "they were not asked for")

	cluster := n.describeCluster(&kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: true})
	reportReadOnly(cluster)
	require.EqualValues(t, describes, cluster.(*kmsg.DescribeClusterResponse).ClusterAuthorizedOperations)
}
