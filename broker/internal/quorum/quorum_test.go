package quorum

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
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
	fail  func(error)
}

func newTrio(t *testing.T) *trio {
	t.Parallel()
	c := &trio{t, map[int32]link.Identity{}, map[int32]string{}, func(err error) { t.Error(err) }}
	for id := int32(1); id <= 3; id++ {
		c.nodes[id], c.dirs[id] = link.Identity{Node: id, Address: ports.Free(t)}, t.TempDir()
	}
	return c
}

func (c *trio) config(id int32) Config {
	listener, err := net.Listen("tcp", c.nodes[id].Address)
	require.NoError(c.t, err)
	logger := slog.New(slog.DiscardHandler)
	roster := link.NewRoster(c.nodes[id], c.nodes, func(map[int32]link.Identity) {})
	l := link.New(link.Config{Listener: listener, Roster: roster, Logger: logger, Refused: c.fail})
	c.t.Cleanup(l.Close)
	return Config{Dir: c.dirs[id], Link: l, Voters: []int32{1, 2, 3}, Lease: time.Hour, PreferredInterval: time.Hour, Logger: logger, Fail: c.fail}
}

func (c *trio) start(id int32) (q *Quorum, stop func()) {
	config := c.config(id)
	l := config.Link
	q, err := Start(config)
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
	c := newTrio(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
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
	_, err = one.Sync(ctx) // so that it has entries after its snapshot
	require.NoError(t, err)

	stopOne()
	stopTwo()
	stopThree()
	three, _ = c.start(3)
	require.Equal(t, "c", three.Image().ClusterID, "before any other node is back")
	c.start(2)
	require.GreaterOrEqual(t, reserve(three).NextProducerID, want.NextProducerID+10)

	require.NoError(t, os.RemoveAll(filepath.Join(c.dirs[1], snapshotDir)))
	_, err = Start(c.config(1))
	require.ErrorContains(t, err, "so is the snapshot")
}

func TestADamagedEntryStopsANodeWithTheReasonAndKeepsItFromStarting(t *testing.T) {
	c := newTrio(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	failed, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c.fail = fail
	one, stopOne := c.start(1)
	_, stopTwo := c.start(2)
	_, err := one.Propose(ctx, control.Command{Forgotten: control.Forgotten{"to be damaged": {}}})
	require.NoError(t, err)
	_, err = one.Sync(ctx)
	require.NoError(t, err)
	stopOne()
	stopTwo()

	// After a start, Raft reads the entry again only once a majority is back.
	_, stopOne = c.start(1)
	paths, err := filepath.Glob(filepath.Join(c.dirs[1], "entries", "*.log"))
	require.NoError(t, err)
	stored, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	file, err := os.OpenFile(paths[0], os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("X"), int64(bytes.Index(stored, []byte("to be damaged"))))
	require.NoError(t, errors.Join(err, file.Close()))
	c.start(2)
	<-failed.Done()
	require.ErrorIs(t, context.Cause(failed), log.ErrCorrupt)
	stopOne()

	_, err = Start(c.config(1))
	require.ErrorIs(t, err, log.ErrCorrupt)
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
