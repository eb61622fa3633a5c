package offsets_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/mirror"
	"github.com/strake/strake/broker/offsets"
	pb "github.com/strake/strake/broker/offsets/offsetspb"
)

func TestMain(m *testing.M) { brokertest.Main(m) }

const (
	kafka10     = pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_KAFKA_10
	selfManaged = pb.ConsumerOffsetStore_CONSUMER_OFFSET_STORE_SELF_MANAGE
)

// A site is the service over two clusters, with a topic to move from east to west.
type site struct {
	*testing.T
	handler    *offsets.Handler
	east, west *brokertest.Cluster
	topic      string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return siteOf(t, brokertest.Start(t), brokertest.Start(t), "t")
}

func siteOf(t *testing.T, east, west *brokertest.Cluster, topic string) *site {
	clusters := map[string][]kgo.Opt{"east": east.Seeds(), "west": west.Seeds()}
	return &site{t, newHandler(t, offsets.Options{Clusters: clusters, Timeout: brokertest.Patience}), east, west, topic}
}

func newHandler(t *testing.T, opts offsets.Options) *offsets.Handler {
	h, err := offsets.NewHandler(opts)
	require.NoError(t, err)
	return h
}

// post sends what curl would, and the headers, as names and values in turn.
func (s *site) post(path, body string, headers ...string) (status int, answer string) {
	req := httptest.NewRequestWithContext(s.Context(), http.MethodPost, "http://127.0.0.1:8080"+path, bytes.NewBufferString(body))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	recorder := httptest.NewRecorder()
	s.handler.ServeHTTP(recorder, req)
	return recorder.Code, recorder.Body.String()
}

func (s *site) binary(req proto.Message) string {
	body, err := proto.Marshal(req)
	require.NoError(s, err)
	return string(body)
}

func (s *site) call(path string, req, resp proto.Message) {
	s.Helper()
	status, answer := s.post(path, s.binary(req))
	require.Equal(s, http.StatusOK, status, answer)
	require.NoError(s, protojson.Unmarshal([]byte(answer), resp))
}

// syncRequest moves group g of the east to group h of the west.
func (s *site) syncRequest(changes ...func(*pb.OffsetSyncRequest)) *pb.OffsetSyncRequest {
	req := &pb.OffsetSyncRequest{
		SrcClusterName: "east", SrcGroupName: "g", SrcOffsetStore: kafka10,
		DstClusterName: "west", DstGroupName: "h", DstOffsetStore: kafka10,
		TopicName: s.topic,
	}
	for _, change := range changes {
		change(req)
	}
	return req
}

func (s *site) requireSync(want pb.MappingState, changes ...func(*pb.OffsetSyncRequest)) *pb.OffsetSyncResponse {
	s.Helper()
	resp := new(pb.OffsetSyncResponse)
	s.call("/offsetSync", s.syncRequest(changes...), resp)
	require.Equal(s, want.String(), resp.Status.String())
	return resp
}

func (s *site) mirror() {
	_, err := mirror.Run(s.Context(), mirror.Options{From: s.east.Seeds(), To: s.west.Seeds(), Topic: s.topic})
	require.NoError(s, err)
}

// consume reads as a member of a group until it has had enough, and commits.
func (s *site) consume(c *brokertest.Cluster, group string, enough func(seen map[string]int) bool) map[string]int {
	member := c.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(s.topic), kgo.DisableAutoCommit(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer member.Close()
	seen := make(map[string]int)
	for !enough(seen) {
		fetches := member.PollRecords(c.Context(), 1)
		require.NoError(s, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { seen[string(r.Value)]++ })
	}
	require.NoError(s, member.CommitUncommittedOffsets(s.Context()))
	return seen
}

// failOver has a group read half of a topic with gaps in the east, and the rest
// in the west, where the offsets differ.
func (s *site) failOver(mirror func()) {
	s.east.Create(s.topic, 2, nil)
	s.west.Create(s.topic, 2, nil)
	s.west.Produce(s.topic, 0, brokertest.Values("foreign", 7)...)
	s.east.Produce(s.topic, 1, brokertest.Values("expired", 30)...)
	s.east.Trim(s.topic, 1, 30)
	for p, name := range []string{"zero", "one"} {
		s.east.Begin(s.topic, int32(p), brokertest.Values(name+"-aborted", 20)...)(kgo.TryAbort)
		s.east.Produce(s.topic, int32(p), brokertest.Values(name+"-early", 120)...)
		s.east.Begin(s.topic, int32(p), brokertest.Values(name+"-undone", 20)...)(kgo.TryAbort)
		s.east.Begin(s.topic, int32(p), brokertest.Values(name+"-late", 40)...)(kgo.TryCommit)
	}
	require.Eventually(s, func() bool { // Kafka writes its markers after it has answered
		read := s.east.Read(s.topic)
		return len(read[0])+len(read[1]) == 320
	}, brokertest.Patience, 10*time.Millisecond)
	mirror()
	before := s.consume(s.east, "g", func(seen map[string]int) bool { return len(seen) == 160+135 })
	s.requireSync(pb.MappingState_MAPPING_STATE_NO_ERROR)

	s.east.Produce(s.topic, 0, "end0")
	s.east.Produce(s.topic, 1, "end1")
	mirror()
	after := s.consume(s.west, "h", func(seen map[string]int) bool { return seen["end0"] > 0 && seen["end1"] > 0 })
	for _, values := range s.east.Read(s.topic) {
		for _, v := range values {
			require.Positive(s, before[v]+after[v], "%s is missed", v)
		}
	}
	require.Less(s, len(after), 100, "and it does not start over")
	require.NotContains(s, after, "foreign0")
}
