package main

import (
	"sync"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listenAnywhere(t *testing.T) orderedTransport {
	transport, err := listen("127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, transport.Close()) })
	return transport
}

func TestAHeartbeatGoesThroughRaftsMainLoop(t *testing.T) {
	leader, follower := listenAnywhere(t), listenAnywhere(t)
	bypassed := make(chan raft.RPC, 1)
	follower.SetHeartbeatHandler(func(rpc raft.RPC) { bypassed <- rpc })
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		heartbeat := raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{Addr: []byte(leader.LocalAddr())}, Term: 2}
		assert.NoError(t, leader.AppendEntries("follower", follower.LocalAddr(), &heartbeat, new(raft.AppendEntriesResponse)))
	})

	var rpc raft.RPC
	select {
	case rpc = <-follower.Consumer():
	case rpc = <-bypassed:
		t.Error("the heartbeat was handled on the connection's goroutine")
	}
	rpc.Respond(new(raft.AppendEntriesResponse), nil)
}

func TestTheTransportKeepsPreVotesAndClosesWithTheNode(t *testing.T) {
	transport := listenAnywhere(t)
	require.Implements(t, (*raft.WithPreVote)(nil), transport)
	require.Implements(t, (*raft.WithClose)(nil), transport)
}
