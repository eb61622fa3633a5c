package offsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/pairs"
	"github.com/strake/strake/broker/internal/peer"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

// A transfer is one sync of a group's positions.
type transfer struct {
	*pb.OffsetSyncRequest
	route               pairs.Route
	source, destination []Position
	spans               []pairs.Spans
	state               pb.MappingState
}

func (s *service) offsetSync(ctx context.Context, req *pb.OffsetSyncRequest) (*pb.OffsetSyncResponse, error) {
	if err := s.checkSync(req); err != nil {
		return nil, err
	}
	t := transfer{OffsetSyncRequest: req}
	if err := s.visit(ctx, req.SrcClusterName, t.readSource); err != nil {
		return nil, err
	}
	err := s.connect(req.DstClusterName, func(client *kgo.Client) error { return t.deliver(ctx, client, s.Timeout) })
	return &pb.OffsetSyncResponse{
		SrcClusterName: req.SrcClusterName, SrcGroupName: req.SrcGroupName, SrcOffsetStore: req.SrcOffsetStore,
		DstClusterName: req.DstClusterName, DstGroupName: req.DstGroupName, DstOffsetStore: req.DstOffsetStore,
		TopicName: req.TopicName, Status: t.state,
		SrcOffsetInfos: byPartition(t.source), DstOffsetInfos: byPartition(t.destination),
	}, err
}

func (s *service) checkSync(req *pb.OffsetSyncRequest) error {
	checkSide := func(side, cluster, group string, store pb.ConsumerOffsetStore) error {
		err := cmp.Or(s.checkCluster(side+"_cluster_name", cluster), checkStore(side+"_offset_store", store))
		if err == nil && store == brokerStore {
			err = checkName(side+"_group_name", group)
		}
		return err
	}
	err := cmp.Or(
		checkSide("src", req.SrcClusterName, req.SrcGroupName, req.SrcOffsetStore),
		checkSide("dst", req.DstClusterName, req.DstGroupName, req.DstOffsetStore),
		checkName("topic_name", req.TopicName))
	if err == nil && (req.SrcOffsetStore == selfManaged) != (len(req.SrcOffsets) > 0) {
		err = refusef(http.StatusBadRequest, "src_offsets must be given with %v, and only with that", selfManaged)
	}
	return err
}

func (t *transfer) readSource(ctx context.Context, client *kgo.Client) (err error) {
	t.route.From, err = peer.Describe(ctx, client, t.TopicName)
	if err != nil {
		return err
	}
	if partitions := len(t.route.From.Leaders); len(t.SrcOffsets) > partitions {
		return refusef(http.StatusBadRequest, "src_offsets has %d elements, but topic %q has %d partitions", len(t.SrcOffsets), t.TopicName, partitions)
	}
	g := group{offsets: make(map[string]map[int32]int64)}
	for partition, info := range t.SrcOffsets {
		g.set(t.TopicName, int32(partition), info.GetOffset())
	}
	if t.SrcOffsetStore == brokerStore {
		g, err = findGroup(ctx, client, t.SrcGroupName)
		if err != nil {
			return err
		}
	}
	t.source, err = g.positions(ctx, client, t.route.From)
	return err
}

// deliver puts the limit on each step, since the pairs take longer to read the
// longer a mirror has run.
func (t *transfer) deliver(ctx context.Context, client *kgo.Client, limit time.Duration) error {
	err := peer.Within(ctx, client, limit, func(ctx context.Context) (err error) {
		t.route.To, err = peer.Describe(ctx, client, t.TopicName)
		return err
	})
	if err != nil {
		return err
	}
	// The spans are read before the watermarks, so that no span reaches above them.
	t.spans, err = t.route.Load(ctx, client, limit)
	if err != nil {
		return err
	}
	return peer.Within(ctx, client, limit, func(ctx context.Context) error {
		if err := t.readDestination(ctx, client); err != nil {
			return err
		}
		return t.commit(ctx, client, t.move())
	})
}

func (t *transfer) readDestination(ctx context.Context, client *kgo.Client) (err error) {
	var g group
	if t.DstOffsetStore == brokerStore {
		g, err = describeGroup(ctx, client, t.DstGroupName)
		if err != nil {
			return err
		}
	}
	if g.members > 0 {
		return t.refuseLiveGroup()
	}
	t.destination, err = g.positions(ctx, client, t.route.To)
	return err
}

func (t *transfer) refuseLiveGroup() error {
	return refusef(http.StatusConflict, "group %q has live members, who would overwrite the offsets: stop them first", t.DstGroupName)
}

// move sets the state and the destination's offsets, and returns those that it set.
func (t *transfer) move() (moved []Position) {
	// The states are numbered by how far a partition gets, and the furthest decides.
	t.state = pb.MappingState_MAPPING_STATE_STALE_SRC
	for _, from := range t.source {
		state := t.movePartition(from)
		t.state = max(t.state, state)
		if state == pb.MappingState_MAPPING_STATE_NO_ERROR {
			moved = append(moved, t.destination[from.Partition])
		}
	}
	return moved
}

func (t *transfer) movePartition(from Position) pb.MappingState {
	if from.LowWatermark == from.HighWatermark || from.Offset < from.LowWatermark || from.Offset > from.HighWatermark {
		return pb.MappingState_MAPPING_STATE_STALE_SRC
	}
	mapped, ok := t.spans[from.Partition].Map(from.Offset)
	if t.route.From.ClusterID == t.route.To.ClusterID {
		mapped = from.Offset
		ok = true
	}
	if !ok || int(from.Partition) >= len(t.destination) || mapped > t.destination[from.Partition].HighWatermark {
		return pb.MappingState_MAPPING_STATE_NO_SNAPSHOT_MAPPING
	}
	to := &t.destination[from.Partition]
	// From below the low watermark a consumer might be reset to the end.
	mapped = max(mapped, to.LowWatermark)
	if to.Offset > mapped && !t.DisableSmartMerge {
		return pb.MappingState_MAPPING_STATE_SMART_MERGE
	}
	to.Offset = mapped
	return pb.MappingState_MAPPING_STATE_NO_ERROR
}

func (t *transfer) commit(ctx context.Context, client *kgo.Client, moved []Position) error {
	if t.DstOffsetStore == selfManaged || len(moved) == 0 {
		return nil
	}
	var offsets kadm.Offsets
	for _, p := range moved {
		offsets.Add(kadm.Offset{Topic: p.Topic, Partition: p.Partition, At: p.Offset, LeaderEpoch: -1})
	}
	err := kadm.NewClient(client).CommitAllOffsets(ctx, t.DstGroupName, offsets)
	switch {
	case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.IllegalGeneration), errors.Is(err, kerr.RebalanceInProgress):
		// The group has members after all. They have just joined, or use a newer protocol than
		// DescribeGroups knows.
		return t.refuseLiveGroup()
	case err != nil:
		return fmt.Errorf("commit the offsets of group %q: %w", t.DstGroupName, err)
	}
	return nil
}

func byPartition(positions []Position) map[int32]*pb.PartitionOffsetInfo {
	infos := make(map[int32]*pb.PartitionOffsetInfo, len(positions))
	for _, p := range positions {
		infos[p.Partition] = &pb.PartitionOffsetInfo{Offset: p.Offset, LowWatermark: p.LowWatermark, HighWatermark: p.HighWatermark, Lag: p.Lag()}
	}
	return infos
}
