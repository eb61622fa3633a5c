package stream

import (
	"context"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
)

// A pair is the nodes 0 and 1, with a replica each. Its time is that of a [synctest] bubble.
type pair struct {
	t        *testing.T
	hubs     [2]*Hub
	replicas [2]Replica
	feeding  sync.WaitGroup
	// isDown has the cluster count followers as down, though they run.
	isDown atomic.Bool

	mu    sync.Mutex
	conns []net.Conn
	// isMute has the next connection lead nowhere.
	isMute bool
}

func newPair(t *testing.T) *pair {
	p := &pair{t: t}
	t.Cleanup(p.feeding.Wait)
	for id := range int32(len(p.hubs)) {
		l, err := log.Open(t.TempDir(), log.Options{Mode: log.Replicated})
		require.NoError(t, err)
		partition, err := replica.New(l, id)
		require.NoError(t, err)
		p.replicas[id] = Replica{Key: someKey, Log: l, Partition: partition}
		p.hubs[id] = New(Config{
			Self: id, Trouble: func(_ Key, _ *log.Log, err error) { t.Error(err) },
			IsUp: func(int32) bool { return !p.isDown.Load() },
			Dial: func(_ context.Context, leader int32) (net.Conn, error) { return p.dial(id, leader), nil },
		})
		t.Cleanup(func() {
			p.hubs[id].Close()
			partition.Close()
			require.NoError(t, l.Close())
		})
	}
	return p
}

func (p *pair) dial(follower, leader int32) net.Conn {
	ours, theirs := net.Pipe()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, ours)
	if !p.isMute {
		p.feeding.Go(func() { p.hubs[leader].Feed(theirs, follower) })
	}
	p.isMute = false
	return ours
}

// cut returns how many connections there have been.
func (p *pair) cut(thenMute bool) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isMute = thenMute
	for _, conn := range p.conns {
		conn.Close()
	}
	return len(p.conns)
}

// apply tells the nodes in turn, and lets each act before the next knows.
func (p *pair) apply(s replica.State, ids ...int32) {
	for _, id := range ids {
		r := &p.replicas[id]
		require.NoError(p.t, r.Partition.Apply(s))
		r.Leader = s.Leader
		p.hubs[id].Put(*r)
		synctest.Wait()
	}
}

func (p *pair) append(id int32, value string) error {
	leader, err := p.replicas[id].Partition.Leader()
	require.NoError(p.t, err)
	ctx, cancel := context.WithTimeout(p.t.Context(), 3*patience)
	defer cancel()
	_, err = leader.Submit(replica.AcksAll, record.Record{Value: []byte(value)}).Wait(ctx)
	return err
}

// requireCommitted gives a high watermark with no batches the time to travel.
func (p *pair) requireCommitted(want ...string) {
	time.Sleep(2 * watermarkDelay)
	for id, r := range p.replicas {
		var values []string
		for stored, err := range r.Log.Records(log.Earliest, log.ReadCommitted) {
			require.NoError(p.t, err)
			values = append(values, string(stored.Value))
		}
		require.Equal(p.t, want, values, "on node %d", id)
	}
}

func ledByZero() replica.State {
	return replica.NewState([]int32{0, 1}, 2).Elect(func(int32) bool { return true })
}

func TestAFollowerCopiesWhicheverNodeLearnsOfItsRoleFirst(t *testing.T) {
	for first := range int32(2) {
		t.Run(strconv.Itoa(int(first)), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, state := newPair(t), ledByZero()
				p.apply(state, first, 1-first)
				require.NoError(t, p.append(0, "a"))

				p.hubs[1].Remove(someKey)
				synctest.Wait()
				require.ErrorIs(t, p.append(0, "dropped"), context.DeadlineExceeded)

				p.apply(state.HandOver(1), first, 1-first)
				require.NoError(t, p.append(1, "b"))
				p.requireCommitted("a", "b")
			})
		})
	}
}

func TestAFollowerThatIsDownButStillFetchesHoldsUpNoCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, state := newPair(t), ledByZero().WithMinInSync(1)
		isProposed := func() bool {
			_, proposes := p.replicas[0].Partition.Tick(time.Now(), time.Hour)
			return proposes
		}
		p.apply(state, 0, 1)
		require.NoError(t, p.append(0, "a"))

		p.isDown.Store(true)
		p.apply(state.Down(1), 0, 1)
		require.False(t, isProposed())
		p.hubs[1].Remove(someKey)
		synctest.Wait()
		require.NoError(t, p.append(0, "b"))

		p.hubs[1].Put(p.replicas[1])
		synctest.Wait()
		p.isDown.Store(false)
		time.Sleep(retryDelay)
		p.requireCommitted("a", "b")
		require.True(t, isProposed())
	})
}

func TestAFollowerKeepsAnIdleConnectionAndReplacesOneThatIsBrokenOrSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t)
		p.apply(ledByZero(), 0, 1)
		time.Sleep(3 * patience)
		require.Equal(t, 1, p.cut(false))
		require.NoError(t, p.append(0, "a"))
		require.Equal(t, 2, p.cut(true))
		require.NoError(t, p.append(0, "b"))
		p.requireCommitted("a", "b")
		require.Equal(t, 4, p.cut(false))
	})
}
