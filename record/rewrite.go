package record

import (
	"math"
	"slices"
)

// Rewrite says how [Decoder.Rewrite] changes a batch.
type Rewrite struct {
	// Codec compresses the new batch, whatever the old one used.
	Codec Codec
	// DeleteHorizon, in milliseconds, replaces the batch's. Zero keeps what the
	// batch has.
	DeleteHorizon int64
	// Keep is asked once about each record, in order, and must not use the
	// decoder, or the view after it returns. Nil keeps them all.
	Keep func(*View) bool
}

// Rewrite appends to dst a batch of magic 2 with the records of b that r keeps,
// encoded as Kafka's cleaner would. The range of offsets, the producer, the
// leader epoch and the kind of batch and timestamp stay as they were. With no
// record kept the result is a bare header.
//
// It does not check the CRC, and leaves the decoder without a batch. The room in
// dst must not overlap b. On an error it returns dst at its old length.
func (d *Decoder) Rewrite(dst []byte, b Batch, r Rewrite) ([]byte, error) {
	if r.Codec > Zstd {
		return dst, unknownCodec(r.Codec)
	}
	defer d.forget()
	if err := d.Reset(b); err != nil {
		return dst, err
	}
	h := rewrittenHeader(b, r)
	w := workspaces.Get().(*workspace)
	defer w.release()
	var err error
	if w.plain, err = d.appendKept(w.plain[:0], b, &h, r.Keep); err != nil {
		return dst, err
	}
	if h.count == 0 {
		h.flags &^= codecMask | flagDeleteHorizon
		h.baseTimestamp = NoTimestamp
	}
	if h.count == 0 || b.IsLogAppendTime() {
		h.maxTimestamp = b.MaxTimestamp()
	}
	if h.flags&codecMask != 0 {
		return w.appendCompressed(dst, &h)
	}
	if err := h.seal(w.plain); err != nil {
		return dst, err
	}
	return append(dst, w.plain...), nil
}

// rewrittenHeader returns what the new header takes from b and r alone.
func rewrittenHeader(b Batch, r Rewrite) header {
	h := header{
		baseOffset:      b.BaseOffset(),
		maxTimestamp:    NoTimestamp,
		producer:        Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence()},
		leaderEpoch:     b.LeaderEpoch(),
		lastOffsetDelta: int32(b.LastOffset() - b.BaseOffset()),
		flags:           b.flags()&(flagLogAppendTime|flagTransactional|flagControl) | byte(r.Codec),
	}
	horizon, ok := b.DeleteHorizon()
	if r.DeleteHorizon != 0 {
		horizon, ok = r.DeleteHorizon, true
	}
	if ok {
		h.baseTimestamp = horizon
		h.flags |= flagDeleteHorizon
	}
	return h
}

// appendKept appends room for a header and then the kept records, and notes
// their count and timestamps in h.
func (d *Decoder) appendKept(dst []byte, b Batch, h *header, keep func(*View) bool) ([]byte, error) {
	dst = slices.Grow(dst, HeaderSize)[:len(dst)+HeaderSize]
	for v, first := d.Next(), true; v != nil; v, first = d.Next(), false {
		if b.isLegacy() {
			if err := h.coverLegacy(v.Offset, b.LastOffset(), first); err != nil {
				return dst, err
			}
		}
		if keep != nil && !keep(v) {
			continue
		}
		if h.count == 0 && h.flags&flagDeleteHorizon == 0 {
			h.baseTimestamp = v.Timestamp
		}
		h.count++
		h.maxTimestamp = max(h.maxTimestamp, v.Timestamp)
		dst = v.appendTo(dst, h)
	}
	return dst, d.err
}

// coverLegacy widens h's range to a legacy record's offset and its wrapper's.
// Only the first record tells where that range begins.
func (h *header) coverLegacy(offset, wrapperOffset int64, first bool) error {
	if first {
		h.baseOffset = offset
	}
	span := max(offset, wrapperOffset) - h.baseOffset
	if offset < h.baseOffset || uint64(span) > math.MaxInt32 {
		return invalidf("offset %d does not fit a batch from %d to %d", offset, h.baseOffset, wrapperOffset)
	}
	h.lastOffsetDelta = max(h.lastOffsetDelta, int32(span))
	return nil
}

// appendTo encodes v as a record of the batch that h describes.
func (v *View) appendTo(dst []byte, h *header) []byte {
	headers := v.headers
	if headers == nil {
		headers = []byte{0}
	}
	timestampDelta, offsetDelta := v.Timestamp-h.baseTimestamp, v.Offset-h.baseOffset
	size := leadSize(timestampDelta, offsetDelta) + fieldSize(len(v.Key)) + fieldSize(len(v.Value)) + int64(len(headers))
	dst = slices.Grow(dst, varintSize(size)+int(size))
	end := putRecord(dst[:cap(dst)], len(dst), size, timestampDelta, offsetDelta, v.Key, v.Value)
	return append(dst[:end], headers...)
}
