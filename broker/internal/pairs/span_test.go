package pairs

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still choose another
	m.Run()
}

func TestAPositionMapsExactlyUnlessThereAreGaps(t *testing.T) {
	spans := Spans{
		{Since: 5, First: Pair{10, 100}, Last: Pair{19, 109}, Records: 10},
		{Since: 20, First: Pair{30, 110}, Last: Pair{50, 113}, Records: 4},
	}
	for position, want := range map[int64]int64{5: 100, 10: 100, 14: 104, 19: 109, 20: 110, 30: 110, 31: 111, 49: 111, 50: 113, 51: 114, 900: 114} {
		mapped, ok := spans.Map(position)
		require.True(t, ok)
		require.Equal(t, want, mapped, "position %d", position)
	}
	_, ok := spans.Map(4)
	require.False(t, ok)
	_, ok = Spans{}.Map(0)
	require.False(t, ok)
}

func TestAPositionWhoseSpanIsLostMapsToThePairBelow(t *testing.T) {
	spans := Spans{
		{Since: 0, First: Pair{0, 100}, Last: Pair{9, 109}, Records: 10},
		{Since: 20, First: Pair{20, 120}, Last: Pair{29, 129}, Records: 10},
	}
	for position, want := range map[int64]int64{9: 109, 10: 110, 19: 110, 20: 120, 30: 130} {
		mapped, ok := spans.Map(position)
		require.True(t, ok)
		require.Equal(t, want, mapped, "position %d", position)
	}
}

// A model is a mirror of one partition that crashes, between clusters that leave gaps.
type model struct {
	source []int64 // the offsets of the committed records
	copies []Pair
	end    int64 // of the destination
	stored Spans
}

// run copies up to limit records, and returns the spans for the caller to store.
func (m *model) run(limit int, gap func() int64) (spans Spans) {
	next := m.stored.End().Source
	for _, offset := range m.source {
		if offset >= next && limit > 0 {
			m.end += gap()
			m.copies = append(m.copies, Pair{offset, m.end})
			spans = spans.Add(next, Pair{offset, m.end})
			next, m.end, limit = offset+1, m.end+1, limit-1
		}
	}
	return spans
}

func gaps(t *rapid.T) func() int64 {
	gap := rapid.SampledFrom([]int64{1, 2, 50})
	oneIn := rapid.SampledFrom([]int{1, 5, 150, 1000}).Draw(t, "a gap in")
	count := 0
	return func() int64 {
		if count++; count%oneIn == 0 {
			return gap.Draw(t, "gap")
		}
		return 0
	}
}

func TestNoMappingSkipsARecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := model{end: rapid.Int64Range(0, 500).Draw(t, "destination's start")}
		var high int64
		for gap, n := gaps(t), rapid.IntRange(1, 300).Draw(t, "records"); len(m.source) < n; high++ {
			high += gap()
			m.source = append(m.source, high)
		}
		gap := gaps(t)
		var late Spans
		overlapping := false
		for range rapid.IntRange(1, 6).Draw(t, "runs") {
			spans := m.run(rapid.IntRange(0, 250).Draw(t, "copied"), gap)
			// A crash loses the last spans, or lets them arrive after the next run began.
			kept := len(spans) - rapid.IntRange(0, len(spans)).Draw(t, "lost")
			m.stored, late = append(append(m.stored, late...), spans[:kept]...), nil
			if rapid.Bool().Draw(t, "late") {
				late, overlapping = spans[kept:], overlapping || kept < len(spans)
			}
		}
		if !overlapping && len(m.stored) > 2 && rapid.Bool().Draw(t, "the destination loses one") {
			i := rapid.IntRange(1, len(m.stored)-2).Draw(t, "which")
			m.stored = slices.Delete(m.stored, i, i+1)
		}
		known := m.stored
		m.run(len(m.source), gap)

		lastCopy := make(map[int64]int64)
		for _, c := range m.copies {
			lastCopy[c.Source] = c.Destination
		}
		mustReach := m.end // the earliest last copy of the records from position on
		for position := high; position >= 0; position-- {
			if at, isRecord := lastCopy[position]; isRecord {
				mustReach = min(mustReach, at)
			}
			mapped, ok := known.Map(position)
			if ok != (len(known) > 0) || ok && mapped > mustReach {
				t.Fatalf("position %d maps to %d (%v), but must not pass %d: %v", position, mapped, ok, mustReach, known)
			}
		}
		require.Len(t, lastCopy, len(m.source), "every record is copied in the end")
	})
}

func TestFewerThanAHundredRecordsAreReadAgain(t *testing.T) {
	var spans Spans
	for i := range int64(1000) {
		spans = spans.Add(max(2*i-1, 0), Pair{2 * i, i})
	}
	require.Len(t, spans, 10)
	for i := range int64(1000) {
		mapped, _ := spans.Map(2 * i)
		require.Less(t, i-mapped, int64(100))
	}
}
