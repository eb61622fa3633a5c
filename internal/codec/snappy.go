package codec

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

const (
	xerialMagic = "\x82SNAPPY\x00"
	// xerialHeader adds the format's version and its oldest compatible version.
	xerialHeader    = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialBlockSize = 32 << 10
	// snappyMaxRatio bounds a block's expansion: 3 bytes copy at most 64.
	snappyMaxRatio = 22
)

// AppendSnappy appends src in the xerial framing that Kafka writes.
func AppendSnappy(dst, src []byte) []byte {
	dst = append(dst, xerialHeader...)
	for len(src) > 0 {
		block := src[:min(len(src), xerialBlockSize)]
		src = src[len(block):]
		var room []byte
		dst, room = spare(dst, 4+s2.MaxEncodedLen(len(block)))
		n := len(s2.EncodeSnappy(room[4:], block))
		binary.BigEndian.PutUint32(room, uint32(n))
		dst = dst[:len(dst)+4+n]
	}
	return dst
}

// DecodeSnappy decodes xerial framing or, lacking its header, one raw block.
func DecodeSnappy(buf, src []byte, limit int) ([]byte, error) {
	out := newOutput(buf, limit)
	if bytes.HasPrefix(src, []byte(xerialMagic)) {
		return out.finish(decodeXerial(&out, src))
	}
	return out.finish(decodeSnappyBlock(&out, src))
}

func decodeXerial(out *output, src []byte) error {
	for len(src) > 0 {
		// Streams may be concatenated. As a block size the magic would be negative.
		if bytes.HasPrefix(src, []byte(xerialMagic)) && len(src) >= len(xerialHeader) {
			src = src[len(xerialHeader):]
			continue
		}
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return errTruncated
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		if err := decodeSnappyBlock(out, src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func decodeSnappyBlock(out *output, block []byte) error {
	size, n := binary.Uvarint(block)
	switch {
	case n <= 0:
		return errors.New("block has no length")
	case size > uint64(out.limit-len(out.buf)):
		return ErrLimit
	case size > snappyMaxRatio*uint64(len(block)):
		return errors.New("block declares more bytes than it can hold")
	}
	out.reserve(int(size))
	// The faster Decode also accepts S2, which Kafka's clients cannot read.
	if _, err := snappy.DecodeStrict(out.room()[:size], block); err != nil {
		return err
	}
	return out.advance(int(size))
}
