package record_test

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/record"
)

func TestAppendBatchWritesKafkasBytesWhateverTheRoom(t *testing.T) {
	want := append([]byte("kept"), goldenBatch()...)
	for room := range want {
		dst := bytes.Repeat([]byte("kept"), 1+room)[: 4 : 4+room]
		got, err := record.AppendBatch(dst, goldenEncoding(record.None), goldenRecords()...)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, cap(dst) >= len(want), &got[0] == &dst[0], "room for %d bytes", room)
	}
}

func TestCompressionChangesOnlyTheCodecAndTheRecordsBytes(t *testing.T) {
	magic := map[record.Codec]string{
		record.None: "1200", record.Gzip: "1f8b08", record.Snappy: "82534e4150505900", record.LZ4: "04224d18604082", record.Zstd: "28b52ffd",
	}
	eachCodec(t, func(t *testing.T, c record.Codec) {
		b := encode(t, goldenEncoding(c), goldenRecords()...)
		want := fieldsOf(goldenBatch())
		want.codec = c
		require.Equal(t, want, fieldsOf(b))
		require.True(t, bytes.HasPrefix(b[record.HeaderSize:], unhex(magic[c])))
		require.Equal(t, goldenRecords(), decode(t, b))
	})
}

func TestZeroEncodingHasNoProducerAndReadsTheClock(t *testing.T) {
	before := time.Now().UnixMilli()
	f := fieldsOf(encode(t, record.Encoding{}, record.Record{}))
	require.Equal(t, record.Producer{ID: -1, Epoch: -1, Sequence: -1}, f.producer)
	require.Equal(t, int32(-1), f.lastSequence)
	require.GreaterOrEqual(t, f.maxTimestamp, before)
	require.LessOrEqual(t, f.maxTimestamp, time.Now().UnixMilli())
}

func TestAppendBatchRefusesWhatKafkaCannotRead(t *testing.T) {
	one := []record.Record{{}}
	for name, c := range map[string]struct {
		enc     record.Encoding
		records []record.Record
	}{
		"no records":                   {},
		"unknown codec":                {record.Encoding{Codec: 5}, one},
		"transaction with no producer": {record.Encoding{Transactional: true}, one},
		"negative timestamp":           {records: []record.Record{{}, {Timestamp: time.UnixMilli(-2)}}},
		"header key not UTF-8":         {record.Encoding{Codec: record.LZ4}, []record.Record{{Headers: []record.Header{{Key: "\xff"}}}}},
	} {
		got, err := record.AppendBatch([]byte("kept"), c.enc, c.records...)
		require.ErrorIs(t, err, record.ErrInvalid, name)
		require.Equal(t, "kept", string(got), name)
	}
}

func TestAppendBatchRefusesMoreThanTwoGiB(t *testing.T) {
	records := slices.Repeat([]record.Record{{Value: make([]byte, 1<<20)}}, 2048)
	_, err := record.AppendBatch(nil, record.Encoding{}, records...)
	require.ErrorIs(t, err, record.ErrTooLarge)
}

func anyBytes() *rapid.Generator[[]byte] {
	return rapid.Map(rapid.SampledFrom([]int{-1, 0, 1, 55, 63, 64, 8191, 8192}), func(n int) []byte {
		if n < 0 {
			return nil
		}
		return bytes.Repeat([]byte{byte(n)}, n)
	})
}

func anyRecord(t *rapid.T) record.Record {
	r := record.Record{Key: anyBytes().Draw(t, "key"), Value: anyBytes().Draw(t, "value")}
	if rapid.Bool().Draw(t, "timed") {
		r.Timestamp = time.UnixMilli(rapid.Int64Range(record.NoTimestamp, math.MaxInt64).Draw(t, "ms"))
	}
	for range rapid.IntRange(0, 3).Draw(t, "headers") {
		r.Headers = append(r.Headers, record.Header{Key: rapid.String().Draw(t, "name"), Value: anyBytes().Draw(t, "content")})
	}
	return r
}

func TestAnyRecordsComeBackAsWritten(t *testing.T) {
	const now = 1_700_000_000_000
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(anyRecord), 1, 80).Draw(t, "records")
		c := rapid.SampledFrom(codecs).Draw(t, "codec")
		b := encode(t, record.Encoding{Codec: c, Now: now}, records...)
		size := int64(len(encode(t, record.Encoding{Now: now}, records...)))
		estimate := record.EncodedSize(records...)

		untimed, latest := 0, int64(record.NoTimestamp)
		for i := range records {
			r := &records[i]
			if r.Offset = int64(i); r.Timestamp.IsZero() {
				r.Timestamp = time.UnixMilli(now)
				untimed++
			}
			latest = max(latest, r.Timestamp.UnixMilli())
		}
		require.Equal(t, records, decode(t, b))
		require.Equal(t, latest, b.MaxTimestamp())
		require.GreaterOrEqual(t, estimate, size)
		require.LessOrEqual(t, estimate, size+int64(10*len(records)*min(untimed%len(records), 1)))
	})
}
