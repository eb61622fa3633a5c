package txn_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/index"
	"github.com/strake/strake/txn"
)

func TestFilterHidesOnlyTheDataOfAbortedTransactions(t *testing.T) {
	f := txn.NewFilter([]index.Aborted{{ProducerID: 7, FirstOffset: 10, LastOffset: 20}})
	require.True(t, f.Aborted(txnData(7).at(10)))
	require.True(t, f.Aborted(txnData(7).at(19)))
	require.False(t, f.Aborted(txnData(7).at(9)))
	require.False(t, f.Aborted(txnData(7).at(21)))
	require.False(t, f.Aborted(txnData(8).at(15)))
	require.False(t, f.Aborted(data{id: 7}.at(15)))
	require.False(t, f.Aborted(markerAt(abort(7), 20, 0)))
}

func TestEmptyFiltersHideNothing(t *testing.T) {
	for _, f := range []*txn.Filter{nil, {}, txn.NewFilter(nil)} {
		require.False(t, f.Aborted(txnData(7).at(0)))
	}
}

func TestFilterTakesRangesInAnyOrderAndOverlap(t *testing.T) {
	id, offset := rapid.Int64Range(0, 2), rapid.Int64Range(0, 15)
	anyRange := rapid.Custom(func(t *rapid.T) index.Aborted {
		first := offset.Draw(t, "first")
		return index.Aborted{ProducerID: id.Draw(t, "id"), FirstOffset: first, LastOffset: first + offset.Draw(t, "length")}
	})
	rapid.Check(t, func(t *rapid.T) {
		aborted := rapid.SliceOf(anyRange).Draw(t, "aborted")
		given := slices.Clone(aborted)
		f := txn.NewFilter(given)
		require.Equal(t, aborted, given)
		clear(given)

		d := data{id: id.Draw(t, "id"), count: 2, transactional: true}
		for base := range int64(32) {
			want := slices.ContainsFunc(aborted, func(a index.Aborted) bool {
				return a.ProducerID == d.id && a.FirstOffset <= base+1 && base <= a.LastOffset
			})
			require.Equal(t, want, f.Aborted(d.at(base)), "offset %d", base)
		}
	})
}
