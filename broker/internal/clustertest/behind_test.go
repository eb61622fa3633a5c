package clustertest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The others may have deleted the topic, and a client that is told that it exists does not ask again.
func TestANodeThatIsCutOffDoesNotSayThatATopicExists(t *testing.T) {
	c := startCluster(t, 3)
	cutOff := c.desk(1)
	require.NoError(t, cutOff.create("orders", 1))
	require.ErrorIs(t, cutOff.create("orders", 0), kerr.TopicAlreadyExists, "comes before any other refusal")

	for _, n := range c.others(c.nodes[1]) {
		n.halt()
	}
	resp := cutOff.ask(&kmsg.CreateTopicsRequest{
		TimeoutMillis: 100, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: 1, ReplicationFactor: -1}},
	})
	require.ErrorIs(t, kerr.ErrorForCode(resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode), kerr.RequestTimedOut)
}

func TestANodeThatHasYetToStoreADeletionDoesNotSayThatTheTopicExists(t *testing.T) {
	c, disks := startOnMoodyDisks(t)
	c.createOn("orders", []int32{1})
	behind := c.desk(3)
	disks[3].failing.Store(new("journal"))
	deleted := c.desk(1).ask(&kmsg.DeleteTopicsRequest{TimeoutMillis: patienceMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("orders")}}})
	require.Zero(t, deleted.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
	create := func() error { return behind.create("orders", 2) }
	require.ErrorIs(t, create(), kerr.KafkaStorageError)

	disks[3].failing.Store(nil)
	require.NoError(t, c.persist(create))
	require.Len(t, behind.describe("orders").Partitions, 2)
}

func TestANodeThatHasYetToStoreATopicDoesNotCallItUnknown(t *testing.T) {
	c, disks := startOnMoodyDisks(t)
	behind := c.desk(3)
	disks[3].failing.Store(new("journal"))
	require.NoError(t, c.desk(1).create("orders", 1, 1))
	require.ErrorIs(t, behind.create("orders", 1), kerr.TopicAlreadyExists)
	change := func() error { return behind.set(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms", "1000000") }
	require.ErrorIs(t, change(), kerr.KafkaStorageError)

	disks[3].failing.Store(nil)
	require.NoError(t, c.persist(change))
	require.ErrorIs(t, behind.set(kmsg.ConfigResourceTypeTopic, "absent", "retention.ms", "1000000"), kerr.UnknownTopicOrPartition)
}

func TestANodeThatHasYetToStoreASettingDoesNotUndoIt(t *testing.T) {
	c, disks := startOnMoodyDisks(t)
	c.createOn("orders", []int32{1})
	behind := c.desk(3)
	disks[3].failing.Store(new("journal"))
	require.NoError(t, c.desk(1).set(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms", "1000000"))
	change := func() error { return behind.set(kmsg.ConfigResourceTypeTopic, "orders", "retention.bytes", "2000000") }
	require.ErrorIs(t, change(), kerr.KafkaStorageError)

	disks[3].failing.Store(nil)
	require.NoError(t, c.persist(change))
	require.Equal(t, "1000000", behind.config(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms"))
	require.Equal(t, "2000000", behind.config(kmsg.ConfigResourceTypeTopic, "orders", "retention.bytes"))
}
