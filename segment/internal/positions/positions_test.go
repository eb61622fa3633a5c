package positions

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestTablesOfPositionsStayWithinTheirBudgetAndGiveWayOnceUnused(t *testing.T) {
	const blocks, each = 4, int64(unsafe.Sizeof(Block{}))
	budget := tableBudget{limit: 2 * blocks * (each + int64(unsafe.Sizeof(slot{}))), held: make(map[*Table]int64)}
	var busy, idle, late Table
	fill := func(p *Table) {
		for n := range int64(blocks) {
			budget.add(p, n, blocks, new(Block), 0, 0)
		}
	}
	has := func(p *Table, n int64) bool {
		b, _, _ := p.Block(n)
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
