package replay

import (
	"slices"

	"github.com/strake/strake/txn"
)

// Marks keeps the producer state at a few recent offsets in memory, so that a truncation
// near the log's end has little to replay. The zero value has none.
type Marks struct {
	marks []Rolled // ascending, and with no segment
	// unmarked counts the bytes appended since the last.
	unmarked int64
}

// Appended counts bytes, and marks the state at end if that is due. With many producers it
// is so seldom that encoding them takes a small share of the time.
func (m *Marks) Appended(bytes, end int64, producers *txn.State) {
	const interval, bytesPerProducer, kept = 1 << 20, 16 << 10, 8
	m.unmarked += bytes
	if m.unmarked < interval || producers.Len() == 0 || m.unmarked < int64(producers.Len())*bytesPerProducer {
		return
	}
	if len(m.marks) == kept {
		m.marks = slices.Delete(m.marks, 0, 1)
	}
	mark := Rolled{Next: end}
	mark.SetProducers(producers, true)
	m.marks, m.unmarked = append(m.marks, mark), 0
}

// DropAbove forgets the marks that a truncation to end has made wrong.
func (m *Marks) DropAbove(end int64) {
	m.marks = slices.DeleteFunc(m.marks, func(mark Rolled) bool { return mark.Next > end })
}

// Between returns the last state that was marked within two offsets, both included, and
// its offset. It is nil if there is none.
func (m *Marks) Between(lowest, highest int64) (producers *txn.State, offset int64, err error) {
	for _, mark := range slices.Backward(m.marks) {
		if mark.Next < lowest || mark.Next > highest {
			continue
		}
		if producers, err = txn.ParseSnapshot(mark.Snapshot); err == nil && len(mark.Windows) > 0 {
			err = producers.LoadWindows(mark.Windows, mark.Snapshot)
		}
		return producers, mark.Next, err
	}
	return nil, 0, nil
}
