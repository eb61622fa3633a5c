package server_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/transcript"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// startTight returns a node with topic t, in which each share of the memory has room
// for one request at a time.
func startTight(t *testing.T, opts server.Options) *node {
	t.Parallel()
	opts.RequestMemory, opts.HTTP, opts.Catalog.Log.Sync = 1, "127.0.0.1:0", log.SyncNever
	n := start(t, opts)
	n.create("t", 1, nil)
	return n
}

// beyondBuffers is more than the kernel holds for a connection that is not read.
const beyondBuffers = 12 << 20

// dialNarrow has small buffers, so that a write ends only if the server reads.
func (n *node) dialNarrow() socket {
	s := n.dial()
	require.NoError(n.t, s.Conn.(*net.TCPConn).SetWriteBuffer(64<<10))
	require.NoError(n.t, s.Conn.(*net.TCPConn).SetReadBuffer(64<<10))
	return s
}

// stallLarge holds the share of large requests until finish is called.
func (n *node) stallLarge() (finish func()) {
	s, req := n.dialNarrow(), produceRequest("missing", 0, make([]byte, beyondBuffers))
	encoded := kmsg.NewRequestFormatter().AppendRequest(nil, req, 7)
	_, err := s.Write(encoded[:len(encoded)-1])
	require.NoError(n.t, err)
	return func() {
		_, err := s.Write(encoded[len(encoded)-1:])
		require.NoError(n.t, err)
		require.NoError(n.t, s.receive(req.ResponseKind()))
	}
}

// moment is long enough for an answer that is not being held back.
const moment = 200 * time.Millisecond

// requireUnanswered gives the server a moment in which it must not answer.
func requireUnanswered(t *testing.T, s socket) {
	t.Helper()
	require.NoError(t, s.SetReadDeadline(time.Now().Add(moment)))
	_, err := s.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, s.SetReadDeadline(time.Now().Add(patience)))
}

func TestALargeRequestWaitsForMemoryWhileSmallerOnesAreServed(t *testing.T) {
	n := startTight(t, server.Options{})
	finish := n.stallLarge()
	waiting, req := n.dial(), produceRequest("missing", 0, make([]byte, 3<<20))
	var sending errgroup.Group
	sending.Go(func() error { return waiting.send(req) })

	s := n.dial()
	require.NoError(t, askVersions(s))
	requireCode(t, nil, s.produce(t, produceRequest("t", 0, batch(t, record.Encoding{}, strings.Repeat("x", 1e6)))).ErrorCode)
	requireUnanswered(t, waiting)
	finish()
	require.NoError(t, sending.Wait())
	require.NoError(t, waiting.receive(req.ResponseKind()))
}

func TestARequestThatOnlyDeclaresItsSizeHoldsNoMemory(t *testing.T) {
	n := startTight(t, server.Options{StallTimeout: 2 * patience})
	idle := n.dial()
	_, err := io.WriteString(idle, "\x06\x40\x00\x00"+"\x00\x00\x00\x08\x00\x00\x00\x07")
	require.NoError(t, err)
	requireUnanswered(t, idle)
	n.stallLarge()()
}

func TestAStalledRequestGivesItsMemoryToTheNext(t *testing.T) {
	n := startTight(t, server.Options{StallTimeout: time.Second})
	n.stallLarge()
	requireCode(t, kerr.UnknownTopicOrPartition, n.dial().produce(t, produceRequest("missing", 0, make([]byte, 3<<20))).ErrorCode)
}

// longFetch is a long poll of t that is too large to be free.
func longFetch() *kmsg.FetchRequest {
	fetch := fetchRequest("t", time.Hour, 0)
	fetch.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: make([]int32, 12_000)}}
	return fetch
}

func TestTheWaitForMemoryIsNotHeldAgainstAClient(t *testing.T) {
	n := startTight(t, server.Options{StallTimeout: 2 * moment})
	consumers := []socket{n.dial(), n.dial()}
	for _, s := range consumers {
		require.NoError(t, s.send(longFetch()))
	}
	for range 3 {
		requireUnanswered(t, consumers[1])
	}
	n.fill("t")
	for _, s := range consumers {
		require.NoError(t, s.receive(longFetch().ResponseKind()))
	}
}

func TestCloseDoesNotWaitForARequestThatWaitsForMemory(t *testing.T) {
	n := startTight(t, server.Options{StallTimeout: 2 * patience})
	n.stallLarge()
	waiting := n.dial()
	_, err := waiting.Write(kmsg.NewRequestFormatter().AppendRequest(nil, produceRequest("t", 0, make([]byte, 3<<20)), 7)[:40<<10])
	require.NoError(t, err)
	requireUnanswered(t, waiting)
	require.NoError(t, n.Close())
	require.NoError(t, n.ctx.Err())
}

func TestAWaitingFetchLeavesMemoryForTheRecordsThatItWaitsFor(t *testing.T) {
	n := startTight(t, server.Options{})
	consumer, fetch := n.dial(), longFetch()
	require.NoError(t, consumer.send(fetch))
	requireUnanswered(t, consumer)

	large := batch(t, record.Encoding{}, strings.Repeat("x", 100<<10))
	requireCode(t, nil, n.dial().produce(t, produceRequest("t", 0, large)).ErrorCode)
	resp := fetch.ResponseKind().(*kmsg.FetchResponse)
	require.NoError(t, consumer.receive(resp))
	require.Len(t, resp.Topics[0].Partitions[0].RecordBatches, len(large))
}

func TestAMemberThatWaitsForItsGroupLeavesMemoryForTheOthers(t *testing.T) {
	n := startTight(t, server.Options{})
	join := func(id string) *kmsg.JoinGroupRequest {
		return &kmsg.JoinGroupRequest{
			Version: 1, Group: "g", MemberID: id, ProtocolType: "consumer", SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000,
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: make([]byte, 100<<10)}},
		}
	}
	first, second := n.dial(), n.dial()
	leader := ask[*kmsg.JoinGroupResponse](t, first, join(""))
	require.NoError(t, second.send(join("")))
	eventually(t, func() bool {
		beat := ask[*kmsg.HeartbeatResponse](t, first, &kmsg.HeartbeatRequest{Group: "g", MemberID: leader.MemberID, Generation: leader.Generation})
		return beat.ErrorCode == kerr.RebalanceInProgress.Code
	}, "the second member waits")
	require.Len(t, ask[*kmsg.JoinGroupResponse](t, first, join(leader.MemberID)).Members, 2)
}

func TestResponsesThatNobodyReadsAreBounded(t *testing.T) {
	var said transcript.Text
	n := startTight(t, server.Options{Logger: said.Warnings()})
	// Each name comes back with a message, which for an unknown setting is long.
	greedy := &kmsg.CreateTopicsRequest{Version: 4}
	for i := range 30_000 {
		greedy.Topics = append(greedy.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: fmt.Sprint(i), NumPartitions: 1, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Value: new("")}},
		})
	}
	req := &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: make([]string, 1000)}
	for i := range req.TopicNames {
		req.TopicNames[i] = fmt.Sprintf("%020d", i)
	}
	deaf := n.dialNarrow()
	require.NoError(t, deaf.send(greedy))
	_, err := deaf.Read(make([]byte, 1))
	require.NoError(t, err)

	_, err = exchange[kmsg.Response](n.dial(), req)
	require.ErrorIs(t, err, io.EOF)
	require.Contains(t, said.String(), "RequestMemory")
	require.NoError(t, askVersions(n.dial()))
	require.NoError(t, deaf.Close())
	eventually(t, func() bool {
		_, err := exchange[kmsg.Response](n.dial(), req)
		return err == nil
	}, "the room is given back")
}

func TestRecordsFromAnObjectStoreWaitForMemory(t *testing.T) {
	tier := log.Tier{URL: "file://" + t.TempDir(), Local: log.Retention{Bytes: log.KeepNone}}
	n := startTight(t, server.Options{Catalog: broker.Options{Log: log.Options{Tier: tier}}})
	n.fill("t")
	require.NoError(t, n.log("t", 0).Roll())
	_, err := n.log("t", 0).Clean(n.ctx)
	require.NoError(t, err)
	n.fill("t")

	finish := n.stallLarge()
	require.NotEmpty(t, n.dial().fetch(t, fetchRequest("t", 0, 1))[0].RecordBatches, "local records take none")
	remote, fetch := n.dial(), fetchRequest("t", 0, 0)
	require.NoError(t, remote.send(fetch))
	requireUnanswered(t, remote)
	finish()
	resp := fetch.ResponseKind().(*kmsg.FetchResponse)
	require.NoError(t, remote.receive(resp))
	require.NotEmpty(t, resp.Topics[0].Partitions[0].RecordBatches)
}

func TestHTTPBodiesTakeTurnsAndLeaveMemoryForKafkasPort(t *testing.T) {
	n := startTight(t, server.Options{})
	var reading atomic.Int32
	n.Handle("POST /sink", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reading.Add(1)
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	const size = 40 << 10
	post := func(framing, body string) socket {
		s := n.dialPort(n.HTTPAddr())
		_, err := fmt.Fprintf(s, "POST /sink HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n%s", framing, body)
		require.NoError(t, err)
		return s
	}
	stalled := post(fmt.Sprint("Content-Length: ", size), strings.Repeat("x", size-1))
	eventually(t, func() bool { return reading.Load() == 1 }, "the first body has the room")
	chunked := post("Transfer-Encoding: chunked", "1\r\nx\r\n0\r\n\r\n")
	requireUnanswered(t, chunked)
	n.get("/healthz", 200)
	requireCode(t, nil, n.dial().produce(t, produceRequest("t", 0, batch(t, record.Encoding{}, strings.Repeat("x", size)))).ErrorCode)

	_, err := io.WriteString(stalled, "x")
	require.NoError(t, err)
	for s, status := range map[socket]int{
		stalled: http.StatusOK, chunked: http.StatusOK,
		post("X-Long: "+strings.Repeat("x", 70<<10), ""): http.StatusRequestHeaderFieldsTooLarge,
	} {
		resp, err := http.ReadResponse(bufio.NewReader(s), nil)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, status, resp.StatusCode)
	}
}
