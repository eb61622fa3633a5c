package record_test

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

func TestDecoderReadsKafkasBytesAndTellsNullFromEmpty(t *testing.T) {
	records := decode(t, goldenBatch())
	require.Equal(t, goldenRecords(), records)
	require.Nil(t, records[1].Key)
	require.NotNil(t, records[1].Value)
	require.NotNil(t, records[2].Key)
	require.Nil(t, records[2].Value)
}

func TestRecordsTakeTheBatchsOffsetAndAppendTime(t *testing.T) {
	b := goldenBatch()
	b.SetBaseOffset(100)
	b.SetLogAppendTime(5000)
	want := goldenRecords()
	for i := range want {
		want[i].Offset, want[i].Timestamp = 100+int64(i), time.UnixMilli(5000)
	}
	require.Equal(t, want, decode(t, b))
}

func TestAppendingToAViewLeavesTheBatchAlone(t *testing.T) {
	b := goldenBatch()
	records := decode(t, b)
	for _, field := range [][]byte{records[0].Key, records[0].Value, records[1].Value, records[1].Headers[0].Value} {
		_ = append(field, 0xff)
	}
	require.Equal(t, goldenBatch(), b)
}

func TestRetainedViewsOutliveTheirBatchsTurn(t *testing.T) {
	eachCodec(t, func(t *testing.T, c record.Codec) {
		d := record.Decoder{Retain: true}
		records := sampleRecords(20)
		first, err := drain(&d, encode(t, record.Encoding{Codec: c}, records[:10]...))
		require.NoError(t, err)
		next := encode(t, record.Encoding{Codec: c}, records[10:]...)
		_, err = d.Validate(next)
		require.NoError(t, err)
		require.NoError(t, d.Reset(next))
		require.Equal(t, records[:10], first)
	})
}

func TestMalformedRecordsAreInvalidAndSpareTheDecoder(t *testing.T) {
	const good = "0c 00 00 00 01 01 00"
	require.Len(t, decode(t, forge(record.None, 1, unhex(good))), 1)
	for name, c := range map[string]struct {
		codec record.Codec
		count int32
		body  string
	}{
		"negative count":            {count: -1},
		"fewer than counted":        {count: 2, body: good},
		"more than counted":         {count: 1, body: good + good},
		"bytes in an empty batch":   {body: good},
		"record of no bytes":        {count: 1, body: "00"},
		"record of negative size":   {count: 1, body: "01 00 00 00 01 01 00"},
		"record past the end":       {count: 1, body: "0e 00 00 00 01 01 00"},
		"bytes left in a record":    {count: 1, body: "0e 00 00 00 01 01 00 00"},
		"no header count":           {count: 1, body: "0a 00 00 00 01 01"},
		"key past the record":       {count: 1, body: "0c 00 00 00 7e 01 00"},
		"key of length -2":          {count: 1, body: "0c 00 00 00 03 01 00"},
		"varint of six bytes":       {count: 1, body: "16 00 00 808080808000 01 01 00"},
		"varlong of eleven bytes":   {count: 1, body: "20 00 8080808080808080808000 00 01 01 00"},
		"negative header count":     {count: 1, body: "0c 00 00 00 01 01 01"},
		"null header key":           {count: 1, body: "10 00 00 00 01 01 02 01 01"},
		"fewer headers than stated": {count: 1, body: "10 00 00 00 01 01 04 00 01"},
		"unknown codec":             {5, 1, good},
		"cut gzip stream":           {record.Gzip, 1, "1f8b08"},
		"no compressed stream":      {codec: record.Zstd, count: 1},
	} {
		t.Run(name, func(t *testing.T) {
			var d record.Decoder
			_, err := drain(&d, forge(c.codec, c.count, unhex(c.body)))
			require.ErrorIs(t, err, record.ErrInvalid)
			require.NotErrorIs(t, err, io.ErrUnexpectedEOF)
			require.Nil(t, d.Next())
			require.Equal(t, err, d.Err())

			records, err := drain(&d, goldenBatch())
			require.NoError(t, err)
			require.Equal(t, goldenRecords(), records)
		})
	}
}

// exercise runs all that reads a batch, and holds the answers against each other.
func exercise(t *testing.T, b record.Batch) {
	original := slices.Clone(b)
	defer func() { require.Equal(t, original, b) }()
	_ = fieldsOf(b)
	_, _, _ = b.Marker()

	d := record.Decoder{MaxDecompressedBytes: 1 << 16, Retain: true}
	records, err := drain(&d, b)
	_, validateErr := d.Validate(b)
	rewritten, rewriteErr := d.Rewrite(nil, b, record.Rewrite{})
	if err != nil {
		require.Error(t, validateErr)
		require.Error(t, rewriteErr)
		return
	}
	if b.Magic() == 2 {
		require.Len(t, records, int(b.Count()))
		require.NoError(t, rewriteErr)
	}
	if rewriteErr == nil {
		require.Equal(t, records, decode(t, rewritten))
	}
}

func FuzzBatch(f *testing.F) {
	for _, c := range codecs {
		f.Add([]byte(encode(f, goldenEncoding(c), goldenRecords()...)))
	}
	f.Add(record.AppendMarker(nil, record.Marker{Commit: true}, 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) >= record.HeaderSize && data[magicAt] == 2 {
			data = seal(slices.Clone(data)) // or few mutations would get past the length
		}
		if b, _, err := record.Split(data); err == nil {
			exercise(t, b)
		}
	})
}
