package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
)

const (
	groups0, groups1 = "__consumer_offsets-0", "__consumer_offsets-1"
	kraftLog         = metadataTopic + "-0"
)

// rowsOf returns a table without its heading, and with one space between its cells.
func rowsOf(table string) (rows []string) {
	for line := range strings.Lines(table) {
		if !strings.HasPrefix(line, "GROUP ") {
			rows = append(rows, strings.Join(strings.Fields(line), " "))
		}
	}
	return rows
}

func lagRows(t *testing.T, args ...string) []string {
	t.Helper()
	return rowsOf(strakeOutput(t, "", append([]string{"lag"}, args...)...))
}

func TestLagCountsAKafkaTransactionsOffsetsOnceItHasCommitted(t *testing.T) {
	t.Parallel()
	d := newKafkaDir(t)
	d.fill("t-0", 10)
	commit := func(group string, offset int64) record.Record { return commitRecord(group, "t", 0, offset) }
	d.append(groups0, commit("aborted", 1), commit("committed", 1), commit("open", 1), commit("plain", 1))
	d.appendInTransaction(1, commit("open", 9), commit("unborn", 9))
	d.appendInTransaction(2, commit("aborted", 9))
	d.appendInTransaction(3, commit("committed", 2), commit("overtaken", 9), commit("deleted", 9), commit("second", 9))
	d.appendInTransaction(4, commit("second", 4))
	d.append(groups0, commit("overtaken", 3), tombstone(commit("deleted", 0)))
	d.endTransaction(4, true)
	d.endTransaction(2, false)
	d.endTransaction(3, true)
	d.endTransaction(2, true)
	d.append(groups0, commit("plain", 5))

	require.Equal(t, []string{
		"aborted t 0 1 0 10 9", "committed t 0 2 0 10 8", "open t 0 1 0 10 9",
		"overtaken t 0 3 0 10 7", "plain t 0 5 0 10 5", "second t 0 4 0 10 6",
	}, lagRows(t, d.path))
}

func TestLagFollowsKafkasGroupsThroughEveryPartition(t *testing.T) {
	t.Parallel()
	d := newKafkaDir(t)
	d.fill("t-0", 10)
	d.fill("t-1", 4)
	gone, upgraded := commitRecord("gone", "t", 0, 1), groupRecord("upgraded", "t")
	d.append(groups0, gone, groupRecord("gone", "t"), tombstone(gone), tombstone(groupRecord("gone")))
	d.append(groups0, groupRecord("joined", "t"), groupRecord("left", "t"), groupRecord("left"), commitRecord("left", "t", 0, -1))
	d.append(groups1, upgraded, commitRecord("upgraded", "t", 1, 6), tombstone(upgraded), record.Record{Key: []byte{0, 99}})
	d.append(groups1, commitRecord("upgraded", "t", 7, 2))

	require.Equal(t, []string{
		"joined t 0 - 0 10 10 -", "joined t 1 - 0 4 4 -",
		"upgraded t 0 - 0 10 10 -", "upgraded t 1 6 0 4 -2 2 past the end", "upgraded t 7 2 - - - not here",
	}, lagRows(t, d.path))
	require.Contains(t, strakeOutput(t, "", "lag", d.path, "--json", "--group", "upgraded", "--timeout", "1s"),
		`"partition":7,"position":2,"low_watermark":null,"high_watermark":null,"lag":null,"not_here":true,"error":"the partition is not in this directory"}`)
	require.Equal(t, outcome{stderr: "strake: found no group with a topic\n"}, runStrake(t, "lag", d.path, "--group", "left"))
	requireFailure(t, exitFailure, `unknown group "gone"`, "lag", d.path, "--group", "gone")
}

func TestLagTellsADeletedTopicFromOneOnOtherBrokers(t *testing.T) {
	t.Parallel()
	d := newKafkaDir(t)
	before := slices.Concat(topicRecords("__consumer_offsets", 1, 3), topicRecords("t", 2, 2), topicRecords("old", 3, 1), topicRecords("anew", 4, 1))
	d.write(filepath.Join(kraftLog, "00000000000000000002-0000000001.checkpoint"), []byte("superseded"))
	snapshot := filepath.Join(kraftLog, "00000000000000000005-0000000001.checkpoint")
	d.write(snapshot, d.encode(record.Encoding{}, before))
	d.fill(kraftLog, 5) // which the snapshot stands for
	d.append(kraftLog, append([]record.Record{removeTopicRecord(3), removeTopicRecord(4)}, topicRecords("anew", 5, 1)...)...)
	d.fill("t-0", 10)
	d.fill("anew-0", 10)
	d.append(groups0, inTopicOfID(commitRecord("g", "t", 0, 1), 2), commitRecord("g", "old", 0, 2), inTopicOfID(commitRecord("g", "anew", 0, 3), 4))

	got := runStrake(t, "lag", d.path)
	require.Equal(t, []string{"g anew 0 3 - - - deleted", "g old 0 2 - - - deleted", "g t 0 1 0 10 9 -", "g t 1 - - - - not here"}, rowsOf(got.stdout))
	require.Contains(t, got.stderr, "found 1 of the 3 partitions of __consumer_offsets")
	require.Equal(t, exitOK, got.status)

	d.write(snapshot, []byte("damage"))
	got = runStrake(t, "lag", d.path)
	require.Contains(t, rowsOf(got.stdout), "g old 0 2 - - - not here")
	require.Contains(t, got.stderr, "a deleted topic cannot be told from one on other brokers")
	require.Equal(t, exitOK, got.status)
}

func TestLagJoinsTheDirectoriesOfOneKafkaCluster(t *testing.T) {
	t.Parallel()
	behind, ahead := newKafkaDir(t), newKafkaDir(t)
	behind.fill("t-0", 3)
	behind.fill("t-1", 6)
	behind.append(groups0, commitRecord("g", "t", 0, 1))
	ahead.fill("t-0", 5)
	ahead.append(groups0, commitRecord("g", "t", 0, 1), commitRecord("g", "t", 0, 4))
	want := []string{"g t 0 4 0 5 1", "g t 1 - 0 6 6"}
	require.Equal(t, want, lagRows(t, behind.path, ahead.path))
	require.Equal(t, want, lagRows(t, ahead.path, behind.path))

	require.NoError(t, os.WriteFile(filepath.Join(ahead.path, layout.BrokerMetaFile), []byte("cluster.id=other\r\n"), 0o644))
	requireFailure(t, exitFailure, "are of different clusters", "lag", behind.path, ahead.path)
}

func TestLagSaysWhenKafkasHighWatermarkIsBehind(t *testing.T) {
	t.Parallel()
	d := newKafkaDir(t)
	d.fill("t-0", 3)
	d.fill("t-0", 7)
	d.append(groups0, commitRecord("g", "t", 0, 2))
	d.write(layout.HighWatermarksFile, []byte("0\n2\nt 0 3\n__consumer_offsets 0 0\n"))
	got := runStrake(t, "lag", d.path)
	require.Equal(t, []string{"g t 0 2 0 3 1"}, rowsOf(got.stdout))
	require.Contains(t, got.stderr, "--to-log-end includes them")
	require.Equal(t, []string{"g t 0 2 0 10 8"}, lagRows(t, d.path, "--to-log-end"))
}

func TestLagReportsWhatItCannotReadAndShowsTheRest(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil  func(*kafkaDir)
		reason string
		want   []string
	}{
		"a damaged batch of commits": {func(d *kafkaDir) {
			b := d.encode(record.Encoding{}, []record.Record{commitRecord("h", "t", 0, 3)})
			b[len(b)-2] ^= 1
			d.appendBatch(groups1, b)
			d.append(groups1, commitRecord("h", "t", 0, 4))
		}, groups1, []string{"g t 0 1 0 5 4"}},
		"a commit of a later Kafka": {func(d *kafkaDir) {
			d.append(groups1, record.Record{Key: commitRecord("h", "t", 0, 3).Key, Value: []byte{0, 5}})
		}, "cannot decode 1 record, so a position may be out of date: offset 1: unknown version 5", []string{"g t 0 1 0 5 4", "h t 0 2 0 5 3"}},
		"a partition that has lost its log": {func(d *kafkaDir) {
			require.NoError(t, os.Symlink("nowhere", filepath.Join(d.path, "t-1")))
		}, "1 partition offline", []string{"g t 0 1 0 5 4 -", "g t 1 - - - - offline", "h t 0 2 0 5 3 -", "h t 1 - - - - offline"}},
		"a batch of commits with a damaged length": {func(d *kafkaDir) {
			b := d.encode(record.Encoding{}, []record.Record{commitRecord("h", "t", 0, 3)})
			b[8] = 0xff
			d.appendBatch(groups1, b)
			d.append(groups1, commitRecord("i", "t", 0, 4))
			d.write(layout.RecoveryPointsFile, []byte("0\n1\n__consumer_offsets 1 3\n"))
		}, "strake repair", []string{"g t 0 1 0 5 4"}},
	} {
		d := newKafkaDir(t)
		d.fill("t-0", 5)
		d.append(groups0, commitRecord("g", "t", 0, 1))
		d.append(groups1, commitRecord("h", "t", 0, 2))
		c.spoil(d)
		got := runStrake(t, "lag", d.path)
		require.Contains(t, got.stderr, c.reason, name)
		require.Equal(t, c.want, rowsOf(got.stdout), name, got.stderr)
		require.Equal(t, exitFailure, got.status, name)
	}
}

func TestLagOfStrakesDirectoryIsThatOfItsBroker(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServe(t, dir, "--num-partitions", "2")
	for _, topic := range []string{"t", "doomed"} {
		s.produceNumbers(topic, 1, 5)
		s.commitPosition("g", topic, 2)
	}
	s.commitPosition("h", "t", 9)
	s.commitPosition("gone", "t", 1)
	admin := kadm.NewClient(s.client())
	_, err := admin.DeleteTopic(s.ctx, "doomed")
	require.NoError(t, err)
	_, err = admin.DeleteGroup(s.ctx, "gone")
	require.NoError(t, err)

	member := s.client(kgo.ConsumerGroup("member"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.RequestRetries(0))
	require.NoError(t, member.PollRecords(s.ctx, 1).Err())

	live, _, _ := s.lag()
	liveJSON, _, _ := s.lag("--json", "--group", "h")
	require.Equal(t, []string{
		"g t 0 2 0 5 3 -", "g t 1 - 0 0 0 -", "h t 0 9 0 5 -4 4 past the end", "h t 1 - 0 0 0 -", "member t 0 - 0 5 5 -", "member t 1 - 0 0 0 -",
	}, rowsOf(live))
	require.Equal(t, outcome{stdout: live}, runStrake(t, "lag", dir))
	require.NoError(t, s.Process.Kill())
	require.Error(t, s.Wait())
	require.Equal(t, outcome{stdout: live}, runStrake(t, "lag", dir))
	require.Equal(t, outcome{stdout: liveJSON}, runStrake(t, "lag", dir, "--json", "--group", "h"))
	requireFailure(t, exitFailure, `unknown group "gone"`, "lag", dir, "--group", "gone")

	require.NoError(t, os.RemoveAll(filepath.Join(dir, "t-0")))
	require.Equal(t, []string{"g t 0 2 - - - not here", "g t 1 - 0 0 0 -"}, lagRows(t, dir, "--group", "g"))
	requireFailure(t, exitUsage, "cannot be read together", "lag", dir, newKafkaDir(t).path)
}

func TestLagRefusesWhatIsNoDataDirectory(t *testing.T) {
	t.Parallel()
	d := newKafkaDir(t)
	d.append(groups0, commitRecord("g", "t", 0, 1))
	requireFailure(t, exitFailure, "name the broker's data directory", "lag", filepath.Join(d.path, groups0))
	requireFailure(t, exitFailure, "is no broker's data directory", "lag", t.TempDir())
	requireFailure(t, exitFailure, "no such file", "lag", filepath.Join(d.path, "missing"))
	requireFailure(t, exitUsage, "or --bootstrap-server", "lag")
	requireFailure(t, exitUsage, "need --bootstrap-server", "lag", d.path, "--tls")
}

func TestConsumeDecodesKafkasTopicsAndShowsWhatItCannot(t *testing.T) {
	t.Parallel()
	d := newKafkaDir(t)
	commit := commitRecord("g", "t", 0, 5)
	d.append(groups0, commit, record.Record{Key: []byte("junk")}, tombstone(commit))
	dir := filepath.Join(d.path, groups0)

	got := runStrake(t, "consume", "--decode", dir)
	lines := strings.Split(got.stdout, "\n")
	require.Len(t, lines, 4)
	const key = `"key":{"type":1,"name":"OffsetCommit","data":{"group":"g","topic":"t","partition":0}}`
	require.Contains(t, lines[0], key+`,"value":{"version":4,"data":{"offset":5,`)
	require.Contains(t, lines[1], `"key_base64":"anVuaw==","value":null,"error":"unknown record type 27253"}`)
	require.Contains(t, lines[2], key+`,"value":null}`)
	require.Contains(t, got.stderr, "could not decode 1 record")
	require.Equal(t, exitOK, got.status)
	require.Equal(t, lines[0]+"\n", strakeOutput(t, "", "consume", dir, "--decode", "--cursor", "c", "--max", "1", "--format", "json"))
	require.Equal(t, lines[2]+"\n", strakeOutput(t, "", "consume", dir, "--decode", "--last", "1", "--follow", "--max", "1"))

	requireFailure(t, exitUsage, "takes neither", "consume", dir, "--decode", "--format", "lines")
	requireFailure(t, exitFailure, "name one of the partitions", "consume", d.path, "--decode")
	renamed := filepath.Join(d.path, "copy")
	require.NoError(t, os.Rename(dir, renamed))
	requireFailure(t, exitUsage, "--decode=offsets", "consume", renamed, "--decode")
	require.Equal(t, got.stdout, strakeOutput(t, "", "consume", renamed, "--decode=offsets"))
}
