package codec

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const testLimit = 1 << 20

type decodeFunc func(buf, src []byte, limit int) ([]byte, error)

type format struct {
	name   string
	encode func(dst, src []byte) ([]byte, error)
	decode decodeFunc
}

var formats = []format{
	{"gzip", AppendGzip, DecodeGzip},
	{"snappy", func(dst, src []byte) ([]byte, error) { return AppendSnappy(dst, src), nil }, DecodeSnappy},
	{"lz4", AppendLZ4, DecodeLZ4},
	{"zstd", AppendZstd, DecodeZstd},
}

func eachFormat(t *testing.T, test func(*testing.T, format)) {
	for _, f := range formats {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

func (f format) stream(tb testing.TB, plain []byte) []byte {
	stream, err := f.encode(nil, plain)
	require.NoError(tb, err)
	return stream
}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// text returns n bytes that compress about as well as a log's.
func text(n int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var b []byte
	for len(b) < n {
		b = fmt.Appendf(b, `{"user":%d,"action":"view","page":%d}`, random.IntN(1e6), random.IntN(100))
	}
	return b[:n]
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func requireDecodes(t *testing.T, decode decodeFunc, stream, want []byte) {
	t.Helper()
	got, err := decode(nil, stream, testLimit)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "the %d bytes decoded differ from the %d wanted", len(got), len(want))
}

func requireMalformed(t *testing.T, decode decodeFunc, stream []byte) {
	t.Helper()
	_, err := decode(nil, stream, testLimit)
	require.Error(t, err, "%x", stream)
	require.NotErrorIs(t, err, ErrLimit, "%x", stream)
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestRoundTripAcrossBlockBoundaries(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		for _, n := range []int{0, 1, 32 << 10, 32<<10 + 1, 64 << 10, 64<<10 + 1, 300_000} {
			for _, plain := range [][]byte{text(n), noise(n), make([]byte, n)} {
				stream, err := f.encode([]byte("kept"), plain)
				require.NoError(t, err)
				require.Equal(t, "kept", string(stream[:4]))
				requireDecodes(t, f.decode, stream[4:], plain)
			}
		}
	})
}

func TestLimitIsExactWhateverTheBuffer(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		for _, n := range []int{2, 100, 200_000} {
			plain := text(n)
			stream := f.stream(t, plain)
			for _, room := range []int{0, n - 1, n, n + 1, 4 * n} {
				got, err := f.decode(make([]byte, room), stream, n)
				require.NoError(t, err, "%d bytes into %d", n, room)
				require.True(t, bytes.Equal(plain, got), "%d bytes into %d", n, room)
				_, err = f.decode(make([]byte, room), stream, n-1)
				require.ErrorIs(t, err, ErrLimit, "%d bytes into %d", n, room)
			}
		}
	})
}

func TestDecodeReusesTheBufferItReturned(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		stream := f.stream(t, text(100_000))
		first, err := f.decode(nil, stream, 256<<20)
		require.NoError(t, err)
		second, err := f.decode(first, stream, 256<<20)
		require.NoError(t, err)
		require.Same(t, &first[0], &second[0])
	})
}

func TestCutStreamIsMalformed(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		stream := f.stream(t, text(300))
		for n := 1; n < len(stream); n++ {
			if string(stream[:n]) != xerialHeader { // which alone is an empty stream
				requireMalformed(t, f.decode, stream[:n])
			}
		}
	})
}

func TestConcatenatedStreamsDecodeAsOne(t *testing.T) {
	eachFormat(t, func(t *testing.T, f format) {
		plain := text(90_000)
		stream := append(f.stream(t, plain[:100]), f.stream(t, plain[100:])...)
		if f.name == "lz4" {
			requireMalformed(t, f.decode, stream) // Kafka reads only the first frame
			return
		}
		requireDecodes(t, f.decode, stream, plain)
	})
}

// fuzzDecode checks that a stream which decodes does so alike into any buffer,
// obeys the limit to the byte and is left unchanged.
func fuzzDecode(f *testing.F, decode decodeFunc, seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		original := bytes.Clone(stream)
		plain, err := decode(nil, stream, testLimit)
		require.Equal(t, original, stream)
		if err != nil || len(plain) == 0 {
			return
		}
		again, err := decode(bytes.Repeat([]byte{0xa5}, len(plain)), stream, len(plain))
		require.NoError(t, err)
		require.True(t, bytes.Equal(plain, again))
		_, err = decode(nil, stream, len(plain)-1)
		require.ErrorIs(t, err, ErrLimit)
	})
}

func BenchmarkEncode(b *testing.B) {
	plain := text(16 << 10)
	for _, f := range formats {
		b.Run(f.name, func(b *testing.B) {
			b.SetBytes(int64(len(plain)))
			b.ReportAllocs()
			buf := f.stream(b, plain)
			for b.Loop() {
				buf, _ = f.encode(buf[:0], plain)
			}
		})
	}
}

func BenchmarkDecode(b *testing.B) {
	plain := text(16 << 10)
	for _, f := range formats {
		b.Run(f.name, func(b *testing.B) {
			b.SetBytes(int64(len(plain)))
			b.ReportAllocs()
			stream := f.stream(b, plain)
			var buf []byte
			for b.Loop() {
				buf, _ = f.decode(buf, stream, testLimit)
			}
			require.Equal(b, plain, buf)
		})
	}
}
