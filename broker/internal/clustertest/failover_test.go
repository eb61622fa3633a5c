package clustertest

import (
	"slices"
	"testing"
)

func TestRecordsOutliveEachLeaderInTurn(t *testing.T) {
	c := startCluster(t, 3)
	c.create("orders", 1)
	client := c.client()
	sent := c.produce(client, "orders", 0, 0, 10)
	for _, end := range []func(*node){(*node).halt, (*node).stop} {
		leader := c.leader("orders", 0)
		end(leader)
		sent = slices.Concat(sent, c.produce(client, "orders", 0, len(sent), len(sent)+10))
		leader.start()
		leader.awaitReady()
		c.awaitInSync("orders", 0, 3)
	}
	c.awaitStored("orders", 0, sent)
}
