package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
)

var errNoRoom = errors.New("responses that other clients have yet to read fill their share of RequestMemory (--request-memory)")

// A holding is the room that one exchange has taken from the budget.
type holding []func()

func (h *holding) add(release func()) { *h = append(*h, release) }

func (h *holding) release() {
	for _, release := range *h {
		release()
	}
	*h = nil
}

// admit waits for room for the rest of a request. The wait is not the client's
// fault, so its pace starts afresh.
func (c *connection) admit(ctx context.Context, key kmsg.Key, size int64) error {
	share := c.memory.BySize(size)
	if key == kmsg.Fetch {
		share = c.memory.Fetches
	}
	release, err := share.Take(ctx, size)
	c.held.add(release)
	c.request = startPace(time.Now(), c.stall)
	return err
}

// connectionKey finds, in a handler's context, the connection whose request it answers.
type connectionKey struct{}

// holdForHandler adjusts what is held to what answering a request takes, and returns the
// context to answer it in.
func (c *connection) holdForHandler(ctx context.Context, request kmsg.Request) context.Context {
	switch request.(type) {
	case *kmsg.JoinGroupRequest, *kmsg.SyncGroupRequest:
		// These wait for the requests of the other members, which may need the room.
		c.held.release()
	case *kmsg.FetchRequest:
		return context.WithValue(ctx, connectionKey{}, c)
	}
	return ctx
}

// holdRemote waits for room for records from an object store, and holds it until the
// response has been sent.
func holdRemote(ctx context.Context, bytes int64) error {
	c, ok := ctx.Value(connectionKey{}).(*connection)
	if !ok {
		return nil
	}
	release, err := c.memory.Large.Take(ctx, bytes)
	c.held.add(release)
	return err
}

// holdForResponse exchanges a request's room for that of its response. A fetch keeps its
// own. That covers a full response, which is about as large, since the batches stay in their
// files. An incremental one may list any number of partitions that its request did not.
func (c *connection) holdForResponse(resp kmsg.Response, parts []wire.Part) error {
	var size int64
	switch fetched, isFetch := resp.(*wire.FetchResponse); {
	case !isFetch:
		c.held.release()
	case fetched.Incremental:
		size -= fetched.BatchBytes()
	default:
		return nil
	}
	for _, part := range parts {
		size += part.Size()
	}
	release, ok := c.memory.Responses.TryTake(size)
	if !ok {
		return errNoRoom
	}
	c.held.add(release)
	return nil
}
