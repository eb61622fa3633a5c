package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/journalfile"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// leaveVolume writes to dir what is left of a volume after work and an ending: "close",
// "kill" or "power-loss".
func leaveVolume(dir, ending string, work func(*log.Volume) error) error {
	disk := simfs.New(1)
	defer disk.Mount()()
	v, err := log.OpenVolume(disk.Path("v"), log.VolumeOptions{})
	if err != nil {
		return err
	}
	defer v.Close()
	err = work(v)
	left := disk
	switch ending {
	case "close":
		err = errors.Join(err, v.Close())
	case "kill":
		left = disk.Kill()
	case "power-loss":
		left = disk.Crash(simfs.LoseAll)
	default:
		return fmt.Errorf("no such ending: %s", ending)
	}
	for name, data := range left.Files() {
		path := filepath.Join(dir, strings.TrimPrefix(name, "v/"))
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}
	return err
}

// appendToEach appends each value to each log, with a sync of its own.
func appendToEach(v *log.Volume, names []string, values ...string) (logs []*log.Log, err error) {
	for _, name := range names {
		l, err := v.Open(name, log.Options{})
		if err != nil {
			return nil, err
		}
		logs = append(logs, l)
	}
	for _, value := range values {
		for _, l := range logs {
			if _, err := l.Append(record.Record{Key: []byte("k"), Value: []byte(value)}); err != nil {
				return nil, err
			}
		}
	}
	return logs, nil
}

// volume ENDING DIR LOG... leaves a volume whose logs each have the records a, b and c.
func scriptVolume(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(leaveVolume(ts.MkAbs(args[1]), args[0], func(v *log.Volume) error {
		_, err := appendToEach(v, args[2:], "a", "b", "c")
		return err
	}))
}

// decide DIR leaves a volume after a power loss that took the marker of a commit from
// committed-0. The transaction in open-0 was never decided.
func scriptDecide(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(leaveVolume(ts.MkAbs(args[0]), "power-loss", func(v *log.Volume) error {
		logs, err := appendToEach(v, []string{"committed-0", "committed-1", "open-0"})
		ts.Check(err)
		var txns []*log.Txn
		for _, l := range logs {
			txn, err := l.Begin()
			ts.Check(err)
			_, err = txn.Append(record.Record{Value: []byte("in a transaction")})
			ts.Check(err)
			txns = append(txns, txn)
		}
		return v.Commit(txns[:2]...)
	}))
}

// strakeFails returns the standard error of a command that must exit with 1.
func strakeFails(t *testing.T, args ...string) string {
	t.Helper()
	p := startStrake(t, args...)
	require.NoError(t, p.in.Close())
	require.Equal(t, exitFailure, p.exitStatus(), "strake %v: %s", args, &p.stderr)
	return p.stderr.String()
}

// runningVolume has two logs with the record a, of which the first is parked.
func runningVolume(t *testing.T) (*log.Volume, []*log.Log) {
	v, err := log.OpenVolume(t.TempDir(), log.VolumeOptions{MaxAwake: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, v.Close()) })
	logs, err := appendToEach(v, []string{"t-0", "t-1"}, "a")
	require.NoError(t, err)
	require.Equal(t, 1, v.Stats().Awake)
	return v, logs
}

func TestCommandsReadTheLogsOfARunningVolumeAndRefuseToChangeThem(t *testing.T) {
	v, logs := runningVolume(t)
	parkings := v.Stats().Parkings
	for _, l := range logs {
		dir := l.Dir()
		assert.Equal(t, "a\n", strakeOutput(t, "", "consume", dir))
		assert.Regexp(t, `Volume +\S+ \(running\)`, strakeOutput(t, "", "describe", dir))
		assert.Contains(t, strakeOutput(t, "", "dump", dir), "base_offset=0")
		assert.Empty(t, strakeOutput(t, "", "txn", "list", dir))
		for _, call := range [][]string{{"repair"}, {"trim", "--before", "1"}, {"truncate", "--to", "0"}, {"clean", "--retention", "0"}} {
			strakeOutput(t, "", append(call, dir, "--dry-run")...)
			assert.Contains(t, strakeFails(t, append(call, dir)...), "another writer has the volume "+v.Dir())
		}
		assert.Contains(t, strakeFails(t, "produce", dir), "another writer has the volume "+v.Dir())
	}
	assert.Equal(t, "t:0:1\nt:1:1\n", strakeOutput(t, "", "offsets", v.Dir()))
	assert.Contains(t, strakeOutput(t, "", "dump", v.Dir(), "--records"), `"value":"a"`)
	assert.Contains(t, strakeFails(t, "repair", v.Dir()), "another writer has the volume "+v.Dir())
	strakeOutput(t, "", "repair", v.Dir(), "--dry-run")

	verifier := startStrake(t, "verify", v.Dir())
	found, err := io.ReadAll(verifier.out)
	require.NoError(t, err)
	assert.Equal(t, exitOK, verifier.exitStatus())
	assert.Equal(t, 2, bytes.Count(found, []byte(": ok, 1 record")))
	assert.Contains(t, verifier.stderr.String(), "is running, so its journal is not checked")

	assert.Equal(t, parkings, v.Stats().Parkings)
	for _, l := range logs {
		info, err := l.Append(record.Record{Value: []byte("b")})
		require.NoError(t, err)
		assert.EqualValues(t, 1, info.FirstOffset)
	}
}

func TestTheDirectoryOfAKilledBrokerIsVerifiedAndRecovered(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	killAfterAppend(t, dir, 4)
	assert.Equal(t, 4, strings.Count(strakeOutput(t, "", "verify", dir), "\n"))
	assert.Equal(t, 4, strings.Count(strakeOutput(t, "", "describe", dir, "--json"), `"volume":`))
	assert.Empty(t, strakeOutput(t, "", "repair", dir))

	require.NoError(t, vfs.At(dir).Remove(layout.JournalFiles[:]...))
	assert.Equal(t, 4, strings.Count(strakeOutput(t, "", "verify", dir), "\n"))
	assert.Equal(t, "needle\n", strakeOutput(t, "", "consume", filepath.Join(dir, "t-3")))
}

// follow starts a consumer, and returns a function that requires its next line.
func follow(t *testing.T, dir string) (next func(want string)) {
	consumer := startStrake(t, "consume", dir, "--follow")
	lines := bufio.NewScanner(consumer.out)
	return func(want string) {
		t.Helper()
		if !lines.Scan() {
			t.Fatalf("exit status %d before %q: %s", consumer.exitStatus(), want, &consumer.stderr)
		}
		require.Equal(t, want, lines.Text())
	}
}

func TestFollowKeepsUpWithALogThatParksWakesAndLeavesItsVolume(t *testing.T) {
	v, logs := runningVolume(t)
	next := follow(t, logs[0].Dir())
	next("a")
	for round := range 4 {
		if round == 2 {
			require.NoError(t, logs[0].Roll())
		}
		for _, l := range logs {
			_, err := l.Append(record.Record{Value: fmt.Append(nil, round)})
			require.NoError(t, err)
		}
		next(fmt.Sprint(round))
	}
	require.NoError(t, v.Close())
	strakeOutput(t, "alone\n", "produce", logs[0].Dir())
	next("alone")
}

func TestFollowGoesOnFromTheJournalWhenItsVolumeIsRecovered(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, leaveVolume(dir, "power-loss", func(v *log.Volume) error {
		_, err := appendToEach(v, []string{"t-0"}, "journaled")
		return err
	}))
	next := follow(t, filepath.Join(dir, "t-0"))
	next("journaled")
	v, err := log.OpenVolume(dir, log.VolumeOptions{})
	require.NoError(t, err)
	_, err = appendToEach(v, []string{"t-0"}, "new")
	require.NoError(t, err)
	next("new")
	require.NoError(t, v.Close())
}

// inProcess runs a command where the test can watch its files.
func inProcess(t *testing.T, args ...string) (stdout, stderr string, status int) {
	var out, notes strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&notes)
	status = exitCode(root.ExecuteContextC(t.Context()))
	return out.String(), notes.String(), status
}

func TestAFlippedBitInTheJournalIsPlacedOnce(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, leaveVolume(dir, "kill", func(v *log.Volume) error {
		_, err := appendToEach(v, []string{"t-0", "t-1"}, "a", "b")
		return err
	}))
	journal, err := readJournal(dir)
	require.NoError(t, err)
	require.Len(t, journal.Frames, 4)
	path := filepath.Join(dir, layout.JournalFiles[journal.Frames[0].File])
	intact, err := os.ReadFile(path)
	require.NoError(t, err)

	flips := map[int64]int64{0: 0, 20: 0} // to the start of their header or frame
	for _, f := range journal.Frames {
		flips[f.Position], flips[(f.Position+f.End)/2], flips[f.End-1] = f.Position, f.Position, f.Position
	}
	for flipped, start := range flips {
		damaged := bytes.Clone(intact)
		damaged[flipped] ^= 1
		require.NoError(t, os.WriteFile(path, damaged, 0o644))

		out, _, status := inProcess(t, "verify", dir, "--json")
		require.Equal(t, exitFailure, status, "byte %d", flipped)
		var found verificationJSON
		require.NoError(t, json.Unmarshal([]byte(out), &found), "byte %d: %s", flipped, out)
		require.True(t, found.Journal && !found.OK)
		require.Len(t, found.Damage, 1)
		assert.Equal(t, path, found.Damage[0].File)
		assert.Equal(t, start, found.Damage[0].Position)

		out, _, status = inProcess(t, "dump", path)
		assert.Equal(t, exitFailure, status, "byte %d", flipped)
		assert.Equal(t, 1, strings.Count(out, "\ndamage "), "byte %d: %s", flipped, out)
		assert.Contains(t, out, fmt.Sprintf("\ndamage position=%d ", start))
		assert.GreaterOrEqual(t, strings.Count(out, "\nframe "), len(journal.Frames)-1)
	}
}

// journalReads counts the reads of a journal's files that go beyond their header.
type journalReads struct {
	vfs.FS
	count atomic.Int64
}

func (r *journalReads) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := r.FS.Open(path, mode)
	if err != nil || !isJournalFile(filepath.Base(path)) {
		return file, err
	}
	return countedFile{file, &r.count}, nil
}

type countedFile struct {
	vfs.File
	count *atomic.Int64
}

func (f countedFile) ReadAt(p []byte, position int64) (int, error) {
	n, err := f.File.ReadAt(p, position)
	if position+int64(n) > journalfile.HeaderSize {
		f.count.Add(1)
	}
	return n, err
}

func TestGoingThroughACrashedVolumeDoesNotReadItsJournalForEachLog(t *testing.T) {
	names := make([]string, 40)
	for i := range names {
		names[i] = fmt.Sprint("t-", i)
	}
	for _, status := range []int{exitOK, exitFailure} {
		dir := t.TempDir()
		require.NoError(t, leaveVolume(dir, "power-loss", func(v *log.Volume) error {
			_, err := appendToEach(v, names, "a")
			return err
		}))
		if status == exitFailure {
			path := filepath.Join(dir, layout.JournalFiles[0])
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			data[journalfile.HeaderSize] ^= 1
			require.NoError(t, os.WriteFile(path, data, 0o644))
		}
		// A journal that has only just changed is read again.
		for _, name := range append(layout.JournalFiles[:], layout.VolumeFile) {
			require.NoError(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-time.Minute)))
		}
		reads := &journalReads{FS: vfs.OS{}}
		t.Cleanup(vfs.Mount(dir, reads))
		for _, command := range []string{"offsets", "describe", "verify", "repair"} {
			reads.count.Store(0)
			_, notes, got := inProcess(t, command, dir)
			assert.Less(t, reads.count.Load(), int64(len(names)/2), command)
			if command == "repair" {
				assert.Positive(t, reads.count.Load())
				assert.Equal(t, exitOK, got, notes)
			} else {
				assert.Equal(t, status, got, notes)
			}
		}
	}
}
