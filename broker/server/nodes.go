package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// maxNodes is far more than one process has a use for.
const maxNodes = 15

// Nodes are the servers of a whole cluster in one process, with the ids 1, 2 and so on.
type Nodes []*Server

// StartNodes starts a cluster to try out or to test with, and returns once it serves clients. Its
// directories are node-1 and so on in dir, which must not be one node's. The ports of the options
// are the first node's and the others' follow, but 0 stays 0. The nodes reach each other on
// loopback, so of the ClusterOptions only the times and the rate count.
func StartNodes(ctx context.Context, dir string, count int, opts Options) (_ Nodes, err error) {
	if err := checkNodes(dir, count, opts); err != nil {
		return nil, err
	}
	var nodes Nodes
	listeners, voters := make([]net.Listener, count), map[int32]string{}
	defer func() {
		if err != nil {
			err = errors.Join(err, nodes.Close())
			closeListeners(listeners)
		}
	}()
	for i := range listeners {
		if listeners[i], err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return nil, err
		}
		voters[int32(i+1)] = listeners[i].Addr().String()
	}
	secured := make([]*tls.Config, count)
	if opts.authenticates() {
		if secured, err = link.TemporaryTLS(count); err != nil {
			return nil, err
		}
	}
	for i := range count {
		own, err := opts.forNode(i)
		if err != nil {
			return nil, err
		}
		config := own.clusterConfig()
		config.Voters, config.Listener, config.TLS = voters, listeners[i], secured[i]
		s, err := start(nodeDir(dir, i+1), own, config)
		if err != nil {
			return nil, fmt.Errorf("node %d: %w", i+1, err)
		}
		nodes = append(nodes, s)
	}
	for i, s := range nodes {
		if err := s.AwaitReady(ctx); err != nil {
			return nil, fmt.Errorf("node %d: %w", i+1, err)
		}
	}
	for _, s := range nodes {
		if err := s.node.Member().CatchUp(ctx); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func nodeDir(dir string, id int) string { return filepath.Join(dir, fmt.Sprint("node-", id)) }

func closeListeners(listeners []net.Listener) {
	for _, l := range listeners {
		if l != nil {
			l.Close()
		}
	}
}

func checkNodes(dir string, count int, opts Options) error {
	c := opts.Cluster
	if count < 1 || count > maxNodes {
		return fmt.Errorf("%w: one process runs 1 to %d nodes, and not %d", log.ErrInvalidOptions, maxNodes, count)
	}
	if len(c.Voters) > 0 || c.Join != "" || c.Listen != "" || c.Advertise != "" || c.TLS != nil {
		return fmt.Errorf("%w: the nodes of one process find each other by themselves", log.ErrInvalidOptions)
	}
	// A path that cannot be read is reported when the first node opens.
	if isUsed, _ := vfs.At(dir).Has(layout.InternalDir); isUsed {
		return fmt.Errorf("%w: %s is one node's directory; name another for a whole cluster", broker.ErrDirectoryTaken, dir)
	}
	if had := countNodes(dir); had > 0 && had != count {
		return fmt.Errorf("%w: %s has a cluster of %d nodes, and not %d", log.ErrInvalidOptions, dir, had, count)
	}
	return nil
}

// countNodes returns how many [StartNodes] has run in a directory, or 0.
func countNodes(dir string) int {
	if isUsed, _ := vfs.At(dir).Has(layout.InternalDir); isUsed {
		return 0
	}
	for id := 1; id <= maxNodes; id++ {
		if count := cluster.CountFirstVoters(nodeDir(dir, id)); count > 0 {
			return count
		}
	}
	return 0
}

// forNode returns the options of the node with an index from 0.
func (o Options) forNode(i int) (_ Options, err error) {
	o.Catalog.Self.ID, o.Catalog.UseStoredID = int32(i+1), false
	if o.Logger != nil {
		o.Logger = o.Logger.With("at", i+1)
	}
	for _, address := range []*string{&o.Listen, &o.Advertise, &o.HTTP} {
		if *address == "" {
			continue
		}
		host, text, _ := net.SplitHostPort(*address)
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return o, fmt.Errorf("%w: %q is not a HOST:PORT", log.ErrInvalidOptions, *address)
		}
		if port > 0 {
			*address = net.JoinHostPort(host, strconv.Itoa(int(port)+i))
		}
	}
	return o, nil
}

// Close closes all at once, so that none waits to hand its partitions over.
func (n Nodes) Close() error {
	failures := make([]error, len(n))
	var closing sync.WaitGroup
	for i, s := range n {
		s.isLast.Store(true)
		closing.Go(func() { failures[i] = s.Close() })
	}
	closing.Wait()
	return errors.Join(failures...)
}
