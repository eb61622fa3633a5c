package codec

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

const (
	zstdMagic = "28b52ffd"
	// zstdABC is "abc" as a frame's last block, not compressed.
	zstdABC = "190000 616263"
)

// streamedZstd returns a frame that, like those of Java's clients, does not
// declare its size.
func streamedZstd(tb testing.TB, plain []byte) []byte {
	var stream bytes.Buffer
	w, err := zstd.NewWriter(&stream, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	require.NoError(tb, err)
	require.NoError(tb, w.Flush())
	for _, half := range [][]byte{plain[:len(plain)/2], plain[len(plain)/2:]} {
		_, err = w.Write(half)
		require.NoError(tb, err)
		require.NoError(tb, w.Flush())
	}
	require.NoError(tb, w.Close())
	return stream.Bytes()
}

func TestZstdReadsEveryKindOfFrame(t *testing.T) {
	for name, stream := range map[string]string{
		"single segment":    zstdMagic + "20 03" + zstdABC,
		"no size":           zstdMagic + "00 00" + zstdABC,
		"window of 2 GiB":   zstdMagic + "00 a8" + zstdABC,
		"after a skippable": "502a4d18 02000000 ffff" + zstdMagic + "20 03" + zstdABC,
	} {
		t.Run(name, func(t *testing.T) { requireDecodes(t, DecodeZstd, unhex(stream), []byte("abc")) })
	}
}

func TestZstdGrowsItsBufferForAFrameWithoutASize(t *testing.T) {
	for _, plain := range [][]byte{text(testLimit), bytes.Repeat(text(1000), 1000), make([]byte, testLimit)} {
		stream := streamedZstd(t, plain)
		requireDecodes(t, DecodeZstd, stream, plain)
		_, err := DecodeZstd(nil, stream, len(plain)-1)
		require.ErrorIs(t, err, ErrLimit)
	}
}

func TestZstdRefusesMalformedFrames(t *testing.T) {
	for name, stream := range map[string]string{
		"shorter than declared": zstdMagic + "20 04" + zstdABC,
		"longer than declared":  zstdMagic + "20 02" + zstdABC,
		"dictionary":            zstdMagic + "21 07 03" + zstdABC,
		"wrong checksum":        zstdMagic + "24 03" + zstdABC + "00000000",
		"reserved block type":   zstdMagic + "20 03 1f0000 616263",
		"skippable of 2 GB":     "502a4d18 00943577 ffff",
		"bytes after the frame": zstdMagic + "20 03" + zstdABC + "00",
	} {
		t.Run(name, func(t *testing.T) { requireMalformed(t, DecodeZstd, unhex(stream)) })
	}
}

func TestDeclaredSizeAloneAllocatesNothing(t *testing.T) {
	const limit = 256 << 20
	for name, c := range map[string]struct {
		decode decodeFunc
		stream []byte
	}{
		"zstd":   {DecodeZstd, unhex(zstdMagic + "a0 0000000f" + zstdABC)},
		"snappy": {DecodeSnappy, unhex("80808078 08616263")},
	} {
		var err error
		allocated := allocatedBy(func() { _, err = c.decode(nil, c.stream, limit) })
		require.Error(t, err, name)
		require.Less(t, allocated, uint64(limit/32), name)
	}
}

func FuzzZstd(f *testing.F) {
	sized, err := AppendZstd(nil, bytes.Repeat(text(100), 30))
	require.NoError(f, err)
	fuzzDecode(f, DecodeZstd, sized, streamedZstd(f, text(400)), unhex(zstdMagic+"00 00 030400 61"))
}
