package clustertest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs/simfs"
)

var (
	powerLosses   = flag.Int("power-losses", 2, "how often each cluster on the simulated disk loses power under load")
	powerClusters = flag.Int("power-clusters", 2, "how many such clusters there are")
)

// A grid has all of a cluster's directories on one simulated disk, so that they lose power at one step.
type grid struct {
	*cluster
	disk   *simfs.FS
	random *rand.Rand

	// What has been acknowledged. One client at a time adds to each.
	records, committed, aborted, topics []string
	offsets                             map[string]int64
}

func TestNothingAcknowledgedIsLostWhenAllNodesLosePower(t *testing.T) {
	for seed := range *powerClusters {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g := &grid{cluster: newCluster(t, 3), disk: simfs.New(1), random: rand.New(rand.NewPCG(uint64(seed), 0)), offsets: map[string]int64{}}
			for _, n := range g.nodes {
				n.opts.Catalog.Log.SegmentBytes = 4 << 10
				n.opts.Catalog.Volume.JournalBytes = 64 << 10
				if seed%2 == 1 {
					n.opts.Catalog.Volume = nil
				}
			}
			g.failWhileStarting()
			g.powerUp()
			g.create("records", 1)
			g.create("pairs", 2)
			for round := range *powerLosses {
				g.workUntilPowerFails(round)
				if round%2 == 1 {
					g.failWhileStarting()
				}
				g.powerUp()
			}
			g.verify()
			t.Logf("%d records, %d commits, %d aborts and %d topics", len(g.records), len(g.committed), len(g.aborted), len(g.topics))
		})
	}
}

// failWhileStarting cuts the power at a random step of the founding or the recovery, or else at its end.
func (g *grid) failWhileStarting() {
	defer g.disk.Mount()()
	g.disk.DieAt(1 + g.random.IntN(1<<(5+g.random.IntN(5))))
	for id, n := range g.nodes {
		var err error
		n.Server, err = server.Start(g.disk.Path(fmt.Sprint("node-", id)), n.opts)
		if !g.disk.Dead() {
			require.NoError(g.t, err, "node %d", id)
		}
	}
	eventually(g.t, "the power to fail, or a node to be ready", func() bool {
		ctx, cancel := context.WithTimeout(g.t.Context(), time.Millisecond)
		defer cancel()
		return g.disk.Dead() || g.nodes[1].AwaitReady(ctx) == nil
	})
	g.disk.Kill()
	g.closeAll()
	g.disk = g.disk.Crash(g.random.Uint64())
}

func (g *grid) powerUp() {
	disk := g.disk
	g.t.Cleanup(disk.Mount())
	go func() {
		for !disk.Dead() && pause.For(g.t.Context(), time.Millisecond) == nil {
			disk.RunBackground()
		}
	}()
	for id, n := range g.nodes {
		n.dir = disk.Path(fmt.Sprint("node-", id))
		n.start()
	}
	g.t.Cleanup(g.closeAll)
	g.awaitReady()
}

func (g *grid) closeAll() {
	var running server.Nodes
	for _, n := range g.nodes {
		if n.Server != nil {
			running = append(running, n.Server)
		}
		n.Server = nil
	}
	if err := running.Close(); !g.disk.Dead() {
		require.NoError(g.t, err)
	}
}

// workUntilPowerFails cuts it a random number of steps after each client has had an acknowledgement.
// Every other time, all that was not synced is lost.
func (g *grid) workUntilPowerFails(round int) {
	ctx, cancel := context.WithCancel(g.t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	var unserved atomic.Int64
	work := func(client *kgo.Client, call func(client *kgo.Client, name string, count int64) error) {
		unserved.Add(1)
		served := sync.OnceFunc(func() { unserved.Add(-1) })
		context.AfterFunc(ctx, client.Close)
		clients.Go(func() {
			for count := int64(1); ctx.Err() == nil; count++ {
				if call(client, fmt.Sprint("r", round, "n", count), count) == nil {
					served()
				}
				_ = pause.For(ctx, time.Millisecond) // The loop sees the context.
			}
		})
	}
	work(g.client(), func(client *kgo.Client, value string, _ int64) error {
		return keep(&g.records, value, client.ProduceSync(ctx, &kgo.Record{Topic: "records", Value: []byte(value)}).FirstErr())
	})
	work(g.client(kgo.TransactionalID("pairs")), func(client *kgo.Client, value string, count int64) error {
		if count%4 == 0 {
			return keep(&g.aborted, value, writePair(ctx, client, value, kgo.TryAbort))
		}
		return keep(&g.committed, value, writePair(ctx, client, value, kgo.TryCommit))
	})
	group := fmt.Sprint("group", round)
	work(g.client(), func(client *kgo.Client, _ string, count int64) error {
		var offsets kadm.Offsets
		offsets.AddOffset("records", 0, count, -1)
		err := kadm.NewClient(client).CommitAllOffsets(ctx, group, offsets)
		if err == nil {
			g.offsets[group] = count
		}
		return err
	})
	work(g.client(), func(client *kgo.Client, topic string, count int64) error {
		// Each mapping slows the simulated disk down, so few topics are made.
		_ = pause.For(ctx, time.Duration(count-1)*200*time.Millisecond) // The call sees the context.
		_, err := kadm.NewClient(client).CreateTopic(ctx, 2, -1, nil, topic)
		return keep(&g.topics, topic, err)
	})
	eventually(g.t, "an acknowledgement for each client", func() bool { return unserved.Load() == 0 })

	last := g.disk.Steps() + g.random.IntN(1500)
	g.disk.BeforeStep(func(step simfs.Step) {
		if step.Number >= last {
			g.disk.Kill()
		}
	})
	eventually(g.t, "the power to fail", g.disk.Dead)
	g.closeAll()
	g.disk = g.disk.Crash([]uint64{simfs.LoseAll, g.random.Uint64()}[round%2])
}

func keep(acknowledged *[]string, value string, err error) error {
	if err == nil {
		*acknowledged = append(*acknowledged, value)
	}
	return err
}

func writePair(ctx context.Context, client *kgo.Client, value string, end kgo.TransactionEndTry) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	err := client.ProduceSync(ctx, &kgo.Record{Topic: "pairs", Value: []byte(value)}, &kgo.Record{Topic: "pairs", Partition: 1, Value: []byte(value)}).FirstErr()
	if err != nil {
		return errors.Join(err, client.EndTransaction(ctx, kgo.TryAbort))
	}
	return client.EndTransaction(ctx, end)
}

// settled returns what every replica of a partition has, once each has a last value.
func (g *grid) settled(topic string, partition int32, last string) (values []string) {
	eventually(g.t, "the last value in "+topic, func() bool {
		values, _ = g.nodes[1].stored(topic, partition)
		return slices.Contains(values, last)
	})
	g.awaitStored(topic, partition, values)
	return values
}

func among(values, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !slices.Contains(wanted, value) })
}

func (g *grid) verify() {
	t, client, admin := g.t, g.client(), g.admin()
	last := g.produce(client, "records", 0, 0, 1)[0]
	require.Equal(t, g.records, among(g.settled("records", 0, last), g.records))

	require.NoError(t, writePair(soon(t), g.client(kgo.TransactionalID("pairs")), last, kgo.TryCommit))
	pairs := g.settled("pairs", 0, last)
	require.Equal(t, pairs, g.settled("pairs", 1, last), "a transaction is committed in part")
	require.Equal(t, g.committed, among(pairs, g.committed))
	require.Empty(t, among(pairs, g.aborted))

	for group, offset := range g.offsets {
		fetched, err := admin.FetchOffsets(soon(t), group)
		require.NoError(t, err)
		require.GreaterOrEqual(t, fetched["records"][0].At, offset, group)
	}
	for _, topic := range g.topics {
		g.awaitInSync(topic, 1, 3)
		g.produce(client, topic, 1, 0, 1)
	}
}
