package kafka

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/budget"
	"github.com/strake/strake/broker/internal/gate"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/wire"
)

const (
	// idleTimeout is how long a connection may lie between requests, as in Kafka.
	idleTimeout = 10 * time.Minute
	// stopGrace is how long a client has to read its last answer.
	stopGrace = time.Second
	// readyTimeout is how long a connection waits for a cluster's node to have registered.
	readyTimeout = 5 * time.Second
)

// Limits are those on the connections to a port.
type Limits struct {
	Security
	Gate *gate.Gate
	// Stall is how far a client may fall behind within a request or a response.
	Stall  time.Duration
	Memory *budget.Budget
}

// Serve answers connections until ctx is done, and returns once they have closed.
func (n *Node) Serve(ctx context.Context, listener *net.TCPListener, limits Limits) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	patient := gate.Patient(listener, n.logger)
	sparing := gate.Sparing(n.logger)
	for {
		socket, err := patient.Accept()
		if err != nil {
			return
		}
		if limits.Gate.Admit(socket) {
			connections.Go(func() {
				defer socket.Close()
				// The place is freed before the socket closes, so that a client which sees the close
				// can connect again at once.
				defer limits.Gate.Release(socket)
				n.serveSocket(ctx, socket.(*net.TCPConn), limits, sparing)
			})
		}
	}
}

// serveSocket logs to sparing what a client causes before it is let in.
func (n *Node) serveSocket(ctx context.Context, tcp *net.TCPConn, limits Limits, sparing *slog.Logger) {
	defer context.AfterFunc(ctx, func() {
		_ = tcp.CloseRead() // if it fails, the socket is closed already
		time.AfterFunc(stopGrace, func() { tcp.Close() })
	})()
	socket, login, err := n.establish(ctx, tcp, limits)
	if secured, ok := socket.(*tls.Conn); ok {
		// Without TLS's own goodbye, OpenSSL's clients report an error.
		defer func() { _ = secured.CloseWrite() }()
	}
	if err == nil {
		n.serveConnection(ctx, socket, login, limits)
	} else if ctx.Err() == nil && !hungUp(err) && !errors.Is(err, io.EOF) {
		sparing.Warn("refusing a connection", "client", tcp.RemoteAddr(), "error", err)
	}
}

// ServeLocal answers a connection from inside the process, with the rights of a login,
// until it is closed or ctx is done.
func (n *Node) ServeLocal(ctx context.Context, socket net.Conn, login *auth.Login, limits Limits) {
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	n.serveConnection(ctx, socket, login, limits)
}

// A connection answers one request at a time, or one run of Produce requests. That keeps
// them in order, and lets a client that does not read hold up no more than their responses.
type connection struct {
	node    *Node
	socket  net.Conn // unless it has TLS, the bare socket, which takes sendfile
	login   *auth.Login
	host    string
	stall   time.Duration
	in      *bufio.Reader
	idle    bool // between requests
	request pace
	// isDrained says that the last read has taken all that had arrived.
	isDrained bool
	run       run
	memory    *budget.Budget
	held      holding
}

func (n *Node) serveConnection(ctx context.Context, socket net.Conn, login *auth.Login, limits Limits) {
	if !n.awaitReady(ctx) {
		return
	}
	c := &connection{node: n, socket: socket, login: login, stall: limits.Stall, memory: limits.Memory}
	c.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	c.in = bufio.NewReader(c)
	for ctx.Err() == nil {
		c.idle = true
		if _, err := c.in.Peek(1); err != nil {
			return
		}
		c.idle = false
		c.request = startPace(time.Now(), c.stall)
		if err := c.exchange(ctx); err != nil {
			if ctx.Err() == nil && !hungUp(err) {
				n.logger.Warn("closing a connection", "client", socket.RemoteAddr(), "error", err)
			}
			return
		}
	}
}

// awaitReady gives up soon on a node that has no majority, so that the client tries another.
func (n *Node) awaitReady(ctx context.Context) bool {
	select {
	case <-n.Ready():
		return true
	case <-time.After(readyTimeout):
	case <-ctx.Done():
	}
	return false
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
	c.isDrained = n < len(p)
	return n, err
}

func (c *connection) exchange(ctx context.Context) (err error) {
	defer catchPanic(&err)
	defer c.held.release()
	req, err := wire.ReadRequest(c.in, func(key kmsg.Key, size int64) error { return c.admit(ctx, key, size) })
	if err != nil {
		return err
	}
	if c.mayRun(req) {
		return c.produceRun(ctx, req)
	}
	ctx = c.holdForHandler(ctx, req.Body)
	resp, err := c.node.handleAs(ctx, c.login, req.Body, group.Client{ID: req.ClientID, Host: "/" + c.host})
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
	if err := c.holdForResponse(resp, parts); err != nil {
		return err
	}
	return c.send(parts)
}

// catchPanic, when deferred, makes a panic cost one connection and not the process.
func catchPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = errors.Join(*err, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
	}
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

// hungUp reports whether the client has closed the connection, as a consumer
// ordinarily does in the middle of a long poll.
func hungUp(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.ErrClosedPipe)
}
