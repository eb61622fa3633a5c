package view

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Aborted returns the aborted transactions that overlap the offsets from one up
// to another, all of which must be decided. Their markers may lie any number of
// segments further on.
func (v *Version) Aborted(ctx context.Context, from, to int64) (aborted []index.Aborted, err error) {
	for e := range v.from(from) {
		summary, known := e.segment.Summary()
		complete := false
		collect := func(c *segment.Cursor) error {
			entries, err := c.Aborts()
			if err != nil && !errors.Is(err, segment.ErrCorrupt) {
				return err
			}
			first := sort.Search(entries.Len(), func(i int) bool { return entries.At(i).LastOffset >= from })
			// No entry after the one at last begins below to.
			last := first + sort.Search(entries.Len()-first, func(i int) bool { return entries.At(first+i).LastStableOffset >= to })
			aborted = e.aborts.collect(aborted, entries, first, min(last+1, entries.Len()), to)
			complete = last < entries.Len()
			if complete {
				return nil // whatever damage follows
			}
			return err
		}
		if !known || summary.HasAborts {
			err = v.WithAborts(ctx, e.segment, func() error { return e.segment.Read(ctx, collect) })
			summary, _ = e.segment.Summary()
		}
		if err != nil || complete || summary.Stable >= to {
			break
		}
	}
	return aborted, err
}

// An AbortFilter tells which of the batches that a reader meets, in ascending order, are aborted.
type AbortFilter struct {
	// filter knows the aborted transactions below end. Each covers more
	// offsets than the last, so a short read looks up few and a long one seldom.
	filter      *txn.Filter
	end, length int64
}

// Hides needs only the header of a transactional batch. All below bound must be decided.
func (f *AbortFilter) Hides(ctx context.Context, v *Version, b record.Batch, bound int64) (bool, error) {
	const firstLength, maxLength = 1 << 10, 1 << 20
	if last := b.LastOffset(); last >= f.end {
		f.length = min(max(2*f.length, firstLength), maxLength)
		end := last + min(f.length, bound-last)
		aborted, err := v.Aborted(ctx, b.BaseOffset(), end)
		if err != nil {
			return false, err
		}
		f.filter, f.end = txn.NewFilter(aborted), end
	}
	return f.filter.Aborted(b), nil
}

// An abortTree finds, in one segment's index, the transactions that begin below an
// offset. While a long transaction is open, the index itself bounds no search.
type abortTree struct {
	mu sync.Mutex
	// lowest[n][i] is the least first offset in block i of fanOut^(n+1) entries. An
	// index only grows, so the tree does too, as far as searches have needed it.
	lowest *[levels][]int64
}

const fanOut, levels = 64, 3

// collect appends those of the entries from i up to end that begin below offset.
func (t *abortTree) collect(found []index.Aborted, entries index.Aborts, i, end int, offset int64) []index.Aborted {
	var lowest [levels][]int64
	if end-i > 2*fanOut {
		lowest = t.grow(entries)
	}
	for i < end {
		skip := 0
		for n, size := 0, fanOut; n < len(lowest) && i%size == 0 && i/size < len(lowest[n]) && lowest[n][i/size] >= offset; n++ {
			skip, size = size, size*fanOut
		}
		if skip == 0 && entries.At(i).FirstOffset < offset {
			found = append(found, entries.At(i))
		}
		i += max(skip, 1)
	}
	return found
}

func (t *abortTree) grow(entries index.Aborts) [levels][]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lowest == nil {
		t.lowest = new([levels][]int64)
	}
	for i := len(t.lowest[0]) * fanOut; i+fanOut <= entries.Len(); i += fanOut {
		least := int64(math.MaxInt64)
		for j := range fanOut {
			least = min(least, entries.At(i+j).FirstOffset)
		}
		for n := range t.lowest {
			t.lowest[n] = append(t.lowest[n], least)
			if len(t.lowest[n])%fanOut != 0 {
				break
			}
			least = slices.Min(t.lowest[n][len(t.lowest[n])-fanOut:])
		}
	}
	return *t.lowest
}

// WithAborts runs use, which needs a segment's aborted transactions. If the segment
// must rebuild their index and has no snapshot for that, it gets its producers from
// the segments before it.
func (v *Version) WithAborts(ctx context.Context, s *segment.Segment, use func() error) error {
	for {
		if err := use(); !errors.Is(err, segment.ErrNoSnapshot) {
			return err
		}
		producers, err := v.ProducersAt(ctx, s.Base(), s.Base())
		if err != nil {
			return err
		}
		if err := s.Reindex(ctx, producers); err != nil {
			return err
		}
	}
}

// ProducersAt returns the state of the log's producers at an offset. If damage has
// kept batches out of it, that is returned beside it.
func (v *Version) ProducersAt(ctx context.Context, offset, highWatermark int64) (*txn.State, error) {
	if offset <= highWatermark { // the usual case, which needs no listing
		if producers, _, err := replay.ReadSnapshot(v.Dir, offset); producers != nil || err != nil {
			return producers, err
		}
	}
	names, err := v.Dir.List()
	if err != nil {
		return nil, err
	}
	var snapshots []int64
	for _, name := range names {
		if at, extension, _ := layout.Parse(name); extension == layout.Snapshot {
			snapshots = append(snapshots, at)
		}
	}
	slices.Sort(snapshots)
	r := replay.New(v.Dir, snapshots, highWatermark)
	if err := r.Reach(ctx, v.All(), offset); err != nil {
		return nil, err
	}
	if r.Damage != nil {
		return r.Producers, r.Damage
	}
	return r.Producers, nil
}
