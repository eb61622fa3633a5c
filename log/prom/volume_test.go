package prom_test

import (
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/prom"
	"github.com/strake/strake/record"
)

func TestAVolumeIsReportedWhileThereIsOne(t *testing.T) {
	var v *log.Volume
	f := newFixture(t, prom.Options{Volume: func() *log.Volume { return v }})
	without := f.scrape()
	require.NotContains(t, without, "volume_logs")

	v, err := log.OpenVolume(f.disk.Path("volume"), log.VolumeOptions{MaxAwake: 1})
	require.NoError(t, err)
	t.Cleanup(func() { _ = v.Close() }) // it fails below
	var l *log.Log
	for _, name := range []string{"a", "b", "c"} {
		l, err = v.Open(name, log.Options{})
		require.NoError(t, err)
		f.append(l, 2)
	}
	stats, series := v.Stats(), f.scrape()
	for name, want := range map[string]int64{
		"logs": 3, "logs_awake": 1, "failed": 0, "parkings_total": 2, "checkpoints_total": 0,
		"journal_entries_total": 6, "journal_sync_duration_seconds_count": 6, "journal_bypasses_total": 0,
		"journal_size_bytes": stats.JournalBytes, "journal_pending_bytes": stats.PendingBytes, "journal_written_bytes_total": stats.WrittenBytes,
	} {
		require.Contains(t, series, "volume_"+name)
		require.EqualValues(t, want, series["volume_"+name], name)
	}
	require.Len(t, series, len(without)+36, "all but the histogram's last bucket")

	f.disk.Inject(simfs.Fault{Only: simfs.Sync})
	_, err = l.Append(record.Record{})
	require.ErrorIs(t, err, log.ErrFailed)
	require.EqualValues(t, 1, f.scrape()["volume_failed"])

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
