package dlq_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/dlq"
	"github.com/strake/strake/broker/internal/brokertest"
)

func TestTheOriginSurvivesAnyNumberOfRounds(t *testing.T) {
	cluster := brokertest.Start(t)
	cluster.Create("retry", 1, nil)
	producer, consumer := cluster.Client(), cluster.Client(kgo.ConsumeTopics("retry"))
	for _, key := range [][]byte{nil, {}, []byte("key")} {
		original := kgo.Record{
			Topic: "orders", Partition: 3, Offset: 41, Timestamp: time.UnixMilli(1_700_000_000_000), LeaderEpoch: -1,
			Key: key, Value: []byte("value"), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("7")}},
		}
		letter := dlq.Letter{Record: new(original)}
		for round, carrier := range []dlq.Carrier{dlq.InHeader, dlq.InHeader, dlq.InKey, dlq.InKey, dlq.InHeader} {
			if round%2 == 0 {
				letter = letter.Failed()
			} else {
				letter = letter.TimedOut()
			}
			wrapped, err := carrier.Wrap(letter, "retry")
			require.NoError(t, err)
			require.NoError(t, producer.ProduceSync(t.Context(), wrapped).FirstErr())
			consumed := consumer.PollRecords(t.Context(), 1).Records()[0]
			letter, err = carrier.Unwrap(consumed)
			require.NoError(t, err)
			letter.Context = nil
			require.Equal(t, original, *letter.Record)
			require.Equal(t, "retry", consumed.Topic, "the consumed record is left for the commit")
		}
		require.Equal(t, [2]int64{3, 2}, [2]int64{letter.Retries, letter.Timeouts})
	}
}

func TestMetadataHasThePublishedFieldNumbers(t *testing.T) {
	r := &kgo.Record{Topic: "t", Partition: 3, Offset: 4, Timestamp: time.Unix(0, 5), Key: []byte("k")}
	wrapped, err := dlq.InKey.Wrap(dlq.Letter{Record: r, Retries: 1, Timeouts: 7}, "dead")
	require.NoError(t, err)
	const varint, bytes = 0, 2
	require.ElementsMatch(t, []byte{
		1<<3 | varint, 1, 2<<3 | bytes, 1, 't', 3<<3 | varint, 3, 4<<3 | varint, 4, 5<<3 | varint, 5, 6<<3 | bytes, 1, 'k', 7<<3 | varint, 7,
	}, wrapped.Key) // in whichever order the fields come

	letter, err := dlq.InKey.Unwrap(&kgo.Record{Key: []byte("\x08\x01\x12\x01t\x18\x03\x20\x04\x28\x05\x32\x01k\x38\x07")})
	require.NoError(t, err)
	r.LeaderEpoch = -1
	require.Equal(t, dlq.Letter{Record: r, Retries: 1, Timeouts: 7}, letter)
}

func TestWhatIsNoLetterIsRefused(t *testing.T) {
	for _, encoded := range [][]byte{nil, []byte("an ordinary key"), {0x08, 0x01}} {
		_, err := dlq.InKey.Unwrap(&kgo.Record{Key: encoded})
		require.ErrorIs(t, err, dlq.ErrMalformed)
		_, err = dlq.InHeader.Unwrap(&kgo.Record{Headers: []kgo.RecordHeader{{Key: dlq.Header, Value: encoded}}})
		require.ErrorIs(t, err, dlq.ErrMalformed)
	}
	_, err := dlq.InHeader.Wrap(dlq.Letter{}, "dead")
	require.ErrorIs(t, err, dlq.ErrMalformed)
}

func TestAnUnknownCarrierIsRefused(t *testing.T) {
	letter := dlq.Letter{Record: &kgo.Record{Topic: "orders"}}
	wrapped, err := dlq.InKey.Wrap(letter, "dead")
	require.NoError(t, err)
	unknown := dlq.InKey + 1
	_, err = unknown.Wrap(letter, "dead")
	require.ErrorContains(t, err, "unknown dead-letter carrier 2")
	_, err = unknown.Unwrap(wrapped)
	require.ErrorContains(t, err, "unknown dead-letter carrier 2")
}

func Example() {
	consumed := &kgo.Record{Topic: "orders", Partition: 3, Offset: 41}
	for range 3 {
		letter, err := dlq.InHeader.Unwrap(consumed)
		if err != nil {
			panic(err)
		}
		fmt.Println(letter.Topic, letter.Partition, letter.Offset, "retries:", letter.Retries)
		if consumed, err = dlq.InHeader.Wrap(letter.Failed(), "orders-retry"); err != nil {
			panic(err)
		}
	}
	// Output:
	// orders 3 41 retries: 0
	// orders 3 41 retries: 1
	// orders 3 41 retries: 2
}
