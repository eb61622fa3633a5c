package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/log/replica"
)

func TestAReplicaThatIsDownOrOfflineIsDescribedByItsIDAlone(t *testing.T) {
	state := replica.State{Leader: 1, Replicas: []int32{1, 2, 3}, InSync: []int32{1}}
	image := &control.Image{
		Nodes:  map[int32]*control.Node{1: {ID: 1, Host: "a", Up: true}, 2: {ID: 2, Host: "b", Up: true}, 3: {ID: 3, Host: "c"}},
		Topics: map[string]*control.Topic{"t": {Name: "t", Partitions: []control.Partition{{State: state, Offline: []int32{2}}, {State: state}}}},
	}
	described := describeTopic(image, "t", nil).Partitions
	require.Equal(t, []broker.Node{{ID: 1, Host: "a"}, {ID: 2}, {ID: 3}}, described[0].Replicas)
	require.Equal(t, []broker.Node{{ID: 1, Host: "a"}, {ID: 2, Host: "b"}, {ID: 3}}, described[1].Replicas)
}
