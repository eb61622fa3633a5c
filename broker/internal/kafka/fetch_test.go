package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

func TestAFetchLeavesThePartitionsBeyondItsLimitToTheNext(t *testing.T) {
	n := openNode(t)
	for _, l := range n.catalog.Logs() {
		_, err := l.Append(record.Record{})
		require.NoError(t, err)
	}
	for first := range int64(2) {
		resp, ready := n.fetchNow(t.Context(), &kmsg.FetchRequest{MinBytes: 1 << 20, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{{
			Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: first}, {Partition: 1, PartitionMaxBytes: 1 << 20}},
		}}}, 1)
		// The second partition gets its turn once the first has been read to its end.
		require.Equal(t, first == 0, ready, "waiting adds nothing to a fetch that was cut short")
		require.Equal(t, first == 0, resp.Batches[0].Size() > 0)
		require.Equal(t, first == 1, resp.Batches[1].Size() > 0)
		require.EqualValues(t, 1, resp.Topics[0].Partitions[1].HighWatermark)
		require.NoError(t, resp.Close())
	}
}
