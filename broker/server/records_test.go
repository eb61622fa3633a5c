package server_test

import (
	"io"
	"slices"
	"strconv"
	"strings"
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

func TestEachCodecIsStoredAsSentAndReadBack(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	value := strings.Repeat("compressible ", 100)
	for codec, option := range map[record.Codec]kgo.CompressionCodec{
		record.None: kgo.NoCompression(), record.Gzip: kgo.GzipCompression(), record.Snappy: kgo.SnappyCompression(),
		record.LZ4: kgo.Lz4Compression(), record.Zstd: kgo.ZstdCompression(),
	} {
		topic := codec.String()
		n.produce(n.client(kgo.ProducerBatchCompression(option), kgo.AllowAutoTopicCreation()), topic, 0, value)
		require.Equal(t, []record.Codec{codec}, n.storedCodecs(topic))
		require.Equal(t, []string{value}, n.poll(n.client(kgo.ConsumeTopics(topic)), 1))
	}
}

func TestOlderClientsProduceAndConsumeInAGroup(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	for name, versions := range map[string]*kversion.Versions{"0.11": kversion.V0_11_0(), "2.1": kversion.V2_1_0(), "2.8": kversion.V2_8_0()} {
		n.create(name, 1, nil)
		n.produce(n.client(kgo.MaxVersions(versions)), name, 0, "a", "b")
		consumer := n.client(kgo.MaxVersions(versions), kgo.ConsumeTopics(name), kgo.ConsumerGroup(name))
		require.Equal(t, []string{"a", "b"}, n.poll(consumer, 2))
		require.NoError(t, consumer.CommitUncommittedOffsets(n.ctx))
	}
}

func TestARetriedBatchIsStoredOnceAcrossARestart(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s := n.dial()
	id := ask[*kmsg.InitProducerIDResponse](t, s, &kmsg.InitProducerIDRequest{}).ProducerID
	numbered := func(sequence int32) *kmsg.ProduceRequest {
		return produceRequest("t", 0, batch(t, record.Encoding{Producer: &record.Producer{ID: id, Sequence: sequence}}, "v"))
	}
	requireCode(t, nil, s.produce(t, numbered(0)).ErrorCode)
	requireCode(t, nil, s.produce(t, numbered(1)).ErrorCode)

	n.restart()
	s = n.dial()
	retry := s.produce(t, numbered(1))
	requireCode(t, nil, retry.ErrorCode)
	require.EqualValues(t, 1, retry.BaseOffset)
	requireCode(t, kerr.OutOfOrderSequenceNumber, s.produce(t, numbered(3)).ErrorCode)
	require.Len(t, n.stored("t", 0, log.ReadUncommitted), 2)
	require.Greater(t, ask[*kmsg.InitProducerIDResponse](t, s, &kmsg.InitProducerIDRequest{}).ProducerID, id)
}

func TestASecondBatchCannotOvertakeTheFirstOnANewPartition(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s := n.dial()
	send := func(producer int64, sequence int32, value string) int16 {
		enc := record.Encoding{Producer: &record.Producer{ID: producer, Sequence: sequence}}
		return s.produce(t, produceRequest("t", 0, batch(t, enc, value))).ErrorCode
	}
	requireCode(t, kerr.OutOfOrderSequenceNumber, send(1, 1, "second"))
	requireCode(t, nil, send(1, 0, "first"))
	requireCode(t, nil, send(1, 1, "second"))
	require.Equal(t, []string{"first", "second"}, n.stored("t", 0, log.ReadUncommitted))

	require.NoError(t, n.log("t", 0).DeleteBefore(log.Latest))
	requireCode(t, nil, send(2, 7, "a partition that has held records may have forgotten a producer"))
}

func TestRecordsAreNotDeletedFromATopicThatIsOnlyCompacted(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	s := n.dial()
	for i, c := range []struct {
		policy   string
		want     error
		logStart int64
	}{{"compact", kerr.PolicyViolation, 0}, {"compact, delete", nil, 1}, {"delete", nil, 1}, {"", nil, 1}} {
		topic := strconv.Itoa(i)
		n.create(topic, 1, map[string]string{"cleanup.policy": c.policy})
		_, err := n.log(topic, 0).Append(record.Record{Key: []byte("k")})
		require.NoError(t, err)
		resp := ask[*kmsg.DeleteRecordsResponse](t, s, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: log.Latest}},
		}}})
		requireCode(t, c.want, resp.Topics[0].Partitions[0].ErrorCode)
		require.Equal(t, c.logStart, n.log(topic, 0).Offsets().LogStart, c.policy)
	}
}

func TestBadBatchesAreRefusedWithKafkasCodes(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	n.create("compacted", 1, map[string]string{"cleanup.policy": "compact"})
	good := batch(t, record.Encoding{}, "v")
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	old, badAcks := produceRequest("t", 0, good), produceRequest("t", 0, good)
	old.Version, badAcks.Acks = 2, 2
	earlyZstd := produceRequest("t", 0, batch(t, record.Encoding{Codec: record.Zstd}, strings.Repeat("x", 200)))
	earlyZstd.Version = 6

	const limit, overhead = 1_048_588, 72
	largest := batch(t, record.Encoding{}, strings.Repeat("x", limit-overhead))
	require.Len(t, largest, limit)

	s := n.dial()
	for _, c := range []struct {
		want *kerr.Error
		req  *kmsg.ProduceRequest
	}{
		{kerr.UnknownTopicOrPartition, produceRequest("missing", 0, good)},
		{kerr.UnknownTopicOrPartition, produceRequest("t", -1, good)},
		{kerr.CorruptMessage, produceRequest("t", 0, flipped)},
		{kerr.InvalidRecord, produceRequest("t", 0, good[:40])},
		{kerr.InvalidRecord, produceRequest("t", 0, nil)},
		{kerr.InvalidRecord, produceRequest("t", 0, slices.Concat(good, good))},
		{kerr.InvalidRecord, produceRequest("t", 0, record.AppendMarker(nil, record.Marker{Commit: true}, 1))},
		{kerr.InvalidRecord, produceRequest("compacted", 0, good)},
		{kerr.MessageTooLarge, produceRequest("t", 0, batch(t, record.Encoding{}, strings.Repeat("x", limit-overhead+1)))},
		{kerr.InvalidTxnState, produceRequest("t", 0, batch(t, record.Encoding{Producer: &record.Producer{ID: 5}, Transactional: true}, "v"))},
		{kerr.UnsupportedVersion, old},
		{kerr.UnsupportedCompressionType, earlyZstd},
		{kerr.InvalidRequiredAcks, badAcks},
	} {
		requireCode(t, c.want, s.produce(t, c.req).ErrorCode)
	}
	require.Zero(t, n.log("t", 0).Offsets().LogEnd)
	requireCode(t, nil, s.produce(t, produceRequest("t", 0, largest)).ErrorCode)
}

func TestAcksZeroGetsNoAnswerAndAFailureHangsUp(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	s, req := n.dial(), produceRequest("t", 0, batch(t, record.Encoding{}, "v"))
	req.Acks = 0
	require.NoError(t, s.send(req))
	require.EqualValues(t, 1, s.fetch(t, fetchRequest("t", 0, 0))[0].HighWatermark, "the next answer is the fetch's")

	req.Topics[0].Topic = "missing"
	_, err := exchange[*kmsg.ProduceResponse](s, req)
	require.ErrorIs(t, err, io.EOF)
}

func TestALongPollEndsWhenEnoughHasArrived(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 2, nil)
	one := batch(t, record.Encoding{}, "v")
	waiting, req := n.dial(), fetchRequest("t", time.Hour, 0, 0)
	req.MinBytes = int32(2 * len(one))
	require.NoError(t, waiting.send(req))

	producer := n.dial()
	require.Empty(t, producer.fetch(t, fetchRequest("t", 20*time.Millisecond, 0))[0].RecordBatches, "or when its time is up")
	producer.produce(t, produceRequest("t", 1, one))
	producer.produce(t, produceRequest("t", 0, one))

	resp := req.ResponseKind().(*kmsg.FetchResponse)
	require.NoError(t, waiting.receive(resp))
	for _, p := range resp.Topics[0].Partitions {
		require.Len(t, p.RecordBatches, len(one))
	}
}

func TestOnlyAFetchsFirstBatchMayExceedItsLimits(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 3, nil)
	s, one := n.dial(), batch(t, record.Encoding{}, "v")
	for _, p := range []int32{1, 1, 2} {
		s.produce(t, produceRequest("t", p, one))
	}
	for maxBytes, want := range map[int][]int{0: {0, 1, 0}, 2 * len(one): {0, 2, 0}, 3 * len(one): {0, 2, 1}} {
		req := fetchRequest("t", time.Hour, 0, 0, 0)
		req.MaxBytes = int32(maxBytes)
		for i, p := range s.fetch(t, req) {
			require.Len(t, p.RecordBatches, want[i]*len(one), "partition %d within %d bytes", i, maxBytes)
		}
	}
}

func TestAFetchThatCannotSucceedDoesNotWait(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 3, nil)
	partitions := n.dial().fetch(t, fetchRequest("t", time.Hour, 1, -1, 0, 0))
	for i, want := range []error{kerr.OffsetOutOfRange, kerr.OffsetOutOfRange, nil, kerr.UnknownTopicOrPartition} {
		requireCode(t, want, partitions[i].ErrorCode)
	}
}

func TestOffsetsAreListedByTimeAndMoveWithDeleteRecords(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	for _, ms := range []int64{1000, 3000, 2000} {
		_, err := n.log("t", 0).Append(record.Record{Timestamp: time.UnixMilli(ms)})
		require.NoError(t, err)
	}
	s := n.dial()
	list := func(spec int64) kmsg.ListOffsetsResponseTopicPartition {
		return ask[*kmsg.ListOffsetsResponse](t, s, &kmsg.ListOffsetsRequest{Version: 11, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: spec}},
		}}}).Topics[0].Partitions[0]
	}
	for spec, want := range map[int64]int64{log.Earliest: 0, log.Latest: 3, log.MaxTimestamp: 1, 1500: 1, 3001: -1} {
		require.Equal(t, want, list(spec).Offset, "spec %d", spec)
	}
	requireCode(t, kerr.UnsupportedVersion, list(-7).ErrorCode)

	trim := func(offset int64) kmsg.DeleteRecordsResponseTopicPartition {
		return ask[*kmsg.DeleteRecordsResponse](t, s, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
		}}}).Topics[0].Partitions[0]
	}
	requireCode(t, kerr.OffsetOutOfRange, trim(4).ErrorCode)
	require.EqualValues(t, 2, trim(2).LowWatermark)
	require.EqualValues(t, 2, list(log.Earliest).Offset)
	require.EqualValues(t, 3, trim(-1).LowWatermark)

	epochEnd := ask[*kmsg.OffsetForLeaderEpochResponse](t, s, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{}},
	}}})
	require.EqualValues(t, 3, epochEnd.Topics[0].Partitions[0].EndOffset)
}
