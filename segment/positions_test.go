package segment

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestTablesOfPositionsStayWithinTheirBudgetAndGiveWayOnceUnused(t *testing.T) {
	const blocks, each = 4, int64(unsafe.Sizeof(block{}))
	budget := tableBudget{limit: 2 * blocks * (each + int64(unsafe.Sizeof(slot{}))), held: make(map[*positions]int64)}
	var busy, idle, late positions
	fill := func(p *positions) {
		for n := range int64(blocks) {
			budget.add(p, n, blocks, new(block), 0, 0)
		}
	}
	has := func(p *positions, n int64) bool {
		b, _, _ := p.block(n)
		return b != nil
	}
	fill(&busy)
	fill(&idle)
	fill(&late)
	require.Equal(t, budget.limit, budget.bytes)
	require.False(t, has(&late, 0))
	require.False(t, budget.mayHaveRoom())

	require.True(t, has(&busy, 0))
	budget.fullUntil.Store(0) // as if the next sweep were due
	fill(&late)
	require.False(t, has(&idle, 0))
	require.True(t, has(&busy, blocks-1))
	require.True(t, has(&late, blocks-1))

	budget.drop(&busy)
	budget.drop(&late)
	require.Zero(t, budget.bytes)
}
