package kafka

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestPendingBatchesAreNotKeptDecompressed(t *testing.T) {
	const batches, plainBytes = 16, 2 << 20
	n := openNode(t)
	l, err := n.catalog.Log("t", 0)
	require.NoError(t, err)
	opts := l.Options()
	opts.Sync = log.SyncAlways
	require.NoError(t, l.Reconfigure(opts))
	b, err := record.AppendBatch(nil, record.Encoding{Codec: record.Zstd}, record.Record{Value: make([]byte, plainBytes)})
	require.NoError(t, err)

	before := liveBytes()
	var submissions []submission
	for range batches {
		submissions = append(submissions, n.submit(&kmsg.ProduceRequest{Version: 8}, lead.Named("t"), kmsg.ProduceRequestTopicPartition{Records: b}, admission{}, nil))
	}
	held := liveBytes() - before
	settle(t.Context(), submissions)
	require.EqualValues(t, batches, l.Offsets().LogEnd)
	require.Less(t, held, int64(batches*plainBytes/4))
}

func TestEveryBatchOfALongRequestGetsItsOwnAnswer(t *testing.T) {
	b, err := record.AppendBatch(nil, record.Encoding{}, record.Record{})
	require.NoError(t, err)
	// Partition 7 does not exist.
	three := []kmsg.ProduceRequestTopicPartition{{Records: b}, {Partition: 7, Records: b}, {Partition: 1, Records: b}}
	resp, err := openNode(t).produce(t.Context(), &kmsg.ProduceRequest{Version: 8, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "t", Partitions: slices.Repeat(three, maxPending-1)},
	}})
	require.NoError(t, err)
	answers := resp.(*kmsg.ProduceResponse).Topics[0].Partitions
	require.Len(t, answers, 3*(maxPending-1))
	for i, p := range answers {
		require.EqualValues(t, []int{i / 3, -1, i / 3}[i%3], p.BaseOffset, "batch %d", i)
	}
}
