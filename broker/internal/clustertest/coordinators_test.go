package clustertest

import (
	"fmt"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
)

func (c *cluster) commitPlain(client *kgo.Client, group, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	eventually(c.t, "a commit", func() bool { return kadm.NewClient(client).CommitAllOffsets(soon(c.t), group, offsets) == nil })
}

// committedOffset returns -1 if there is none in the topic's first partition.
func (c *cluster) committedOffset(client *kgo.Client, group, topic string) int64 {
	var fetched kadm.OffsetResponses
	require.NoError(c.t, c.persist(func() (err error) {
		fetched, err = kadm.NewClient(client).FetchOffsets(soon(c.t), group)
		if err != nil {
			client.ForceMetadataRefresh() // For this request it would keep dialing a coordinator that has stopped.
		}
		return err
	}))
	if found, ok := fetched.Lookup(topic, 0); ok {
		return found.At
	}
	return -1
}

// coordinatorOf waits for there to be one that runs.
func (c *cluster) coordinatorOf(client *kgo.Client) (coordinator *node) {
	eventually(c.t, "a coordinator", func() bool {
		resp, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: "any"}).RequestWith(soon(c.t), client)
		if err != nil || resp.ErrorCode != 0 {
			return false
		}
		coordinator = c.nodes[resp.NodeID]
		return coordinator.Server != nil
	})
	return coordinator
}

// awaitCoordinatorsGrown returns once a new cluster's coordinator has others to take over from it.
func (c *cluster) awaitCoordinatorsGrown(client *kgo.Client, topic string) {
	for offset := range int64(2) {
		c.commitPlain(client, "growth", topic, offset)
		c.awaitEqual(filepath.Join(layout.InternalDir, "offsets"))
	}
	c.createOn("growth", []int32{1}) // By then the controller has had the leader's proposal.
}

// failOver halts a node until another has taken its place, and returns once it is back.
func (c *cluster) failOver(find func() *node) {
	c.t.Helper()
	n := find()
	n.halt()
	require.NotEqual(c.t, n.id, find().id)
	n.start()
	n.awaitReady()
}

// A rawTxn sends the requests of a transactional id one by one, and repeats each as a client would.
type rawTxn struct {
	*cluster
	client *kgo.Client
	id     string
	// isSecond says that it follows the second protocol.
	isSecond  bool
	producer  record.Producer
	sequences map[string]int32
}

func (c *cluster) newRawTxn(id string, isSecond bool, timeout time.Duration) *rawTxn {
	versions := kversion.Stable()
	if !isSecond {
		versions = kversion.V3_6_0()
	}
	x := &rawTxn{cluster: c, client: c.client(kgo.MaxVersions(versions)), id: id, isSecond: isSecond, sequences: map[string]int32{}}
	req := &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: int32(timeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1}
	require.NoError(c.t, x.ask(req, func(resp kmsg.Response) int16 {
		r := resp.(*kmsg.InitProducerIDResponse)
		x.producer = record.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch}
		return r.ErrorCode
	}))
	return x
}

// persist returns the first answer that a client would not retry.
func (c *cluster) persist(attempt func() error) (err error) {
	c.t.Helper()
	for ctx := soon(c.t); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		err = attempt()
		if code, isAnswer := err.(*kerr.Error); err == nil || isAnswer && !code.Retriable { //nolint:errorlint // Answers are bare.
			break
		}
	}
	return err
}

func (x *rawTxn) ask(req kmsg.Request, code func(kmsg.Response) int16) error {
	return x.persist(func() error {
		resp, err := x.client.Request(soon(x.t), req)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(code(resp))
	})
}

func (x *rawTxn) add(topics ...string) {
	if x.isSecond {
		return
	}
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: x.id, ProducerID: x.producer.ID, ProducerEpoch: x.producer.Epoch}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: []int32{0}})
	}
	require.NoError(x.t, x.ask(req, func(resp kmsg.Response) int16 {
		return resp.(*kmsg.AddPartitionsToTxnResponse).Topics[0].Partitions[0].ErrorCode
	}))
}

func (x *rawTxn) batch(topic, value string) rawBatch {
	producer := x.producer
	producer.Sequence = x.sequences[topic]
	return rawBatch{topic: topic, value: value, producer: &producer, transactionalID: &x.id}
}

func (x *rawTxn) send(b rawBatch) error {
	return x.persist(func() error { return x.leader(b.topic, 0).sendOnce(x.client, b) })
}

func (x *rawTxn) write(value string, topics ...string) {
	for _, topic := range topics {
		require.NoError(x.t, x.send(x.batch(topic, value)))
		x.sequences[topic]++
	}
}

// commitOffset is for the group with the transaction's id as its name.
func (x *rawTxn) commitOffset(topic string, offset int64) {
	if !x.isSecond {
		req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: x.id, ProducerID: x.producer.ID, ProducerEpoch: x.producer.Epoch, Group: x.id}
		require.NoError(x.t, x.ask(req, func(resp kmsg.Response) int16 { return resp.(*kmsg.AddOffsetsToTxnResponse).ErrorCode }))
	}
	described, err := x.leader(topic, 0).Catalog().Topic(topic)
	require.NoError(x.t, err)
	req := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: x.id, ProducerID: x.producer.ID, ProducerEpoch: x.producer.Epoch, Group: x.id, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: described.Name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}
	require.NoError(x.t, x.ask(req, func(resp kmsg.Response) int16 {
		return resp.(*kmsg.TxnOffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
	}))
}

func (x *rawTxn) end(commit bool) error {
	req := &kmsg.EndTxnRequest{TransactionalID: x.id, ProducerID: x.producer.ID, ProducerEpoch: x.producer.Epoch, Commit: commit}
	return x.ask(req, func(resp kmsg.Response) int16 {
		r := resp.(*kmsg.EndTxnResponse)
		if x.isSecond && r.ErrorCode == 0 {
			x.producer = record.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch}
			clear(x.sequences)
		}
		return r.ErrorCode
	})
}

var txnTopics = []string{"a", "b", "c"}

// startForTxns gives each of txnTopics another leader.
func startForTxns(t *testing.T) (*cluster, *kgo.Client) {
	c := startCluster(t, 3)
	for i, topic := range txnTopics {
		c.createOn(topic, []int32{1, 2, 3, 1, 2}[i:i+3])
	}
	client := c.client()
	c.awaitCoordinatorsGrown(client, "a")
	return c, client
}

// runTxns has one transaction of each protocol go through its stages together. The second protocol's
// commits. The first's does in even rounds, and otherwise aborts.
func runTxns(c *cluster, client *kgo.Client, rounds int, between func(round int)) {
	t := c.t
	both := []*rawTxn{c.newRawTxn("first", false, 10*time.Minute), c.newRawTxn("second", true, 10*time.Minute)}
	var want []string
	for round := range rounds {
		var late []rawBatch
		stages := []func(x *rawTxn){
			func(x *rawTxn) { x.add(txnTopics...) },
			func(x *rawTxn) { x.write(fmt.Sprint(x.id, round), txnTopics...) },
			func(x *rawTxn) {
				x.commitOffset("a", int64(round))
				late = append(late, x.batch("a", "late"))
			},
			func(x *rawTxn) {
				commits := x.isSecond || round%2 == 0
				require.NoError(t, x.end(commits))
				if commits {
					want = append(want, fmt.Sprint(x.id, round))
				}
			},
		}
		for _, stage := range stages {
			for _, x := range both {
				stage(x)
			}
			between(round)
		}
		require.ErrorIs(t, both[0].send(late[0]), kerr.InvalidTxnState)
		require.ErrorIs(t, both[1].send(late[1]), kerr.InvalidProducerEpoch)
		require.EqualValues(t, round-round%2, c.committedOffset(client, "first", "a"))
		require.EqualValues(t, round, c.committedOffset(client, "second", "a"))
	}
	// A transaction that hung would hide this record.
	for _, topic := range txnTopics {
		c.awaitWhole(topic, append(want[:len(want):len(want)], c.produce(client, topic, 0, 0, 1)...))
	}
}

func TestTransactionsAndGroupsOutliveTheirCoordinator(t *testing.T) {
	c, client := startForTxns(t)
	member := &rawTxn{cluster: c, client: client}
	join := &kmsg.JoinGroupRequest{
		Group: "readers", SessionTimeoutMillis: 120_000, RebalanceTimeoutMillis: 1000,
		ProtocolType: "test", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "only"}},
	}
	var generation int32
	for _, want := range []error{kerr.MemberIDRequired, nil} {
		require.Equal(t, want, member.ask(join, func(resp kmsg.Response) int16 {
			r := resp.(*kmsg.JoinGroupResponse)
			join.MemberID, generation = r.MemberID, r.Generation
			return r.ErrorCode
		}))
	}
	requireAssignment := func(given ...kmsg.SyncGroupRequestGroupAssignment) {
		req := &kmsg.SyncGroupRequest{Group: join.Group, MemberID: join.MemberID, Generation: generation, GroupAssignment: given}
		req.ProtocolType, req.Protocol = &join.ProtocolType, &join.Protocols[0].Name
		var assignment []byte
		require.NoError(t, member.ask(req, func(resp kmsg.Response) int16 {
			assignment = resp.(*kmsg.SyncGroupResponse).MemberAssignment
			return resp.(*kmsg.SyncGroupResponse).ErrorCode
		}))
		require.Equal(t, "its share", string(assignment))
	}
	requireAssignment(kmsg.SyncGroupRequestGroupAssignment{MemberID: join.MemberID, MemberAssignment: []byte("its share")})
	c.commitPlain(client, "plain", "a", 5)

	stage := 0
	runTxns(c, client, 2, func(int) {
		if stage++; stage == 3 {
			c.failOver(func() *node { return c.coordinatorOf(client) })
		}
	})

	heartbeat := &kmsg.HeartbeatRequest{Group: join.Group, MemberID: join.MemberID, Generation: generation}
	require.NoError(t, member.ask(heartbeat, func(resp kmsg.Response) int16 { return resp.(*kmsg.HeartbeatResponse).ErrorCode }))
	requireAssignment()
	require.EqualValues(t, 5, c.committedOffset(client, "plain", "a"))
}

func TestTransactionsOutliveAFailoverAtEachStage(t *testing.T) {
	onlyWithRepairs(t)
	c, client := startForTxns(t)
	seen := map[int64]bool{}
	runTxns(c, client, 4, func(round int) {
		if round < 2 {
			c.failOver(func() *node { return c.coordinatorOf(client) })
		} else {
			c.failOver(func() *node { return c.leader("a", 0) })
		}
		for _, topic := range txnTopics {
			c.awaitInSync(topic, 0, 3)
		}
		for id := range c.nodes {
			var resp *kmsg.InitProducerIDResponse
			require.NoError(t, c.persist(func() (err error) {
				if resp, err = kmsg.NewPtrInitProducerIDRequest().RequestWith(soon(t), client.Broker(int(id))); err != nil {
					return err
				}
				return kerr.ErrorForCode(resp.ErrorCode)
			}))
			require.False(t, seen[resp.ProducerID], "producer id %d is repeated", resp.ProducerID)
			seen[resp.ProducerID] = true
		}
	})
}

func TestASuccessorFinishesWhatACoordinatorHasDecidedOrLeftOpen(t *testing.T) {
	onlyWithRepairs(t)
	c, client := startForTxns(t)
	for i, isSecond := range []bool{false, true} {
		coordinator := c.coordinatorOf(client)
		away := c.others(coordinator)[0]
		lonely := "lonely" + strconv.Itoa(i)
		c.createOn(lonely, []int32{away.id})
		decided := c.newRawTxn("decided"+strconv.Itoa(i), isSecond, 10*time.Minute)
		decided.add("a", lonely)
		decided.write("committed", "a", lonely)
		decided.commitOffset("a", 7)
		away.stop()
		ended := make(chan error, 1)
		go func() { ended <- decided.end(true) }()
		eventually(t, "a decision that one partition has yet to hear of", func() bool {
			described, err := kadm.NewClient(client).DescribeTransactions(soon(t), decided.id)
			return err == nil && described[decided.id].State == "PrepareCommit"
		})
		coordinator.halt()
		away.start()
		away.awaitReady()
		coordinator.start()
		coordinator.awaitReady()
		require.NoError(t, <-ended)
		c.awaitStored(lonely, 0, []string{"committed"})
		require.EqualValues(t, 7, c.committedOffset(client, decided.id, "a"))
	}
	abandoned := c.newRawTxn("abandoned", true, 5*time.Second)
	abandoned.write("aborted", "a")
	c.awaitEqual(filepath.Join(layout.InternalDir, "transactions"))
	c.failOver(func() *node { return c.coordinatorOf(client) })
	c.awaitWhole("a", append([]string{"committed", "committed"}, c.produce(client, "a", 0, 0, 1)...))
}

func TestGroupsOutliveTheRackInWhichTheClusterBegan(t *testing.T) {
	c := newCluster(t, 5)
	for id, rack := range map[int32]string{1: "a", 2: "a", 3: "b", 4: "b", 5: "c"} {
		c.nodes[id].opts.Catalog.Self.Rack = rack
	}
	for id := int32(1); id <= 3; id++ {
		c.nodes[id].start()
	}
	c.awaitReady()
	client := c.client()
	c.createOn("t", []int32{3})
	c.commitPlain(client, "g", "t", 7)

	c.nodes[4].start()
	c.nodes[5].start()
	c.awaitReady()
	d := c.desk(5)
	eventually(t, "a replica in the third rack", func() bool {
		status := d.status()
		return status.Nodes[4].Replicas == 1 && len(status.Troubled) == 0
	})

	c.nodes[1].halt()
	c.nodes[2].halt()
	require.EqualValues(t, 7, c.committedOffset(client, "g", "t"))
	c.commitPlain(client, "g", "t", 8)
}
