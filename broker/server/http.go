package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/strake/strake/broker/internal/gate"
	"github.com/strake/strake/broker/internal/httpjson"
	"github.com/strake/strake/broker/internal/wire"
)

const (
	// httpTimeout bounds a whole HTTP exchange, and the pause between two.
	httpTimeout = 2 * time.Minute
	// httpGrace is how long HTTP requests under way may delay Close.
	httpGrace = 2 * time.Second
)

func (s *Server) serveHTTP(ctx context.Context, opts Options) {
	route := func(w http.ResponseWriter, r *http.Request) { httpjson.Route(s.mux, w, r) }
	server := &http.Server{
		Handler:      http.MaxBytesHandler(http.HandlerFunc(route), wire.MaxRequestBytes),
		BaseContext:  func(net.Listener) context.Context { return ctx },
		ConnState:    keepGate(opts.newGate()),
		ErrorLog:     slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
		ReadTimeout:  opts.StallTimeout,
		WriteTimeout: httpTimeout,
		IdleTimeout:  httpTimeout,
	}
	s.running.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.Background(), httpGrace)
		defer cancel()
		if server.Shutdown(grace) != nil {
			server.Close()
		}
	})
	if err := server.Serve(s.httpListener); !errors.Is(err, http.ErrServerClosed) {
		opts.Logger.Error("no longer serving HTTP", "error", err)
	}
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
func (s *Server) Handle(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }
