//go:build kafka

package oracle

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

// list asks for each partition, by index, at a time or a named offset.
func (t testTopic) list(v int16, times ...int64) *kmsg.ListOffsetsRequest {
	topic := kmsg.ListOffsetsRequestTopic{Topic: t.name}
	for i, at := range times {
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: int32(i), CurrentLeaderEpoch: -1, Timestamp: at})
	}
	return &kmsg.ListOffsetsRequest{Version: v, ReplicaID: -1, TimeoutMillis: 30_000, Topics: []kmsg.ListOffsetsRequestTopic{topic}}
}

func (t testTopic) trim(v int16, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: v, TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
	}}}
}

func TestListOffsets(t *testing.T) {
	compareVersions(t, kmsg.ListOffsets, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		for _, later := range []int64{10, 30, 20} {
			topic.store(s, 0, record.Encoding{Now: recently + later}, "a")
		}
		end := topic.storeTransaction(s, "open")
		for _, c := range []struct {
			label string
			at    int64
		}{
			{"latest", -1}, {"earliest", -2}, {"the greatest time", -3}, {"earliest local", -4}, {"latest tiered", -5},
			{"earliest pending upload", -6}, {"an unknown name", -7}, {"time 0", 0}, {"a time", recently + 15}, {"a time beyond all", recently + 31},
		} {
			for level := range int8(2) {
				req := topic.list(v, c.at, c.at, c.at)
				req.IsolationLevel = level
				ask(s, c.label, req)
			}
		}
		ask(s, "an unknown topic", s.missingTopic().list(v, -1))
		ask(s, "no partitions", topic.list(v))
		type partition = kmsg.ListOffsetsRequestTopicPartition
		change := func(label string, change func(*kmsg.ListOffsetsRequest, *partition)) {
			req := topic.list(v, -1, -1)
			change(req, &req.Topics[0].Partitions[0])
			ask(s, label, req)
		}
		change("no topics", func(r *kmsg.ListOffsetsRequest, _ *partition) { r.Topics = nil })
		change("a partition twice", func(_ *kmsg.ListOffsetsRequest, p *partition) { p.Partition = 1 })
		change("a topic twice", func(r *kmsg.ListOffsetsRequest, _ *partition) {
			r.Topics = append(r.Topics, topic.list(v, -2).Topics...)
		})
		change("the leader's epoch", func(_ *kmsg.ListOffsetsRequest, p *partition) { p.CurrentLeaderEpoch = 0 })
		change("a later leader epoch", func(_ *kmsg.ListOffsetsRequest, p *partition) { p.CurrentLeaderEpoch = 1 })
		change("a negative leader epoch", func(_ *kmsg.ListOffsetsRequest, p *partition) { p.CurrentLeaderEpoch = -2 })
		change("an unknown isolation level", func(r *kmsg.ListOffsetsRequest, _ *partition) { r.IsolationLevel = 2 })
		change("a claim to be a replica", func(r *kmsg.ListOffsetsRequest, _ *partition) { r.ReplicaID, r.IsolationLevel = 7, 1 })
		end(true)
		do(s, topic.trim(2, 0, 2))
		ask(s, "earliest after a deletion", topic.list(v, -2))
		ask(s, "a time before the log start", topic.list(v, 0))
	})
}

func TestOffsetForLeaderEpoch(t *testing.T) {
	compareVersions(t, kmsg.OffsetForLeaderEpoch, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		topic.store(s, 0, record.Encoding{}, "a", "b")
		end := func(label, name string, current, epoch int32, partitions ...int32) {
			asked := kmsg.OffsetForLeaderEpochRequestTopic{Topic: name}
			for _, p := range partitions {
				asked.Partitions = append(asked.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: p, CurrentLeaderEpoch: current, LeaderEpoch: epoch})
			}
			ask(s, label, &kmsg.OffsetForLeaderEpochRequest{Version: v, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{asked}})
		}
		if v < 2 {
			end("a version below 2", topic.name, -1, 0, 0)
			return
		}
		end("the leader's epoch", topic.name, 0, 0, 0, 1, 2, -1)
		end("a later epoch", topic.name, -1, 1, 0, 1)
		end("no epoch", topic.name, -1, -1, 0, 1)
		end("a negative epoch", topic.name, -1, -2, 0, 1)
		end("a later leader epoch", topic.name, 1, 0, 0, 2)
		end("a negative leader epoch", topic.name, -2, 0, 0)
		end("a partition twice", topic.name, -1, 0, 0, 0)
		end("no partitions", topic.name, -1, 0)
		end("an unknown topic", s.name("missing"), -1, 0, 0)
	})
}

func TestDeleteRecords(t *testing.T) {
	compareVersions(t, kmsg.DeleteRecords, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		topic.store(s, 0, record.Encoding{}, "a", "b", "c", "d", "e")
		ask(s, "within a batch", topic.trim(v, 0, 2))
		ask(s, "below the log start", topic.trim(v, 0, 1))
		ask(s, "beyond the end", topic.trim(v, 0, 6))
		ask(s, "a negative offset", topic.trim(v, 0, -2))
		twice := topic.trim(v, 0, 4)
		twice.Topics[0].Partitions = append(twice.Topics[0].Partitions, kmsg.DeleteRecordsRequestTopicPartition{Offset: 3})
		ask(s, "a partition twice", twice)
		ask(s, "all", topic.trim(v, 0, -1))
		ask(s, "an empty partition", topic.trim(v, 1, -1))
		ask(s, "an unknown partition", topic.trim(v, 2, 0))
		ask(s, "an unknown topic", s.missingTopic().trim(v, 0, 0))
		ask(s, "no topics", &kmsg.DeleteRecordsRequest{Version: v})
		ask(s, "no partitions", &kmsg.DeleteRecordsRequest{Version: v, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: topic.name}}})
		ask(s, "a compacted topic", s.createTopic("compacted", 1, "cleanup.policy", "compact").trim(v, 0, 0))
		ask(s, "a topic with both policies", s.createTopic("both", 1, "cleanup.policy", "compact,delete").trim(v, 0, 0))
		end := topic.storeTransaction(s, "open")
		ask(s, "into an open transaction", topic.trim(v, 0, -1))
		end(false)
	})
}

func TestDescribeProducers(t *testing.T) {
	compareVersions(t, kmsg.DescribeProducers, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		id := do(s, &kmsg.InitProducerIDRequest{Version: 1}).ProducerID
		topic.store(s, 0, record.Encoding{Producer: &record.Producer{ID: id}}, "a", "b")
		topic.storeTransaction(s, "committed")(true)
		end := topic.storeTransaction(s, "open")
		describe := func(label, name string, partitions ...int32) {
			ask(s, label, &kmsg.DescribeProducersRequest{Version: v, Topics: []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: partitions}}})
		}
		describe("producers", topic.name, 0, 1, 2, -1)
		describe("a partition twice", topic.name, 1, 1)
		describe("no partitions", topic.name)
		describe("an unknown topic", s.name("missing"), 0)
		describe("an invalid name", "no spaces", 0)
		end(false)
	})
}

func TestDescribeLogDirs(t *testing.T) {
	compareVersions(t, kmsg.DescribeLogDirs, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		topic.store(s, 0, record.Encoding{}, "a", "b")
		describe := func(label string, topics []kmsg.DescribeLogDirsRequestTopic) {
			resp := ask(s, label, &kmsg.DescribeLogDirsRequest{Version: v, Topics: topics})
			for i := range resp.Dirs {
				dir := &resp.Dirs[i]
				dir.Dir, dir.UsableBytes = "", min(dir.UsableBytes, 1)
				dir.Topics = slices.DeleteFunc(dir.Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return !strings.HasPrefix(t.Topic, s.name("")) })
			}
		}
		if v == 0 {
			describe("version 0", nil)
			return
		}
		describe("all topics", nil)
		describe("no topics", []kmsg.DescribeLogDirsRequestTopic{})
		describe("some partitions", []kmsg.DescribeLogDirsRequestTopic{{Topic: topic.name, Partitions: []int32{0, 0, 2, -1}}})
		describe("no partitions", []kmsg.DescribeLogDirsRequestTopic{{Topic: topic.name}})
		describe("an unknown topic", []kmsg.DescribeLogDirsRequestTopic{{Topic: s.name("missing"), Partitions: []int32{0}}})
	})
}
