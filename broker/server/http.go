package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/strake/strake/broker/internal/auth"
	"github.com/strake/strake/broker/internal/budget"
	"github.com/strake/strake/broker/internal/gate"
	"github.com/strake/strake/broker/internal/httpjson"
	"github.com/strake/strake/broker/internal/wire"
)

const (
	// httpTimeout bounds a whole HTTP exchange, and the pause between two.
	httpTimeout = 2 * time.Minute
	// httpGrace is how long HTTP requests under way may delay Close.
	httpGrace = 2 * time.Second
	// maxHeaderBytes is small because headers are read before the budget is asked.
	maxHeaderBytes = 64 << 10
)

func (s *Server) serveHTTP(ctx context.Context, opts Options, memory *budget.Share) {
	route := func(w http.ResponseWriter, r *http.Request) {
		release, err := awaitRoom(w, r, memory, opts.StallTimeout)
		defer release()
		if err != nil {
			httpjson.Fail(w, http.StatusServiceUnavailable, err)
			return
		}
		httpjson.Route(s.mux, w, r)
	}
	sparing := gate.Sparing(opts.Logger)
	server := &http.Server{
		Handler:        http.MaxBytesHandler(http.HandlerFunc(route), wire.MaxRequestBytes),
		MaxHeaderBytes: maxHeaderBytes,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnState:      keepGate(opts.newGate()),
		ErrorLog:       slog.NewLogLogger(sparing.Handler(), slog.LevelWarn),
		ReadTimeout:    opts.StallTimeout,
		WriteTimeout:   httpTimeout,
		IdleTimeout:    httpTimeout,
	}
	listener := gate.Patient(s.httpListener, opts.Logger)
	if s.limits.TLS != nil {
		listener = tls.NewListener(listener, s.limits.TLS)
	}
	if s.limits.Users != nil {
		server.Handler = guard{s.limits.Users, sparing, s.reads, &publicHealth{check: s.node.Health}, server.Handler}
		server.DisableGeneralOptionsHandler = true // it would answer "OPTIONS *" to anyone
		server.ReadHeaderTimeout = min(auth.Patience, opts.StallTimeout)
	}
	s.running.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.Background(), httpGrace)
		defer cancel()
		if server.Shutdown(grace) != nil {
			server.Close()
		}
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		opts.Logger.Error("no longer serving HTTP", "error", err)
	}
}

// awaitRoom takes room for a request's body. The wait is not the client's fault, so
// its time starts afresh.
func awaitRoom(w http.ResponseWriter, r *http.Request, memory *budget.Share, stall time.Duration) (release func(), err error) {
	size := min(r.ContentLength, wire.MaxRequestBytes)
	if size < 0 { // it comes in chunks
		size = wire.MaxRequestBytes
	}
	release, err = memory.Take(r.Context(), size)
	if err != nil || size <= budget.Free {
		return release, err
	}
	control, now := http.NewResponseController(w), time.Now()
	return release, errors.Join(control.SetReadDeadline(now.Add(stall)), control.SetWriteDeadline(now.Add(httpTimeout)))
}

func keepGate(entry *gate.Gate) func(net.Conn, http.ConnState) {
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			entry.Admit(conn) // the server's first read fails on one that is refused
		case http.StateClosed, http.StateHijacked:
			entry.Release(conn)
		}
	}
}

// HTTPAddr returns the HOST:PORT that HTTP is served on, or "" if it is not.
func (s *Server) HTTPAddr() string {
	if s.httpListener == nil {
		return ""
	}
	return s.httpListener.Addr().String()
}

// Handle adds an HTTP route, as [http.ServeMux.Handle] does, and like that panics
// if the pattern is taken. Its requests are limited to 1 MiB, and their contexts
// end when the server closes.
//
// With [Options.UsersFile] only users reach the route, and read-only ones only by GET
// and HEAD.
func (s *Server) Handle(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }

// HandleReadOnly is [Server.Handle] for a route that changes nothing, which read-only
// users therefore reach by any method.
func (s *Server) HandleReadOnly(pattern string, handler http.Handler) {
	s.Handle(pattern, handler)
	s.reading.Store(pattern, true)
}

func (s *Server) reads(r *http.Request) bool {
	if isSafe(r) {
		return true
	}
	_, pattern := s.mux.Handler(r)
	_, reading := s.reading.Load(pattern)
	return reading
}
