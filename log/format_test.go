package log_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
)

// tieredSample copies a log and its store as the first release wrote them. Offsets
// 0 to 5 are in the store alone, and the log starts at 1. Producer 1 wrote 0, 1, 4
// and 5, producer 2 aborted 2 with a marker at 3, and leader epoch 3 begins at 4.
func tieredSample(t *testing.T) (parent string, opts log.Options) {
	parent = t.TempDir()
	require.NoError(t, os.CopyFS(parent, os.DirFS(filepath.Join("testdata", "strake-1-tiered"))))
	opts.Tier = log.Tier{URL: "sample://store", Name: "orders-0", Open: func(string) (log.Store, error) {
		return log.OpenDirStore("file://" + filepath.Join(parent, "store"))
	}}
	return parent, opts
}

func requireTieredSample(t *testing.T, l *log.Log) {
	require.Empty(t, l.Recovery().Warnings)
	requireOffsets(t, l, 1, 6, 6, 6)
	require.Equal(t, []string{"1 1700000000001 null 'a'", "4 1700000000004 null 'b'", "5 1700000000005 null 'c'"},
		linesAsKafkaPrints(t, l, log.ReadCommitted))
	epoch, epochEnd := l.EndOffsetForEpoch(2)
	require.Equal(t, [2]int64{0, 4}, [2]int64{int64(epoch), epochEnd})

	retry, err := l.AppendBatch(idempotent(1, 0, 2, value("b"))) // not the last, so only the window knows it
	require.NoError(t, err)
	require.True(t, retry.Duplicate)
	require.EqualValues(t, 4, retry.LastOffset)
}

func TestATieredLogOfVersionOneOpens(t *testing.T) {
	parent, opts := tieredSample(t)
	dir := filepath.Join(parent, "orders-0")
	report, err := log.Verify(t.Context(), dir, opts)
	require.NoError(t, err)
	require.Empty(t, report.Damage)
	require.Empty(t, report.Rebuildable)
	require.Empty(t, report.Warnings)
	requireTieredSample(t, openLog(t, dir, opts))
}

func TestAStoreOfVersionOneRestoresItsLog(t *testing.T) {
	parent, opts := tieredSample(t)
	l, err := log.Restore(t.Context(), filepath.Join(parent, "restored-0"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	requireTieredSample(t, l)
}

func TestAFileOrObjectOfALaterVersionIsRefused(t *testing.T) {
	const summaryBytes = 128
	for _, c := range []struct {
		pattern   string
		versionAt int // its last byte
		inStore   bool
	}{
		{"orders-0/strake-remote", 8, false},
		{"orders-0/*.window", 9, false},
		{"store/orders-0/*.summary", 8, true},
		{"store/orders-0/*.window", 9, true},
	} {
		t.Run(c.pattern, func(t *testing.T) {
			parent, opts := tieredSample(t)
			paths := must(filepath.Glob(filepath.Join(parent, c.pattern)))
			require.NotEmpty(t, paths)
			for _, path := range paths {
				data := must(os.ReadFile(path))
				if filepath.Ext(path) != ".window" {
					data = data[:summaryBytes]
				}
				data[c.versionAt]++
				binary.BigEndian.PutUint64(data, xxhash.Sum64(data[8:]))
				overwrite(path, 0, data)
			}
			var err error
			if c.inStore {
				_, err = log.Restore(t.Context(), filepath.Join(parent, "restored-0"), opts)
			} else {
				_, err = log.Open(filepath.Join(parent, "orders-0"), opts)
			}
			require.ErrorIs(t, err, log.ErrNewerFormat)
		})
	}
}
