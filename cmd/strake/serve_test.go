package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// A served is a running "strake serve".
type served struct {
	*exec.Cmd
	t          *testing.T
	ctx        context.Context
	addr, http string
	stderr     *bufio.Scanner
}

func startServe(t *testing.T, dir string, flags ...string) *served {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	args := append([]string{"serve", dir, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}, flags...)
	s := &served{Cmd: exec.CommandContext(ctx, "strake", args...), t: t, ctx: ctx}
	stderr, err := s.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, s.Start())
	t.Cleanup(func() {
		cancel()
		_ = s.Wait()
	})
	ready := regexp.MustCompile(`serving, with [^"]*" kafka=(\S+) http=(\S+)`)
	var said []string
	for s.stderr = bufio.NewScanner(stderr); s.stderr.Scan(); said = append(said, s.stderr.Text()) {
		if found := ready.FindStringSubmatch(s.stderr.Text()); found != nil {
			s.addr, s.http = found[1], found[2]
			return s
		}
	}
	require.FailNow(t, "the server did not start", said)
	return nil
}

// client has transactions that stay open for as long as a test may take.
func (s *served) client(opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.addr), kgo.AllowAutoTopicCreation(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.TransactionTimeout(10*time.Minute))...)
	require.NoError(s.t, err)
	s.t.Cleanup(c.Close)
	return c
}

// begin opens a transaction with one record in each partition of topic t.
func (s *served) begin(c *kgo.Client, partitions int32, value string) {
	require.NoError(s.t, c.BeginTransaction())
	var records []*kgo.Record
	for p := range partitions {
		records = append(records, &kgo.Record{Topic: "t", Partition: p, Value: []byte(value)})
	}
	require.NoError(s.t, c.ProduceSync(s.ctx, records...).FirstErr())
}

func TestServeAndOffsetsAgreeOnTheLastStableOffset(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServe(t, dir)
	producer := s.client(kgo.TransactionalID("x"))
	s.begin(producer, 1, "committed")
	require.NoError(t, producer.EndTransaction(s.ctx, kgo.TryCommit))
	s.begin(producer, 1, "open")

	fetched := s.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted())).PollFetches(s.ctx)
	require.NoError(t, fetched.Err())
	seen := fetched[0].Topics[0].Partitions[0]
	require.Len(t, seen.Records, 1)
	require.Equal(t, [2]int64{2, 3}, [2]int64{seen.LastStableOffset, seen.HighWatermark})
	listed, err := kadm.NewClient(producer).ListCommittedOffsets(s.ctx, "t")
	require.NoError(t, err)
	require.EqualValues(t, 2, listed["t"][0].Offset)
	require.Equal(t, "t:0:2\n", strakeOutput(t, "", "offsets", dir, "--isolation", "committed"))
	require.Equal(t, "t:0:3\n", strakeOutput(t, "", "offsets", dir))

	require.NoError(t, s.Process.Signal(syscall.SIGTERM))
	require.True(t, s.stderr.Scan())
	require.Contains(t, s.stderr.Text(), "msg=stopped")
	require.NoError(t, s.Wait())
	require.Equal(t, "t:0:2\n", strakeOutput(t, "", "offsets", dir, "--isolation", "committed"))
	strakeOutput(t, "", "verify", dir)
}

// killWhileCommitting kills the server as soon as the commit's decision is
// stored, and reports whether that left some of the markers unwritten.
func (s *served) killWhileCommitting(dir string, partitions int32, value string) (partly bool) {
	producer := s.client(kgo.TransactionalID("x"))
	defer producer.Close()
	s.begin(producer, partitions, value)
	decisions, err := log.Open(filepath.Join(dir, "strake-internal", "transactions"), log.Options{ReadOnly: true})
	require.NoError(s.t, err)
	defer decisions.Close()
	before := decisions.Offsets().LogEnd
	go func() { _ = producer.EndTransaction(s.ctx, kgo.TryCommit) }()
	for decisions.Offsets().LogEnd == before {
		require.NoError(s.t, s.ctx.Err())
	}
	require.NoError(s.t, s.Process.Kill())
	_ = s.Wait()
	return strakeOutput(s.t, "", "offsets", dir) != strakeOutput(s.t, "", "offsets", dir, "--isolation", "committed")
}

func TestAKillInTheMiddleOfACommitLeavesAllOfATransactionOrNone(t *testing.T) {
	t.Parallel()
	const partitions = 8
	dir := t.TempDir()
	// Waking the partitions spreads their markers out, so that a kill can come between them.
	restart := func() *served {
		return startServe(t, dir, "--num-partitions", strconv.Itoa(partitions), "--max-awake", "2")
	}

	s := restart()
	s.begin(s.client(kgo.TransactionalID("x")), partitions, "undecided")
	var position kadm.Offsets
	position.AddOffset("t", 0, 1, -1)
	require.NoError(t, kadm.NewClient(s.client()).CommitAllOffsets(s.ctx, "g", position))
	require.NoError(t, s.Process.Kill())
	_ = s.Wait()

	want, deadline := "", time.Now().Add(3*patience)
	for round, caught := 0, false; !caught; round++ {
		require.True(t, time.Now().Before(deadline), "no kill came between a decision and its markers")
		caught = restart().killWhileCommitting(dir, partitions, strconv.Itoa(round))
		want += fmt.Sprintln(round)
	}
	s = restart()
	for p := range partitions {
		require.Equal(t, want, strakeOutput(t, "", "consume", filepath.Join(dir, fmt.Sprint("t-", p)), "--isolation", "committed"))
	}
	committed, err := kadm.NewClient(s.client()).FetchOffsets(s.ctx, "g")
	require.NoError(t, err)
	require.EqualValues(t, 1, committed["t"][0].At, "a group's offset survives too")
}

// killAfterAppend leaves a record in each partition of topic t, and in the journal.
func killAfterAppend(t *testing.T, dir string, partitions int32) {
	s := startServe(t, dir, "--num-partitions", fmt.Sprint(partitions), "--max-awake", "2", "--journal-bytes", "1MiB")
	producer := s.client(kgo.TransactionalID("x"))
	s.begin(producer, partitions, "needle")
	require.NoError(t, producer.EndTransaction(s.ctx, kgo.TryCommit))
	require.NoError(t, s.Process.Kill())
	_ = s.Wait()
}

func TestServeWithoutAVolumeServesWhatOneWasKilledWith(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	killAfterAppend(t, dir, 4)
	s := startServe(t, dir, "--volume=false")
	consumer := s.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	for seen := 0; seen < 4; {
		fetched := consumer.PollFetches(s.ctx)
		require.NoError(t, fetched.Err())
		seen += fetched.NumRecords()
	}
	require.NoError(t, s.Process.Kill())
	_ = s.Wait()

	for _, name := range layout.JournalFiles {
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
	}
	require.Equal(t, "needle\n", strakeOutput(t, "", "consume", filepath.Join(dir, "t-3")))
}

func TestADamagedJournalStopsServeWithItsPlaceAndTheRemedy(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	killAfterAppend(t, dir, 1)
	for _, name := range layout.JournalFiles {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), bytes.ReplaceAll(data, []byte("needle"), []byte("noodle")), 0o644))
	}
	p := startStrake(t, "serve", dir, "--listen", "127.0.0.1:0", "--http", "")
	require.Equal(t, exitFailure, p.exitStatus())
	require.Regexp(t, `strake-journal\.[ab].*byte \d+`, p.stderr.String())
	require.Contains(t, p.stderr.String(), "strake repair "+dir+"'")
}

func TestServeRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ flag, value, reason string }{
		{"--default-replication-factor", "3", "needs as many brokers, and this server is a single node"},
		{"--advertise", "0.0.0.0:9092", "not a HOST:PORT that clients can connect to"},
		{"--num-partitions", "0", "1 or more"},
		{"--max-connections", "0", "1 or more"},
		{"--request-memory", "512", "want between 1048576"},
		{"--num-partitions", "100001", "MaxPartitions, 100000"},
		{"--volume=false", "--num-partitions=5000", "MaxPartitions, 4000"},
		{"--volume=false", "--max-awake=5", "are for a volume"},
		{"--journal-bytes", "1KiB", "want between 16384"},
		{"--max-awake", "0", "1 or more"},
		{"--listen", "9092", "missing port"},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		p := startStrake(t, "serve", dir, "--listen", "127.0.0.1:0", "--http", "", c.flag, c.value)
		require.Equal(t, exitUsage, p.exitStatus())
		require.Contains(t, p.stderr.String(), c.reason)
		require.NoDirExists(t, dir)
	}

	dir := t.TempDir()
	startServe(t, dir)
	second := startStrake(t, "serve", dir, "--listen", "127.0.0.1:0", "--http", "")
	require.Equal(t, exitFailure, second.exitStatus())
	require.Contains(t, second.stderr.String(), "Stop that writer or broker first")
}

func TestServeLeavesKafkasDataDirectoryAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "meta.properties"), []byte("version=1\nnode.id=1\n"), 0o644))
	p := startStrake(t, "serve", dir, "--listen", "127.0.0.1:0", "--http", "")
	require.Equal(t, exitFailure, p.exitStatus())
	require.Contains(t, p.stderr.String(), "is Kafka's data directory")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}
