package record

import (
	"fmt"
	"math"
	"slices"
	"time"
	"unicode/utf8"
)

// A Producer identifies an idempotent writer and its place in its sequence.
type Producer struct {
	ID    int64
	Epoch int16
	// Sequence is the number of the batch's first record.
	Sequence int32
}

// Encoding says how [AppendBatch] writes. The zero value is an uncompressed
// batch without a producer.
type Encoding struct {
	Codec Codec
	// Producer is nil for none.
	Producer *Producer
	// Transactional needs a Producer.
	Transactional bool
	// Now is the time, in milliseconds, of records with a zero Timestamp. If it
	// is 0 the wall clock is read.
	Now int64
}

// maxBatchSize is the largest batch that Kafka can address.
const maxBatchSize = math.MaxInt32

// header is a batch's header while its records are being written.
type header struct {
	baseOffset, baseTimestamp, maxTimestamp int64
	producer                                Producer
	leaderEpoch, lastOffsetDelta, count     int32
	flags                                   byte
}

// seal writes h over the first bytes of b, whose records are in place.
func (h *header) seal(b Batch) error {
	if len(b) > maxBatchSize {
		return sizeError(int64(len(b)))
	}
	h.write(b)
	return nil
}

func (h *header) write(b Batch) {
	_ = b[HeaderSize-1]
	be.PutUint64(b, uint64(h.baseOffset))
	be.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	be.PutUint32(b[leaderEpochAt:], uint32(h.leaderEpoch))
	b[magicAt] = currentMagic
	be.PutUint16(b[attributesAt:], uint16(h.flags))
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(h.lastOffsetDelta))
	be.PutUint64(b[baseTimestampAt:], uint64(h.baseTimestamp))
	be.PutUint64(b[maxTimestampAt:], uint64(h.maxTimestamp))
	b.putProducer(h.producer)
	be.PutUint32(b[countAt:], uint32(h.count))
	b.updateCRC()
}

func sizeError(size int64) error {
	return fmt.Errorf("%w: %d bytes exceed the format's limit of %d", ErrTooLarge, size, maxBatchSize)
}

// AppendBatch appends records to dst as one batch with base offset 0 and leader
// epoch -1. It keeps no reference to them, and allocates only if dst lacks room.
// On an error it returns dst at its old length.
//
// No records, a timestamp below [NoTimestamp] or a header key that is not UTF-8
// is [ErrInvalid].
func AppendBatch(dst []byte, enc Encoding, records ...Record) ([]byte, error) {
	var h header
	h.producer = Producer{ID: NoProducer, Epoch: -1, Sequence: -1}
	h.leaderEpoch, h.flags = -1, byte(enc.Codec)
	if enc.Producer != nil {
		h.producer = *enc.Producer
	}
	if enc.Transactional {
		h.flags |= flagTransactional
	}
	switch {
	case len(records) == 0:
		return dst, invalidf("no records")
	case enc.Codec > Zstd:
		return dst, unknownCodec(enc.Codec)
	case enc.Transactional && h.producer.ID < 0:
		return dst, errNoProducer
	}

	if enc.Codec == None {
		out, err := h.appendRecords(dst, enc.Now, records)
		if err == nil {
			err = h.seal(out[len(dst):])
		}
		if err != nil {
			return dst, err
		}
		return out, nil
	}
	w := workspaces.Get().(*workspace)
	defer w.release()
	var err error
	if w.plain, err = h.appendRecords(w.plain[:0], enc.Now, records); err != nil {
		return dst, err
	}
	return w.appendCompressed(dst, &h)
}

var errNoProducer = invalidf("transactional without a producer id")

// appendRecords appends room for a header and then the records, and notes their
// count and timestamps in h. It makes one pass unless dst proves too small.
func (h *header) appendRecords(dst []byte, now int64, records []Record) ([]byte, error) {
	buf, at := dst[:cap(dst)], len(dst)+HeaderSize
	h.maxTimestamp = NoTimestamp
	for i := range records {
		r := &records[i]
		var timestamp int64
		if r.Timestamp.IsZero() {
			if now == 0 {
				now = time.Now().UnixMilli()
			}
			timestamp = now
		} else {
			timestamp = r.Timestamp.UnixMilli()
		}
		if timestamp < NoTimestamp {
			return dst, invalidf("record %d has the negative timestamp %d", i, timestamp)
		}
		if i == 0 {
			h.baseTimestamp = timestamp
		}
		h.maxTimestamp = max(h.maxTimestamp, timestamp)

		delta := timestamp - h.baseTimestamp
		if end := putSmall(buf, at, delta, int64(i), r); end > 0 {
			at = end
			continue
		}
		size := leadSize(delta, int64(i)) + fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + 1
		if len(r.Headers) > 0 {
			size += headersSize(r.Headers) - 1
		}
		if int64(varintSize(size))+size > int64(len(buf)-at) {
			bound := EncodedSize(records...)
			if bound > maxBatchSize {
				return dst, sizeError(bound)
			}
			buf = slices.Grow(buf[:min(at, len(buf))], len(dst)+int(bound)-min(at, len(buf)))
			buf = buf[:cap(buf)]
		}
		at = putRecord(buf, at, size, delta, int64(i), r.Key, r.Value)
		if len(r.Headers) == 0 {
			buf[at] = 0
			at++
			continue
		}
		at = putHeaders(buf, at, r.Headers)
		if at < 0 {
			return dst, invalidf("record %d has a header key that is not UTF-8", i)
		}
	}
	h.count, h.lastOffsetDelta = int32(len(records)), int32(len(records)-1)
	return buf[:at], nil
}

// putRecord writes a record as far as its headers, and returns their position.
// The record's size leaves out the varint that holds it.
func putRecord(b []byte, at int, size, timestampDelta, offsetDelta int64, key, value []byte) int {
	at = putVarint(b, at, size)
	b[at] = 0 // attributes
	at = putVarint(b, at+1, timestampDelta)
	at = putVarint(b, at, offsetDelta)
	at = putVarint(b, at, fieldLength(key))
	if len(key) > 0 {
		at += copy(b[at:], key)
	}
	at = putVarint(b, at, fieldLength(value))
	return at + copy(b[at:], value)
}

// putHeaders returns the position after the headers, or -1 for a key that is
// not UTF-8.
func putHeaders(b []byte, at int, headers []Header) int {
	at = putVarint(b, at, int64(len(headers)))
	for i := range headers {
		h := &headers[i]
		if !utf8.ValidString(h.Key) {
			return -1
		}
		at = putVarint(b, at, int64(len(h.Key)))
		at += copy(b[at:], h.Key)
		at = putVarint(b, at, fieldLength(h.Value))
		at += copy(b[at:], h.Value)
	}
	return at
}

// leadSize is the size of a record's attributes and deltas.
func leadSize(timestampDelta, offsetDelta int64) int64 {
	return int64(1 + varintSize(timestampDelta) + varintSize(offsetDelta))
}

func headersSize(headers []Header) int64 {
	size := int64(varintSize(int64(len(headers))))
	for i := range headers {
		size += fieldSize(len(headers[i].Key)) + fieldSize(len(headers[i].Value))
	}
	return size
}

// EncodedSize returns the size of records as an uncompressed batch. It is exact
// unless only some of them have a zero Timestamp, and then it is at most ten
// bytes a record too high.
func EncodedSize(records ...Record) int64 {
	total := int64(HeaderSize)
	for i := range records {
		r := &records[i]
		var delta int64
		if i > 0 {
			delta = widestDelta(records[0].Timestamp, r.Timestamp)
		}
		size := leadSize(delta, int64(i)) + fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + 1
		if len(r.Headers) > 0 {
			size += headersSize(r.Headers) - 1
		}
		total += int64(varintSize(size)) + size
	}
	return total
}

// widestDelta returns t's distance from base or, where that depends on the
// present, a number that takes at least as many bytes.
func widestDelta(base, t time.Time) int64 {
	if base.IsZero() != t.IsZero() {
		return math.MaxInt64
	}
	return t.UnixMilli() - base.UnixMilli()
}
