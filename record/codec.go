package record

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/strake/strake/internal/codec"
)

// A Codec is a way to compress a batch's records.
type Codec uint8

// The codecs, numbered as in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

// String returns Kafka's name for the codec.
func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec(%d)", uint8(c))
	}
	return codecNames[c]
}

// ParseCodec returns the codec with the given name, in any case.
func ParseCodec(name string) (Codec, error) {
	for c, known := range codecNames {
		if strings.EqualFold(name, known) {
			return Codec(c), nil
		}
	}
	return None, fmt.Errorf("unknown codec %q: want one of %s", name, strings.Join(codecNames[:], ", "))
}

func unknownCodec(c Codec) error { return invalidf("unknown codec %d", uint8(c)) }

func (c Codec) compress(dst, src []byte) ([]byte, error) {
	switch c {
	case Gzip:
		return codec.AppendGzip(dst, src)
	case Snappy:
		return codec.AppendSnappy(dst, src), nil
	case LZ4:
		return codec.AppendLZ4(dst, src)
	case Zstd:
		return codec.AppendZstd(dst, src)
	}
	return dst, unknownCodec(c)
}

// decompress overwrites buf, or a larger replacement, with what src holds.
func (c Codec) decompress(buf, src []byte, magic int8, limit int) (out []byte, err error) {
	switch {
	case c == Gzip:
		out, err = codec.DecodeGzip(buf, src, limit)
	case c == Snappy:
		out, err = codec.DecodeSnappy(buf, src, limit)
	case c == LZ4 && magic == 0:
		out, err = codec.DecodeLegacyLZ4(buf, src, limit)
	case c == LZ4:
		out, err = codec.DecodeLZ4(buf, src, limit)
	case c == Zstd && magic == currentMagic:
		out, err = codec.DecodeZstd(buf, src, limit)
	default:
		return nil, invalidf("magic %d has no codec %d", magic, uint8(c))
	}
	switch {
	case err == nil:
		return out, nil
	case errors.Is(err, codec.ErrLimit):
		return nil, fmt.Errorf("%w: %v records exceed MaxDecompressedBytes (%d)", ErrTooLarge, c, limit)
	}
	// The cause is not wrapped, lest its io.ErrUnexpectedEOF pass for a short file.
	return nil, invalidf("%v: %v", c, err)
}

// maxKeptBuffer is the largest buffer that is kept for the next batch.
const maxKeptBuffer = 8 << 20

// workspace holds a batch before and after its compression.
type workspace struct{ plain, packed []byte }

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// appendCompressed appends the batch in w.plain, whose header is still to be
// written, with its records compressed.
func (w *workspace) appendCompressed(dst []byte, h *header) ([]byte, error) {
	var err error
	w.packed = append(w.packed[:0], w.plain[:HeaderSize]...)
	if w.packed, err = Codec(h.flags&codecMask).compress(w.packed, w.plain[HeaderSize:]); err != nil {
		return dst, err
	}
	if err := h.seal(w.packed); err != nil {
		return dst, err
	}
	return append(dst, w.packed...), nil
}

func (w *workspace) release() {
	if max(cap(w.plain), cap(w.packed)) <= maxKeptBuffer {
		workspaces.Put(w)
	}
}
