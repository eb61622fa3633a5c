//go:build kafka

package mirror_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/internal/interop"
	"github.com/strake/strake/record"
)

func TestWithApacheKafka(t *testing.T) {
	node, err := interop.NewBroker(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(node.Kill)
	require.NoError(t, node.Start(t.Context()))
	// Each link has a topic of its own, since they share the node.
	toKafka := func(t *testing.T, topic string) *link {
		l := linkOf(t, brokertest.Start(t), brokertest.At(t, node.Addr), nil)
		l.Topic = topic
		if topic != "t" {
			l.from.Create(topic, 1, nil)
		}
		return l
	}
	send := func(l *link, records ...*kgo.Record) {
		client := l.from.Client(kgo.DefaultProduceTopic(l.Topic), kgo.ProducerBatchMaxBytes(4<<20))
		require.NoError(l, client.ProduceSync(l.Context(), records...).FirstErr())
	}
	ahead := time.Now().Add(2 * time.Hour)
	sendAhead := func(l *link) {
		send(l, kgo.StringRecord("a"), kgo.StringRecord("b"), &kgo.Record{Value: []byte("ahead"), Timestamp: ahead}, kgo.StringRecord("c"))
	}

	t.Run("a timestamp two hours ahead is copied", func(t *testing.T) {
		l := toKafka(t, "ahead")
		sendAhead(l)
		l.requireCopies(4)
		require.Equal(t, ahead.UnixMilli(), l.to.Records(l.Topic)[0][2].Timestamp.UnixMilli())
		require.Empty(t, l.said.Take())
	})
	t.Run("a topic with Kafka's limit refuses just that record", func(t *testing.T) {
		l := toKafka(t, "refusing")
		l.to.Create(l.Topic, 1, nil)
		sendAhead(l)
		for range 2 {
			l.requireFailure("copy offset 2 of refusing-0: INVALID_TIMESTAMP")
			require.Equal(t, []string{"a", "b"}, l.to.Read(l.Topic)[0])
		}
		require.Contains(t, l.said.Take(), "setting=message.timestamp.after.max.ms copy=3600000")
	})
	t.Run("a record that fits only compressed goes there and back", func(t *testing.T) {
		l := toKafka(t, "t")
		for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
			l.store(codec, keyed("small"), keyed(strings.Repeat("clause ", 250_000)))
		}
		l.requireCopies(8)
		back := &link{T: t, Options: l.Options, from: l.from, to: brokertest.Start(t)}
		back.From, back.To = l.To, back.to.Seeds()
		back.requireCopies(8)
		back.requireCopies(0)
		back.requireSameRecords()
		require.Empty(t, l.said.Take())
	})
	t.Run("the copy follows the source's settings", func(t *testing.T) {
		l := toKafka(t, "following")
		for _, retention := range []string{"3600000", "-1"} {
			l.from.Set(l.Topic, "retention.ms", &retention)
			l.requireCopies(0)
			require.Eventually(t, func() bool { return l.to.Settings(l.Topic)["retention.ms"] == retention }, brokertest.Patience, 10*time.Millisecond)
		}
		l.from.Set(l.Topic, "max.message.bytes", new("3000000"))
		send(l, kgo.StringRecord(noise(2<<20)))
		l.requireCopies(1)
	})
}
