package replica_test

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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

var failovers = flag.Int("failovers", 12, "how often each partition changes its leader under load")

// A busy partition has a replica in each of three volumes, and a goroutine for every job.
type busy struct {
	t          *testing.T
	logs       []*log.Log
	partitions []*replica.Partition
	// acknowledged has the value at each offset, and count how many those are.
	acknowledged sync.Map
	count        atomic.Int64

	mu    sync.Mutex
	state replica.State
}

// The volumes are so small that checkpoints, parking and rolls happen all the time.
func TestFailoversUnderLoadLoseAndRepeatNothing(t *testing.T) {
	var volumes []*log.Volume
	for range 3 {
		v, err := log.OpenVolume(t.TempDir(), log.VolumeOptions{JournalBytes: 16 << 10, MaxAwake: 2})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, v.Close()) })
		volumes = append(volumes, v)
	}
	var running sync.WaitGroup
	for n, policy := range []log.SyncPolicy{log.SyncAlways, log.SyncAlways, log.SyncNever} {
		b := &busy{t: t, state: replica.NewState(ids("012"), 2).Elect(up("012"))}
		for id, v := range volumes {
			l, err := v.Open(fmt.Sprint("p-", n), log.Options{Mode: log.Replicated, Sync: policy, SegmentBytes: 4 << 10})
			require.NoError(t, err)
			p, err := replica.New(l, int32(id))
			require.NoError(t, err)
			b.logs = append(b.logs, l)
			b.partitions = append(b.partitions, p)
		}
		running.Go(func() { b.run(rand.New(rand.NewPCG(uint64(n), 0))) })
	}
	running.Wait()
}

func (b *busy) run(random *rand.Rand) {
	ctx, stop := context.WithCancel(b.t.Context())
	producing, stopProducing := context.WithCancel(ctx)
	var replicas, producers sync.WaitGroup
	for id := range b.partitions {
		for _, job := range []func(int){b.control, b.follow, b.read} {
			replicas.Go(func() { repeat(ctx, func() { job(id) }) })
		}
		producers.Go(func() { b.produce(producing, int64(id)) })
	}
	for range *failovers {
		goal := b.count.Load() + 5
		b.await(func() bool { return b.count.Load() >= goal })
		b.decide(func(s replica.State) replica.State {
			if random.IntN(2) == 0 {
				return s.Down(s.Leader).Elect(up("012"))
			}
			return s.HandOver((s.Leader + 1) % 3)
		})
	}
	stopProducing()
	producers.Wait()
	b.await(func() bool {
		end := b.logs[0].Offsets().LogEnd
		return !slices.ContainsFunc(b.logs, func(l *log.Log) bool { o := l.Offsets(); return o.HighWatermark != end || o.LogEnd != end })
	})
	stop()
	replicas.Wait()
	b.check()
}

func repeat(ctx context.Context, job func()) {
	for ticks := time.Tick(time.Millisecond); ctx.Err() == nil; <-ticks {
		job()
	}
}

func (b *busy) await(condition func() bool) {
	assert.Eventually(b.t, func() bool { return b.t.Failed() || condition() }, time.Minute, time.Millisecond)
}

func (b *busy) decide(change func(replica.State) replica.State) replica.State {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.state = change(b.state)
	return b.state
}

func (b *busy) expect(err error) {
	for _, passing := range []error{log.ErrNotLeader, replica.ErrNotFollower, replica.ErrTooFewInSync, replica.ErrUncommitted, context.Canceled} {
		if errors.Is(err, passing) {
			return
		}
	}
	assert.NoError(b.t, err)
}

func (b *busy) control(id int) {
	proposal, _ := b.partitions[id].Tick(time.Now(), time.Hour)
	assert.NoError(b.t, b.partitions[id].Apply(b.decide(func(s replica.State) replica.State {
		if len(proposal.InSync) > len(s.InSync) {
			return s.Accept(proposal, up("012"))
		}
		return s
	})))
}

func (b *busy) follow(id int) {
	var a replica.Answer
	f, err := b.partitions[id].NextFetch()
	if err == nil {
		a, err = b.partitions[f.Leader].Serve(context.Background(), f, 1<<20)
	}
	if err == nil {
		err = b.partitions[id].Receive(a)
	}
	b.expect(err)
}

// read expects the last committed record to stay what it is.
func (b *busy) read(id int) {
	m, err := b.logs[id].Metadata(context.Background(), log.MetadataFilter{})
	assert.NoError(b.t, err)
	if o := m.Offsets; o.HighWatermark > 0 {
		r, err := b.logs[id].Get(context.Background(), o.HighWatermark-1, log.ReadUncommitted)
		if !errors.Is(err, log.ErrNoRecord) && assert.NoError(b.t, err) {
			b.commit(r.Offset, string(r.Value))
		}
	}
}

func (b *busy) commit(offset int64, value string) {
	earlier, _ := b.acknowledged.LoadOrStore(offset, value)
	assert.Equal(b.t, earlier, value, "offset %d", offset)
}

// produce is idempotent, and as producer 0 puts each record in a transaction.
func (b *busy) produce(ctx context.Context, id int64) {
	for sequence := int32(0); ctx.Err() == nil && !b.t.Failed(); sequence++ {
		v := fmt.Sprint(id, "-", sequence)
		batch, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: id, Sequence: sequence}, Transactional: id == 0}, value(v))
		assert.NoError(b.t, err)
		b.commit(b.insist(func(l replica.Leader) *replica.Pending { return l.SubmitBatch(replica.AcksAll, batch) }), v)
		b.count.Add(1)
		if id == 0 {
			b.insist(func(l replica.Leader) *replica.Pending {
				return l.SubmitEndTransaction(record.Marker{Commit: true}, txn.SameEpoch)
			})
		}
	}
}

// insist tries whoever claims to lead, until one acknowledges.
func (b *busy) insist(submit func(replica.Leader) *replica.Pending) (offset int64) {
	b.await(func() bool {
		return slices.ContainsFunc(b.partitions, func(p *replica.Partition) bool {
			leader, err := p.Leader()
			if err != nil {
				return false
			}
			info, err := submit(leader).Wait(b.t.Context())
			if stale := leader.Epoch() < b.decide(func(s replica.State) replica.State { return s }).Epoch; !stale {
				b.expect(err)
			}
			offset = info.FirstOffset
			return err == nil
		})
	})
	return offset
}

func (b *busy) check() {
	for id, l := range b.logs {
		b.partitions[id].Close()
		count := int64(0)
		for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
			assert.NoError(b.t, err)
			b.commit(r.Offset, string(r.Value))
			count++
		}
		assert.Equal(b.t, b.count.Load(), count, "replica %d has each record once", id)
		assert.Equal(b.t, storedBytes(b.t, b.logs[0]), storedBytes(b.t, l))
	}
}
