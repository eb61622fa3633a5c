// Package link connects the nodes of a cluster to each other. One port carries Raft, calls and
// replication, and a connection is used only once each end has checked who the other is.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/strake/strake/broker/internal/gate"
)

const (
	// greetingTimeout bounds a dial with its handshakes.
	greetingTimeout = 3 * time.Second
	// maxStrangers bounds the connections that have yet to say who they are.
	maxStrangers = 256
	// complaintInterval is how often the same refusal is logged, since nodes try again and again.
	complaintInterval = time.Minute
)

// AnyNode stands for whichever node has an address.
const AnyNode = -1

// A Purpose says what a connection carries.
type Purpose string

// The purposes. A node that is not a member may come only to join.
const (
	Raft  Purpose = "raft"
	Fetch Purpose = "fetch"
	// Client is Kafka's protocol, for a client whom the dialing node vouches for.
	Client Purpose = "client"
	calls  Purpose = "call"
	join   Purpose = "join"
	probe  Purpose = "probe"
)

// Config is what a link needs.
type Config struct {
	Listener net.Listener
	// TLS, unless nil, has this node's certificate, and in RootCAs the nodes' authority.
	TLS    *tls.Config
	Roster *Roster
	Logger *slog.Logger
	// Refused is told when another node says that this one cannot be a member as it is.
	Refused func(error)
}

// A Link is one node's end. It is safe for concurrent use.
type Link struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// servers and methods do not change once Serve has been called.
	servers map[Purpose]Server
	methods map[string]method
	idle    pool

	mu         sync.Mutex
	complaints map[string]time.Time
	// rejections has the nodes whose last answer was one, with the reason.
	rejections map[int32]error
}

// New returns a link that dials, but does not yet answer.
func New(config Config) *Link {
	l := &Link{Config: config, methods: map[string]method{}, complaints: map[string]time.Time{}, rejections: map[int32]error{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.servers = map[Purpose]Server{
		calls: l.answerCalls,
		join:  l.answerJoin,
		probe: func(context.Context, net.Conn, Identity) {},
	}
	return l
}

// A Server is given a connection, which is closed when it returns or ctx is done.
type Server func(ctx context.Context, conn net.Conn, from Identity)

// Handle has a server called with each connection of a purpose.
func (l *Link) Handle(purpose Purpose, serve Server) { l.servers[purpose] = serve }

// Serve answers in the background until Close.
func (l *Link) Serve() {
	strangers := gate.New(maxStrangers, l.Logger)
	patient := gate.Patient(l.Listener, l.Logger)
	l.running.Go(func() {
		for {
			socket, err := patient.Accept()
			if err != nil {
				return
			}
			if strangers.Admit(socket) {
				l.running.Go(func() { l.serve(socket, strangers) })
			}
		}
	})
}

func (l *Link) serve(socket net.Conn, strangers *gate.Gate) {
	defer socket.Close()
	defer context.AfterFunc(l.ctx, func() { socket.Close() })()
	conn, hello, err := l.welcome(socket)
	strangers.Release(socket)
	if err != nil {
		l.complain("refused a connection to the cluster's port", err)
		return
	}
	l.servers[hello.Purpose](l.ctx, conn, hello.From)
}

// Close closes the port and the connections that it has accepted, and waits for their servers.
func (l *Link) Close() {
	l.cancel()
	l.Listener.Close()
	l.idle.close()
	l.running.Wait()
}

// Dial connects to a member.
func (l *Link) Dial(ctx context.Context, to int32, purpose Purpose) (net.Conn, error) {
	address, known := l.Roster.Address(to)
	if !known {
		return nil, fmt.Errorf("the address of node %d is not known yet", to)
	}
	conn, other, err := l.greet(ctx, address, to, purpose)
	if err == nil {
		err = l.Roster.meet(other, nil)
		if err != nil {
			conn.Close()
			l.complain("refused the node at "+address, err)
		}
	} else if refusal, refused := errors.AsType[*Refusal](err); refused && refusal.Final {
		l.Refused(err)
	} else if refused || errors.Is(err, ErrHandshake) {
		l.complain("cannot connect to the node at "+address, err)
	}
	if err != nil {
		conn, err = nil, fmt.Errorf("node %d at %s: %w", to, address, err)
	}
	l.noteAnswer(to, err)
	return conn, err
}

func (l *Link) noteAnswer(from int32, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if IsRejection(err) {
		l.rejections[from] = err
	} else {
		delete(l.rejections, from)
	}
}

// Rejection returns why the last dial of a node failed, if [IsRejection] holds for that.
func (l *Link) Rejection(by int32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rejections[by]
}

// Probe reports whether a node's port answers, without asking anything of the node.
func (l *Link) Probe(ctx context.Context, node int32) error {
	conn, err := l.Dial(ctx, node, probe)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (l *Link) complain(what string, err error) {
	if l.ctx.Err() != nil || isSilence(err) && !errors.Is(err, ErrHandshake) {
		return
	}
	key := what
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		key += refusal.Reason
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for old, at := range l.complaints {
		if time.Since(at) > complaintInterval {
			delete(l.complaints, old)
		}
	}
	if _, recent := l.complaints[key]; !recent && len(l.complaints) < maxStrangers {
		l.complaints[key] = time.Now()
		l.Logger.Warn(what, "error", err)
	}
}
