package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/pierrec/lz4/v4"
)

// The frame is handled here and only its blocks by the library, whose stream
// reader copies every byte twice and cannot read magic 0's header.
const (
	lz4Magic = "\x04\x22\x4d\x18"
	// lz4Header announces independent 64 KiB blocks and nothing optional.
	lz4Header    = lz4Magic + "\x60\x40\x82"
	lz4BlockSize = 64 << 10
	// lz4Stored marks, in a block's size, a block that is not compressed.
	lz4Stored = 1 << 31
	// lz4MaxRatio bounds a block's expansion: a byte adds at most 255 to a match.
	lz4MaxRatio = 255
)

// Bits of the frame's flag byte.
const (
	lz4Dictionary      = 0x01
	lz4Reserved        = 0x02
	lz4ContentChecksum = 0x04
	lz4ContentSize     = 0x08
	lz4BlockChecksum   = 0x10
	lz4Independent     = 0x20
	lz4Version1        = 0x40
	lz4VersionMask     = 0xc0
)

var lz4Encoders = sync.Pool{New: func() any { return new(lz4.Compressor) }}

// AppendLZ4 appends src as one frame of independent 64 KiB blocks.
func AppendLZ4(dst, src []byte) ([]byte, error) {
	e := lz4Encoders.Get().(*lz4.Compressor)
	dst = append(dst, lz4Header...)
	for len(src) > 0 {
		block := src[:min(len(src), lz4BlockSize)]
		src = src[len(block):]
		var room []byte
		dst, room = spare(dst, 4+lz4.CompressBlockBound(len(block)))
		n, err := e.CompressBlock(block, room[4:])
		if err != nil {
			return dst, err
		}
		size := uint32(n)
		if n == 0 || n >= len(block) {
			n = copy(room[4:], block)
			size = uint32(n) | lz4Stored
		}
		binary.LittleEndian.PutUint32(room, size)
		dst = dst[:len(dst)+4+n]
	}
	lz4Encoders.Put(e)
	return append(dst, 0, 0, 0, 0), nil
}

// DecodeLZ4 decodes one frame. Like Kafka it refuses dependent blocks and
// dictionaries, and ignores the content's declared size and checksum.
func DecodeLZ4(buf, src []byte, limit int) ([]byte, error) {
	out := newOutput(buf, limit)
	return out.finish(decodeLZ4(&out, src, true))
}

// DecodeLegacyLZ4 is DecodeLZ4 without the check of the header's checksum,
// which the writers of magic 0 computed over the wrong bytes.
func DecodeLegacyLZ4(buf, src []byte, limit int) ([]byte, error) {
	out := newOutput(buf, limit)
	return out.finish(decodeLZ4(&out, src, false))
}

type lz4Frame struct {
	flags    byte
	maxBlock int
	rest     []byte
}

func decodeLZ4(out *output, src []byte, checkHeader bool) error {
	f, err := openLZ4Frame(src, checkHeader)
	if err != nil {
		return err
	}
	for {
		word, ok := f.take(4)
		if !ok {
			return errTruncated
		}
		size := binary.LittleEndian.Uint32(word)
		if size&^lz4Stored == 0 {
			return f.close()
		}
		if err := f.decodeBlock(out, int(size&^lz4Stored), size&lz4Stored != 0); err != nil {
			return err
		}
	}
}

func openLZ4Frame(src []byte, checkHeader bool) (lz4Frame, error) {
	if len(src) < len(lz4Header) || string(src[:4]) != lz4Magic {
		return lz4Frame{}, errors.New("no frame header")
	}
	flags, sizes := src[4], src[5]
	end := 6
	if flags&lz4ContentSize != 0 {
		end += 8
	}
	switch {
	case flags&(lz4VersionMask|lz4Reserved) != lz4Version1, sizes&0xcf != 0x40:
		return lz4Frame{}, fmt.Errorf("unknown frame descriptor %02x %02x", flags, sizes)
	case flags&(lz4Independent|lz4Dictionary) != lz4Independent:
		return lz4Frame{}, errors.New("dependent blocks and dictionaries are not allowed")
	case len(src) <= end:
		return lz4Frame{}, errTruncated
	case checkHeader && src[end] != byte(xxh32(src[4:end])>>8):
		return lz4Frame{}, errors.New("wrong header checksum")
	}
	return lz4Frame{flags: flags, maxBlock: 1 << (8 + 2*(sizes>>4)), rest: src[end+1:]}, nil
}

func (f *lz4Frame) take(n int) (taken []byte, ok bool) {
	if n > len(f.rest) {
		return nil, false
	}
	taken, f.rest = f.rest[:n], f.rest[n:]
	return taken, true
}

func (f *lz4Frame) decodeBlock(out *output, size int, stored bool) error {
	if size > f.maxBlock {
		return fmt.Errorf("block of %d bytes exceeds the frame's maximum of %d", size, f.maxBlock)
	}
	block, ok := f.take(size)
	if !ok {
		return errTruncated
	}
	if f.flags&lz4BlockChecksum != 0 {
		if sum, ok := f.take(4); !ok || binary.LittleEndian.Uint32(sum) != xxh32(block) {
			return errors.New("wrong block checksum")
		}
	}
	if stored {
		out.reserve(size)
		return out.advance(copy(out.room(), block))
	}
	most := min(f.maxBlock, size*lz4MaxRatio)
	out.reserve(most)
	n, err := lz4.UncompressBlock(block, out.room()[:most])
	if err != nil {
		return err
	}
	return out.advance(n)
}

// close checks what follows the end mark.
func (f *lz4Frame) close() error {
	if f.flags&lz4ContentChecksum != 0 {
		if _, ok := f.take(4); !ok {
			return errTruncated
		}
	}
	if len(f.rest) > 0 {
		return fmt.Errorf("%d bytes follow the frame", len(f.rest))
	}
	return nil
}
