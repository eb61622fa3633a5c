package log_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A cluster replicates one partition by Kafka's protocol.
type cluster struct {
	t        *testing.T
	random   *rand.Rand
	replicas []*replica
	leader   *replica
	epoch    int32
	// epochStart is where the leader's log ended when it was elected.
	epochStart int64
	// committed has every batch that has been below anyone's high watermark.
	committed []record.Batch
	// diverged counts the truncations that dropped something.
	diverged, serial int
}

type replica struct {
	*log.Log
	inSync bool
	// reconciled says that it has truncated to match the present leader.
	reconciled bool
}

func TestThreeReplicasConverge(t *testing.T) {
	diverged := 0
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			c := newCluster(t, seed)
			for range 250 {
				c.step()
				c.checkCommitted()
			}
			c.settle()
			want := storedBatches(t, c.leader.Log)
			require.Equal(t, c.committed, want)
			for _, r := range c.replicas {
				require.Equal(t, want, storedBatches(t, r.Log))
				require.Equal(t, c.leader.Offsets().LastStable, r.Offsets().LastStable)
				require.Equal(t, must(c.leader.Producers(t.Context())), must(r.Producers(t.Context())))
				require.Equal(t, offsetsIn(c.leader.Log, log.ReadCommitted), offsetsIn(r.Log, log.ReadCommitted))
			}
			diverged += c.diverged
		})
	}
	require.Greater(t, diverged, 10, "the replicas hardly ever diverged")
}

func newCluster(t *testing.T, seed uint64) *cluster {
	c := &cluster{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	for i := range int64(3) {
		l := newLog(t, log.Options{Mode: log.Replicated, Sync: log.SyncNever, SegmentBytes: 500 + 700*i})
		c.replicas = append(c.replicas, &replica{Log: l, inSync: true})
	}
	c.elect(c.replicas[0])
	return c
}

func (c *cluster) step() {
	r := c.replicas[c.random.IntN(len(c.replicas))]
	switch n := c.random.IntN(20); {
	case n < 7:
		c.produce()
	case n < 15:
		c.fetch(r)
	case n < 17 && r.inSync:
		c.elect(r)
	case n == 17:
		r.inSync = r == c.leader
	case n == 18:
		if r.Log, r.reconciled = reopen(c.t, r.Log), false; r == c.leader {
			c.elect(r)
		}
	}
	highWatermark := int64(math.MaxInt64)
	for _, r := range c.replicas {
		if r.inSync && !r.reconciled {
			return
		}
		if r.inSync {
			highWatermark = min(highWatermark, r.Offsets().LogEnd)
		}
	}
	check(c.leader.SetHighWatermark(highWatermark))
}

func (c *cluster) elect(leader *replica) {
	c.epoch++
	c.leader, c.epochStart = leader, leader.Offsets().LogEnd
	check(leader.BecomeLeader(c.epoch))
	for _, r := range c.replicas {
		r.reconciled = r == leader
	}
}

func (c *cluster) produce() {
	c.serial++
	records := slices.Repeat([]record.Record{value(fmt.Sprint(c.serial))}, 1+c.random.IntN(3))
	id, sequence := c.random.Int64N(2), int32(0)
	for _, p := range must(c.leader.Producers(c.t.Context())) {
		if p.ID == id {
			sequence = p.LastSequence + 1
		}
	}
	switch c.random.IntN(4) {
	case 0:
		must(c.leader.Append(records...))
	case 1:
		end(c.leader.Log, id, 0, c.random.IntN(2) == 0)
	default:
		must(c.leader.AppendBatch(transactional(id, 0, sequence, records...)))
	}
}

// reconcile asks about earlier epochs until the leader answers with one that
// the follower has too.
func (c *cluster) reconcile(r *replica) {
	before := r.Offsets().LogEnd
	for !r.reconciled && r.LatestEpoch() >= 0 {
		asked := r.LatestEpoch()
		shared, leaderEnd := c.leader.EndOffsetForEpoch(asked)
		_, ownEnd := r.EndOffsetForEpoch(shared)
		check(r.TruncateTo(min(leaderEnd, ownEnd)))
		r.reconciled = shared == asked
	}
	if r.reconciled = true; r.Offsets().LogEnd < before {
		c.diverged++
	}
}

func (c *cluster) fetch(r *replica) {
	if r == c.leader {
		return
	}
	c.reconcile(r)
	f := must(c.leader.Fetch(c.t.Context(), log.FetchRequest{
		Offset: r.Offsets().LogEnd, Isolation: log.ReadReplica, MaxBytes: 1 + c.random.Int64N(1000),
	}))
	defer f.Close()
	must(r.AppendReplica(must(f.Bytes())))
	check(r.SetHighWatermark(f.Offsets.HighWatermark))
	r.inSync = r.inSync || r.Offsets().LogEnd >= max(f.Offsets.HighWatermark, c.epochStart)
}

func (c *cluster) checkCommitted() {
	for _, r := range c.replicas {
		o := r.Offsets()
		require.True(c.t, slices.IsSorted([]int64{o.LogStart, o.LastStable, o.HighWatermark, o.LogEnd}), "%+v", o)
		batches := storedBatches(c.t, r.Log)
		if r.inSync {
			require.GreaterOrEqual(c.t, len(batches), len(c.committed), "a replica in sync has lost committed batches")
		}
		for i, b := range batches {
			if b.LastOffset() >= o.HighWatermark {
				break
			}
			if i == len(c.committed) {
				c.committed = append(c.committed, b)
			}
			if !slices.Equal(c.committed[i], b) {
				c.t.Fatalf("offset %d has changed below the high watermark", b.BaseOffset())
			}
		}
	}
}

// settle lets every follower catch up.
func (c *cluster) settle() {
	logEnd := c.leader.Offsets().LogEnd
	for _, r := range c.replicas {
		c.fetch(r)
		for r.Offsets().LogEnd < logEnd {
			c.fetch(r)
		}
		check(r.SetHighWatermark(logEnd))
	}
	c.checkCommitted()
}
