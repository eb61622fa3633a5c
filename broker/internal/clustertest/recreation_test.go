package clustertest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
)

func TestAFencedProducerOpensNoTransactionInATopicThatWasMadeAgain(t *testing.T) {
	c := startCluster(t, 1)
	for _, topic := range []string{"first", "second"} {
		c.createOn(topic, []int32{1})
		zombie := c.newRawTxn(topic, topic == "second", time.Minute)
		zombie.add(topic)
		retried := zombie.batch(topic, "v")
		require.NoError(t, zombie.send(retried))

		// The successor's abort finds no partition to mark.
		_, err := c.admin().DeleteTopic(soon(t), topic)
		require.NoError(t, err)
		c.newRawTxn(topic, zombie.isSecond, time.Minute)
		c.createOn(topic, []int32{1})

		require.ErrorIs(t, zombie.send(retried), kerr.InvalidProducerEpoch, topic)
		c.awaitStored(topic, 0, c.produce(c.client(), topic, 0, 0, 1))
	}
}
