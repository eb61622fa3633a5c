package clustertest

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/ports"
	"github.com/strake/strake/log"
)

// patience bounds every wait, so that a test fails instead of hanging.
const patience = 60 * time.Second

// A cluster is some nodes, which keep their directories and ports through restarts.
type cluster struct {
	t     *testing.T
	nodes map[int32]*node
	// said has all that the nodes have logged, and is shown if the test fails.
	said transcript.Text
}

// A node's options may be changed before it is started.
type node struct {
	*server.Server // nil while it is stopped
	t              *testing.T
	id             int32
	dir            string
	opts           server.Options
}

// newCluster has the voters 1 to count, none of which is started.
func newCluster(t *testing.T, count int) *cluster {
	t.Parallel()
	c := &cluster{t: t, nodes: map[int32]*node{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the nodes said:\n", c.said.String())
		}
	})
	voters := map[int32]string{}
	for id := int32(1); id <= int32(count); id++ {
		n := c.add(id)
		voters[id], n.opts.Cluster.Voters = n.opts.Cluster.Listen, voters
	}
	return c
}

// startCluster returns once every node serves. The changes apply to each node's options.
func startCluster(t *testing.T, count int, changes ...func(*server.Options)) *cluster {
	c := newCluster(t, count)
	for _, n := range c.nodes {
		for _, change := range changes {
			change(&n.opts)
		}
		n.start()
	}
	c.awaitReady()
	return c
}

// add makes a node that is no voter, and does not start it.
func (c *cluster) add(id int32) *node {
	n := &node{t: c.t, id: id, dir: filepath.Join(c.t.TempDir(), "data")}
	n.opts = server.Options{
		Listen: ports.Free(c.t), HTTP: ports.Free(c.t), Logger: slog.New(slog.NewTextHandler(&c.said, nil)).With("at", id),
		Catalog: broker.Options{Self: broker.Node{ID: id}, Volume: &log.VolumeOptions{JournalBytes: 1 << 20}},
		Cluster: server.ClusterOptions{Listen: ports.Free(c.t), ScrubRate: -1},
	}
	c.nodes[id] = n
	c.t.Cleanup(n.halt)
	return n
}

func (c *cluster) awaitReady() {
	for _, n := range c.nodes {
		if n.Server != nil {
			n.awaitReady()
		}
	}
}

func (n *node) start() {
	n.t.Helper()
	var err error
	n.Server, err = server.Start(n.dir, n.opts)
	require.NoError(n.t, err, "node %d", n.id)
}

func (n *node) awaitReady() {
	n.t.Helper()
	require.NoError(n.t, n.AwaitReady(soon(n.t)), "node %d", n.id)
}

// stop is a controlled shutdown.
func (n *node) stop() {
	require.NoError(n.t, n.Close())
	n.Server = nil
}

// halt stops a node without a word to the others, though it closes its logs.
func (n *node) halt() {
	if n.Server != nil {
		require.NoError(n.t, server.Nodes{n.Server}.Close())
		n.Server = nil
	}
}

// stored returns the committed values in a node's replica, which it reads from the directory.
func (n *node) stored(topic string, partition int32) (values []string, err error) {
	l, err := log.Open(filepath.Join(n.dir, fmt.Sprint(topic, "-", partition)), log.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		if err != nil {
			return nil, err
		}
		values = append(values, string(r.Value))
	}
	return values, nil
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, 10*time.Millisecond, what)
}

// client follows changes of leader quickly, and sends a record to the partition that it names.
func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, n := range c.nodes {
		seeds = append(seeds, n.opts.Listen)
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(10 * time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.RequestRetries(1000), kgo.UnknownTopicRetries(1000),
		kgo.ProducerLinger(0),
	}, opts...)...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

func (c *cluster) admin() *kadm.Client { return kadm.NewClient(c.client()) }

// create makes a topic with the default number of replicas, and settings as NAME=VALUE.
func (c *cluster) create(topic string, partitions int32, settings ...string) {
	c.t.Helper()
	configs := map[string]*string{}
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		configs[name] = &value
	}
	_, err := c.admin().CreateTopic(soon(c.t), partitions, -1, configs, topic)
	require.NoError(c.t, err)
}

// produce sends the numbers from first up to end with acks=all, and returns them.
func (c *cluster) produce(client *kgo.Client, topic string, partition int32, first, end int) (values []string) {
	c.t.Helper()
	var records []*kgo.Record
	for i := first; i < end; i++ {
		values = append(values, strconv.Itoa(i))
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(strconv.Itoa(i))})
	}
	require.NoError(c.t, client.ProduceSync(soon(c.t), records...).FirstErr())
	return values
}

// partition returns what the node with the lowest id that runs says of one.
func (c *cluster) partition(topic string, partition int32) (p broker.PartitionMetadata) {
	var asked *node
	for _, n := range c.nodes {
		if n.Server != nil && (asked == nil || n.id < asked.id) {
			asked = n
		}
	}
	found, err := asked.Catalog().Metadata(c.t.Context(), broker.MetadataRequest{Topics: []string{topic}})
	if err == nil && int(partition) < len(found.Topics[0].Partitions) {
		p = found.Topics[0].Partitions[partition]
	}
	return p
}

// leader waits for a partition to have one that runs.
func (c *cluster) leader(topic string, partition int32) (leader *node) {
	c.t.Helper()
	eventually(c.t, "a leader", func() bool {
		p := c.partition(topic, partition)
		if p.Leader != nil {
			leader = c.nodes[p.Leader.ID]
		}
		return p.Leader != nil && leader.Server != nil
	})
	return leader
}

func (c *cluster) awaitInSync(topic string, partition int32, count int) {
	c.t.Helper()
	eventually(c.t, fmt.Sprint(count, " replicas in sync"), func() bool { return len(c.partition(topic, partition).InSync) == count })
}

// awaitStored waits until each of a partition's replicas has just these values.
func (c *cluster) awaitStored(topic string, partition int32, values []string) {
	c.t.Helper()
	replicas := c.partition(topic, partition).Replicas
	require.NotEmpty(c.t, replicas)
	for _, replica := range replicas {
		eventually(c.t, fmt.Sprint("the records on node ", replica.ID), func() bool {
			stored, err := c.nodes[replica.ID].stored(topic, partition)
			return err == nil && slices.Equal(values, stored)
		})
	}
}
