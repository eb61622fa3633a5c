package codec

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"
)

// lz4ABC is "abc" as a stored block, and the end mark.
const lz4ABC = "03000080 616263 00000000"

// lz4WithDescriptor returns a frame whose header has the right checksum.
func lz4WithDescriptor(descriptor, rest string) []byte {
	d := unhex(descriptor)
	return slices.Concat([]byte(lz4Magic), d, []byte{byte(xxh32(d) >> 8)}, unhex(rest))
}

func libraryLZ4(tb testing.TB, plain []byte, options ...lz4.Option) []byte {
	var stream bytes.Buffer
	w := lz4.NewWriter(&stream)
	require.NoError(tb, w.Apply(options...))
	_, err := w.Write(plain)
	require.NoError(tb, err)
	require.NoError(tb, w.Close())
	return stream.Bytes()
}

func TestXXH32MatchesKnownSums(t *testing.T) {
	require.Equal(t, uint32(0x02cc5d05), xxh32(nil))
	require.Equal(t, uint32(0x32d153ff), xxh32([]byte("abc")))
	require.Equal(t, uint32(0xe2293b2f), xxh32([]byte("Nobody inspects the spammish repetition")))
}

func TestLZ4WritesKafkasFrame(t *testing.T) {
	stream, err := AppendLZ4(nil, []byte("abc"))
	require.NoError(t, err)
	require.Equal(t, unhex("04224d18 60 40 82"+lz4ABC), stream)
}

func TestLZ4BlocksAreIndependent(t *testing.T) {
	// Every block repeats the one before it, which tempts a match across them.
	plain := bytes.Repeat(text(20_000), 10)
	stream, err := AppendLZ4(nil, plain)
	require.NoError(t, err)

	var blocks [][]byte
	for rest := stream[len(lz4Header):]; len(rest) > 4; {
		end := 4 + int(rest[0]) + int(rest[1])<<8
		block := make([]byte, 64<<10)
		n, err := lz4.UncompressBlock(rest[4:end], block)
		require.NoError(t, err)
		blocks, rest = append(blocks, block[:n]), rest[end:]
	}
	require.Len(t, blocks, 4)
	require.Equal(t, plain, slices.Concat(blocks...))

	got, err := io.ReadAll(lz4.NewReader(bytes.NewReader(stream)))
	require.NoError(t, err)
	require.Equal(t, plain, got)
}

func TestLZ4ReadsEveryOptionalPart(t *testing.T) {
	plain := append(text(300_000), noise(70_000)...)
	for _, size := range []lz4.BlockSize{lz4.Block64Kb, lz4.Block256Kb, lz4.Block1Mb, lz4.Block4Mb} {
		for _, option := range []lz4.Option{
			lz4.ChecksumOption(false), lz4.ChecksumOption(true), lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain))),
		} {
			requireDecodes(t, DecodeLZ4, libraryLZ4(t, plain, lz4.BlockSizeOption(size), option), plain)
		}
	}
}

func TestOnlyLegacyLZ4ToleratesAChecksumOverTheMagic(t *testing.T) {
	stream := unhex("04224d18 60 40 1a" + lz4ABC)
	require.Equal(t, stream[6], byte(xxh32(stream[:6])>>8))
	requireDecodes(t, DecodeLegacyLZ4, stream, []byte("abc"))
	requireMalformed(t, DecodeLZ4, stream)
}

func TestLZ4RefusesMalformedFrames(t *testing.T) {
	requireDecodes(t, DecodeLZ4, lz4WithDescriptor("7040", "03000080 616263 ff53d132 00000000"), []byte("abc"))
	for name, stream := range map[string][]byte{
		"wrong magic":              unhex("02214c18 60 40 82" + lz4ABC),
		"dependent blocks":         lz4WithDescriptor("4040", lz4ABC),
		"dictionary":               lz4WithDescriptor("6140", lz4ABC),
		"version 2":                lz4WithDescriptor("a040", lz4ABC),
		"reserved flag":            lz4WithDescriptor("6240", lz4ABC),
		"unknown block size":       lz4WithDescriptor("6030", lz4ABC),
		"missing content size":     lz4WithDescriptor("6840", ""),
		"missing content checksum": lz4WithDescriptor("6440", lz4ABC),
		"wrong block checksum":     lz4WithDescriptor("7040", "03000080 616263 00000000 00000000"),
		"block of 2 GB":            lz4WithDescriptor("6040", "00943577 616263 00000000"),
		"match in an earlier block": lz4WithDescriptor("6040",
			"04000080 61626364 09000000 00 0400 50 6162636465 00000000"),
	} {
		t.Run(name, func(t *testing.T) {
			requireMalformed(t, DecodeLZ4, stream)
			requireMalformed(t, DecodeLegacyLZ4, stream)
		})
	}
}

func FuzzLZ4(f *testing.F) {
	fuzzDecode(f, DecodeLegacyLZ4,
		lz4WithDescriptor("6040", lz4ABC),
		libraryLZ4(f, text(300), lz4.BlockSizeOption(lz4.Block64Kb)),
		libraryLZ4(f, text(100), lz4.BlockChecksumOption(true), lz4.SizeOption(100)))
}
