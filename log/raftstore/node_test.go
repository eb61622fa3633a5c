package raftstore_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log/raftstore"
)

const patience, tick = time.Minute, time.Millisecond

// applied is a state machine that lists the indexes of its commands.
type applied struct {
	mu      sync.Mutex
	indexes []uint64
	dying   bool // whether Restore fails
}

func (a *applied) Apply(entry *raft.Log) any {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.indexes = append(a.indexes, entry.Index)
	return nil
}

func (*applied) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }

func (a *applied) Restore(source io.ReadCloser) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.dying {
		return errors.New("the process dies here")
	}
	return json.NewDecoder(source).Decode(&a.indexes)
}

func (a *applied) list() []uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.indexes)
}

func upTo(last uint64) (indexes []uint64) {
	for index := range last {
		indexes = append(indexes, index+1)
	}
	return indexes
}

// A node is a real Raft node, to which the test plays the leader.
type node struct {
	*testing.T
	disk      *simfs.FS
	snapshots raft.SnapshotStore
	// voter is the only one that the leader's snapshots name.
	voter raft.ServerID

	store   *raftstore.Store
	machine *applied
	raft    *raft.Raft
	leader  *raft.InmemTransport
}

func startNode(t *testing.T) *node {
	n := &node{T: t, disk: newDisk(t), snapshots: raft.NewInmemSnapshotStore(), voter: "leader"}
	n.store = open(t, n.disk.Path("node"), small)
	n.startRaft()
	return n
}

func (n *node) startRaft() {
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = "node", "off"
	config.HeartbeatTimeout, config.ElectionTimeout = 10*time.Millisecond, 10*time.Millisecond
	config.LeaderLeaseTimeout = config.HeartbeatTimeout
	_, transport := raft.NewInmemTransport("node")
	_, n.leader = raft.NewInmemTransportWithTimeout("leader", patience)
	n.leader.Connect("node", transport)
	n.machine = new(applied)
	started, err := raft.NewRaft(config, n.machine, n.store, n.store, n.snapshots, transport)
	require.NoError(n, err)
	n.Cleanup(func() { require.NoError(n, started.Shutdown().Error()) })
	n.raft = started
}

func (n *node) restart() {
	require.NoError(n, n.raft.Shutdown().Error())
	require.NoError(n, n.store.Close())
	n.store = open(n.T, n.disk.Path("node"), small)
	n.startRaft()
}

var fromLeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte("leader")}

// leadersTerm is above that of every entry.
const leadersTerm = 9

// offer sends entries that follow one of term 1, commits up to an index, and reports
// whether the node acknowledged them.
func (n *node) offer(entries []*raft.Log, commit uint64) bool {
	request := raft.AppendEntriesRequest{
		RPCHeader: fromLeader, Term: leadersTerm,
		PrevLogEntry: entries[0].Index - 1, PrevLogTerm: 1, Entries: entries, LeaderCommitIndex: commit,
	}
	var response raft.AppendEntriesResponse
	require.NoError(n, n.leader.AppendEntries("node", "node", &request, &response))
	return response.Success
}

// install sends the snapshot that ends with an entry of term 1.
func (n *node) install(index uint64) error {
	data, err := json.Marshal(upTo(index))
	require.NoError(n, err)
	members := raft.Configuration{Servers: []raft.Server{{ID: n.voter, Address: raft.ServerAddress(n.voter)}}}
	request := raft.InstallSnapshotRequest{
		RPCHeader: fromLeader, SnapshotVersion: raft.SnapshotVersionMax, Term: leadersTerm,
		LastLogIndex: index, LastLogTerm: 1, Size: int64(len(data)),
		Configuration: raft.EncodeConfiguration(members), ConfigurationIndex: 1,
	}
	return n.leader.InstallSnapshot("node", "node", &request, new(raft.InstallSnapshotResponse), bytes.NewReader(data))
}

// dieInRestore leaves a snapshot stored, and the entries as they were.
func (n *node) dieInRestore(index uint64) {
	n.machine.mu.Lock()
	n.machine.dying = true
	n.machine.mu.Unlock()
	require.ErrorContains(n, n.install(index), "dies here")
}

func (n *node) requireApplied(want []uint64) {
	require.Eventually(n, func() bool { return len(n.machine.list()) >= len(want) }, patience, tick)
	require.Equal(n, want, n.machine.list())
}

func (n *node) awaitLeadership() {
	require.Eventually(n, func() bool { return n.raft.State() == raft.Leader }, patience, tick)
}
