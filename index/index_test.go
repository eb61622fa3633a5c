package index_test

import (
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/index"
)

func fromHex(t testing.TB, text string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	require.NoError(t, err)
	return data
}

type view[E any] interface {
	Len() int
	At(int) E
}

func entries[E any](x view[E]) (all []E) {
	for i := range x.Len() {
		all = append(all, x.At(i))
	}
	return all
}

func encode[X interface{ Append(E) X }, E any](all []E) (x X) {
	for _, entry := range all {
		x = x.Append(entry)
	}
	return x
}

const (
	goldenOffsets = `00000005 00001001  01020304 7fffffff`
	goldenTimes   = `0000018bcfe56800 00000005  0000018bcfe56801 01020304`
	goldenAborts  = `0000 00000000000003e8 0000000000000002 0000000000000007 0000000000000004
	                 0000 4000000000000004 0000000000000004 0000000100000009 000000010000000a`
)

func TestOffsetsHaveKafkasLayout(t *testing.T) {
	want := []index.OffsetEntry{{Offset: 5, Position: 4097}, {Offset: 0x01020304, Position: math.MaxInt32}}
	golden := index.Offsets(fromHex(t, goldenOffsets))
	require.Equal(t, golden, encode[index.Offsets](want))
	require.Equal(t, want, entries(append(golden, 1, 2, 3)), "a partial entry is ignored")
}

func TestTimesHaveKafkasLayout(t *testing.T) {
	want := []index.TimeEntry{{Timestamp: 1700000000000, Offset: 5}, {Timestamp: 1700000000001, Offset: 0x01020304}}
	golden := index.Times(fromHex(t, goldenTimes))
	require.Equal(t, golden, encode[index.Times](want))
	require.Equal(t, want, entries(append(golden, 1, 2, 3)), "a partial entry is ignored")
}

func TestAbortsHaveKafkasLayout(t *testing.T) {
	want := []index.Aborted{
		{ProducerID: 1000, FirstOffset: 2, LastOffset: 7, LastStableOffset: 4},
		{ProducerID: 1<<62 + 4, FirstOffset: 4, LastOffset: 1<<32 + 9, LastStableOffset: 1<<32 + 10},
	}
	golden := index.Aborts(fromHex(t, goldenAborts))
	require.Equal(t, golden, encode[index.Aborts](want))
	require.Equal(t, want, entries(append(golden, 1, 2, 3)), "a partial entry is ignored")
}

func TestFloorFindsTheLastEntryNotAboveTheTarget(t *testing.T) {
	offsets := encode[index.Offsets]([]index.OffsetEntry{{Offset: 10, Position: 1}, {Offset: 20, Position: 2}, {Offset: 30, Position: 3}})
	times := encode[index.Times]([]index.TimeEntry{{Timestamp: 10, Offset: 1}, {Timestamp: 20, Offset: 2}, {Timestamp: 30, Offset: 3}})
	for target, want := range map[int64]int32{math.MinInt64: 0, 9: 0, 10: 1, 19: 1, 20: 2, 30: 3, 1<<32 + 10: 3, math.MaxInt64: 3} {
		offset, ok := offsets.Floor(target)
		require.Equal(t, want, offset.Position, "offset %d", target)
		require.Equal(t, want != 0, ok)
		time, ok := times.Floor(target)
		require.Equal(t, want, time.Offset, "timestamp %d", target)
		require.Equal(t, want != 0, ok)
	}
	_, ok := index.Offsets(nil).Floor(1)
	require.False(t, ok)
}

func TestFromStartsAtTheFirstMarkerNotBelowTheOffset(t *testing.T) {
	all := []index.Aborted{{LastOffset: 10}, {LastOffset: 20}, {LastOffset: 30}}
	aborts := encode[index.Aborts](all)
	for offset, first := range map[int64]int{math.MinInt64: 0, 10: 0, 11: 1, 20: 1, 30: 2, 31: 3, math.MaxInt64: 3} {
		require.Equal(t, all[first:], slices.AppendSeq([]index.Aborted{}, aborts.From(offset)), "from %d", offset)
	}
	require.NotPanics(t, func() {
		for range aborts.From(0) {
			break
		}
	})
}

func TestTrimDropsPaddingButNotTheZerosOfAnEntry(t *testing.T) {
	offsets := index.Offsets{}.Append(index.OffsetEntry{}).Append(index.OffsetEntry{Offset: 256})
	times := index.Times{}.Append(index.TimeEntry{}).Append(index.TimeEntry{Timestamp: 256})
	for padding := range 30 {
		zeros := make([]byte, padding)
		require.Equal(t, offsets, slices.Concat(offsets, zeros).Trim())
		require.Equal(t, times, slices.Concat(times, zeros).Trim())
		require.Empty(t, index.Offsets(zeros).Trim())
		require.Empty(t, index.Times(zeros).Trim())
	}
}
