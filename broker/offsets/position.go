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

// ErrUnknownPartition means that a group has an offset in a partition that does not
// exist, as when its topic has been deleted.
var ErrUnknownPartition = errors.New("no such partition")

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
// offset or else from the low watermark. As in Kafka's tools, it includes those that
// are [Position.Gone], and is negative for an offset past the high watermark.
func (p Position) Lag() int64 {
	if p.Offset == Unset {
		return p.HighWatermark - p.LowWatermark
	}
	return p.HighWatermark - p.Offset
}

// Gone returns the number of offsets that left the log before the group read them.
func (p Position) Gone() int64 {
	if p.Offset == Unset {
		return 0
	}
	return max(p.LowWatermark-p.Offset, 0)
}

// A Finding is a position, or as much of it as the cluster can tell.
type Finding struct {
	Position
	// Err is nil, [ErrUnknownPartition], or the reason why the partition is offline.
	// Unless it is nil the watermarks are [Unset], and the lag means nothing.
	Err error
}

// Offline reports whether the partition exists, and its watermarks could not be had.
func (f Finding) Offline() bool { return f.Err != nil && !errors.Is(f.Err, ErrUnknownPartition) }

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
// A partition that is offline is an error, which comes with the positions in the
// others. [Survey] tells which they are.
//
// Each call has a client of its own, so calls may be concurrent. The slice is the
// caller's to keep.
func Positions(ctx context.Context, cluster []kgo.Opt, req PositionsRequest) (all []Position, err error) {
	findings, err := Survey(ctx, cluster, req)
	for _, f := range findings {
		switch {
		case f.Err == nil:
			all = append(all, f.Position)
		case f.Offline() && err == nil:
			err = f.Err
		}
	}
	return all, err
}

// Survey is [Positions] with a finding, and no error, for each partition that is
// offline, and for each offset in one that does not exist. An error about one group
// comes with the findings of the others, or after a timeout of those before it.
func Survey(ctx context.Context, cluster []kgo.Opt, req PositionsRequest) (all []Finding, err error) {
	limit, err := resolveTimeout(req.Timeout)
	if err != nil {
		return nil, err
	}
	client, err := peer.Dial(cluster)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var failures []error
	groups, lookUp := req.Groups, findGroup
	if len(groups) == 0 {
		lookUp = describeGroup // a listed group may go at any moment
		err = peer.Within(ctx, client, limit, func(ctx context.Context) (err error) {
			groups, err = listGroups(ctx, client)
			return err
		})
		if closes(ctx, err) {
			return nil, err
		}
		failures = append(failures, err) // the other brokers' groups are still listed
	}
	s, err := newSurveyor(cluster, client, limit)
	if err != nil {
		return nil, err
	}
	defer s.close()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		err := peer.Within(ctx, client, limit, func(ctx context.Context) error {
			g, err := lookUp(ctx, client, name)
			if err != nil {
				return err
			}
			findings, err := s.inAllTopics(ctx, g)
			all = append(all, findings...)
			return err
		})
		if closes(ctx, err) {
			return all, err
		}
		failures = append(failures, err)
	}
	return all, errors.Join(failures...)
}

// closes reports whether an error of [peer.Within] has ended the client.
func closes(ctx context.Context, err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || err != nil && ctx.Err() != nil
}
