package codec

import (
	"errors"
	"math/bits"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// zstdWindow is what the reference encoder uses at its default level.
	zstdWindow = 2 << 20
	// zstdMaxWindow costs no memory, because the output itself is the window.
	zstdMaxWindow = 1 << 41
)

var zstdEncoders, zstdDecoders sync.Pool

// AppendZstd appends src as one frame.
func AppendZstd(dst, src []byte) ([]byte, error) {
	e, ok := zstdEncoders.Get().(*zstd.Encoder)
	if !ok {
		var err error
		// The batch's own CRC makes a content checksum redundant.
		e, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(zstdWindow))
		if err != nil {
			return dst, err
		}
	}
	dst = e.EncodeAll(src, dst)
	zstdEncoders.Put(e)
	return dst, nil
}

// DecodeZstd decodes any number of frames.
func DecodeZstd(buf, src []byte, limit int) ([]byte, error) {
	d, ok := zstdDecoders.Get().(*zstd.Decoder)
	var err error
	if !ok {
		d, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(zstdMaxWindow), zstd.WithDecoderMaxMemory(zstdMaxWindow))
		if err != nil {
			return nil, err
		}
	}
	out := newOutput(buf, limit)
	out.reserveGuess(src)
	for len(src) > 0 && err == nil {
		var f zstdFrame
		src, err = f.cut(src)
		if err == nil && !f.Skippable {
			err = f.decode(d, &out)
		}
	}
	zstdDecoders.Put(d)
	return out.finish(err)
}

type zstdFrame struct {
	zstd.Header
	data []byte
}

// cut takes the first frame from src by walking its block headers.
func (f *zstdFrame) cut(src []byte) (rest []byte, err error) {
	if err := f.Decode(src); err != nil {
		return nil, err
	}
	if f.DictionaryID != 0 {
		return nil, errors.New("dictionaries are not allowed")
	}
	end := int64(f.HeaderSize) + int64(f.SkippableSize)
	for last := f.Skippable; !last; {
		if end+3 > int64(len(src)) {
			return nil, errTruncated
		}
		header := int64(src[end]) | int64(src[end+1])<<8 | int64(src[end+2])<<16
		size := header >> 3
		if repeatsOneByte := header>>1&3 == 1; repeatsOneByte {
			size = 1
		}
		end, last = end+3+size, header&1 != 0
	}
	if f.HasCheckSum {
		end += 4
	}
	if end > int64(len(src)) {
		return nil, errTruncated
	}
	f.data = src[:end]
	return src[end:], nil
}

// decode starts over in a larger buffer whenever the frame fills the one it has.
func (f *zstdFrame) decode(d *zstd.Decoder, out *output) error {
	data := f.data
	if f.HasFCS {
		if f.FrameContentSize > uint64(out.limit-len(out.buf)) {
			return ErrLimit
		}
		if f.FrameContentSize > uint64(len(out.room())) {
			data = f.withoutSize()
		}
	}
	for {
		room := out.room()
		decoded, err := d.DecodeAll(data, room[:0])
		switch {
		case errors.Is(err, zstd.ErrDecoderSizeExceeded) && (!f.HasFCS || uint64(len(room)) < f.FrameContentSize):
			if cap(out.buf) >= out.limit {
				return ErrLimit
			}
			out.reserve(len(room) + 1)
		case err != nil:
			return err
		case f.HasFCS && uint64(len(decoded)) != f.FrameContentSize, len(decoded) > len(room):
			return zstd.ErrFrameSizeMismatch
		default:
			if len(decoded) > 0 && &decoded[0] != &room[0] {
				copy(room, decoded) // the library moved to a buffer of its own
			}
			return out.advance(len(decoded))
		}
	}
}

// withoutSize copies the frame under a header that declares no content size.
// The library would ask for that much room before it decoded a single block.
func (f *zstdFrame) withoutSize() []byte {
	const checksumFlag, minWindowLog = 0x04, 10
	window := f.data[5]
	if f.SingleSegment {
		window = byte(max(bits.Len64(f.FrameContentSize)-minWindowLog, 0)) << 3
	}
	return slices.Concat(f.data[:4], []byte{f.data[4] & checksumFlag, window}, f.data[f.HeaderSize:])
}
