package record

import (
	"math"
	"math/bits"
)

// Numbers inside a record are zigzag varints. These helpers all inline, and pass
// a position instead of reslicing, which keeps the hot loops in registers.

// The most bits that Kafka reads of a 32-bit and of a 64-bit varint.
const (
	varint32Bits = 5 * 7
	varint64Bits = 10 * 7
)

// nullLength is the length of a null key or value.
const nullLength = -1

func zigzag(v int64) uint64 { return uint64(v<<1) ^ uint64(v>>63) }

func unzigzag(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }

func varintSize(v int64) int { return (bits.Len64(zigzag(v)|1)*9 + 64) >> 6 }

// putVarint writes v at b[i:] and returns the position after it.
func putVarint(b []byte, i int, v int64) int {
	u := zigzag(v)
	for ; u >= 0x80; u >>= 7 {
		b[i] = byte(u) | 0x80
		i++
	}
	b[i] = byte(u)
	return i + 1
}

// varint reads the number at b[i:] and returns the position after it. A failure
// yields a negative position, which fails every later read, so one check serves
// a run of them.
func varint(b []byte, i int, maxBits uint) (v int64, next int) {
	var u uint64
	for shift := uint(0); shift < maxBits && uint(i) < uint(len(b)); shift += 7 {
		c := b[i]
		i++
		u |= uint64(c&0x7f) << (shift & 63)
		if c < 0x80 {
			return unzigzag(u), i
		}
	}
	return math.MinInt64, -1
}

// field returns the n bytes at b[i:], or nil for a null, and the position after
// them. It fails as varint does, also on the n that a failed varint returns.
func field(b []byte, i int, n int64) (data []byte, next int) {
	if n == nullLength {
		return nil, i
	}
	if uint64(n) > uint64(len(b)-i) {
		return nil, -1
	}
	next = i + int(n)
	return b[i:next:next], next
}

func fieldLength(data []byte) int64 {
	if data == nil {
		return nullLength
	}
	return int64(len(data))
}

// fieldSize is the size of n bytes and their length. A null takes as much as an
// empty field.
func fieldSize(n int) int64 { return int64(varintSize(int64(n))) + int64(n) }
