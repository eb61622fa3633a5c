package index_test

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/index"
)

func addSeeds(f *testing.F, golden string) {
	for _, target := range []int64{math.MinInt64, 5, 1700000000000} {
		f.Add(fromHex(f, golden), target)
		f.Add(append(fromHex(f, golden), make([]byte, 41)...), target)
	}
}

type sparseIndex[X, E any] interface {
	~[]byte
	view[E]
	Append(E) X
	Floor(int64) (E, bool)
	Trim() X
}

func checkSparse[X sparseIndex[X, E], E comparable](t *testing.T, x X, entrySize int, target int64, key func(E) int64) {
	all := entries[E](x)
	require.True(t, bytes.Equal(x[:len(x)/entrySize*entrySize], encode[X](all)), "entries encode to the same bytes")

	var zero E
	unpadded := all
	for len(unpadded) > 0 && unpadded[len(unpadded)-1] == zero {
		unpadded = unpadded[:len(unpadded)-1]
	}
	require.True(t, bytes.Equal(encode[X](unpadded), x.Trim()), "Trim drops just the padding")

	found, ok := x.Floor(target)
	if ok {
		require.Contains(t, all, found)
		require.LessOrEqual(t, key(found), target, "even in a damaged index")
	}
	if slices.IsSortedFunc(all, func(a, b E) int { return cmp.Compare(key(a), key(b)) }) {
		below := slices.DeleteFunc(all, func(e E) bool { return key(e) > target })
		require.Equal(t, len(below) > 0, ok)
		if ok {
			require.Equal(t, below[len(below)-1], found)
		}
	}
}

func FuzzOffsets(f *testing.F) {
	addSeeds(f, goldenOffsets)
	f.Fuzz(func(t *testing.T, data []byte, offset int64) {
		checkSparse(t, index.Offsets(data), 8, offset, func(e index.OffsetEntry) int64 { return int64(e.Offset) })
	})
}

func FuzzTimes(f *testing.F) {
	addSeeds(f, goldenTimes)
	f.Fuzz(func(t *testing.T, data []byte, timestamp int64) {
		checkSparse(t, index.Times(data), 12, timestamp, func(e index.TimeEntry) int64 { return e.Timestamp })
	})
}

func FuzzAborts(f *testing.F) {
	addSeeds(f, goldenAborts)
	f.Fuzz(func(t *testing.T, data []byte, offset int64) {
		all := entries(index.Aborts(data))
		require.Len(t, all, len(data)/34)
		require.Equal(t, all, entries(encode[index.Aborts](all)))

		got := slices.Collect(index.Aborts(data).From(offset))
		require.True(t, slices.Equal(all[len(all)-len(got):], got), "From yields a suffix")
		if slices.IsSortedFunc(all, func(a, b index.Aborted) int { return cmp.Compare(a.LastOffset, b.LastOffset) }) {
			require.Len(t, got, len(slices.DeleteFunc(all, func(a index.Aborted) bool { return a.LastOffset < offset })))
		}
	})
}
