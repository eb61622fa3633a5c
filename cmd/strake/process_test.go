package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const patience = time.Minute

// A process is a running strake, with pipes to it.
type process struct {
	*exec.Cmd
	in     io.WriteCloser
	out    io.ReadCloser
	stderr bytes.Buffer
}

func startStrake(t *testing.T, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	p := &process{Cmd: exec.CommandContext(ctx, "strake", args...)}
	var err error
	p.in, err = p.StdinPipe()
	require.NoError(t, err)
	p.out, err = p.StdoutPipe()
	require.NoError(t, err)
	p.Stderr = &p.stderr
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
	})
	return p
}

func (p *process) send(t *testing.T, text string) {
	t.Helper()
	_, err := io.WriteString(p.in, text)
	require.NoError(t, err)
}

func (p *process) exitStatus() int {
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// strakeOutput runs a command that must succeed.
func strakeOutput(t *testing.T, input string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "strake", args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "strake %v: %s", args, &stderr)
	return string(out)
}

// logWith returns a log, t-0, that holds these lines.
func logWith(t *testing.T, lines string, flags ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "t-0")
	strakeOutput(t, lines, append([]string{"produce", dir}, flags...)...)
	return dir
}

func awaitHighWatermark(t *testing.T, dir string, offset int) {
	t.Helper()
	want := fmt.Sprintf("t:0:%d\n", offset)
	for deadline := time.Now().Add(patience); strakeOutput(t, "", "offsets", dir) != want; {
		require.True(t, time.Now().Before(deadline), "the high watermark never reached %d", offset)
	}
}

func numberedLines(count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, "line %d\n", i)
	}
	return lines.String()
}

func TestAMillionLinesComeBackAndDescribeAgreesWithTheFiles(t *testing.T) {
	const count = 1_000_000
	lines := numberedLines(count)
	dir := logWith(t, lines, "--segment-bytes", "1MiB")
	require.True(t, lines == strakeOutput(t, "", "consume", dir), "consume printed something else")

	var described descriptionJSON
	require.NoError(t, json.Unmarshal([]byte(strakeOutput(t, "", "describe", dir, "--json")), &described))
	files, err := filepath.Glob(filepath.Join(dir, "*.log"))
	require.NoError(t, err)
	require.Len(t, described.Segments, len(files))
	var total int64
	for i, s := range described.Segments {
		info, err := os.Stat(files[i])
		require.NoError(t, err)
		assert.Equal(t, info.Name(), layout.Name(s.BaseOffset, layout.Log))
		assert.Equal(t, info.Size(), s.SizeBytes)
		assert.Equal(t, info.ModTime().UnixMilli(), s.LastModified)
		assert.LessOrEqual(t, info.Size(), int64(1<<20))
		total += info.Size()
	}
	assert.Equal(t, len(files), described.SegmentCount)
	assert.Equal(t, total, described.SizeBytes)
	assert.EqualValues(t, count, described.LogEndOffset)
}

func TestTheTransactionOfAKilledProducerNeverAppears(t *testing.T) {
	dir := logWith(t, "before\n")
	producer := startStrake(t, "produce", dir, "--txn", "commit")
	for end := 2; end <= 3; end++ {
		producer.send(t, "doomed\n")
		awaitHighWatermark(t, dir, end)
		assert.Equal(t, "t:0:1\n", strakeOutput(t, "", "offsets", dir, "--time", "-1", "--isolation", "committed"))
	}
	assert.Contains(t, strakeOutput(t, "", "describe", dir), "held back by the open transaction")

	require.NoError(t, producer.Process.Kill())
	producer.exitStatus()
	assert.Equal(t, "before\n", strakeOutput(t, "", "consume", dir, "--isolation", "committed"))
	strakeOutput(t, "after\n", "produce", dir)
	assert.Equal(t, "before\nafter\n", strakeOutput(t, "", "consume", dir, "--isolation", "committed"))
	assert.Equal(t, "before\ndoomed\ndoomed\nafter\n", strakeOutput(t, "", "consume", dir))
}

func TestTxnAbortEndsTheTransactionOfAKilledProducer(t *testing.T) {
	dir := logWith(t, "")
	producer := startStrake(t, "produce", dir, "--txn", "commit")
	producer.send(t, "doomed\n")
	awaitHighWatermark(t, dir, 1)
	require.NoError(t, producer.Process.Kill())
	producer.exitStatus()

	var open transactionJSON
	require.NoError(t, json.Unmarshal([]byte(strakeOutput(t, "", "txn", "list", dir, "--json")), &open))
	strakeOutput(t, "", "txn", "abort", dir, "--producer-id", fmt.Sprint(open.ProducerID))
	assert.Equal(t, "t:0:2\n", strakeOutput(t, "", "offsets", dir, "--isolation", "committed"))
}

func TestAnInterruptAbortsATransactionEvenAsItsInputEnds(t *testing.T) {
	dir := logWith(t, "")
	producer := startStrake(t, "produce", dir, "--txn", "commit")
	producer.send(t, "doomed\n")
	awaitHighWatermark(t, dir, 1)
	require.NoError(t, producer.Process.Signal(os.Interrupt))
	require.NoError(t, producer.in.Close())

	assert.Equal(t, exitFailure, producer.exitStatus())
	assert.Contains(t, producer.stderr.String(), "interrupted; the transaction is aborted")
	assert.Empty(t, strakeOutput(t, "", "consume", dir, "--isolation", "committed"))
	assert.Equal(t, "t:0:2\n", strakeOutput(t, "", "offsets", dir, "--isolation", "committed"))
}

func TestProduceHoldsNoLineBackAndStopsAtAnInterrupt(t *testing.T) {
	dir := logWith(t, "")
	producer := startStrake(t, "produce", dir, "--sync", "never")
	producer.send(t, "whole\nhalf a li")
	awaitHighWatermark(t, dir, 1)

	second := startStrake(t, "produce", dir)
	assert.Equal(t, exitFailure, second.exitStatus())
	assert.Contains(t, second.stderr.String(), "Stop that writer")

	require.NoError(t, producer.Process.Signal(os.Interrupt))
	assert.Equal(t, exitOK, producer.exitStatus())
	assert.Equal(t, "strake: interrupted; 1 record stored\n", producer.stderr.String())
	assert.Equal(t, "whole\n", strakeOutput(t, "", "consume", dir))
}

func TestAnInterruptBeforeTheFirstRecordCreatesNoLog(t *testing.T) {
	for status, flags := range map[int][]string{exitOK: nil, exitFailure: {"--txn", "commit"}} {
		dir := filepath.Join(t.TempDir(), "t-0")
		producer := startStrake(t, append([]string{"produce", dir}, flags...)...)
		// This is more than a pipe holds, so the command is reading once it is sent.
		producer.send(t, strings.Repeat("half a line ", 200_000))
		require.NoError(t, producer.Process.Signal(os.Interrupt))
		require.NoError(t, producer.in.Close())

		assert.Equal(t, status, producer.exitStatus())
		assert.Equal(t, "strake: interrupted; 0 records stored\n", producer.stderr.String())
		assert.NoDirExists(t, dir)
	}
}

func TestFollowPrintsAsRecordsArriveAndEndsCleanly(t *testing.T) {
	for name, end := range map[string]func(*process) error{
		"interrupt":   func(p *process) error { return p.Process.Signal(os.Interrupt) },
		"closed pipe": func(p *process) error { return p.out.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			dir := logWith(t, "old\n")
			consumer := startStrake(t, "consume", dir, "--follow")
			lines := bufio.NewScanner(consumer.out)
			require.True(t, lines.Scan())
			assert.Equal(t, "old", lines.Text())
			strakeOutput(t, "new\n", "produce", dir, "--txn", "commit")
			require.True(t, lines.Scan())
			assert.Equal(t, "new", lines.Text())

			require.NoError(t, end(consumer))
			assert.Equal(t, exitOK, consumer.exitStatus())
			assert.Empty(t, consumer.stderr.String())
		})
	}
}

func TestAClosedPipeIsNoFailure(t *testing.T) {
	dir := logWith(t, numberedLines(50_000))
	for _, args := range [][]string{{"consume", dir}, {"dump", dir, "--records"}} {
		p := startStrake(t, args...)
		require.True(t, bufio.NewScanner(p.out).Scan())
		require.NoError(t, p.out.Close())
		assert.Equal(t, exitOK, p.exitStatus(), args)
		assert.Empty(t, p.stderr.String(), args)
	}
}

func TestALogOfManySegmentsIsReadWithFewDescriptors(t *testing.T) {
	dir := t.TempDir()
	l, err := log.Open(dir, log.Options{Sync: log.SyncNever, SegmentBytes: 100})
	require.NoError(t, err)
	const segments = 80
	for range segments {
		_, err := l.Append(record.Record{Value: []byte("v")})
		require.NoError(t, err)
	}
	require.NoError(t, l.Close())
	printed, err := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 48 && strake consume "$0"`, dir).CombinedOutput()
	require.NoError(t, err, "%s", printed)
	require.Equal(t, strings.Repeat("v\n", segments), string(printed))
}
