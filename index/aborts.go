package index

import (
	"encoding/binary"
	"iter"
	"sort"
)

const (
	abortEntrySize = 34
	abortVersion   = 0
)

// Aborts lists the transactions whose abort markers lie in one segment, in the
// order of the markers.
type Aborts []byte

// Aborted is one aborted transaction. Its offsets are absolute, because it may
// have begun in an earlier segment.
type Aborted struct {
	ProducerID  int64
	FirstOffset int64
	LastOffset  int64 // of the marker
	// LastStableOffset is where the oldest other open transaction began, or
	// the offset after the marker. No later entry begins below it.
	LastStableOffset int64
}

// Len returns the number of entries.
func (x Aborts) Len() int { return len(x) / abortEntrySize }

// At returns entry i.
func (x Aborts) At(i int) Aborted {
	entry := x[i*abortEntrySize+2:]
	return Aborted{
		ProducerID:       int64(binary.BigEndian.Uint64(entry)),
		FirstOffset:      int64(binary.BigEndian.Uint64(entry[8:])),
		LastOffset:       int64(binary.BigEndian.Uint64(entry[16:])),
		LastStableOffset: int64(binary.BigEndian.Uint64(entry[24:])),
	}
}

// Append adds an entry as the built-in append would.
func (x Aborts) Append(a Aborted) Aborts {
	x = binary.BigEndian.AppendUint16(x, abortVersion)
	for _, field := range [...]int64{a.ProducerID, a.FirstOffset, a.LastOffset, a.LastStableOffset} {
		x = binary.BigEndian.AppendUint64(x, uint64(field))
	}
	return x
}

// From yields the transactions whose markers are at or above offset.
func (x Aborts) From(offset int64) iter.Seq[Aborted] {
	return func(yield func(Aborted) bool) {
		first := sort.Search(x.Len(), func(i int) bool { return x.At(i).LastOffset >= offset })
		for i := first; i < x.Len(); i++ {
			if !yield(x.At(i)) {
				return
			}
		}
	}
}
