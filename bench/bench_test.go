package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/bench/internal/peer"
	"github.com/strake/strake/bench/internal/report"
	"github.com/strake/strake/log"
)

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

	rows := loadReport(t, saved).Rows
	require.Len(t, rows, len(idsOf((&lab{scale: quickScale}).sections())))
	for _, row := range rows {
		for _, target := range row.Targets {
			skipped := slices.ContainsFunc(row.Notes, func(note string) bool { return strings.HasPrefix(note, target.Subject+" was skipped") })
			require.True(t, skipped || row.Find(target.Key) != nil, "%s has no figure for %v", row.ID, target.Key)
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
	require.Contains(t, string(filled), loadReport(t, saved).Markdown())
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
		"-rounds 0":                      "must be positive",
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
