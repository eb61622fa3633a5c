package quorum

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/internal/pause"
)

const (
	retryDelay = 100 * time.Millisecond
	// pooled is how many idle connections to each node are kept.
	pooled = 2
)

var errDiskHangs = errors.New("this node's disk does not answer")

// A transport is Raft's, over the link.
type transport struct {
	*raft.NetworkTransport
	quorum *Quorum
	// raft is nil until it has started.
	raft atomic.Pointer[raft.Raft]
}

func newTransport(q *Quorum) *transport {
	layer := &streamLayer{quorum: q, accepted: make(chan net.Conn)}
	q.config.Link.Handle(link.Raft, layer.serve)
	return &transport{NetworkTransport: raft.NewNetworkTransport(layer, pooled, raftTimeout, q.raftOutput()), quorum: q}
}

// raftOutput is at the level for debugging, since Raft has much to say of a node that is down.
func (q *Quorum) raftOutput() io.Writer {
	return slog.NewLogLogger(q.config.Logger.Handler(), slog.LevelDebug).Writer()
}

// SetHeartbeatHandler does nothing. Raft would otherwise handle heartbeats beside its main loop,
// where a new term can begin under an append of the old one.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines, so that all entries go through AppendEntries.
func (*transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries keeps trying for as long as the request has a point. After failures Raft would
// back off for up to ten seconds, for which a node that has restarted would have to wait.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		err := t.appendOnce(id, target, request, response)
		if err == nil || pause.For(t.quorum.ctx, retryDelay) != nil || !t.replicatesTo(id, request.Term) {
			return err
		}
	}
}

// appendOnce is silent while the disk hangs. Raft's heartbeats would go on, and keep a leader in
// office that can commit nothing.
func (t *transport) appendOnce(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if since := t.quorum.writingSince.Load(); since != nil && time.Since(*since) > hangTimeout {
		return errDiskHangs
	}
	return t.NetworkTransport.AppendEntries(id, target, request, response)
}

func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	return pastPool(func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return pastPool(func() error { return t.NetworkTransport.RequestVote(id, target, request, response) })
}

// pastPool repeats a request until it has had a new connection. Those in the pool are broken if the
// other node has restarted, and each would cost a round of the election.
func pastPool(request func() error) (err error) {
	for range pooled + 1 {
		if err = request(); err == nil {
			break
		}
	}
	return err
}

func (t *transport) replicatesTo(id raft.ServerID, term uint64) bool {
	node, _ := parseNode(id)
	r, known := t.raft.Load(), t.quorum.Image().Nodes[node]
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term && (known == nil || !known.Removed)
}

// A streamLayer hands Raft the link's connections.
type streamLayer struct {
	quorum   *Quorum
	accepted chan net.Conn
}

// serve returns when Raft has closed the connection, as it does once a read fails.
func (s *streamLayer) serve(ctx context.Context, conn net.Conn, _ link.Identity) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	select {
	case s.accepted <- notifyingConn{conn, done}:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

func (s *streamLayer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.quorum.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Dial returns a connection that closing the quorum closes, so that no answer holds that up.
func (s *streamLayer) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	node, ok := parseNode(address)
	if !ok {
		return nil, fmt.Errorf("%q is no node's id", address)
	}
	conn, err := s.quorum.config.Link.Dial(s.quorum.ctx, node, link.Raft)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(s.quorum.ctx, func() { conn.Close() })
	return notifyingConn{conn, func() { stop() }}, nil
}

func (s *streamLayer) Close() error { return nil }

func (s *streamLayer) Addr() net.Addr { return nodeAddr(serverAddress(s.quorum.self)) }

type nodeAddr string

func (nodeAddr) Network() string  { return "node" }
func (a nodeAddr) String() string { return string(a) }

type notifyingConn struct {
	net.Conn
	closed func()
}

func (c notifyingConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
