package txn

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
)

// A snapshot is a version, a CRC-32C of all that follows it, a count, and that
// many entries.
const (
	snapshotVersion    = 1
	snapshotCRCAt      = 2
	snapshotCountAt    = 6
	snapshotHeaderSize = 10
	snapshotEntrySize  = 46
)

func snapshotCRC(snapshot []byte) uint32 {
	return crc32.Checksum(snapshot[snapshotCountAt:], crc32.MakeTable(crc32.Castagnoli))
}

// AppendSnapshot appends the bytes of Kafka's .snapshot file to dst, with the
// producers sorted by id.
//
// The format has room for neither finished transactions nor more than the last
// batch of each producer. To get those back, replay from an earlier snapshot.
func (s *State) AppendSnapshot(dst []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, snapshotHeaderSize+s.producers.len*snapshotEntrySize)
	dst = binary.BigEndian.AppendUint16(dst, snapshotVersion)
	dst = binary.BigEndian.AppendUint32(dst, 0)
	dst = binary.BigEndian.AppendUint32(dst, uint32(s.producers.len))
	for _, e := range s.producers.sorted() {
		dst = e.appendTo(dst)
	}
	binary.BigEndian.PutUint32(dst[start+snapshotCRCAt:], snapshotCRC(dst[start:]))
	return dst
}

func (e *entry) appendTo(dst []byte) []byte {
	be, last := binary.BigEndian, e.lastWritten()
	dst = be.AppendUint64(dst, uint64(e.id))
	dst = be.AppendUint16(dst, uint16(e.epoch))
	dst = be.AppendUint32(dst, uint32(last.lastSequence))
	dst = be.AppendUint64(dst, uint64(last.lastOffset))
	dst = be.AppendUint32(dst, uint32(last.offsetDelta))
	dst = be.AppendUint64(dst, uint64(e.lastTimestamp))
	dst = be.AppendUint32(dst, uint32(e.coordinatorEpoch))
	return be.AppendUint64(dst, uint64(e.txnFirstOffset))
}

// load fills a new entry from what appendTo wrote.
func (e *entry) load(src []byte) {
	be := binary.BigEndian
	last := written{
		lastSequence: int32(be.Uint32(src[10:])),
		lastOffset:   int64(be.Uint64(src[14:])),
		offsetDelta:  int32(be.Uint32(src[22:])),
		timestamp:    int64(be.Uint64(src[26:])),
	}
	if last.lastOffset >= 0 {
		e.remember(last)
	}
	e.epoch = int16(be.Uint16(src[8:]))
	e.lastTimestamp = last.timestamp
	e.coordinatorEpoch = int32(be.Uint32(src[34:]))
	e.txnFirstOffset = max(int64(be.Uint64(src[38:])), none)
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
	for src := range slices.Chunk(data[snapshotHeaderSize:], snapshotEntrySize) {
		id := int64(binary.BigEndian.Uint64(src))
		if id < 0 {
			return nil, fmt.Errorf("%w: negative producer id %d", ErrCorruptSnapshot, id)
		}
		if s.producers.find(id) != nil {
			return nil, fmt.Errorf("%w: producer %d is listed twice", ErrCorruptSnapshot, id)
		}
		e := s.producers.add(id)
		e.load(src)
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
	if len(data) < snapshotHeaderSize {
		return fmt.Errorf("%w: %d bytes are too few for a header", ErrCorruptSnapshot, len(data))
	}
	if version := int16(binary.BigEndian.Uint16(data)); version != snapshotVersion {
		return fmt.Errorf("%w: unknown version %d", ErrCorruptSnapshot, version)
	}
	if stored, computed := binary.BigEndian.Uint32(data[snapshotCRCAt:]), snapshotCRC(data); stored != computed {
		return fmt.Errorf("%w: stored CRC %08x, computed %08x", ErrCorruptSnapshot, stored, computed)
	}
	count := int64(int32(binary.BigEndian.Uint32(data[snapshotCountAt:])))
	if size := int64(len(data) - snapshotHeaderSize); size != count*snapshotEntrySize {
		return fmt.Errorf("%w: %d bytes for %d producers", ErrCorruptSnapshot, size, count)
	}
	return nil
}
