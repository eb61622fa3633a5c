package prom_test

import (
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/prom"
)

func addCursor(t *testing.T, l *log.Log, name string, position int64) {
	c, err := l.Cursor(name)
	require.NoError(t, err)
	require.NoError(t, c.MoveTo(position))
}

func TestEachCursorHasItsPositionAndLagUntilItIsDeleted(t *testing.T) {
	const odd = `é "a",b=\{c}`
	f := newFixture(t, prom.Options{})
	l := f.add("orders", 3, log.Options{})
	f.append(l, 5)
	addCursor(t, l, "billing", 4)
	addCursor(t, l, odd, 1)
	require.NoError(t, l.DeleteBefore(2))
	f.expect(map[string]float64{
		"cursor_position billing 3 orders": 4, "cursor_lag_records billing 3 orders": 6,
		"cursor_position " + odd + " 3 orders": 1, "cursor_lag_records " + odd + " 3 orders": 8, "cursors_omitted": 0,
	})

	problems, err := testutil.GatherAndLint(f.registry)
	require.NoError(t, err)
	require.Empty(t, problems)
	manual, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	families, err := f.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		require.Contains(t, string(manual), "`"+family.GetName()+"`")
	}

	require.NoError(t, l.DeleteCursor("billing"))
	require.NotContains(t, f.scrape(), "cursor_position billing 3 orders")
	require.NoError(t, l.Close())
	require.NotContains(t, f.scrape(), "cursor_position "+odd+" 3 orders")
}

func TestOnlyTheFirstCursorsGetSeries(t *testing.T) {
	f := newFixture(t, prom.Options{MaxCursors: 3})
	for index := range int32(2) {
		l := f.add("orders", index, log.Options{})
		addCursor(t, l, "b", 0)
		addCursor(t, l, "a", 0)
	}
	f.expect(map[string]float64{"cursor_position b 0 orders": 0, "cursor_position a 1 orders": 0, "cursors_omitted": 1})
	require.NotContains(t, f.scrape(), "cursor_position b 1 orders")
}
