// Package quorum keeps a cluster's [control.Image] in hashicorp/raft. The node that leads Raft is
// the controller: it takes every node's commands, and decides which nodes are down.
package quorum

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/log/raftstore"
)

const (
	// electionTimeout is how long Raft waits for its leader, and half as long as it may. A needless
	// election moves no partition.
	electionTimeout = 500 * time.Millisecond
	// commitDelay is how often an idle leader repeats what is committed.
	commitDelay = 250 * time.Millisecond
	raftTimeout = 10 * time.Second
	// hangTimeout is how long the controller may wait for its disk before it lets another take over.
	hangTimeout = 2 * time.Second
	// snapshotEvery keeps the replay at a start short.
	snapshotEvery = 1024
)

// ErrForgotten means that Raft's directory is empty, though the node has taken part before.
var ErrForgotten = errors.New("the node's part of the cluster's state is missing")

// Config is what a quorum needs.
type Config struct {
	Dir  string
	Link *link.Link
	// Voters are the first ones, if the node is among them and may have yet to store that.
	Voters []int32
	// MustExist says that Dir has had a state.
	MustExist bool
	// Lease is how long a node may be silent before it counts as down.
	Lease time.Duration
	// PreferredInterval is how often partitions are handed back to their preferred leaders.
	PreferredInterval time.Duration
	Logger            *slog.Logger
	// Fail is told why the node cannot go on. It must not block.
	Fail func(error)
	// WithRoom, unless nil, makes a write, and may repeat it with more room if the disk is full.
	WithRoom func(write func() error) error
}

// A Quorum is one node's part in Raft. It is safe for concurrent use.
type Quorum struct {
	*machine
	config     Config
	self       int32
	store      *raftstore.Store
	transport  *transport
	raft       *raft.Raft
	controller controller
	// writingSince is nil unless Raft is waiting for the disk.
	writingSince atomic.Pointer[time.Time]

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start must come before the link is served.
func Start(config Config) (_ *Quorum, err error) {
	if config.WithRoom == nil {
		config.WithRoom = func(write func() error) error { return write() }
	}
	q := &Quorum{config: config, self: config.Link.Roster.Self().Node, machine: newMachine(config)}
	q.controller.Quorum = q
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.store, err = raftstore.Open(config.Dir, raftstore.Options{SegmentBytes: maxCommandBytes + 1<<20, Logger: config.Logger})
	if err != nil {
		q.cancel()
		return nil, fmt.Errorf("open the cluster's state: %w", err)
	}
	q.transport = newTransport(q)
	if err := q.startRaft(); err != nil {
		q.cancel()
		return nil, errors.Join(err, q.transport.Close(), q.store.Close())
	}
	q.handleCalls()
	q.running.Go(q.controller.run)
	return q, nil
}

func (q *Quorum) startRaft() error {
	c := raft.DefaultConfig()
	c.LocalID = serverID(q.self)
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	c.CommitTimeout = commitDelay
	c.ShutdownOnRemove = false
	c.SnapshotThreshold = snapshotEvery
	c.LogOutput = q.raftOutput()
	c.LogLevel = "info"
	snapshots, err := openSnapshots(q.config.Dir)
	if err != nil {
		return err
	}
	store := steadyStore{q.store, q}
	exists, err := raft.HasExistingState(store, store, snapshots)
	switch {
	case err != nil:
		return err
	case !exists && q.config.MustExist:
		return fmt.Errorf("%w from %s", ErrForgotten, q.config.Dir)
	case !exists && len(q.config.Voters) > 0:
		var first raft.Configuration
		for _, id := range q.config.Voters {
			first.Servers = append(first.Servers, raft.Server{ID: serverID(id), Address: serverAddress(id)})
		}
		if err := raft.BootstrapCluster(c, q.store, q.store, snapshots, q.transport, first); err != nil {
			return err
		}
	}
	if err := store.checkReplay(snapshots); err != nil {
		return err
	}
	q.raft, err = raft.NewRaft(c, q.machine, store, store, snapshots, q.transport)
	q.transport.raft.Store(q.raft)
	return err
}

// Raft knows a node by its id alone. The roster has its address, which may change.
func serverID(node int32) raft.ServerID           { return raft.ServerID(strconv.Itoa(int(node))) }
func serverAddress(node int32) raft.ServerAddress { return raft.ServerAddress(serverID(node)) }

func parseNode[S ~string](id S) (node int32, ok bool) {
	n, err := strconv.ParseInt(string(id), 10, 32)
	return int32(n), err == nil
}

// Controller returns the node that leads Raft, as far as this one knows.
func (q *Quorum) Controller() (node int32, known bool) {
	_, id := q.raft.LeaderWithID()
	return parseNode(id)
}

// StepDown hands the controller's office to another voter, if this node has it, and waits no longer
// than an election takes.
func (q *Quorum) StepDown() {
	if q.raft.State() != raft.Leader {
		return
	}
	for _, n := range q.Image().Members() {
		if n.ID != q.self && n.Voter && n.Up {
			// If it fails, the others elect a leader a little later.
			_ = q.raft.LeadershipTransferToServer(serverID(n.ID), serverAddress(n.ID)).Error()
			return
		}
	}
}

// Close stops Raft. The link must have been closed.
func (q *Quorum) Close() error {
	q.cancel()
	err := errors.Join(q.transport.Close(), q.raft.Shutdown().Error())
	q.running.Wait()
	return errors.Join(err, q.store.Close())
}

// identity returns what the roster needs of a node.
func identity(n *control.Node) link.Identity {
	return link.Identity{Node: n.ID, Address: n.Address, Directory: n.Directory, Admitted: n.Admitted, Run: n.Run, Removed: n.Removed}
}
