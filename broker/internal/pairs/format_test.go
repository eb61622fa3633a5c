package pairs

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/log"
)

var sampleRoute = Route{From: peer.Topic{ClusterID: "east", Name: "orders", ID: [16]byte{1}}, To: peer.Topic{ID: [16]byte{2}}}

func TestPairsOfVersionOneAreRead(t *testing.T) {
	stored := sample.Read(t, "testdata/pairs-1.txt")[0]
	spans := make([]Spans, 2)
	require.NoError(t, sampleRoute.collect(spans, []*kgo.Record{{Key: stored.Key, Value: stored.Value}}))
	want := Span{Since: 3, First: Pair{5, 20}, Last: Pair{14, 29}, Records: 10}
	require.Equal(t, []Spans{nil, {want}}, spans)
	require.Equal(t, stored.Key, sampleRoute.Record(1, want).Key, "a span that grows must replace its record")
}

func TestPairsOfALaterVersionAreRefused(t *testing.T) {
	later := &kgo.Record{Key: []byte("east/orders/1"), Value: []byte(`{"version":2,"records":1}`)}
	require.ErrorIs(t, sampleRoute.collect(nil, []*kgo.Record{later}), log.ErrNewerFormat)
}
