package record_test

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

// The records and all that they point to are built inside the measured
// function, so an argument that escaped would count.
func TestAppendBatchIntoRoomAllocatesNothing(t *testing.T) {
	buf := make([]byte, 0, 1024)
	var err error
	require.Zero(t, testing.AllocsPerRun(100, func() {
		var key, value [16]byte
		enc := record.Encoding{Producer: &record.Producer{ID: 7}}
		buf, err = record.AppendBatch(buf[:0], enc,
			record.Record{Key: key[:], Value: value[:]},
			record.Record{Headers: []record.Header{{Key: "h", Value: value[:]}}})
	}))
	require.NoError(t, err)
	require.Len(t, decode(t, buf), 2)
}

func TestReadingAllocatesNothing(t *testing.T) {
	var d record.Decoder
	for _, b := range []record.Batch{goldenBatch(), message(1, 0, 0, 0, []byte("v"))} {
		seen := 0
		require.Zero(t, testing.AllocsPerRun(100, func() {
			if b.CheckCRC() != nil || d.Reset(b) != nil {
				return
			}
			for v := d.Next(); v != nil; v = d.Next() {
				seen += len(v.Value)
				for key := range v.Headers() {
					seen += len(key)
				}
			}
		}))
		require.Positive(t, seen)
	}
}

func TestValidateAndMarkersAllocateNothing(t *testing.T) {
	var d record.Decoder
	var ok bool
	var err error
	b, marker := goldenBatch(), make([]byte, 0, 78)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		_, ok, _ = record.Batch(record.AppendMarker(marker, record.Marker{}, 1)).Marker()
		_, err = d.Validate(b)
	}))
	require.True(t, ok)
	require.NoError(t, err)
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.GC() // so that no buffer is left to reuse
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBatchThatInflatesToGigabytesIsRefusedInBoundedMemory(t *testing.T) {
	const inflated, mebibyte = 10 << 30, 1 << 20
	zeros := make([]byte, mebibyte)
	repeat := func(c record.Codec, size int64) []byte {
		return bytes.Repeat(compress(t, c, zeros), int(size/mebibyte))
	}
	// A zstd block here is 128 KiB of one byte, and the last is empty.
	zstdBlocks := append(bytes.Repeat(unhex("020010 00"), inflated>>17), unhex("010000")...)
	lz4Frame := compress(t, record.LZ4, zeros)
	lz4Blocks := bytes.Repeat(lz4Frame[7:len(lz4Frame)-4], inflated/mebibyte)

	for name, b := range map[string]record.Batch{
		"zstd":               forge(record.Zstd, 1, append(unhex("28b52ffd 00 58"), zstdBlocks...)),
		"zstd with its size": forge(record.Zstd, 1, append(unhex("28b52ffd c0 58 0000008002000000"), zstdBlocks...)),
		"zstd in frames":     forge(record.Zstd, 1, repeat(record.Zstd, inflated)),
		"gzip":               forge(record.Gzip, 1, repeat(record.Gzip, inflated)),
		"lz4":                forge(record.LZ4, 1, slices.Concat(lz4Frame[:7], lz4Blocks, make([]byte, 4))),
		// Snappy would need 480 MiB to say as much.
		"snappy": forge(record.Snappy, 1, repeat(record.Snappy, 1<<30)),
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			allocated := allocatedBy(func() { _, err = new(record.Decoder).Validate(b) })
			t.Logf("allocated %d MiB", allocated/mebibyte)
			require.ErrorIs(t, err, record.ErrTooLarge)
			require.Less(t, allocated, uint64(512*mebibyte))
		})
	}
}

func TestDecompressionLimitIsExact(t *testing.T) {
	records := sampleRecords(100)
	size := int(record.EncodedSize(records...)) - record.HeaderSize
	for _, c := range codecs[1:] {
		b := encode(t, record.Encoding{Codec: c}, records...)
		require.NoError(t, (&record.Decoder{MaxDecompressedBytes: int64(size)}).Reset(b), c)
		require.ErrorIs(t, (&record.Decoder{MaxDecompressedBytes: int64(size - 1)}).Reset(b), record.ErrTooLarge, c)
	}
}

func TestLengthOfTwoGigabytesIsRefusedWithoutAllocating(t *testing.T) {
	const huge, hugeHex = 2_000_000_000, "77359400"
	varint := binary.AppendVarint(nil, huge)
	batch, legacy := goldenBatch(), message(0, 0, 0, 0, nil)
	copy(batch[lengthAt:], unhex(hugeHex))
	copy(legacy[22:], unhex(hugeHex))
	for name, c := range map[string]struct {
		batch record.Batch
		want  error
	}{
		"batch":        {batch, record.ErrIncomplete},
		"count":        {patch(goldenBatch(), countAt, hugeHex), record.ErrInvalid},
		"record":       {forge(record.None, 1, varint), record.ErrInvalid},
		"value":        {forge(record.None, 1, slices.Concat(unhex("14 00 00 00 01"), varint, unhex("00"))), record.ErrInvalid},
		"headers":      {forge(record.None, 1, append(unhex("14 00 00 00 01 01"), varint...)), record.ErrInvalid},
		"legacy value": {legacy, record.ErrInvalid},
		"raw snappy":   {forge(record.Snappy, 1, binary.AppendUvarint(nil, huge)), record.ErrTooLarge},
	} {
		var err error
		allocated := allocatedBy(func() { _, err = drain(new(record.Decoder), c.batch) })
		require.ErrorIs(t, err, c.want, name)
		require.Less(t, allocated, uint64(1<<20), name)
	}
}
