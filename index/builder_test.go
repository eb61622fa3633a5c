package index_test

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/index"
)

func TestBuilderFollowsKafkasRule(t *testing.T) {
	b := index.NewBuilder(100)
	b.Add(1, 50, 0, 100)
	b.Add(3, 70, 100, 1)   // exactly the interval has gone by: no entry
	b.Add(5, 70, 101, 101) // entries, the timestamp's with the batch that first reached it
	b.Add(7, 60, 202, 101) // an offset entry alone, as time has not advanced
	b.Add(9, 80, 303, 10)  // entries, both with this batch
	b.Add(11, 90, 313, 10)

	offsets := []index.OffsetEntry{{Offset: 5, Position: 101}, {Offset: 7, Position: 202}, {Offset: 9, Position: 303}}
	times := []index.TimeEntry{{Timestamp: 70, Offset: 3}, {Timestamp: 80, Offset: 9}}
	require.Equal(t, offsets, entries(b.Final().Offsets))
	require.Equal(t, append(times, index.TimeEntry{Timestamp: 90, Offset: 11}), entries(b.Final().Times))
	require.Equal(t, times, entries(b.Times), "Final leaves the builder alone")
}

func TestBatchesWithoutTimestampsGetNoTimeEntry(t *testing.T) {
	b := index.NewBuilder(0)
	b.Add(0, -1, 0, 10)
	b.Add(1, -1, 10, 10)
	require.Equal(t, 1, b.Offsets.Len())
	require.Empty(t, b.Final().Times)
	b.Add(2, 0, 20, 10)
	require.Equal(t, []index.TimeEntry{{Timestamp: 0, Offset: 2}}, entries(b.Final().Times))
}

func TestBatchOutOfRangeGetsNoEntry(t *testing.T) {
	b := index.NewBuilder(0)
	b.Add(0, 1, 0, 10)
	b.Add(-1, 2, 10, 10)
	b.Add(math.MaxInt32, 3, math.MaxInt32, 10)
	b.Add(math.MaxInt32+1, 4, 20, 10)
	b.Add(5, 5, math.MaxInt32+1, 10)
	require.Equal(t, []index.OffsetEntry{{Offset: math.MaxInt32, Position: math.MaxInt32}}, entries(b.Offsets))
	require.Equal(t, []index.TimeEntry{{Timestamp: 3, Offset: math.MaxInt32}}, entries(b.Final().Times))
}

func TestFullKeepsASlotForTheFinalTimeEntry(t *testing.T) {
	for _, c := range []struct{ tick, limit, offsets int64 }{
		{tick: 1, limit: 47, offsets: 2},
		{tick: 1, limit: 48, offsets: 3},
		{tick: 0, limit: 47, offsets: 5},
		{tick: 0, limit: 48, offsets: 6},
	} {
		b := index.NewBuilder(0)
		for i := int64(0); !b.Full(c.limit); i++ {
			b.Add(i, i*c.tick, i, 1)
		}
		require.EqualValues(t, c.offsets, b.Offsets.Len(), "%+v", c)
	}
}

func TestSnapshotsAreReadWhileTheBuilderGrows(t *testing.T) {
	b := index.NewBuilder(15)
	var readers sync.WaitGroup
	var finals []index.Set
	for i := range int64(200) {
		b.Add(i, 1000+i, 10*i, 10)
		snapshot, want := b, slices.Clone(b.Offsets)
		finals = append(finals, b.Final())
		readers.Go(func() { assert.Equal(t, want, snapshot.Final().Offsets) })
	}
	readers.Wait()
	for i, set := range finals {
		require.Equal(t, index.TimeEntry{Timestamp: 1000 + int64(i), Offset: int32(i)}, set.Times.At(set.Times.Len()-1))
	}
}

func TestLookUpsNeverSkipTheirTarget(t *testing.T) {
	type batch struct{ lastOffset, timestamp, position int64 }
	rapid.Check(t, func(t *rapid.T) {
		b := index.NewBuilder(rapid.Int64Range(0, 300).Draw(t, "interval"))
		var batches []batch
		next := batch{lastOffset: -1}
		for range rapid.IntRange(1, 40).Draw(t, "batches") {
			next.lastOffset += rapid.Int64Range(1, 5).Draw(t, "records")
			next.timestamp = rapid.Int64Range(-1, 30).Draw(t, "timestamp")
			size := rapid.Int64Range(61, 200).Draw(t, "size")
			b.Add(next.lastOffset, next.timestamp, next.position, size)
			batches = append(batches, next)
			next.position += size
		}
		set := b.Final()
		for _, target := range batches {
			byOffset, _ := set.Offsets.Floor(target.lastOffset)
			require.LessOrEqual(t, int64(byOffset.Position), target.position)
			byTime, _ := set.Times.Floor(target.timestamp)
			require.LessOrEqual(t, int64(byTime.Offset), target.lastOffset)
		}
	})
}
