package guide

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A cluster is replicas 1 to 3, run by the guide's code.
type cluster struct {
	t          *testing.T
	controller controller
	nodes      sync.Map // of *node, by id
}

type node struct {
	log       *log.Log
	partition *replica.Partition
	stop      func()
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, controller: controller{state: replica.NewState([]int32{1, 2, 3}, 2), up: map[int32]*replica.Partition{}}}
	for id := range int32(3) {
		c.start(id+1, t.TempDir(), true)
	}
	return c
}

func (c *cluster) node(id int32) *node {
	found, _ := c.nodes.Load(id)
	n, _ := found.(*node)
	return n
}

func (c *cluster) send(ctx context.Context, f replica.Fetch) (replica.Answer, error) {
	n := c.node(f.Leader)
	if n == nil {
		return replica.Answer{}, log.ErrNotLeader
	}
	return answer(ctx, n.log, n.partition, f, 10*time.Millisecond)
}

func (c *cluster) start(id int32, dir string, intact bool) {
	l, err := log.Open(dir, log.Options{Mode: log.Replicated})
	require.NoError(c.t, err)
	p, err := start(&c.controller, id, l, intact)
	require.NoError(c.t, err)
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { follow(ctx, p, c.send, func(err error) { assert.NoError(c.t, err) }) })
	running.Go(func() {
		for ticks := time.Tick(5 * time.Millisecond); ctx.Err() == nil; {
			assert.NoError(c.t, tick(&c.controller, p, <-ticks))
		}
	})
	stop := sync.OnceFunc(func() {
		cancel()
		running.Wait()
		assert.NoError(c.t, c.controller.down(id))
		p.Close()
		assert.NoError(c.t, l.Close())
	})
	c.t.Cleanup(stop)
	c.nodes.Store(id, &node{l, p, stop})
}

func (c *cluster) awaitValues(id int32, want ...string) {
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		var got []string
		for r, err := range c.node(id).log.Records(log.Earliest, log.ReadCommitted) {
			require.NoError(t, err)
			got = append(got, string(r.Value))
		}
		require.Equal(t, want, got)
	}, time.Minute, time.Millisecond)
}

func batchOf(t *testing.T, enc record.Encoding, value string) record.Batch {
	batch, err := record.AppendBatch(nil, enc, record.Record{Value: []byte(value)})
	require.NoError(t, err)
	return batch
}

func TestReplicasKeepWhatWasAcknowledgedThroughFailoverAndALostDisk(t *testing.T) {
	c := newCluster(t)
	produceTo := func(id int32, value string) error {
		_, err := produceToAll(t.Context(), c.node(id).partition, batchOf(t, record.Encoding{}, value))
		return err
	}
	require.NoError(t, produceTo(1, "deleted"))
	require.NoError(t, produceTo(1, "first"))
	require.ErrorIs(t, produceTo(2, "refused"), log.ErrNotLeader)
	require.NoError(t, deleteRecords(t.Context(), c.node(1).partition, 1))

	c.node(1).stop()
	require.NoError(t, produceTo(2, "second"))
	c.node(3).stop()
	require.ErrorIs(t, produceTo(2, "refused"), replica.ErrTooFewInSync)

	c.start(1, t.TempDir(), false)
	c.start(3, c.node(3).log.Dir(), true)
	require.Eventually(t, func() bool { return produceTo(2, "third") == nil }, time.Minute, time.Millisecond)
	for id := range int32(3) {
		c.awaitValues(id+1, "first", "second", "third")
	}
}

func TestAGuardRefusesABatchThatAMarkerHasOvertaken(t *testing.T) {
	c := newCluster(t)
	leader, err := c.node(1).partition.Leader()
	require.NoError(t, err)
	g := &guard{leader: leader, checks: map[int64]*check{}}
	send := func(sequence int32, value string, ask func() error) error {
		pending, err := g.submitBatch(batchOf(t, record.Encoding{Producer: &record.Producer{ID: 1, Sequence: sequence}, Transactional: true}, value), ask)
		if err == nil {
			_, err = pending.Wait(t.Context())
		}
		return err
	}
	commit := func() error {
		_, err := g.submitMarker(record.Marker{ProducerID: 1, Commit: true}).Wait(t.Context())
		return err
	}
	added, notAdded := func() error { return nil }, func() error { return errNotAdded }

	require.ErrorIs(t, send(0, "refused", notAdded), errNotAdded)
	require.NoError(t, send(0, "a", added))
	require.NoError(t, send(1, "b", notAdded), "one answer serves a transaction")
	require.NoError(t, commit())
	require.ErrorIs(t, send(2, "late", notAdded), errNotAdded)
	require.ErrorIs(t, send(2, "overtaken", commit), txn.ErrInvalidTxnState)
	c.awaitValues(3, "a", "b")
	o := c.node(1).log.Offsets()
	require.Equal(t, o.LogEnd, o.LastStable)
}
