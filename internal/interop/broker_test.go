//go:build kafka

package interop

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	topic          = "orders"
	partitions     = 11 // enough to see that 10 is listed before 2
	catchUpTimeout = 30 * time.Second
	catchUpPoll    = 200 * time.Millisecond
)

// A cluster is a broker, Kafka's clients and tools, and the strake command.
type cluster struct {
	*testing.T
	broker  *Broker
	clients *Driver
	command string
	// since is the time of the first record produced, and now that of the next.
	since, now int64
}

func TestRealBroker(t *testing.T) {
	c := startCluster(t)
	c.client("createTopic", map[string]any{"partitions": partitions}, nil)
	c.produce(0, "none", "", "trimmed", "a")
	c.produce(0, "gzip", "commit", "b", "c")
	c.produce(0, "snappy", "abort", "aborted")
	c.produce(0, "lz4", "commit", "d")
	c.produce(2, "zstd", "", "e", "f")
	c.produce(10, "none", "", "g")
	c.produce(10, "zstd", "open", "undecided")
	c.client("deleteRecords", map[string]any{"offset": 1}, nil)

	t.Log("Strake reads beside the broker, and may not write")
	offsets := c.awaitSameOffsets()
	c.requireValues(0, "committed", "a", "b", "c", "d")
	c.requireValues(0, "uncommitted", "a", "b", "c", "aborted", "d")
	c.requireValues(10, "committed", "g")
	c.requireValues(10, "uncommitted", "g", "undecided")
	c.mustStrake("", "verify", c.broker.DataDir)
	_, err := log.Open(c.partitionDir(0), log.Options{})
	require.ErrorIs(t, err, log.ErrLocked)
	_, err = c.strake("refused\n", "produce", c.partitionDir(2))
	require.ErrorContains(t, err, "exit status 1")

	t.Log("Strake reads what the stopped broker left")
	c.client("dropProducers", nil, nil)
	require.NoError(t, c.broker.Stop())
	for when, lines := range offsets {
		require.Equal(t, lines, c.strakeOffsets(when), "--time %s", when)
	}
	require.Equal(t, "a\nb\nc\nd\n", c.mustStrake("", "consume", c.partitionDir(0), "--isolation", "committed"))
	c.mustStrake("", "verify", c.broker.DataDir)

	t.Log("The broker does not start beside a Strake writer")
	writer, err := log.Open(c.partitionDir(0), log.Options{})
	require.NoError(t, err)
	require.ErrorContains(t, c.broker.Start(t.Context()), "Failed to acquire lock on file .lock")
	_, err = writer.Append(record.Record{Value: []byte("library")})
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	t.Log("A Kafka consumer gets what Strake appended")
	want := []string{"b", "c", "d", "library"}
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		c.mustStrake(codec+"\n", "produce", c.partitionDir(0), "--compression", codec, "--segment-bytes", "300")
		want = append(want, codec)
	}
	c.mustStrake("dropped\n", "produce", c.partitionDir(0), "--txn", "abort")
	c.mustStrake("kept\n", "produce", c.partitionDir(0), "--txn", "commit")
	c.mustStrake("", "trim", c.partitionDir(0), "--before", "2")
	c.requireCleanDump(c.partitionDir(0))
	c.moveIn(c.writeElsewhere(), 5)
	require.NoError(t, c.broker.Start(t.Context()))
	c.produce(5, "none", "commit", "from Kafka")
	c.requireValues(5, "committed", "moved", "committed", "from Kafka")
	c.produce(0, "none", "", "last")
	c.requireValues(0, "committed", append(want, "kept", "last")...)
	c.awaitSameOffsets()

	t.Log("Strake takes over from a killed broker")
	c.broker.Kill()
	c.mustStrake("after the kill\n", "produce", c.partitionDir(2))
	c.mustStrake("", "verify", c.broker.DataDir)
	require.NoError(t, c.broker.Start(t.Context()))
	c.requireValues(2, "committed", "e", "f", "after the kill")
	c.requireValues(5, "committed", "moved", "committed", "from Kafka")
}

// writeElsewhere returns a directory that no broker has seen. Its log starts at
// offset 2, inside a segment, in a leader epoch that the broker has not reached.
func (c *cluster) writeElsewhere() string {
	dir := filepath.Join(c.TempDir(), "elsewhere")
	l, err := log.Open(dir, log.Options{})
	require.NoError(c, err)
	require.NoError(c, l.BecomeLeader(7))
	require.NoError(c, l.Close())
	c.mustStrake("deleted\ndeleted\nmoved\n", "produce", dir)
	c.mustStrake("aborted\n", "produce", dir, "--txn", "abort", "--segment-bytes", "200")
	c.mustStrake("committed\n", "produce", dir, "--txn", "commit")
	c.mustStrake("", "trim", dir, "--before", "2")
	return dir
}

// moveIn follows "Move a partition from Strake to Kafka" in docs/compatibility.md.
func (c *cluster) moveIn(dir string, partition int) {
	place := c.partitionDir(partition)
	require.NoError(c, os.Rename(filepath.Join(place, "partition.metadata"), filepath.Join(dir, "partition.metadata")))
	require.NoError(c, os.RemoveAll(place))
	require.NoError(c, os.Rename(dir, place))
	c.mustStrake("", "trim", place, "--before", "0")
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{T: t, command: filepath.Join(t.TempDir(), "strake"), since: time.Now().Add(-time.Minute).UnixMilli()}
	c.now = c.since
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", c.command, "../../cmd/strake").CombinedOutput()
	require.NoError(t, err, "%s", output)
	c.broker, err = NewBroker(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(c.broker.Kill)
	require.NoError(t, c.broker.Start(t.Context()))
	c.clients, err = StartDriver(t.Context())
	require.NoError(t, err)
	t.Cleanup(c.clients.Kill)
	return c
}

func (c *cluster) partitionDir(partition int) string {
	return filepath.Join(c.broker.DataDir, fmt.Sprintf("%s-%d", topic, partition))
}

func (c *cluster) client(op string, arguments map[string]any, result any) {
	c.Helper()
	all := map[string]any{"address": c.broker.Addr, "topic": topic}
	maps.Copy(all, arguments)
	require.NoError(c, c.clients.Call("client."+op, all, result))
}

// produce ends its transaction as told: "commit", "abort", "open", or "" for none.
func (c *cluster) produce(partition int, codec, transaction string, values ...string) {
	c.Helper()
	config := map[string]string{"compression.type": codec}
	if transaction != "" {
		// One id for each partition makes a producer wait for the last one's marker.
		config["transactional.id"] = strconv.Itoa(partition)
		config["transaction.timeout.ms"] = "600000"
	}
	c.client("produce", map[string]any{
		"partition": partition, "config": config, "transaction": transaction, "values": values, "timestamp": c.now,
	}, nil)
	c.now += int64(len(values))
}

// firstOffsetComplaint is what DumpLogSegments says of any segment that begins
// above offset 0, Kafka's own included.
var firstOffsetComplaint = regexp.MustCompile(`Non-consecutive offsets in \S+\n  -1 is followed by \d+\n`)

// tool runs one of Kafka's, which must not complain.
func (c *cluster) tool(class string, arguments ...string) string {
	c.Helper()
	var printed struct {
		Stdout, Stderr string
		Status         int
	}
	c.client("tool", map[string]any{"class": "org.apache.kafka.tools." + class, "arguments": arguments}, &printed)
	require.Empty(c, firstOffsetComplaint.ReplaceAllString(printed.Stderr, ""), "%s %s", class, arguments)
	require.Zero(c, printed.Status, printed.Stdout)
	return printed.Stdout
}

func (c *cluster) strake(stdin string, arguments ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(c.Context(), c.command, arguments...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("strake %s: %w\n%s%s", arguments, err, stdout, &stderr)
	}
	return string(stdout), nil
}

func (c *cluster) mustStrake(stdin string, arguments ...string) string {
	c.Helper()
	stdout, err := c.strake(stdin, arguments...)
	require.NoError(c, err)
	return stdout
}

func (c *cluster) strakeOffsets(when string) string {
	c.Helper()
	return c.mustStrake("", "offsets", c.broker.DataDir, "--time", when)
}

// eventually allows for the lag of the broker's checkpoints.
func (c *cluster) eventually(what string, kafka, strake func() string) (agreed string) {
	c.Helper()
	for deadline := time.Now().Add(catchUpTimeout); ; time.Sleep(catchUpPoll) {
		want, got := kafka(), strake()
		if want == got || time.Now().After(deadline) {
			require.Equal(c, want, got, what)
			return got
		}
	}
}

// awaitSameOffsets returns the lines that both tools print, by value of --time.
func (c *cluster) awaitSameOffsets() map[string]string {
	c.Helper()
	times := []string{"latest", "earliest", "max-timestamp", "-1", "-2", "-3", "-4", "-5", "-6"}
	for _, ms := range []int64{0, c.since, c.since + 3, c.now - 1, time.Now().Add(time.Hour).UnixMilli()} {
		times = append(times, strconv.FormatInt(ms, 10))
	}
	agreed := map[string]string{}
	for _, when := range times {
		agreed[when] = c.eventually("--time "+when,
			func() string { return c.tool("GetOffsetShell", "--bootstrap-server", c.broker.Addr, "--time", when) },
			func() string { return c.strakeOffsets(when) })
	}
	require.Equal(c, partitions, strings.Count(agreed["latest"], topic+":"))
	return agreed
}

// requireValues checks what both a Kafka consumer and strake read.
func (c *cluster) requireValues(partition int, level string, values ...string) {
	c.Helper()
	want := func() string { return strings.Join(values, "\n") + "\n" }
	c.eventually("a Kafka consumer", want, func() (lines string) {
		var consumed []struct{ Value string }
		c.client("consume", map[string]any{
			"partition": partition, "config": map[string]string{"isolation.level": "read_" + level},
		}, &consumed)
		for _, r := range consumed {
			lines += r.Value + "\n"
		}
		return lines
	})
	c.eventually("strake consume", want, func() string {
		return c.mustStrake("", "consume", c.partitionDir(partition), "--isolation", level)
	})
}

// requireCleanDump has DumpLogSegments check every file of Kafka's kinds in dir.
// It reports faults in indexes and snapshots on its standard error.
func (c *cluster) requireCleanDump(dir string) {
	c.Helper()
	for kind, evidence := range map[string]string{
		"log": "isvalid: true", "index": "Dumping", "timeindex": "timestamp:", "txnindex": "firstOffset:", "snapshot": "producerId:",
	} {
		files, err := filepath.Glob(filepath.Join(dir, "*."+kind))
		require.NoError(c, err)
		require.NotEmpty(c, files, kind)
		dump := c.tool("DumpLogSegments", "--deep-iteration", "--files", strings.Join(files, ","))
		assert.Contains(c, dump, evidence)
		assert.NotRegexp(c, `(?i)isvalid: false|invalid bytes|mismatch|out of order|non-consecutive`, dump)
	}
}
