//go:build kafka

package interop

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
)

func TestBenchCoversWhatItWrote(t *testing.T) {
	const batches, segmentBytes = 200, 8 << 10
	bench, err := StartBench(t.Context())
	require.NoError(t, err)
	defer func() { require.NoError(t, bench.Close()) }()
	require.NoError(t, bench.WarmUp(t.TempDir(), Workload{RecordsPerBatch: 10, ValueBytes: 100}, time.Millisecond))

	for name, w := range map[string]Workload{
		"plain":         {RecordsPerBatch: 1, ValueBytes: 100},
		"idempotent":    {RecordsPerBatch: 3, ValueBytes: 100, Idempotent: true, Codec: record.LZ4},
		"transactional": {RecordsPerBatch: 3, ValueBytes: 100, Transactional: true, Codec: record.Zstd},
		"follower":      {RecordsPerBatch: 5, ValueBytes: 10, Follower: true, Flush: true},
	} {
		t.Run(name, func(t *testing.T) {
			batch, err := w.Batch()
			require.NoError(t, err)
			records, stored := int64(batches*w.RecordsPerBatch), int64(batches*len(batch))
			covers := func(records, bytes int64) func(Timing, error) {
				return func(got Timing, err error) {
					t.Helper()
					require.NoError(t, err)
					require.Positive(t, got.Elapsed)
					require.Equal(t, Timing{got.Elapsed, records, bytes}, got)
				}
			}
			dir := filepath.Join(t.TempDir(), "bench-0")
			covers(0, 0)(bench.Open(dir, segmentBytes))
			covers(records, stored)(bench.Append(w, batches))
			covers(records, records*int64(w.ValueBytes))(bench.Scan())
			covers(50, 50*int64(w.ValueBytes))(bench.Read(50))
			covers(50, 0)(bench.LookUp(50))
			require.NoError(t, bench.CloseLog())

			covers(records, stored)(bench.Open(dir, segmentBytes))
			require.NoError(t, bench.CloseLog())
			require.NoError(t, ForgetShutdown(dir))
			covers(records, stored)(bench.Open(dir, segmentBytes))
			require.NoError(t, bench.CloseLog())
		})
	}
}
