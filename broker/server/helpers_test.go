package server_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// patience only bounds a test that is failing.
const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A node is a server that a test talks to, and may restart.
type node struct {
	*server.Server
	t    *testing.T
	ctx  context.Context
	dir  string
	opts server.Options
}

func start(t *testing.T, opts server.Options) *node {
	t.Helper()
	return startIn(t, t.TempDir(), opts)
}

func startIn(t *testing.T, dir string, opts server.Options) *node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	n := &node{t: t, ctx: ctx, dir: dir, opts: opts}
	n.open()
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	return n
}

// open takes a new port, since another test may have got the last one.
func (n *node) open() { n.openAt(n.opts.Listen) }

func (n *node) openAt(address string) {
	opts := n.opts
	opts.Listen = address
	s, err := server.Start(n.dir, opts)
	require.NoError(n.t, err)
	n.Server = s
}

// restart keeps the port. The kernel gives that to nobody else while it has a connection.
func (n *node) restart() {
	held := n.dial()
	defer held.Close()
	require.NoError(n.t, askVersions(held))
	require.NoError(n.t, n.Close())
	n.openAt(n.Addr())
}

func (n *node) create(name string, partitions int, settings map[string]string) {
	_, err := n.Catalog().Create(broker.NewTopic{Name: name, Partitions: partitions, Settings: settings})
	require.NoError(n.t, err)
}

func (n *node) log(topic string, partition int32) *log.Log {
	l, err := n.Catalog().Log(topic, partition)
	require.NoError(n.t, err)
	return l
}

func (n *node) client(opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(n.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, opts...)...)
	require.NoError(n.t, err)
	n.t.Cleanup(c.Close)
	return c
}

func (n *node) admin() *kadm.Client { return kadm.NewClient(n.client()) }

func (n *node) produce(c *kgo.Client, topic string, partition int32, values ...string) {
	n.t.Helper()
	var records []*kgo.Record
	for _, v := range values {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(v)})
	}
	require.NoError(n.t, c.ProduceSync(n.ctx, records...).FirstErr())
}

// poll returns at least count values.
func (n *node) poll(c *kgo.Client, count int) (values []string) {
	n.t.Helper()
	for len(values) < count {
		fetches := c.PollFetches(n.ctx)
		require.NoError(n.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

// stored reads a partition without the protocol.
func (n *node) stored(topic string, partition int32, isolation log.Isolation) (values []string) {
	for r, err := range n.log(topic, partition).Records(log.Earliest, isolation) {
		require.NoError(n.t, err)
		values = append(values, string(r.Value))
	}
	return values
}

// storedCodecs returns the codec of each batch in partition 0.
func (n *node) storedCodecs(topic string) (codecs []record.Codec) {
	fetched, err := n.log(topic, 0).Fetch(n.t.Context(), log.FetchRequest{})
	require.NoError(n.t, err)
	defer fetched.Close()
	rest, err := fetched.Bytes()
	require.NoError(n.t, err)
	for len(rest) > 0 {
		var b record.Batch
		b, rest, err = record.Split(rest)
		require.NoError(n.t, err)
		codecs = append(codecs, b.Codec())
	}
	return codecs
}

func eventually(t *testing.T, condition func() bool, what string) {
	t.Helper()
	require.Eventually(t, condition, patience, 5*time.Millisecond, what)
}

func numbered(from, to int) (values []string) {
	for i := from; i < to; i++ {
		values = append(values, strconv.Itoa(i))
	}
	return values
}

func requireCode(t *testing.T, want error, code int16) {
	t.Helper()
	require.Equal(t, want, kerr.ErrorForCode(code))
}

// A socket sends requests exactly as they are given, which a client would not.
type socket struct{ net.Conn }

func (n *node) dial() socket { return n.dialPort(n.Addr()) }

func (n *node) dialPort(address string) socket {
	conn, err := net.Dial("tcp", address)
	require.NoError(n.t, err)
	n.t.Cleanup(func() { conn.Close() })
	require.NoError(n.t, conn.SetDeadline(time.Now().Add(patience)))
	return socket{conn}
}

func (s socket) send(req kmsg.Request) error {
	_, err := s.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 7))
	return err
}

func (s socket) receive(resp kmsg.Response) error {
	var size int32
	if err := binary.Read(s, binary.BigEndian, &size); err != nil {
		return err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(s, frame); err != nil {
		return err
	}
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		return resp.ReadFrom(frame[5:])
	}
	return resp.ReadFrom(frame[4:])
}

func exchange[R kmsg.Response](s socket, req kmsg.Request) (R, error) {
	resp := req.ResponseKind().(R)
	if err := s.send(req); err != nil {
		return resp, err
	}
	return resp, s.receive(resp)
}

func ask[R kmsg.Response](t *testing.T, s socket, req kmsg.Request) R {
	t.Helper()
	resp, err := exchange[R](s, req)
	require.NoError(t, err)
	return resp
}

func batch(t *testing.T, enc record.Encoding, value string) []byte {
	b, err := record.AppendBatch(nil, enc, record.Record{Value: []byte(value)})
	require.NoError(t, err)
	return b
}

func produceRequest(topic string, partition int32, batches []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 8, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batches}},
	}}}
}

func (s socket) produce(t *testing.T, req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	t.Helper()
	return ask[*kmsg.ProduceResponse](t, s, req).Topics[0].Partitions[0]
}

// fetchRequest asks for each partition, by index, from the given offset.
func fetchRequest(topic string, wait time.Duration, offsets ...int64) *kmsg.FetchRequest {
	t := kmsg.FetchRequestTopic{Topic: topic}
	for p, offset := range offsets {
		t.Partitions = append(t.Partitions, kmsg.FetchRequestTopicPartition{Partition: int32(p), FetchOffset: offset, PartitionMaxBytes: 1 << 20})
	}
	return &kmsg.FetchRequest{Version: 11, MaxWaitMillis: int32(wait.Milliseconds()), MinBytes: 1, MaxBytes: 50 << 20, Topics: []kmsg.FetchRequestTopic{t}}
}

func (s socket) fetch(t *testing.T, req *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	t.Helper()
	return ask[*kmsg.FetchResponse](t, s, req).Topics[0].Partitions
}
