package offsets_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/offsets"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

func TestEveryRouteAnswersInProtobufWhatItDoesInJSON(t *testing.T) {
	s := newReadSite(t)
	within := s.syncRequest(func(r *pb.OffsetSyncRequest) { r.DstClusterName, r.DstOffsetStore = "east", selfManaged })
	for path, c := range map[string]struct{ req, resp proto.Message }{
		"/listGroup":             {&pb.ListGroupRequest{ClusterName: "east"}, new(pb.ListGroupResponse)},
		"/groupSubscription":     {&pb.GroupSubscriptionRequest{ClusterName: "east", GroupName: "g", OffsetStore: kafka10}, new(pb.GroupSubscriptionResponse)},
		"/getConsumerOffsetInfo": {&pb.ConsumerOffsetInfoRequest{ClusterName: "east", GroupName: "g", OffsetStore: kafka10}, new(pb.ConsumerOffsetInfoResponse)},
		"/offsetSync":            {within, new(pb.OffsetSyncResponse)},
	} {
		got := proto.Clone(c.resp)
		s.call(path, c.req, c.resp)
		for _, body := range []string{s.binary(c.req), protojson.Format(c.req)} {
			status, answer := s.post(path, body, "Accept", "application/x-protobuf", "Content-Type", "application/x-protobuf")
			require.Equal(t, http.StatusOK, status, answer)
			require.NotEmpty(t, answer)
			require.NoError(t, proto.Unmarshal([]byte(answer), got))
			require.True(t, proto.Equal(c.resp, got), "%s: %v", path, got)
		}
	}
	s.requireRefusal(http.StatusNotFound, "unknown cluster", "/listGroup", `{"cluster_name": "x"}`, "Accept", "application/x-protobuf")
}

func TestAcceptChoosesTheAnswersType(t *testing.T) {
	s := newSite(t)
	const json, binary = "application/json", "application/x-protobuf"
	for accept, want := range map[string]string{
		"": json, "*/*": json, "text/html": json, ";;": json, binary + ";q=0": json, json + ", " + binary: json, binary + ";q=0.5, " + json: json,
		binary: binary, "*/*, " + binary: binary, binary + ", " + json: binary, json + ";q=0.9," + binary: binary,
		"Application/X-Protobuf; proto=a.B": binary, "application/protobuf": "application/protobuf",
	} {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/listGroup", strings.NewReader(`{"cluster_name": "east"}`))
		req.Header.Set("Accept", accept)
		answer := httptest.NewRecorder()
		s.handler.ServeHTTP(answer, req)
		require.Equal(t, http.StatusOK, answer.Code)
		require.Equal(t, want, answer.Header().Get("Content-Type"), accept)
		require.Equal(t, "Accept", answer.Header().Get("Vary"))
	}
}

func TestABinaryRequestThatLooksLikeJSONIsReadAsBinary(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t)
	for _, name := range []string{"123456789", strings.Repeat("a", '"'-1) + `"`, strings.Repeat("a", '{')} {
		s := &site{T: t, handler: newHandler(t, offsets.Options{Clusters: map[string][]kgo.Opt{name: c.Seeds()}})}
		s.call("/listGroup", &pb.ListGroupRequest{ClusterName: name}, new(pb.ListGroupResponse))
	}
}
