package offsets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/log"
)

const coordinatorTries = 4

// A group is a consumer group as its cluster describes it, or as the request does if
// the group manages its own offsets.
type group struct {
	name       string
	offsets    map[string]map[int32]int64
	subscribed []string
	members    int
}

func listGroups(ctx context.Context, client *kgo.Client) ([]string, error) {
	listed, err := kadm.NewClient(client).ListGroups(ctx)
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		// The first broker's error is clearer than kadm's summary of its shards.
		err = fmt.Errorf("list the groups: %w", shards.Errs[0].Err)
	}
	return slices.Sorted(maps.Keys(listed)), err
}

// describeGroup takes an unknown group for an empty one, as Kafka does.
func describeGroup(ctx context.Context, client *kgo.Client, name string) (group, error) {
	admin := kadm.NewClient(client)
	g := group{name: name, offsets: make(map[string]map[int32]int64)}
	committed, err := admin.FetchOffsets(ctx, name)
	// The search for the coordinator goes to each broker in turn, and fails at one that
	// has died and is still listed.
	for tries := 1; tries < coordinatorTries && peer.Transient(err) && ctx.Err() == nil; tries++ {
		committed, err = admin.FetchOffsets(ctx, name)
	}
	if err == nil {
		err = committed.Error()
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return g, fmt.Errorf("fetch the offsets of group %q: %w", name, err)
	}
	committed.Each(func(o kadm.OffsetResponse) { g.set(o.Topic, o.Partition, o.At) })

	described, err := admin.DescribeGroups(ctx, name)
	if err == nil {
		err = described.Error()
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return g, fmt.Errorf("describe group %q: %w", name, err)
	}
	g.subscribed = described.JoinTopics()
	g.members = len(described[name].Members)
	return g, nil
}

// findGroup is describeGroup for a group that must exist.
func findGroup(ctx context.Context, client *kgo.Client, name string) (group, error) {
	g, err := describeGroup(ctx, client, name)
	if err != nil || g.members > 0 || len(g.offsets) > 0 {
		return g, err
	}
	names, err := listGroups(ctx, client)
	if err == nil && !slices.Contains(names, name) {
		err = fmt.Errorf("%w %q", ErrUnknownGroup, name)
	}
	return g, err
}

func (g group) set(topic string, partition int32, offset int64) {
	if offset < 0 {
		return
	}
	if g.offsets[topic] == nil {
		g.offsets[topic] = make(map[int32]int64)
	}
	g.offsets[topic][partition] = offset
}

func (g group) topics() []string {
	topics := slices.AppendSeq(slices.Clone(g.subscribed), maps.Keys(g.offsets))
	slices.Sort(topics)
	return slices.Compact(topics)
}

// positions needs every partition to be online. The watermarks are read after the
// group's offsets, so that a commit in between cannot make the lag negative.
func (g group) positions(ctx context.Context, client *kgo.Client, t peer.Topic) ([]Position, error) {
	low, high, err := peer.Bounds(ctx, client, t, log.ReadUncommitted)
	if err != nil {
		return nil, err
	}
	positions := make([]Position, len(low))
	for p := range positions {
		positions[p] = g.position(t.Name, int32(p), low[p], high[p])
	}
	return positions, nil
}

func (g group) position(topic string, partition int32, low, high int64) Position {
	offset, committed := g.offsets[topic][partition]
	if !committed {
		offset = Unset
	}
	return Position{g.name, topic, partition, offset, low, high}
}
