package txn

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/strake/strake/internal/snapshot"
)

// These are in a snapshot's header.
const (
	snapshotVersion = 1
	snapshotCRCAt   = 2
	snapshotCountAt = 6
)

func snapshotCRC(data []byte) uint32 {
	return crc32.Checksum(data[snapshotCountAt:], crc32.MakeTable(crc32.Castagnoli))
}

// AppendSnapshot appends the bytes of Kafka's .snapshot file to dst, with the
// producers sorted by id.
//
// The format has room for neither finished transactions nor more than the last
// batch of each producer. To get those back, replay from an earlier snapshot.
func (s *State) AppendSnapshot(dst []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, snapshot.HeaderSize+s.producers.len*snapshot.EntrySize)
	dst = binary.BigEndian.AppendUint16(dst, snapshotVersion)
	dst = binary.BigEndian.AppendUint32(dst, 0)
	dst = binary.BigEndian.AppendUint32(dst, uint32(s.producers.len))
	for _, e := range s.producers.sorted() {
		last := e.lastWritten()
		stored := snapshot.Entry{
			ID: e.id, Epoch: e.epoch, LastSequence: last.lastSequence, LastOffset: last.lastOffset, OffsetDelta: last.offsetDelta,
			Timestamp: e.lastTimestamp, CoordinatorEpoch: e.coordinatorEpoch, TxnFirstOffset: e.txnFirstOffset,
		}
		dst = stored.Append(dst)
	}
	binary.BigEndian.PutUint32(dst[start+snapshotCRCAt:], snapshotCRC(dst[start:]))
	return dst
}

// load fills a new entry.
func (e *entry) load(stored *snapshot.Entry) {
	if stored.LastOffset >= 0 {
		e.remember(written{stored.LastOffset, stored.Timestamp, stored.LastSequence, stored.OffsetDelta})
	}
	e.epoch, e.lastTimestamp = stored.Epoch, stored.Timestamp
	e.coordinatorEpoch, e.txnFirstOffset = stored.CoordinatorEpoch, max(stored.TxnFirstOffset, none)
}

// ParseSnapshot reads the bytes of Kafka's .snapshot file, which it does not
// keep. It leaves out local producers with no open transaction. Any error is an
// [ErrCorruptSnapshot].
func ParseSnapshot(data []byte) (*State, error) {
	if err := checkSnapshot(data); err != nil {
		return nil, err
	}
	s := new(State)
	var open []*entry
	for stored := range snapshot.Entries(data) {
		id := stored.ID
		if id < 0 {
			return nil, fmt.Errorf("%w: negative producer id %d", ErrCorruptSnapshot, id)
		}
		if s.producers.find(id) != nil {
			return nil, fmt.Errorf("%w: producer %d is listed twice", ErrCorruptSnapshot, id)
		}
		e := s.producers.add(id)
		e.load(&stored)
		if e.inTxn() {
			open = append(open, e)
		} else if id >= FirstLocalID {
			s.producers.remove(e)
		}
	}
	slices.SortFunc(open, func(a, b *entry) int { return cmp.Compare(a.txnFirstOffset, b.txnFirstOffset) })
	for _, e := range open {
		s.open.insert(e, s.open.last)
	}
	return s, nil
}

// checkSnapshot checks the header against the bytes that follow it.
func checkSnapshot(data []byte) error {
	if len(data) < snapshot.HeaderSize {
		return fmt.Errorf("%w: %d bytes are too few for a header", ErrCorruptSnapshot, len(data))
	}
	if version := int16(binary.BigEndian.Uint16(data)); version != snapshotVersion {
		return fmt.Errorf("%w: unknown version %d", ErrCorruptSnapshot, version)
	}
	if stored, computed := binary.BigEndian.Uint32(data[snapshotCRCAt:]), snapshotCRC(data); stored != computed {
		return fmt.Errorf("%w: stored CRC %08x, computed %08x", ErrCorruptSnapshot, stored, computed)
	}
	count := int64(int32(binary.BigEndian.Uint32(data[snapshotCountAt:])))
	if size := int64(len(data) - snapshot.HeaderSize); size != count*snapshot.EntrySize {
		return fmt.Errorf("%w: %d bytes for %d producers", ErrCorruptSnapshot, size, count)
	}
	return nil
}
