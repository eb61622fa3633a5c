package main

import (
	"bufio"
	"fmt"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"
)

// A relay is a broker in a process of its own, with a producer, and a consumer of all its partitions.
type relay struct {
	b                  *testing.B
	broker             *exec.Cmd
	producer, consumer *kgo.Client
	written, next      int32
	warmUp             time.Duration
}

// newRelay's producer writes to the first so many partitions in turn.
func newRelay(b *testing.B, partitions, written int32) *relay {
	r := &relay{b: b, written: written}
	r.broker = exec.CommandContext(b.Context(), "strake", "serve", b.TempDir(), "--listen", "127.0.0.1:0", "--http", "", "--sync", "never")
	stderr, err := r.broker.StderrPipe()
	require.NoError(b, err)
	require.NoError(b, r.broker.Start())
	b.Cleanup(func() { _ = r.broker.Wait() })
	var addr []string
	for said := bufio.NewScanner(stderr); addr == nil && said.Scan(); {
		addr = regexp.MustCompile(` kafka=(\S+)`).FindStringSubmatch(said.Text())
	}
	require.NotNil(b, addr, "the server did not start")
	client := func(opts ...kgo.Opt) *kgo.Client {
		c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr[1]))...)
		require.NoError(b, err)
		b.Cleanup(c.Close)
		return c
	}
	r.producer = client(kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	_, err = kadm.NewClient(r.producer).CreateTopic(b.Context(), partitions, 1, nil, "t")
	require.NoError(b, err)
	r.consumer = client(kgo.ConsumeTopics("t"))
	r.pass(2 * int(written))
	r.warmUp = r.processorTime()
	return r
}

// processorTime returns what the broker has used, in all its threads.
func (r *relay) processorTime() time.Duration {
	const schedulerClock = 2
	clock := int32(^r.broker.Process.Pid<<3 | schedulerClock) // as clock_getcpuclockid has it
	var used unix.Timespec
	require.NoError(r.b, unix.ClockGettime(clock, &used))
	return time.Duration(used.Nano())
}

// used returns the microseconds of processor time since the warm-up.
func (r *relay) used() float64 { return float64((r.processorTime() - r.warmUp).Microseconds()) }

// pass sends records one by one, each once the consumer has the last, so that each costs
// a Produce and a Fetch.
func (r *relay) pass(records int) {
	for range records {
		r.next = (r.next + 1) % r.written
		sent := &kgo.Record{Topic: "t", Partition: r.next, Value: make([]byte, 100)}
		require.NoError(r.b, r.producer.ProduceSync(r.b.Context(), sent).FirstErr())
		fetches := r.consumer.PollFetches(r.b.Context())
		require.NoError(r.b, fetches.Err())
		require.Equal(r.b, 1, fetches.NumRecords())
	}
}

// BenchmarkFetchSession compares the broker's processor time a record under a consumer of
// 1,000 partitions with that under a consumer of one.
//
// The two brokers take turns. With turns of one record they run at the same rate. With longer
// ones the first runs many times faster and keeps its caches warm, since its client does not
// go through 1,000 partitions for each fetch.
func BenchmarkFetchSession(b *testing.B) {
	const partitions, records = 1000, 100
	for _, c := range []struct{ written, turn int }{{1, 1}, {partitions, 1}, {1, records}, {partitions, records}} {
		b.Run(fmt.Sprintf("written=%d/turn=%d", c.written, c.turn), func(b *testing.B) {
			one, many := newRelay(b, 1, 1), newRelay(b, partitions, int32(c.written))
			for b.Loop() {
				for range records / c.turn {
					one.pass(c.turn)
					many.pass(c.turn)
				}
			}
			oneUsed, manyUsed := one.used(), many.used()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(oneUsed/float64(b.N*records), "µs/record-of-1")
			b.ReportMetric(manyUsed/float64(b.N*records), "µs/record-of-1000")
			b.ReportMetric(manyUsed/oneUsed, "ratio")
		})
	}
}
