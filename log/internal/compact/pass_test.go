package compact

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

const now, tombstoneAge = 1000, 100

// batch takes records such as "k=v", the tombstone "k" and the keyless "=v".
func batch(t *testing.T, offset int64, enc record.Encoding, texts ...string) record.Batch {
	records := make([]record.Record, len(texts))
	for i, text := range texts {
		key, value, hasValue := strings.Cut(text, "=")
		if records[i].Timestamp = time.UnixMilli(offset + 1); key != "" {
			records[i].Key = []byte(key)
		}
		if hasValue {
			records[i].Value = []byte(value)
		}
	}
	b, err := record.AppendBatch(nil, enc, records...)
	require.NoError(t, err)
	record.Batch(b).SetBaseOffset(offset)
	return b
}

var (
	plain record.Encoding
	inTxn = record.Encoding{Producer: &record.Producer{ID: 7}, Transactional: true}
)

func marker(offset int64, commit bool) record.Batch {
	b := record.Batch(record.AppendMarker(nil, record.Marker{ProducerID: 7, Commit: commit}, 1))
	b.SetBaseOffset(offset)
	return b
}

func newPass(t *testing.T, at int64, mapped ...record.Batch) *Pass {
	p := &Pass{Keys: NewKeyMap(1 << 20), End: 100, HighWatermark: 100, Now: at, TombstoneAge: tombstoneAge}
	for _, b := range mapped {
		fits, err := p.Map(b, 0)
		require.NoError(t, err)
		require.True(t, fits)
	}
	return p
}

func filter(t *testing.T, p *Pass, b record.Batch, aborted bool) Verdict {
	verdict, err := p.Filter(b, aborted, false)
	require.NoError(t, err)
	return verdict
}

func offsetsIn(t *testing.T, b record.Batch) (offsets []int64) {
	require.NoError(t, b.CheckCRC())
	var d record.Decoder
	require.NoError(t, d.Reset(b))
	for v := d.Next(); v != nil; v = d.Next() {
		offsets = append(offsets, v.Offset)
	}
	require.NoError(t, d.Err())
	return offsets
}

func TestSupersededAndKeylessRecordsGo(t *testing.T) {
	first, second := batch(t, 0, plain, "a=1", "b=1", "=1", "c=1"), batch(t, 4, record.Encoding{Codec: record.Gzip}, "a=2", "c=")
	p := newPass(t, now, first, second)
	left := filter(t, p, first, false).Batch
	require.Equal(t, []int64{1}, offsetsIn(t, left))
	require.Equal(t, [2]int64{0, 3}, [2]int64{left.BaseOffset(), left.LastOffset()})

	whole := filter(t, p, second, false)
	require.False(t, whole.Changed)
	require.Same(t, &second[0], &whole.Batch[0], "it was encoded again")
	require.EqualValues(t, 3, p.Dropped)
	require.Zero(t, p.NextHorizon, "an empty value is no tombstone")
}

func TestRecordsBeyondAFullMapAreSpared(t *testing.T) {
	b, p := batch(t, 0, plain, "a=1", "a", "b=1", "a=3", "=1"), newPass(t, now)
	p.Keys = NewKeyMap(1)
	fits, err := p.Map(b, 0)
	require.NoError(t, err)
	require.False(t, fits)
	require.EqualValues(t, 2, p.End)

	left := filter(t, p, b, false).Batch
	require.Equal(t, []int64{1, 2, 3, 4}, offsetsIn(t, left))
	_, hasHorizon := left.DeleteHorizon()
	require.False(t, hasHorizon, "it would cover tombstones that have yet to be mapped")
}

func TestTombstonesAndSpentMarkersGetOneHorizonAndThenGo(t *testing.T) {
	for _, b := range []record.Batch{batch(t, 0, plain, "a"), marker(0, true), marker(0, false)} {
		for _, at := range []int64{now, now + tombstoneAge - 1} {
			p := newPass(t, at, b)
			verdict := filter(t, p, b, false)
			require.Equal(t, at == now, verdict.Changed)
			require.False(t, verdict.Aborts)
			require.EqualValues(t, now+tombstoneAge, p.NextHorizon)
			b = verdict.Batch
		}
		require.Nil(t, filter(t, newPass(t, now+tombstoneAge), b, false).Batch)
	}
}

func TestMarkerIsUntouchedInAPassThatMeetsItsData(t *testing.T) {
	for _, commit := range []bool{true, false} {
		p := newPass(t, now)
		require.Equal(t, commit, filter(t, p, batch(t, 0, inTxn, "a=1"), !commit).Batch != nil)
		require.Equal(t, Verdict{Batch: marker(1, commit), Aborts: !commit}, filter(t, p, marker(1, commit), false))
		require.True(t, filter(t, p, marker(2, commit), false).Changed, "the next marker has no data")
	}
}

func TestEmptiedBatchStaysOnlyForItsProducerOrTheHighWatermark(t *testing.T) {
	for name, c := range map[string]struct {
		producer      txn.Producer
		highWatermark int64
		stays         bool
	}{
		"the producer's last":   {txn.Producer{ID: 7, LastOffset: 5}, 100, true},
		"an earlier one":        {txn.Producer{ID: 7, LastOffset: 9}, 100, false},
		"an expired producer's": {txn.Producer{ID: 8, LastOffset: 5}, 100, false},
		"at the high watermark": {txn.Producer{ID: 8}, 6, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPass(t, now)
			p.Producers, p.HighWatermark = []txn.Producer{c.producer}, c.highWatermark
			left := filter(t, p, batch(t, 4, inTxn, "a=1", "b=1"), true).Batch
			require.EqualValues(t, 2, p.Dropped)
			if require.Equal(t, c.stays, left != nil); c.stays {
				require.Len(t, left, record.HeaderSize)
				require.EqualValues(t, 1, left.LastSequence())
				require.False(t, filter(t, p, left, true).Changed)
			}
		})
	}
}

func TestMalformedRecordsAreAnErrorAndNotDropped(t *testing.T) {
	b := batch(t, 0, plain, "a=1", "b=1")
	b[record.HeaderSize] = 0x7e // a length beyond the batch
	p := newPass(t, now)
	_, err := p.Map(b, 0)
	require.ErrorIs(t, err, record.ErrInvalid)
	_, err = p.Filter(b, false, false)
	require.ErrorIs(t, err, record.ErrInvalid)
}
