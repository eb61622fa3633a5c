package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/strake/strake/broker/internal/gate"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/wire"
)

const (
	// idleTimeout is how long a connection may lie between requests, as in Kafka.
	idleTimeout = 10 * time.Minute
	// stopGrace is how long a client has to read its last answer.
	stopGrace = time.Second
)

// Serve answers connections until ctx is done, and returns once they have
// closed. A client that falls behind by stall within a request or a response is
// cut off.
func (n *Node) Serve(ctx context.Context, listener *net.TCPListener, entry *gate.Gate, stall time.Duration) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for ctx.Err() == nil {
		socket, err := listener.AcceptTCP()
		switch {
		case err == nil && entry.Admit(socket):
			connections.Go(func() {
				defer socket.Close()
				defer entry.Release(socket) // first, for a client that sees the close and comes back
				n.serveConnection(ctx, socket, stall)
			})
		case err != nil && ctx.Err() == nil: // such as running out of descriptors, which passes
			n.logger.Error("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// A connection answers one request at a time, which keeps them in order and
// lets a client that does not read hold up no more than one response.
type connection struct {
	node    *Node
	socket  *net.TCPConn
	host    string
	stall   time.Duration
	in      *bufio.Reader
	idle    bool // between requests
	request pace
}

func (n *Node) serveConnection(ctx context.Context, socket *net.TCPConn, stall time.Duration) {
	defer context.AfterFunc(ctx, func() {
		_ = socket.CloseRead() // if it fails, the socket is closed already
		time.AfterFunc(stopGrace, func() { socket.Close() })
	})()
	c := &connection{node: n, socket: socket, stall: stall}
	c.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	c.in = bufio.NewReader(c)
	for ctx.Err() == nil {
		c.idle = true
		if _, err := c.in.Peek(1); err != nil {
			return
		}
		c.idle, c.request = false, startPace(time.Now(), stall)
		if err := c.exchange(ctx); err != nil {
			if ctx.Err() == nil && !hungUp(err) {
				n.logger.Warn("closing a connection", "client", socket.RemoteAddr(), "error", err)
			}
			return
		}
	}
}

// Read implements io.Reader, with a deadline for each read.
func (c *connection) Read(p []byte) (int, error) {
	deadline := time.Now().Add(idleTimeout)
	if !c.idle {
		deadline = c.request.deadline(time.Now(), 0)
	}
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := c.socket.Read(p)
	c.request.earn(int64(n))
	return n, err
}

func (c *connection) exchange(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.Join(err, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		}
	}()
	req, err := wire.ReadRequest(c.in)
	if err != nil {
		return err
	}
	resp, err := c.node.handle(ctx, req.Body, group.Client{ID: req.ClientID, Host: "/" + c.host})
	if resp == nil {
		return err
	}
	if lent, ok := resp.(io.Closer); ok {
		defer lent.Close()
	}
	parts, err := wire.Frame(req, resp)
	if err != nil {
		return err
	}
	return c.send(parts)
}

func (c *connection) send(parts []wire.Part) error {
	response := startPace(time.Now(), c.stall)
	for _, part := range parts {
		if err := c.socket.SetWriteDeadline(response.deadline(time.Now(), part.Size())); err != nil {
			return err
		}
		if _, err := part.WriteTo(c.socket); err != nil {
			return err
		}
	}
	return nil
}

// hungUp is how a consumer ordinarily leaves in the middle of a long poll.
func hungUp(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}
