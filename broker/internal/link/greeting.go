package link

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

const (
	// magic begins a greeting. Kafka's protocol takes it for a size that is too large.
	magic = "strake"
	// version is that of all that nodes say to each other.
	version = 1
)

// ErrHandshake means that something has answered, but not as a node would.
var ErrHandshake = errors.New("no handshake")

var errNoNode = errors.New("the other end is no node of a cluster, or only one of the two uses TLS")

// A greeting is the first thing that each end says.
type greeting struct {
	Version int      `json:"version"`
	From    Identity `json:"from"`
	// To and Purpose are the dialer's, and Refusal is the answer's.
	To      int32    `json:"to"`
	Purpose Purpose  `json:"purpose,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
}

// A Refusal says why one node does not talk to another.
type Refusal struct {
	Reason string `json:"reason"`
	// Final says that the refused node has lost its place in the cluster.
	Final bool `json:"final,omitempty"`
}

func (r *Refusal) Error() string { return r.Reason }

func refusal(final bool, format string, args ...any) *Refusal {
	return &Refusal{Reason: fmt.Sprintf(format, args...), Final: final}
}

// greet dials an address, and returns who has answered there.
func (l *Link) greet(ctx context.Context, address string, to int32, purpose Purpose) (net.Conn, Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, Identity{}, err
	}
	conn := socket
	if l.TLS != nil {
		conn = tls.Client(socket, mutual(l.TLS))
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	answer, err := l.exchange(conn, greeting{Version: version, From: l.Roster.Self(), To: to, Purpose: purpose})
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		socket.Close()
		return nil, Identity{}, err
	}
	return conn, answer.From, nil
}

func (l *Link) exchange(conn net.Conn, hello greeting) (answer greeting, err error) {
	err = hello.writeTo(conn)
	if err == nil {
		err = answer.readFrom(conn)
	}
	if err == nil {
		err = checkNamed(conn, answer.From.Node)
	}
	switch {
	case err != nil:
		return answer, fmt.Errorf("%w; it must be a node's --cluster-listen address, and both nodes must use TLS or neither: %w", ErrHandshake, err)
	case answer.Refusal != nil:
		return answer, answer.Refusal
	}
	return answer, nil
}

// welcome answers a greeting, and returns an error if it has refused that.
func (l *Link) welcome(socket net.Conn) (conn net.Conn, hello greeting, err error) {
	conn = socket
	if l.TLS != nil {
		conn = tls.Server(socket, mutual(l.TLS))
	}
	if err := socket.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return nil, hello, err
	}
	if err := hello.readFrom(conn); err != nil {
		explain(conn, socket, err)
		return nil, hello, err
	}
	answer := greeting{Version: version, From: l.Roster.Self(), Refusal: l.check(conn, hello)}
	if err := answer.writeTo(conn); err != nil {
		return nil, hello, err
	}
	if answer.Refusal != nil {
		return nil, hello, answer.Refusal
	}
	return conn, hello, socket.SetDeadline(time.Time{})
}

// explain lets a node that differs in its use of TLS tell that from a peer which has only stopped.
func explain(conn, socket net.Conn, err error) {
	answer := greeting{Version: version, Refusal: refusal(false, "the other node uses mutual TLS: give --cluster-ca, --cluster-cert and --cluster-key")}
	if _, isPlain := errors.AsType[tls.RecordHeaderError](err); isPlain || conn == socket && errors.Is(err, errNoNode) {
		_ = answer.writeTo(socket) // The connection is about to be closed anyway.
	}
}

func (l *Link) check(conn net.Conn, hello greeting) *Refusal {
	self := l.Roster.Self()
	if err := checkNamed(conn, hello.From.Node); err != nil {
		return refusal(false, "%v", err)
	}
	switch {
	case hello.Version > version:
		return refusal(false, "node %d speaks version %d of the nodes' protocol, and node %d only %d", hello.From.Node, hello.Version, self.Node, version)
	case l.servers[hello.Purpose] == nil:
		return refusal(false, "node %d does not know the purpose %.20q", self.Node, hello.Purpose)
	case hello.To != AnyNode && hello.To != self.Node:
		return refusal(false, "the node at %s is %d, and not %d", self.Address, self.Node, hello.To)
	case hello.Purpose == probe || hello.Purpose == join && hello.From.Cluster == "":
		return nil
	case hello.Purpose == join:
		return checkSameCluster(self, hello.From)
	}
	refused, _ := errors.AsType[*Refusal](l.Roster.meet(hello.From, l.isRunning))
	return refused
}

// isRunning reports whether the run of a node that was last met still answers at its address.
func (l *Link) isRunning(known Identity) bool {
	ctx, cancel := context.WithTimeout(l.ctx, greetingTimeout/2)
	defer cancel()
	conn, other, err := l.greet(ctx, known.Address, known.Node, probe)
	if err != nil {
		return false
	}
	conn.Close()
	return other.Nonce == known.Nonce
}

func (g *greeting) writeTo(w io.Writer) error {
	text, err := json.Marshal(g)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16([]byte(magic), uint16(len(text))), text...))
	return err
}

// readFrom reads no byte beyond the greeting.
func (g *greeting) readFrom(r io.Reader) error {
	var head [len(magic) + 2]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return err
	}
	if string(head[:len(magic)]) != magic {
		return errNoNode
	}
	text := make([]byte, binary.BigEndian.Uint16(head[len(magic):]))
	if _, err := io.ReadFull(r, text); err != nil {
		return err
	}
	return json.Unmarshal(text, g)
}

// isSilence reports whether the other end has only gone away, as a node does when it stops.
func isSilence(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// IsRejection reports whether two nodes have spoken and will not work together, so that waiting
// does not help.
func IsRejection(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return refused || errors.Is(err, ErrHandshake) && !isSilence(err)
}
