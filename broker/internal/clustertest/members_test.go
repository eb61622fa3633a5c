package clustertest

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/operate"
)

// join starts a node, which may have been one before, through another.
func (n *node) join(through *node) *node {
	n.opts.Cluster.Voters, n.opts.Cluster.Join = nil, through.ClusterAddr()
	n.start()
	n.awaitReady()
	return n
}

func (d desk) remove(node int32) error {
	return kerr.ErrorForCode(d.ask(&kmsg.UnregisterBrokerRequest{BrokerID: node}).(*kmsg.UnregisterBrokerResponse).ErrorCode)
}

func TestAnUncleanElectionChoosesTheReplicaThatHasMost(t *testing.T) {
	c := startCluster(t, 1)
	first, d, client := c.nodes[1], c.desk(1), c.client()
	wiped := c.add(2).join(first)
	behind := c.add(3).join(first)
	c.createOn("t", []int32{2, 3}, "min.insync.replicas=1")
	sent := c.produce(client, "t", 0, 0, 5)
	c.awaitStored("t", 0, sent)
	behind.stop()
	wiped.stop()

	// The last replica in sync, which is also the last leader and the preferred one, comes back empty.
	require.NoError(t, d.remove(wiped.id))
	require.NoError(t, os.RemoveAll(wiped.dir))
	wiped.join(first)
	behind.start()
	behind.awaitReady()
	troubled := d.status().Troubled
	offline := troubled[slices.IndexFunc(troubled, func(p operate.Partition) bool { return p.Topic == "t" })]
	require.Equal(t, map[int32]int64{wiped.id: 0, behind.id: 5}, offline.LogEnds)
	require.Equal(t, behind.id, *offline.Candidate)
	require.NoError(t, d.elect("t", kadm.ElectLiveReplica))
	c.awaitStored("t", 0, append(sent, c.produce(client, "t", 0, 5, 6)...))
}

func TestARemovalCountsTheVotersThatHaveYetToStart(t *testing.T) {
	onlyWithRepairs(t)
	c := newCluster(t, 3)
	c.nodes[1].start()
	c.nodes[2].start()
	c.awaitReady()
	d := c.desk(1)
	require.NoError(t, d.set(operate.Resource, "2", operate.Cordoned, "true"))
	require.NoError(t, d.move(control.Coordinator, 1))
	eventually(t, "node 2 to hold nothing", func() bool { return d.status().Nodes[1].Replicas == 0 })
	require.Equal(t, kerr.InvalidRequest, d.remove(2))
	require.NoError(t, d.remove(3))
	require.NoError(t, d.remove(2))
	require.NoError(t, d.create("t", 1))
}

func TestAFirstVoterThatStartsLateFindsAControllerThatHasJoined(t *testing.T) {
	onlyWithRepairs(t)
	c := newCluster(t, 4)
	late := c.nodes[4]
	for _, n := range c.others(late) {
		n.start()
	}
	c.awaitReady()
	// A controller that stops hands over to the voter with the lowest id.
	joined, d := c.add(0).join(c.nodes[1]), c.desk(0)
	require.NoError(t, d.set(operate.Resource, "0", operate.Voter, "true"))
	eventually(t, "the node that has joined to be the controller", func() bool {
		controller := c.nodes[d.status().Controller]
		if controller != nil && controller != joined {
			controller.stop()
			controller.start()
			controller.awaitReady()
		}
		return controller == joined
	})
	late.start()
	late.awaitReady()
}

func TestNoNodeOfOneProcessIsRemoved(t *testing.T) {
	onlyWithRepairs(t)
	c := newCluster(t, 0)
	first := c.add(1)
	opts := server.Options{Listen: "127.0.0.1:0", Logger: first.opts.Logger, Catalog: first.opts.Catalog}
	nodes, err := server.StartNodes(soon(t), first.dir, 4, opts)
	require.NoError(t, err)
	defer func() { require.NoError(t, nodes.Close()) }()
	first.opts.Listen = nodes[0].Addr()
	d := c.desk(1)
	require.NoError(t, d.set(operate.Resource, "4", operate.Drained, "true"))
	eventually(t, "node 4 to be drained", func() bool { return d.status().Nodes[3].Replicas == 0 })
	refusal := d.remove(4)
	require.NoError(t, nodes.Close())
	nodes, err = server.StartNodes(soon(t), first.dir, 4, opts)
	require.NoError(t, err)
	require.Equal(t, kerr.InvalidRequest, refusal)
}

func TestANodeAnswersTheRequestForItsOwnRemoval(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3)
	for range 2 {
		status := c.desk(c.coordinatorOf(c.client()).id).status()
		leaving, d := c.nodes[status.Controller], c.desk(status.Controller)
		var staying []int32
		for _, n := range status.Nodes {
			if n.ID != leaving.id {
				staying = append(staying, n.ID)
			}
		}
		require.NoError(t, d.set(operate.Resource, fmt.Sprint(leaving.id), operate.Cordoned, "true"))
		require.NoError(t, d.move(control.Coordinator, staying...))
		eventually(t, "the move", func() bool { return len(d.status().Troubled) == 0 })
		require.NoError(t, d.remove(leaving.id))
		require.ErrorContains(t, leaving.Wait(soon(t)), "has been removed")
		leaving.halt()
		delete(c.nodes, leaving.id)
		require.NoError(t, c.desk(staying[0]).create(fmt.Sprint("after", leaving.id), 1, staying[0]))
		_, err := c.admin().DeleteTopic(soon(t), fmt.Sprint("after", leaving.id))
		require.NoError(t, err)
	}
}
