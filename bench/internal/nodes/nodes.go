// Package nodes runs Strake or Kafka as processes on 127.0.0.1, and administers them through
// Kafka's protocol.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// A Node is a broker's process. It keeps its directory and its ports through a restart.
type Node interface {
	// Start may return before the node serves clients.
	Start(context.Context) error
	// Stop lets the node shut down cleanly, and Kill sends it SIGKILL. Both wait for its end.
	Stop() error
	Kill()
	PID() int
}

// A Set is one broker, or a cluster.
type Set struct {
	// Nodes have the ids 1 and up, and Addrs are where their clients connect.
	Nodes []Node
	Addrs []string

	admin      *kgo.Client
	controller func(context.Context) (int32, error)
	abandon    context.CancelCauseFunc // ends the context of the first processes
	topics     int                     // how many have been created
}

func (s *Set) start(ctx context.Context) (err error) {
	s.admin, err = kgo.NewClient(kgo.SeedBrokers(s.Addrs...), kgo.RequestTimeoutOverhead(time.Minute))
	if err != nil {
		return err
	}
	// A node that fails would leave the others waiting for a majority.
	starting, abandon := context.WithCancelCause(ctx)
	var group errgroup.Group
	for _, n := range s.Nodes {
		group.Go(func() error {
			err := n.Start(starting)
			if err != nil {
				abandon(err)
			}
			return err
		})
	}
	s.abandon = abandon
	err = group.Wait()
	if err == nil {
		err = s.AwaitInSync(ctx)
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	return nil
}

// Node returns the node that has an id.
func (s *Set) Node(id int32) Node { return s.Nodes[id-1] }

// Controller returns the id of the node that leads the cluster's metadata.
func (s *Set) Controller(ctx context.Context) (int32, error) {
	id, err := s.controller(ctx)
	if err == nil && (id < 1 || int(id) > len(s.Nodes)) {
		err = fmt.Errorf("the controller is said to be node %d", id)
	}
	return id, err
}

// Revive starts a node again, and returns once it has caught up.
func (s *Set) Revive(ctx context.Context, n Node) error {
	if err := n.Start(ctx); err != nil {
		return err
	}
	return s.AwaitInSync(ctx)
}

// Close kills the nodes. It may be called again.
func (s *Set) Close() error {
	for _, n := range s.Nodes {
		n.Kill()
	}
	if s.admin != nil {
		s.admin.Close()
		s.abandon(nil)
		s.admin = nil
	}
	return nil
}
