package kerneltest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var policies = map[string]log.SyncPolicy{"always": log.SyncAlways, "interval": log.SyncEvery(5 * time.Millisecond), "never": log.SyncNever}

const (
	dirVariable    = "STRAKE_TEST_WRITER_DIR"
	policyVariable = "STRAKE_TEST_WRITER_SYNC"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(dirVariable); dir != "" {
		fmt.Fprintln(os.Stderr, writeUntilKilled(dir, policies[os.Getenv(policyVariable)]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// valueAt differs in length and content from offset to offset.
func valueAt(offset int64) []byte {
	return bytes.Repeat(strconv.AppendInt(nil, offset, 36), int(1+offset*7919%300))
}

// writeUntilKilled prints each offset once it has been acknowledged. It ends by
// itself when nobody reads that any more.
func writeUntilKilled(dir string, policy log.SyncPolicy) error {
	l, err := log.Open(dir, log.Options{Sync: policy, SegmentBytes: 64 << 10})
	for err == nil {
		offset := l.Offsets().LogEnd
		if _, err = l.AppendAt(offset, record.Record{Value: valueAt(offset)}); err == nil {
			_, err = fmt.Println(offset)
		}
	}
	return err
}

func requireValues(t *testing.T, l *log.Log, atLeast int64) {
	t.Helper()
	next := l.Offsets().LogStart
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		require.NoError(t, err)
		if r.Offset != next || !bytes.Equal(r.Value, valueAt(next)) {
			t.Fatalf("offset %d has %.40q, where offset %d was due", r.Offset, r.Value, next)
		}
		next++
	}
	require.GreaterOrEqual(t, next, atLeast)
}

func TestAKilledWriterLosesNothingItAcknowledged(t *testing.T) {
	for name := range policies {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for round := range 4 {
				acknowledged := killAfter(t, dir, name, 40+round*131)
				reader, err := log.Open(dir, log.Options{ReadOnly: true})
				require.NoError(t, err)
				requireValues(t, reader, acknowledged+1)
				require.NoError(t, reader.Close())
			}
			l, err := log.Open(dir, log.Options{})
			require.NoError(t, err)
			requireValues(t, l, 900)
			require.NoError(t, l.Close())
			found, err := log.Verify(t.Context(), dir, log.Options{})
			require.NoError(t, err)
			require.Empty(t, found.Damage)
		})
	}
}

// killAfter also follows the writer from this process while it lives.
func killAfter(t *testing.T, dir, policy string, appends int) (acknowledged int64) {
	writer := exec.CommandContext(t.Context(), os.Args[0])
	writer.Env, writer.Stderr = append(os.Environ(), dirVariable+"="+dir, policyVariable+"="+policy), os.Stderr
	output, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	for lines := bufio.NewScanner(output); lines.Scan(); {
		acknowledged, err = strconv.ParseInt(lines.Text(), 10, 64)
		require.NoError(t, err)
		if appends--; appends == 0 {
			_, err := log.Open(dir, log.Options{})
			require.ErrorIs(t, err, log.ErrLocked)
			requireFollows(t, dir, acknowledged)
			require.NoError(t, writer.Process.Kill())
		}
	}
	require.EqualError(t, writer.Wait(), "signal: killed")
	return acknowledged
}

func requireFollows(t *testing.T, dir string, offset int64) {
	reader, err := log.Open(dir, log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for r, err := range reader.Follow(ctx, offset, log.ReadUncommitted) {
		require.NoError(t, err)
		require.Equal(t, valueAt(r.Offset), r.Value)
		if r.Offset == offset+200 {
			return
		}
	}
}
