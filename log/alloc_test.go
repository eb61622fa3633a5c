//go:build !race

// The race detector makes sync.Pool drop what it is given.

package log_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestHotPathsAllocateNothing(t *testing.T) {
	l := openLog(t, t.TempDir(), log.Options{Sync: log.SyncNever})
	r, tx, ctx := pair("key", "value"), must(l.Begin()), t.Context()
	plain, sequenced, sequence := encode(record.Encoding{}, r, r), idempotent(7, 0, 0, r), int32(0)
	hundred, scanned := slices.Repeat([]record.Record{r}, 100), 0
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"Append", func() { must(l.Append(r)) }},
		{"Append of a hundred", func() { must(l.Append(hundred...)) }},
		{"Txn.Append", func() { must(tx.Append(r)) }},
		{"AppendBatch", func() { must(l.AppendBatch(plain)) }},
		{"AppendBatch of a producer", func() {
			sequence++
			sequenced.SetProducer(record.Producer{ID: 7, Sequence: sequence})
			must(l.AppendBatch(sequenced))
		}},
		{"Offsets", func() { l.Offsets() }},
		{"Scan", func() {
			check(l.Scan(ctx, log.Earliest, log.ReadUncommitted, func(*record.View) bool {
				scanned++
				return true
			}))
		}},
	} {
		require.Zero(t, testing.AllocsPerRun(200, c.run), c.name)
	}
	require.EqualValues(t, 201*l.Offsets().LogEnd, scanned)
}
