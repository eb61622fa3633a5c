package offsets

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
)

// Unset is the offset of a group that has committed none.
const Unset = -1

// ErrUnknownGroup means that a cluster has no group of that name.
var ErrUnknownGroup = errors.New("unknown group")

// A Position is where a group stands in one partition.
type Position struct {
	Group, Topic string
	Partition    int32
	// Offset is the next to be read, or [Unset].
	Offset int64
	// LowWatermark is the first offset that can be read, and HighWatermark the
	// one after the last.
	LowWatermark, HighWatermark int64
}

// Lag returns the number of offsets up to the high watermark, from the group's
// offset or else from the low watermark.
func (p Position) Lag() int64 {
	if p.Offset == Unset {
		return p.HighWatermark - p.LowWatermark
	}
	return p.HighWatermark - p.Offset
}

// A PositionsRequest says whose positions are wanted. The zero value is everyone's.
type PositionsRequest struct {
	// Groups is empty for all of the cluster's. One that is named must exist, or
	// the error is [ErrUnknownGroup].
	Groups []string
	// Timeout bounds the wait for each group: 10 seconds by default.
	Timeout time.Duration
}

// Positions returns where groups stand in each partition of the topics that they
// subscribe to or have offsets in, ordered by group, topic and partition. The
// cluster is reached by [kgo.SeedBrokers], and TLS or SASL if need be.
//
// Each call has a client of its own, so calls may be concurrent. The slice is the
// caller's to keep.
func Positions(ctx context.Context, cluster []kgo.Opt, req PositionsRequest) (all []Position, err error) {
	limit, err := resolveTimeout(req.Timeout)
	if err != nil {
		return nil, err
	}
	client, err := peer.Dial(cluster)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	groups, lookUp := req.Groups, findGroup
	if len(groups) == 0 {
		lookUp = describeGroup // a listed group may go at any moment
		err = peer.Within(ctx, client, limit, func(ctx context.Context) (err error) {
			groups, err = listGroups(ctx, client)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		err := peer.Within(ctx, client, limit, func(ctx context.Context) error {
			g, err := lookUp(ctx, client, name)
			if err != nil {
				return err
			}
			positions, err := g.allPositions(ctx, client)
			all = append(all, positions...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
