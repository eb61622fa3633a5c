package mirror

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/pairs"
	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/broker/internal/sample"
)

func TestAStateOfVersionOneIsRead(t *testing.T) {
	stored := sample.Read(t, "testdata/state-1.txt")[0]
	route := pairs.Route{From: peer.Topic{ClusterID: "east", ID: [16]byte{1}}, To: peer.Topic{ID: [16]byte{2}}}
	s := session{Options: Options{Topic: "orders"}, route: route}
	var got state
	require.NoError(t, got.collect(s.stateKey(), []*kgo.Record{{Key: stored.Key, Value: stored.Value}}))
	require.Equal(t, state{topicID(route.From), topicID(route.To), []int64{0, 30}, settings{"retention.ms": "-1"}}, got)
}
