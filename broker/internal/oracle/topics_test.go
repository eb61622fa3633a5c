//go:build kafka

package oracle

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	adminTimeout = 30_000
	// droppedVersion labels the one request of a version that only Strake still has.
	droppedVersion = "a version that Kafka 4 has dropped"
)

var unknownTopicID = [16]byte{15: 7, 0: 7}

func TestApiVersionsChecksTheClientsName(t *testing.T) {
	compareVersions(t, kmsg.ApiVersions, func(s *session, v int16) {
		ask(s, "an invalid client name", &kmsg.ApiVersionsRequest{Version: v, ClientSoftwareName: "my client", ClientSoftwareVersion: "1.0"})
		ask(s, "an invalid client name", &kmsg.ApiVersionsRequest{Version: v})
	})
	compare(t, func(s *session) {
		ask(s, "a version from the future", &kmsg.ApiVersionsRequest{Version: 100, ClientSoftwareName: "oracle", ClientSoftwareVersion: "1.0"})
	})
}

func TestFindCoordinatorAtTheEdges(t *testing.T) {
	compareVersions(t, kmsg.FindCoordinator, func(s *session, v int16) {
		find := func(label string, kind int8, keys ...string) {
			ask(s, label, &kmsg.FindCoordinatorRequest{Version: v, CoordinatorType: kind, CoordinatorKey: strings.Join(keys, ""), CoordinatorKeys: keys})
		}
		find("an empty key", 0, "")
		find("an empty key", 1, "")
		find("no key", 0)
		find("two keys", 0, "a", "b")
		find("a name twice", 0, "a", "a")
		find("a malformed key of a share group", 2, "a")
		find("an unknown kind of key", 9, "a")
	})
}

func TestDescribeCluster(t *testing.T) {
	compareVersions(t, kmsg.DescribeCluster, func(s *session, v int16) {
		ask(s, "the brokers", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 1})
		ask(s, "with every option", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
		ask(s, "the controllers", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 2})
		ask(s, "an unknown kind of endpoint", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 0})
	})
}

func topicsNamed(names ...string) []kmsg.MetadataRequestTopic {
	topics := []kmsg.MetadataRequestTopic{}
	for _, name := range names {
		topics = append(topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return topics
}

func TestMetadata(t *testing.T) {
	compareVersions(t, kmsg.Metadata, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		describe := func(label string, topics []kmsg.MetadataRequestTopic) {
			resp := ask(s, label, &kmsg.MetadataRequest{Version: v, Topics: topics})
			if len(topics) == 0 {
				resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic != topic.name })
			}
		}
		describe("one topic", topicsNamed(topic.name))
		describe("a topic twice", topicsNamed(topic.name, topic.name))
		describe("an empty list", topicsNamed())
		if v > 0 {
			describe("all topics", nil)
		}
		describe("invalid names", topicsNamed("", "a b", "..", strings.Repeat("x", 250)))
		describe("an internal topic", topicsNamed("__consumer_offsets"))
		ask(s, "with the operations", &kmsg.MetadataRequest{
			Version: v, Topics: topicsNamed(topic.name, "a b"), IncludeClusterAuthorizedOperations: true, IncludeTopicAuthorizedOperations: true,
		})
		if v >= 4 {
			describe("an unknown topic", topicsNamed(s.name("unknown"), "__share_group_state"))
			describe("an internal topic", topicsNamed("__cluster_metadata"))
		}
		if v == 10 || v == 11 {
			describe("an id before version 12", []kmsg.MetadataRequestTopic{{TopicID: topic.id}})
		}
		if v >= 12 {
			describe("by id", []kmsg.MetadataRequestTopic{{TopicID: topic.id}, {TopicID: unknownTopicID}, {TopicID: unknownTopicID}})
			describe("by name and id", []kmsg.MetadataRequestTopic{{Topic: new("other"), TopicID: topic.id}})
			describe("some by name and some by id", []kmsg.MetadataRequestTopic{{Topic: &topic.name}, {TopicID: unknownTopicID}})
			describe("neither name nor id", []kmsg.MetadataRequestTopic{{}})
		}
		ask(s, "a topic that it creates", &kmsg.MetadataRequest{Version: v, Topics: topicsNamed(s.name("new")), AllowAutoTopicCreation: true})
		s.awaitTopic(s.name("new"), 1)
	})
}

func TestCreateTopics(t *testing.T) {
	type (
		newTopic   = kmsg.CreateTopicsRequestTopic
		assignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment
		configs    = []kmsg.CreateTopicsRequestTopicConfig
	)
	compareVersions(t, kmsg.CreateTopics, func(s *session, v int16) {
		create := func(label string, topics ...newTopic) {
			ask(s, label, &kmsg.CreateTopicsRequest{Version: v, TimeoutMillis: adminTimeout, Topics: topics})
		}
		sized := func(name string, partitions int32, factor int16) newTopic {
			return newTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
		}
		assigned := func(name string, a assignment) newTopic {
			return newTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: a}
		}
		configured := func(name string, c configs) newTopic {
			return newTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1, Configs: c}
		}
		here, refused := []int32{nodeID}, s.name("refused")
		if v < 2 {
			create(droppedVersion, sized(s.name("t"), 1, 1))
			return
		}

		create("two topics", sized(s.name("a.b"), 2, 1), sized(s.name("defaults"), -1, -1))
		create("no topic")
		create("a topic that exists", sized(s.name("a.b"), 2, 1))
		create("a topic that exists", sized(s.name("a.b"), 0, 3))
		create("a name that collides", sized(s.name("a_b"), 1, 1))
		create("a topic twice", sized(refused, 1, 1), sized(s.name("once"), 1, 1), sized(refused, 2, 1))
		create("invalid names", sized("", 1, 1), sized(".", 1, 1), sized("a/b", 0, 1), sized(strings.Repeat("x", 250), 1, 1), sized("__cluster_metadata", 1, 1))
		for _, size := range [][2]int16{{0, 1}, {-2, 1}, {1, 0}, {1, -2}, {1, 2}, {0, 0}} {
			create("an invalid size", sized(refused, int32(size[0]), size[1]))
		}
		create("too many partitions", sized(refused, 1<<30, 1))

		create("an assignment", assigned(s.name("assigned"), assignment{{Partition: 1, Replicas: here}, {Partition: 0, Replicas: here}}))
		for _, a := range []assignment{
			{{Partition: 1, Replicas: here}}, {{Partition: -1, Replicas: here}}, {{Replicas: here}, {Replicas: here}},
			{{}}, {{Replicas: []int32{9}}}, {{Replicas: []int32{nodeID, nodeID}}},
		} {
			create("an invalid assignment", assigned(refused, a))
		}
		create("an assignment and a size", newTopic{Topic: refused, NumPartitions: 1, ReplicationFactor: -1, ReplicaAssignment: assignment{{Replicas: here}}})
		create("an assignment and a size", newTopic{Topic: refused, NumPartitions: -1, ReplicationFactor: 1, ReplicaAssignment: assignment{{Replicas: here}}})

		create("settings", configured(s.name("set"), configs{{Name: "min.insync.replicas", Value: new("2")}, {Name: "cleanup.policy", Value: new("compact,delete")}}))
		create("a setting twice", configured(s.name("reset"), configs{{Name: "segment.ms", Value: new("1")}, {Name: "segment.ms", Value: new("2")}}))
		create("a setting with no value", configured(refused, configs{{Name: "segment.ms"}}))
		create("an unknown setting", configured(refused, configs{{Name: "colour", Value: new("red")}}))

		validate := func(label string, topic newTopic) {
			ask(s, label, &kmsg.CreateTopicsRequest{Version: v, TimeoutMillis: adminTimeout, ValidateOnly: true, Topics: []newTopic{topic}})
		}
		validate("only validated", sized(s.name("validated"), 3, 1))
		validate("an internal topic", sized("__share_group_state", 1, 1))
		ask(s, "topics that were not created", &kmsg.MetadataRequest{Version: 12, Topics: topicsNamed(refused, s.name("validated"))})
	})
}

func TestCreatePartitions(t *testing.T) {
	type (
		growth     = kmsg.CreatePartitionsRequestTopic
		assignment = []kmsg.CreatePartitionsRequestTopicAssignment
	)
	compareVersions(t, kmsg.CreatePartitions, func(s *session, v int16) {
		name, here := s.createTopic("t", 2).name, []int32{nodeID}
		grow := func(label string, topics ...growth) {
			ask(s, label, &kmsg.CreatePartitionsRequest{Version: v, TimeoutMillis: adminTimeout, Topics: topics})
		}
		grow("no topic")
		grow("unknown topics", growth{Topic: s.name("unknown"), Count: 3}, growth{Topic: "a b", Count: 3})
		grow("a topic twice", growth{Topic: name, Count: 3}, growth{Topic: name, Count: 4})
		for _, count := range []int32{-1, 0, 1, 2} {
			grow("no more than there are", growth{Topic: name, Count: count})
		}
		for _, a := range []assignment{{}, {{}}, {{Replicas: here}, {Replicas: here}}, {{Replicas: []int32{9}}}, {{Replicas: []int32{nodeID, nodeID}}}} {
			ask(s, "an invalid assignment", &kmsg.CreatePartitionsRequest{
				Version: v, TimeoutMillis: adminTimeout, ValidateOnly: true, Topics: []growth{{Topic: name, Count: 3, Assignment: a}},
			})
		}
		ask(s, "only validated", &kmsg.CreatePartitionsRequest{Version: v, TimeoutMillis: adminTimeout, ValidateOnly: true, Topics: []growth{{Topic: name, Count: 9}}})
		grow("one more", growth{Topic: name, Count: 3})
		grow("an assignment", growth{Topic: name, Count: 4, Assignment: assignment{{Replicas: here}}})
		s.awaitTopic(name, 4)
		ask(s, "a topic that has grown", &kmsg.MetadataRequest{Version: 12, Topics: topicsNamed(name)})
	})
}

func TestDeleteTopics(t *testing.T) {
	type doomed = kmsg.DeleteTopicsRequestTopic
	compareVersions(t, kmsg.DeleteTopics, func(s *session, v int16) {
		remove := func(label string, topics ...doomed) {
			req := &kmsg.DeleteTopicsRequest{Version: v, TimeoutMillis: adminTimeout, Topics: topics}
			for _, t := range topics {
				if t.Topic != nil {
					req.TopicNames = append(req.TopicNames, *t.Topic)
				}
			}
			ask(s, label, req)
		}
		a := s.createTopic("a", 1)
		if v < 1 {
			remove(droppedVersion, doomed{Topic: &a.name})
			return
		}
		remove("no topic")
		remove("unknown topics", doomed{Topic: new(s.name("unknown"))}, doomed{Topic: new("a b")}, doomed{Topic: new("")})
		remove("a topic twice", doomed{Topic: &a.name}, doomed{Topic: &a.name})
		if v >= 6 {
			b := s.createTopic("b", 1)
			remove("an unknown id", doomed{TopicID: unknownTopicID})
			remove("neither name nor id", doomed{})
			remove("both name and id", doomed{Topic: &b.name, TopicID: b.id})
			remove("an id twice", doomed{TopicID: b.id}, doomed{TopicID: b.id})
			remove("once by name and once by id", doomed{Topic: &b.name}, doomed{TopicID: b.id})
			remove("by id", doomed{TopicID: b.id})
			remove("by id", doomed{TopicID: b.id})
		}
		remove("by name", doomed{Topic: &a.name})
		remove("by name", doomed{Topic: &a.name})
	})
}
