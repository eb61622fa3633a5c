package offsets_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/brokertest"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

const (
	staleSource = pb.MappingState_MAPPING_STATE_STALE_SRC
	noMapping   = pb.MappingState_MAPPING_STATE_NO_SNAPSHOT_MAPPING
	smartMerge  = pb.MappingState_MAPPING_STATE_SMART_MERGE
	noError     = pb.MappingState_MAPPING_STATE_NO_ERROR
)

// newShiftedSite has ten records in each of partitions 0 and 1, whose copies
// will lie 100 offsets further on, and an empty partition 2.
func newShiftedSite(t *testing.T) *site {
	s := newSite(t)
	s.east.Create("t", 3, nil)
	s.west.Create("t", 3, nil)
	for p := range int32(2) {
		s.east.Produce("t", p, brokertest.Values("v", 10)...)
		s.west.Produce("t", p, brokertest.Values("foreign", 100)...)
	}
	return s
}

// numbers returns each partition's offset, low and high watermarks, and lag.
func numbers(infos map[int32]*pb.PartitionOffsetInfo) [][4]int64 {
	all := make([][4]int64, len(infos))
	for p, info := range infos {
		all[p] = [4]int64{info.Offset, info.LowWatermark, info.HighWatermark, info.Lag}
	}
	return all
}

func TestAConsumerThatFailsOverHalfWayMissesNothing(t *testing.T) {
	s := newSite(t)
	s.failOver(s.mirror)
}

func TestNoPositionInACompactedTopicSkipsARecord(t *testing.T) {
	s := newSite(t)
	s.east.Create("t", 1, map[string]*string{"cleanup.policy": new("compact")})
	s.east.Produce("t", 0, "a", "x", "x", "x", "b", "x", "x", "c", "x", "d")
	source, err := s.east.Server.Catalog().Log("t", 0)
	require.NoError(t, err)
	require.NoError(t, source.Roll())
	_, err = source.Clean(t.Context())
	require.NoError(t, err)
	s.mirror()
	require.Equal(t, []string{"a", "b", "c", "x", "d"}, s.west.Read("t")[0])

	for position, firstUnread := range []int64{0, 1, 1, 1, 1, 2, 2, 2, 3, 4, 5} {
		s.east.Commit("g", "t", int64(position))
		mapped := s.requireSync(noError).DstOffsetInfos[0].Offset
		require.LessOrEqual(t, mapped, firstUnread, "position %d", position)
	}
	require.EqualValues(t, 5, s.west.Committed("h", "t")[0])
}

func TestASyncCommitsWhatItCanMap(t *testing.T) {
	s := newShiftedSite(t)
	s.mirror()
	s.east.Commit("g", "t", 4)
	resp := s.requireSync(noError)
	require.Equal(t, [][4]int64{{4, 0, 10, 6}, {-1, 0, 10, 10}, {-1, 0, 0, 0}}, numbers(resp.SrcOffsetInfos))
	require.Equal(t, [][4]int64{{104, 0, 110, 6}, {-1, 0, 110, 110}, {-1, 0, 0, 0}}, numbers(resp.DstOffsetInfos))
	require.Equal(t, map[int32]int64{0: 104}, s.west.Committed("h", "t"))

	s.west.Trim("t", 0, 106)
	s.requireSync(noError)
	require.Equal(t, map[int32]int64{0: 106}, s.west.Committed("h", "t"), "never below the low watermark")

	s.requireSync(noError, func(r *pb.OffsetSyncRequest) { r.DstClusterName = "east" })
	require.Equal(t, map[int32]int64{0: 4}, s.east.Committed("h", "t"), "within a cluster an offset is its own pair")
}

func TestAStaleSourceMovesNothing(t *testing.T) {
	s := newShiftedSite(t)
	s.mirror()
	s.east.Trim("t", 0, 5)
	s.east.Commit("g", "t", 4, 11, 0)
	s.requireSync(staleSource)
	require.Empty(t, s.west.Committed("h", "t"))
}

func TestWithoutPairsNothingIsMapped(t *testing.T) {
	s := newShiftedSite(t)
	s.east.Commit("g", "t", 4, 11)
	s.requireSync(noMapping)

	// Nor do the pairs of another source count.
	other := siteOf(t, brokertest.Start(t), s.west, "t")
	other.east.Create("t", 1, nil)
	other.east.Produce("t", 0, brokertest.Values("other", 10)...)
	other.mirror()
	s.requireSync(noMapping)
	require.Empty(t, s.west.Committed("h", "t"))
}

func TestSmartMergeNeverMovesBackwards(t *testing.T) {
	s := newShiftedSite(t)
	s.mirror()
	s.east.Commit("g", "t", 4, 4)
	s.west.Commit("h", "t", 105, 109)
	require.EqualValues(t, 105, s.requireSync(smartMerge).DstOffsetInfos[0].Offset)
	require.Equal(t, map[int32]int64{0: 105, 1: 109}, s.west.Committed("h", "t"))

	s.east.Commit("g", "t", 7)
	s.requireSync(noError)
	require.Equal(t, map[int32]int64{0: 107, 1: 109}, s.west.Committed("h", "t"))

	s.requireSync(noError, func(r *pb.OffsetSyncRequest) { r.DisableSmartMerge = true })
	require.Equal(t, map[int32]int64{0: 107, 1: 104}, s.west.Committed("h", "t"))
}

func TestSelfManagedOffsetsAreReturnedAndNotStored(t *testing.T) {
	s := newShiftedSite(t)
	s.mirror()
	given := func(r *pb.OffsetSyncRequest) {
		r.SrcOffsetStore, r.SrcGroupName, r.SrcOffsets = selfManaged, "", []*pb.PartitionOffsetInfo{{Offset: -1}, {Offset: 10}}
	}
	resp := s.requireSync(noError, given, func(r *pb.OffsetSyncRequest) { r.DstOffsetStore = selfManaged })
	require.Equal(t, [][4]int64{{-1, 0, 110, 110}, {110, 0, 110, 0}, {-1, 0, 0, 0}}, numbers(resp.DstOffsetInfos))
	require.Empty(t, s.west.Committed("h", "t"))

	s.requireSync(noError, given)
	require.Equal(t, map[int32]int64{1: 110}, s.west.Committed("h", "t"), "unless the destination's store is the broker")
}

func (s *site) requireLiveGroupIsRefused() {
	leave := s.west.Join("live", s.topic)
	toLive := func(r *pb.OffsetSyncRequest) { r.DstGroupName = "live" }
	status, answer := s.post("/offsetSync", s.binary(s.syncRequest(toLive)))
	require.Equal(s, http.StatusConflict, status, answer)
	require.Contains(s, answer, `group \"live\" has live members`)
	require.Empty(s, s.west.Committed("live", s.topic))
	leave()
	s.requireSync(noError, toLive)
}

func TestADestinationWithLiveMembersIsRefused(t *testing.T) {
	s := newShiftedSite(t)
	s.mirror()
	s.east.Commit("g", "t", 4)
	s.requireLiveGroupIsRefused()
}

func TestAPairThatCannotBeReadStopsTheSync(t *testing.T) {
	s := newShiftedSite(t)
	s.mirror()
	s.east.Commit("g", "t", 4)
	spoilt := &kgo.Record{Topic: "strake-offset-syncs", Key: s.west.Records("strake-offset-syncs")[0][0].Key, Value: []byte("?")}
	require.NoError(t, s.west.Client().ProduceSync(t.Context(), spoilt).FirstErr())
	status, answer := s.post("/offsetSync", s.binary(s.syncRequest()))
	require.Equal(t, http.StatusBadGateway, status)
	require.Contains(t, answer, "holds no pairs")
}
