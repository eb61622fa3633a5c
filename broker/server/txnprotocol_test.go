package server_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A txnClient sends the requests of one epoch of transactional id x, by the second protocol.
type txnClient struct {
	socket
	t        *testing.T
	producer record.Producer
}

func (n *node) txnClient() txnClient {
	s := n.dial()
	resp := ask[*kmsg.InitProducerIDResponse](n.t, s, &kmsg.InitProducerIDRequest{
		Version: 5, TransactionalID: new("x"), TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1,
	})
	requireCode(n.t, nil, resp.ErrorCode)
	return txnClient{s, n.t, record.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}}
}

func (c txnClient) request(partition, sequence int32, value string) *kmsg.ProduceRequest {
	c.producer.Sequence = sequence
	req := produceRequest("t", partition, batch(c.t, record.Encoding{Producer: &c.producer, Transactional: true}, value))
	req.Version, req.TransactionID = 12, new("x")
	return req
}

func (c txnClient) write(want error, partition, sequence int32, value string) {
	c.t.Helper()
	requireCode(c.t, want, c.produce(c.t, c.request(partition, sequence, value)).ErrorCode)
}

func (c txnClient) commitOffset(want error, version int16, group string, offset int64) {
	c.t.Helper()
	requireCode(c.t, want, ask[*kmsg.TxnOffsetCommitResponse](c.t, c.socket, &kmsg.TxnOffsetCommitRequest{
		Version: version, TransactionalID: "x", ProducerID: c.producer.ID, ProducerEpoch: c.producer.Epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode)
}

// end returns the client of the next epoch.
func (c txnClient) end(want error, commit bool) txnClient {
	c.t.Helper()
	resp := ask[*kmsg.EndTxnResponse](c.t, c.socket, &kmsg.EndTxnRequest{
		Version: 5, TransactionalID: "x", ProducerID: c.producer.ID, ProducerEpoch: c.producer.Epoch, Commit: commit,
	})
	requireCode(c.t, want, resp.ErrorCode)
	c.producer = record.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
	return c
}

func (c txnClient) describe() kmsg.DescribeTransactionsResponseTransactionState {
	return ask[*kmsg.DescribeTransactionsResponse](c.t, c.socket, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"x"}}).TransactionStates[0]
}

func TestDelayedRequestsDoNotTouchTheNextTransaction(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	first := n.txnClient()
	first.write(nil, 0, 0, "first")
	second := first.end(nil, true)
	delayedWrites := func() {
		first.write(kerr.InvalidProducerEpoch, 0, 1, "late")
		first.write(kerr.InvalidProducerEpoch, 1, 0, "late")
		first.commitOffset(kerr.InvalidProducerEpoch, 5, "g", 9)
	}
	delayedWrites()
	require.Equal(t, second, first.end(nil, true))
	require.Equal(t, "CompleteCommit", first.describe().State)

	second.write(nil, 0, 0, "second")
	second.commitOffset(nil, 5, "g", 1)
	delayedWrites()
	first.end(kerr.ProducerFenced, true)
	first.end(kerr.ProducerFenced, false)
	require.Equal(t, []string{"first"}, n.stored("t", 0, log.ReadCommitted))

	second.end(nil, true)
	require.Equal(t, []string{"first", "second"}, n.stored("t", 0, log.ReadCommitted))
	require.Zero(t, n.log("t", 1).Offsets().LogEnd)
	require.Equal(t, 1, n.groupOffset(first.socket, "g"))
}

func TestAnAbortWithNothingOpenStopsAWriteThatIsOnItsWay(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	c := n.txnClient()
	c.end(kerr.InvalidTxnState, true)
	next := c.end(nil, false)
	c.write(kerr.InvalidProducerEpoch, 0, 0, "late")
	next.write(nil, 0, 0, "next")
}

func TestOneWriteAddsAllThePartitionsOfAProduceRequest(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 3, nil)
	c := n.txnClient()
	rows := func() int64 {
		l, err := log.Open(n.Catalog().InternalDir("transactions"), log.Options{ReadOnly: true})
		require.NoError(t, err)
		defer l.Close()
		return l.Offsets().LogEnd
	}
	before := rows()
	for sequence := range int32(2) {
		req := c.request(3, sequence, "v")
		for p := range int32(3) {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, c.request(p, sequence, "v").Topics[0].Partitions...)
		}
		answers := ask[*kmsg.ProduceResponse](t, c.socket, req).Topics[0].Partitions
		for i, want := range []error{kerr.UnknownTopicOrPartition, nil, nil, nil} {
			requireCode(t, want, answers[i].ErrorCode)
		}
		require.Equal(t, before+1, rows())
	}
	require.Equal(t, []int32{0, 1, 2}, c.describe().Topics[0].Partitions)
}

func TestAWriteThatWasNotAddedGetsTheErrorThatItsVersionKnows(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	c := n.txnClient()
	req := c.request(0, 0, "v")
	for version, want := range map[int16]error{10: kerr.InvalidTxnState, 11: kerr.TransactionAbortable} {
		req.Version = version
		requireCode(t, want, c.produce(t, req).ErrorCode)
	}
	req.Version, req.TransactionID = 12, nil
	requireCode(t, kerr.TransactionalIDAuthorizationFailed, c.produce(t, req).ErrorCode)
	c.commitOffset(kerr.InvalidTxnState, 3, "g", 1)
	c.commitOffset(kerr.TransactionAbortable, 4, "g", 1)
	c.commitOffset(kerr.InvalidGroupID, 5, "\xff", 1)
	require.Equal(t, "Empty", c.describe().State)
}

func TestATransactionOfTheSecondProtocolBeginsWithSequenceZero(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	n.produce(n.client(), "t", 0, "another's")
	c := n.txnClient()
	c.write(kerr.OutOfOrderSequenceNumber, 0, 1, "second")
	c.write(nil, 0, 0, "first")
	c.write(nil, 0, 1, "second")
}

func TestAStrayBatchAtALaterEpochDoesNotStopATransactionFromEnding(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	c := n.txnClient()
	stray := batch(t, record.Encoding{Producer: &record.Producer{ID: c.producer.ID, Epoch: 9}}, "stray")
	requireCode(t, nil, c.produce(t, produceRequest("t", 1, stray)).ErrorCode)
	c.write(nil, 0, 0, "v")
	c.write(kerr.InvalidProducerEpoch, 1, 0, "v")
	c.end(nil, false)
	require.EqualValues(t, 2, n.log("t", 0).Offsets().LastStable)
}

func TestClientsOfBothProtocolsTakeTurnsOnAnID(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	watcher := txnClient{socket: n.dial(), t: t}
	for _, turn := range []struct {
		versions *kversion.Versions
		raise    int16
	}{{kversion.Stable(), 1}, {kversion.V2_4_0(), 0}, {kversion.Stable(), 1}, {kversion.V3_9_0(), 0}} {
		c := n.client(kgo.TransactionalID("x"), kgo.MaxVersions(turn.versions))
		// franz-go learns of the second protocol with its first answer from the broker.
		require.NoError(t, c.Ping(n.ctx))
		for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
			n.begin(c, "v")
			epoch := watcher.describe().ProducerEpoch
			require.NoError(t, c.EndTransaction(n.ctx, end))
			require.Equal(t, epoch+turn.raise, watcher.describe().ProducerEpoch)
		}
		n.begin(c, "left open")
	}
	n.txnClient()
	require.Equal(t, []string{"v", "v", "v", "v", "v", "v", "v", "v"}, n.stored("t", 1, log.ReadCommitted))
}

func TestInitProducerIDTakesAnIDAndAnEpochOrNeither(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	c := n.txnClient()
	init := func(id int64, epoch int16) *kmsg.InitProducerIDResponse {
		return ask[*kmsg.InitProducerIDResponse](t, c.socket, &kmsg.InitProducerIDRequest{
			Version: 5, TransactionalID: new("x"), TransactionTimeoutMillis: 1000, ProducerID: id, ProducerEpoch: epoch,
		})
	}
	requireCode(t, kerr.InvalidRequest, init(c.producer.ID, -1).ErrorCode)
	requireCode(t, kerr.InvalidRequest, init(-1, 0).ErrorCode)
	for range 2 {
		require.Equal(t, c.producer.Epoch+1, init(c.producer.ID, c.producer.Epoch).ProducerEpoch)
	}
}

func TestTransactionsAreListedAndDescribed(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	c := n.txnClient()
	require.EqualValues(t, -1, c.describe().StartTimestamp)
	before := time.Now().UnixMilli()
	c.write(nil, 1, 0, "v")
	ask[*kmsg.InitProducerIDResponse](t, c.socket, &kmsg.InitProducerIDRequest{TransactionalID: new("xy"), TransactionTimeoutMillis: 1000})

	open := c.describe()
	require.GreaterOrEqual(t, open.StartTimestamp, before)
	require.Equal(t, kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: "x", State: "Ongoing", TimeoutMillis: 600_000, StartTimestamp: open.StartTimestamp, ProducerID: c.producer.ID,
		Topics: []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: "t", Partitions: []int32{1}}},
	}, open)
	unknown := ask[*kmsg.DescribeTransactionsResponse](t, c.socket, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"z"}})
	requireCode(t, kerr.TransactionalIDNotFound, unknown.TransactionStates[0].ErrorCode)

	for i, row := range []struct {
		req     kmsg.ListTransactionsRequest
		ids     []string
		unknown []string
		err     error
	}{
		{ids: []string{"x", "xy"}},
		{req: kmsg.ListTransactionsRequest{StateFilters: []string{"Ongoing", "Dead", "Open"}}, ids: []string{"x"}, unknown: []string{"Open"}},
		{req: kmsg.ListTransactionsRequest{ProducerIDFilters: []int64{c.producer.ID}}, ids: []string{"x"}},
		{req: kmsg.ListTransactionsRequest{Version: 1, DurationFilterMillis: 3_600_000}, ids: []string{"xy"}},
		{req: kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new("x")}, ids: []string{"x"}},
		{req: kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new("x|xy")}, ids: []string{"x", "xy"}},
		{req: kmsg.ListTransactionsRequest{Version: 2, TransactionalIDPattern: new("(")}, err: kerr.InvalidRegularExpression},
		{req: kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new("x.{1,1000}")}, ids: []string{"xy"}},
		{req: kmsg.ListTransactionsRequest{Version: 2, TransactionalIDPattern: new("(.?.?.?.?.?){1000}")}, err: kerr.InvalidRegularExpression},
	} {
		resp := ask[*kmsg.ListTransactionsResponse](t, c.socket, &row.req)
		requireCode(t, row.err, resp.ErrorCode)
		var ids []string
		for _, state := range resp.TransactionStates {
			ids = append(ids, state.TransactionalID)
		}
		require.Equal(t, row.ids, ids, "case %d", i)
		require.ElementsMatch(t, row.unknown, resp.UnknownStateFilters, "case %d", i)
	}

	c.end(nil, true)
	n.restart()
	c.socket = n.dial()
	require.Equal(t, open.StartTimestamp, c.describe().StartTimestamp)
}
