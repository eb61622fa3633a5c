package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/log"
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

// holdForHandler adjusts what is held to what answering a request takes.
func (c *connection) holdForHandler(ctx context.Context, request kmsg.Request) error {
	switch req := request.(type) {
	case *kmsg.JoinGroupRequest, *kmsg.SyncGroupRequest:
		// These wait for the requests of the other members, which may need the room.
		c.held.release()
	case *kmsg.FetchRequest:
		remote := c.node.remoteBytes(ctx, req)
		if remote > 0 {
			// The fetch must not wait while it holds this share, which large Produce requests need
			// too.
			req.MaxWaitMillis = 0
		}
		release, err := c.memory.Large.Take(ctx, remote)
		c.held.add(release)
		return err
	}
	return nil
}

// holdForResponse exchanges a request's room for that of its response. A fetch keeps
// its own, since its response is about as large and the batches stay in their files.
func (c *connection) holdForResponse(resp kmsg.Response, parts []wire.Part) error {
	if resp.Key() == kmsg.Fetch.Int16() {
		return nil
	}
	c.held.release()
	var size int64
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

// remoteBytes returns how much a fetch may read from object stores into memory.
func (n *Node) remoteBytes(ctx context.Context, req *kmsg.FetchRequest) (bytes int64) {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			l, err := n.catalog.Log(t.Topic, p.Partition)
			if err != nil {
				continue
			}
			local, err := l.ListOffset(ctx, log.EarliestLocal, log.ReadUncommitted)
			if err == nil && p.FetchOffset < local.Offset && p.FetchOffset >= l.Offsets().LogStart {
				bytes += max(int64(p.PartitionMaxBytes), 1)
			}
		}
	}
	return min(bytes, max(int64(req.MaxBytes), 1), maxFetchBytes)
}
