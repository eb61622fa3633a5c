//go:build kafka

package oracle

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

// read asks, without a session, for each partition by index from an offset.
func (t testTopic) read(v int16, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID, req.MinBytes = v, -1, 1
	topic := kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		topic.Partitions = append(topic.Partitions, p)
	}
	if offsets != nil {
		req.Topics = []kmsg.FetchRequestTopic{topic}
	}
	return req
}

// storeTransaction writes one record in a transaction, and returns what ends it.
func (t testTopic) storeTransaction(s *session, name string) (end func(commit bool)) {
	id := s.name(name)
	producer := await(s, &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: &id, TransactionTimeoutMillis: 60_000},
		func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	await(s, &kmsg.AddPartitionsToTxnRequest{
		Version: 1, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
	}, func(r *kmsg.AddPartitionsToTxnResponse) bool { return r.Topics[0].Partitions[0].ErrorCode == 0 })
	req := t.write(8, 0, batchOf(s, record.Encoding{Producer: &record.Producer{ID: producer.ProducerID, Epoch: producer.ProducerEpoch}, Transactional: true}, name))
	req.TransactionID = &id
	written := do(s, req).Topics[0].Partitions[0]
	require.Zero(s, written.ErrorCode)
	return func(commit bool) {
		do(s, &kmsg.EndTxnRequest{Version: 1, TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Commit: commit})
		stable := t.list(2, -1)
		stable.IsolationLevel = 1
		await(s, stable, func(r *kmsg.ListOffsetsResponse) bool { return r.Topics[0].Partitions[0].Offset > written.BaseOffset+1 })
	}
}

func TestFetch(t *testing.T) {
	compareVersions(t, kmsg.Fetch, func(s *session, v int16) {
		topic := s.createTopic("t", 3)
		topic.store(s, 0, record.Encoding{}, "a", "b")
		topic.store(s, 0, record.Encoding{Codec: record.Gzip}, "c")
		topic.store(s, 1, record.Encoding{}, "d")
		ask(s, "from the start", topic.read(v, 0, 0, 0))
		ask(s, "from within a batch and from the end", topic.read(v, 1, 1))
		ask(s, "out of range, and an unknown partition", topic.read(v, 4, -1, -2, 0))
		ask(s, "no topics", topic.read(v))
		ask(s, "an unknown topic", s.missingTopic().read(v, 0))
		ask(s, "an empty name or id", testTopic{}.read(v, 0))

		type partition = kmsg.FetchRequestTopicPartition
		change := func(label string, change func(*kmsg.FetchRequest, *partition)) {
			req := topic.read(v, 0, 0)
			change(req, &req.Topics[0].Partitions[0])
			ask(s, label, req)
		}
		change("committed", func(r *kmsg.FetchRequest, p *partition) { r.IsolationLevel, p.FetchOffset = 1, 3 })
		change("an unknown isolation level", func(r *kmsg.FetchRequest, _ *partition) { r.IsolationLevel = 2 })
		change("a response of one byte", func(r *kmsg.FetchRequest, _ *partition) { r.MaxBytes = 1 })
		change("a response of no bytes", func(r *kmsg.FetchRequest, _ *partition) { r.MaxBytes = 0 })
		change("a negative limit", func(r *kmsg.FetchRequest, _ *partition) { r.MaxBytes = -1 })
		change("a partition of no bytes", func(_ *kmsg.FetchRequest, p *partition) { p.PartitionMaxBytes = 0 })
		change("a negative limit", func(_ *kmsg.FetchRequest, p *partition) { p.PartitionMaxBytes = -1 })
		change("a wait for more than there is", func(r *kmsg.FetchRequest, _ *partition) { r.MinBytes, r.MaxWaitMillis = 1<<20, 10 })
		change("a negative wait", func(r *kmsg.FetchRequest, _ *partition) { r.MinBytes, r.MaxWaitMillis = 1<<20, -1 })
		change("a partition twice", func(_ *kmsg.FetchRequest, p *partition) { p.Partition, p.FetchOffset = 1, 1 })
		change("no partitions", func(r *kmsg.FetchRequest, _ *partition) { r.Topics[0].Partitions = nil })
		change("a rack", func(r *kmsg.FetchRequest, _ *partition) { r.Rack = "rack" })
		change("another cluster's id", func(r *kmsg.FetchRequest, _ *partition) { r.ClusterID = new("other") })
		change("the leader's epoch", func(_ *kmsg.FetchRequest, p *partition) { p.CurrentLeaderEpoch = 0 })
		change("a later leader epoch", func(_ *kmsg.FetchRequest, p *partition) { p.CurrentLeaderEpoch = 1 })
		change("a negative leader epoch", func(_ *kmsg.FetchRequest, p *partition) { p.CurrentLeaderEpoch = -2 })
		change("the last batch's epoch", func(_ *kmsg.FetchRequest, p *partition) { p.LastFetchedEpoch, p.FetchOffset = 0, 2 })
		change("a log that has diverged", func(_ *kmsg.FetchRequest, p *partition) { p.LastFetchedEpoch, p.FetchOffset = 0, 9 })
		change("a last batch of a later epoch", func(_ *kmsg.FetchRequest, p *partition) { p.LastFetchedEpoch = 1 })
		claim := func(r *kmsg.FetchRequest, replica int32) {
			if v < 15 {
				r.ReplicaID = replica
			} else {
				r.ReplicaState.ID = replica
			}
		}
		change("a debugging consumer", func(r *kmsg.FetchRequest, _ *partition) { claim(r, -2) })
		change("a claim to be a replica", func(r *kmsg.FetchRequest, _ *partition) { claim(r, 7) })

		do(s, topic.trim(2, 0, 2))
		ask(s, "below the log start", topic.read(v, 1))
		ask(s, "at the log start", topic.read(v, 2))

		waiting := topic.read(v, 3, 1, 0)
		waiting.MaxWaitMillis = 30_000
		finish := begin(s.another(), "a long poll", waiting)
		topic.store(s, 2, record.Encoding{}, "e")
		finish()
	})
}

func TestFetchOfTransactionsAndZstd(t *testing.T) {
	compareVersions(t, kmsg.Fetch, func(s *session, v int16) {
		topic := s.createTopic("t", 1)
		topic.storeTransaction(s, "aborted")(false)
		topic.storeTransaction(s, "committed")(true)
		end := topic.storeTransaction(s, "open")
		for level := range int8(2) {
			req := topic.read(v, 0)
			req.IsolationLevel = level
			ask(s, "transactions", req)
		}
		end(false)

		zstd := s.createTopic("zstd", 1, "compression.type", "zstd")
		zstd.store(s, 0, record.Encoding{}, "a")
		ask(s, "a topic that compresses by zstd", zstd.read(v, 0))
	})
}

func TestFetchSessions(t *testing.T) {
	compareVersions(t, kmsg.Fetch, func(s *session, v int16) {
		if v < 7 {
			return
		}
		topic := s.createTopic("t", 3)
		in := func(label string, id, epoch int32, req *kmsg.FetchRequest) *kmsg.FetchResponse {
			req.SessionID, req.SessionEpoch = id, epoch
			return ask(s, label, req)
		}
		forgetting := func(partitions ...int32) *kmsg.FetchRequest {
			req := topic.read(v)
			req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: topic.name, TopicID: topic.id, Partitions: partitions}}
			return req
		}
		in("an unknown session with epoch -1", 12345, -1, topic.read(v, 0))
		in("an unknown session with epoch 0", 12345, 0, topic.read(v, 0))
		in("an unknown session", 12345, 1, topic.read(v, 0))
		in("an epoch without a session", 0, 1, topic.read(v, 0))
		in("a negative epoch", 0, -2, topic.read(v, 0))
		in("a session of nothing", 0, 0, topic.read(v))

		id := in("a new session", 0, 0, topic.read(v, 0, 0)).SessionID
		in("no news", id, 1, topic.read(v))
		in("an epoch again", id, 1, topic.read(v))
		topic.store(s, 0, record.Encoding{}, "a")
		topic.store(s, 1, record.Encoding{}, "b")
		for epoch := range int32(3) {
			narrow := topic.read(v)
			narrow.MaxBytes = 1
			in("turns under the limit", id, 2+epoch, narrow)
		}
		in("moving on, and one more partition", id, 5, topic.read(v, 1, 1, 0))
		do(s, topic.trim(2, 0, 1))
		in("a new log start", id, 6, topic.read(v))
		in("an error", id, 7, topic.read(v, 9))
		in("an error that lasts", id, 8, topic.read(v))
		in("an error that has passed", id, 9, topic.read(v, 1))
		topic.store(s, 1, record.Encoding{}, "c")
		in("a forgotten partition", id, 10, forgetting(1, 9))
		other := int16(13)
		if v >= 13 {
			other = 12
		}
		in("a change between names and ids", id, 11, topic.read(other))
		in("forgetting all", id, 11, forgetting(0, 2))
		in("after forgetting all", id, 12, topic.read(v))

		id = in("a new session", 0, 0, topic.read(v, 1)).SessionID
		next := in("a session in place of another", id, 0, topic.read(v, 1)).SessionID
		in("a session that was replaced", id, 1, topic.read(v))
		in("closing a session", next, -1, topic.read(v))
		in("a session that was closed", next, 1, topic.read(v))

		id = in("a new session", 0, 0, topic.read(v, 1)).SessionID
		do(s, &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: 30_000, TopicNames: []string{topic.name}})
		await(s, topic.list(1, -1), func(r *kmsg.ListOffsetsResponse) bool { return r.Topics[0].Partitions[0].ErrorCode == 3 })
		in("a topic that was deleted", id, 1, topic.read(v))
		s.createTopic("t", 1)
		in("a topic that was made again", id, 2, topic.read(v))
	})
}
