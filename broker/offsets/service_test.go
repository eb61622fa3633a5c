package offsets_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/offsets"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
	"github.com/strake/strake/internal/ports"
	"github.com/strake/strake/log"
)

func (s *site) requireAnswer(path, body, want string) {
	s.Helper()
	status, answer := s.post(path, body)
	require.Equal(s, http.StatusOK, status, answer)
	require.JSONEq(s, want, answer)
}

func (s *site) requireRefusal(wantStatus int, reason, path, body string, headers ...string) {
	s.Helper()
	status, answer := s.post(path, body, headers...)
	var failure struct{ Error string }
	require.NoError(s, json.Unmarshal([]byte(answer), &failure), answer)
	require.Contains(s, failure.Error, reason)
	require.Equal(s, wantStatus, status, answer)
}

func TestOffsetInfoNamesTheLastRecordProcessed(t *testing.T) {
	s := newSite(t)
	s.east.Create("t", 2, nil)
	s.east.Produce("t", 0, brokertest.Values("v", 10)...)
	s.east.Produce("t", 1, brokertest.Values("v", 10)...)
	s.east.Commit("g", "t", 5)

	for _, body := range []string{
		`{"cluster_name": "east", "group_name": "g", "topic_name": "t", "offset_store": "CONSUMER_OFFSET_STORE_KAFKA_10"}`,
		"\n" + `{"clusterName": "east", "groupName": "g", "offsetStore": 2}`,
		"\x0a\x04east\x12\x01g\x1a\x01t\x20\x02",
	} {
		s.requireAnswer("/getConsumerOffsetInfo", body, `{"consumer_offset_info": [
			{"offset_info": {"cluster": "east", "topic": "t", "partition": 0, "low_watermark": "0", "high_watermark": "10"},
			 "consumer_group": "g", "committed_offset": "4", "uncommitted_count": "5"},
			{"offset_info": {"cluster": "east", "topic": "t", "partition": 1, "low_watermark": "0", "high_watermark": "10"},
			 "consumer_group": "g", "committed_offset": "-1", "uncommitted_count": "10"}]}`)
	}
}

func TestAGroupHasTheTopicsOfItsMembersAndItsOffsets(t *testing.T) {
	s := newSite(t)
	s.requireAnswer("/listGroup", `{"cluster_name": "east"}`, `{"group_list": []}`)
	s.east.Create("read", 1, nil)
	s.east.Create("subscribed", 1, nil)
	s.east.Commit("g", "read", 0)
	s.east.Join("g", "subscribed")

	s.requireAnswer("/listGroup", `{"cluster_name": "east"}`,
		`{"group_list": [{"group_name": "g", "cluster_name": "east", "offset_store": "CONSUMER_OFFSET_STORE_KAFKA_10"}]}`)
	require.Eventually(t, func() bool { // subscriptions show once the group is stable
		_, answer := s.post("/groupSubscription", `{"cluster_name": "east", "group_name": "g", "offset_store": 2}`)
		return answer == `{"cluster_name":"east","group_name":"g","topics":["read","subscribed"]}`+"\n"
	}, brokertest.Patience, 10*time.Millisecond)
	positions, err := offsets.Positions(t.Context(), s.east.Seeds(), offsets.PositionsRequest{})
	require.NoError(t, err)
	require.Equal(t, []offsets.Position{{Group: "g", Topic: "read"}, {Group: "g", Topic: "subscribed", Offset: offsets.Unset}}, positions)
	twice, err := offsets.Positions(t.Context(), s.east.Seeds(), offsets.PositionsRequest{Groups: []string{"g", "g"}})
	require.NoError(t, err)
	require.Equal(t, positions, twice)
}

func TestEachRefusalNamesItsCause(t *testing.T) {
	s := newSite(t)
	s.east.Create("t", 1, nil)
	s.west.Create("t", 1, nil)
	s.east.Create("unmirrored", 1, nil)
	s.east.Commit("g", "t", 0)
	const info, group = "/getConsumerOffsetInfo", `{"cluster_name": "east", "group_name": "g", `
	for _, test := range []struct {
		status             int
		reason, path, body string
	}{
		{404, `unknown cluster "north"`, "/listGroup", `{"cluster_name": "north"}`},
		{404, `unknown cluster "` + s.west.Addr, "/listGroup", `{"cluster_name": "` + s.west.Addr + `"}`},
		{400, "cluster_name is missing", "/listGroup", ""},
		{404, `unknown group "nobody"`, info, `{"cluster_name": "east", "group_name": "nobody", "offset_store": 2}`},
		{404, `unknown group "nobody"`, "/groupSubscription", `{"cluster_name": "east", "group_name": "nobody", "offset_store": 2}`},
		{400, "group_name is missing", info, `{"cluster_name": "east", "offset_store": 2}`},
		{404, `unknown topic "x"`, info, group + `"topic_name": "x", "offset_store": 2}`},
		{404, `unknown topic "../x"`, info, group + `"topic_name": "../x", "offset_store": 2}`},
		{400, "topic_name has more than", info, group + `"topic_name": "` + strings.Repeat("x", 1<<15) + `", "offset_store": 2}`},
		{400, "ZooKeeper", info, group + `"offset_store": "CONSUMER_OFFSET_STORE_KAFKA_8"}`},
		{400, "CONSUMER_OFFSET_STORE_SELF_MANAGE, and no cluster knows", info, group + `"offset_store": 3}`},
		{400, "offset_store is CONSUMER_OFFSET_STORE_INVALID", info, group + `"topic_name": "t"}`},
		{400, "offset_store is 9", info, group + `"offset_store": 9}`},
		{400, "FLOPPY", info, group + `"offset_store": "FLOPPY"}`},
		{400, "colour", "/listGroup", `{"colour": "red"}`},
		{400, "the JSON is no ListGroupRequest", "/listGroup", `{"cluster_name": `},
		{400, "neither JSON nor", "/listGroup", "cluster_name=east"},
		{413, "more than 1048576 bytes", "/listGroup", strings.Repeat(" ", 1<<20+1)},
	} {
		s.requireRefusal(test.status, test.reason, test.path, test.body)
	}

	type request = pb.OffsetSyncRequest
	for _, test := range []struct {
		status int
		reason string
		spoil  func(*request)
	}{
		{404, `unknown cluster "north"`, func(r *request) { r.SrcClusterName = "north" }},
		{404, `unknown cluster "south"`, func(r *request) { r.DstClusterName = "south" }},
		{404, `cluster "east": unknown group "nobody"`, func(r *request) { r.SrcGroupName = "nobody" }},
		{404, `cluster "east": unknown topic "x"`, func(r *request) { r.TopicName = "x" }},
		{404, `cluster "west": unknown topic "unmirrored"`, func(r *request) { r.TopicName = "unmirrored" }},
		{400, "dst_group_name is missing", func(r *request) { r.DstGroupName = "" }},
		{400, "topic_name is missing", func(r *request) { r.TopicName = "" }},
		{400, "dst_offset_store is CONSUMER_OFFSET_STORE_KAFKA_8", func(r *request) { r.DstOffsetStore = 1 }},
		{400, "src_offsets must be given", func(r *request) { r.SrcOffsetStore = selfManaged }},
		{400, "src_offsets must be given", func(r *request) { r.SrcOffsets = []*pb.PartitionOffsetInfo{{}} }},
		{400, "src_offsets has 2 elements", func(r *request) { r.SrcOffsetStore, r.SrcOffsets = selfManaged, []*pb.PartitionOffsetInfo{{}, {}} }},
	} {
		s.requireRefusal(test.status, test.reason, "/offsetSync", s.binary(s.syncRequest(test.spoil)))
	}
	require.Len(t, s.east.Server.Catalog().Topics(), 2, "no request creates a topic")
	require.Len(t, s.west.Server.Catalog().Topics(), 1)
}

func TestAWebPageOfAnotherOriginIsRefused(t *testing.T) {
	s := newSite(t)
	const body = `{"cluster_name": "east"}`
	for _, headers := range [][]string{
		{"Origin", "https://page.example"},
		{"Origin", "null"},
		{"Origin", "http://127.0.0.1:3000"},
		{"Sec-Fetch-Site", "cross-site"},
		{"Origin", "http://page.example:8080", "Host", "page.example:8080", "Sec-Fetch-Site", "same-origin"},
	} {
		for _, pattern := range s.handler.Patterns() {
			s.requireRefusal(http.StatusForbidden, "another origin", strings.TrimPrefix(pattern, "POST "), body, headers...)
		}
	}
	for _, headers := range [][]string{{"Origin", "http://127.0.0.1:8080"}, {"Host", "broker.example:8080"}} {
		status, answer := s.post("/listGroup", body, headers...)
		require.Equal(t, http.StatusOK, status, answer)
	}
}

func TestANegativeTimeoutIsRefused(t *testing.T) {
	_, err := offsets.NewHandler(offsets.Options{Timeout: -1})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	_, err = offsets.Positions(t.Context(), nil, offsets.PositionsRequest{Timeout: -1})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
}

func TestAClusterThatIsDownIsAServerError(t *testing.T) {
	s := &site{T: t, handler: newHandler(t, offsets.Options{Timeout: 100 * time.Millisecond, Clusters: map[string][]kgo.Opt{
		"silent":  {kgo.SeedBrokers(brokertest.Silent(t))},
		"stopped": {kgo.SeedBrokers(ports.Free(t))},
	}})}
	s.requireRefusal(http.StatusGatewayTimeout, `cluster "silent": no answer within 100ms`, "/listGroup", `{"cluster_name": "silent"}`)
	status, answer := s.post("/listGroup", `{"cluster_name": "stopped"}`)
	require.Contains(t, []int{http.StatusBadGateway, http.StatusGatewayTimeout}, status)
	require.Contains(t, answer, "stopped")
}
