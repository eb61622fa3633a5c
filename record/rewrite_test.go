package record_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

func rewrite(t *testing.T, b record.Batch, r record.Rewrite) record.Batch {
	t.Helper()
	out, err := new(record.Decoder).Rewrite([]byte("kept"), b, r)
	require.NoError(t, err)
	require.Equal(t, "kept", string(out[:4]))
	require.NoError(t, record.Batch(out[4:]).CheckCRC())
	return out[4:]
}

func keepOnly(offset int64) func(*record.View) bool {
	return func(v *record.View) bool { return v.Offset == offset }
}

func TestRewriteThroughAnyCodecRestoresTheBytes(t *testing.T) {
	eachCodec(t, func(t *testing.T, c record.Codec) {
		packed := rewrite(t, goldenBatch(), record.Rewrite{Codec: c})
		require.Equal(t, c, packed.Codec())
		require.Equal(t, goldenBatch(), rewrite(t, packed, record.Rewrite{}))
	})
	marker := record.Batch(record.AppendMarker(nil, record.Marker{ProducerID: 7}, 1000))
	require.Equal(t, marker, rewrite(t, marker, record.Rewrite{}))
}

func TestRewriteKeepsTheRangeAndProducerButRebasesTime(t *testing.T) {
	b := goldenBatch()
	b.SetBaseOffset(100)
	b.SetLeaderEpoch(5)
	for i, kept := range decode(t, b) {
		out := rewrite(t, b, record.Rewrite{Keep: keepOnly(100 + int64(i))})
		want := fieldsOf(b)
		want.count, want.baseTimestamp, want.maxTimestamp = 1, kept.Timestamp.UnixMilli(), kept.Timestamp.UnixMilli()
		require.Equal(t, want, fieldsOf(out))
		require.Equal(t, []record.Record{kept}, decode(t, out))
	}
}

func TestRewriteKeepsLogAppendTime(t *testing.T) {
	b := goldenBatch()
	b.SetLogAppendTime(5000)
	out := rewrite(t, b, record.Rewrite{Keep: keepOnly(1)})
	require.True(t, out.IsLogAppendTime())
	require.Equal(t, decode(t, b)[1:2], decode(t, out))
}

func TestDeleteHorizonLastsAndLeavesTimestampsAlone(t *testing.T) {
	b := rewrite(t, goldenBatch(), record.Rewrite{DeleteHorizon: 86_400_000})
	b = rewrite(t, b, record.Rewrite{})
	want := fieldsOf(goldenBatch())
	want.baseTimestamp, want.horizon, want.hasHorizon = 86_400_000, 86_400_000, true
	require.Equal(t, want, fieldsOf(b))
	require.Equal(t, byte(0x50), b[flagsAt])
	require.Equal(t, goldenRecords(), decode(t, b))
}

func TestRewriteThatKeepsNothingLeavesABareHeader(t *testing.T) {
	out := rewrite(t, goldenBatch(), record.Rewrite{Codec: record.Zstd, DeleteHorizon: 9, Keep: keepOnly(-1)})
	want := fieldsOf(goldenBatch())
	want.count, want.baseTimestamp = 0, -1
	require.Equal(t, want, fieldsOf(out))
	require.Len(t, out, record.HeaderSize)
	require.Empty(t, decode(t, out))
}

func TestRewriteUpgradesLegacyWrappers(t *testing.T) {
	for magic, timestamp := range []int64{-1, 101} {
		b := wrapper(t, byte(magic), byte(record.Gzip), 15, messages(byte(magic), 10, 12, 15))
		out := rewrite(t, b, record.Rewrite{Keep: keepOnly(12)})
		require.Equal(t, fields{
			magic: 2, baseOffset: 10, lastOffset: 15, baseTimestamp: timestamp, maxTimestamp: timestamp, horizon: -1,
			producer: record.Producer{ID: -1, Epoch: -1, Sequence: -1}, leaderEpoch: -1, lastSequence: -1, count: 1,
		}, fieldsOf(out))
		require.Equal(t, decode(t, b)[1:2], decode(t, out))
	}
}

func TestFailedRewriteAppendsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		batch record.Batch
		codec record.Codec
	}{
		"unknown codec":         {goldenBatch(), 5},
		"missing record":        {batch: patch(goldenBatch(), countAt, "00000004")},
		"offsets that fall":     {batch: wrapper(t, 0, byte(record.Gzip), 5, messages(0, 5, 4))},
		"offsets too far apart": {batch: wrapper(t, 0, byte(record.Gzip), 1<<31, messages(0, 0, 1<<31))},
	} {
		out, err := new(record.Decoder).Rewrite([]byte("kept"), c.batch, record.Rewrite{Codec: c.codec})
		require.ErrorIs(t, err, record.ErrInvalid, name)
		require.Equal(t, "kept", string(out), name)
	}
}
