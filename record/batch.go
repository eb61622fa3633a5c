package record

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
)

const (
	// PrefixSize is the number of bytes through the magic, which are enough to
	// tell a batch's size.
	PrefixSize = 17
	// HeaderSize is the number of bytes before the records in a batch of magic 2.
	HeaderSize = 61
)

// Positions of the header's fields. The length and the magic are where they are
// in every format.
const (
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// flagsAt is the low byte of the attributes, the only one in use.
	flagsAt = attributesAt + 1
	// lengthEnd is where the bytes that the length counts begin.
	lengthEnd = lengthAt + 4
)

// Bits of the attributes. Magic 0 has the codec only, and magic 1 the first two.
const (
	codecMask         = 0x07
	flagLogAppendTime = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20
	flagDeleteHorizon = 0x40
)

const currentMagic = 2

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// minSize is the size of the smallest batch of each magic.
	minSize = [...]int64{26, 34, HeaderSize}
)

// A Batch is a view of one stored batch of any magic. It may be read
// concurrently while nothing sets a field.
//
// The accessors trust that [SizeOf] or [Split] accepted the bytes, and read only
// the first [HeaderSize] of them. A field that magic 0 or 1 lacks reads as -1 or
// false, and setting it does nothing.
type Batch []byte

// SizeOf returns the total size of the batch that begins with prefix, from its
// first [PrefixSize] bytes.
func SizeOf(prefix []byte) (int64, error) {
	if len(prefix) < PrefixSize {
		return 0, ErrIncomplete
	}
	size, magic := Batch(prefix).Size(), prefix[magicAt]
	if magic > currentMagic || size < minSize[magic] {
		return 0, prefixError(size, magic)
	}
	return size, nil
}

//go:noinline
func prefixError(size int64, magic byte) error {
	if magic > currentMagic {
		return fmt.Errorf("%w: unknown magic %d", ErrCorrupt, int8(magic))
	}
	return fmt.Errorf("%w: size %d is below the %d bytes that magic %d needs", ErrCorrupt, size, minSize[magic], magic)
}

// Split returns the first batch in data and what follows it, both aliasing data.
// It does not check the CRC. On an error rest is data.
func Split(data []byte) (b Batch, rest []byte, err error) {
	size, err := SizeOf(data)
	if err != nil {
		return nil, data, err
	}
	if size > int64(len(data)) {
		return nil, data, ErrIncomplete
	}
	return Batch(data[:size:size]), data[size:], nil
}

// isWhole reports whether b is exactly one batch.
func (b Batch) isWhole() bool {
	return len(b) >= PrefixSize && b[magicAt] <= currentMagic &&
		b.Size() == int64(len(b)) && int64(len(b)) >= minSize[b[magicAt]]
}

// framingError says why b is not whole.
func (b Batch) framingError() error {
	_, rest, err := Split(b)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %d bytes follow the batch", ErrCorrupt, len(rest))
}

// CheckCRC checks that b is exactly one batch and matches its checksum, which
// covers neither the base offset nor the leader epoch.
func (b Batch) CheckCRC() error {
	if !b.isWhole() {
		return b.framingError()
	}
	var sum uint32
	if b.isLegacy() {
		sum = crc32.ChecksumIEEE(b[magicAt:])
	} else {
		sum = b.checksum()
	}
	if sum != b.CRC() {
		return fmt.Errorf("%w: stored CRC is %08x, computed %08x", ErrCorrupt, b.CRC(), sum)
	}
	return nil
}

func (b Batch) checksum() uint32 { return crc32.Update(0, castagnoli, b[attributesAt:]) }
func (b Batch) updateCRC()       { be.PutUint32(b[crcAt:], b.checksum()) }
func (b Batch) isLegacy() bool   { return b[magicAt] < currentMagic }

func (b Batch) int64At(at int) int64 {
	if b[magicAt] < currentMagic {
		return -1
	}
	return int64(be.Uint64(b[at:]))
}

func (b Batch) int32At(at int) int32 {
	if b[magicAt] < currentMagic {
		return -1
	}
	return int32(be.Uint32(b[at:]))
}

func (b Batch) flags() byte {
	switch b[magicAt] {
	case 0:
		return b[legacyFlagsAt] & codecMask
	case 1:
		return b[legacyFlagsAt] & (codecMask | flagLogAppendTime)
	}
	return b[flagsAt]
}

// Size returns the total size in bytes that the header declares.
func (b Batch) Size() int64 { return int64(int32(be.Uint32(b[lengthAt:]))) + lengthEnd }

// Magic returns the version of the format: 0, 1 or 2.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// BaseOffset returns the first offset of the batch's range. Magic 0 and 1 store
// only the last, and it is returned instead.
func (b Batch) BaseOffset() int64 { return int64(be.Uint64(b)) }

// LastOffset returns the last offset of the batch's range, whether or not
// compaction has removed that record.
func (b Batch) LastOffset() int64 {
	if b.isLegacy() {
		return b.BaseOffset()
	}
	return b.BaseOffset() + int64(int32(be.Uint32(b[lastOffsetDeltaAt:])))
}

// LeaderEpoch returns the epoch of the leader that appended the batch, or -1.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// CRC returns the stored checksum.
func (b Batch) CRC() uint32 {
	if b.isLegacy() {
		return be.Uint32(b[legacyCRCAt:])
	}
	return be.Uint32(b[crcAt:])
}

// Codec returns how the records are compressed, which may be no known codec.
func (b Batch) Codec() Codec { return Codec(b.flags() & codecMask) }

// BaseTimestamp returns the time, in milliseconds, to which the records'
// timestamps are relative.
func (b Batch) BaseTimestamp() int64 { return b.int64At(baseTimestampAt) }

// MaxTimestamp returns the latest timestamp in milliseconds, or [NoTimestamp].
// For magic 1 it is the message's own.
func (b Batch) MaxTimestamp() int64 {
	at := maxTimestampAt
	switch b[magicAt] {
	case 0:
		return NoTimestamp
	case 1:
		at = legacyTimestampAt
	}
	return int64(be.Uint64(b[at:]))
}

// Count returns the number of records that the header declares, or -1.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// ProducerID returns the id of the producer, or [NoProducer].
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch returns the epoch of the producer, or -1.
func (b Batch) ProducerEpoch() int16 {
	if b.isLegacy() {
		return -1
	}
	return int16(be.Uint16(b[producerEpochAt:]))
}

// BaseSequence returns the producer's sequence number at the base offset, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence returns the producer's sequence number at the last offset, or
// -1. Sequence numbers wrap from [math.MaxInt32] to 0.
func (b Batch) LastSequence() int32 {
	base := b.int32At(baseSequenceAt)
	if base < 0 {
		return -1
	}
	return (base + int32(be.Uint32(b[lastOffsetDeltaAt:]))) & math.MaxInt32
}

// IsTransactional reports whether the batch belongs to a transaction.
func (b Batch) IsTransactional() bool { return !b.isLegacy() && b[flagsAt]&flagTransactional != 0 }

// IsControl reports whether the batch holds control records, such as a
// [Marker], instead of data.
func (b Batch) IsControl() bool { return !b.isLegacy() && b[flagsAt]&flagControl != 0 }

// IsLogAppendTime reports whether MaxTimestamp is the time of the append, and
// stands for the timestamp of every record.
func (b Batch) IsLogAppendTime() bool { return b.flags()&flagLogAppendTime != 0 }

// DeleteHorizon returns the time, in milliseconds, from which compaction may
// drop the batch's tombstones or marker, if one has been set.
func (b Batch) DeleteHorizon() (int64, bool) {
	if b.isLegacy() || b[flagsAt]&flagDeleteHorizon == 0 {
		return NoTimestamp, false
	}
	return int64(be.Uint64(b[baseTimestampAt:])), true
}

// SetBaseOffset moves the batch to offset. The CRC is unaffected.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b, uint64(offset)) }

// SetLeaderEpoch sets the leader epoch. The CRC is unaffected.
func (b Batch) SetLeaderEpoch(epoch int32) {
	if !b.isLegacy() {
		be.PutUint32(b[leaderEpochAt:], uint32(epoch))
	}
}

// SetLogAppendTime makes ms the timestamp of every record. It recomputes the
// CRC, so b must be whole.
func (b Batch) SetLogAppendTime(ms int64) { b.setTimestamp(ms, flagLogAppendTime) }

// SetMaxTimestamp sets the latest timestamp and lets the records keep their
// own. It recomputes the CRC, so b must be whole.
func (b Batch) SetMaxTimestamp(ms int64) { b.setTimestamp(ms, 0) }

func (b Batch) setTimestamp(ms int64, kind byte) {
	if b.isLegacy() {
		return
	}
	b[flagsAt] = b[flagsAt]&^flagLogAppendTime | kind
	be.PutUint64(b[maxTimestampAt:], uint64(ms))
	b.updateCRC()
}

// SetProducer sets the producer's id, epoch and base sequence. It recomputes
// the CRC, so b must be whole.
func (b Batch) SetProducer(p Producer) {
	if b.isLegacy() {
		return
	}
	b.putProducer(p)
	b.updateCRC()
}

func (b Batch) putProducer(p Producer) {
	be.PutUint64(b[producerIDAt:], uint64(p.ID))
	be.PutUint16(b[producerEpochAt:], uint16(p.Epoch))
	be.PutUint32(b[baseSequenceAt:], uint32(p.Sequence))
}
