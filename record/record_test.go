package record_test

import (
	"encoding/binary"
	"encoding/hex"
	"flag"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

var (
	be     = binary.BigEndian
	codecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}
)

// Where the tests patch a header.
const (
	lengthAt          = 8
	magicAt           = 16
	flagsAt           = 22
	lastOffsetDeltaAt = 23
	producerIDAt      = 43
	baseSequenceAt    = 53
	countAt           = 57
)

// TestMain seeds the property tests. Pass -rapid.seed=0 for a random seed.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// goldenBatch returns goldenRecords as goldenEncoding must write them.
func goldenBatch() record.Batch {
	return unhex(
		"0000000000000000 00000050 ffffffff 02 16d457d4", // offset, length, leader epoch, magic, CRC
		"0010 00000002",                     // attributes, last offset delta
		"00000000000003e8 0000000000000514", // base and max timestamps
		"0000000000000007 0003 00000028",    // producer
		"00000003",
		// Size, attributes, timestamp delta, offset delta, key, value, headers.
		"12 00 00   00 026b 047631 00",
		"1a 00 d804 02 01   00     04 0268 0278 00 01",
		"0c 00 01   04 00   01     00",
	)
}

func goldenEncoding(c record.Codec) record.Encoding {
	return record.Encoding{Codec: c, Producer: &record.Producer{ID: 7, Epoch: 3, Sequence: 40}, Transactional: true}
}

func goldenRecords() []record.Record {
	return []record.Record{
		{Offset: 0, Timestamp: time.UnixMilli(1000), Key: []byte("k"), Value: []byte("v1")},
		{Offset: 1, Timestamp: time.UnixMilli(1300), Value: []byte{}, Headers: []record.Header{{Key: "h", Value: []byte("x")}, {}}},
		{Offset: 2, Timestamp: time.UnixMilli(999), Key: []byte{}},
	}
}

func sampleRecords(n int) []record.Record {
	records := make([]record.Record, n)
	for i := range records {
		records[i] = record.Record{
			Offset:    int64(i),
			Timestamp: time.UnixMilli(1_700_000_000_000 + int64(i)),
			Key:       fmt.Appendf(nil, "key-%06d", i),
			Value:     fmt.Appendf(nil, "%-100d", i*i*7919),
		}
	}
	return records
}

func unhex(parts ...string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(strings.Join(parts, ""), " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func eachCodec(t *testing.T, test func(*testing.T, record.Codec)) {
	for _, c := range codecs {
		t.Run(c.String(), func(t *testing.T) { test(t, c) })
	}
}

func encode(t require.TestingT, enc record.Encoding, records ...record.Record) record.Batch {
	b, err := record.AppendBatch(nil, enc, records...)
	require.NoError(t, err)
	return b
}

// drain returns the records of b, which last while d retains or stays at b.
func drain(d *record.Decoder, b record.Batch) ([]record.Record, error) {
	if err := d.Reset(b); err != nil {
		return nil, err
	}
	var records []record.Record
	for v := d.Next(); v != nil; v = d.Next() {
		records = append(records, v.Record())
	}
	return records, d.Err()
}

func decode(t require.TestingT, b record.Batch) []record.Record {
	require.NoError(t, b.CheckCRC())
	records, err := drain(new(record.Decoder), b)
	require.NoError(t, err)
	return records
}

// seal gives b the length and CRC of its bytes.
func seal(b []byte) record.Batch {
	be.PutUint32(b[lengthAt:], uint32(len(b)-12))
	be.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

// patch returns a sealed copy of b with other bytes at one position.
func patch(b record.Batch, at int, hexBytes string) record.Batch {
	b = slices.Clone(b)
	copy(b[at:], unhex(hexBytes))
	return seal(b)
}

// forge returns a sealed batch that claims count records in body.
func forge(c record.Codec, count int32, body []byte) record.Batch {
	b := slices.Concat([]byte(goldenBatch()[:record.HeaderSize]), body)
	b[flagsAt] = byte(c)
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(count-1))
	be.PutUint32(b[countAt:], uint32(count))
	return seal(b)
}
