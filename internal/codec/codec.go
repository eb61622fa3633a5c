// Package codec compresses and decompresses whole buffers in the stream
// formats that Kafka uses inside a batch.
//
// Every function is safe for concurrent use, works on the calling goroutine
// alone and keeps no reference to its input. Input may be a mapping whose
// faults panic, so pooled state goes back only on a normal return, never by
// defer: state that a panic passed through is left to the collector.
//
// The Append functions add a compressed stream to dst. The Decode functions
// overwrite buf, or a larger replacement, with at most limit bytes.
package codec

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"weak"
)

// ErrLimit reports a stream that holds more than the caller's limit. Any other
// error means that the stream is malformed.
var ErrLimit = errors.New("decompression limit exceeded")

var errTruncated = errors.New("stream is cut short")

const (
	// maxStep is the most that a decoder writes between checks of the limit:
	// the largest lz4 block.
	maxStep = 4 << 20
	// hugeBuffer is the size from which a refused buffer is worth reusing.
	hugeBuffer = 16 << 20
)

// refused points to the buffer of the last huge stream that failed. Without it
// a run of oversized streams piles up garbage faster than the collector frees
// it. Being weak, it keeps no memory alive.
var refused atomic.Pointer[weak.Pointer[[]byte]]

// output is a decoder's destination. It grows with what has been decoded, not
// with what a stream declares.
type output struct {
	buf   []byte
	limit int
}

func newOutput(buf []byte, limit int) output {
	return output{buf: buf[:0], limit: min(limit, math.MaxInt32-maxStep)}
}

// room returns the unused part of the buffer.
func (o *output) room() []byte { return o.buf[len(o.buf):cap(o.buf)] }

// reserve makes room for n more bytes. The buffer quadruples, and goes straight
// to its final size when near the limit, so that the outgrown buffers add up to
// at most a sixth of the limit.
func (o *output) reserve(n int) {
	if n <= len(o.room()) {
		return
	}
	size := len(o.buf) + n
	if next := max(4*int64(cap(o.buf)), int64(size)); next <= int64(o.limit/8) {
		size = int(next)
	} else {
		size = max(size, o.limit+min(o.limit, maxStep)+1)
	}
	o.buf = append(allocate(size), o.buf...)
}

// reserveGuess makes room for what src is likely to hold.
func (o *output) reserveGuess(src []byte) {
	o.reserve(min(4*min(len(src), maxStep/4), o.limit) + 1)
}

// advance accepts n bytes written to the room.
func (o *output) advance(n int) error {
	o.buf = o.buf[:len(o.buf)+n]
	if len(o.buf) > o.limit {
		return ErrLimit
	}
	return nil
}

// finish returns the decoded bytes, or err. The caller's own buffer is given up
// on an error.
func (o *output) finish(err error) ([]byte, error) {
	if err == nil {
		return o.buf, nil
	}
	if cap(o.buf) > hugeBuffer {
		refused.Store(new(weak.Make(new(o.buf[:0]))))
	}
	return nil, err
}

func allocate(size int) []byte {
	if size > hugeBuffer {
		if last := refused.Swap(nil); last != nil {
			if buf := last.Value(); buf != nil && cap(*buf) >= size {
				return *buf
			}
		}
	}
	return make([]byte, 0, size)
}

// spare returns dst with room for n more bytes, and that room.
func spare(dst []byte, n int) (grown, room []byte) {
	dst = slices.Grow(dst, n)
	return dst, dst[len(dst) : len(dst)+n]
}
