package record_test

import (
	"hash/crc32"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/codec"
	"github.com/strake/strake/record"
)

const legacyAppendTime = 0x08

// message returns a keyless entry of magic 0 or 1.
func message(magic, flags byte, offset, timestamp int64, value []byte) record.Batch {
	body := []byte{magic, flags}
	if magic == 1 {
		body = be.AppendUint64(body, uint64(timestamp))
	}
	body = append(be.AppendUint32(be.AppendUint32(body, math.MaxUint32), uint32(len(value))), value...)
	b := be.AppendUint32(be.AppendUint64(nil, uint64(offset)), uint32(4+len(body)))
	return append(be.AppendUint32(b, crc32.ChecksumIEEE(body)), body...)
}

// messages returns an entry for each offset, with the timestamps 100, 101 and so on.
func messages(magic byte, offsets ...int64) []byte {
	var entries []byte
	for i, offset := range offsets {
		entries = append(entries, message(magic, 0, offset, 100+int64(i), []byte{'a' + byte(i)})...)
	}
	return entries
}

func compress(t require.TestingT, c record.Codec, plain []byte) (stream []byte) {
	var err error
	switch c {
	case record.Gzip:
		stream, err = codec.AppendGzip(nil, plain)
	case record.Snappy:
		stream = codec.AppendSnappy(nil, plain)
	case record.LZ4:
		stream, err = codec.AppendLZ4(nil, plain)
	default:
		stream, err = codec.AppendZstd(nil, plain)
	}
	require.NoError(t, err)
	return stream
}

func wrapper(t require.TestingT, magic, flags byte, offset int64, entries []byte) record.Batch {
	return message(magic, flags, offset, 900, compress(t, record.Codec(flags&7), entries))
}

func offsetsAndTimes(records []record.Record) (offsets, times []int64) {
	for _, r := range records {
		offsets, times = append(offsets, r.Offset), append(times, r.Timestamp.UnixMilli())
	}
	return offsets, times
}

func TestLegacyMessagesReadAsKafkaWroteThem(t *testing.T) {
	// Offset, size, CRC, magic, attributes, timestamp in magic 1, key, value.
	for magic, c := range []struct {
		bytes string
		want  record.Record
	}{
		{"0000000000000005 00000011 61505427 00 00 00000001 6b 00000002 7631",
			record.Record{Offset: 5, Timestamp: time.UnixMilli(-1), Key: []byte("k"), Value: []byte("v1")}},
		{"0000000000000005 00000016 784dc1ca 01 00 00000000000003e8 ffffffff 00000000",
			record.Record{Offset: 5, Timestamp: time.UnixMilli(1000), Value: []byte{}}},
	} {
		b := record.Batch(unhex(c.bytes))
		b.SetLeaderEpoch(1)
		b.SetLogAppendTime(1)
		b.SetProducer(record.Producer{ID: 1})
		require.Equal(t, unhex(c.bytes), []byte(b), "setters must do nothing")

		require.Equal(t, []record.Record{c.want}, decode(t, b))
		require.Equal(t, fields{
			magic: int8(magic), baseOffset: 5, lastOffset: 5, baseTimestamp: -1, maxTimestamp: c.want.Timestamp.UnixMilli(), horizon: -1,
			producer: record.Producer{ID: -1, Epoch: -1, Sequence: -1}, leaderEpoch: -1, lastSequence: -1, count: -1,
		}, fieldsOf(b))

		b[len(b)-1] ^= 1
		require.ErrorIs(t, b.CheckCRC(), record.ErrCorrupt)
	}
}

func TestWrappersGiveTheirMessagesOffsetsAndTimes(t *testing.T) {
	for name, c := range map[string]struct {
		magic, flags          byte
		offset                int64
		inner, offsets, times []int64
	}{
		"magic 0 is absolute":        {0, 0, 15, []int64{10, 12, 15}, []int64{10, 12, 15}, []int64{-1, -1, -1}},
		"magic 0 has no append time": {0, legacyAppendTime, 20, []int64{10}, []int64{10}, []int64{-1}},
		"magic 1 is relative":        {1, 0, 15, []int64{0, 2, 5}, []int64{10, 12, 15}, []int64{100, 101, 102}},
		"wrapper left at zero":       {1, 0, 0, []int64{0, 1}, []int64{0, 1}, []int64{100, 101}},
		"append time overrides":      {1, legacyAppendTime, 11, []int64{0, 1}, []int64{10, 11}, []int64{900, 900}},
	} {
		for _, compression := range []record.Codec{record.Gzip, record.Snappy, record.LZ4} {
			records := decode(t, wrapper(t, c.magic, c.flags|byte(compression), c.offset, messages(c.magic, c.inner...)))
			offsets, times := offsetsAndTimes(records)
			require.Equal(t, c.offsets, offsets, "%s, %v", name, compression)
			require.Equal(t, c.times, times, "%s, %v", name, compression)
			require.Equal(t, "a", string(records[0].Value))
		}
	}
}

func TestOnlyMagicZeroToleratesTheOldLZ4Checksum(t *testing.T) {
	for magic, want := range []error{nil, record.ErrInvalid} {
		stream := compress(t, record.LZ4, messages(byte(magic), 0))
		stream[6] = 0x1a
		_, err := drain(new(record.Decoder), message(byte(magic), byte(record.LZ4), 0, 0, stream))
		require.ErrorIs(t, err, want)
	}
}

func TestMalformedLegacyMessagesAreInvalid(t *testing.T) {
	const gzip = byte(record.Gzip)
	longValue, longKey := message(0, 0, 0, 0, []byte("v")), message(0, gzip, 0, 0, nil)
	longValue[25], longKey[18] = 2, 0x7f
	for name, b := range map[string]record.Batch{
		"value past the end":           longValue,
		"wrapper's key past the end":   longKey,
		"inner value past the end":     wrapper(t, 0, gzip, 0, longValue),
		"zstd":                         wrapper(t, 1, byte(record.Zstd), 0, messages(1, 0)),
		"empty wrapper":                wrapper(t, 1, gzip, 0, nil),
		"cut inner message":            wrapper(t, 1, gzip, 0, messages(1, 0, 1)[:60]),
		"other magic inside":           wrapper(t, 1, gzip, 0, messages(0, 0)),
		"wrapper in a wrapper":         wrapper(t, 1, gzip, 0, wrapper(t, 1, gzip, 0, messages(1, 0))),
		"offset below the inner one's": wrapper(t, 1, gzip, 1, messages(1, 0, 1, 2)),
	} {
		_, err := drain(new(record.Decoder), b)
		require.ErrorIs(t, err, record.ErrInvalid, name)
		require.NotErrorIs(t, err, record.ErrIncomplete, name)
	}
}

// FuzzLegacy mutates messages before they are compressed, to get past the codec.
func FuzzLegacy(f *testing.F) {
	f.Add(false, false, int64(12), messages(0, 10, 12))
	f.Add(true, true, int64(12), messages(1, 0, 2))
	f.Add(true, false, int64(0), []byte(wrapper(f, 1, byte(record.LZ4), 3, messages(1, 0, 1))))
	f.Fuzz(func(t *testing.T, magicOne, appendTime bool, offset int64, entries []byte) {
		magic, flags := byte(0), byte(record.Snappy)
		if magicOne {
			magic = 1
		}
		if appendTime {
			flags |= legacyAppendTime
		}
		exercise(t, wrapper(t, magic, flags, offset, entries))
		if b, _, err := record.Split(slices.Clip(entries)); err == nil {
			exercise(t, b)
		}
	})
}
