package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
)

// spreadTimeout is how long a change waits for a node that is slower than this one.
const spreadTimeout = time.Second

const awaitCall = link.Method[uint64, struct{}]("await")

func (m *Member) handleCalls() {
	awaitCall.Handle(m.link, func(ctx context.Context, _ link.Identity, index uint64) (struct{}, error) {
		return struct{}{}, m.AwaitApplied(ctx, index)
	})
	segmentsCall.Handle(m.link, m.describeLogs)
	holdingsCall.Handle(m.link, m.describeHoldings)
}

// A plan returns the command for a request, or nil if there is nothing to do. It is asked again if
// the cluster has changed meanwhile, which may be by its own last command.
type plan func(*control.Image) (*control.Command, error)

// A shortage is a plan's refusal that a later image may lift.
type shortage struct{ error }

func (s shortage) Unwrap() error { return s.error }

// change validates a request here, on the latest state, and has the controller apply it only to that
// state. It returns an image with the change, once the nodes that are up have acted on it.
func (m *Member) change(ctx context.Context, plan plan) (*control.Image, error) {
	for {
		image, index, err := m.attempt(ctx, plan)
		if _, isShort := errors.AsType[shortage](err); isShort {
			if _, late := m.Quorum().AwaitIndex(ctx, image.Index+1); late == nil {
				continue
			}
		}
		switch {
		case errors.Is(err, errOutdated):
			continue
		case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
			return nil, fmt.Errorf("the cluster has not made the change in time: %w", errTimedOut)
		case err != nil || index == 0:
			return image, err
		}
		m.spread(ctx, index)
		return m.Image(), nil
	}
}

// errOutdated is what [control.ErrOutdated] still matches when it comes from another node.
var errOutdated = errors.Unwrap(control.ErrOutdated)

// attempt returns the image that it has planned on, and the index of its command or zero.
func (m *Member) attempt(ctx context.Context, plan plan) (image *control.Image, index uint64, err error) {
	select {
	case m.planning <- struct{}{}:
		defer func() { <-m.planning }()
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	image, err = m.Quorum().Sync(ctx)
	if err == nil {
		err = m.AwaitApplied(ctx, image.Index)
	}
	if err != nil {
		return nil, 0, err
	}
	command, err := plan(image)
	if command == nil || err != nil {
		return image, 0, err
	}
	command.Layout = image.Layout
	outcome, err := m.Quorum().Propose(ctx, *command)
	return image, outcome.Index, err
}

// spread gives the nodes time to act on a command, so that a client which goes on to another finds
// its change there. The command has taken effect whether or not they answer.
func (m *Member) spread(ctx context.Context, index uint64) {
	_ = m.AwaitApplied(ctx, index)
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	var asked sync.WaitGroup
	for _, n := range m.Image().Members() {
		if n.Up && n.ID != m.self.ID {
			asked.Go(func() { _, _ = awaitCall.Call(ctx, m.link, n.ID, index) })
		}
	}
	asked.Wait()
}

// CatchUp returns once the node has acted on every command that was committed before the call.
func (m *Member) CatchUp(ctx context.Context) error {
	_, err := m.change(ctx, func(*control.Image) (*control.Command, error) { return nil, nil })
	return err
}
