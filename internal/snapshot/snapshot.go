// Package snapshot has the layout of Kafka's producer snapshots.
package snapshot

import (
	"encoding/binary"
	"iter"
)

// A snapshot is a version, a CRC-32C of all that follows it, a count, and that
// many entries.
const (
	HeaderSize = 10
	EntrySize  = 46
)

// An Entry is a producer as stored. What is absent is -1.
type Entry struct {
	ID, LastOffset, Timestamp, TxnFirstOffset   int64
	LastSequence, OffsetDelta, CoordinatorEpoch int32
	Epoch                                       int16
}

// Append appends the entry's bytes.
func (e *Entry) Append(dst []byte) []byte {
	be := binary.BigEndian
	dst = be.AppendUint64(dst, uint64(e.ID))
	dst = be.AppendUint16(dst, uint16(e.Epoch))
	dst = be.AppendUint32(dst, uint32(e.LastSequence))
	dst = be.AppendUint64(dst, uint64(e.LastOffset))
	dst = be.AppendUint32(dst, uint32(e.OffsetDelta))
	dst = be.AppendUint64(dst, uint64(e.Timestamp))
	dst = be.AppendUint32(dst, uint32(e.CoordinatorEpoch))
	return be.AppendUint64(dst, uint64(e.TxnFirstOffset))
}

// Entries yields the whole entries of a snapshot, whatever its header says.
func Entries(data []byte) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		be := binary.BigEndian
		for src := data[min(HeaderSize, len(data)):]; len(src) >= EntrySize; src = src[EntrySize:] {
			e := Entry{
				ID: int64(be.Uint64(src)), Epoch: int16(be.Uint16(src[8:])), LastSequence: int32(be.Uint32(src[10:])),
				LastOffset: int64(be.Uint64(src[14:])), OffsetDelta: int32(be.Uint32(src[22:])), Timestamp: int64(be.Uint64(src[26:])),
				CoordinatorEpoch: int32(be.Uint32(src[34:])), TxnFirstOffset: int64(be.Uint64(src[38:])),
			}
			if !yield(e) {
				return
			}
		}
	}
}
