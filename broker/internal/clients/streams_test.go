//go:build kafka

package clients

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/interop"
)

// A counting feeds words to the Streams application, and checks each count that it commits.
type counting struct {
	t        *testing.T
	broker   *broker
	app      *process
	input    io.Closer // of the application
	stateDir string

	producer, consumer *kgo.Client
	random             *rand.Rand
	sent, counted      map[string]int
	updates            int
}

func (c *counting) startApp() {
	cmd, err := interop.Counter(c.t.Context(), c.broker.addr, c.stateDir)
	require.NoError(c.t, err)
	c.input, err = cmd.StdinPipe()
	require.NoError(c.t, err)
	c.app = start(c.t, cmd)
}

func (c *counting) send(words int) {
	for range words {
		word := fmt.Sprint("word-", c.random.IntN(50))
		c.sent[word]++
		record := &kgo.Record{Topic: "words", Key: fmt.Append(nil, c.random.Int()), Value: []byte(word)}
		c.producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) {
			if err != nil {
				c.t.Errorf("sending a word: %v", err)
			}
		})
	}
}

// check reads for a moment. Each word's counts must go up by one, and no higher than was sent.
func (c *counting) check() {
	require.True(c.t, c.app.running(), "the application has given up")
	ctx, cancel := context.WithTimeout(c.t.Context(), 20*time.Millisecond)
	defer cancel()
	for record := range c.consumer.PollFetches(ctx).RecordsAll() {
		word := string(record.Key)
		c.counted[word]++
		c.updates++
		require.Equal(c.t, strconv.Itoa(c.counted[word]), string(record.Value), word)
		require.LessOrEqual(c.t, c.counted[word], c.sent[word], word)
	}
}

func (c *counting) until(what string, step func() (done bool)) {
	for deadline := time.Now().Add(patience); !step(); c.check() {
		require.True(c.t, time.Now().Before(deadline), "%s: %d counts so far", what, c.updates)
	}
}

// work returns once the application has caught up with the words so far, while more are under way.
func (c *counting) work() {
	target := 1000
	for _, n := range c.sent {
		target += n
	}
	c.until("waiting for progress", func() bool {
		c.send(20)
		return c.updates >= target
	})
}

func TestStreamsCountsExactlyOnceThroughKills(t *testing.T) {
	b := serve(t, buildStrake(t, t.TempDir()))
	c := &counting{
		t: t, broker: b, stateDir: t.TempDir(),
		producer: connect(t, b.addr, kgo.AlwaysRetryEOF()),
		random:   rand.New(rand.NewPCG(1, 1)), sent: map[string]int{}, counted: map[string]int{},
	}
	admin := kadm.NewClient(c.producer)
	for _, topic := range []string{"words", "counts"} {
		_, err := admin.CreateTopic(t.Context(), 3, 1, nil, topic)
		require.NoError(t, err)
	}
	c.consumer = connect(t, b.addr, kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	c.startApp()

	for _, victim := range []string{"broker", "broker", "application", "broker", "both", "broker", "broker"} {
		c.work()
		t.Logf("killing: %s, after %d counts", victim, c.updates)
		if victim != "broker" {
			c.app.kill()
		}
		if victim != "application" {
			b.kill()
			b.start()
		}
		if victim != "broker" {
			c.startApp()
		}
	}
	c.work()
	require.NoError(t, c.producer.Flush(t.Context()))

	// A count too many would come after the right ones, so read on to the end.
	c.until("waiting for the last counts", func() bool { return maps.Equal(c.sent, c.counted) })
	require.NoError(t, c.input.Close())
	<-c.app.ended
	require.True(t, c.app.cmd.ProcessState.Success())
	require.Equal(t, c.updates, committedRecords(t, b.addr, "counts", 3))
}

// committedRecords counts them in a topic that nobody else writes to any more.
func committedRecords(t *testing.T, addr, topic string, partitions int32) (records int) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	client := connect(t, addr, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for p := range partitions {
		require.NoError(t, client.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: p, Key: []byte("end")}).FirstErr())
	}
	for unfinished := partitions; unfinished > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			if string(record.Key) == "end" {
				unfinished--
			} else {
				records++
			}
		}
	}
	return records
}
