package segment

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestTablesOfPositionsStayWithinTheirBudgetAndGiveWayOnceUnused(t *testing.T) {
	const blocks, each = 4, int64(unsafe.Sizeof(block{}))
	budget := tableBudget{limit: 2 * blocks * (each + 8), held: make(map[*positions]int64)}
	var busy, idle, late positions
	fill := func(p *positions) {
		for n := range int64(blocks) {
			budget.add(p, n, blocks, new(block))
		}
	}
	fill(&busy)
	fill(&idle)
	fill(&late)
	require.Equal(t, budget.limit, budget.bytes)
	require.Nil(t, late.block(0))
	require.False(t, budget.mayHaveRoom())

	require.NotNil(t, busy.block(0))
	budget.fullUntil.Store(0) // as if the next sweep were due
	fill(&late)
	require.Nil(t, idle.block(0))
	require.NotNil(t, busy.block(blocks-1))
	require.NotNil(t, late.block(blocks-1))

	budget.drop(&busy)
	budget.drop(&late)
	require.Zero(t, budget.bytes)
}
