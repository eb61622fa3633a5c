package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func (n *node) topicID(name string) broker.ID {
	topic, err := n.Catalog().Topic(name)
	require.NoError(n.t, err)
	return topic.ID
}

func TestAFetchWithAnySessionIDAndEpochZeroOrMinusOneIsFull(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	s := n.dial()
	live := ask[*kmsg.FetchResponse](t, s, fetchRequest("t", 0, 0)).SessionID
	for _, id := range []int32{0, 12345, -1, live} {
		for _, epoch := range []int32{-1, 0} {
			req := fetchRequest("t", 0, 0, 0)
			req.SessionID, req.SessionEpoch = id, epoch
			resp := ask[*kmsg.FetchResponse](t, s, req)
			requireCode(t, nil, resp.ErrorCode)
			require.Len(t, resp.Topics[0].Partitions, 2)
			require.Equal(t, epoch == 0, resp.SessionID != 0, "epoch 0 opens a session")
		}
	}
	ended := ask[*kmsg.FetchResponse](t, s, &kmsg.FetchRequest{Version: 11, SessionID: live, SessionEpoch: 1})
	requireCode(t, kerr.FetchSessionIDNotFound, ended.ErrorCode)
}

func TestATopicThatIsMadeAgainIsAnotherToASessionWithIDs(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s, sessions := n.dial(), map[int16]int32{}
	for _, version := range []int16{12, 18} {
		req := fetchRequest("t", 0, 0)
		req.Version, req.Topics[0].TopicID = version, n.topicID("t")
		sessions[version] = ask[*kmsg.FetchResponse](t, s, req).SessionID
	}
	require.NoError(t, n.Catalog().Delete(n.ctx, "t"))
	n.create("t", 1, nil)
	one := batch(t, record.Encoding{}, "v")
	s.produce(t, produceRequest("t", 0, one))

	next := func(version int16) kmsg.FetchResponseTopicPartition {
		return s.fetch(t, &kmsg.FetchRequest{Version: version, SessionID: sessions[version], SessionEpoch: 1, MaxBytes: 1 << 20})[0]
	}
	require.Len(t, next(12).RecordBatches, len(one))
	requireCode(t, kerr.UnknownTopicID, next(18).ErrorCode)
}

func TestABatchForATopicsIDNeverReachesAnotherOfItsName(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s, req := n.dial(), produceRequest("", 0, batch(t, record.Encoding{}, "v"))
	req.Version, req.Topics[0].TopicID = 13, n.topicID("t")
	resp := ask[*kmsg.ProduceResponse](t, s, req)
	require.Equal(t, req.Topics[0].TopicID, resp.Topics[0].TopicID)
	require.Equal(t, []string{"v"}, n.stored("t", 0, log.ReadUncommitted))

	require.NoError(t, n.Catalog().Delete(n.ctx, "t"))
	n.create("t", 1, nil)
	requireCode(t, kerr.UnknownTopicID, s.produce(t, req).ErrorCode)
	require.Zero(t, n.log("t", 0).Offsets().LogEnd)
}

func TestAClientThatClaimsToBeAReplicaSeesNothingPastTheHighWatermark(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{Catalog: broker.Options{Tune: func(_ string, _ int32, o *log.Options) { o.Mode = log.Replicated }}})
	n.create("t", 1, nil)
	_, err := n.log("t", 0).Append(record.Record{})
	require.NoError(t, err)
	s := n.dial()
	for _, replica := range []int32{-2, 0, 2} {
		for _, version := range []int16{11, 18} {
			req := fetchRequest("t", 0, 0)
			req.Version, req.Topics[0].TopicID = version, n.topicID("t")
			req.ReplicaID, req.ReplicaState.ID = replica, replica
			p := s.fetch(t, req)[0]
			requireCode(t, nil, p.ErrorCode)
			require.Empty(t, p.RecordBatches)
		}
		listed := ask[*kmsg.ListOffsetsResponse](t, s, &kmsg.ListOffsetsRequest{Version: 11, ReplicaID: replica, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: log.Latest}},
		}}})
		require.Zero(t, listed.Topics[0].Partitions[0].Offset)
	}
}
