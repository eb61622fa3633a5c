package server_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func (n *node) get(path string, status int) string {
	n.t.Helper()
	resp, err := http.Get("http://" + n.HTTPAddr() + path)
	require.NoError(n.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(n.t, err)
	require.Equal(n.t, status, resp.StatusCode, "%s", body)
	return string(body)
}

func TestTopicsAreDescribedOverHTTP(t *testing.T) {
	t.Parallel()
	var now atomic.Int64
	now.Store(1000)
	clock := func() time.Time { return time.UnixMilli(now.Load()) }
	n := start(t, server.Options{HTTP: "127.0.0.1:0", Catalog: broker.Options{Log: log.Options{Clock: clock}}})
	require.JSONEq(t, `{"topics":[]}`, n.get("/topics", 200))
	n.create("t", 1, nil)
	l := n.log("t", 0)
	_, err := l.Append(record.Record{})
	require.NoError(t, err)
	require.NoError(t, l.Roll())
	now.Store(2000)
	open, err := l.Begin()
	require.NoError(t, err)
	_, err = open.Append(record.Record{})
	require.NoError(t, err)

	created, err := n.Catalog().Topic("t")
	require.NoError(t, err)
	_, port, err := net.SplitHostPort(n.Addr())
	require.NoError(t, err)
	topic := func(more string) string {
		return fmt.Sprintf(`{"name":"t","id":"%s","partitions":[{"partition":0,"leader":%[2]s,"replicas":[%[2]s],"in_sync_replicas":[%[2]s],
			"log_start_offset":0,"last_stable_offset":1,"high_watermark":2,"log_end_offset":2%s}]}`,
			created.ID, `{"id":0,"host":"127.0.0.1","port":`+port+`}`, more)
	}
	require.JSONEq(t, topic(""), n.get("/topics/t", 200))
	require.JSONEq(t, `{"topics":[`+topic("")+`]}`, n.get("/topics", 200))

	const first, second = `{"base_offset":0,"last_modified":1000,"size_bytes":68}`, `{"base_offset":1,"last_modified":2000,"size_bytes":68}`
	for query, segments := range map[string]string{
		"&timestamp=&count=": first + "," + second, "&count=1": second, "&count=0": "",
		"&timestamp=1999": first, "&timestamp=1970-01-01T00:00:01Z": first,
	} {
		want := topic(`,"segment_count":2,"size_bytes":136,"segments":[` + segments + `]`)
		require.JSONEq(t, want, n.get("/topics/t?detailed=true"+query, 200), query)
	}
	require.Contains(t, n.get("/metrics", 200), `partition="0",topic="t"`)
	require.JSONEq(t, `{"status":"ok"}`, n.get("/healthz", 200))
}

func TestABadGetNamesItsFaultAndCreatesNothing(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0"})
	require.Contains(t, n.get("/topics/missing", 404), "missing")
	require.Contains(t, n.get("/topics/a%20b", 400), "invalid topic name")
	for _, parameter := range []string{"detailed", "timestamp", "count"} {
		require.Contains(t, n.get("/topics?"+parameter+"=-1", 400), parameter)
	}
	require.Empty(t, n.Catalog().Topics())
}

func TestAnUnknownRouteFailsInJSONToo(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0"})
	n.Handle("POST /sink", http.NotFoundHandler())
	require.JSONEq(t, `{"error":"not found: GET /topic"}`, n.get("/topic", 404))
	require.JSONEq(t, `{"error":"method not allowed: GET /sink"}`, n.get("/sink", 405))
	require.JSONEq(t, `{"topics":[]}`, n.get("//topics", 200), "a redirect is left as it is")
}

func TestAnAddedRouteGetsAtMostAMebibyte(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0"})
	n.Handle("POST /sink", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	}))
	for _, c := range []struct{ size, status int }{{1 << 20, 200}, {1<<20 + 1, 413}} {
		resp, err := http.Post("http://"+n.HTTPAddr()+"/sink", "", strings.NewReader(strings.Repeat("x", c.size)))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, c.status, resp.StatusCode)
	}
}
