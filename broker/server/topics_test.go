package server_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/record"
)

func TestAnAdminCreatesGrowsConfiguresAndDeletesATopic(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{Catalog: broker.Options{Partitions: 2}})
	admin := n.admin()
	created, err := admin.CreateTopic(n.ctx, -1, -1, map[string]*string{"retention.ms": new("5000")}, "t")
	require.NoError(t, err)
	require.EqualValues(t, 2, created.NumPartitions)
	grown, err := admin.UpdatePartitions(n.ctx, 3, "t")
	require.NoError(t, err)
	require.NoError(t, grown.Error())
	listed, err := n.admin().ListTopics(n.ctx)
	require.NoError(t, err)
	require.ElementsMatch(t, []int32{0, 1, 2}, listed["t"].Partitions.Numbers())
	require.Equal(t, created.ID, listed["t"].ID)
	require.Equal(t, 5*time.Second, n.log("t", 2).Options().Retention.Age)

	altered, err := admin.AlterTopicConfigs(n.ctx, []kadm.AlterConfig{
		{Op: kadm.SetConfig, Name: "segment.bytes", Value: new("4096")},
		{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("compact")},
		{Op: kadm.DeleteConfig, Name: "retention.ms"},
	}, "t")
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	described, err := admin.DescribeTopicConfigs(n.ctx, "t")
	require.NoError(t, err)
	overrides := map[string]string{}
	for _, c := range described[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			overrides[c.Key] = c.MaybeValue()
		}
	}
	require.Equal(t, map[string]string{"segment.bytes": "4096", "cleanup.policy": "delete,compact"}, overrides)
	require.True(t, n.log("t", 0).Options().Compaction.Enabled)

	keyed := record.Record{Key: []byte("k")}
	_, err = n.log("t", 1).Append(keyed)
	require.NoError(t, err)
	dirs, err := admin.DescribeBrokerLogDirs(n.ctx, 0, nil)
	require.NoError(t, err)
	require.Equal(t, record.EncodedSize(keyed), dirs[n.Catalog().Dir()].Topics["t"][1].Size)

	_, err = admin.DeleteTopic(n.ctx, "t")
	require.NoError(t, err)
	require.NoDirExists(t, filepath.Join(n.dir, "t-0"))
}

func TestATopicThatCannotBeCreatedGetsItsReason(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("taken", 1, nil)
	admin := n.admin()
	for _, c := range []struct {
		name       string
		partitions int32
		factor     int16
		configs    map[string]*string
		want       error
		reason     string
	}{
		{"t", 1, 3, nil, kerr.InvalidReplicationFactor, "single node"},
		{"t", 0, 1, nil, kerr.InvalidPartitions, "partitions"},
		{"t", 1 << 30, 1, nil, kerr.PolicyViolation, "limit of 4000"},
		{"../t", 1, 1, nil, kerr.InvalidTopicException, "../t"},
		{"taken", 1, 1, nil, kerr.TopicAlreadyExists, "taken"},
		{"t", 1, 1, map[string]*string{"retention.ms": new("soon")}, kerr.InvalidConfig, "retention.ms"},
		{"t", 1, 1, map[string]*string{"retention.ms": nil}, kerr.InvalidConfig, "no value"},
	} {
		resp, err := admin.CreateTopic(n.ctx, c.partitions, c.factor, c.configs, c.name)
		require.ErrorIs(t, err, c.want)
		require.Contains(t, resp.ErrMessage, c.reason)
	}
	validated, err := admin.ValidateCreateTopics(n.ctx, 1, 1, nil, "t")
	require.NoError(t, err)
	require.NoError(t, validated.Error())
	require.Len(t, n.Catalog().Topics(), 1)
}

func TestMetadataFollowsTheRulesOfItsVersion(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{Advertise: "kafka.invalid:1234"})
	n.create("t", 1, nil)
	s := n.dial()
	topics := func(req kmsg.MetadataRequest) []kmsg.MetadataResponseTopic {
		resp := ask[*kmsg.MetadataResponse](t, s, &req)
		require.Equal(t, []kmsg.MetadataResponseBroker{{Host: "kafka.invalid", Port: 1234}}, resp.Brokers)
		return resp.Topics
	}
	none, unknown := []kmsg.MetadataRequestTopic{}, []kmsg.MetadataRequestTopic{{Topic: new("new")}}
	require.Len(t, topics(kmsg.MetadataRequest{Version: 0, Topics: none}), 1)
	require.Empty(t, topics(kmsg.MetadataRequest{Version: 1, Topics: none}))
	id := topics(kmsg.MetadataRequest{Version: 12})[0].TopicID
	byID := topics(kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: [16]byte{1}}, {TopicID: id}}})
	requireCode(t, kerr.UnknownTopicID, byID[0].ErrorCode)
	require.Equal(t, "t", *byID[1].Topic)
	requireCode(t, kerr.UnknownTopicOrPartition, topics(kmsg.MetadataRequest{Version: 4, Topics: unknown})[0].ErrorCode)
	requireCode(t, nil, topics(kmsg.MetadataRequest{Version: 3, Topics: unknown})[0].ErrorCode)
}

func TestAMissingPartitionIsOfflineWhileTheRestIsServed(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{HTTP: "127.0.0.1:0"})
	n.create("t", 2, nil)
	require.NoError(t, n.Close())
	require.NoError(t, os.RemoveAll(filepath.Join(n.dir, "t-1")))
	n.open()

	s, one := n.dial(), batch(t, record.Encoding{}, "v")
	requireCode(t, nil, s.produce(t, produceRequest("t", 0, one)).ErrorCode)
	requireCode(t, kerr.KafkaStorageError, s.produce(t, produceRequest("t", 1, one)).ErrorCode)
	require.EqualValues(t, -1, ask[*kmsg.MetadataResponse](t, s, &kmsg.MetadataRequest{}).Topics[0].Partitions[1].Leader)
	require.Contains(t, n.get("/healthz", 503), "t-1: replica is offline")
	require.Contains(t, n.get("/topics/t", 200), "replica is offline")
}

func TestAChangeThatARequestAsksForTwiceIsRefused(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	before, s := n.Catalog().Topics(), n.dial()

	created := ask[*kmsg.CreateTopicsResponse](t, s, &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: "u", NumPartitions: 1, ReplicationFactor: 1}, {Topic: "u", NumPartitions: 2, ReplicationFactor: 1},
	}})
	require.Len(t, created.Topics, 1)
	requireCode(t, kerr.InvalidRequest, created.Topics[0].ErrorCode)
	grown := ask[*kmsg.CreatePartitionsResponse](t, s, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}, {Topic: "t", Count: 3}}})
	requireCode(t, kerr.InvalidRequest, grown.Topics[0].ErrorCode)
	deleted := ask[*kmsg.DeleteTopicsResponse](t, s, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("t")}, {TopicID: before[0].ID}}})
	requireCode(t, kerr.InvalidRequest, deleted.Topics[0].ErrorCode)
	require.Equal(t, before, n.Catalog().Topics())
}

func TestAnIDDeletesOnlyTheTopicThatHasIt(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	req := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: n.Catalog().Topics()[0].ID}}}
	deleted := ask[*kmsg.DeleteTopicsResponse](t, n.dial(), req).Topics[0]
	requireCode(t, nil, deleted.ErrorCode)
	require.Equal(t, "t", *deleted.Topic)

	n.create("t", 1, nil)
	requireCode(t, kerr.UnknownTopicID, ask[*kmsg.DeleteTopicsResponse](t, n.dial(), req).Topics[0].ErrorCode)
	require.Len(t, n.Catalog().Topics(), 1)
}

func TestClientsCreateNoneOfKafkasInternalTopicsButUseOneThatExists(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	admin := n.admin()
	for _, name := range []string{"__consumer_offsets", "__transaction_state", "__share_group_state"} {
		_, err := admin.CreateTopic(n.ctx, 1, 1, nil, name)
		require.ErrorIs(t, err, kerr.InvalidRequest)
		asked := ask[*kmsg.MetadataResponse](t, n.dial(), &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
		requireCode(t, kerr.UnknownTopicOrPartition, asked.Topics[0].ErrorCode)
	}
	require.Empty(t, n.Catalog().Topics())

	mixed := ask[*kmsg.MetadataResponse](t, n.dial(), &kmsg.MetadataRequest{
		Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("__consumer_offsets")}, {Topic: new("orders")}},
	})
	requireCode(t, kerr.UnknownTopicOrPartition, mixed.Topics[0].ErrorCode)
	require.Len(t, mixed.Topics[1].Partitions, 1)

	// The embedder is no client, and its catalog creates what it did in the first release.
	own, err := n.Catalog().Metadata(n.ctx, broker.MetadataRequest{Topics: []string{"__consumer_offsets"}})
	require.NoError(t, err)
	require.NoError(t, own.Topics[0].Err)
	c := n.client(kgo.ConsumeTopics("__consumer_offsets"))
	n.produce(c, "__consumer_offsets", 0, "mine")
	require.Equal(t, []string{"mine"}, n.poll(c, 1))
}
