package server_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/log"
)

func (n *node) ownSettings(name string) map[string]string {
	topic, err := n.Catalog().Topic(name)
	require.NoError(n.t, err)
	return topic.Settings
}

func (n *node) configs(kind kmsg.ConfigResourceType, name string) map[string]kmsg.DescribeConfigsResponseResourceConfig {
	described := ask[*kmsg.DescribeConfigsResponse](n.t, n.dial(), &kmsg.DescribeConfigsRequest{
		Version: 4, IncludeSynonyms: true, IncludeDocumentation: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}},
	}).Resources[0]
	requireCode(n.t, nil, described.ErrorCode)
	configs := map[string]kmsg.DescribeConfigsResponseResourceConfig{}
	for _, c := range described.Configs {
		require.NotContains(n.t, configs, c.Name)
		require.NotZero(n.t, c.ConfigType, c.Name)
		require.NotEmpty(n.t, *c.Documentation, c.Name)
		configs[c.Name] = c
	}
	return configs
}

func TestATopicIsCreatedWithEverySettingThatAnotherDescribes(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	settings := map[string]*string{}
	for name, c := range n.configs(kmsg.ConfigResourceTypeTopic, "t") {
		settings[name] = c.Value
	}
	require.Len(t, settings, 37)
	settings["min.insync.replicas"], settings["unclean.leader.election.enable"], settings["flush.ms"] = new("2"), new("true"), new("1000")
	_, err := n.admin().CreateTopic(n.ctx, 1, 1, settings, "copy")
	require.NoError(t, err)
	n.produce(n.client(kgo.RequiredAcks(kgo.AllISRAcks())), "copy", 0, "taken by the only replica")
}

func TestASettingIsDescribedWithItsTypeSourceAndSynonyms(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{Catalog: broker.Options{Log: log.Options{Retention: log.Retention{Age: time.Hour, Bytes: 9}}}})
	n.create("t", 1, map[string]string{"retention.ms": "5"})
	configs := n.configs(kmsg.ConfigResourceTypeTopic, "t")
	require.Equal(t, kmsg.ConfigTypeLong, configs["retention.ms"].ConfigType)
	require.False(t, configs["retention.ms"].ReadOnly)
	require.Equal(t, []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
		{Name: "retention.ms", Value: new("5"), Source: kmsg.ConfigSourceDynamicTopicConfig},
		{Name: "log.retention.ms", Value: new("3600000"), Source: kmsg.ConfigSourceStaticBrokerConfig},
		{Name: "log.retention.ms", Value: new("-1"), Source: kmsg.ConfigSourceDefaultConfig},
	}, configs["retention.ms"].ConfigSynonyms)
	require.Equal(t, kmsg.ConfigSourceStaticBrokerConfig, configs["retention.bytes"].Source)
	require.Equal(t, kmsg.ConfigSourceDefaultConfig, configs["min.insync.replicas"].Source)
}

func TestTheBrokersConfigsShowItsOptionsAndCannotBeAltered(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{MaxConnections: 77, Catalog: broker.Options{Self: broker.Node{ID: 3}, NoAutoCreate: true, Log: log.Options{Sync: log.SyncEvery(time.Second)}}})
	values := map[string]string{}
	for name, c := range n.configs(kmsg.ConfigResourceTypeBroker, "3") {
		require.True(t, c.ReadOnly, name)
		values[name] = *c.Value
	}
	require.Subset(t, values, map[string]string{
		"node.id": "3", "auto.create.topics.enable": "false", "log.flush.interval.ms": "1000", "max.connections": "77",
		"log.dirs": n.Catalog().Dir(), "advertised.listeners": "PLAINTEXT://" + n.Addr(),
	})
	altered, err := n.admin().AlterBrokerConfigs(n.ctx, []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("1")}}, 3)
	require.NoError(t, err)
	require.ErrorIs(t, altered[0].Err, kerr.InvalidRequest)
	require.Contains(t, altered[0].ErrMessage, "read-only")

	cluster := ask[*kmsg.DescribeClusterResponse](t, n.dial(), &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1})
	require.Equal(t, n.Catalog().ClusterID(), cluster.ClusterID)
	require.Len(t, cluster.Brokers, 1)
	require.Equal(t, "3 "+n.Addr(), fmt.Sprintf("%d %s:%d", cluster.Brokers[0].NodeID, cluster.Brokers[0].Host, cluster.Brokers[0].Port))
}

func TestAlterConfigsReplacesAllOfATopicsSettings(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, map[string]string{"segment.ms": "5"})
	altered, err := n.admin().AlterTopicConfigsState(n.ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("60000")}}, "t")
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	require.Equal(t, map[string]string{"retention.ms": "60000"}, n.ownSettings("t"))
}

func TestConcurrentEditsOfAListAllCount(t *testing.T) {
	t.Parallel()
	const list = "leader.replication.throttled.replicas"
	n := start(t, server.Options{})
	n.create("t", 1, map[string]string{list: "9:9"})
	var editors sync.WaitGroup
	edit := func(op kmsg.IncrementalAlterConfigOp, item string) {
		s := n.dial()
		editors.Go(func() {
			resp, err := exchange[*kmsg.IncrementalAlterConfigsResponse](s, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: list, Op: op, Value: &item}},
			}}})
			if assert.NoError(t, err) {
				assert.Zero(t, resp.Resources[0].ErrorCode)
			}
		})
	}
	items := []string{"0:0", "1:0", "2:0", "3:0", "4:0"}
	for _, item := range items {
		edit(kmsg.IncrementalAlterConfigOpAppend, item)
	}
	edit(kmsg.IncrementalAlterConfigOpSubtract, "9:9")
	editors.Wait()
	require.ElementsMatch(t, items, strings.Split(n.ownSettings("t")[list], ","))
}

func TestATieredTopicIsReadFromTheStoreWithAndWithoutTheOptionUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	objects := func() (names []string) {
		require.NoError(t, filepath.WalkDir(store, func(path string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() {
				names = append(names, path)
			}
			return err
		}))
		return names
	}
	n := start(t, server.Options{CleanInterval: 10 * time.Millisecond, Catalog: broker.Options{TierURL: "file://" + store, Volume: &log.VolumeOptions{}}})
	settings := map[string]*string{"remote.storage.enable": new("true"), "local.retention.bytes": new("0")}
	_, err := n.admin().CreateTopic(n.ctx, 1, 1, settings, "t")
	require.NoError(t, err)

	end := 0
	for _, url := range []string{"file://" + store, ""} {
		n.opts.Catalog.TierURL = url
		n.restart()
		n.produce(n.client(), "t", 0, numbered(end, end+10)...)
		end += 10
		eventually(t, func() bool {
			described, err := n.log("t", 0).Metadata(n.ctx, log.MetadataFilter{})
			return err == nil && described.LocalBytes == 0
		}, "the records leave the local disk")
		consumer := n.client(kgo.ConsumeTopics("t"))
		require.Equal(t, numbered(0, end), n.poll(consumer, end))
		consumer.Close()
	}
	refused, err := n.admin().CreateTopic(n.ctx, 1, 1, settings, "u")
	require.ErrorIs(t, err, kerr.InvalidConfig)
	require.Contains(t, refused.ErrMessage, "--tier")

	require.NotEmpty(t, objects())
	_, err = n.admin().DeleteTopic(n.ctx, "t")
	require.NoError(t, err)
	require.Empty(t, objects())
}
