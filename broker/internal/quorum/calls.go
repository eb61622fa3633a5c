package quorum

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/internal/pause"
)

const (
	maxCommandBytes = 64 << 20
	// attemptTimeout is how long a node waits for a controller that may have been replaced.
	attemptTimeout = 3 * time.Second
	attemptDelay   = 20 * time.Millisecond
)

// controllerCall asks any node who the controller is.
const controllerCall = link.Method[struct{}, link.Identity]("controller")

// The calls that the controller answers.
const (
	proposeCall   = link.Method[control.Command, Outcome]("propose")
	barrierCall   = link.Method[struct{}, uint64]("barrier")
	heartbeatCall = link.Method[heartbeat, struct{}]("heartbeat")
	admitCall     = link.Method[link.Identity, link.Admission]("admit another")
)

var errNotController = fmt.Errorf("no controller has answered, which needs a majority of the voters: %w", kerr.NotController)

func (q *Quorum) handleCalls() {
	l := q.config.Link
	controllerCall.Handle(l, q.nameController)
	proposeCall.Handle(l, q.take)
	barrierCall.Handle(l, func(ctx context.Context, _ link.Identity, _ struct{}) (uint64, error) { return q.barrier(ctx) })
	heartbeatCall.Handle(l, q.controller.hear)
	admitCall.Handle(l, q.controller.admit)
	link.Admit.Handle(l, func(ctx context.Context, from link.Identity, _ struct{}) (link.Admission, error) {
		return askController(ctx, q, admitCall, from)
	})
}

// Propose returns once a command has been applied at the controller, or refused. It keeps trying
// until ctx is done, which is REQUEST_TIMED_OUT, and the command may then still take effect.
func (q *Quorum) Propose(ctx context.Context, c control.Command) (Outcome, error) {
	return askController(ctx, q, proposeCall, c)
}

// Sync returns an image that has every command which was committed before the call.
func (q *Quorum) Sync(ctx context.Context) (*control.Image, error) {
	index, err := askController(ctx, q, barrierCall, struct{}{})
	if err != nil {
		return nil, err
	}
	return q.AwaitIndex(ctx, index)
}

func askController[Request, Response any](ctx context.Context, q *Quorum, method link.Method[Request, Response], request Request) (Response, error) {
	for {
		response, err := tryController(ctx, q, method, request)
		if code, refused := errors.AsType[*kerr.Error](err); err == nil || refused && code != kerr.NotController {
			return response, err
		}
		if pause.For(ctx, attemptDelay) != nil {
			return response, fmt.Errorf("%v: %w", err, kerr.RequestTimedOut) //nolint:errorlint // Only the last code is for clients.
		}
	}
}

func tryController[Request, Response any](ctx context.Context, q *Quorum, method link.Method[Request, Response], request Request) (response Response, err error) {
	controller, known := q.Controller()
	if !known {
		return response, errNotController
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return method.Call(ctx, q.config.Link, controller, request)
}

// A heartbeat shows that a node runs, and that commands reach it.
type heartbeat struct {
	Index uint64 `json:"index"`
}

// Heartbeat renews the node's lease.
func (q *Quorum) Heartbeat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*electionTimeout)
	defer cancel()
	to, err := q.findController(ctx)
	if err == nil {
		_, err = heartbeatCall.Call(ctx, q.config.Link, to, heartbeat{q.Image().Index})
	}
	return err
}

// findController asks any node if Raft has not heard from one. A node that has been removed learns
// that only so. And a controller that has joined while this node was away may not know where it is.
func (q *Quorum) findController(ctx context.Context) (int32, error) {
	if controller, known := q.Controller(); known {
		return controller, nil
	}
	others := q.roster.Others()
	if len(others) == 0 {
		return 0, errNotController
	}
	controller, err := controllerCall.Call(ctx, q.config.Link, others[rand.IntN(len(others))], struct{}{})
	if err != nil {
		return 0, err
	}
	q.roster.Learn(controller)
	return controller.Node, nil
}

func (q *Quorum) nameController(context.Context, link.Identity, struct{}) (link.Identity, error) {
	controller, known := q.Controller()
	if image := q.Image(); known && image.IsMember(controller) {
		return identity(image.Nodes[controller]), nil
	}
	return link.Identity{}, errNotController
}

// take has a change of the voters in force when it answers, since the operator may then stop a node.
func (q *Quorum) take(ctx context.Context, _ link.Identity, c control.Command) (Outcome, error) {
	if c.Remove != nil && c.Remove.Node == q.self {
		if _, refusal := q.Image().Apply(0, c); refusal == nil { // see reconcile
			q.StepDown()
			return Outcome{}, errNotController
		}
	}
	outcome, err := q.apply(ctx, c)
	if err == nil && (c.Promote != nil || c.Remove != nil) {
		_ = q.controller.reconcile(ctx) // The next tick tries again.
	}
	return outcome, err
}

func (q *Quorum) apply(ctx context.Context, c control.Command) (Outcome, error) {
	data, err := control.Encode(c)
	if err != nil {
		return Outcome{}, err
	}
	if len(data) > maxCommandBytes {
		return Outcome{}, fmt.Errorf("the change takes %d bytes, and the limit is %d: %w", len(data), maxCommandBytes, kerr.InvalidRequest)
	}
	applied := q.raft.Apply(data, attemptTimeout)
	if err := q.wait(ctx, applied); err != nil {
		return Outcome{}, err
	}
	// The other nodes learn that an entry is committed only with the next.
	q.raft.Barrier(attemptTimeout)
	if err, refused := applied.Response().(error); refused {
		return Outcome{}, err
	}
	return applied.Response().(Outcome), nil
}

func (q *Quorum) barrier(ctx context.Context) (uint64, error) {
	err := q.wait(ctx, q.raft.Barrier(attemptTimeout))
	return q.Image().Index, err
}

// wait needs a goroutine, since Raft's futures take no context.
func (q *Quorum) wait(ctx context.Context, future raft.Future) error {
	ended := make(chan error, 1)
	go func() { ended <- future.Error() }()
	select {
	case err := <-ended:
		if err != nil {
			return fmt.Errorf("%w: %v", errNotController, err) //nolint:errorlint // Raft's errors mean nothing to other nodes.
		}
		return nil
	case <-ctx.Done():
		return errNotController
	}
}
