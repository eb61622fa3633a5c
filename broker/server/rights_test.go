package server_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/wire"
	"github.com/strake/strake/broker/kafka238"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/record"
)

// openToReaders repeats the server's table on purpose. Any other request counts as a write.
var openToReaders = []kmsg.Key{
	kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.Metadata, kmsg.FindCoordinator,
	kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DescribeProducers, kmsg.DescribeLogDirs,
	kmsg.DescribeConfigs, kmsg.ListConfigResources, kmsg.DescribeTopicPartitions, kmsg.DescribeCluster, kmsg.DescribeQuorum,
	kmsg.ListPartitionReassignments, kmsg.ListTransactions, kmsg.DescribeTransactions,
	kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.ListGroups, kmsg.DescribeGroups,
}

// everyRequest yields each advertised version of each, about the topic, the group and the
// transactional id "t".
func everyRequest(n lockedNode) iter.Seq2[string, kmsg.Request] {
	topic, err := n.Catalog().Topic("t")
	require.NoError(n.t, err)
	values := map[string]any{
		"TopicID": [16]byte(topic.ID), "Acks": int16(-1), "Records": batch(n.t, record.Encoding{}, "written"),
		"Offset": int64(1), "Count": int32(2), "ResourceType": kmsg.ConfigResourceTypeTopic, "Name": "retention.ms",
		"Value": new("1"), "TransactionTimeoutMillis": int32(1000), "MaxWaitMillis": int32(0),
	}
	return func(yield func(string, kmsg.Request) bool) {
		for _, api := range wire.Versions() {
			for version := api.MinVersion; version <= api.MaxVersion; version++ {
				req := kmsg.RequestForKey(api.ApiKey)
				nameEverything(reflect.ValueOf(req).Elem(), values)
				req.SetVersion(version)
				if create, ok := req.(*kmsg.CreateTopicsRequest); ok {
					create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}}
				}
				if !yield(fmt.Sprint(kmsg.NameForKey(api.ApiKey), " v", version), req) {
					return
				}
			}
		}
	}
}

// nameEverything gives each list one element, and each field its value or else "t".
func nameEverything(v reflect.Value, values map[string]any) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.String:
		v.SetString("t")
	case v.Type() == reflect.TypeFor[*string]():
		v.Set(reflect.ValueOf(new("t")))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		nameEverything(v.Index(0), values)
	case v.Kind() == reflect.Struct:
		if defaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
			defaults.Default()
		}
		for about, field := range v.Fields() {
			if value, given := values[about.Name]; given && reflect.TypeOf(value) == field.Type() {
				field.Set(reflect.ValueOf(value))
			} else {
				nameEverything(field, values)
			}
		}
	}
}

// codesIn returns the error codes anywhere in a response, other than zero.
func codesIn(v reflect.Value) (codes []int16) {
	switch v.Kind() {
	case reflect.Pointer:
		return codesIn(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, codesIn(v.Index(i))...)
		}
	case reflect.Struct:
		for about, field := range v.Fields() {
			if about.Name == "ErrorCode" && field.Int() != 0 {
				codes = append(codes, int16(field.Int()))
			}
			codes = append(codes, codesIn(field)...)
		}
	}
	return codes
}

func isUnauthorized(code int16) bool {
	return slices.Contains([]error{
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
	}, kerr.ErrorForCode(code))
}

// startWithData has a record, and an offset of the group "t", for a write to destroy.
func startWithData(t *testing.T) lockedNode {
	opts := server.Options{}
	opts.Catalog.Log.SegmentBytes = 1 << 20
	n := startLocked(t, opts)
	client := n.clientBy(writingUser.mechanisms()[0])
	n.produce(client, "t", 0, "kept")
	var position kadm.Offsets
	position.AddOffset("t", 0, 0, -1)
	require.NoError(t, kadm.NewClient(client).CommitAllOffsets(n.ctx, "t", position))
	client.Close()
	return n
}

// contents returns the name and a hash of each file of batches: of partitions, the
// catalog, the groups and the transactions.
func (n lockedNode) contents() map[string][sha256.Size]byte {
	files := map[string][sha256.Size]byte{}
	require.NoError(n.t, filepath.WalkDir(n.dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".log" {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = sha256.Sum256(bytes.TrimRight(data, "\x00")) // less the space that is reserved
		return err
	}))
	require.NotEmpty(n.t, files)
	return files
}

func TestEveryRequestIsRefusedWithNoPasswordOrAWrongOne(t *testing.T) {
	t.Parallel()
	n := startWithData(t)
	before := n.contents()
	for name, req := range everyRequest(n) {
		key := kmsg.Key(req.Key())
		requireNoAnswer := func(s socket) {
			defer s.Close()
			_ = s.send(req) // the server may have closed already
			requireHungUp(t, s, name)
		}
		if key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
			requireNoAnswer(n.dialTLS())
		}
		if wire.Supports(key, req.GetVersion()+1) {
			continue // wrong passwords are slow by design, so only the newest version has them
		}
		failed, answer := n.offer(wrongCallers[int(key)%len(wrongCallers)])
		requireCode(t, kerr.SaslAuthenticationFailed, answer.ErrorCode)
		requireNoAnswer(failed)

		if key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
			halfway := n.dialTLS()
			ask[kmsg.Response](t, halfway, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
			ask[kmsg.Response](t, halfway, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=ann,r=mine")})
			requireNoAnswer(halfway)
		}
	}
	require.Equal(t, before, n.contents())
}

func TestEveryRequestThatWritesIsRefusedToAReadOnlyUser(t *testing.T) {
	t.Parallel()
	n := startWithData(t)
	reader, writer, before := n.logIn(readOnlyUser), n.logIn(writingUser), n.contents()
	var reads, writes []kmsg.Request
	for name, req := range everyRequest(n) {
		if slices.Contains(openToReaders, kmsg.Key(req.Key())) {
			reads = append(reads, req)
			continue
		}
		writes = append(writes, req)
		codes := codesIn(reflect.ValueOf(ask[kmsg.Response](t, reader, req)))
		require.NotEmpty(t, codes, name)
		for _, code := range codes {
			require.True(t, isUnauthorized(code), "%s: %v", name, kerr.ErrorForCode(code))
		}
	}
	unacknowledged := produceRequest("t", 0, batch(t, record.Encoding{}, "written"))
	unacknowledged.Acks = 0
	closed := n.logIn(readOnlyUser)
	require.NoError(t, closed.send(unacknowledged))
	requireHungUp(t, closed)
	require.Equal(t, before, n.contents())

	requireAllowed := func(s socket, requests []kmsg.Request) {
		for _, req := range requests {
			codes := codesIn(reflect.ValueOf(ask[kmsg.Response](t, s, req)))
			require.False(t, slices.ContainsFunc(codes, isUnauthorized), kmsg.NameForKey(req.Key()))
		}
	}
	// The reader goes first: once the writer has deleted the topic, asking for it would create it.
	requireAllowed(reader, reads)
	requireAllowed(writer, writes)
	require.NotEqual(t, before, n.contents())
}

func TestClientsReportWhatAReadOnlyUserIsRefused(t *testing.T) {
	t.Parallel()
	n := startWithData(t)
	client := func(opts ...kgo.Opt) *kgo.Client { return n.clientBy(readOnlyUser.mechanisms()[0], opts...) }
	produce := func(opts ...kgo.Opt) error {
		return client(opts...).ProduceSync(n.ctx, &kgo.Record{Topic: "t"}).FirstErr()
	}
	require.ErrorIs(t, produce(), kerr.ClusterAuthorizationFailed)
	require.ErrorIs(t, produce(kgo.DisableIdempotentWrite()), kerr.TopicAuthorizationFailed)
	require.ErrorIs(t, client(kgo.TransactionalID("x")).BeginTransaction(), kerr.TransactionalIDAuthorizationFailed)
	admin := kadm.NewClient(client())
	_, err := admin.CreateTopic(n.ctx, 1, 1, nil, "new")
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	_, err = admin.DeleteTopic(n.ctx, "t")
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	_, err = admin.DeleteGroup(n.ctx, "t")
	require.ErrorIs(t, err, kerr.GroupAuthorizationFailed)

	described := ask[*kmsg.DescribeGroupsResponse](t, n.logIn(readOnlyUser), &kmsg.DescribeGroupsRequest{Version: 3, Groups: []string{"t"}, IncludeAuthorizedOperations: true})
	require.EqualValues(t, 1<<kmsg.ACLOperationRead|1<<kmsg.ACLOperationDescribe|1<<kmsg.ACLOperationDescribeConfigs, described.Groups[0].AuthorizedOperations)

	asReplica := fetchRequest("t", 0, 0)
	asReplica.ReplicaID = 1
	requireCode(t, kerr.TopicAuthorizationFailed, n.logIn(readOnlyUser).fetch(t, asReplica)[0].ErrorCode)
}

func TestAReadOnlyUserCreatesNoTopicByAnyRoute(t *testing.T) {
	t.Parallel()
	n := startLocked(t, server.Options{})
	n.HandleReadOnly("POST /through", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		client := n.client(kgo.Dialer(n.DialerFor(r)))
		defer client.Close()
		_, _ = client.Request(r.Context(), &kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("through")}}})
	}))
	frame, err := kafka238.Request{Topics: []string{"posted"}}.MarshalBinary()
	require.NoError(t, err)
	tryEveryRoute := func(c caller, want error) (topics []string) {
		s := n.logIn(c)
		for version := int16(0); wire.Supports(kmsg.Metadata, version); version++ {
			req := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("asked")}}}
			requireCode(t, want, ask[*kmsg.MetadataResponse](t, s, req).Topics[0].ErrorCode)
		}
		for _, route := range []string{"POST /topicMetadata", "POST /through"} {
			status, answer := n.call(c, route, string(frame))
			require.Equal(t, http.StatusOK, status, answer)
		}
		for _, topic := range ask[*kmsg.MetadataResponse](t, s, &kmsg.MetadataRequest{}).Topics {
			topics = append(topics, *topic.Topic)
		}
		return topics
	}
	require.Equal(t, []string{"t"}, tryEveryRoute(readOnlyUser, kerr.TopicAuthorizationFailed))
	require.ElementsMatch(t, []string{"t", "asked", "posted", "through"}, tryEveryRoute(writingUser, nil))

	internal := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("__consumer_offsets")}}}
	require.Equal(t, ask[*kmsg.MetadataResponse](t, n.logIn(writingUser), internal), ask[*kmsg.MetadataResponse](t, n.logIn(readOnlyUser), internal), "nobody creates that one")

	_, err = n.DialerFor(httptest.NewRequest(http.MethodGet, "/", nil))(n.ctx, "tcp", n.Addr())
	require.ErrorContains(t, err, "has no user")

	closed := startLocked(t, server.Options{Catalog: broker.Options{NoAutoCreate: true}}).logIn(readOnlyUser)
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("asked")}}}
	requireCode(t, kerr.UnknownTopicOrPartition, ask[*kmsg.MetadataResponse](t, closed, req).Topics[0].ErrorCode)
}

func TestEveryRouteNeedsAPasswordAndOneThatWritesAWriter(t *testing.T) {
	t.Parallel()
	n := startLocked(t, server.Options{})
	added := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	n.Handle("/added", added)
	n.HandleReadOnly("POST /query", added)
	for route, want := range map[string]struct{ reader, writer int }{
		"GET /topics": {200, 200}, "HEAD /topics": {200, 200}, "GET /topics/t": {200, 200}, "GET /topics/new": {404, 404},
		"GET /metrics": {200, 200}, "POST /topicMetadata": {400, 400}, "GET /added": {202, 202}, "POST /query": {202, 202},
		"POST /added": {403, 202}, "DELETE /added": {403, 202}, "POST /healthz": {403, 405}, "GET /healthz/more": {404, 404},
	} {
		answers := map[string]bool{}
		for _, c := range append([]caller{{}}, wrongCallers...) {
			status, answer := n.call(c, route, "")
			require.Equal(t, http.StatusUnauthorized, status, route)
			if c != (caller{}) {
				answers[answer] = true
			}
		}
		require.Len(t, answers, 1, "an unknown user and a wrong password look alike")
		status, _ := n.call(readOnlyUser, route, "")
		require.Equal(t, want.reader, status, route)
		status, _ = n.call(writingUser, route, "")
		require.Equal(t, want.writer, status, route)
	}
}

func TestHealthIsOpenAndNamesNothingToStrangers(t *testing.T) {
	t.Parallel()
	n := startLocked(t, server.Options{})
	status, answer := n.call(caller{}, "GET /healthz", "")
	require.Equal(t, http.StatusOK, status)
	require.JSONEq(t, `{"status":"ok"}`, answer)

	require.NoError(t, n.Close())
	require.NoError(t, os.RemoveAll(filepath.Join(n.dir, "t-0")))
	n.open()
	for _, c := range []caller{{}, wrongCallers[0]} {
		status, answer = n.call(c, "GET /healthz", "")
		require.Equal(t, http.StatusServiceUnavailable, status)
		require.JSONEq(t, `{"error":"unhealthy"}`, answer)
	}
	_, answer = n.call(readOnlyUser, "GET /healthz", "")
	require.Contains(t, answer, "t-0")
}
