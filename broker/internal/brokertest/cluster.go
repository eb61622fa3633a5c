// Package brokertest drives a cluster over Kafka's protocol, for the tests of
// the mirror and the offset service.
package brokertest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
)

// Patience is how long a test waits for what should happen at once.
const Patience = time.Minute

// A Cluster fails its test whenever a request fails.
type Cluster struct {
	Addr string
	// Server is nil if the cluster was not started here.
	Server *server.Server
	Admin  *kadm.Client

	t        *testing.T
	ctx      context.Context
	client   *kgo.Client
	defaults log.Options
}

// Start runs a Strake broker until the test ends.
func Start(t *testing.T) *Cluster { return StartWith(t, log.Options{}) }

// StartWith is [Start] with other defaults for the broker's topics.
func StartWith(t *testing.T, defaults log.Options) *Cluster {
	defaults.Sync = log.SyncNever
	s := serve(t, t.TempDir(), "127.0.0.1:0", defaults)
	c := At(t, s.Addr())
	c.Server, c.defaults = s, defaults
	return c
}

func serve(t *testing.T, dir, addr string, defaults log.Options) *server.Server {
	s, err := server.Start(dir, server.Options{Listen: addr, Catalog: broker.Options{Log: defaults}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// At connects to a broker that is running.
func At(t *testing.T, addr string) *Cluster {
	ctx, cancel := context.WithTimeout(t.Context(), 5*Patience)
	t.Cleanup(cancel)
	c := &Cluster{Addr: addr, t: t, ctx: ctx}
	c.client = c.Client()
	c.Admin = kadm.NewClient(c.client)
	return c
}

// Silent returns the address of a socket that takes connections and never answers.
func Silent(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// Restart stops the server if it runs, and starts it at the same address.
func (c *Cluster) Restart() {
	require.NoError(c.t, c.Server.Close())
	c.Server = serve(c.t, c.Server.Catalog().Dir(), c.Addr, c.defaults)
}

// TakeOffline restarts the server without a partition's directory.
func (c *Cluster) TakeOffline(topic string, partition int32) {
	require.NoError(c.t, c.Server.Close())
	require.NoError(c.t, os.RemoveAll(filepath.Join(c.Server.Catalog().Dir(), fmt.Sprint(topic, "-", partition))))
	c.Restart()
}

// Context ends when the test has taken far too long.
func (c *Cluster) Context() context.Context { return c.ctx }

// Seeds says how to reach the cluster.
func (c *Cluster) Seeds() []kgo.Opt { return []kgo.Opt{kgo.SeedBrokers(c.Addr)} }

// Client returns one that produces to the partition that a record names.
func (c *Cluster) Client(opts ...kgo.Opt) *kgo.Client {
	client, err := peer.Dial(c.Seeds(), append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// Create makes a topic, and waits until the broker knows it.
func (c *Cluster) Create(topic string, partitions int32, settings map[string]*string) {
	_, err := c.Admin.CreateTopic(c.ctx, partitions, 1, settings, topic)
	require.NoError(c.t, err)
	require.Eventually(c.t, func() bool {
		_, err := peer.Describe(c.ctx, c.client, topic)
		return err == nil
	}, Patience, 10*time.Millisecond)
}

// Set gives a topic a setting, or with nil takes it away.
func (c *Cluster) Set(topic, name string, value *string) {
	change := kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value}
	if value == nil {
		change.Op = kadm.DeleteConfig
	}
	altered, err := c.Admin.AlterTopicConfigs(c.ctx, []kadm.AlterConfig{change}, topic)
	require.NoError(c.t, err)
	require.NoError(c.t, altered[0].Err)
}

// Settings returns those that are in force for a topic.
func (c *Cluster) Settings(topic string) map[string]string {
	described, err := c.Admin.DescribeTopicConfigs(c.ctx, topic)
	require.NoError(c.t, err)
	settings := make(map[string]string)
	for _, config := range described[0].Configs {
		settings[config.Key] = config.MaybeValue()
	}
	return settings
}

// Values returns count distinct ones.
func Values(prefix string, count int) []string {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprint(prefix, i)
	}
	return values
}

// Produce appends values, each its own key.
func (c *Cluster) Produce(topic string, partition int32, values ...string) {
	client := c.Client() // a new one, which knows the topic as it is now
	defer client.Close()
	c.send(client, topic, partition, values)
}

func (c *Cluster) send(client *kgo.Client, topic string, partition int32, values []string) {
	records := make([]*kgo.Record, len(values))
	for i, v := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Key: []byte(v), Value: []byte(v)}
	}
	require.NoError(c.t, client.ProduceSync(c.ctx, records...).FirstErr())
}

// Begin appends values in a transaction, named after the first, that end ends.
func (c *Cluster) Begin(topic string, partition int32, values ...string) (end func(kgo.TransactionEndTry)) {
	client := c.Client(kgo.TransactionalID(values[0]))
	require.NoError(c.t, client.BeginTransaction())
	c.send(client, topic, partition, values)
	return func(how kgo.TransactionEndTry) { require.NoError(c.t, client.EndTransaction(c.ctx, how)) }
}

// Commit stores a group's positions in a topic, by partition.
func (c *Cluster) Commit(group, topic string, positions ...int64) {
	var offsets kadm.Offsets
	for p, position := range positions {
		offsets.AddOffset(topic, int32(p), position, -1)
	}
	require.NoError(c.t, kadm.NewClient(c.Client()).CommitAllOffsets(c.ctx, group, offsets))
}

// Committed returns a group's positions in a topic.
func (c *Cluster) Committed(group, topic string) map[int32]int64 {
	fetched, err := c.Admin.FetchOffsets(c.ctx, group)
	require.NoError(c.t, err)
	positions := make(map[int32]int64)
	for p, o := range fetched[topic] {
		positions[p] = o.At
	}
	return positions
}

// Join adds a member that commits nothing to a group, and waits for its assignment.
func (c *Cluster) Join(group, topic string) (leave func()) {
	member := c.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	require.Eventually(c.t, func() bool {
		_, generation := member.GroupMetadata()
		return generation > 0
	}, Patience, time.Millisecond)
	return member.Close
}

// Trim deletes the records before an offset.
func (c *Cluster) Trim(topic string, partition int32, before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, before, -1)
	deleted, err := c.Admin.DeleteRecords(c.ctx, offsets)
	require.NoError(c.t, err)
	require.NoError(c.t, deleted.Error())
}

// Records returns a topic's committed records, by partition.
func (c *Cluster) Records(topic string) [][]*kgo.Record {
	t, err := peer.Describe(c.ctx, c.client, topic)
	require.NoError(c.t, err)
	low, high, err := peer.Bounds(c.ctx, c.client, t, log.ReadCommitted)
	require.NoError(c.t, err)
	records := make([][]*kgo.Record, len(low))
	for reader := peer.NewReader(c.client, t, low, high); !reader.Done(); {
		polled, err := reader.Poll(c.ctx)
		require.NoError(c.t, err)
		for _, r := range polled {
			records[r.Partition] = append(records[r.Partition], r)
		}
	}
	return records
}

// Read returns the values of [Cluster.Records].
func (c *Cluster) Read(topic string) [][]string {
	records := c.Records(topic)
	values := make([][]string, len(records))
	for p := range records {
		for _, r := range records[p] {
			values[p] = append(values[p], string(r.Value))
		}
	}
	return values
}
