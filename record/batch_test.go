package record_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

// fields is everything that a batch's accessors say, but for its size and CRC.
type fields struct {
	magic                                          int8
	codec                                          record.Codec
	baseOffset, lastOffset                         int64
	baseTimestamp, maxTimestamp, horizon           int64
	producer                                       record.Producer
	leaderEpoch, lastSequence, count               int32
	transactional, control, appendTime, hasHorizon bool
}

func fieldsOf(b record.Batch) fields {
	horizon, hasHorizon := b.DeleteHorizon()
	return fields{
		magic: b.Magic(), codec: b.Codec(), baseOffset: b.BaseOffset(), lastOffset: b.LastOffset(),
		baseTimestamp: b.BaseTimestamp(), maxTimestamp: b.MaxTimestamp(), horizon: horizon,
		producer:    record.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence()},
		leaderEpoch: b.LeaderEpoch(), lastSequence: b.LastSequence(), count: b.Count(),
		transactional: b.IsTransactional(), control: b.IsControl(), appendTime: b.IsLogAppendTime(), hasHorizon: hasHorizon,
	}
}

func TestAccessorsNeedOnlyTheHeader(t *testing.T) {
	b := goldenBatch()[:record.HeaderSize:record.HeaderSize]
	require.Equal(t, fields{
		magic: 2, lastOffset: 2, baseTimestamp: 1000, maxTimestamp: 1300, horizon: -1,
		producer:    record.Producer{ID: 7, Epoch: 3, Sequence: 40},
		leaderEpoch: -1, lastSequence: 42, count: 3, transactional: true,
	}, fieldsOf(b))
	require.Equal(t, int64(92), b.Size())
	require.Equal(t, uint32(0x16d457d4), b.CRC())
}

func TestSettersChangeOnlyTheirFieldsAndKeepTheCRCRight(t *testing.T) {
	b := goldenBatch()
	want := fieldsOf(b)
	check := func() {
		t.Helper()
		require.Equal(t, want, fieldsOf(b))
		require.NoError(t, b.CheckCRC())
	}

	b.SetBaseOffset(1 << 40)
	b.SetLeaderEpoch(5)
	want.baseOffset, want.lastOffset, want.leaderEpoch = 1<<40, 1<<40+2, 5
	check()

	b.SetLogAppendTime(5000)
	want.maxTimestamp, want.appendTime = 5000, true
	check()

	b.SetMaxTimestamp(6000)
	want.maxTimestamp, want.appendTime = 6000, false
	check()

	want.producer, want.lastSequence = record.Producer{ID: 8, Epoch: 1, Sequence: math.MaxInt32}, 1
	b.SetProducer(want.producer)
	check()
}

func TestCRCCoversAllButTheOffsetAndLeaderEpoch(t *testing.T) {
	for at := range goldenBatch() {
		b := goldenBatch()
		b[at] ^= 0x10
		if unprotected := at < lengthAt || at >= 12 && at < magicAt; unprotected {
			require.NoError(t, b.CheckCRC(), "byte %d", at)
		} else {
			require.Error(t, b.CheckCRC(), "byte %d", at)
		}
	}
	require.ErrorIs(t, append(goldenBatch(), 0).CheckCRC(), record.ErrCorrupt)
}

func TestSplitCutsOneBatchAndProtectsTheNext(t *testing.T) {
	b, rest, err := record.Split(append(goldenBatch(), "next"...))
	require.NoError(t, err)
	require.Equal(t, goldenBatch(), b)
	require.Equal(t, len(b), cap(b))
	require.Equal(t, "next", string(rest))
}

func TestEveryPrefixOfABatchIsIncomplete(t *testing.T) {
	for n := range goldenBatch() {
		b := goldenBatch()[:n:n]
		_, rest, err := record.Split(b)
		require.ErrorIs(t, err, record.ErrIncomplete)
		require.Len(t, rest, n)
		require.ErrorIs(t, b.CheckCRC(), record.ErrIncomplete)
		require.ErrorIs(t, new(record.Decoder).Reset(b), record.ErrIncomplete)
	}
}

func TestSizeOfRefusesImpossiblePrefixes(t *testing.T) {
	prefix := func(length, magic string) []byte {
		return slices.Concat(make([]byte, 8), unhex(length, "ffffffff", magic))
	}
	for _, c := range []struct {
		length, magic string
		size          int64 // 0 if corrupt
	}{
		{"00000000", "00", 0},
		{"0000000d", "00", 0}, {"0000000e", "00", 26},
		{"00000015", "01", 0}, {"00000016", "01", 34},
		{"00000030", "02", 0}, {"00000031", "02", 61},
		{"7fffffff", "02", math.MaxInt32 + 12}, {"80000000", "02", 0}, {"ffffffff", "02", 0},
		{"00000050", "03", 0}, {"00000050", "ff", 0},
	} {
		size, err := record.SizeOf(prefix(c.length, c.magic))
		require.Equal(t, c.size, size, "%v", c)
		if c.size == 0 {
			require.ErrorIs(t, err, record.ErrCorrupt, "%v", c)
		}
	}
}

func TestCodecNamesAreKafkas(t *testing.T) {
	for id, name := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		c, err := record.ParseCodec(strings.ToUpper(name))
		require.NoError(t, err)
		require.Equal(t, record.Codec(id), c)
		require.Equal(t, name, c.String())
	}
	_, err := record.ParseCodec("brotli")
	require.ErrorContains(t, err, `"brotli"`)
	require.Equal(t, "codec(5)", record.Codec(5).String())
}
