package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (n *Node) fetch(ctx context.Context, req *kmsg.FetchRequest) kmsg.Response {
	resp := n.fetches.Fetch(ctx, req, holdRemote)
	n.hintConsumer(req, resp.FetchResponse)
	return resp
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
