package txn

import (
	"cmp"
	"slices"
	"sort"

	"github.com/strake/strake/index"
	"github.com/strake/strake/record"
)

// Filter tells a read-committed reader which batches to skip. It never changes,
// so it is safe for concurrent use and answers for batches in any order. A nil
// or zero Filter skips nothing.
type Filter struct {
	ranges []index.Aborted // by producer, then offset; those of a producer are disjoint
}

// NewFilter returns a filter for the aborted transactions, which may come in
// any order and may repeat. It neither keeps nor changes the slice.
func NewFilter(aborted []index.Aborted) *Filter {
	sorted := slices.Clone(aborted)
	slices.SortFunc(sorted, func(a, b index.Aborted) int {
		return cmp.Or(cmp.Compare(a.ProducerID, b.ProducerID), cmp.Compare(a.FirstOffset, b.FirstOffset))
	})
	merged := sorted[:0]
	for _, a := range sorted {
		last := len(merged) - 1
		if last >= 0 && merged[last].ProducerID == a.ProducerID && a.FirstOffset <= merged[last].LastOffset {
			merged[last].LastOffset = max(merged[last].LastOffset, a.LastOffset)
		} else {
			merged = append(merged, a)
		}
	}
	return &Filter{ranges: merged}
}

// Aborted reports whether b is data of an aborted transaction. It is false for
// markers, which a reader hides at either isolation level.
func (f *Filter) Aborted(b record.Batch) bool {
	if f == nil || !isTxnData(b) {
		return false
	}
	id, lastOffset := b.ProducerID(), b.LastOffset()
	// Only the producer's last range to start by the end of b can hold it.
	i := sort.Search(len(f.ranges), func(i int) bool {
		r := &f.ranges[i]
		return r.ProducerID > id || r.ProducerID == id && r.FirstOffset > lastOffset
	}) - 1
	return i >= 0 && f.ranges[i].ProducerID == id && b.BaseOffset() <= f.ranges[i].LastOffset
}
