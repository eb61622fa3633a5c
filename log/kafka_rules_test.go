package log_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// These are rules of Kafka's that are easy to miss. The tests in internal/interop
// check them against Kafka itself.

func openAsKafkaReplica(t *testing.T, opts log.Options) *log.Log {
	opts.Mode, opts.Sync = log.Replicated, log.SyncNever
	l, err := log.Open(t.TempDir(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func firstStoredBatch(t *testing.T, l *log.Log) record.Batch {
	fetched, err := l.Fetch(t.Context(), log.FetchRequest{Offset: log.Earliest, MaxBytes: 1, Isolation: log.ReadReplica})
	require.NoError(t, err)
	defer fetched.Close()
	b, err := fetched.Bytes()
	require.NoError(t, err)
	return b
}

func TestLatestOffsetComesWithThePresentEpoch(t *testing.T) {
	l := openAsKafkaReplica(t, log.Options{})
	require.NoError(t, l.BecomeLeader(1))
	_, err := l.Append(record.Record{})
	require.NoError(t, err)
	require.NoError(t, l.BecomeLeader(2))

	got, err := l.ListOffset(t.Context(), log.Latest, log.ReadUncommitted)
	require.NoError(t, err)
	require.Equal(t, log.ListedOffset{Offset: 0, Timestamp: record.NoTimestamp, LeaderEpoch: 2}, got)
}

func TestLogAppendTimeStampsMarkersToo(t *testing.T) {
	now := time.UnixMilli(1_700_000_000_000)
	l := openAsKafkaReplica(t, log.Options{LogAppendTime: true, Clock: func() time.Time { return now }})
	info, err := l.EndTransaction(record.Marker{ProducerID: 1}, txn.SameEpoch)
	require.NoError(t, err)
	require.Equal(t, now.UnixMilli(), info.AppendTime)
	require.True(t, firstStoredBatch(t, l).IsLogAppendTime())
}

func TestEmptiedBatchStaysOnlyAtTheHighWatermark(t *testing.T) {
	for highWatermark, firstKept := range map[int64]int64{1: 0, 2: 1} {
		now := time.Now()
		l := openAsKafkaReplica(t, log.Options{Compaction: log.Compaction{Enabled: true}, Clock: func() time.Time { return now }})
		_, err := l.Append(record.Record{Key: []byte("deleted")})
		require.NoError(t, err)
		require.NoError(t, l.Roll())
		_, err = l.Append(record.Record{Key: []byte("other"), Value: []byte("v")})
		require.NoError(t, err)
		require.NoError(t, l.SetHighWatermark(highWatermark))

		for range 2 { // one pass gives the tombstone its horizon, and the next drops it
			_, err = l.Clean(t.Context())
			require.NoError(t, err)
			now = now.Add(48 * time.Hour)
		}
		require.Equal(t, firstKept, firstStoredBatch(t, l).BaseOffset(), "high watermark %d", highWatermark)
	}
}

func TestMinLagSparesANewSegmentWithoutTimestamps(t *testing.T) {
	l := openAsKafkaReplica(t, log.Options{Compaction: log.Compaction{Enabled: true, MinLag: time.Hour}})
	undated := record.Record{Key: []byte("k"), Value: []byte("v"), Timestamp: time.UnixMilli(record.NoTimestamp)}
	_, err := l.Append(undated, undated)
	require.NoError(t, err)
	require.NoError(t, l.Roll())
	require.NoError(t, l.SetHighWatermark(2))

	cleaned, err := l.Clean(t.Context())
	require.NoError(t, err)
	require.Zero(t, cleaned.Compacted.Records)
}

// Kafka deletes the snapshot at the log start, and its high watermark may lag
// behind all the others.
func TestSnapshotAboveTheHighWatermarkKeepsItsProducers(t *testing.T) {
	l := openAsKafkaReplica(t, log.Options{})
	produce := func(id int64, transactional bool) {
		b, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: id}, Transactional: transactional}, record.Record{})
		require.NoError(t, err)
		_, err = l.AppendBatch(b)
		require.NoError(t, err)
	}
	produce(1, false)
	require.NoError(t, l.Roll())
	produce(2, true)
	_, err := l.EndTransaction(record.Marker{ProducerID: 2, Commit: true}, txn.SameEpoch)
	require.NoError(t, err)
	require.NoError(t, l.SetHighWatermark(2))
	require.NoError(t, l.DeleteBefore(1))
	require.NoError(t, l.Close())
	require.NoError(t, os.Remove(filepath.Join(l.Dir(), "00000000000000000001.snapshot")))

	reopened, err := log.Open(l.Dir(), log.Options{})
	require.NoError(t, err)
	defer reopened.Close()
	producers, err := reopened.Producers(t.Context())
	require.NoError(t, err)
	require.Len(t, producers, 2)
	require.Equal(t, int64(1), reopened.Offsets().LastStable, "the marker is not replicated")
}

func TestFoundRecordHasItsBatchsEpoch(t *testing.T) {
	l := openAsKafkaReplica(t, log.Options{})
	for epoch, timestamp := range []int64{20, 10} {
		require.NoError(t, l.BecomeLeader(int32(epoch)))
		_, err := l.Append(record.Record{Timestamp: time.UnixMilli(timestamp)})
		require.NoError(t, err)
	}
	require.NoError(t, l.SetHighWatermark(2))
	require.NoError(t, l.DeleteBefore(1))
	require.NoError(t, l.Close())

	reopened, err := log.Open(l.Dir(), log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer reopened.Close()
	got, err := reopened.ListOffset(t.Context(), log.MaxTimestamp, log.ReadUncommitted)
	require.NoError(t, err)
	require.Equal(t, log.ListedOffset{Offset: 0, Timestamp: 20, LeaderEpoch: 0}, got)
}

// No batch tells where such an epoch began, so it must be in the checkpoint.
func TestEpochThatBeganAtAGapSurvivesAKill(t *testing.T) {
	l := openAsKafkaReplica(t, log.Options{SegmentBytes: 1 << 16})
	require.NoError(t, l.BecomeLeader(1))
	_, err := l.Append(record.Record{})
	require.NoError(t, err)
	require.NoError(t, l.BecomeLeader(2))
	b, err := record.AppendBatch(nil, record.Encoding{}, record.Record{})
	require.NoError(t, err)
	record.Batch(b).SetBaseOffset(5)
	record.Batch(b).SetLeaderEpoch(3)
	_, err = l.AppendReplica(b)
	require.NoError(t, err)

	killed := t.TempDir()
	require.NoError(t, os.CopyFS(killed, os.DirFS(l.Dir())))
	reopened, err := log.Open(killed, log.Options{Mode: log.Replicated})
	require.NoError(t, err)
	defer reopened.Close()
	for epoch, want := range map[int32]int64{1: 1, 2: 5, 3: 6} {
		found, end := reopened.EndOffsetForEpoch(epoch)
		require.Equal(t, epoch, found)
		require.Equal(t, want, end, "the end of epoch %d", epoch)
	}
}

func TestLogMovedIntoABrokersDirectoryTellsKafkaItsStart(t *testing.T) {
	l := openAsKafkaReplica(t, log.Options{})
	_, err := l.Append(record.Record{}, record.Record{}, record.Record{})
	require.NoError(t, err)
	require.NoError(t, l.SetHighWatermark(3))
	require.NoError(t, l.DeleteBefore(2))
	require.NoError(t, l.Close())

	data := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(data, "meta.properties"), nil, 0o644))
	require.NoError(t, os.CopyFS(filepath.Join(data, "orders-0"), os.DirFS(l.Dir())))
	moved, err := log.Open(filepath.Join(data, "orders-0"), log.Options{})
	require.NoError(t, err)
	require.NoError(t, moved.Close())

	starts, err := os.ReadFile(filepath.Join(data, "log-start-offset-checkpoint"))
	require.NoError(t, err)
	require.Equal(t, "0\n1\norders 0 2\n", string(starts))
}
