package server_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// begin opens a transaction with the value in both partitions of topic t.
func (n *node) begin(c *kgo.Client, value string) {
	require.NoError(n.t, c.BeginTransaction())
	n.produce(c, "t", 0, value)
	n.produce(c, "t", 1, value)
}

func TestReadCommittedSeesOnlyCommitsEvenAcrossARestart(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	producer := n.client(kgo.TransactionalID("x"))
	n.begin(producer, "aborted")
	require.NoError(t, producer.EndTransaction(n.ctx, kgo.TryAbort))
	n.begin(producer, "committed")

	n.restart()
	described, err := n.admin().DescribeProducers(n.ctx, map[string]map[int32]struct{}{"t": {0: {}}})
	require.NoError(t, err)
	require.EqualValues(t, 2, described.SortedProducers()[0].CurrentTxnStartOffset)
	consumer := n.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(t, producer.EndTransaction(n.ctx, kgo.TryCommit))

	require.Equal(t, []string{"committed", "committed"}, n.poll(consumer, 2))
	require.ElementsMatch(t, []string{"aborted", "aborted", "committed", "committed"}, n.poll(n.client(kgo.ConsumeTopics("t")), 4))
}

func TestASuccessorFencesAProducerAndAbortsItsTransaction(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	zombie, successor := n.client(kgo.TransactionalID("x")), n.client(kgo.TransactionalID("x"))
	n.begin(zombie, "zombie")
	n.begin(successor, "successor")
	require.ErrorIs(t, zombie.EndTransaction(n.ctx, kgo.TryCommit), kerr.ProducerFenced)
	require.NoError(t, successor.EndTransaction(n.ctx, kgo.TryCommit))
	for p := range int32(2) {
		require.Equal(t, []string{"successor"}, n.stored("t", p, log.ReadCommitted))
	}
}

func TestATransactionThatTimesOutIsAborted(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s := n.dial()
	p := ask[*kmsg.InitProducerIDResponse](t, s, &kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 1})
	add := func(partitions ...int32) []kmsg.AddPartitionsToTxnResponseTopicPartition {
		return ask[*kmsg.AddPartitionsToTxnResponse](t, s, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: "x", ProducerID: p.ProducerID, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: partitions}},
		}).Topics[0].Partitions
	}
	refused := add(0, 1)
	requireCode(t, kerr.OperationNotAttempted, refused[0].ErrorCode)
	requireCode(t, kerr.UnknownTopicOrPartition, refused[1].ErrorCode)
	requireCode(t, nil, add(0)[0].ErrorCode)

	eventually(t, func() bool { return n.log("t", 0).Offsets().LastStable == 1 }, "the marker is written")
	late := batch(t, record.Encoding{Producer: &record.Producer{ID: p.ProducerID}, Transactional: true}, "late")
	requireCode(t, kerr.InvalidProducerEpoch, s.produce(t, produceRequest("t", 0, late)).ErrorCode)
}

func TestDeletingATopicDoesNotStopATransactionFromEnding(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	n.create("doomed", 1, nil)
	producer := n.client(kgo.TransactionalID("x"))
	n.begin(producer, "v")
	n.produce(producer, "doomed", 0, "v")
	_, err := n.admin().DeleteTopic(n.ctx, "doomed")
	require.NoError(t, err)
	require.NoError(t, producer.EndTransaction(n.ctx, kgo.TryCommit))
	require.Equal(t, []string{"v"}, n.stored("t", 0, log.ReadCommitted))
}

func TestOffsetsCommitAndAbortWithTheirTransaction(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("in", 1, nil)
	n.create("out", 1, nil)
	n.produce(n.client(), "in", 0, "v")
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(n.Addr()), kgo.TransactionalID("x"),
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("in"), kgo.FetchMaxWait(20*time.Millisecond))
	require.NoError(t, err)
	defer session.Close()
	copyRecord := func(end kgo.TransactionEndTry) {
		values := n.poll(session.Client(), 1)
		require.NoError(t, session.Begin())
		n.produce(session.Client(), "out", 0, values...)
		committed, err := session.End(n.ctx, end)
		require.NoError(t, err)
		require.EqualValues(t, end, committed)
	}
	copyRecord(kgo.TryAbort)
	require.Empty(t, n.committed())
	copyRecord(kgo.TryCommit)
	require.EqualValues(t, 1, n.committed()[0].At)
	require.Equal(t, []string{"v"}, n.stored("out", 0, log.ReadCommitted))
}

func TestOffsetsInAnOpenTransactionAreUnstableAcrossARestart(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s := n.dial()
	id := ask[*kmsg.InitProducerIDResponse](t, s, &kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 600_000}).ProducerID
	commit := func(offset int64) int16 {
		return ask[*kmsg.TxnOffsetCommitResponse](t, s, &kmsg.TxnOffsetCommitRequest{
			TransactionalID: "x", ProducerID: id, Group: "g",
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
		}).Topics[0].Partitions[0].ErrorCode
	}
	fetch := func(stable bool) kmsg.OffsetFetchResponseTopicPartition {
		return ask[*kmsg.OffsetFetchResponse](t, s, &kmsg.OffsetFetchRequest{
			Version: 7, Group: "g", RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
		}).Topics[0].Partitions[0]
	}
	requireCode(t, kerr.InvalidTxnState, commit(1))

	for _, c := range []struct {
		offset int64
		commit bool
		before int64
	}{{5, true, -1}, {9, false, 5}} {
		requireCode(t, nil, ask[*kmsg.AddOffsetsToTxnResponse](t, s, &kmsg.AddOffsetsToTxnRequest{TransactionalID: "x", ProducerID: id, Group: "g"}).ErrorCode)
		requireCode(t, nil, commit(c.offset))
		n.restart()
		s = n.dial()
		requireCode(t, kerr.UnstableOffsetCommit, fetch(true).ErrorCode)
		require.Equal(t, c.before, fetch(false).Offset)
		requireCode(t, nil, ask[*kmsg.EndTxnResponse](t, s, &kmsg.EndTxnRequest{TransactionalID: "x", ProducerID: id, Commit: c.commit}).ErrorCode)
		require.EqualValues(t, 5, fetch(true).Offset)
	}
}

func TestATransactionsBatchIsDurableOnceAcknowledgedWhateverTheSyncPolicy(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{Catalog: broker.Options{Log: log.Options{Sync: log.SyncNever}}})
	n.create("t", 2, nil)
	n.begin(n.client(kgo.TransactionalID("x")), "v")
	for p := range int32(2) {
		require.EqualValues(t, 1, n.log("t", p).Offsets().Durable)
	}
}

func TestATransactionEndsInTheSmallestSegments(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, map[string]string{"segment.bytes": "70"})
	producer := n.client(kgo.TransactionalID("x"))
	n.begin(producer, "v")
	require.NoError(t, producer.EndTransaction(n.ctx, kgo.TryCommit))
	require.Equal(t, []string{"v"}, n.stored("t", 0, log.ReadCommitted))
}
