package offsets_test

import (
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/offsets"
	"github.com/strake/strake/internal/ports"
)

func newReadSite(t *testing.T) *site {
	t.Parallel()
	return readSiteOf(t)
}

// readSiteOf has group g at offset 2 in both partitions of topic t, which hold five records.
func readSiteOf(t *testing.T) *site {
	s := siteOf(t, brokertest.Start(t), brokertest.Start(t), "t")
	s.east.Create("t", 2, nil)
	for p := range int32(2) {
		s.east.Produce("t", p, brokertest.Values("v", 5)...)
	}
	s.east.Commit("g", "t", 2, 2)
	return s
}

func healthy(group string, partition int32) offsets.Position {
	return offsets.Position{Group: group, Topic: "t", Partition: partition, Offset: 2, HighWatermark: 5}
}

func unknown(group string, partition int32) offsets.Position {
	return offsets.Position{Group: group, Topic: "t", Partition: partition, Offset: 2, LowWatermark: offsets.Unset, HighWatermark: offsets.Unset}
}

// answers lets change edit the cluster's answers of one kind.
func answers[R kmsg.Response](change func(R)) brokertest.Interceptor {
	return func(_ kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		resp := forward()
		if wanted, ok := resp.(R); ok {
			change(wanted)
		}
		return resp
	}
}

func TestAnOfflinePartitionHidesNoOther(t *testing.T) {
	s := newReadSite(t)
	s.east.TakeOffline("t", 0)

	findings, err := offsets.Survey(t.Context(), s.east.Seeds(), offsets.PositionsRequest{})
	require.NoError(t, err)
	require.Equal(t, []offsets.Finding{{Position: unknown("g", 0), Err: findings[0].Err}, {Position: healthy("g", 1)}}, findings)
	require.True(t, findings[0].Offline())

	positions, err := offsets.Positions(t.Context(), s.east.Seeds(), offsets.PositionsRequest{})
	require.ErrorIs(t, err, kerr.LeaderNotAvailable)
	require.ErrorContains(t, err, "t-0")
	require.Equal(t, []offsets.Position{healthy("g", 1)}, positions)

	s.requireAnswer("/getConsumerOffsetInfo", `{"cluster_name": "east", "group_name": "g", "offset_store": 2}`, `{"consumer_offset_info": [
		{"offset_info": {"cluster": "east", "topic": "t", "partition": 0, "low_watermark": "-1", "high_watermark": "-1"},
		 "consumer_group": "g", "committed_offset": "1", "uncommitted_count": "-1", "error": "t-0: `+kerr.LeaderNotAvailable.Error()+`"},
		{"offset_info": {"cluster": "east", "topic": "t", "partition": 1, "low_watermark": "0", "high_watermark": "5"},
		 "consumer_group": "g", "committed_offset": "1", "uncommitted_count": "3"}]}`)
}

// The tests that let a time limit pass run alone, so that nothing else reaches it.
func TestALeaderThatFailsHidesNoOther(t *testing.T) {
	s := readSiteOf(t)
	groups := brokertest.Values("g", 5)
	for _, group := range groups {
		s.east.Commit(group, "t", 2, 2)
	}
	// The one broker also poses as a second, which leads partition 0.
	addSecond := answers(func(resp *kmsg.MetadataResponse) {
		second := resp.Brokers[0]
		second.NodeID = 7
		resp.Brokers = append(resp.Brokers, second)
		for _, topic := range resp.Topics {
			topic.Partitions[0].Leader = second.NodeID
		}
	})
	for _, silent := range []bool{false, true} {
		var asked atomic.Int32
		cluster := s.east.Through(func(req kmsg.Request, forward func() kmsg.Response) kmsg.Response {
			if list, ok := req.(*kmsg.ListOffsetsRequest); ok && list.Topics[0].Partitions[0].Partition == 0 {
				asked.Add(1)
				if silent {
					<-t.Context().Done()
				}
				return nil
			}
			return addSecond(req, forward)
		})
		findings, err := offsets.Survey(t.Context(), cluster, offsets.PositionsRequest{Groups: groups, Timeout: 2 * time.Second})
		require.NoError(t, err)
		require.Len(t, findings, 2*len(groups))
		for i, group := range groups {
			require.True(t, findings[2*i].Offline())
			require.Equal(t, offsets.Finding{Position: healthy(group, 1)}, findings[2*i+1])
		}
		if silent {
			require.EqualValues(t, 1, asked.Load(), "a silent leader is waited for once")
		}
	}
}

func TestABrokerThatHasDiedAndIsStillListedHidesNoOther(t *testing.T) {
	s := readSiteOf(t)
	groups := brokertest.Values("g", 10)
	for _, group := range groups {
		s.east.Commit(group, "t", 2, 2)
	}
	dead := netip.MustParseAddrPort(ports.Free(t))
	cluster := s.east.Through(answers(func(resp *kmsg.MetadataResponse) {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: 7, Host: dead.Addr().String(), Port: int32(dead.Port())})
		for _, topic := range resp.Topics {
			topic.Partitions[0].Leader = 7
		}
	}))
	cluster = append(cluster, kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond }))
	findings, err := offsets.Survey(t.Context(), cluster, offsets.PositionsRequest{Groups: groups})
	require.NoError(t, err)
	require.Len(t, findings, 2*len(groups))
	for i, group := range groups {
		require.ErrorIs(t, findings[2*i].Err, syscall.ECONNREFUSED)
		require.Equal(t, offsets.Finding{Position: healthy(group, 1)}, findings[2*i+1])
	}
}

func TestAPartitionBetweenLeadersIsWaitedFor(t *testing.T) {
	s := newReadSite(t)
	var asked atomic.Int32
	cluster := s.east.Through(answers(func(resp *kmsg.ListOffsetsResponse) {
		if asked.Add(1) == 1 {
			resp.Topics[0].Partitions[0].ErrorCode = kerr.NotLeaderForPartition.Code
		}
	}))
	positions, err := offsets.Positions(t.Context(), cluster, offsets.PositionsRequest{})
	require.NoError(t, err)
	require.Equal(t, []offsets.Position{healthy("g", 0), healthy("g", 1)}, positions)
}

func TestOffsetsThatOutliveTheirPartitionsAreMarked(t *testing.T) {
	s := newReadSite(t)
	deleted := func(partition int32) offsets.Finding {
		return offsets.Finding{Position: unknown("g", partition), Err: offsets.ErrUnknownPartition}
	}
	for _, c := range []struct {
		change func(*kmsg.MetadataResponseTopic)
		want   []offsets.Finding
		left   []offsets.Position
	}{
		{
			func(t *kmsg.MetadataResponseTopic) { t.Partitions = t.Partitions[:1] },
			[]offsets.Finding{{Position: healthy("g", 0)}, deleted(1)}, []offsets.Position{healthy("g", 0)},
		},
		{
			func(t *kmsg.MetadataResponseTopic) {
				t.ErrorCode, t.Partitions = kerr.UnknownTopicOrPartition.Code, nil
			},
			[]offsets.Finding{deleted(0), deleted(1)}, nil,
		},
	} {
		cluster := s.east.Through(answers(func(resp *kmsg.MetadataResponse) {
			for i := range resp.Topics {
				c.change(&resp.Topics[i])
			}
		}))
		findings, err := offsets.Survey(t.Context(), cluster, offsets.PositionsRequest{})
		require.NoError(t, err)
		require.Equal(t, c.want, findings)
		positions, err := offsets.Positions(t.Context(), cluster, offsets.PositionsRequest{})
		require.NoError(t, err)
		require.Equal(t, c.left, positions)
	}
}

func TestAGroupOrTopicThatFailsHidesNoOther(t *testing.T) {
	s := newReadSite(t)
	s.east.Create("secret", 1, nil)
	s.east.Commit("g", "secret", 0)
	cluster := s.east.Through(answers(func(resp *kmsg.MetadataResponse) {
		if len(resp.Topics) == 1 && *resp.Topics[0].Topic == "secret" {
			resp.Topics[0].ErrorCode = kerr.TopicAuthorizationFailed.Code
		}
	}))
	positions, err := offsets.Positions(t.Context(), cluster, offsets.PositionsRequest{Groups: []string{"absent", "g"}})
	require.ErrorIs(t, err, offsets.ErrUnknownGroup)
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	require.Equal(t, []offsets.Position{healthy("g", 0), healthy("g", 1)}, positions)
}

func TestABrokerThatCannotListItsGroupsHidesNoOthers(t *testing.T) {
	s := newReadSite(t)
	var asked atomic.Int32
	cluster := s.east.Through(func(_ kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		resp := forward()
		switch resp := resp.(type) {
		case *kmsg.MetadataResponse:
			second := resp.Brokers[0]
			second.NodeID = 7
			resp.Brokers = append(resp.Brokers, second)
		case *kmsg.ListGroupsResponse:
			if asked.Add(1) == 1 {
				resp.ErrorCode, resp.Groups = kerr.UnknownServerError.Code, nil
			}
		}
		return resp
	})
	positions, err := offsets.Positions(t.Context(), cluster, offsets.PositionsRequest{})
	require.ErrorIs(t, err, kerr.UnknownServerError)
	require.Equal(t, []offsets.Position{healthy("g", 0), healthy("g", 1)}, positions)
}

func TestAPositionOutsideTheLogHasKafkasLag(t *testing.T) {
	for _, c := range []struct{ offset, lag, gone int64 }{{2, 8, 4}, {6, 4, 0}, {13, -3, 0}, {offsets.Unset, 4, 0}} {
		p := offsets.Position{Offset: c.offset, LowWatermark: 6, HighWatermark: 10}
		require.Equal(t, [2]int64{c.lag, c.gone}, [2]int64{p.Lag(), p.Gone()}, "offset %d", c.offset)
	}
}

func TestASyncWithAnOfflinePartitionMovesNothing(t *testing.T) {
	s := readSiteOf(t)
	s.mirror()
	s.east.TakeOffline("t", 1)
	// On a busy machine the limit may fall on a request under way, and then names no partition.
	for limit, answer := 250*time.Millisecond, ""; !strings.Contains(answer, "t-1: LEADER_NOT_AVAILABLE"); limit *= 2 {
		require.Less(t, limit, brokertest.Patience, answer)
		s.handler = newHandler(t, offsets.Options{Timeout: limit, Clusters: map[string][]kgo.Opt{"east": s.east.Seeds(), "west": s.west.Seeds()}})
		var status int
		status, answer = s.post("/offsetSync", s.binary(s.syncRequest()))
		require.Equal(t, http.StatusGatewayTimeout, status, answer)
		require.Empty(t, s.west.Committed("h", "t"))
	}
}
