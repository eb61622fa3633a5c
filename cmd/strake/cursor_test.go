package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func openWriter(t *testing.T, dir string, opts log.Options) *log.Log {
	l, err := log.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func appendValues(t *testing.T, l *log.Log, values ...string) {
	for _, value := range values {
		_, err := l.Append(record.Record{Value: []byte(value)})
		require.NoError(t, err)
	}
}

// awaitPosition waits until a log's only cursor is there.
func awaitPosition(t *testing.T, l *log.Log, position int64) {
	t.Helper()
	require.Eventually(t, func() bool {
		cursors, err := l.Cursors(t.Context())
		return err == nil && len(cursors) == 1 && cursors[0].Position == position
	}, patience, time.Millisecond)
}

func requireLines(t *testing.T, lines *bufio.Scanner, want ...string) {
	t.Helper()
	for _, line := range want {
		require.True(t, lines.Scan(), "the output ends before %q", line)
		require.Equal(t, line, lines.Text())
	}
}

func TestACursorSkipsNothingHoweverItsCommandEnds(t *testing.T) {
	t.Parallel()
	all := numberedLines(100_000)
	dir := logWith(t, all, "--segment-bytes", "256KiB")
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		for _, follows := range []bool{false, true} {
			name := fmt.Sprint(signal, follows)
			p := startStrake(t, "consume", dir, "--cursor", name, fmt.Sprint("--follow=", follows))
			head := make([]byte, 3*flushBytes)
			_, err := io.ReadFull(p.out, head)
			require.NoError(t, err)
			require.NoError(t, p.Process.Signal(signal))
			tail, err := io.ReadAll(p.out)
			require.NoError(t, err)
			p.exitStatus()

			first, second := string(head)+string(tail), strakeOutput(t, "", "consume", dir, "--cursor", name)
			require.True(t, strings.HasPrefix(all, first) && strings.HasSuffix(all, second), name)
			repeated := len(first) + len(second) - len(all)
			if signal == syscall.SIGKILL {
				require.GreaterOrEqual(t, repeated, 0, name)
				require.Less(t, repeated, 2*flushBytes, name)
			} else {
				require.Zero(t, repeated, name)
			}
		}
	}
}

func TestACursorStaysWhereItIsIfNothingCanBeWritten(t *testing.T) {
	t.Parallel()
	dir := logWith(t, "a\nb\n")
	reader, closedPipe, err := os.Pipe()
	require.NoError(t, err)
	defer closedPipe.Close()
	require.NoError(t, reader.Close())
	unwritable, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer unwritable.Close()

	for out, status := range map[*os.File]int{closedPipe: exitOK, unwritable: exitFailure} {
		for _, end := range [][]string{nil, {"--max", "1"}, {"--follow"}} {
			cmd := exec.CommandContext(t.Context(), "strake", append([]string{"consume", dir, "--cursor", "c"}, end...)...)
			cmd.Stdout = out
			_ = cmd.Run()
			assert.Equal(t, status, cmd.ProcessState.ExitCode(), end)
		}
	}
	assert.Equal(t, "a\nb\n", strakeOutput(t, "", "consume", dir, "--cursor", "c"))
}

func TestACursorServesOneConsumerBesideAWriter(t *testing.T) {
	t.Parallel()
	dir := logWith(t, "a\n")
	l := openWriter(t, dir, log.Options{Retention: log.Retention{Acknowledged: true}})
	p := startStrake(t, "consume", dir, "--cursor", "c", "--follow")
	lines := bufio.NewScanner(p.out)
	appendValues(t, l, "b")
	requireLines(t, lines, "a", "b")
	awaitPosition(t, l, 2)
	for _, call := range [][]string{{"consume", dir, "--cursor", "c"}, {"cursor", "move", dir, "c", "--to", "0"}, {"cursor", "delete", dir, "c"}} {
		assert.Regexp(t, `cursor "c" is in use by another process\nA cursor serves one consumer`, strakeFails(t, call...))
	}

	require.NoError(t, l.Roll())
	cleaned, err := l.Clean(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 2, cleaned.Deleted.LogStart)
	appendValues(t, l, "c")
	requireLines(t, lines, "c")
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, exitOK, p.exitStatus())
	assert.Empty(t, p.stderr.String())
	awaitPosition(t, l, 3)

	strakeOutput(t, "", "cursor", "move", dir, "c", "--to", "2")
	c, err := l.Cursor("c")
	require.NoError(t, err)
	assert.EqualValues(t, 2, c.Position())
	require.NoError(t, c.Ack(2))
	assert.Contains(t, strakeFails(t, "consume", dir, "--cursor", "c"), "in use by the log's writer")
}

func TestAFollowingCursorGoesOnFromATruncation(t *testing.T) {
	t.Parallel()
	l := openWriter(t, filepath.Join(t.TempDir(), "t-0"), log.Options{})
	appendValues(t, l, "a", "b", "c")
	p := startStrake(t, "consume", l.Dir(), "--cursor", "c", "--follow")
	lines := bufio.NewScanner(p.out)
	requireLines(t, lines, "a", "b", "c")
	require.NoError(t, l.TruncateTo(1))
	appendValues(t, l, "x", "y", "z")
	requireLines(t, lines, "x", "y", "z")
	awaitPosition(t, l, 4)
	require.NoError(t, p.Process.Signal(os.Interrupt))
	assert.Equal(t, exitOK, p.exitStatus())
	assert.Contains(t, p.stderr.String(), `the log was truncated to offset 1, so cursor "c" goes on from there`)
}

func TestAFollowingCursorMissesNothingWhenAbortedRecordsAreTrimmed(t *testing.T) {
	t.Parallel()
	l := openWriter(t, filepath.Join(t.TempDir(), "t-0"), log.Options{})
	appendValues(t, l, "a")
	p := startStrake(t, "consume", l.Dir(), "--cursor", "c", "--follow", "--isolation", "committed")
	lines := bufio.NewScanner(p.out)
	requireLines(t, lines, "a")
	awaitPosition(t, l, 1)

	require.NoError(t, p.Process.Signal(syscall.SIGSTOP))
	txn, err := l.Begin()
	require.NoError(t, err)
	_, err = txn.Append(record.Record{Value: []byte("aborted")})
	require.NoError(t, errors.Join(err, txn.Abort(), l.DeleteBefore(3)))
	appendValues(t, l, "b")
	require.NoError(t, p.Process.Signal(syscall.SIGCONT))
	requireLines(t, lines, "b")
}

func TestCursorsWorkOnTheLogsOfARunningVolume(t *testing.T) {
	t.Parallel()
	v, logs := runningVolume(t)
	parkings := v.Stats().Parkings
	for _, l := range logs {
		assert.Equal(t, "a\n", strakeOutput(t, "", "consume", l.Dir(), "--cursor", "c"))
		assert.Equal(t, "a\n", strakeOutput(t, "", "get", l.Dir(), "k"))
		awaitPosition(t, l, 1)
	}
	assert.Equal(t, parkings, v.Stats().Parkings)
	for _, l := range logs {
		appendValues(t, l, "b")
		assert.Equal(t, "b\n", strakeOutput(t, "", "consume", l.Dir(), "--cursor", "c"))
		strakeOutput(t, "", "cursor", "delete", l.Dir(), "c")
		cursors, err := l.Cursors(t.Context())
		require.NoError(t, err)
		assert.Empty(t, cursors)
	}
}

func TestACursorAndLastReadAKafkaPartition(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"kafka-closed", "kafka-compacted", "kafka-killed"} {
		data := t.TempDir()
		require.NoError(t, os.CopyFS(data, os.DirFS(filepath.Join("../../log/testdata", fixture))))
		consume := func(flags ...string) string {
			return strakeOutput(t, "", append([]string{"consume", filepath.Join(data, "orders-0"), "--format", "json", "--isolation", "committed"}, flags...)...)
		}
		all := consume()
		lines := strings.SplitAfter(all, "\n")
		require.Greater(t, len(lines), 5, fixture)
		assert.Equal(t, all, consume("--cursor", "c", "--max", "3")+consume("--cursor", "c")+consume("--cursor", "c"), fixture)
		assert.Equal(t, strings.Join(lines[len(lines)-5:], ""), consume("--last", "4"), fixture)
	}
}

func TestLastFollowsFromItsRecords(t *testing.T) {
	t.Parallel()
	dir := logWith(t, "a\nb\nc\n")
	lines := bufio.NewScanner(startStrake(t, "consume", dir, "--last", "2", "--follow").out)
	requireLines(t, lines, "b", "c")
	strakeOutput(t, "d\ne\nf\n", "produce", dir)
	requireLines(t, lines, "d", "e", "f")
}

func TestGetUsesAKeyIndexAndDoesWithoutADamagedOne(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "t-0")
	l := openWriter(t, dir, log.Options{KeyIndex: true})
	var records []record.Record
	for i := range 20_000 {
		records = append(records, record.Record{Key: fmt.Append(nil, "k", i%15_000), Value: fmt.Append(nil, i)})
	}
	_, err := l.Append(records...)
	require.NoError(t, err)
	assert.Equal(t, "15007\n", strakeOutput(t, "", "get", dir, "k7"))
	require.NoError(t, l.Close())
	files, err := filepath.Glob(filepath.Join(dir, "*.keys"))
	require.NoError(t, err)
	require.Len(t, files, 1)

	strakeOutput(t, "k8:unindexed\n", "produce", dir, "--key-separator", ":")
	check := func() {
		assert.Equal(t, "15007\n", strakeOutput(t, "", "get", dir, "k7"))
		assert.Equal(t, "unindexed\n", strakeOutput(t, "", "get", dir, "k8"))
		assert.Contains(t, strakeFails(t, "get", dir, "k15000"), "no committed record")
		assert.NotContains(t, strakeOutput(t, "", "dump", dir), ".keys")
	}
	check()

	data, err := os.ReadFile(files[0])
	require.NoError(t, err)
	clear(data[len(data)/10:])
	require.NoError(t, os.WriteFile(files[0], data, 0o644))
	check()
	assert.Contains(t, strakeFails(t, "verify", dir), "no record is damaged")
	assert.Regexp(t, `^mended without loss: \S+\.keys is corrupt`, strakeOutput(t, "", "repair", dir))
	strakeOutput(t, "", "verify", dir)
	check()
}
