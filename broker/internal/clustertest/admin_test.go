package clustertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/kafka238"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/record"
)

const patienceMillis = int32(patience / time.Millisecond)

// A desk sends requests to one node, whichever a client would choose.
type desk struct {
	t    *testing.T
	node kmsg.Requestor
}

func (c *cluster) desk(id int32) desk {
	return desk{c.t, c.client(kgo.SeedBrokers(c.nodes[id].opts.Listen), kgo.RequestTimeoutOverhead(patience)).SeedBrokers()[0]}
}

func (d desk) ask(req kmsg.Request) kmsg.Response {
	d.t.Helper()
	resp, err := d.node.Request(soon(d.t), req)
	require.NoError(d.t, err)
	return resp
}

// create places a topic's one partition on the replicas, or else lets the node place so many.
func (d desk) create(topic string, partitions int32, replicas ...int32) error {
	t := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: -1}
	if replicas != nil {
		t.NumPartitions, t.ReplicaAssignment = -1, []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	}
	resp := d.ask(&kmsg.CreateTopicsRequest{TimeoutMillis: patienceMillis, Topics: []kmsg.CreateTopicsRequestTopic{t}})
	return kerr.ErrorForCode(resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
}

func (d desk) set(kind kmsg.ConfigResourceType, resource, name, value string) error {
	resp := d.ask(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}})
	return kerr.ErrorForCode(resp.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode)
}

func (d desk) config(kind kmsg.ConfigResourceType, resource, name string) string {
	resp := d.ask(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: resource, ConfigNames: []string{name}}}})
	return *resp.(*kmsg.DescribeConfigsResponse).Resources[0].Configs[0].Value
}

func (d desk) status() operate.Status {
	status, err := operate.Decode[operate.Status](d.config(operate.Resource, operate.StatusName, operate.StatusName))
	require.NoError(d.t, err)
	return status
}

// describe creates a topic that does not exist.
func (d desk) describe(topic string) kmsg.MetadataResponseTopic {
	resp := d.ask(&kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	return resp.(*kmsg.MetadataResponse).Topics[0]
}

// move cancels with no replicas.
func (d desk) move(topic string, replicas ...int32) error {
	resp := d.ask(&kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: patienceMillis, AllowReplicationFactorChange: true,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}}},
	})
	return kerr.ErrorForCode(resp.(*kmsg.AlterPartitionAssignmentsResponse).Topics[0].Partitions[0].ErrorCode)
}

func (d desk) moves() []kmsg.ListPartitionReassignmentsResponseTopic {
	return d.ask(&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: patienceMillis}).(*kmsg.ListPartitionReassignmentsResponse).Topics
}

func (d desk) awaitReplicas(topic string, replicas ...int32) {
	d.t.Helper()
	eventually(d.t, fmt.Sprint("the replicas ", replicas), func() bool { return slices.Equal(d.describe(topic).Partitions[0].Replicas, replicas) })
}

func (d desk) elect(topic string, kind kadm.ElectLeadersHow) error {
	resp := d.ask(&kmsg.ElectLeadersRequest{
		ElectionType: int8(kind), TimeoutMillis: patienceMillis, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	})
	return kerr.ErrorForCode(resp.(*kmsg.ElectLeadersResponse).Topics[0].Partitions[0].ErrorCode)
}

func (d desk) produce(topic string) *kmsg.ProduceResponse {
	batch, err := record.AppendBatch(nil, record.Encoding{}, record.Record{Value: []byte("direct")})
	require.NoError(d.t, err)
	return d.ask(&kmsg.ProduceRequest{Acks: -1, TimeoutMillis: patienceMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: d.describe(topic).TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}}).(*kmsg.ProduceResponse)
}

func (n *node) overHTTP(method, path string, body []byte) []byte {
	req, err := http.NewRequestWithContext(soon(n.t), method, "http://"+n.opts.HTTP+path, bytes.NewReader(body))
	require.NoError(n.t, err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	require.NoError(n.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	require.NoError(n.t, err)
	require.Equal(n.t, http.StatusOK, resp.StatusCode, "%s", answer)
	return answer
}

func TestAnyNodeAdministersTopics(t *testing.T) {
	c := startCluster(t, 3, func(o *server.Options) { o.Catalog.ReplicationFactor = 2 })
	desks := []desk{c.desk(1), c.desk(2), c.desk(3)}
	settings := [][2]string{{"retention.ms", "86400001"}, {"segment.bytes", "2000000"}, {"max.message.bytes", "5000"}}

	// No creation and no change of a setting is lost to another node's.
	outcomes := make([]error, len(desks))
	var all sync.WaitGroup
	for i, d := range desks {
		all.Go(func() {
			outcomes[i] = d.create("contested", 1, 1, 2, 3)
			assert.NoError(t, d.set(kmsg.ConfigResourceTypeTopic, "contested", settings[i][0], settings[i][1]))
			assert.NoError(t, d.create(fmt.Sprint("own", i), 2))
		})
	}
	all.Wait()
	require.ElementsMatch(t, []error{nil, kerr.TopicAlreadyExists, kerr.TopicAlreadyExists}, outcomes)
	for _, n := range c.nodes {
		eventually(t, "the settings in every replica", func() bool {
			l, err := n.Catalog().Log("contested", 0)
			return err == nil && len(n.Catalog().Topics()) == 4 &&
				l.Options().SegmentBytes == 2_000_000 && l.Options().MaxBatchBytes == 5000 && l.Options().Retention.Age == 86400001*time.Millisecond
		})
	}

	for i, d := range desks {
		var auto kmsg.MetadataResponseTopic
		require.NoError(t, c.persist(func() error {
			auto = d.describe(fmt.Sprint("auto", i))
			return kerr.ErrorForCode(auto.ErrorCode)
		}))
		require.Len(t, auto.Partitions[0].Replicas, 2)
		require.Equal(t, "2", d.config(kmsg.ConfigResourceTypeBroker, fmt.Sprint(i+1), "default.replication.factor"))
		require.Equal(t, "2", d.config(kmsg.ConfigResourceTypeBroker, fmt.Sprint(i+1), "min.insync.replicas"))
		grown := d.ask(&kmsg.CreatePartitionsRequest{TimeoutMillis: patienceMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "own0", Count: int32(3 + i)}}})
		require.Zero(t, grown.(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode)
		require.Len(t, d.describe("own0").Partitions, 3+i)
	}
	require.Equal(t, kerr.InvalidReplicaAssignment, desks[0].create("astray", 1, 1, 9))

	// A topic that is made again has neither the records nor the offsets of the first.
	client, admin := c.client(), c.admin()
	c.produce(client, "contested", 0, 0, 5)
	var positions kadm.Offsets
	positions.AddOffset("contested", 0, 5, -1)
	positions.AddOffset("own1", 0, 0, -1)
	require.NoError(t, admin.CommitAllOffsets(soon(t), "g", positions))
	deleted := desks[1].ask(&kmsg.DeleteTopicsRequest{TimeoutMillis: patienceMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("contested")}}})
	require.Zero(t, deleted.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
	require.NoError(t, desks[2].create("contested", 1, 2, 3))
	left, err := admin.FetchOffsets(soon(t), "g")
	require.NoError(t, err)
	require.Equal(t, []string{"own1"}, left.Offsets().TopicsSet().Topics())
	c.awaitStored("contested", 0, c.produce(c.client(), "contested", 0, 10, 13))
	eventually(t, "the first topic's log to go", func() bool { _, err := c.nodes[1].stored("contested", 0); return err != nil })

	// Node 1 has no replica, and gives the leader's segments.
	var detailed struct {
		Partitions []struct {
			Leader   struct{ ID int32 }
			End      int64 `json:"log_end_offset"`
			Segments []any
		}
	}
	require.NoError(t, json.Unmarshal(c.nodes[1].overHTTP(http.MethodGet, "/topics/contested?detailed=true", nil), &detailed))
	require.Equal(t, c.leader("contested", 0).id, detailed.Partitions[0].Leader.ID)
	require.EqualValues(t, 3, detailed.Partitions[0].End)
	require.Len(t, detailed.Partitions[0].Segments, 1)
	frame, err := kafka238.Request{Topics: []string{"contested"}, Detailed: true, Timestamp: -1, Count: 10}.MarshalBinary()
	require.NoError(t, err)
	var binary kafka238.Response
	require.NoError(t, binary.UnmarshalBinary(c.nodes[1].overHTTP(http.MethodPost, "/topicMetadata", frame)))
	require.Len(t, binary.Topics[0].Partitions[0].Replicas, 2)
	require.Len(t, binary.Topics[0].Partitions[0].Log.Segments, 1)
	require.Positive(t, binary.Topics[0].Partitions[0].Log.Segments[0].Bytes)

	// It also says where the leader is.
	leader, topic := c.leader("contested", 0), desks[0].describe("contested")
	produced := desks[0].produce("contested")
	require.Equal(t, kerr.NotLeaderForPartition.Code, produced.Topics[0].Partitions[0].ErrorCode)
	require.Equal(t, kmsg.ProduceResponseTopicPartitionCurrentLeader{LeaderID: leader.id, LeaderEpoch: topic.Partitions[0].LeaderEpoch},
		produced.Topics[0].Partitions[0].CurrentLeader)
	require.Equal(t, leader.opts.Listen, fmt.Sprint(produced.Brokers[0].Host, ":", produced.Brokers[0].Port))
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Topics = []kmsg.FetchRequestTopic{{TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	fetched := desks[0].ask(fetch).(*kmsg.FetchResponse)
	require.Equal(t, leader.id, fetched.Topics[0].Partitions[0].CurrentLeader.LeaderID)
	require.Equal(t, leader.opts.Listen, fmt.Sprint(fetched.Brokers[0].Host, ":", fetched.Brokers[0].Port))
}

func TestReplicasMoveAndLeadersReturn(t *testing.T) {
	c := startCluster(t, 3)
	d, client := c.desk(1), c.client()
	require.Equal(t, "3", d.config(kmsg.ConfigResourceTypeBroker, "1", "default.replication.factor"))
	require.NoError(t, d.create("t", 1, 1))
	values := c.produce(client, "t", 0, 0, 10)
	for i, replicas := range [][]int32{{2}, {2, 1, 3}, {3, 2}} {
		require.NoError(t, c.desk(int32(i+1)).move("t", replicas...))
		values = append(values, c.produce(client, "t", 0, len(values), len(values)+10)...)
		d.awaitReplicas("t", replicas...)
		c.awaitStored("t", 0, values)
	}
	require.Empty(t, d.moves())
	require.Equal(t, kerr.NoReassignmentInProgress, d.move("t"))
	require.NoError(t, d.elect("t", kadm.ElectPreferredReplica))
	require.EqualValues(t, 3, d.describe("t").Partitions[0].Leader)
	require.Equal(t, kerr.ElectionNotNeeded, d.elect("t", kadm.ElectPreferredReplica))

	require.NoError(t, d.create("stays", 1, 1, 2))
	eventually(t, "the coordinator's replicas", func() bool { return len(d.status().Troubled) == 0 })
	c.nodes[3].stop()
	require.Equal(t, kerr.PreferredLeaderNotAvailable, d.elect("t", kadm.ElectPreferredReplica))
	require.Equal(t, kerr.ElectionNotNeeded, d.elect("stays", kadm.ElectLiveReplica))
	require.Equal(t, []int32{3}, d.describe("t").Partitions[0].OfflineReplicas)
	described := d.ask(&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}).(*kmsg.DescribeClusterResponse)
	require.True(t, described.Brokers[2].IsFenced)
	require.Len(t, d.ask(kmsg.NewPtrDescribeClusterRequest()).(*kmsg.DescribeClusterResponse).Brokers, 2)

	// One of two is too few for acks=all, until the minimum is lowered.
	second := c.desk(2)
	code := func() int16 { return second.produce("t").Topics[0].Partitions[0].ErrorCode }
	eventually(t, "a refusal", func() bool { return code() == kerr.NotEnoughReplicas.Code })
	require.NoError(t, d.set(kmsg.ConfigResourceTypeTopic, "t", "min.insync.replicas", "1"))
	eventually(t, "an acknowledgement", func() bool { return code() == 0 })

	require.NoError(t, d.move("stays", 3, 1))
	require.Equal(t, []kmsg.ListPartitionReassignmentsResponseTopic{{Topic: "stays", Partitions: []kmsg.ListPartitionReassignmentsResponseTopicPartition{
		{Replicas: []int32{3, 1, 2}, AddingReplicas: []int32{3}, RemovingReplicas: []int32{2}},
	}}}, second.moves())
	require.NoError(t, second.move("stays"))
	require.Empty(t, d.moves())
	d.awaitReplicas("stays", 1, 2)

	// A topic with three replicas can be made and written with one node down.
	require.NoError(t, d.create("meanwhile", 1))
	meanwhile := c.produce(client, "meanwhile", 0, 0, 3)
	c.nodes[3].start()
	c.awaitStored("meanwhile", 0, meanwhile)
	c.awaitInSync("t", 0, 2)
	require.NoError(t, d.elect("t", kadm.ElectPreferredReplica))
	require.EqualValues(t, 3, d.describe("t").Partitions[0].Leader)
}

func TestPlacementHeedsRacksAndTheEmbeddersFilter(t *testing.T) {
	racks := map[int32]string{1: "a", 2: "a", 3: "b", 4: "", 5: "c"}
	c := startCluster(t, 5, func(o *server.Options) {
		o.Catalog.Self.Rack = racks[o.Catalog.Self.ID]
		o.Catalog.MayHost = func(n broker.Node) bool { return n.Rack != "c" }
		o.Catalog.ReplicationFactor = 2
		o.Cluster.PreferredInterval = 100 * time.Millisecond
	})
	d := c.desk(5)
	check := func(unwanted ...int32) {
		t.Helper()
		for _, p := range d.describe("t").Partitions {
			require.Len(t, p.Replicas, 2)
			require.NotEqual(t, racks[p.Replicas[0]], racks[p.Replicas[1]])
			require.False(t, slices.Contains(unwanted, p.Replicas[0]) || slices.Contains(unwanted, p.Replicas[1]), p.Replicas)
		}
	}
	require.NoError(t, d.create("t", 4))
	check(5)
	eventually(t, "the coordinator's logs to keep off node 5", func() bool {
		status := d.status()
		return status.Nodes[4].Replicas == 0 && len(status.Troubled) == 0
	})

	require.NoError(t, d.set(operate.Resource, "3", operate.Drained, "true"))
	eventually(t, "node 3 to be drained", func() bool { return d.status().Nodes[2].Replicas == 0 })
	check(3, 5)

	require.NoError(t, d.create("handed", 1, 1, 2))
	require.NoError(t, d.move("handed", 2, 1))
	eventually(t, "the preferred leader, unasked", func() bool { return d.describe("handed").Partitions[0].Leader == 2 })

	// A move to a node that is down would hold the drain up for good.
	c.nodes[3].stop()
	require.NoError(t, d.create("stuck", 1, 5))
	require.NoError(t, d.move("stuck", 3))
	require.NoError(t, d.set(operate.Resource, "5", operate.Drained, "true"))
	eventually(t, "node 5 to be drained", func() bool { return d.status().Nodes[4].Replicas == 0 })
}
