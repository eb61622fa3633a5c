package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/log/raftstore"
)

const timeout = 5 * time.Second

// A node is one member of the cluster.
type node struct {
	cluster cluster
	store   *raftstore.Store
	raft    *raft.Raft
	lines   lines
	// restoresAtStart tells the node's own snapshot from those that a leader sent.
	restoresAtStart int
}

func runNode(ctx context.Context, c cluster, id int) (err error) {
	dir := filepath.Join(c.dir, "node"+strconv.Itoa(id))
	n := &node{cluster: c}
	if n.store, err = raftstore.Open(dir, raftstore.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.store.Close()) }()
	if err := n.join(dir, id); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.raft.Shutdown().Error()) }()

	server := &http.Server{Addr: c.httpAddress(id), Handler: n.routes(), ReadHeaderTimeout: timeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (n *node) join(dir string, id int) error {
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = raft.ServerID(strconv.Itoa(id)), "off"
	config.HeartbeatTimeout, config.ElectionTimeout = 500*time.Millisecond, 500*time.Millisecond
	// Far below what a real service would choose, so that snapshots can be seen.
	config.SnapshotInterval, config.SnapshotThreshold, config.TrailingLogs = 200*time.Millisecond, 128, 64

	snapshots, err := raft.NewFileSnapshotStore(dir, 2, io.Discard)
	if err != nil {
		return err
	}
	transport, err := listen(n.cluster.raftAddress(id))
	if err != nil {
		return err
	}
	var members raft.Configuration
	for id := range nodes {
		members.Servers = append(members.Servers,
			raft.Server{ID: raft.ServerID(strconv.Itoa(id)), Address: raft.ServerAddress(n.cluster.raftAddress(id))})
	}
	// Every node offers the same members, and one that has run before declines.
	err = raft.BootstrapCluster(config, n.store, n.store, snapshots, transport, members)
	if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return errors.Join(err, transport.Close())
	}
	own, err := snapshots.List()
	if err == nil {
		n.restoresAtStart = min(len(own), 1)
		n.raft, err = raft.NewRaft(config, &n.lines, n.store, n.store, snapshots, transport)
	}
	if err != nil {
		return errors.Join(err, transport.Close())
	}
	return nil
}
