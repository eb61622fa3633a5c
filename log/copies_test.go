package log_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// copiedObject names one of the objects of the copy with that base.
func copiedObject(t *testing.T, store log.Store, base int64, extension string) string {
	names := must(store.List(t.Context(), "orders-0"))
	return "orders-0/" + names[slices.IndexFunc(names, func(name string) bool {
		return strings.HasPrefix(name, layout.Name(base, "-")) && strings.HasSuffix(name, extension)
	})]
}

func TestSpoiltCopyIsReportedAndMadeAgainBeforeItsSegmentLeaves(t *testing.T) {
	for _, extension := range []string{layout.Log, layout.TimeIndex, layout.Summary} {
		for _, fate := range []string{"deleted", "overwritten"} {
			t.Run(extension+" "+fate, func(t *testing.T) {
				l, store := newTieredLog(t, log.Options{})
				must(l.Clean(t.Context()))
				name := copiedObject(t, store, 20, extension)
				check(store.Delete(t.Context(), name))
				if fate == "overwritten" {
					check(store.Put(t.Context(), name, strings.NewReader(strings.Repeat("x", 9000)), 9000))
				}
				require.Len(t, must(log.Verify(t.Context(), l.Dir(), l.Options())).Warnings, 1)

				reconfigure(t, l, func(o *log.Options) { o.Tier.Local.Bytes = log.KeepNone })
				require.Equal(t, 2, must(l.Clean(t.Context())).Evicted.Segments)
				l = reopen(t, l)
				require.Equal(t, span(0, 35), offsetsIn(l, log.ReadCommitted))
				require.EqualValues(t, 34, listOffset(t, l, log.LatestTiered, log.ReadCommitted))
				require.Empty(t, must(log.Verify(t.Context(), l.Dir(), l.Options())).Warnings)
			})
		}
	}
}

func TestNoSegmentLeavesWhileItsCopyCannotBeChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, store := newTieredLog(t, log.Options{})
		must(l.Clean(t.Context()))
		store.suffer(down)
		reconfigure(t, l, func(o *log.Options) { o.Tier.Local.Bytes = 1 })
		require.ErrorIs(t, errorOf(l.Clean(t.Context())), log.ErrStore)
		require.EqualValues(t, 20, listOffset(t, l, log.EarliestLocal, log.ReadCommitted))
	})
}

func TestIndexThatTheStoreHasLostIsRebuiltInMemory(t *testing.T) {
	l, store := newTieredLog(t, log.Options{})
	must(l.Clean(t.Context()))
	check(store.Delete(t.Context(), copiedObject(t, store, 0, layout.TimeIndex)))
	require.Equal(t, span(0, 35), offsetsIn(l, log.ReadCommitted))

	found := must(log.Verify(t.Context(), l.Dir(), l.Options()))
	require.Len(t, found.Warnings, 1)
	require.Empty(t, found.Rebuildable, "no repair could mend it")
}
