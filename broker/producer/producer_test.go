package producer_test

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/producer"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A slowBroker has topic t, with three partitions, behind a proxy that counts
// requests and holds some back.
type slowBroker struct {
	*server.Server
	proxy net.Listener
	hold  func(kmsg.Key)

	mu   sync.Mutex
	seen map[kmsg.Key]int
}

func startBroker(t testing.TB, hold func(kmsg.Key)) *slowBroker {
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s, err := server.Start(t.TempDir(), server.Options{
		Advertise: proxy.Addr().String(), Catalog: broker.Options{Log: log.Options{Sync: log.SyncNever}},
	})
	require.NoError(t, err)
	_, err = s.Catalog().Create(broker.NewTopic{Name: "t", Partitions: 3})
	require.NoError(t, err)

	b := &slowBroker{Server: s, proxy: proxy, hold: hold, seen: map[kmsg.Key]int{}}
	var relays sync.WaitGroup
	relays.Go(func() {
		for client, err := proxy.Accept(); err == nil; client, err = proxy.Accept() {
			relays.Go(func() { b.relay(client) })
		}
	})
	t.Cleanup(func() {
		proxy.Close()
		relays.Wait()
		require.NoError(t, s.Close())
	})
	return b
}

func (b *slowBroker) relay(client net.Conn) {
	defer client.Close()
	upstream, err := net.Dial("tcp", b.Addr())
	if err != nil {
		return
	}
	defer upstream.Close()
	go func() { _, _ = io.Copy(client, upstream) }()
	for head := make([]byte, 6); err == nil; {
		if _, err = io.ReadFull(client, head); err != nil {
			return
		}
		key := kmsg.Key(binary.BigEndian.Uint16(head[4:]))
		b.mu.Lock()
		b.seen[key]++
		b.mu.Unlock()
		b.hold(key)
		if _, err = upstream.Write(head); err == nil {
			_, err = io.CopyN(upstream, client, int64(binary.BigEndian.Uint32(head))-2)
		}
	}
}

// requests returns how many of each kind have come since the last call.
func (b *slowBroker) requests() map[kmsg.Key]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	seen := b.seen
	b.seen = map[kmsg.Key]int{}
	return seen
}

func (b *slowBroker) recordCounts() (counts []int64) {
	for _, l := range b.Catalog().Logs() {
		counts = append(counts, l.Offsets().LogEnd)
	}
	return counts
}

func (b *slowBroker) producer(t testing.TB, opts producer.Options, client ...kgo.Opt) *producer.Producer {
	p, err := producer.New(append(client, kgo.SeedBrokers(b.proxy.Addr().String()), kgo.ProducerLinger(0)), opts)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func metadataTakes(delay time.Duration) func(kmsg.Key) {
	return func(key kmsg.Key) {
		if key == kmsg.Metadata {
			time.Sleep(delay)
		}
	}
}

func send(t testing.TB, p *producer.Producer, topic string) <-chan error {
	outcome := make(chan error, 1)
	p.Send(t.Context(), &kgo.Record{Topic: topic, Value: []byte("v")}, func(_ *kgo.Record, err error) { outcome <- err })
	return outcome
}

// The cases of KIP-912 and KIP-913. A short limit is a third of the time that
// metadata takes. Where that must be reached, the metadata also waits for the
// send to fail, so that a busy machine cannot let it in first.
func TestTheFirstSendWhenMetadataIsSlow(t *testing.T) {
	const short, delay, long = 200 * time.Millisecond, 600 * time.Millisecond, time.Minute
	for name, c := range map[string]struct {
		opts     producer.Options
		ahead    bool
		timesOut string
	}{
		"1 a long send limit":      {opts: producer.Options{SendTimeout: long}},
		"2 a short send limit":     {opts: producer.Options{SendTimeout: short}, timesOut: "SendTimeout"},
		"3 both limits long":       {opts: producer.Options{SendTimeout: long, SeparateMetadataWait: true}},
		"4 a long metadata limit":  {opts: producer.Options{SendTimeout: short, SeparateMetadataWait: true, MetadataTimeout: long}},
		"5 a short metadata limit": {opts: producer.Options{SendTimeout: short, SeparateMetadataWait: true, MetadataTimeout: short}, timesOut: "MetadataTimeout"},
		"6 fetched ahead":          {opts: producer.Options{SendTimeout: short}, ahead: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sent := make(chan struct{})
			b := startBroker(t, func(key kmsg.Key) {
				if metadataTakes(delay)(key); key == kmsg.Metadata && c.timesOut != "" {
					<-sent
				}
			})
			p := b.producer(t, c.opts)
			if c.ahead {
				partitions, err := p.Cluster("t", long)
				require.NoError(t, err)
				require.Equal(t, []producer.Partition{{ID: 0}, {ID: 1}, {ID: 2}}, partitions)
				require.Zero(t, b.requests()[kmsg.Produce])
			}
			err := <-send(t, p, "t")
			close(sent)
			if c.timesOut != "" {
				require.ErrorIs(t, err, producer.ErrTimeout)
				require.ErrorContains(t, err, c.timesOut)
				_, err = p.Cluster("t", long)
				require.NoError(t, err)
				require.NoError(t, p.Flush(t.Context()))
				require.Equal(t, []int64{0, 0, 0}, b.recordCounts(), "the record does not follow its metadata")
				return
			}
			require.NoError(t, err)
			require.ElementsMatch(t, []int64{1, 0, 0}, b.recordCounts())
			if c.ahead {
				require.Equal(t, map[kmsg.Key]int{kmsg.Produce: 1}, b.requests())
			}
		})
	}
}

func TestClusterKeepsToItsOwnLimitAndReportsAnUnknownTopic(t *testing.T) {
	release := make(chan struct{})
	b := startBroker(t, func(kmsg.Key) { <-release })
	p := b.producer(t, producer.Options{}, kgo.UnknownTopicRetries(0), kgo.MetadataMinAge(10*time.Millisecond))
	_, err := p.Cluster("t", time.Millisecond)
	close(release)
	require.ErrorIs(t, err, producer.ErrTimeout)

	_, err = p.Cluster("later", time.Minute)
	require.ErrorIs(t, err, kerr.UnknownTopicOrPartition)
	_, err = b.Catalog().Create(broker.NewTopic{Name: "later"})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return <-send(t, p, "later") == nil }, time.Minute, time.Millisecond)
}

func TestTheSendLimitCoversAFullBufferButNotDelivery(t *testing.T) {
	release := make(chan struct{})
	b := startBroker(t, func(key kmsg.Key) {
		if key == kmsg.Produce {
			<-release
		}
	})
	p := b.producer(t, producer.Options{SendTimeout: 200 * time.Millisecond}, kgo.MaxBufferedRecords(1))
	_, err := p.Cluster("t", time.Minute)
	require.NoError(t, err)
	buffered := send(t, p, "t")
	err = <-send(t, p, "t")
	close(release)
	require.ErrorIs(t, err, producer.ErrTimeout)
	require.NoError(t, <-buffered)
	require.ElementsMatch(t, []int64{1, 0, 0}, b.recordCounts())
}

func TestWarmUpLeavesThePartitionerAlone(t *testing.T) {
	b := startBroker(t, metadataTakes(0))
	for i, c := range []struct {
		partitioner kgo.Partitioner
		want        []int64
	}{{kgo.RoundRobinPartitioner(), []int64{1, 1, 0}}, {kgo.ManualPartitioner(), []int64{3, 1, 0}}} {
		p := b.producer(t, producer.Options{Partitioner: c.partitioner}, kgo.DefaultProduceTopic("t"))
		for range 2 {
			_, err := p.Cluster("t", time.Minute)
			require.NoError(t, err)
			require.NoError(t, <-send(t, p, ""))
		}
		require.Equal(t, c.want, b.recordCounts(), "partitioner %d", i)
	}
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	_, err := producer.New(nil, producer.Options{})
	require.ErrorContains(t, err, "needs kgo.SeedBrokers")
	_, err = producer.New([]kgo.Opt{kgo.SeedBrokers(startBroker(t, metadataTakes(0)).Addr())}, producer.Options{SendTimeout: -1})
	require.ErrorContains(t, err, "cannot be negative")
}

// BenchmarkFirstSend times a new producer's first record up to its
// acknowledgement, with metadata that takes 10 ms.
func BenchmarkFirstSend(b *testing.B) {
	slow := startBroker(b, metadataTakes(10*time.Millisecond))
	firstSend := func(warm bool) time.Duration {
		p := slow.producer(b, producer.Options{})
		defer p.Close()
		if warm {
			_, err := p.Cluster("t", time.Minute)
			require.NoError(b, err)
		}
		start := time.Now()
		require.NoError(b, <-send(b, p, "t"))
		return time.Since(start)
	}
	var cold, warm time.Duration
	for b.Loop() {
		cold, warm = cold+firstSend(false), warm+firstSend(true)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(cold.Microseconds())/float64(b.N), "cold-µs")
	b.ReportMetric(float64(warm.Microseconds())/float64(b.N), "warm-µs")
	b.ReportMetric(float64(cold)/float64(warm), "cold/warm")
}
