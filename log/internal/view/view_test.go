package view

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

func stamped(base, newest int64) *segment.Segment {
	return new(segment.Dir).OpenRemote(segment.Summary{Base: base, End: base + 1, Next: base + 1, MaxTimestamp: newest}, nil)
}

func TestASearchByTimeForgetsATimestampWithItsSegment(t *testing.T) {
	const future = 1 << 50
	for name, change := range map[string]func(all []*segment.Segment) Change{
		"trimmed":          func(all []*segment.Segment) Change { return Change{Drop: all[:6]} },
		"trimmed up to it": func(all []*segment.Segment) Change { return Change{Drop: all[:5]} },
		"compacted": func(all []*segment.Segment) Change {
			return Change{Drop: all[4:6], Add: []*segment.Segment{stamped(4, 40)}}
		},
		"replaced in place": func([]*segment.Segment) Change { return Change{Add: []*segment.Segment{stamped(5, 50)}} },
	} {
		t.Run(name, func(t *testing.T) {
			v := New(vfs.Dir{})
			for base := range int64(100) {
				newest := 10 * base
				if base == 5 {
					newest = future
				}
				v.Install(Change{Add: []*segment.Segment{stamped(base, newest)}})
			}
			likely := func() int64 { return v.Current().floor(entry{base: byTime, newestBefore: 795}).base }
			require.EqualValues(t, 5, likely())
			v.Install(change(v.Current().All()))
			require.EqualValues(t, 80, likely())
		})
	}
}

func TestTheAbortTreeFindsWhatAScanWouldAndReadsFewEntries(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var entries index.Aborts
	var tree abortTree
	for n := range int64(300_000) {
		a := index.Aborted{FirstOffset: n - 1, LastOffset: n}
		if random.IntN(20_000) == 0 {
			a.FirstOffset = random.Int64N(n + 1)
		}
		entries = entries.Append(a)
		if n%29_989 != 500 {
			continue
		}
		from := random.IntN(int(n))
		want := slices.DeleteFunc(slices.Collect(entries.From(int64(from))), func(a index.Aborted) bool { return a.FirstOffset >= int64(from+10) })
		require.Equal(t, want, tree.collect(nil, entries, from, entries.Len(), int64(from+10)))
	}

	// Once the tree knows a block, it does not look inside: these would all match.
	found := len(tree.collect(nil, entries, 0, entries.Len(), 10))
	var poisoned index.Aborts
	for range entries.Len() {
		poisoned = poisoned.Append(index.Aborted{})
	}
	require.Less(t, len(tree.collect(nil, poisoned, 0, poisoned.Len(), 10)), (found+2)*fanOut)
}
