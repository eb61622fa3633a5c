package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
)

func TestMain(m *testing.M) {
	exitIfChild()
	m.Run()
}

// bench runs the command without Java on the PATH, and returns what it printed.
func bench(t *testing.T, args ...string) (string, error) {
	t.Helper()
	t.Setenv("PATH", "")
	dir := t.TempDir()
	var stdout bytes.Buffer
	err := run(t.Context(), append([]string{"-dir", dir}, args...), &stdout, io.Discard)
	left, _ := os.ReadDir(dir)
	require.Empty(t, left, "files left behind")
	return stdout.String(), err
}

func loadReport(t *testing.T, path string) *report.Report {
	t.Helper()
	results, err := report.Load(path)
	require.NoError(t, err)
	return results
}

func TestEveryRowRunsAndRendersFromItsJSON(t *testing.T) {
	dir := t.TempDir()
	saved, page, chart := filepath.Join(dir, "run.json"), filepath.Join(dir, "page.md"), filepath.Join(dir, "chart.svg")
	printed, err := bench(t, "-quick", "-json", saved)
	require.NoError(t, err)
	require.Contains(t, printed, "Kafka was skipped")
	require.Contains(t, printed, chronicleName+" was skipped")
	if runtime.GOOS == "linux" {
		require.NotContains(t, printed, "not cut in place")
	}

	rows := loadReport(t, saved).Rows
	require.Len(t, rows, len(idsOf((&lab{scale: quickScale}).sections())))
	for _, row := range rows {
		measures := digests[row.ID].Measures
		if measures == nil {
			measures = []string{""}
		}
		for _, measure := range measures {
			shown := slices.ContainsFunc(row.Series, func(s report.Series) bool { return s.Measure == measure })
			require.True(t, shown || len(row.Series) == 0, "%s has no %q for the table", row.ID, measure)
		}
		for _, target := range row.Targets {
			skipped := slices.ContainsFunc(row.Notes, func(note string) bool { return strings.HasPrefix(note, target.Subject+" was skipped") })
			uncounted := target.Measure == writtenMeasure && slices.Contains(row.Notes, uncountedNote)
			require.True(t, skipped || uncounted || row.Find(target.Key) != nil, "%s has no figure for %v", row.ID, target.Key)
		}
	}

	docs, err := os.ReadFile("../docs/benchmarks.md")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(page, docs, 0o644))
	again, err := bench(t, "-from", saved, "-markdown", page, "-svg", chart)
	require.NoError(t, err)
	require.Equal(t, printed, again)
	filled, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Contains(t, string(filled), loadReport(t, saved).Markdown(digests))
	require.NotRegexp(t, `\b(met|missed)\b`, loadReport(t, saved).Markdown(digests))
	drawn, err := os.ReadFile(chart)
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(drawn, &svg))
	require.Contains(t, svg.Texts, peer.Tidwall.Name)
}

func TestMergeReplacesOnlyTheRowsThatRan(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "run.json")
	_, err := bench(t, "-quick", "-json", saved, "-rows", "replica,look-up")
	require.NoError(t, err)
	before := loadReport(t, saved).Rows

	_, err = bench(t, "-quick", "-json", saved, "-merge", "-rounds", "2", "-rows", "batch-lz4,replica")
	require.NoError(t, err)
	after := loadReport(t, saved).Rows
	require.Len(t, after, 3)
	require.Equal(t, "batch-lz4", after[0].ID)
	require.Len(t, after[1].Series[0].Samples, 2)
	require.Equal(t, before[1], after[2])

	_, err = bench(t, "-json", saved, "-merge", "-rows", "replica")
	require.ErrorContains(t, err, "cannot be merged")
}

func TestALaterFileReplacesTheRowsOfAnEarlierOne(t *testing.T) {
	dir := t.TempDir()
	save := func(name, machine string, rows ...report.Row) string {
		path := filepath.Join(dir, name)
		require.NoError(t, (&report.Report{Machine: machine, Rows: rows}).Save(path))
		return path
	}
	first := save("first", "here", report.Row{ID: "replica", Title: "old"}, report.Row{ID: "get", Title: "kept"})
	second := save("second", "here", report.Row{ID: "append-1", Title: "added"}, report.Row{ID: "replica", Title: "new"})
	printed, err := bench(t, "-from", first+","+second, "-print", "markdown")
	require.NoError(t, err)
	require.Regexp(t, `(?s)added.*new.*kept`, printed)
	require.NotContains(t, printed, "old")

	_, err = bench(t, "-from", first+","+save("third", "there", report.Row{ID: "get"}))
	require.ErrorContains(t, err, "third: runs on different machines")
}

func TestCustomRowRunsTheChosenPeers(t *testing.T) {
	for _, mode := range []string{"always", "never", "5ms"} {
		printed, err := bench(t, "-quick", "-sync", mode, "-writers", "3", "-batch", "7", "-record-size", "999", "-peers", "nats")
		require.NoError(t, err)
		require.Contains(t, printed, "7 × 999 B")
		require.Contains(t, printed, "NATS")
		require.NotContains(t, printed, "tidwall")
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	for args, message := range map[string]string{
		"-rows nothing":                  "no row matches",
		"-rows get -skip g*":             "leaves no row",
		"-peers redis":                   "not none or one of",
		"-sync sometimes":                "want always, never",
		"-record-size 1":                 "at least 8",
		"-record-size 1000000 -batch 99": "more than 8 MiB",
		"-sync 1ns":                      "at least 1ms",
		"-writers 1000000000":            "at most 10000",
		"-writers 9000 -batch 9000":      "at most 1 GiB",
		"-writers 2 -svg x":              "only standard rows",
		"-dir flags.go":                  "-dir: flags.go is not a directory",
		"-json absent/x":                 "-json: stat absent",
		"-markdown absent":               "-markdown: stat absent",
		"-rounds 0":                      "must be positive",
		"-span 0":                        "must be positive",
		"-trial 0":                       "must be positive",
		"-partitions 29":                 "between 30 and",
		"-baseline absent":               "-baseline: exec",
		"-strake x -cpuprofile y":        "takes no -strake",
		"-logs 9":                        "between 10 and",
		"-merge":                         "needs -json",
		"-merge -json x -peers none":     "whole rows",
		"-from x -rows get":              "measures nothing",
		"get":                            "unexpected argument",
	} {
		_, err := bench(t, strings.Fields(args)...)
		require.ErrorContains(t, err, message, args)
	}
}

func TestReadBackNoticesWhatWasNotWritten(t *testing.T) {
	for name, spoil := range map[string]func([][]byte) [][]byte{
		"lost":      func(v [][]byte) [][]byte { return v[:2] },
		"repeated":  func(v [][]byte) [][]byte { return append(v, v[2]) },
		"reordered": func(v [][]byte) [][]byte { return [][]byte{v[1], v[0], v[2]} },
		"cut short": func(v [][]byte) [][]byte { return [][]byte{v[0], v[1], v[2][:3]} },
		"changed": func(v [][]byte) [][]byte {
			v[1][50]++
			return v
		},
	} {
		store, err := peer.Strake.Open(t.TempDir(), peer.Settings{Sync: log.SyncNever})
		require.NoError(t, err)
		values := newValues(3, valueBytes)
		stamp(values, 0)
		require.NoError(t, store.Appender(spoil(values))())
		require.Error(t, readBack(store, 0, valueBytes, 3), name)
		require.NoError(t, store.Close())
	}
}

func TestReadBackOfABurstNoticesMisplacedBatches(t *testing.T) {
	l := &lab{scale: quickScale, dir: t.TempDir(), dataSets: map[string]any{}}
	b, err := l.encodeBurst(unsynced(2).encoded())
	require.NoError(t, err)
	b.batches = 3
	for _, order := range [][]int64{{0, 1, 2}, {0, 2, 1}, {0, 1, 1}, {0, 1}, {0, 1, 2, 0}} {
		lg, err := log.Open(t.TempDir(), log.Options{Sync: log.SyncNever})
		require.NoError(t, err)
		for _, i := range order {
			_, err := lg.AppendBatch(b.batch(i))
			require.NoError(t, err)
		}
		require.Equal(t, slices.Equal(order, []int64{0, 1, 2}), b.readBack(lg, 1) == nil, order)
		require.NoError(t, lg.Close())
	}
}

func TestConfinedReadsCoverEvenlySpreadBatches(t *testing.T) {
	choose, random := dataSet{perBatch: 2, batches: 30}.inSpreadBatches(3), rand.New(rand.NewPCG(1, 1))
	chosen := map[int64]bool{}
	for range 200 {
		chosen[choose(random)] = true
	}
	require.Equal(t, []int64{0, 1, 20, 21, 40, 41}, slices.Sorted(maps.Keys(chosen)))
}

func TestStreamRowMeasuresTheRealCommands(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	saved := filepath.Join(t.TempDir(), "run.json")
	require.NoError(t, run(t.Context(), []string{"-dir", t.TempDir(), "-quick", "-rows", "stream", "-json", saved}, io.Discard, io.Discard))
	row := loadReport(t, saved).Rows[0]
	for _, measure := range []string{"produce of 2 MiB", "consume of 2 MiB"} {
		series := row.Find(report.Key{Subject: strake, Measure: measure})
		require.NotNil(t, series, measure)
		require.Greater(t, series.Median(), float64(1<<20), measure)
	}
}
