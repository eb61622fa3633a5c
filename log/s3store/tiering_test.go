package s3store_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func open(t *testing.T, dir string, opts log.Options) *log.Log {
	t.Helper()
	l, err := log.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func readAll(t *testing.T, l *log.Log, isolation log.Isolation) (records []record.Record) {
	t.Helper()
	for r, err := range l.Records(log.Earliest, isolation) {
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

// fill appends six segments of ten plain records, a committed one and an aborted
// one. The first segment is larger than a block of the cache.
func fill(t *testing.T, l *log.Log) {
	t.Helper()
	_, err := l.Append(record.Record{Value: noise(3 << 19)})
	require.NoError(t, err)
	for segment := range 6 {
		for i := range 10 {
			_, err := l.Append(record.Record{Key: fmt.Appendf(nil, "%d-%d", segment, i), Value: noise(1000 + i)})
			require.NoError(t, err)
		}
		for _, end := range []func(*log.Txn) error{(*log.Txn).Commit, (*log.Txn).Abort} {
			txn, err := l.Begin()
			require.NoError(t, err)
			_, err = txn.Append(record.Record{Value: []byte("in a transaction")})
			require.NoError(t, err)
			require.NoError(t, end(txn))
		}
		require.NoError(t, l.Roll())
	}
}

func TestALogIsTieredReadBackRestoredAndExpired(t *testing.T) {
	onEachStore(t, func(t *testing.T, s subject) {
		opts := log.Options{Sync: log.SyncNever, Tier: s.tier}
		opts.Tier.Local.Bytes = log.KeepNone
		dir := filepath.Join(t.TempDir(), "orders-0")
		l := open(t, dir, opts)
		fill(t, l)
		all, committed, offsets := readAll(t, l, log.ReadUncommitted), readAll(t, l, log.ReadCommitted), l.Offsets()
		require.Len(t, all, 1+6*12)
		require.Len(t, committed, 1+6*11)
		requireUnchanged := func(l *log.Log) {
			t.Helper()
			require.Zero(t, l.Stats().LocalBytes)
			require.Equal(t, offsets.LogEnd, l.Offsets().LogEnd)
			require.Equal(t, all, readAll(t, l, log.ReadUncommitted))
			require.Equal(t, committed, readAll(t, l, log.ReadCommitted))
		}

		cleaned, err := l.Clean(t.Context())
		require.NoError(t, err)
		require.Equal(t, 6, cleaned.Tiered.Segments)
		require.Equal(t, 6, cleaned.Evicted.Segments)
		requireUnchanged(l)
		require.NoError(t, l.Close())

		reader := open(t, dir, log.Options{ReadOnly: true, Tier: log.Tier{Open: s.tier.Open}})
		requireUnchanged(reader)
		require.NoError(t, reader.Close())

		require.NoError(t, os.RemoveAll(dir))
		restored, err := log.Restore(t.Context(), dir, opts)
		require.NoError(t, err)
		defer restored.Close()
		requireUnchanged(restored)
		info, err := restored.Append(record.Record{Value: []byte("after the restore")})
		require.NoError(t, err)
		require.Equal(t, offsets.LogEnd, info.FirstOffset)

		opts.Retention.Bytes = log.KeepNone
		require.NoError(t, restored.Reconfigure(opts))
		_, err = restored.Clean(t.Context())
		require.NoError(t, err)
		require.Empty(t, readAll(t, restored, log.ReadUncommitted))
		require.Equal(t, []string{"strake-log"}, s.list(t, "orders-0"))
	})
}
