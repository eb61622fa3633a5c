package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (n *Node) fetch(ctx context.Context, req *kmsg.FetchRequest) kmsg.Response {
	return n.fetches.Fetch(ctx, req, holdRemote)
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
