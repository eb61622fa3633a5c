package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/link"
)

// DialerFor lets a route speak Kafka's protocol to this server, with the rights of the
// user who made the request r. Give the result to [kgo.Dialer], with no TLS or SASL.
// Its connections end with r. One to the advertised address of another node of the cluster
// goes over the nodes' own port, and any other stays inside the process.
//
// [kgo.Dialer]: https://pkg.go.dev/github.com/twmb/franz-go/pkg/kgo#Dialer
func (s *Server) DialerFor(r *http.Request) func(ctx context.Context, network, address string) (net.Conn, error) {
	login := auth.FromContext(r.Context())
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		if login == nil && s.limits.Users != nil {
			return nil, errors.New("the request has not come through this server's HTTP port, and so has no user")
		}
		if node, found := s.otherNodeAt(address); found {
			conn, err := s.tunnel(ctx, node, login)
			if err == nil {
				context.AfterFunc(r.Context(), func() { conn.Close() })
			}
			return conn, err
		}
		if !s.enter() {
			return nil, net.ErrClosed
		}
		ours, theirs := net.Pipe()
		go func() {
			defer s.running.Done()
			defer ours.Close()
			defer context.AfterFunc(r.Context(), func() { ours.Close() })()
			s.node.ServeLocal(s.ctx, ours, login, s.limits)
		}()
		return theirs, nil
	}
}

// enter adds to the work that Close waits for, unless it has been called.
func (s *Server) enter() bool {
	s.stopping.Lock()
	defer s.stopping.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

// otherNodeAt prefers a node that is up, since one that is down may have lost its address to another.
func (s *Server) otherNodeAt(address string) (node int32, found bool) {
	member := s.node.Member()
	if member == nil || address == s.Addr() {
		return 0, false
	}
	for _, n := range member.Image().Members() {
		switch {
		case net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port))) != address:
		case n.ID == s.Catalog().Options().Self.ID:
			return 0, false
		case n.Up || !found:
			node, found = n.ID, true
		}
	}
	return node, found
}

// A tunnel begins with a byte that has the client's rights. The nodes' users files may differ, so a
// name would not do.
const (
	asAnyone byte = 'a' // a client of a node that has no users
	asReader byte = 'r'
	asWriter byte = 'w'
)

func (s *Server) tunnel(ctx context.Context, node int32, login *auth.Login) (net.Conn, error) {
	readOnly, err := login.ReadOnly()
	if err != nil {
		return nil, err
	}
	rights := asWriter
	if login == nil {
		rights = asAnyone
	} else if readOnly {
		rights = asReader
	}
	conn, err := s.node.Member().Link().Dial(ctx, node, link.Client)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{rights}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (s *Server) serveTunnel(_ context.Context, conn net.Conn, _ link.Identity) {
	var rights [1]byte
	if _, err := io.ReadFull(conn, rights[:]); err != nil {
		return
	}
	isAllowed := rights[0] == asReader || rights[0] == asWriter || rights[0] == asAnyone && s.limits.Users == nil
	if isAllowed && s.enter() {
		defer s.running.Done()
		s.node.ServeLocal(s.ctx, conn, auth.Vouched(rights[0] == asReader), s.limits)
	}
}
