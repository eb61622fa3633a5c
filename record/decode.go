package record

import (
	"bytes"
	"iter"
	"math"
	"time"
)

// DefaultMaxDecompressedBytes is the limit of a [Decoder] that sets none.
const DefaultMaxDecompressedBytes = 256 << 20

// A View is a record whose bytes still lie in its batch or, if that is
// compressed, in the decoder. See [Decoder.Retain] for how long they last. They
// must not be changed, but appending to them is safe.
type View struct {
	Offset int64
	// Timestamp is in milliseconds, or [NoTimestamp]. It is the time of the
	// append if the batch says so.
	Timestamp  int64
	Key, Value []byte

	// headers is their count and the headers as stored, or nil for none.
	headers []byte
}

// Headers yields the key and value of each header, without copying them. They
// last as long as the view's Key and Value.
func (v *View) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		raw := v.headers
		count, at := varint(raw, 0, varint32Bits)
		for ; count > 0; count-- {
			key, value, next := readHeader(raw, at)
			if next < 0 || !yield(key, value) {
				return
			}
			at = next
		}
	}
}

// Record returns the view as a Record, whose key, value and header values alias
// the view's bytes. It allocates only for headers.
func (v *View) Record() Record {
	r := Record{Offset: v.Offset, Timestamp: time.UnixMilli(v.Timestamp), Key: v.Key, Value: v.Value}
	if v.headers != nil {
		count, _ := varint(v.headers, 0, varint32Bits)
		r.Headers = make([]Header, 0, min(max(count, 0), int64(len(v.headers))))
		for key, value := range v.Headers() {
			r.Headers = append(r.Headers, Header{Key: string(key), Value: value})
		}
	}
	return r
}

// readHeader reads the header at b[at:], and fails as varint does.
func readHeader(b []byte, at int) (key, value []byte, next int) {
	n, at := varint(b, at, varint32Bits)
	key, at = field(b, at, n)
	if key == nil {
		return nil, nil, -1
	}
	n, at = varint(b, at, varint32Bits)
	value, at = field(b, at, n)
	return key, value, at
}

// validHeaders reports whether raw is exactly a count and that many headers.
func validHeaders(raw []byte) bool {
	count, at := varint(raw, 0, varint32Bits)
	for ; count > 0 && at >= 0; count-- {
		_, _, at = readHeader(raw, at)
	}
	return count == 0 && at == len(raw)
}

// A Decoder reads the records of one batch after another. The zero value is
// ready, and reusing one saves its buffer. It serves one goroutine at a time and
// must not be copied once used.
type Decoder struct {
	// MaxDecompressedBytes limits the records of one batch, and is enforced while
	// they are decompressed. Zero means [DefaultMaxDecompressedBytes].
	MaxDecompressedBytes int64
	// Retain gives each compressed batch fresh memory, so that the bytes of every
	// view last as long as those of its batch. Without it they also end when the
	// decoder moves to another batch.
	Retain bool

	view    View
	records []byte // all of the batch's, decompressed
	at      int    // position of the next one in records
	left    int32  // how many Next may still parse as magic 2
	count   int32

	// Both formats store offsets relative to baseOffset. A record's timestamp is
	// baseTimestamp plus its stored one masked by ownTime, which is all ones, or
	// zero under LogAppendTime.
	baseOffset, baseTimestamp, ownTime int64

	legacy  bool
	err     error
	scratch []byte
}

// Reset moves to the start of b, which must be exactly one batch, and
// decompresses it. It does not check the CRC.
func (d *Decoder) Reset(b Batch) error { return d.reset(b, d.Retain) }

func (d *Decoder) reset(b Batch, retain bool) error {
	d.at, d.left, d.legacy, d.err = 0, 0, false, nil
	if !b.isWhole() {
		return d.fail(b.framingError())
	}
	if b.isLegacy() {
		return d.resetLegacy(b, retain)
	}
	_ = b[HeaderSize-1]
	count, flags := b.Count(), b[flagsAt]
	if count < 0 {
		return d.fail(invalidf("negative record count %d", count))
	}
	d.records = b[HeaderSize:]
	if flags&codecMask != 0 && len(d.records) > 0 {
		if err := d.decompress(b, d.records, retain); err != nil {
			return err
		}
	}
	d.left, d.count = count, count
	d.baseOffset, d.baseTimestamp, d.ownTime = b.BaseOffset(), b.BaseTimestamp(), -1
	if flags&flagLogAppendTime != 0 {
		d.baseTimestamp, d.ownTime = b.MaxTimestamp(), 0
	}
	return nil
}

// decompress sets d.records to what src, a part of b, holds.
func (d *Decoder) decompress(b Batch, src []byte, retain bool) error {
	limit := int(min(d.MaxDecompressedBytes, math.MaxInt))
	if limit <= 0 {
		limit = DefaultMaxDecompressedBytes
	}
	d.records, d.view = nil, View{} // they may pin the last batch's huge buffer
	out, err := b.Codec().decompress(d.scratch, src, b.Magic(), limit)
	if err != nil {
		return d.fail(err)
	}
	kept := cap(out) <= maxKeptBuffer
	if kept {
		d.scratch = out
	}
	if retain && (kept || len(out) < cap(out)/2) {
		out = bytes.Clone(out)
	}
	d.records = out
	return nil
}

// fail ends the batch with err.
func (d *Decoder) fail(err error) error {
	d.records, d.at, d.left, d.err = nil, 0, 0, err
	return err
}

// nextAny is [Decoder.Next] for a record of any shape, short of the batch's end.
func (d *Decoder) nextAny() *View {
	if d.left == 0 {
		return d.nextUncounted()
	}
	b := d.records
	size, at := varint(b, d.at, varint32Bits)
	if uint64(size) > uint64(len(b)-at) {
		return d.malformed()
	}
	b = b[:at+int(size)]

	v := &d.view
	timestampDelta, at := varint(b, at+1, varint64Bits) // past the unused attributes
	offsetDelta, at := varint(b, at, varint32Bits)
	v.Timestamp = d.baseTimestamp + timestampDelta&d.ownTime
	v.Offset = d.baseOffset + offsetDelta
	n, at := varint(b, at, varint32Bits)
	v.Key, at = field(b, at, n)
	n, at = varint(b, at, varint32Bits)
	v.Value, at = field(b, at, n)
	if uint(at) >= uint(len(b)) {
		return d.malformed()
	}
	d.at = len(b)
	v.headers = b[at:]
	if at == len(b)-1 && b[at] == 0 {
		v.headers = nil
	} else if !validHeaders(v.headers) {
		return d.malformed()
	}
	d.left--
	return v
}

// nextUncounted handles bytes that no count announces: legacy messages, or else
// a mistake.
func (d *Decoder) nextUncounted() *View {
	if d.legacy {
		return d.nextLegacy()
	}
	_ = d.fail(invalidf("%d bytes follow the last of %d records", len(d.records)-d.at, d.count))
	return nil
}

func (d *Decoder) malformed() *View {
	_ = d.fail(invalidf("record %d of %d is missing or malformed", d.count-d.left+1, d.count))
	return nil
}

// Err returns the error that ended the batch early, if any. Fewer records than
// the header counts are an error, and so are bytes after the last.
func (d *Decoder) Err() error { return d.err }

// forget drops every reference to the batch.
func (d *Decoder) forget() { d.records, d.at, d.left, d.view = nil, 0, 0, View{} }
