package control

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log/replica"
)

// A rackedCluster applies commands that must succeed.
type rackedCluster struct {
	t *testing.T
	*Image
}

func (c *rackedCluster) apply(command Command) {
	var err error
	c.Image, err = c.Apply(c.Index+1, command)
	require.NoError(c.t, err)
}

func (c *rackedCluster) register(node Node) {
	node.Directory, node.Run = fmt.Sprint(node.ID), 1
	c.apply(Command{Register: &Register{Node: node, Founding: &Founding{ClusterID: "cluster"}}})
}

// catchUp brings the coordinator's replicas into sync until they stop moving, and returns them.
func (c *rackedCluster) catchUp() []int32 {
	for range coordinatorReplicas {
		p := c.Partition(CoordinatorID)
		c.apply(Command{Propose: Propose{{CoordinatorID, replica.Proposal{Version: p.Version, InSync: p.Replicas}}}})
	}
	require.Nil(c.t, c.Partition(CoordinatorID).Move)
	return c.Partition(CoordinatorID).Replicas
}

func TestTheCoordinatorsLogsReachThreeRacksInWhateverOrderNodesCome(t *testing.T) {
	racks := []string{"a", "a", "a", "b", "b", "c"}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := rackedCluster{t, new(Image)}
		order := random.Perm(len(racks))
		for _, id := range order {
			c.register(Node{ID: int32(id), Rack: racks[id]})
			if random.IntN(2) == 0 {
				c.catchUp()
			}
		}
		var used []string
		for _, id := range c.catchUp() {
			used = append(used, racks[id])
		}
		require.ElementsMatch(t, []string{"a", "b", "c"}, used, "seed %d", seed)
		require.EqualValues(t, order[0], c.Partition(CoordinatorID).Leader, "seed %d", seed)
	}
}

func TestTheCoordinatorsLogsMoveOnlyToGainARackAndWhileAllIsWell(t *testing.T) {
	c := rackedCluster{t, new(Image)}
	for id := range int32(4) {
		c.register(Node{ID: id, Rack: "a"})
	}
	require.Equal(t, []int32{0, 1, 2}, c.catchUp(), "one rack")

	c.apply(Command{SetUp: &SetUp{Node: 2, Run: 1}})
	c.register(Node{ID: 4, Rack: "b"})
	require.Nil(t, c.Partition(CoordinatorID).Move, "a replica is down")

	c.apply(Command{Cordon: &Cordon{Node: 4, Cordoned: true}})
	c.apply(Command{SetUp: &SetUp{Node: 2, Run: 1, Up: true}})
	require.Equal(t, []int32{0, 1, 2}, c.catchUp(), "the other rack is cordoned")

	c.apply(Command{Cordon: &Cordon{Node: 4}})
	require.Equal(t, []int32{0, 1, 4}, c.catchUp())
}

func TestTheCoordinatorsLogsUseAShunnedNodeOnlyForWantOfOthers(t *testing.T) {
	c := rackedCluster{t, new(Image)}
	c.register(Node{ID: 0, Rack: "b", Shunned: true})
	c.register(Node{ID: 1, Rack: "c", Shunned: true})
	c.register(Node{ID: 2, Rack: "a"})
	require.Equal(t, []int32{0, 1, 2}, c.catchUp())

	c.register(Node{ID: 3, Rack: "a"})
	c.register(Node{ID: 4, Rack: "a"})
	require.Equal(t, []int32{2, 3, 4}, c.catchUp())
	require.EqualValues(t, 2, c.Partition(CoordinatorID).Leader)
}
