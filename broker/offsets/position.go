package offsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/log"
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

// Positions returns where the named groups stand, or with no names all of the
// cluster's, in each partition of the topics that they subscribe to or have
// offsets in. The limit is on each group, and zero is [DefaultTimeout].
func Positions(ctx context.Context, cluster Cluster, limit time.Duration, groups ...string) (all []Position, err error) {
	client, err := peer.Dial(cluster)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	limit = cmp.Or(limit, DefaultTimeout)
	lookUp := findGroup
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

// A group is what a cluster, or for a self-managed one the request, says of it.
type group struct {
	name       string
	offsets    map[string]map[int32]int64
	subscribed []string
	members    int
}

func listGroups(ctx context.Context, client *kgo.Client) ([]string, error) {
	listed, err := kadm.NewClient(client).ListGroups(ctx)
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		err = fmt.Errorf("list the groups: %w", shards.Errs[0].Err) // without the talk of shards
	}
	return slices.Sorted(maps.Keys(listed)), err
}

// describeGroup takes an unknown group for an empty one, as Kafka does.
func describeGroup(ctx context.Context, client *kgo.Client, name string) (group, error) {
	admin := kadm.NewClient(client)
	g := group{name: name, offsets: make(map[string]map[int32]int64)}
	committed, err := admin.FetchOffsets(ctx, name)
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
	g.subscribed, g.members = described.JoinTopics(), len(described[name].Members)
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

// allPositions leaves out the topics that do not exist.
func (g group) allPositions(ctx context.Context, client *kgo.Client) (all []Position, err error) {
	for _, name := range g.topics() {
		positions, err := g.positionsIn(ctx, client, name)
		if err != nil && !errors.Is(err, peer.ErrUnknownTopic) {
			return nil, err
		}
		all = append(all, positions...)
	}
	return all, nil
}

func (g group) positionsIn(ctx context.Context, client *kgo.Client, name string) ([]Position, error) {
	t, err := peer.Describe(ctx, client, name)
	if err != nil {
		return nil, err
	}
	return g.positions(ctx, client, t)
}

// positions asks for the watermarks after the offsets, which so cannot outrun them.
func (g group) positions(ctx context.Context, client *kgo.Client, t peer.Topic) ([]Position, error) {
	low, high, err := peer.Bounds(ctx, client, t, log.ReadUncommitted)
	if err != nil {
		return nil, err
	}
	positions := make([]Position, len(low))
	for p := range positions {
		offset, committed := g.offsets[t.Name][int32(p)]
		if !committed {
			offset = Unset
		}
		positions[p] = Position{g.name, t.Name, int32(p), offset, low[p], high[p]}
	}
	return positions, nil
}
