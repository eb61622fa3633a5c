package record

import "encoding/binary"

// Most records are small: they have no headers, a key of under 64 bytes, and
// varints of one or two bytes, here called short. All that precedes such a key
// fits one little-endian word, which saves most of the bounds checks.
// Any other record takes the general path, which yields the same bytes.

const (
	wordSize = 8
	// These bound the zigzag forms of a one-byte and of a short varint.
	byteLimit  = 1 << 7
	shortLimit = 1 << 14
	// smallOverhead is the most that a small record adds to its key and value.
	smallOverhead = wordSize + 3
)

var le = binary.LittleEndian

// cutShort returns the zigzag form of the varint that word begins with, the rest
// of word, and at moved past it. One that is not short yields at least shortLimit.
func cutShort(word uint64, at int) (u, rest uint64, next int) {
	if word&0x80 == 0 {
		return word & 0x7f, word >> 8, at + 1
	}
	return word&0x7f | word>>1&0x7f80, word >> 16, at + 2
}

// prependShort puts the varint of a zigzag form before the n bytes in word.
func prependShort(word uint64, n int, u uint64) (uint64, int) {
	if u < byteLimit {
		return word<<8 | u, n + 1
	}
	return word<<16 | u>>7<<8 | u&0x7f | 0x80, n + 2
}

// putSmall writes r at b[at:] and returns the position after it, or 0 if it is not
// small or may not fit.
func putSmall(b []byte, at int, timestampDelta, offsetDelta int64, r *Record) int {
	payload, keyLength := len(r.Key)+len(r.Value), zigzag(fieldLength(r.Key))
	timestamp, offset := zigzag(timestampDelta), zigzag(offsetDelta)
	if len(r.Headers) > 0 || keyLength >= byteLimit || timestamp|offset|zigzag(int64(payload+smallOverhead)) >= shortLimit ||
		payload == 0 || payload+smallOverhead > len(b)-at { // with no payload, the word would overhang the record
		return 0
	}
	valueLength, valueLengthSize := prependShort(0, 0, zigzag(fieldLength(r.Value)))
	lead, n := prependShort(keyLength, 1, offset)
	lead, n = prependShort(lead, n, timestamp)
	lead, n = lead<<8, n+1 // attributes
	lead, n = prependShort(lead, n, zigzag(int64(n+payload+valueLengthSize+1)))

	le.PutUint64(b[at:], lead)
	at += n
	if len(r.Key) > 0 {
		at += copy(b[at:], r.Key)
	}
	le.PutUint16(b[at:], uint16(valueLength))
	at += valueLengthSize
	last := at + len(r.Value)
	b[last] = 0 // the count of headers
	copy(b[at:last], r.Value)
	return last + 1
}

// Next returns the next record, or nil at the end of the batch or on an error.
// The next call overwrites the View, though not the bytes that it points to.
func (d *Decoder) Next() *View {
	b := d.records[d.at:]
	if d.left == 0 && len(b) == 0 {
		return nil
	}
	if d.left == 0 || len(b) < wordSize {
		return d.nextAny()
	}
	size, word, start := cutShort(le.Uint64(b), 0)
	timestampDelta, word, at := cutShort(word>>8, start+1) // past the unused attributes
	offsetDelta, word, at := cutShort(word, at)
	keyLength, keyAt := word&0xff, at+1
	keyEnd, end := keyAt+int(keyLength>>1), start+int(size>>1)
	hasKey := keyLength != zigzag(nullLength)
	if size|timestampDelta|offsetDelta >= shortLimit || keyLength >= byteLimit ||
		size&1 != 0 || hasKey && keyLength&1 != 0 || // negative
		end > len(b) || keyEnd+2 > end {
		return d.nextAny()
	}
	valueLength, _, at := cutShort(uint64(le.Uint16(b[keyEnd:])), keyEnd)
	last := end - 1
	if valueLength != uint64(last-at)<<1 || b[last] != 0 { // null, or followed by headers
		return d.nextAny()
	}

	var key []byte
	if hasKey {
		key = b[keyAt:keyEnd:keyEnd]
	}
	v := &d.view
	v.Timestamp = d.baseTimestamp + unzigzag(timestampDelta)&d.ownTime
	v.Offset = d.baseOffset + unzigzag(offsetDelta)
	v.Key, v.Value, v.headers = key, b[at:last:last], nil
	d.at, d.left = d.at+end, d.left-1
	return v
}
