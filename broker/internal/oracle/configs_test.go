//go:build kafka

package oracle

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
)

type configsWanted = kmsg.DescribeConfigsRequestResource

// describeOwn records the settings that a topic has set itself. Kafka shows a change a
// little after it has answered, so this first waits for the value of segment.ms.
func describeOwn(s *session, label, topic, segmentMillis string) {
	req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []configsWanted{{ResourceType: ofTopic, ResourceName: topic}}}
	await(s, req, func(r *kmsg.DescribeConfigsResponse) bool {
		return slices.ContainsFunc(r.Resources[0].Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
			return c.Name == "segment.ms" && *c.Value == segmentMillis
		})
	})
	described := &ask(s, label, req).Resources[0]
	described.Configs = slices.DeleteFunc(described.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
		return c.Source != kmsg.ConfigSourceDynamicTopicConfig
	})
}

func TestDescribeConfigs(t *testing.T) {
	compareVersions(t, kmsg.DescribeConfigs, func(s *session, v int16) {
		topic := s.createTopic("t", 1, "segment.bytes", " 2000000", "preallocate", "TRUE", "min.cleanable.dirty.ratio", "1").name
		describe := func(label string, resources ...configsWanted) {
			ask(s, label, &kmsg.DescribeConfigsRequest{Version: v, Resources: resources})
		}
		whole := configsWanted{ResourceType: ofTopic, ResourceName: topic}
		if v < 1 {
			describe(droppedVersion, whole)
			return
		}
		describe("a topic", whole)
		detailed := ask(s, "a topic in detail", &kmsg.DescribeConfigsRequest{Version: v, IncludeSynonyms: true, IncludeDocumentation: true, Resources: []configsWanted{whole}})
		for _, r := range detailed.Resources {
			for i, c := range r.Configs {
				if c.Documentation != nil && *c.Documentation != "" {
					r.Configs[i].Documentation = new("each has its own words")
				}
			}
		}
		some := configsWanted{ResourceType: ofTopic, ResourceName: topic, ConfigNames: []string{"segment.bytes", "colour", "segment.bytes"}}
		describe("some settings", some)
		describe("a name twice", some, some)
		describe("an empty list of names", configsWanted{ResourceType: ofTopic, ResourceName: topic, ConfigNames: []string{}})
		describe("nothing")
		for _, name := range []string{s.name("unknown"), "a b", ""} {
			describe("no such topic", configsWanted{ResourceType: ofTopic, ResourceName: name})
		}

		self := strconv.Itoa(nodeID)
		describe("the broker", configsWanted{ResourceType: ofBroker, ResourceName: self, ConfigNames: []string{
			"node.id", "broker.id", "auto.create.topics.enable", "num.partitions", "default.replication.factor", "delete.topic.enable",
			"message.max.bytes", "log.segment.bytes", "log.cleanup.policy", "remote.log.storage.system.enable", "producer.id.expiration.ms",
			"socket.request.max.bytes", "connections.max.idle.ms", "group.max.session.timeout.ms", "offset.metadata.max.bytes",
			"transaction.max.timeout.ms", "transactional.id.expiration.ms",
		}})
		describe("the defaults of all brokers", configsWanted{ResourceType: ofBroker})
		describe("another broker", configsWanted{ResourceType: ofBroker, ResourceName: "9"}, configsWanted{ResourceType: ofBroker, ResourceName: "x"})
		describe("an unknown kind of resource", configsWanted{ResourceType: 99, ResourceName: "x"})
		describe("a group", configsWanted{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: s.name("g"), ConfigNames: []string{"colour"}})
	})
}

// TestEveryBrokerConfigIsKafkas compares only the names and the types.
func TestEveryBrokerConfigIsKafkas(t *testing.T) {
	compare(t, func(*session) {})
	types := func(addr string) map[string]kmsg.ConfigType {
		found := map[string]kmsg.ConfigType{}
		require.NoError(t, play(addr, "broker", func(s *session) {
			req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []configsWanted{{ResourceType: ofBroker, ResourceName: strconv.Itoa(nodeID)}}}
			for _, c := range do(s, req).Resources[0].Configs {
				found[c.Name] = c.ConfigType
			}
		}).failure())
		return found
	}
	kafka, strake := types(plain.kafka), types(plain.strake)
	require.NotEmpty(t, strake)
	for name, kind := range strake {
		require.Equal(t, kafka[name], kind, name)
	}
}

func TestEachSettingTakesWhatKafkasDoes(t *testing.T) {
	values := []string{
		"", " 1 ", "+1", "x", "-131073", "-131072", "-3", "-2", "-1", "0", "3", "4", "9", "10", "17", "18", "22", "23", "1000", "1048576", "0.5", "1e-1",
		"2147483639", "2147483640", "2147483647", "2147483648", "9223372036854775807", "9223372036854775808",
		"True", "false", "compact,delete", "Delete", "delete,delete", "delete,", "zstd", "none", "LogAppendTime", "*", "0:1, 1:2", "0:1,*", "0:",
	}
	compare(t, func(s *session) {
		for name := range (setting.Base{Log: log.Options{}.WithDefaults()}).Defaults() {
			req := &kmsg.CreateTopicsRequest{Version: 4, TimeoutMillis: adminTimeout, ValidateOnly: true}
			for i, value := range values {
				req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{
					Topic: s.name(strconv.Itoa(i)), NumPartitions: 1, ReplicationFactor: 1,
					Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: name, Value: &value}},
				})
			}
			answers := ask(s, name, req).Topics
			for i := range answers {
				asked := slices.IndexFunc(req.Topics, func(t kmsg.CreateTopicsRequestTopic) bool { return t.Topic == answers[i].Topic })
				answers[i].Topic = values[asked]
			}
		}
	})
}

func TestAcksAllWithMoreInSyncReplicasRequiredThanThereAre(t *testing.T) {
	compare(t, func(s *session) {
		topic := s.createTopic("t", 1, "min.insync.replicas", "3").name
		batch, err := record.AppendBatch(nil, record.Encoding{}, record.Record{Value: []byte("v")})
		require.NoError(s, err)
		resp := ask(s, "min.insync.replicas above the replicas", &kmsg.ProduceRequest{
			Version: 8, Acks: -1, TimeoutMillis: adminTimeout,
			Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}},
		})
		require.Zero(s, resp.Topics[0].Partitions[0].ErrorCode)
	})
}

func TestAlterConfigs(t *testing.T) {
	type (
		change  = kmsg.AlterConfigsRequestResource
		configs = []kmsg.AlterConfigsRequestResourceConfig
	)
	compareVersions(t, kmsg.AlterConfigs, func(s *session, v int16) {
		topic := s.createTopic("t", 1, "retention.ms", "1000000", "flush.ms", "5").name
		alter := func(label string, changes ...change) {
			ask(s, label, &kmsg.AlterConfigsRequest{Version: v, Resources: changes})
		}
		to := func(c configs) change { return change{ResourceType: ofTopic, ResourceName: topic, Configs: c} }
		valid := configs{{Name: "segment.ms", Value: new("1")}}

		alter("an invalid value", to(configs{{Name: "segment.ms", Value: new("0")}}))
		alter("an unknown setting", to(configs{{Name: "colour", Value: new("red")}}))
		alter("no value", to(configs{{Name: "segment.ms"}}))
		alter("a setting twice", to(slices.Concat(valid, valid)))
		// A topic twice is left out, since Kafka 4.4.0 never answers that request.
		alter("nothing")
		alter("settings that conflict", to(configs{{Name: "min.compaction.lag.ms", Value: new("2")}, {Name: "max.compaction.lag.ms", Value: new("1")}}))
		for _, name := range []string{s.name("unknown"), "a b", ""} {
			alter("no such topic", change{ResourceType: ofTopic, ResourceName: name, Configs: valid})
		}
		alter("an unknown kind of resource", change{ResourceType: 99, ResourceName: "x", Configs: valid})
		validate := func(label string, c change) {
			ask(s, label, &kmsg.AlterConfigsRequest{Version: v, ValidateOnly: true, Resources: []change{c}})
		}
		self := strconv.Itoa(nodeID)
		validate("a read-only config", change{ResourceType: ofBroker, ResourceName: self, Configs: configs{{Name: "auto.create.topics.enable", Value: new("false")}}})
		validate("the broker", change{ResourceType: ofBroker, ResourceName: self, Configs: configs{{Name: "message.max.bytes", Value: new("5000")}}})

		alter("a topic", to(configs{{Name: "segment.ms", Value: new("7")}, {Name: "flush.ms", Value: new("6")}}))
		validate("only validated", to(valid))
		describeOwn(s, "after AlterConfigs", topic, "7")
		alter("no settings", to(nil))
		describeOwn(s, "after AlterConfigs", topic, "604800000")
	})
}

func TestIncrementalAlterConfigs(t *testing.T) {
	type (
		change = kmsg.IncrementalAlterConfigsRequestResource
		edit   = kmsg.IncrementalAlterConfigsRequestResourceConfig
	)
	const set, remove, add, subtract = 0, 1, 2, 3
	compareVersions(t, kmsg.IncrementalAlterConfigs, func(s *session, v int16) {
		topic := s.createTopic("t", 1, "retention.ms", "1000000", "flush.ms", "5").name
		alter := func(label string, changes ...change) {
			ask(s, label, &kmsg.IncrementalAlterConfigsRequest{Version: v, Resources: changes})
		}
		to := func(edits ...edit) change { return change{ResourceType: ofTopic, ResourceName: topic, Configs: edits} }
		do := func(op kmsg.IncrementalAlterConfigOp, name, value string) edit {
			return edit{Name: name, Op: op, Value: &value}
		}
		valid := do(set, "segment.ms", "1")

		alter("nothing")
		alter("no edit", to())
		alter("an invalid value", to(do(set, "flush.ms", "9"), do(set, "segment.ms", "0")))
		alter("an unknown setting", to(do(set, "colour", "red")))
		alter("an unknown setting", to(do(add, "colour", "red")))
		alter("an unknown setting", to(edit{Name: "colour", Op: remove}))
		alter("no value", to(edit{Name: "segment.ms"}))
		alter("no value", to(edit{Name: "cleanup.policy", Op: add}))
		alter("no list", to(do(add, "segment.ms", "1")))
		alter("no list", to(do(subtract, "compression.type", "zstd")))
		alter("an invalid item", to(do(add, "cleanup.policy", "shred")))
		alter("an unknown operation", to(do(9, "segment.ms", "1")))
		alter("a setting twice", to(valid, edit{Name: "segment.ms", Op: remove}))
		alter("a topic twice", to(valid), to(valid))
		for _, name := range []string{s.name("unknown"), "a b", ""} {
			alter("no such topic", change{ResourceType: ofTopic, ResourceName: name, Configs: []edit{valid}})
		}
		alter("an unknown kind of resource", change{ResourceType: 99, ResourceName: "x", Configs: []edit{valid}})
		validate := func(label string, c change) {
			ask(s, label, &kmsg.IncrementalAlterConfigsRequest{Version: v, ValidateOnly: true, Resources: []change{c}})
		}
		validate("only validated", to(do(set, "preallocate", "true")))
		validate("the broker", change{ResourceType: ofBroker, ResourceName: strconv.Itoa(nodeID), Configs: []edit{do(set, "message.max.bytes", "5000")}})

		const throttled = "leader.replication.throttled.replicas"
		for i, edits := range [][]edit{
			{do(add, "cleanup.policy", "compact"), do(add, throttled, "0:1,1:1"), {Name: "retention.ms", Op: remove}},
			{do(add, "cleanup.policy", "delete"), do(add, throttled, "2:1,0:1"), do(remove, "flush.ms", "ignored")},
			{do(subtract, "cleanup.policy", "delete,shred"), do(subtract, throttled, "1:1")},
			{do(subtract, "cleanup.policy", "compact"), do(set, "internal.segment.bytes", "1000")},
		} {
			step := strconv.Itoa(100 + i)
			alter("a topic", to(append(edits, do(set, "segment.ms", step))...))
			describeOwn(s, "after IncrementalAlterConfigs", topic, step)
		}
	})
}
