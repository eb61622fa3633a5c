package quorum

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
)

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// startRegistered starts some of the voters, and returns them with the functions that stop them.
func (c *trio) startRegistered(ids ...int32) (nodes map[int32]*Quorum, stops map[int32]func()) {
	nodes, stops = map[int32]*Quorum{}, map[int32]func(){}
	for _, id := range ids {
		nodes[id], stops[id] = c.start(id)
	}
	for id, q := range nodes {
		register := control.Register{Node: control.Node{ID: id}, Founding: &control.Founding{ClusterID: "c"}}
		_, err := q.Propose(soon(c.t), control.Command{Register: &register})
		require.NoError(c.t, err)
	}
	return nodes, stops
}

func controllerOf(t *testing.T, nodes map[int32]*Quorum) (controller *Quorum) {
	require.Eventually(t, func() bool {
		for _, controller = range nodes {
			if controller.raft.State() == raft.Leader {
				return true
			}
		}
		return false
	}, time.Minute, time.Millisecond)
	return controller
}

func TestTheRemovalOfOneOfTwoVotersOutlastsTheOthersRestart(t *testing.T) {
	c := newTrio(t)
	c.fail = func(error) {} // The node that is removed is told so.
	nodes, stops := c.startRegistered(1, 2)
	_, err := nodes[1].Propose(soon(t), control.Command{Remove: &control.Remove{Node: 3}})
	require.NoError(t, err)

	// The removal is in the image, and the other voter stops before Raft's members follow.
	leaving := controllerOf(t, nodes)
	staying := 3 - leaving.self
	leaving.controller.reconciling.Lock()
	_, downErr := leaving.Propose(soon(t), control.Command{SetUp: &control.SetUp{Node: leaving.self}})
	_, err = leaving.apply(soon(t), control.Command{Remove: &control.Remove{Node: leaving.self}})
	stops[staying]()
	leaving.controller.reconciling.Unlock()
	require.NoError(t, downErr)
	if errors.Is(err, errNotController) {
		t.Skip("the machine is so busy that the controller has changed")
	}
	require.NoError(t, err)
	require.Error(t, leaving.controller.reconcile(soon(t)))

	q, _ := c.start(staying)
	for ctx := soon(t); len(q.Voters()) > 1; _ = pause.For(ctx, HeartbeatInterval) {
		_, err = q.Propose(ctx, control.Command{SetUp: &control.SetUp{Node: staying, Up: true}}) // as a node does that was counted as down
		require.NoError(t, cmp.Or(err, ctx.Err()))
	}
	_, err = q.Sync(soon(t))
	require.NoError(t, err)
}

// A hangingDisk is the real one, except that its syncs can be made to wait.
type hangingDisk struct {
	vfs.OS
	hangs   atomic.Bool
	resumed chan struct{}
}

type hangingFile struct {
	vfs.File
	disk *hangingDisk
}

func (d *hangingDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.OS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return hangingFile{f, d}, nil
}

func (f hangingFile) Sync() error {
	if f.disk.hangs.Load() {
		<-f.disk.resumed
	}
	return f.File.Sync()
}

func TestAControllerWhoseDiskHangsIsReplaced(t *testing.T) {
	c := newTrio(t)
	disks, resumed := map[int32]*hangingDisk{}, make(chan struct{})
	resume := sync.OnceFunc(func() { close(resumed) })
	defer resume()
	for id, dir := range c.dirs {
		disks[id] = &hangingDisk{resumed: resumed}
		t.Cleanup(vfs.Mount(dir, disks[id]))
	}
	nodes, _ := c.startRegistered(1, 2, 3)
	stuck := controllerOf(t, nodes)
	disks[stuck.self].hangs.Store(true)
	outcome, err := nodes[stuck.self%3+1].Propose(soon(t), control.Command{ReserveProducerIDs: 1})
	require.NoError(t, err)
	resume()
	_, err = stuck.AwaitIndex(soon(t), outcome.Index)
	require.NoError(t, err)
}

func TestAVoteReachesANodeThatHasRestarted(t *testing.T) {
	c := newTrio(t)
	candidate, _ := c.start(1)
	_, stop := c.start(2)
	for _, ask := range []func() error{
		func() error {
			return candidate.transport.RequestPreVote(serverID(2), serverAddress(2), &raft.RequestPreVoteRequest{RPCHeader: header(1)}, new(raft.RequestPreVoteResponse))
		},
		func() error {
			return candidate.transport.RequestVote(serverID(2), serverAddress(2), &raft.RequestVoteRequest{RPCHeader: header(1)}, new(raft.RequestVoteResponse))
		},
	} {
		require.NoError(t, ask())
		stop()
		_, stop = c.start(2)
		require.NoError(t, ask())
	}
}

func header(node int32) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(serverID(node)), Addr: []byte(serverAddress(node))}
}
