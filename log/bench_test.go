package log_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var benchRecord = record.Record{Key: make([]byte, 16), Value: make([]byte, 100)}

// scaled shrinks a size under -short, which only shows that a benchmark runs.
func scaled(n int) int {
	if testing.Short() {
		return n / 100
	}
	return n
}

func unsyncedLog(b *testing.B) *log.Log {
	return openLog(b, b.TempDir(), log.Options{Sync: log.SyncNever})
}

func BenchmarkAppend(b *testing.B) {
	for _, n := range []int{1, 100} {
		records := slices.Repeat([]record.Record{benchRecord}, n)
		batch := encode(record.Encoding{}, records...)
		for _, call := range []string{"Append", "AppendBatch"} {
			b.Run(fmt.Sprintf("call=%s/records=%d", call, n), func(b *testing.B) {
				l, encoded := unsyncedLog(b), call == "AppendBatch"
				b.SetBytes(int64(len(batch)))
				b.ReportAllocs()
				for b.Loop() {
					if encoded {
						must(l.AppendBatch(batch))
					} else {
						must(l.Append(records...))
					}
				}
			})
		}
	}
}

func BenchmarkSyncedAppend(b *testing.B) {
	for _, perCore := range []int{1, 32} {
		b.Run(fmt.Sprint("writers-per-core=", perCore), func(b *testing.B) {
			l := openLog(b, b.TempDir(), log.Options{})
			b.SetParallelism(perCore)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					must(l.Append(benchRecord))
				}
			})
			b.ReportMetric(float64(b.N)/float64(l.Stats().SyncLatency.Count), "appends/sync")
		})
	}
}

func BenchmarkRead(b *testing.B) {
	l, n, ctx := unsyncedLog(b), int64(scaled(1_000_000)), b.Context()
	records := slices.Repeat([]record.Record{benchRecord}, 10)
	for offset := int64(0); offset < n; offset += int64(len(records)) {
		for i := range records {
			records[i].Timestamp = time.UnixMilli(offset)
		}
		must(l.Append(records...))
	}
	check(l.Sync())
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		name  string
		bytes int64
		run   func()
	}{
		{"Scan", l.Stats().Bytes, func() { check(l.Scan(ctx, 0, log.ReadCommitted, func(*record.View) bool { return true })) }},
		{"Records", l.Stats().Bytes, func() {
			for _, err := range l.Records(0, log.ReadCommitted) {
				check(err)
			}
		}},
		{"ScanOne", 0, func() {
			check(l.Scan(ctx, random.Int64N(n), log.ReadCommitted, func(*record.View) bool { return false }))
		}},
		{"Fetch64KiB", 0, func() {
			f := must(l.Fetch(ctx, log.FetchRequest{Offset: random.Int64N(n), MaxBytes: 64 << 10}))
			must(f.WriteTo(io.Discard))
			check(f.Close())
		}},
		{"ListOffsetByTime", 0, func() { must(l.ListOffset(ctx, random.Int64N(n), log.ReadCommitted)) }},
		{"Metadata", 0, func() { must(l.Metadata(ctx, log.MetadataFilter{})) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(c.bytes)
			b.ReportAllocs()
			for b.Loop() {
				c.run()
			}
		})
	}
}

// No cost here should depend on how many transactions are open.
func BenchmarkOpenTransactions(b *testing.B) {
	for _, c := range []struct {
		name string
		// run is given the transactions in turn, the oldest first.
		run func(l *log.Log, tx **log.Txn)
	}{
		{"append", func(l *log.Log, _ **log.Txn) { must(l.Append(benchRecord)) }},
		{"append-to-each", func(_ *log.Log, tx **log.Txn) { must((*tx).Append(benchRecord)) }},
		{"last-stable", func(l *log.Log, _ **log.Txn) { l.Offsets() }},
		{"move-last-stable", func(l *log.Log, tx **log.Txn) {
			before := l.Offsets().LastStable
			check((*tx).Commit())
			*tx = must(l.Begin())
			if must((*tx).Append(benchRecord)); l.Offsets().LastStable == before {
				panic("the last stable offset stood still")
			}
		}},
	} {
		for _, n := range []int{10, scaled(100_000)} {
			b.Run(fmt.Sprintf("op=%s/open=%d", c.name, n), func(b *testing.B) {
				l, open := unsyncedLog(b), make([]*log.Txn, n)
				for i := range open {
					open[i] = must(l.Begin())
					must(open[i].Append(benchRecord))
				}
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					c.run(l, &open[i%n])
				}
			})
		}
	}
}

func BenchmarkCompaction(b *testing.B) {
	for _, c := range []struct{ records, mapMiB int }{{1_000_000, 1024}, {10_000_000, 1024}, {10_000_000, 64}} {
		n := scaled(c.records)
		b.Run(fmt.Sprintf("records=%d/map=%dMiB", n, c.mapMiB), func(b *testing.B) {
			opts := log.Options{
				Sync: log.SyncNever, SegmentBytes: 128 << 20,
				Compaction: log.Compaction{Enabled: true, KeyMapBytes: int64(scaled(c.mapMiB << 20))},
			}
			for b.Loop() {
				b.StopTimer()
				l := openLog(b, b.TempDir(), opts)
				appendEachKeyTwice(l, n)
				b.StartTimer()
				done := must(l.Clean(b.Context())).Compacted
				b.StopTimer()
				require.EqualValues(b, n/2, done.Records)
				b.ReportMetric(float64(done.Passes), "passes")
				check(l.Close())
				check(os.RemoveAll(l.Dir()))
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/record")
		})
	}
}

// appendEachKeyTwice shuffles them, so that nearly every batch loses some records.
func appendEachKeyTwice(l *log.Log, n int) {
	batch, filler := make([]record.Record, 100), make([]byte, 32)
	for keys := range slices.Chunk(rand.New(rand.NewPCG(1, 1)).Perm(n), len(batch)) {
		for i, key := range keys {
			batch[i].Key = binary.BigEndian.AppendUint64(append(batch[i].Key[:0], "customer"...), uint64(key/2))
			batch[i].Value = filler
		}
		must(l.Append(batch[:len(keys)]...))
	}
	check(l.Roll())
	check(l.Sync())
}
