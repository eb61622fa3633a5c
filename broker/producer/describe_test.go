package producer_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/brokertest"
	"github.com/strake/strake/broker/producer"
)

func nodeAt(id int32, addr string) producer.Node {
	at := netip.MustParseAddrPort(addr)
	return producer.Node{ID: id, Host: at.Addr().String(), Port: int32(at.Port())}
}

func TestDescribeGivesAddressesAndReadiesTheFirstSend(t *testing.T) {
	b := startBroker(t, metadataTakes(0))
	p := b.producer(t, producer.Options{})
	described, err := p.Describe("t", time.Minute)
	require.NoError(t, err)
	self := []producer.Node{nodeAt(0, b.proxy.Addr().String())}
	require.Len(t, described, 3)
	for id, partition := range described {
		require.Equal(t, producer.PartitionInfo{ID: int32(id), Leader: &self[0], Replicas: self, InSync: self}, partition)
	}
	b.requests()
	require.NoError(t, <-send(t, p, "t"))
	require.Equal(t, map[kmsg.Key]int{kmsg.Produce: 1}, b.requests())
}

func TestDescribeTellsOfBrokersThatAreBehindOrDown(t *testing.T) {
	c := brokertest.Start(t)
	c.Create("t", 2, nil)
	self, behind, down := nodeAt(0, c.Addr), nodeAt(1, c.Addr), producer.Node{ID: 2}
	p, err := producer.New(c.Through(func(_ kmsg.Request, forward func() kmsg.Response) kmsg.Response {
		resp := forward()
		if m, ok := resp.(*kmsg.MetadataResponse); ok && len(m.Topics) > 0 {
			m.Brokers = append(m.Brokers, kmsg.MetadataResponseBroker{NodeID: behind.ID, Host: behind.Host, Port: behind.Port})
			m.Topics[0].Partitions = []kmsg.MetadataResponseTopicPartition{
				{Partition: 1, Leader: -1, Replicas: []int32{2}, ErrorCode: kerr.LeaderNotAvailable.Code},
				{Partition: 0, Leader: 0, Replicas: []int32{2, 0, 1}, ISR: []int32{0}},
			}
		}
		return resp
	}), producer.Options{})
	require.NoError(t, err)
	defer p.Close()
	described, err := p.Describe("t", time.Minute)
	require.NoError(t, err)
	require.Equal(t, []producer.PartitionInfo{
		{ID: 0, Leader: &self, Replicas: []producer.Node{down, self, behind}, InSync: []producer.Node{self}},
		{ID: 1, Replicas: []producer.Node{down}},
	}, described)
}

func TestDescribeKeepsToItsLimitAndReportsAnUnknownTopic(t *testing.T) {
	release := make(chan struct{})
	b := startBroker(t, func(kmsg.Key) { <-release })
	p := b.producer(t, producer.Options{}, kgo.UnknownTopicRetries(0), kgo.MetadataMinAge(10*time.Millisecond))
	_, err := p.Describe("t", time.Millisecond)
	close(release)
	require.ErrorIs(t, err, producer.ErrTimeout)
	_, err = p.Describe("missing", time.Minute)
	require.ErrorIs(t, err, kerr.UnknownTopicOrPartition)
	require.Len(t, b.Catalog().Topics(), 1)
}
