package quorum

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/internal/ports"
	"github.com/strake/strake/log"
)

// A trio is three voters with nothing but their quorums.
type trio struct {
	t     *testing.T
	nodes map[int32]link.Identity
	dirs  map[int32]string
}

func (c *trio) start(id int32) (q *Quorum, stop func()) {
	listener, err := net.Listen("tcp", c.nodes[id].Address)
	require.NoError(c.t, err)
	logger := slog.New(slog.DiscardHandler)
	fail := func(err error) { c.t.Error(err) }
	roster := link.NewRoster(c.nodes[id], c.nodes, func(map[int32]link.Identity) {})
	l := link.New(link.Config{Listener: listener, Roster: roster, Logger: logger, Refused: fail})
	q, err = Start(Config{Dir: c.dirs[id], Link: l, Voters: []int32{1, 2, 3}, Lease: time.Hour, PreferredInterval: time.Hour, Logger: logger, Fail: fail})
	require.NoError(c.t, err)
	l.Serve()
	stop = sync.OnceFunc(func() {
		l.Close()
		require.NoError(c.t, q.Close())
	})
	c.t.Cleanup(stop)
	return q, stop
}

func TestANodeCatchesUpByASnapshotAndRestartsFromIt(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c := &trio{t, map[int32]link.Identity{}, map[int32]string{}}
	for id := int32(1); id <= 3; id++ {
		c.nodes[id], c.dirs[id] = link.Identity{Node: id, Address: ports.Free(t)}, t.TempDir()
	}
	one, stopOne := c.start(1)
	two, stopTwo := c.start(2)
	reserve := func(q *Quorum) *control.Image {
		_, err := q.Propose(ctx, control.Command{ReserveProducerIDs: 10})
		require.NoError(t, err)
		image, err := q.Sync(ctx)
		require.NoError(t, err)
		return image
	}
	_, err := one.Propose(ctx, control.Command{Register: &control.Register{Node: control.Node{ID: 1}, Founding: &control.Founding{ClusterID: "c"}}})
	require.NoError(t, err)
	for _, q := range []*Quorum{one, two} {
		reserve(q)
		config := q.raft.ReloadableConfig()
		config.TrailingLogs = 0
		require.NoError(t, q.raft.ReloadConfig(config))
		require.NoError(t, q.raft.Snapshot().Error())
	}

	three, stopThree := c.start(3)
	want := reserve(three)
	require.Equal(t, "c", want.ClusterID)
	require.GreaterOrEqual(t, want.NextProducerID, int64(30))
	require.NotEqual(t, "0", three.raft.Stats()["last_snapshot_index"])

	stopOne()
	stopTwo()
	stopThree()
	three, _ = c.start(3)
	require.Equal(t, "c", three.Image().ClusterID, "before any other node is back")
	c.start(2)
	require.GreaterOrEqual(t, reserve(three).NextProducerID, want.NextProducerID+10)
}

func TestANodeStopsAtAStateThatItCannotRead(t *testing.T) {
	var failure error
	m := newMachine(Config{Link: new(link.Link), Fail: func(err error) { failure = err }})
	require.Error(t, m.Restore(io.NopCloser(strings.NewReader(`{"version":1,"value":null}`))))
	require.Error(t, m.Restore(io.NopCloser(strings.NewReader(`{"version":2,"value":{}}`))))
	require.ErrorIs(t, failure, log.ErrNewerFormat)

	failure = nil
	m.Apply(&raft.Log{Index: 1, Data: []byte(`{"version":2,"value":{}}`)})
	require.ErrorIs(t, failure, log.ErrNewerFormat)
	m.Apply(&raft.Log{Index: 2, Data: []byte(`{"version":1,"value":{"reserve_producer_ids":1}}`)})
	require.Zero(t, m.Image().Index, "no later command is applied")
}
