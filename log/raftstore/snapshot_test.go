package raftstore_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
)

func TestAFollowerThatDiedWhileRestoringASnapshotGoesOnFromIt(t *testing.T) {
	for name, comeBack := range map[string]func(*node){
		"in a new process": (*node).restart,
		"with the store still open": func(n *node) {
			require.NoError(n, n.raft.Shutdown().Error())
			n.startRaft()
		},
		"after a late message with older entries": func(n *node) {
			n.restart()
			require.True(n, n.offer(makeEntries(14, 2, 1), 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t)
			require.True(t, n.offer(makeEntries(1, 13, 1), 13))
			n.dieInRestore(30)
			comeBack(n)
			require.True(t, n.offer(makeEntries(31, 2, 1), 32))
			n.requireApplied(upTo(32))
			require.Equal(t, makeEntries(31, 2, 1), readAll(t, n.store))

			n.restart()
			require.True(t, n.offer(makeEntries(33, 1, 1), 33))
			n.requireApplied(upTo(33))
		})
	}
}

func TestANodeThatDiedWhileRestoringASnapshotCanLead(t *testing.T) {
	n := startNode(t)
	n.voter = "node"
	require.True(t, n.offer(makeEntries(1, 13, 1), 13))
	n.dieInRestore(14)
	n.restart()
	n.awaitLeadership()
	require.NoError(t, n.raft.Apply(nil, patience).Error())
	n.requireApplied(append(upTo(14), 16)) // a new leader's first entry is no command
}

func TestASnapshotThatArrivesLateKeepsTheEntriesAcknowledgedAfterIt(t *testing.T) {
	n := startNode(t)
	require.True(t, n.offer(makeEntries(1, 20, 1), 5))
	require.NoError(t, n.install(10))
	require.True(t, n.offer(makeEntries(21, 1, 1), 21))
	n.requireApplied(upTo(21))

	n.restart()
	require.True(t, n.offer(makeEntries(22, 1, 1), 22))
	n.requireApplied(upTo(22))
}

func TestAFollowerGoesOnFromASnapshotAtOrBeyondItsEnd(t *testing.T) {
	for _, index := range []uint64{13, 14, 30} {
		n := startNode(t)
		require.True(t, n.offer(makeEntries(1, 13, 1), 5))
		require.NoError(t, n.install(index))
		require.True(t, n.offer(makeEntries(index+1, 2, 1), index+2))
		n.requireApplied(upTo(index + 2))
	}
}

func TestAFollowerGoesOnFromASnapshotOnceItsDiskHasRoom(t *testing.T) {
	n := startNode(t)
	require.True(t, n.offer(makeEntries(1, 13, 1), 5))
	n.disk.Inject(simfs.Fault{At: n.disk.Steps() + 1, Only: simfs.Create, Err: syscall.ENOSPC, Onward: true})
	require.NoError(t, n.install(30))
	require.False(t, n.offer(makeEntries(31, 1, 1), 0))
	n.disk.Heal()
	require.True(t, n.offer(makeEntries(31, 2, 1), 32))
	n.requireApplied(upTo(32))
}

func TestALeaderGoesOnFromABackup(t *testing.T) {
	n := startNode(t)
	require.NoError(t, n.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "node", Address: "node"}}}).Error())
	n.awaitLeadership()
	require.NoError(t, n.raft.Apply(nil, patience).Error())
	backup, err := json.Marshal(upTo(30))
	require.NoError(t, err)
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: 30, Size: int64(len(backup))}
	require.NoError(t, n.raft.Restore(meta, bytes.NewReader(backup), patience))
	next := n.raft.Apply(nil, patience)
	require.NoError(t, next.Error())
	n.requireApplied(append(upTo(30), next.Index()))
}

// Raft goes on believing in a tail that it has deleted, if storing the replacement fails.
func TestEntriesThatFollowADeletedTailDoNotPassForThoseAfterASnapshot(t *testing.T) {
	n := startNode(t)
	require.True(t, n.offer(makeEntries(1, 20, 1), 9))
	tooLarge := &raft.Log{Index: 10, Term: 2, Data: make([]byte, small.SegmentBytes)}
	require.False(t, n.offer([]*raft.Log{tooLarge}, 9))
	require.False(t, n.offer(makeEntries(21, 1, 1), 9))
	require.Equal(t, makeEntries(1, 9, 1), readAll(t, n.store))

	require.NoError(t, n.install(30))
	require.True(t, n.offer(makeEntries(31, 1, 1), 31))
	n.requireApplied(upTo(31))
}

func TestAStoreWhoseVotesAreKeptElsewhereGoesOnFromASnapshotOnceReopened(t *testing.T) {
	dir := newDisk(t).Path("node")
	s := open(t, dir, small)
	require.NoError(t, s.StoreLogs(makeEntries(1, 13, 1)))
	require.NoError(t, s.Close())
	s = open(t, dir, small)
	require.NoError(t, s.StoreLogs(makeEntries(15, 2, 1)))
	require.Equal(t, makeEntries(15, 2, 1), readAll(t, s))
}

func TestPowerLossWhileGoingOnFromASnapshotLeavesNoGap(t *testing.T) {
	random, disk := rand.New(rand.NewPCG(1, 0)), newDisk(t)
	s := open(t, disk.Path("node"), small)
	old, added := makeEntries(1, 13, 1), makeEntries(31, 8, 1)
	require.NoError(t, s.SetUint64(termKey, 1))
	require.NoError(t, s.StoreLogs(old))
	crashes := make(map[simfs.Step]*simfs.FS)
	disk.BeforeStep(func(step simfs.Step) { crashes[step] = disk.Crash(random.Uint64()) })
	require.NoError(t, s.StoreLogs(added))
	disk.BeforeStep(nil)

	require.NotEmpty(t, crashes)
	for step, crashed := range crashes {
		context := fmt.Sprintf("before %v", step)
		found, source := recoverFrom(t, crashed, context).entries, added
		if len(found) > 0 && found[0].Index == 1 {
			source = old
		}
		require.Equal(t, source[:len(found)], found, context)
	}
	require.Equal(t, added, recoverFrom(t, disk.Crash(simfs.LoseAll), "afterwards").entries)
}
