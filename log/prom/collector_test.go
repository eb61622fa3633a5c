package prom_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/prom"
	"github.com/strake/strake/record"
)

// A fixture is a collector over partitions that a test changes between scrapes.
type fixture struct {
	t          *testing.T
	disk       *simfs.FS
	partitions []prom.Partition
	registry   *prometheus.Registry
}

func newFixture(t *testing.T, opts prom.Options) *fixture {
	f := &fixture{t: t, disk: simfs.New(1), registry: prometheus.NewPedanticRegistry()}
	t.Cleanup(f.disk.Mount())
	f.registry.MustRegister(prom.NewCollector(func(yield func(prom.Partition) bool) { slices.Values(f.partitions)(yield) }, opts))
	return f
}

func (f *fixture) add(topic string, index int32, opts log.Options) *log.Log {
	opts.SegmentBytes = 64 << 10
	l, err := log.Open(f.disk.Path(fmt.Sprintf("%s-%d", topic, index)), opts)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = l.Close() }) // one that a test has failed says so again
	f.partitions = append(f.partitions, prom.Partition{Topic: topic, Index: index, Log: l})
	return l
}

func (f *fixture) append(l *log.Log, batches int) {
	for range batches {
		_, err := l.Append(record.Record{Key: []byte("k"), Value: []byte("v")}, record.Record{Key: []byte("k"), Value: []byte("w")})
		require.NoError(f.t, err)
	}
}

// batchBytes is the size of each batch that append adds.
const batchBytes = 79

// scrape returns every series, named as "segments" or "partition_segments 3 orders".
func (f *fixture) scrape() map[string]float64 {
	families, err := f.registry.Gather()
	require.NoError(f.t, err)
	series := make(map[string]float64)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "strake_")
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			h := m.GetHistogram()
			if h == nil {
				series[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
				continue
			}
			series[name+"_count"], series[name+"_sum"] = float64(h.GetSampleCount()), h.GetSampleSum()
			for _, bucket := range h.GetBucket() {
				series[fmt.Sprint(name, "_bucket ", bucket.GetUpperBound())] = float64(bucket.GetCumulativeCount())
			}
		}
	}
	return series
}

func (f *fixture) expect(want map[string]float64) {
	f.t.Helper()
	require.Subset(f.t, f.scrape(), want)
}

func TestOffsetsAndSizesAreReportedForEachLogAndInTotal(t *testing.T) {
	f := newFixture(t, prom.Options{})
	orders := f.add("orders", 3, log.Options{Mode: log.Replicated})
	f.append(orders, 2)
	require.NoError(t, orders.Roll())
	f.append(orders, 3)
	require.NoError(t, orders.SetHighWatermark(6))
	require.NoError(t, orders.DeleteBefore(5))
	f.append(f.add("clicks", 0, log.Options{Sync: log.SyncNever}), 1)
	f.expect(map[string]float64{
		"partition_log_start_offset 3 orders": 5, "partition_high_watermark 3 orders": 6, "partition_log_end_offset 3 orders": 10,
		"partition_segments 3 orders": 1, "partition_size_bytes 3 orders": 3 * batchBytes,
		"partition_appended_bytes_total 3 orders": 5 * batchBytes, "partition_log_end_offset 0 clicks": 2,
		"logs": 2, "logs_omitted": 0, "segments": 2, "size_bytes": 4 * batchBytes, "uncommitted_offsets": 4, "unsynced_offsets": 2,
		"appended_batches_total": 6, "appended_records_total": 12, "appended_bytes_total": 6 * batchBytes,
		"rolls_total": 1, "deleted_bytes_total": 2 * batchBytes,
	})
}

func TestTheOldestTransactionAgesByTheLogsClock(t *testing.T) {
	f, now := newFixture(t, prom.Options{}), time.UnixMilli(1_700_000_000_000)
	var open []*log.Txn
	for index := range int32(2) {
		l := f.add("orders", index, log.Options{Clock: func() time.Time { return now }})
		f.append(l, 1)
		txn, err := l.Begin()
		require.NoError(t, err)
		_, err = txn.Append(record.Record{})
		require.NoError(t, err)
		open, now = append(open, txn), now.Add(time.Minute)
	}
	f.expect(map[string]float64{
		"oldest_transaction_age_seconds": 120, "partition_oldest_transaction_age_seconds 1 orders": 60,
		"partition_last_stable_offset 0 orders": 2, "partition_high_watermark 0 orders": 3,
	})
	require.NoError(t, open[0].Commit())
	f.expect(map[string]float64{"oldest_transaction_age_seconds": 60, "partition_oldest_transaction_age_seconds 0 orders": 0})
}

func TestCleaningAndTieringAreCounted(t *testing.T) {
	f := newFixture(t, prom.Options{})
	for _, l := range []*log.Log{
		f.add("compacted", 0, log.Options{Compaction: log.Compaction{Enabled: true, KeyMapBytes: 1 << 20}}),
		f.add("tiered", 0, log.Options{Tier: log.Tier{URL: "file://" + f.disk.Path("store"), Local: log.Retention{Bytes: log.KeepNone}}}),
	} {
		f.append(l, 3)
		require.NoError(t, l.Roll())
		_, err := l.Clean(t.Context())
		require.NoError(t, err)
	}
	const lastRecordAlone = batchBytes - 9
	f.expect(map[string]float64{
		"cleanings_total": 2, "compacted_bytes_total": 3*batchBytes - lastRecordAlone, "tiered_bytes_total": 3 * batchBytes,
		"partition_size_bytes 0 tiered": 3 * batchBytes, "partition_local_size_bytes 0 tiered": 0, "local_size_bytes": lastRecordAlone,
	})
}

func TestAFailedSyncShows(t *testing.T) {
	f := newFixture(t, prom.Options{})
	f.append(f.add("orders", 0, log.Options{}), 1)
	l := f.add("orders", 1, log.Options{})
	f.append(l, 1)
	f.disk.Inject(simfs.Fault{Only: simfs.Sync})
	_, err := l.Append(record.Record{})
	require.ErrorIs(t, err, log.ErrFailed)
	f.expect(map[string]float64{"logs_failed": 1, "partition_failed 0 orders": 0, "partition_failed 1 orders": 1})
}

func TestHistogramsAreCumulativeAndInSeconds(t *testing.T) {
	f := newFixture(t, prom.Options{})
	l := f.add("orders", 0, log.Options{})
	f.append(l, 20)
	stats, series := l.Stats(), f.scrape()
	require.EqualValues(t, 20, series["append_duration_seconds_count"])
	for name, latency := range map[string]log.Latency{"append": stats.AppendLatency, "sync": stats.SyncLatency} {
		require.Equal(t, latency.Sum.Seconds(), series[name+"_duration_seconds_sum"])
		for bound, buckets := range map[string]int{"1e-06": 1, "6.4e-05": 7, "0.001024": 11, "8.388608": 24} {
			var want int64
			for _, n := range latency.Buckets[:buckets] {
				want += n
			}
			require.Subset(t, series, map[string]float64{name + "_duration_seconds_bucket " + bound: float64(want)})
		}
	}
}

func TestCountersNeitherFallNorRepeatAsLogsComeAndGo(t *testing.T) {
	f := newFixture(t, prom.Options{})
	l := f.add("orders", 0, log.Options{})
	expect := func(logs, batches float64) {
		t.Helper()
		f.expect(map[string]float64{"logs": logs, "appended_batches_total": batches, "append_duration_seconds_count": batches})
	}
	f.append(l, 2)
	expect(1, 2)
	with := f.partitions
	f.partitions = nil
	expect(0, 2)
	f.partitions = with
	expect(1, 2)

	f.append(l, 1)
	require.NoError(t, l.Close())
	f.partitions = nil
	expect(0, 3)
	expect(0, 3)
	require.NotContains(t, f.scrape(), "partition_segments 0 orders")

	f.append(f.add("orders", 0, log.Options{}), 1)
	expect(1, 4)
}

func TestTheNumberOfSeriesIsBounded(t *testing.T) {
	const totals = 19 + 2*(24+2) // Prometheus adds the two buckets without a bound
	for limit, labelled := range map[int]int{0: 1000, 2: 2, -1: 0} {
		f := newFixture(t, prom.Options{MaxPartitions: limit})
		l := f.add("orders", 9999, log.Options{})
		for index := int32(9998); index >= 0; index-- {
			f.partitions = append(f.partitions, prom.Partition{Topic: "orders", Index: index, Log: l})
		}
		series := f.scrape()
		require.Len(t, series, totals+10*labelled)
		require.EqualValues(t, 10_000-labelled, series["logs_omitted"])
		require.NotContains(t, series, fmt.Sprintf("partition_segments %d orders", labelled))
	}
}

func TestOddPartitionsDoNotFailTheScrape(t *testing.T) {
	f := newFixture(t, prom.Options{})
	l := f.add("orders", 0, log.Options{})
	f.append(l, 1)
	require.NoError(t, f.add("closed", 0, log.Options{}).Close())
	f.partitions = append(f.partitions, f.partitions[0], prom.Partition{Topic: "no log"}, prom.Partition{Topic: "a\xff", Log: l})
	f.expect(map[string]float64{"logs": 2, "logs_failed": 0, "appended_batches_total": 1, "partition_log_end_offset 0 a\uFFFD": 2})
}

func TestLogsWithTheSameLabelsAreAllInTheTotals(t *testing.T) {
	f := newFixture(t, prom.Options{MaxPartitions: 2})
	f.append(f.add("orders", 0, log.Options{}), 1)
	f.append(f.add("twin", 0, log.Options{}), 2)
	f.append(f.add("orders", 1, log.Options{}), 4)
	f.partitions[1].Topic = "orders"
	f.expect(map[string]float64{
		"logs": 3, "logs_omitted": 1, "appended_batches_total": 7,
		"partition_log_end_offset 0 orders": 2, "partition_log_end_offset 1 orders": 8,
	})
}

func TestScrapesRunBesideAppendsAndClose(t *testing.T) {
	f := newFixture(t, prom.Options{})
	l := f.add("orders", 0, log.Options{})
	var scrapers sync.WaitGroup
	for range 2 {
		scrapers.Go(func() {
			for range 20 {
				_, err := f.registry.Gather()
				assert.NoError(t, err)
			}
		})
	}
	f.append(l, 50)
	require.NoError(t, l.Close())
	scrapers.Wait()
	f.expect(map[string]float64{"appended_batches_total": 50})
}

func TestEveryMetricIsWellNamedAndInTheManual(t *testing.T) {
	f := newFixture(t, prom.Options{})
	f.add("orders", 0, log.Options{})
	problems, err := testutil.GatherAndLint(f.registry)
	require.NoError(t, err)
	require.Empty(t, problems)

	manual, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	families, err := f.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		require.Contains(t, string(manual), "`"+family.GetName()+"`")
	}
}
