//go:build kafka

package oracle

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/record"
)

// recently is a time that no retention has reached, and that is not taken for the present.
var recently = began.Add(-time.Hour).UnixMilli()

// batchOf has one record for each value, with that as its key too.
func batchOf(s *session, enc record.Encoding, values ...string) []byte {
	if enc.Now == 0 {
		enc.Now = recently
	}
	var records []record.Record
	for _, v := range values {
		records = append(records, record.Record{Key: []byte(v), Value: []byte(v)})
	}
	b, err := record.AppendBatch(nil, enc, records...)
	require.NoError(s, err)
	return b
}

// resealed returns a batch with other bytes at a position, and the CRC to go with them.
func resealed(batch []byte, at int, with ...byte) []byte {
	batch = slices.Clone(batch)
	copy(batch[at:], with)
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func (t testTopic) write(v int16, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: v, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

// store writes a batch, unrecorded.
func (t testTopic) store(s *session, partition int32, enc record.Encoding, values ...string) {
	resp := do(s, t.write(8, partition, batchOf(s, enc, values...)))
	require.Zero(s, resp.Topics[0].Partitions[0].ErrorCode)
}

func (s *session) missingTopic() testTopic { return testTopic{s.name("missing"), [16]byte{0xf0}} }

func TestProduce(t *testing.T) {
	compareVersions(t, kmsg.Produce, func(s *session, v int16) {
		topic := s.createTopic("t", 2)
		good := batchOf(s, record.Encoding{}, "a", "b")
		if v < 3 {
			ask(s, "a version below 3", topic.write(v, 0, good))
			return
		}
		ask(s, "a batch", topic.write(v, 0, good))
		for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
			ask(s, "compressed by "+codec.String(), topic.write(v, 1, batchOf(s, record.Encoding{Codec: codec}, strings.Repeat("a", 200))))
		}
		change := func(label string, change func(*kmsg.ProduceRequest)) {
			req := topic.write(v, 0, good)
			change(req)
			ask(s, label, req)
		}
		change("acks from the leader", func(r *kmsg.ProduceRequest) { r.Acks = 1 })
		change("invalid acks", func(r *kmsg.ProduceRequest) { r.Acks = 2 })
		change("invalid acks for an unknown partition", func(r *kmsg.ProduceRequest) { r.Acks, r.Topics[0].Partitions[0].Partition = -2, 9 })
		change("a negative timeout", func(r *kmsg.ProduceRequest) { r.TimeoutMillis = -1 })
		change("no topics", func(r *kmsg.ProduceRequest) { r.Topics = nil })
		change("no partitions", func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions = nil })
		change("a known and an unknown topic", func(r *kmsg.ProduceRequest) {
			r.Topics = append(r.Topics, s.missingTopic().write(v, 0, good).Topics...)
		})
		ask(s, "an unknown partition", topic.write(v, 2, good))
		ask(s, "a negative partition", topic.write(v, -1, good))
		ask(s, "an empty name or id", testTopic{}.write(v, 0, good))

		unacknowledged := topic.write(v, 0, good)
		unacknowledged.Acks = 0
		s.send(unacknowledged)
		ask(s, "after a write without acks", topic.write(v, 0, good))
		unacknowledged.Topics[0].Partitions[0].Partition = 9
		ask(s, "a failure without acks", unacknowledged)

		change("a partition twice", func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions = slices.Repeat(r.Topics[0].Partitions, 2) })
	})
}

func TestProduceOfBadBatches(t *testing.T) {
	compareVersions(t, kmsg.Produce, func(s *session, v int16) {
		if v < 3 {
			return
		}
		topic := s.createTopic("t", 1, "max.message.bytes", "1000", "cleanup.policy", "compact", "message.timestamp.after.max.ms", "60000")
		good := batchOf(s, record.Encoding{}, "a", "b")
		flipped := slices.Clone(good)
		flipped[len(flipped)-2] ^= 1
		keyless, err := record.AppendBatch(nil, record.Encoding{Now: recently}, record.Record{Key: []byte("k")}, record.Record{})
		require.NoError(s, err)
		for _, c := range []struct {
			label string
			batch []byte
		}{
			{"empty records", []byte{}},
			{"a batch that is cut short", good[:len(good)-1]},
			{"a header that is cut short", good[:10]},
			{"two batches", slices.Concat(good, good)},
			{"a wrong CRC", flipped},
			{"magic 1", resealed(good, 16, 1)},
			{"magic 3", resealed(good, 16, 3)},
			{"a base offset", resealed(good, 7, 5)},
			{"an unknown codec", resealed(good, 22, 7)},
			{"bytes that are not gzip", resealed(good, 22, 1)},
			{"a wrong count", resealed(good, 60, 3)},
			{"a wrong last offset", resealed(good, 26, 5)},
			{"a marker", record.AppendMarker(nil, record.Marker{Commit: true}, recently)},
			{"a batch that is too large", batchOf(s, record.Encoding{}, strings.Repeat("a", 500))},
			{"a record without a key", keyless},
			{"a time in the future", batchOf(s, record.Encoding{Now: began.Add(24 * time.Hour).UnixMilli()}, "a")},
			{"a negative sequence", resealed(good, 43, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0)},
			{"a stray byte after the batch", slices.Concat(good, []byte{0})},
		} {
			ask(s, c.label, topic.write(v, 0, c.batch))
		}
	})
}

func TestProduceWithSequencesAndAppendTimes(t *testing.T) {
	compareVersions(t, kmsg.Produce, func(s *session, v int16) {
		if v < 3 {
			return
		}
		topic := s.createTopic("t", 2)
		id := do(s, &kmsg.InitProducerIDRequest{Version: 1}).ProducerID
		send := func(label string, partition int32, epoch int16, sequence int32) {
			ask(s, label, topic.write(v, partition, batchOf(s, record.Encoding{Producer: &record.Producer{ID: id, Epoch: epoch, Sequence: sequence}}, "a")))
		}
		send("the first sequence", 0, 0, 0)
		send("the next sequence", 0, 0, 1)
		send("a duplicate", 0, 0, 0)
		send("a gap in the sequence", 0, 0, 5)
		send("a new epoch that does not start at 0", 0, 1, 2)
		send("a new epoch", 0, 1, 0)
		send("an old epoch", 0, 0, 2)
		send("a later sequence on a partition that never held a record", 1, 0, 3)

		stamped := s.createTopic("stamped", 1, "message.timestamp.type", "LogAppendTime")
		ask(s, "append time", stamped.write(v, 0, batchOf(s, record.Encoding{}, "a")))
	})
}
