package mirror_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/mirror"
	"github.com/strake/strake/record"
)

func TestTheCopyEndsJustBeforeARefusedRecordHoweverOftenItIsTried(t *testing.T) {
	t.Parallel()
	dated := func(from time.Duration) record.Record {
		return record.Record{Key: []byte("k"), Value: []byte("dated"), Timestamp: time.Now().Add(from)}
	}
	for _, c := range []struct {
		setting, value, code string
		record               record.Record
	}{
		{"max.message.bytes", "2000", "MESSAGE_TOO_LARGE", keyed(noise(5000))},
		{"segment.bytes", "2000", "RECORD_LIST_TOO_LARGE", keyed(noise(5000))},
		{"cleanup.policy", "compact", "INVALID_RECORD", record.Record{Value: []byte("keyless")}},
		{"message.timestamp.after.max.ms", "3600000", "INVALID_TIMESTAMP", dated(2 * time.Hour)},
		{"message.timestamp.before.max.ms", "3600000", "INVALID_TIMESTAMP", dated(-2 * time.Hour)},
	} {
		t.Run(c.setting, func(t *testing.T) {
			l := newLink(t, nil)
			l.to.Create("t", 2, map[string]*string{c.setting: &c.value})
			var records []record.Record
			for _, value := range brokertest.Values("v", 300) {
				records = append(records, keyed(value))
			}
			records[137] = c.record
			l.store(record.None, records...)
			l.from.Produce("t", 1, "other")
			want := l.from.Read("t")

			for _, l.Follow = range []bool{false, true, false} {
				_, err := mirror.Run(l.to.Context(), l.Options)
				require.ErrorContains(t, err, "destination: copy offset 137 of t-0: "+c.code)
				require.ErrorContains(t, err, c.setting)
				require.Equal(t, [][]string{want[0][:137], want[1]}, l.to.Read("t"))
			}
			l.to.Set("t", c.setting, nil)
			l.requireCopies(300 - 137)
			require.Equal(t, want, l.to.Read("t"))
		})
	}
}

func TestABatchThatGrowsAtTheDestinationIsDivided(t *testing.T) {
	l := newLink(t, nil)
	l.to.Create("t", 2, map[string]*string{"max.message.bytes": new("2000"), "compression.type": new("uncompressed")})
	l.store(record.Zstd, slices.Repeat([]record.Record{keyed(noise(100))}, 200)...)
	l.requireCopies(200)
	require.Equal(t, l.from.Read("t"), l.to.Read("t"))
}

// writesOf lets handle stand in for each write to a topic of the destination.
func (l *link) writesOf(topic string, handle func(req *kmsg.ProduceRequest, forward func() kmsg.Response) kmsg.Response) {
	l.To = l.to.Through(func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Topics[0].Topic == topic {
			return handle(produce, forward)
		}
		return forward()
	})
}

// failWrite has the destination answer with an error for one partition, and store the rest.
func failWrite(partition int32, failure *kerr.Error, req *kmsg.ProduceRequest, forward func() kmsg.Response) kmsg.Response {
	t := &req.Topics[0]
	t.Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool { return p.Partition == partition })
	resp := forward().(*kmsg.ProduceResponse)
	resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{
		Topic: t.Topic, TopicID: t.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{Partition: partition, ErrorCode: failure.Code}},
	})
	return resp
}

// requireOthersKept has one partition fail in a round whose other write succeeds.
func (l *link) requireOthersKept(failing int32, failure *kerr.Error, timeout time.Duration) {
	l.requireCopies(0)
	l.from.Produce("t", 0, "a", "b")
	l.from.Produce("t", 1, "c", "d")
	good := l.Options
	l.writesOf("t", func(req *kmsg.ProduceRequest, forward func() kmsg.Response) kmsg.Response {
		return failWrite(failing, failure, req, forward)
	})
	// On a busy machine the limit may fall on another exchange, or on a request under way.
	var total int64
	for l.Timeout = timeout; ; l.Timeout *= 2 {
		copied, err := mirror.Run(l.Context(), l.Options)
		total += copied.Records
		isCutShort := errors.Is(err, context.DeadlineExceeded) && !strings.Contains(err.Error(), failure.Message)
		if !isCutShort || l.Timeout >= brokertest.Patience {
			require.ErrorContains(l, err, failure.Message)
			break
		}
	}
	require.EqualValues(l, 2, total)

	l.Options = good
	l.requireCopies(2)
	require.Equal(l, l.from.Read("t"), l.to.Read("t"))
}

func TestAPartitionThatFailsDoesNotDoubleTheOthers(t *testing.T) {
	t.Parallel()
	for failing, failure := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.CorruptMessage} {
		t.Run(failure.Message, func(t *testing.T) {
			newLink(t, nil).requireOthersKept(int32(failing), failure, brokertest.Patience)
		})
	}
}

// This runs alone, so that nothing else reaches its time limit.
func TestAPartitionThatStaysOfflineDoesNotDoubleTheOthers(t *testing.T) {
	linkOf(t, brokertest.Start(t), brokertest.Start(t), nil).requireOthersKept(0, kerr.KafkaStorageError, time.Second)
}

func TestLostAnswersAndPassingErrorsDoubleNothing(t *testing.T) {
	l := newLink(t, map[string]*string{"max.message.bytes": new("1000")})
	for _, value := range brokertest.Values(noise(600), 4) {
		l.store(record.None, keyed(value))
	}
	l.from.Produce("t", 1, "other")
	var writes atomic.Int32
	l.writesOf("t", func(req *kmsg.ProduceRequest, forward func() kmsg.Response) kmsg.Response {
		switch writes.Add(1) {
		case 1, 5:
			forward()
			return nil
		case 2:
			return failWrite(0, kerr.NotLeaderForPartition, req, forward)
		case 4:
			return nil
		}
		return forward()
	})
	l.requireCopies(5)
	require.Equal(t, l.from.Read("t"), l.to.Read("t"))
}

func TestAnInterruptedMirrorRecordsWhatWasInFlight(t *testing.T) {
	l := newLink(t, map[string]*string{"max.message.bytes": new("1000")})
	for _, value := range brokertest.Values(noise(600), 3) {
		l.store(record.None, keyed(value))
	}
	ctx, interrupt := context.WithCancel(t.Context())
	l.writesOf("t", func(_ *kmsg.ProduceRequest, forward func() kmsg.Response) kmsg.Response {
		interrupt()
		return forward()
	})
	copied, err := mirror.Run(ctx, l.Options)
	require.ErrorIs(t, err, context.Canceled)
	require.Positive(t, copied.Records)
	l.requireCopies(3 - copied.Records)
	require.Equal(t, l.from.Read("t"), l.to.Read("t"))
}

func TestPairsWhoseFirstWriteFailsAreWrittenAgain(t *testing.T) {
	l := newLink(t, nil)
	l.from.Produce("t", 0, "a")
	var writes atomic.Int32
	l.writesOf(mirror.SyncTopic, func(req *kmsg.ProduceRequest, forward func() kmsg.Response) kmsg.Response {
		if writes.Add(1) == 1 {
			return failWrite(0, kerr.UnknownServerError, req, forward)
		}
		return forward()
	})
	l.requireFailure("write to strake-offset-syncs: UNKNOWN_SERVER_ERROR")
	l.requireCopies(0)
}

func TestTheCallersProducerOptionsApply(t *testing.T) {
	l := newLink(t, nil)
	l.To = append(l.To, kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(kgo.Lz4Compression()))
	l.store(record.None, slices.Repeat([]record.Record{keyed("again and again")}, 100)...)
	l.requireCopies(100)
	first := l.to.Records("t")[0][0]
	require.EqualValues(t, record.NoProducer, first.ProducerID)
	require.EqualValues(t, record.LZ4, first.Attrs.CompressionType())
}
