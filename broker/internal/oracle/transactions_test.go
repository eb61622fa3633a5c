//go:build kafka

package oracle

import (
	"flag"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

var exhaustEpochs = flag.Bool("epochs", false, "use up the epochs of a producer id, with a sync for each")

// A transactor is a transactional id at one epoch, with a topic of two partitions. Its
// methods leave it as it is, so a copy can stand for a stale or mistaken producer.
type transactor struct {
	s        *session
	id       string
	topic    testTopic
	producer int64
	epoch    int16
}

func newTransactor(s *session) transactor {
	return transactor{s: s, id: s.name("x"), topic: s.createTopic("t", 2)}.successor()
}

func isSettled(code int16) bool {
	return code != kerr.ConcurrentTransactions.Code && !kerr.IsRetriable(kerr.ErrorForCode(code))
}

func (x transactor) initRequest(v int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: v, TransactionalID: &x.id, TransactionTimeoutMillis: 60_000, ProducerID: x.producer, ProducerEpoch: x.epoch}
}

// successor returns a new producer that has taken the id over.
func (x transactor) successor() transactor {
	resp := await(x.s, x.as(-1, -1).initRequest(4), func(r *kmsg.InitProducerIDResponse) bool { return isSettled(r.ErrorCode) })
	require.Zero(x.s, resp.ErrorCode)
	return x.as(resp.ProducerID, resp.ProducerEpoch)
}

func (x transactor) as(producer int64, epoch int16) transactor {
	x.producer, x.epoch = producer, epoch
	return x
}

func (x transactor) named(id string) transactor {
	x.id = id
	return x
}

// impostors calls try with each producer that is not the id's present one, whose epoch must be above 0.
func (x transactor) impostors(try func(label string, other transactor)) {
	try("an earlier epoch", x.as(x.producer, x.epoch-1))
	try("a later epoch", x.as(x.producer, x.epoch+1))
	try("another producer id", x.as(1<<40, x.epoch))
	try("an unknown transactional id", x.named(x.s.name("unknown")))
	try("an empty transactional id", x.named(""))
}

func (x transactor) describeRequest() *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.id}}
}

// describe first waits for the markers, which Kafka writes after it has answered.
func (x transactor) describe(label string) {
	await(x.s, x.describeRequest(), func(r *kmsg.DescribeTransactionsResponse) bool {
		return !strings.HasPrefix(r.TransactionStates[0].State, "Prepare")
	})
	ask(x.s, label, x.describeRequest())
}

func (x transactor) addRequest(v int16, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: v, TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: x.topic.name, Partitions: partitions}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: x.topic.name, Partitions: partitions}},
		}},
	}
}

func (x transactor) open(partitions ...int32) {
	require.Zero(x.s, do(x.s, x.addRequest(3, partitions...)).Topics[0].Partitions[0].ErrorCode)
}

// end returns the producer of the next transaction.
func (x transactor) end(label string, v int16, commit bool) transactor {
	resp := ask(x.s, label, &kmsg.EndTxnRequest{Version: v, TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch, Commit: commit})
	x.describe("after " + label)
	if v < 5 || resp.ErrorCode != 0 {
		return x
	}
	return x.as(resp.ProducerID, resp.ProducerEpoch)
}

func (x transactor) produceRequest(v int16, sequence int32, partitions ...int32) *kmsg.ProduceRequest {
	enc := record.Encoding{Producer: &record.Producer{ID: x.producer, Epoch: x.epoch, Sequence: sequence}, Transactional: true, Now: began.UnixMilli()}
	b, err := record.AppendBatch(nil, enc, record.Record{Value: []byte("v")})
	require.NoError(x.s, err)
	topic := kmsg.ProduceRequestTopic{Topic: x.topic.name, TopicID: x.topic.id}
	for _, p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: b})
	}
	return &kmsg.ProduceRequest{Version: v, TransactionID: &x.id, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic}}
}

// read compares what the partitions hold, markers included, and what they know of the producer.
func (x transactor) read(label string) {
	topic := kmsg.FetchRequestTopic{Topic: x.topic.name}
	for p := range int32(2) {
		topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20})
	}
	ask(x.s, label, &kmsg.FetchRequest{Version: 11, ReplicaID: -1, MaxBytes: 1 << 20, IsolationLevel: 1, SessionEpoch: -1, Topics: []kmsg.FetchRequestTopic{topic}})
	ask(x.s, label, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: x.topic.name, Partitions: []int32{0, 1}}}})
}

func (x transactor) addGroupRequest(v int16, group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{Version: v, TransactionalID: x.id, ProducerID: x.producer, ProducerEpoch: x.epoch, Group: group}
}

func (x transactor) commitRequest(v int16, group string, offset int64, partitions ...int32) *kmsg.TxnOffsetCommitRequest {
	topic := kmsg.TxnOffsetCommitRequestTopic{Topic: x.topic.name}
	for _, p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: -1})
	}
	return &kmsg.TxnOffsetCommitRequest{
		Version: v, TransactionalID: x.id, Group: group, ProducerID: x.producer, ProducerEpoch: x.epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{topic},
	}
}

// endVersion returns the version of EndTxn that goes with a request of one protocol or the other.
func endVersion(isSecondProtocol bool) int16 {
	if isSecondProtocol {
		return 5
	}
	return 4
}

func TestInitProducerID(t *testing.T) {
	compareVersions(t, kmsg.InitProducerID, func(s *session, v int16) {
		x := newTransactor(s)
		fresh := x.as(-1, -1)
		init := func(label string, req *kmsg.InitProducerIDRequest) {
			if resp := ask(s, label, req); resp.ErrorCode == 0 && req.TransactionalID != nil && *req.TransactionalID == x.id {
				x = x.as(resp.ProducerID, resp.ProducerEpoch)
			}
		}
		init("no transactional id", &kmsg.InitProducerIDRequest{Version: v, ProducerID: -1, ProducerEpoch: -1, TransactionTimeoutMillis: -1})
		init("an idempotent producer that recovers", &kmsg.InitProducerIDRequest{Version: v, ProducerID: 1 << 40, ProducerEpoch: 3})
		init("an empty transactional id", fresh.named("").initRequest(v))
		init("a transactional id over 1024 bytes", fresh.named(x.id+strings.Repeat("x", 1024)).initRequest(v))
		for _, timeout := range []int32{-1, 0, 1, 900_000, 900_001} {
			req := fresh.initRequest(v)
			req.TransactionTimeoutMillis = timeout
			init("a timeout", req)
		}
		init("a successor", fresh.initRequest(v))
		init("only a producer id", x.as(x.producer, -1).initRequest(v))
		init("only an epoch", x.as(-1, x.epoch).initRequest(v))
		x.impostors(func(label string, other transactor) { init(label, other.initRequest(v)) })
		init("an unknown transactional id, retried", x.named(s.name("unknown")).initRequest(v))
		was := x
		init("a recovery", was.initRequest(v))
		init("a retry", was.initRequest(v))
		x.open(0)
		x.end("a commit", 4, true)
		init("a retry after a transaction", was.initRequest(v))
		init("a second recovery", x.initRequest(v))
		init("a retry that is too late", was.initRequest(v))
		x.describe("after InitProducerId")

		for _, isSuccessor := range []bool{false, true} {
			x.open(0)
			req := x.initRequest(v)
			if isSuccessor {
				req = fresh.initRequest(v)
			}
			ask(s, "a transaction is open", req)
			resp := await(s, req, func(r *kmsg.InitProducerIDResponse) bool { return isSettled(r.ErrorCode) })
			require.Zero(s, resp.ErrorCode)
			x = x.as(resp.ProducerID, resp.ProducerEpoch)
			if !isSuccessor && v >= 3 {
				x.describe("after a recovery that aborts")
			}
			// A successor that asks twice is two successors to Strake.
			x = transactor{s: s, id: s.name("y"), topic: x.topic}.successor()
			fresh = x.as(-1, -1)
		}
	})
}

func TestAStaleProducerAsksForANewEpoch(t *testing.T) {
	compare(t, func(s *session) {
		stale := newTransactor(s)
		x := stale.successor()
		x.open(0)
		resp := await(s, stale.initRequest(5), func(r *kmsg.InitProducerIDResponse) bool { return isSettled(r.ErrorCode) })
		require.Equal(s, kerr.ProducerFenced.Code, resp.ErrorCode)
		x.describe("after a fenced producer's InitProducerId")
	})
}

func TestAddPartitionsToTxn(t *testing.T) {
	compareVersions(t, kmsg.AddPartitionsToTxn, func(s *session, v int16) {
		x := newTransactor(s).successor()
		verify := func(label string, x transactor, partitions ...int32) {
			if req := x.addRequest(v, partitions...); v >= 4 {
				req.Transactions[0].VerifyOnly = true
				ask(s, "verifying "+label, req)
			}
		}
		x.impostors(func(label string, other transactor) {
			ask(s, label, other.addRequest(v, 0))
			verify(label, other, 0)
		})
		ask(s, "an unknown partition", x.addRequest(v, 0, 0, 2, 2, -1))
		verify("an unknown partition", x, 0, 2)
		lost := x
		lost.topic.name = s.name("unknown")
		ask(s, "an unknown topic", lost.addRequest(v, 0))
		verify("with nothing open", x, 0)
		x.describe("after refusals")
		ask(s, "no partitions", x.addRequest(v))
		x.describe("after no partitions")
		ask(s, "a partition twice", x.addRequest(v, 0, 0))
		verify("one of two", x, 0, 1, 1)
		verify("no partitions", x)
		ask(s, "one old and one new", x.addRequest(v, 1, 0))
		x.describe("two partitions")
	})
}

func TestAddOffsetsToTxn(t *testing.T) {
	compareVersions(t, kmsg.AddOffsetsToTxn, func(s *session, v int16) {
		x := newTransactor(s).successor()
		x.impostors(func(label string, other transactor) { ask(s, label, other.addGroupRequest(v, s.name("g"))) })
		for range 2 {
			ask(s, "a group", x.addGroupRequest(v, s.name("g")))
		}
		x.describe("a transaction with offsets")
		ask(s, "an empty group id", x.addGroupRequest(v, ""))
		x.end("a commit", 4, true)
	})
}

func TestEndTxn(t *testing.T) {
	compareVersions(t, kmsg.EndTxn, func(s *session, v int16) {
		x := newTransactor(s).successor()
		impostors := func() {
			x.impostors(func(label string, other transactor) {
				other.end(label, v, true)
				other.end(label, v, false)
			})
		}
		impostors()
		x.end("a commit with nothing open", v, true)
		x = x.end("an abort with nothing open", v, false)
		for _, commit := range []bool{true, false} {
			x.open(0, 1)
			do(s, x.produceRequest(11, 0, 0))
			impostors()
			next := x.end("an ending", v, commit)
			x.end("a retry", v, commit)
			x.end("a retry with the other outcome", v, !commit)
			next.end("a commit after an ending", v, true)
			x = next.end("an abort after an ending", v, false).successor()
		}
		x.read("after endings")
	})
}

func TestBothProtocolsOnOneTransactionalID(t *testing.T) {
	compare(t, func(s *session) {
		x := newTransactor(s)
		ask(s, "the second protocol", x.produceRequest(12, 0, 0))
		next := x.end("the second protocol", 5, true)
		x.end("a retry by the first protocol", 4, true)
		ask(s, "a recovery after an ending", x.initRequest(5))
		next.open(0)
		ask(s, "the first protocol", next.produceRequest(11, 0, 0))
		next.end("the first protocol", 4, false)
		ask(s, "the second protocol in the same epoch", next.produceRequest(12, 1, 0))
		last := next.end("the second protocol", 5, true)

		rival := last.successor()
		rival.open(1)
		rival.end("a rival's commit", 4, true)
		rival.read("both protocols")
		last.end("a fenced producer's ending after its rival's", 5, true)
	})
}

func TestTheLastEpoch(t *testing.T) {
	if !*exhaustEpochs {
		t.Skip("needs -epochs")
	}
	compare(t, func(s *session) {
		x := newTransactor(s)
		for x.epoch < math.MaxInt16-1 {
			x = x.successor()
		}
		ask(s, "the last epoch", x.produceRequest(12, 0, 0))
		next := x.end("the last epoch", 5, true)
		x.end("a retry at the last epoch", 5, true)
		x.end("a retry with the other outcome", 5, false)
		ask(s, "a delayed batch", x.produceRequest(12, 1, 0))
		ask(s, "the old id", x.addRequest(3, 0))
		ask(s, "the new id", next.produceRequest(12, 0, 0))
		x.end("a delayed ending", 5, true)
		next.end("the new id", 5, true)
		x.read("two producer ids")
	})
}

func TestATransactionThatTimesOut(t *testing.T) {
	compare(t, func(s *session) {
		x := newTransactor(s)
		req := x.initRequest(5)
		req.TransactionTimeoutMillis = 1
		x.epoch = do(s, req).ProducerEpoch
		x.open(0)
		await(s, x.describeRequest(), func(r *kmsg.DescribeTransactionsResponse) bool {
			return r.TransactionStates[0].State == "CompleteAbort"
		})
		ask(s, "after a timeout", x.addRequest(3, 0))
		ask(s, "after a timeout", x.produceRequest(12, 0, 0))
		ask(s, "after a timeout", x.produceRequest(11, 0, 1))
		for _, v := range []int16{4, 5} {
			x.end("a commit after a timeout", v, true)
			x.end("an abort after a timeout", v, false)
		}
		ask(s, "after a timeout", x.initRequest(5))
	})
}

func TestProduceInATransaction(t *testing.T) {
	compareVersions(t, kmsg.Produce, func(s *session, v int16) {
		if v < 3 {
			return
		}
		x := newTransactor(s).successor()
		anonymous := x.produceRequest(v, 0, 0)
		anonymous.TransactionID = nil
		ask(s, "a transaction's batch without its transactional id", anonymous)
		x.impostors(func(label string, other transactor) { ask(s, label, other.produceRequest(v, 0, 0)) })
		two := x.produceRequest(v, 0, 0)
		two.Topics[0].Partitions = append(two.Topics[0].Partitions, x.as(x.producer, 0).produceRequest(v, 0, 1).Topics[0].Partitions...)
		ask(s, "two producers", two)
		x.describe("after refusals")

		ask(s, "a partition that was not added", x.produceRequest(v, 0, 1))
		x.open(0)
		ask(s, "an added and an unknown partition", x.produceRequest(v, 0, 0, 2))
		ask(s, "the next batch, and one that may not be added", x.produceRequest(v, 1, 0, 1))
		ask(s, "a gap in a transaction", x.produceRequest(v, 5, 0))
		x.describe("after batches")
		x.read("an open transaction")
		ask(s, "a wrong transactional id after the first batch", x.named(s.name("unknown")).produceRequest(v, 1, 0))

		next := x.end("a commit", endVersion(v >= 12), true)
		ask(s, "a delayed batch", x.produceRequest(v, 2, 0))
		x.describe("after a delayed batch")
		next.open(0)
		ask(s, "sequence 2 in the next transaction", next.produceRequest(v, 2, 0))
		if v >= 12 {
			ask(s, "sequence 0 in the next transaction", next.produceRequest(v, 0, 0))
		}
		next.end("an abort", endVersion(v >= 12), false)
		x.read("two transactions")

		ask(s, "a retry after the end", x.produceRequest(v, 2, 0))

		stranger := x.named(s.name("y")).successor()
		stranger.open(0)
		ask(s, "a transaction that begins with sequence 1", stranger.produceRequest(v, 1, 0))

		if v < 12 {
			early := x.named(s.name("z")).successor()
			do(s, early.produceRequest(v, 0, 0))
			early.open(0)
			ask(s, "sequence 1 after sequence 0 was refused as not added", early.produceRequest(v, 1, 0))
		}
	})
}

func TestTxnOffsetCommit(t *testing.T) {
	compareVersions(t, kmsg.TxnOffsetCommit, func(s *session, v int16) {
		x, group := newTransactor(s).successor(), s.name("g")
		fetch := func(label string) {
			for _, stable := range []bool{false, true} {
				ask(s, label, &kmsg.OffsetFetchRequest{
					Version: 7, Group: group, RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: x.topic.name, Partitions: []int32{0, 1}}},
				})
			}
		}
		x.impostors(func(label string, other transactor) { ask(s, label, other.commitRequest(v, group, 1, 0)) })
		ask(s, "only an unknown partition", x.commitRequest(v, group, 1, 2))
		ask(s, "no partitions", x.commitRequest(v, group, 1))
		ask(s, "an empty group id", x.commitRequest(v, "", 1, 0))
		x.describe("after refusals")
		ask(s, "a group that was not added", x.commitRequest(v, group, 1, 0))

		for offset, commit := range []bool{true, false} {
			if v < 5 {
				do(s, x.addGroupRequest(3, group))
			}
			ask(s, "a known and an unknown partition", x.commitRequest(v, group, int64(offset), 0, 2))
			large := x.commitRequest(v, group, 7, 1)
			large.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", 4097))
			ask(s, "too much metadata", large)
			for _, generation := range []int32{-1, 3} {
				stranger := x.commitRequest(v, group, int64(offset), 0)
				stranger.MemberID, stranger.Generation = "stranger", generation
				ask(s, "an unknown member", stranger)
			}
			fetch("offsets in an open transaction")
			next := x.end("an ending", endVersion(v >= 5), commit)
			ask(s, "a delayed commit", x.commitRequest(v, group, 9, 0))
			fetch("offsets after a transaction")
			x = next
		}
	})
}

func TestListTransactions(t *testing.T) {
	compareVersions(t, kmsg.ListTransactions, func(s *session, v int16) {
		open := newTransactor(s)
		open.open(0)
		open.named(s.name("xy")).successor()
		done := open.named(s.name("z")).successor()
		done.open(1)
		done.end("a commit", 5, true)
		list := func(label string, change func(*kmsg.ListTransactionsRequest)) {
			req := &kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: -1}
			change(req)
			resp := ask(s, label, req)
			resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates, func(state kmsg.ListTransactionsResponseTransactionState) bool {
				return !strings.HasPrefix(state.TransactionalID, s.name(""))
			})
		}
		for _, states := range [][]string{nil, {"Ongoing"}, {"Empty", "CompleteCommit", "Dead", "PrepareEpochFence"}, {"ongoing", "ongoing", ""}} {
			list("states", func(r *kmsg.ListTransactionsRequest) { r.StateFilters = states })
		}
		for _, ids := range [][]int64{{open.producer, done.producer}, {-1}} {
			list("producer ids", func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = ids })
		}
		for _, duration := range []int64{-2, 3_600_000, 1 << 62} {
			list("a duration", func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = duration })
		}
		for _, pattern := range []string{"", "x", ".*-x", ".*-(x|xy)", "(?i).*Z", "(", `(a)\1`} {
			list("a pattern", func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = &pattern })
		}
	})
}

func TestDescribeTransactions(t *testing.T) {
	compareVersions(t, kmsg.DescribeTransactions, func(s *session, v int16) {
		x := newTransactor(s)
		x.open(1, 0)
		ask(s, "no ids", &kmsg.DescribeTransactionsRequest{Version: v})
		ask(s, "known, unknown and empty ids", &kmsg.DescribeTransactionsRequest{Version: v, TransactionalIDs: []string{x.id, s.name("unknown"), ""}})
		ask(s, "an id twice", &kmsg.DescribeTransactionsRequest{Version: v, TransactionalIDs: []string{x.id, x.id}})
	})
}
