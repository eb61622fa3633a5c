package server

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/strake/strake/broker/internal/auth"
)

// DialerFor lets a route speak Kafka's protocol to this server, with the rights of the
// user who made the request r. Give the result to [kgo.Dialer], with no TLS or SASL.
// Its connections stay inside the process, whatever the address, and end with r.
//
// [kgo.Dialer]: https://pkg.go.dev/github.com/twmb/franz-go/pkg/kgo#Dialer
func (s *Server) DialerFor(r *http.Request) func(ctx context.Context, network, address string) (net.Conn, error) {
	login := auth.FromContext(r.Context())
	return func(context.Context, string, string) (net.Conn, error) {
		if login == nil && s.limits.Users != nil {
			return nil, errors.New("the request has not come through this server's HTTP port, and so has no user")
		}
		s.stopping.Lock()
		defer s.stopping.Unlock()
		if s.ctx.Err() != nil {
			return nil, net.ErrClosed
		}
		ours, theirs := net.Pipe()
		s.running.Go(func() {
			defer ours.Close()
			defer context.AfterFunc(r.Context(), func() { ours.Close() })()
			s.node.ServeLocal(s.ctx, ours, login, s.limits)
		})
		return theirs, nil
	}
}
