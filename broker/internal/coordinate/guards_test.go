package coordinate

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
)

var (
	orders = table.Partition{Topic: "orders"}
	sender = transaction.Producer{ID: 7, Epoch: 1}
)

func (g *guards) postIn(leaderEpoch int32) map[table.Partition]*guard {
	return g.post(sender, map[table.Partition]int32{orders: leaderEpoch}, func(string) broker.ID { return broker.ID{1} })
}

func (g *guards) answer(asked map[table.Partition]*guard, isAllowed bool) {
	g.settle(sender.ID, asked, func(table.Partition) bool { return isAllowed })
}

func (g *guards) takesMarker(request serial) (isSubmitted bool) {
	g.mark(sender.ID, request, []table.Partition{orders}, func() { isSubmitted = true })
	return isSubmitted
}

func TestABatchPassesBetweenTheCoordinatorsAnswerAndTheMarker(t *testing.T) {
	var g guards
	asked := g.postIn(1)
	require.ErrorIs(t, g.verify(orders, sender), kerr.NotEnoughReplicas)
	g.answer(asked, true)
	require.NoError(t, g.verify(orders, sender))
	require.Error(t, g.verify(table.Partition{Topic: "orders", Index: 1}, sender))
	require.Error(t, g.verify(orders, transaction.Producer{ID: 7}))
	require.Empty(t, g.postIn(1), "the coordinator is asked once")
	require.True(t, g.takesMarker(serial{1, 1}))
	require.Error(t, g.verify(orders, sender))
}

func TestAnAnswerThatAMarkerHasOvertakenLetsNoBatchPass(t *testing.T) {
	var g guards
	late := g.postIn(1)
	g.takesMarker(serial{1, 1})
	next := g.postIn(1)
	g.answer(late, true)
	require.Error(t, g.verify(orders, sender))
	g.answer(next, true)
	require.NoError(t, g.verify(orders, sender))
}

func TestALeaderAsksAgainInANewEpoch(t *testing.T) {
	var g guards
	g.answer(g.postIn(1), true)
	require.Len(t, g.postIn(3), 1)
	require.Error(t, g.verify(orders, sender))
}

func TestALateMarkerLeavesTheNextTransactionAlone(t *testing.T) {
	var g guards
	require.True(t, g.takesMarker(serial{2, 5}))
	g.answer(g.postIn(1), true)
	for _, late := range []serial{{2, 5}, {2, 4}, {1, 99}} {
		require.False(t, g.takesMarker(late))
	}
	require.NoError(t, g.verify(orders, sender))
	require.True(t, g.takesMarker(serial{3, 1}))
}

func TestACoordinatorThatAMarkerHasShownToBeReplacedAdmitsNothing(t *testing.T) {
	var o Office
	o.current.Store(&Coordinators{epoch: 2})
	o.guards.takesMarker(serial{3, 1})
	_, err := o.admitHere(context.Background(), link.Identity{}, admitRequest{MinEpoch: o.guards.latestCoordinator()})
	require.ErrorIs(t, err, kerr.NotCoordinator)
}

func TestRefusedAndIdleProducersAreForgotten(t *testing.T) {
	var g guards
	g.answer(g.postIn(1), false)
	require.Empty(t, g.producers)

	g.takesMarker(serial{1, 1})
	g.answer(g.postIn(1), false)
	require.False(t, g.takesMarker(serial{1, 1}), "a refusal does not wipe out the order of markers")
	g.sweptAt = time.Now().Add(-2 * guardLifetime)
	g.producers[sender.ID].usedAt = g.sweptAt
	g.post(transaction.Producer{ID: 8}, nil, nil)
	require.NotContains(t, g.producers, sender.ID)
}
