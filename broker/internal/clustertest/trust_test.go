package clustertest

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/certtest"
	"github.com/strake/strake/internal/users"
	"github.com/strake/strake/log"
)

// refusal returns why a node does not start, or stops by itself.
func (n *node) refusal() error {
	s, err := server.Start(n.dir, n.opts)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.AwaitReady(soon(n.t))
}

func TestNodesTrustOnlyNodesAndVouchForTheirClients(t *testing.T) {
	secured, err := link.TemporaryTLS(4)
	require.NoError(t, err)
	foreign, err := link.TemporaryTLS(4)
	require.NoError(t, err)
	pair, usersFile := certtest.New(t), filepath.Join(t.TempDir(), "users")
	for _, name := range []string{"writer", "reader"} {
		user, err := users.New(name, "secret", name == "reader")
		require.NoError(t, err)
		require.NoError(t, users.Update(usersFile, func(f *users.File) error { f.Put(user); return nil }))
	}
	c := startCluster(t, 3, func(o *server.Options) {
		o.UsersFile, o.TLS, o.Cluster.TLS = usersFile, &tls.Config{Certificates: pair.Config.Certificates}, secured[o.Catalog.Self.ID-1]
	})

	joiner := c.add(4)
	joiner.opts.Cluster.Join = c.nodes[1].ClusterAddr()
	both := foreign[3].Clone()
	both.RootCAs = secured[0].RootCAs.Clone()
	both.RootCAs.AddCert(foreign[3].Certificates[0].Leaf)
	for reason, config := range map[string]*tls.Config{
		"the other node uses mutual TLS":           nil,
		"does not have the DNS name strake-node-4": secured[2],
		"is not from the nodes' authority":         {RootCAs: secured[0].RootCAs, Certificates: pair.Config.Certificates},
		"signed by unknown authority":              foreign[3],
		"remote error: tls: bad certificate":       both,
	} {
		joiner.opts.Cluster.TLS = config
		require.ErrorContains(t, joiner.refusal(), reason)
		require.NoDirExists(t, joiner.dir)
	}
	delete(c.nodes, 4)

	// The port checks the name too, and not only the node that has the certificate.
	other := link.New(link.Config{TLS: secured[2], Roster: link.NewRoster(link.Identity{Node: 4}, nil, nil)})
	_, _, err = other.Join(soon(t), c.nodes[1].ClusterAddr())
	require.ErrorContains(t, err, "does not have the DNS name strake-node-4")

	client := c.client(kgo.DialTLSConfig(pair.Config), kgo.SASL(plain.Auth{User: "writer", Pass: "secret"}.AsMechanism()))
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 3, ReplicationFactor: 1}}
	_, err = create.RequestWith(soon(t), client)
	require.NoError(t, err)

	// A route of one node writes to the partitions of all.
	first := c.nodes[1]
	first.HandleReadOnly("GET /write/{partition}", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner, _ := kgo.NewClient(kgo.SeedBrokers(first.Addr()), kgo.Dialer(first.DialerFor(r)),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite())
		defer inner.Close()
		partition, _ := strconv.Atoi(r.PathValue("partition"))
		fmt.Fprint(w, inner.ProduceSync(r.Context(), &kgo.Record{Topic: "t", Partition: int32(partition), Value: []byte("v")}).FirstErr())
	}))
	leaders := map[int32]bool{}
	for p := range int32(3) {
		for user, want := range map[string]string{"writer": "<nil>", "reader": kerr.TopicAuthorizationFailed.Message} {
			req, err := http.NewRequestWithContext(soon(t), http.MethodGet, fmt.Sprint("https://", first.HTTPAddr(), "/write/", p), nil)
			require.NoError(t, err)
			req.SetBasicAuth(user, "secret")
			resp, err := (&http.Transport{TLSClientConfig: pair.Config, DisableKeepAlives: true}).RoundTrip(req)
			require.NoError(t, err)
			answer, err := io.ReadAll(resp.Body)
			resp.Body.Close()
			require.NoError(t, err)
			require.Contains(t, string(answer), want)
		}
		c.awaitStored("t", p, []string{"v"})
		leaders[c.leader("t", p).id] = true
	}
	require.Len(t, leaders, 3)

	third := c.nodes[3]
	third.stop()
	third.opts.Cluster.TLS = nil
	require.ErrorContains(t, third.refusal(), "would get past the clients' authentication")
	third.opts.UsersFile = ""
	require.ErrorContains(t, third.refusal(), "most of the voters do not work with this node")
	third.opts.TLS = &tls.Config{Certificates: pair.Config.Certificates, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	require.ErrorContains(t, third.refusal(), "would get past the clients' authentication")
	third.opts.Cluster.TLS, third.opts.TLS.ClientCAs = secured[2], secured[2].RootCAs
	require.ErrorContains(t, third.refusal(), "an authority of their own")
	third.opts.TLS.ClientCAs = pair.Config.RootCAs
	require.NoError(t, third.refusal())
}

func TestAClientCannotActAsANode(t *testing.T) {
	c := startCluster(t, 2)
	c.create("t", 1, "min.insync.replicas=2")
	client := c.client()
	c.produce(client, "t", 0, 0, 1)
	leader := c.leader("t", 0)
	follower := c.nodes[3-leader.id]
	l, err := leader.Catalog().Log("t", 0)
	require.NoError(t, err)
	topic, err := leader.Catalog().Topic("t")
	require.NoError(t, err)

	// Without its follower, the leader commits nothing more.
	hasty := c.client(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	c.produce(hasty, "t", 0, 1, 2)
	eventually(t, "a commit", func() bool { return l.Offsets().HighWatermark == 2 })
	follower.halt()
	c.produce(hasty, "t", 0, 2, 3)
	for _, offset := range []int64{2, 3} {
		fetch := kmsg.NewPtrFetchRequest()
		fetch.ReplicaID, fetch.ReplicaState.ID = follower.id, follower.id
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
		fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "t", TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		fetched, err := fetch.RequestWith(soon(t), client.Broker(int(leader.id)))
		require.NoError(t, err)
		require.Empty(t, fetched.Topics[0].Partitions[0].RecordBatches)
	}
	markers := &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
		{ProducerID: 1, Committed: true, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}}},
	}}
	for _, request := range []kmsg.Request{markers, kmsg.NewPtrVoteRequest(), kmsg.NewPtrAlterPartitionRequest()} {
		_, err = client.Broker(int(leader.id)).Request(soon(t), request)
		require.Error(t, err, "%T", request)
	}
	require.EqualValues(t, 2, l.Offsets().HighWatermark)
	require.EqualValues(t, 3, l.Offsets().LogEnd)

	lost, err := kgo.NewClient(kgo.SeedBrokers(leader.ClusterAddr()), kgo.RequestRetries(0))
	require.NoError(t, err)
	defer lost.Close()
	require.Error(t, lost.Ping(soon(t)), "the nodes' port speaks no Kafka")
}

func TestADirectoryWithATieredTopicFoundsNoCluster(t *testing.T) {
	n := newCluster(t, 1).nodes[1]
	catalog, err := broker.Open(n.dir, broker.Options{Self: broker.Node{ID: 1}, TierURL: "file://" + t.TempDir()})
	require.NoError(t, err)
	_, err = catalog.Create(broker.NewTopic{Name: "cold", Settings: map[string]string{"remote.storage.enable": "true"}})
	require.NoError(t, err)
	require.NoError(t, catalog.Close())
	err = n.refusal()
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.ErrorContains(t, err, `topic "cold" is tiered`)
	require.NoFileExists(t, filepath.Join(n.dir, "strake-volume"))
}
