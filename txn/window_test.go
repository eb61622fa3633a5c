package txn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func stateWithSevenBatches(t testing.TB) (s *txn.State, sent []record.Batch) {
	s = new(txn.State)
	for i := range int32(7) {
		b, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: 9, Sequence: i}},
			record.Record{Timestamp: time.UnixMilli(int64(100 + i))})
		require.NoError(t, err)
		record.Batch(b).SetBaseOffset(int64(50 + i))
		s.Apply(b)
		sent = append(sent, b)
	}
	return s, sent
}

func TestWindowsBringBackAllFiveRecentBatches(t *testing.T) {
	s, sent := stateWithSevenBatches(t)
	snapshot := s.AppendSnapshot(nil)
	loaded, err := txn.ParseSnapshot(snapshot)
	require.NoError(t, err)
	require.ErrorIs(t, loaded.LoadWindows(s.AppendWindows(nil, []byte("another")), snapshot), txn.ErrCorruptSnapshot)
	require.NoError(t, loaded.LoadWindows(s.AppendWindows(nil, snapshot), snapshot))

	require.Equal(t, s.Producers(), loaded.Producers())
	for i, b := range sent {
		original, duplicate, err := loaded.Check(b)
		if i < 2 {
			require.ErrorIs(t, err, txn.ErrOutOfOrderSequence)
			continue
		}
		require.True(t, duplicate)
		require.Equal(t, txn.Duplicate{FirstOffset: int64(50 + i), LastOffset: int64(50 + i), Timestamp: int64(100 + i)}, original)
	}
}

func FuzzLoadWindows(f *testing.F) {
	s, _ := stateWithSevenBatches(f)
	snapshot := s.AppendSnapshot(nil)
	f.Add(s.AppendWindows(nil, snapshot))
	f.Fuzz(func(t *testing.T, data []byte) {
		loaded, err := txn.ParseSnapshot(snapshot)
		require.NoError(t, err)
		_ = loaded.LoadWindows(data, snapshot)
		require.Equal(t, s.Producers(), loaded.Producers())
	})
}
