package main

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/bench/internal/report"
)

func TestBrokerRowsMeasureAndProfileRealProcesses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	dir := t.TempDir()
	saved, profile := filepath.Join(dir, "run.json"), filepath.Join(dir, "cpu")
	require.NoError(t, run(t.Context(), []string{
		"-dir", t.TempDir(), "-quick", "-peers", "none", "-json", saved, "-cpuprofile", profile,
		"-rows", "broker-stream-50-synced,broker-single-32-synced,broker-deliver-1000-synced,cluster-failover",
	}, io.Discard, io.Discard))
	rows := loadReport(t, saved).Rows
	require.Len(t, rows, 4)
	for _, row := range rows {
		require.NotNil(t, row.Find(report.Key{Subject: strake}), row.ID)
		for _, series := range row.Series {
			require.Positive(t, series.Median(), "%s: %v", row.ID, series.Key)
		}
	}
	written, err := os.Stat(profile + ".broker-stream-50-synced.trial-1.node-1")
	require.NoError(t, err)
	require.Positive(t, written.Size())
}

func TestReaderNoticesWhatWasNotWritten(t *testing.T) {
	for name, c := range map[string]struct {
		order, failed []int64
		spoil         func(*kgo.Record)
		isRight       bool
	}{
		"as written":        {order: []int64{0, 1, 2}, isRight: true},
		"failed and absent": {order: []int64{0, 2}, failed: []int64{1}, isRight: true},
		"failed but there":  {order: []int64{0, 1, 2}, failed: []int64{1}, isRight: true},
		"lost":              {order: []int64{0, 2}},
		"repeated":          {order: []int64{0, 1, 1}},
		"reordered":         {order: []int64{1, 0, 2}},
		"changed":           {order: []int64{0}, spoil: func(r *kgo.Record) { r.Value[50]++ }},
		"cut short":         {order: []int64{0}, spoil: func(r *kgo.Record) { r.Value = r.Value[:3] }},
		"misplaced":         {order: []int64{0}, spoil: func(r *kgo.Record) { r.Partition++ }},
	} {
		w := &writer{failed: c.failed}
		sent := &traffic{value: newValue(valueBytes), writers: []*writer{w}}
		records := []*kgo.Record{sent.next(w), sent.next(w), sent.next(w)}
		if c.spoil != nil {
			c.spoil(records[0])
		}
		r := &reader{traffic: sent, read: make([]int64, 1), ends: map[int32]int64{0: 4}}
		isRight := true
		for _, i := range c.order {
			isRight = isRight && r.check(records[i]) == nil
		}
		require.Equal(t, c.isRight, isRight, name)
		require.ErrorContains(t, r.checkEnds(), "has 4 records, and 3 were written")
	}
}
