package server_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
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
