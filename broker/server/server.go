// Package server runs a Kafka broker on a data directory, alone or as a node of a
// cluster, inside any Go program. It is what "strake serve" runs.
//
// Without [Options.UsersFile], whoever reaches its ports can read, write and delete
// everything. Without [Options.TLS], nothing is encrypted.
package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/budget"
	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/kafka"
	"github.com/strake/strake/broker/internal/web"
	"github.com/strake/strake/log"
)

const cleaners = 2

// A Server is a running broker. It is safe for concurrent use.
type Server struct {
	node   *kafka.Node
	upkeep *log.Upkeep
	limits kafka.Limits
	mux    *http.ServeMux
	// reading has as its keys the patterns that are open to a read-only user by any method.
	reading sync.Map

	kafkaListener, httpListener *net.TCPListener // the second may be nil

	// ctx ends under stopping, so that nothing joins running once that is waited for.
	ctx      context.Context
	stopping sync.Mutex
	stop     context.CancelFunc
	running  sync.WaitGroup
	close    func() error
	// isLast says that the whole cluster is stopping, so that there is nobody to hand over to.
	isLast atomic.Bool
}

// Start opens the data directory, creating it if need be, and serves it until
// [Server.Close]. Clients may connect as soon as it returns, though a cluster's
// node answers them only after [Server.AwaitReady]. Options that are out of range give
// [log.ErrInvalidOptions]. Kafka's data directory, or a partition's, gives
// [broker.ErrDirectoryTaken].
func Start(dir string, opts Options) (*Server, error) {
	if count := countNodes(dir); count > 0 {
		return nil, fmt.Errorf("%w: %s has a whole cluster; give --nodes %d", log.ErrInvalidOptions, dir, count)
	}
	return start(dir, opts, opts.clusterConfig())
}

func start(dir string, opts Options, config cluster.Config) (*Server, error) {
	opts = opts.withDefaults()
	if err := opts.check(); err != nil {
		return nil, err
	}
	security, err := opts.security()
	if err != nil {
		return nil, err
	}
	s := &Server{upkeep: log.NewUpkeep(cleaners, opts.CleanInterval)}
	if err := s.open(dir, opts, config); err != nil {
		s.upkeep.Close()
		for _, l := range []*net.TCPListener{s.kafkaListener, s.httpListener} {
			if l != nil {
				l.Close()
			}
		}
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.ctx, s.stop, s.close = ctx, stop, sync.OnceValue(s.shutDown)
	s.running.Go(func() { s.node.KeepTime(ctx) })
	memory := budget.New(opts.RequestMemory)
	s.limits = kafka.Limits{Security: security, Gate: opts.newGate(), Stall: opts.StallTimeout, Memory: memory}
	s.joinIn()
	s.running.Go(func() { s.node.Serve(ctx, s.kafkaListener, s.limits) })
	if s.httpListener != nil {
		s.running.Go(func() { s.serveHTTP(ctx, opts, memory.HTTP) })
	}
	return s, nil
}

// open binds the ports first, so that a mistake in them creates no directory.
func (s *Server) open(dir string, opts Options, config cluster.Config) (err error) {
	if s.kafkaListener, err = listen(opts.Listen, opts); err != nil {
		return err
	}
	if opts.HTTP != "" {
		if s.httpListener, err = listen(opts.HTTP, opts); err != nil {
			return err
		}
	}
	self := &opts.Catalog.Self
	if self.Host, self.Port, err = opts.advertised(s.kafkaListener.Addr().(*net.TCPAddr)); err != nil {
		return err
	}
	opts.Catalog.Log.Upkeep = s.upkeep
	if s.node, err = kafka.Open(dir, kafka.Options{Catalog: opts.Catalog, OffsetsRetention: opts.OffsetsRetention, Cluster: config}); err != nil {
		return err
	}
	s.node.AddConfigs(opts.configs(s.Addr())...)
	s.mux = web.NewMux(s.node)
	s.reading.Store(web.TopicMetadata, true)
	return nil
}

func listen(address string, opts Options) (*net.TCPListener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: cannot listen on %q: %w", log.ErrInvalidOptions, address, err)
	}
	warnIfExposed(resolved, opts)
	return net.ListenTCP("tcp", resolved)
}

func warnIfExposed(address *net.TCPAddr, opts Options) {
	switch {
	case address.IP.IsLoopback():
	case !opts.authenticates():
		opts.Logger.Warn("listening beyond loopback with no authentication: whoever reaches this address has full access", "address", address)
	case opts.TLS == nil:
		opts.Logger.Warn("listening beyond loopback with no TLS: records go in clear, and other hosts may use SCRAM but not PLAIN or basic authentication", "address", address)
	}
}

// Addr returns the HOST:PORT that Kafka's protocol is served on.
func (s *Server) Addr() string { return s.kafkaListener.Addr().String() }

// Catalog returns the topics and their logs, which the server closes. Delete a
// topic through a client instead, so that the groups' offsets in it go too. In a
// cluster, topics and records change only through clients.
//
// The server reopens a log that has failed, so ask for a log at each use. If one
// fails under a call of yours, no client may notice: call [broker.Catalog.Reopen].
func (s *Server) Catalog() *broker.Catalog { return s.node.Catalog() }

// Close answers the requests under way, closes the connections, and syncs and
// closes every log. A cluster's node first hands its partitions to others, for which
// it waits a few seconds at most. Later calls return what the first did.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	if member := s.node.Member(); member != nil {
		member.Leave(!s.isLast.Load())
	}
	s.stopping.Lock()
	s.stop()
	s.stopping.Unlock()
	s.running.Wait()
	s.upkeep.Close()
	return s.node.Close()
}
