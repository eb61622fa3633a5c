//go:build kafka

package oracle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// outsider commits for a group without being in it.
func outsider(group string) *groupMember { return &groupMember{group: group, generation: -1} }

func (m *groupMember) commit(v int16, topic string, offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	t := kmsg.OffsetCommitRequestTopic{Topic: topic}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: 3})
	}
	return &kmsg.OffsetCommitRequest{
		Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{t},
	}
}

func withMetadata(req *kmsg.OffsetCommitRequest, metadata string) *kmsg.OffsetCommitRequest {
	req.Topics[0].Partitions[0].Metadata = &metadata
	return req
}

// offsetFetchRequest fills in the fields of the versions for one group and for many.
func offsetFetchRequest(v int16, group string, topics []kmsg.OffsetFetchRequestTopic) *kmsg.OffsetFetchRequest {
	asked := kmsg.OffsetFetchRequestGroup{Group: group, MemberEpoch: -1}
	if topics != nil {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return &kmsg.OffsetFetchRequest{Version: v, Group: group, Topics: topics, Groups: []kmsg.OffsetFetchRequestGroup{asked}}
}

func offsetsIn(topic string, partitions ...int32) []kmsg.OffsetFetchRequestTopic {
	return []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
}

func TestOffsetCommitFromOutsideAGroup(t *testing.T) {
	compareVersions(t, kmsg.OffsetCommit, func(s *session, v int16) {
		topic, m := s.createTopic("t", 2).name, outsider(s.name("g"))
		try := func(label string, req *kmsg.OffsetCommitRequest) {
			ask(s, label, req)
			ask(s, "after "+label, offsetFetchRequest(7, req.Group, offsetsIn(topic, 0, 1)))
		}
		try("an unknown topic", m.commit(v, s.name("unknown"), 1, 0))
		try("no partitions", m.commit(v, topic, 1))
		ask(s, "nothing was committed", describeGroupsRequest(6, m.group))
		try("a generation of an unknown group", m.but(func(m *groupMember) { m.generation = 0 }).commit(v, topic, 2, 0))
		try("a member id and generation -1", m.but(func(m *groupMember) { m.id = "stranger" }).commit(v, topic, 3, 0))
		try("an instance id and generation -1", m.but(func(m *groupMember) { m.instance = new("stranger") }).commit(v, topic, 4, 0))
		try("generation -2", m.but(func(m *groupMember) { m.generation = -2 }).commit(v, topic, 5, 0))
		try("a generation of an empty group", m.but(func(m *groupMember) { m.generation = 0 }).commit(v, topic, 6, 0))
		try("unknown partitions", m.commit(v, topic, 7, -1, 1, 2))
		try("a negative offset", m.commit(v, topic, -5, 0))
		twice := m.commit(v, topic, 8, 0, 0)
		twice.Topics[0].Partitions[1].Offset = 9
		try("a repeated partition", twice)
		for _, metadata := range []string{"", strings.Repeat("m", 4096), strings.Repeat("m", 4097), strings.Repeat("é", 4096), strings.Repeat("🙂", 2049)} {
			try("metadata", withMetadata(m.commit(v, topic, int64(len(metadata)), 0, 1), metadata))
		}
		try("an empty group id", outsider("").commit(v, topic, 10, 0))
		ask(s, "an empty group id", describeGroupsRequest(6, ""))
		ask(s, "an empty group id", &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{""}})
		ask(s, "a group id over 1024 bytes", outsider(s.name(strings.Repeat("g", 1024))).commit(v, topic, 11, 0))
	})
}

func TestOffsetCommitOfAMember(t *testing.T) {
	compareVersions(t, kmsg.OffsetCommit, func(s *session, v int16) {
		topic := s.createTopic("t", 1).name
		a := newStaticMember(s.name("g"), "a", topic).enter(s)
		ask(s, "before the assignment", a.commit(v, topic, 1, 0))
		do(s, a.sync(3, a))
		ask(s, "a stable group", a.commit(v, topic, 2, 0))
		a.impostors(func(label string, m *groupMember) { ask(s, label, m.commit(v, topic, 3, 0, 1)) })
		ask(s, "an outsider", outsider(a.group).commit(v, topic, 4, 0))
		ask(s, "an outsider's long metadata", withMetadata(outsider(a.group).commit(v, topic, 4, 0), strings.Repeat("m", 4097)))
		newGroupMember(a.group).knock(s, 5)
		ask(s, "during a rebalance", a.commit(v, topic, 5, 0))
		ask(s, "what members committed", offsetFetchRequest(7, a.group, nil))
	})
}

// holdOffset commits for a member, in a transaction that stays open until end is called.
func holdOffset(s *session, label string, m *groupMember, topic string) (end func()) {
	id := s.name(label)
	producer := await(s, &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: &id, TransactionTimeoutMillis: 60_000},
		func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	added := do(s, &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Group: m.group})
	require.Zero(s, added.ErrorCode)
	ask(s, label, &kmsg.TxnOffsetCommitRequest{
		Version: 3, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 99}}}},
	})
	return func() {
		do(s, &kmsg.EndTxnRequest{Version: 3, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Commit: true})
		// Kafka writes its markers after it has answered, and gives a new epoch only then.
		await(s, &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: &id, TransactionTimeoutMillis: 60_000},
			func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	}
}

func TestTxnOffsetCommitOfAMember(t *testing.T) {
	compare(t, func(s *session) {
		topic := s.createTopic("t", 1).name
		a := newStaticMember(s.name("g"), "a", topic).enter(s)
		holdOffset(s, "before the assignment", a, topic)
		do(s, a.sync(3, a))
		holdOffset(s, "a stable group", a, topic)
		holdOffset(s, "an outsider", outsider(a.group), topic)
		a.impostors(func(label string, m *groupMember) {
			if m.group != "" {
				holdOffset(s, label, m, topic)
			}
		})
		do(s, a.leave(3))
		holdOffset(s, "a member id and generation -1 in an empty group", a.but(func(m *groupMember) { m.generation = -1 }), topic)
	})
}

func TestOffsetFetch(t *testing.T) {
	compareVersions(t, kmsg.OffsetFetch, func(s *session, v int16) {
		topic, m := s.createTopic("t", 3).name, outsider(s.name("g"))
		do(s, withMetadata(m.commit(8, topic, 5, 0, 1), "note"))
		ask(s, "some partitions", offsetFetchRequest(v, m.group, offsetsIn(topic, -1, 0, 1, 2, 3)))
		ask(s, "no partitions", offsetFetchRequest(v, m.group, offsetsIn(topic)))
		ask(s, "no topics", offsetFetchRequest(v, m.group, []kmsg.OffsetFetchRequestTopic{}))
		ask(s, "an unknown topic", offsetFetchRequest(v, m.group, offsetsIn("no such topic", 0)))
		ask(s, "an unknown group", offsetFetchRequest(v, s.name("unknown"), offsetsIn(topic, 0)))
		ask(s, "a repeated name", offsetFetchRequest(v, m.group, offsetsIn(topic, 0, 0)))
		if v >= 2 {
			ask(s, "all topics", offsetFetchRequest(v, m.group, nil))
			ask(s, "all topics of an unknown group", offsetFetchRequest(v, s.name("unknown"), nil))
		}
		if v >= 8 {
			req := offsetFetchRequest(v, m.group, nil)
			req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: s.name("unknown"), MemberEpoch: -1})
			req.Groups[0].MemberID, req.Groups[0].MemberEpoch = new("stranger"), 7
			ask(s, "two groups, and a member", req)
			ask(s, "no groups", &kmsg.OffsetFetchRequest{Version: v})
		}
		if v >= 7 {
			other := s.createTopic("u", 1).name
			holdOffset(s, "over a committed offset", m, topic)
			holdOffset(s, "over no offset", m, other)
			for _, topics := range [][]kmsg.OffsetFetchRequestTopic{nil, offsetsIn(topic, 0, 1), offsetsIn(other, 0)} {
				req := offsetFetchRequest(v, m.group, topics)
				ask(s, "an open transaction", req)
				req.RequireStable = true
				ask(s, "stable offsets", req)
			}
		}
	})
}

func offsetDeleteRequest(group string, partitions []int32, topics ...string) *kmsg.OffsetDeleteRequest {
	req := &kmsg.OffsetDeleteRequest{Group: group}
	for _, topic := range topics {
		t := kmsg.OffsetDeleteRequestTopic{Topic: topic}
		for _, p := range partitions {
			t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
		}
		req.Topics = append(req.Topics, t)
	}
	return req
}

func TestOffsetDelete(t *testing.T) {
	compare(t, func(s *session) {
		read, unread, first := s.createTopic("read", 2).name, s.createTopic("unread", 2).name, []int32{0}
		fill := func(group string) string {
			do(s, outsider(group).commit(8, read, 1, 0, 1))
			do(s, outsider(group).commit(8, unread, 1, 0, 1))
			return group
		}
		try := func(label string, req *kmsg.OffsetDeleteRequest) {
			ask(s, label, req)
			ask(s, "after "+label, offsetFetchRequest(7, req.Group, offsetsIn(unread, 0, 1)))
			ask(s, "after "+label, offsetFetchRequest(7, req.Group, offsetsIn(read, 0, 1)))
		}
		try("an unknown group", offsetDeleteRequest(s.name("unknown"), first, read, "no such topic"))
		ask(s, "an empty group id", offsetDeleteRequest("", first, read))
		plain := fill(s.name("plain"))
		try("no topics", offsetDeleteRequest(plain, first))
		try("no partitions", offsetDeleteRequest(plain, nil, read))
		try("unknown partitions", offsetDeleteRequest(plain, []int32{-1, 0, 2}, read, "no such topic"))
		try("a repeated partition", offsetDeleteRequest(plain, []int32{0, 0}, unread))
		try("every offset", offsetDeleteRequest(plain, []int32{0, 1}, read, unread))
		ask(s, "a group with no offsets left", describeGroupsRequest(6, plain))

		consumer := newGroupMember(fill(s.name("consumer")), read).settle(s)
		try("a live consumer", offsetDeleteRequest(consumer.group, first, read, unread))
		do(s, consumer.leave(3))
		try("a consumer that has left", offsetDeleteRequest(consumer.group, first, read))

		worker := newGroupMember(fill(s.name("connect")), read)
		worker.protocolType = "connect"
		try("a live group of another type", offsetDeleteRequest(worker.settle(s).group, first, unread))
		do(s, worker.leave(3))
		try("an empty group of another type", offsetDeleteRequest(worker.group, first, unread))

		garbled := newStaticMember(fill(s.name("garbled")), "a").join(5)
		garbled.Protocols[0].Metadata = []byte("?")
		do(s, garbled)
		try("a subscription that cannot be read", offsetDeleteRequest(garbled.Group, first, unread))

		held := fill(s.name("held"))
		end := holdOffset(s, "before OffsetDelete", outsider(held), read)
		try("an open transaction", offsetDeleteRequest(held, first, read))
		end()
		ask(s, "a transaction whose offset was deleted", offsetFetchRequest(7, held, nil))
		end = holdOffset(s, "before DeleteGroups", outsider(held), read)
		ask(s, "an open transaction", &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{held}})
		end()
		ask(s, "a transaction whose group was deleted", offsetFetchRequest(7, held, nil))
	})
}
