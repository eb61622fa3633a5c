package main

import (
	"io"

	"github.com/hashicorp/raft"
)

// orderedTransport hands heartbeats to Raft's main loop like any other request.
// Raft would otherwise handle them on the connection's goroutine, where a new term
// can begin in the middle of an append, and committed logs can come to differ.
//
// It embeds the concrete type, since raft.Transport would hide pre-votes and Close.
type orderedTransport struct{ *raft.NetworkTransport }

func (orderedTransport) SetHeartbeatHandler(func(raft.RPC)) {}

func listen(address string) (orderedTransport, error) {
	tcp, err := raft.NewTCPTransport(address, nil, 2, timeout, io.Discard)
	return orderedTransport{tcp}, err
}
