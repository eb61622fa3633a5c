package control

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
)

func TestNewSettingsDoNotBringADeletedTopicBack(t *testing.T) {
	put := PutTopic{Name: "t", ID: broker.ID{1}, Settings: map[string]string{"retention.ms": "1"}}
	image, err := new(Image).Apply(1, Command{PutTopic: &put})
	require.ErrorIs(t, err, kerr.UnknownTopicOrPartition)
	require.Empty(t, image.Topics)
}
