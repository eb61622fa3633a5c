package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker/internal/control"
)

func TestANodeThatIsDownGetsAReplicaOnlyIfAllThatAreUpHaveOne(t *testing.T) {
	nodes := []*control.Node{{ID: 1}, {ID: 2, Up: true}, {ID: 3}, {ID: 4, Up: true}}
	for factor, want := range map[int][]int32{1: {2, 4}, 2: {2, 4}, 3: {2, 4, 1}, 4: {2, 4, 1, 3}, 5: {2, 4, 1, 3}} {
		var ids []int32
		for _, n := range preferUp(nodes, factor) {
			ids = append(ids, n.ID)
		}
		require.Equal(t, want, ids, "factor %d", factor)
	}
}
