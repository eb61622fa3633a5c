package server_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/kafka238"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func (n *node) postFrame(frame []byte, origin string, status int) []byte {
	n.t.Helper()
	req, err := http.NewRequestWithContext(n.t.Context(), http.MethodPost, "http://"+n.HTTPAddr()+"/topicMetadata", bytes.NewReader(frame))
	require.NoError(n.t, err)
	if origin != "" {
		req.Header.Set("Origin", origin)
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(n.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(n.t, err)
	require.Equal(n.t, status, resp.StatusCode, "%s", body)
	if status == http.StatusOK {
		require.Equal(n.t, "application/octet-stream", resp.Header.Get("Content-Type"))
	}
	return body
}

func (n *node) askKafka238(req kafka238.Request) []broker.TopicMetadata {
	n.t.Helper()
	frame, err := req.MarshalBinary()
	require.NoError(n.t, err)
	var resp kafka238.Response
	require.NoError(n.t, resp.UnmarshalBinary(n.postFrame(frame, "", http.StatusOK)))
	require.Zero(n.t, resp.ErrorCode)
	return resp.Topics
}

func TestAKafka238FrameIsAnsweredOverHTTP(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0"})
	require.Empty(t, n.askKafka238(kafka238.Request{}))
	_, err := n.Catalog().Create(broker.NewTopic{Name: "t"})
	require.NoError(t, err)
	l := n.log("t", 0)
	for range 2 {
		_, err := l.Append(record.Record{})
		require.NoError(t, err)
		require.NoError(t, l.Roll())
	}

	known, err := n.Catalog().Metadata(t.Context(), broker.MetadataRequest{})
	require.NoError(t, err)
	self := known.Brokers
	require.Equal(t, []broker.TopicMetadata{{Name: "t", Partitions: []broker.PartitionMetadata{{Leader: &self[0], Replicas: self, InSync: self}}}},
		n.askKafka238(kafka238.Request{}))

	described := n.askKafka238(kafka238.Request{Topics: []string{"t"}, Detailed: true, Timestamp: log.Latest, Count: 2})[0].Partitions[0].Log
	require.Equal(t, 3, described.SegmentCount)
	require.EqualValues(t, 136, described.Bytes)
	require.Len(t, described.Segments, 2)
	require.EqualValues(t, 1, described.Segments[0].BaseOffset)
}

func TestAKafka238RequestCreatesOnlyWhatAClientMay(t *testing.T) {
	t.Parallel()
	names := []string{"__consumer_offsets", "new", "__transaction_state", "__share_group_state", "__cluster_metadata", "../x"}
	for noAutoCreate, want := range map[bool][]int{false: {0, 1, 0, 0, 0, 0}, true: {0, 0, 0, 0, 0, 0}} {
		n := start(t, server.Options{HTTP: "127.0.0.1:0", Catalog: broker.Options{NoAutoCreate: noAutoCreate}})
		var partitions []int
		for _, topic := range n.askKafka238(kafka238.Request{Topics: names}) {
			partitions = append(partitions, len(topic.Partitions))
		}
		require.Equal(t, want, partitions)
		require.Len(t, n.Catalog().Topics(), want[1])
	}
}

func TestABadKafka238RequestNamesItsFaultAndCreatesNothing(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0"})
	frame, err := kafka238.Request{Topics: []string{"new"}}.MarshalBinary()
	require.NoError(t, err)
	for _, bad := range [][]byte{nil, frame[:len(frame)-1], frame[4:], append(bytes.Clone(frame), 0), []byte(`{"topics":["new"]}`)} {
		require.Contains(t, string(n.postFrame(bad, "", http.StatusBadRequest)), `{"error":"malformed KAFKA-238 message`)
	}
	require.Contains(t, string(n.postFrame(make([]byte, 1<<20+1), "", http.StatusRequestEntityTooLarge)), "more than 1048576 bytes")
	require.Contains(t, string(n.postFrame(frame, "https://page.example", http.StatusForbidden)), "another origin")
	require.Empty(t, n.Catalog().Topics())
}
