//go:build kafka

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/strake/strake/internal/interop"
)

// A realKafka is a broker with its tools. Its clients are made as for "strake serve".
type realKafka struct {
	*served
	broker *interop.Broker
	tools  *interop.Driver
}

func startKafka(t *testing.T) realKafka {
	broker, err := interop.NewBroker(t.TempDir(), "offsets.topic.num.partitions=5", "transaction.state.log.num.partitions=2",
		"share.coordinator.state.topic.replication.factor=1", "share.coordinator.state.topic.min.isr=1", "share.coordinator.state.topic.num.partitions=1",
		"metadata.log.max.record.bytes.between.snapshots=2000")
	require.NoError(t, err)
	t.Cleanup(broker.Kill)
	require.NoError(t, broker.Start(t.Context()))
	tools, err := interop.StartDriver(t.Context())
	require.NoError(t, err)
	t.Cleanup(tools.Kill)
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	t.Cleanup(cancel)
	return realKafka{&served{t: t, ctx: ctx, addr: broker.Addr}, broker, tools}
}

func (k realKafka) tool(class string, args ...string) string {
	var printed struct {
		Stdout, Stderr string
		Status         int
	}
	require.NoError(k.t, k.tools.Call("client.tool", map[string]any{"class": "org.apache.kafka.tools." + class, "arguments": args}, &printed))
	require.Zero(k.t, printed.Status, printed.Stderr)
	return printed.Stdout
}

func (k realKafka) liveTool(class string, args ...string) string {
	return k.tool(class, append([]string{"--bootstrap-server", k.addr}, args...)...)
}

// commitInTransaction gives a group a position in t-0, and returns what ends the transaction.
func (k realKafka) commitInTransaction(group string, position int64) (end func(commit bool)) {
	c := k.client(kgo.TransactionalID(group), kgo.TransactionTimeout(10*time.Minute), kgo.MaxVersions(kversion.V3_5_0()))
	id, epoch, err := c.ProducerID(k.ctx)
	require.NoError(k.t, err)
	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: group, ProducerID: id, ProducerEpoch: epoch, Group: group}).RequestWith(k.ctx, c)
	require.NoError(k.t, err)
	require.NoError(k.t, kerr.ErrorForCode(added.ErrorCode))
	stored, err := (&kmsg.TxnOffsetCommitRequest{TransactionalID: group, Group: group, ProducerID: id, ProducerEpoch: epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: position}}}},
	}).RequestWith(k.ctx, c)
	require.NoError(k.t, err)
	require.NoError(k.t, kerr.ErrorForCode(stored.Topics[0].Partitions[0].ErrorCode))
	return func(commit bool) {
		ended, err := (&kmsg.EndTxnRequest{TransactionalID: group, ProducerID: id, ProducerEpoch: epoch, Commit: commit}).RequestWith(k.ctx, c)
		require.NoError(k.t, err)
		require.NoError(k.t, kerr.ErrorForCode(ended.ErrorCode))
	}
}

// use leaves groups and transactions in every state.
func (k realKafka) use() {
	admin := kadm.NewClient(k.client())
	_, err := admin.CreateTopics(k.ctx, 2, 1, nil, "t", "doomed")
	require.NoError(k.t, err)
	k.produceNumbers("t", 1, 10)
	k.produceNumbers("doomed", 1, 1)
	for _, protocol := range []string{"classic", "consumer"} {
		k.liveTool("consumer.ConsoleConsumer", "--topic", "t", "--from-beginning", "--max-messages", "4", "--group", protocol,
			"--command-property", "group.protocol="+protocol)
	}
	k.liveTool("consumer.ConsoleShareConsumer", "--topic", "t", "--group", "share", "--timeout-ms", "3000")
	for _, group := range []string{"open", "aborted", "committed", "overtaken", "gone"} {
		k.commitPosition(group, "t", 1)
	}
	k.commitInTransaction("open", 9)
	k.commitInTransaction("aborted", 9)(false)
	end := k.commitInTransaction("overtaken", 9)
	k.commitPosition("overtaken", "t", 3)
	end(true)
	k.commitInTransaction("committed", 2)(true)
	for i := range 10 { // some share a partition with the open transaction
		k.commitPosition(fmt.Sprint("later", i), "t", int64(i))
	}
	k.commitPosition("later0", "doomed", 1)
	_, groupErr := admin.DeleteGroup(k.ctx, "gone")
	_, topicErr := admin.DeleteTopic(k.ctx, "doomed")
	require.NoError(k.t, errors.Join(groupErr, topicErr))

	producer := k.client(kgo.TransactionalID("x"), kgo.TransactionTimeout(10*time.Minute))
	k.begin(producer, 1, "committed")
	require.NoError(k.t, producer.EndTransaction(k.ctx, kgo.TryCommit))
	k.begin(producer, 1, "open")
	k.client(kgo.ConsumerGroup("member"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.RequestRetries(0)).PollRecords(k.ctx, 1)
}

func TestTheCommandsAgreeWithKafkasTools(t *testing.T) {
	k := startKafka(t)
	k.use()
	dir := k.broker.DataDir

	var live string
	require.Eventually(t, func() bool { // markers and the deletion of offsets follow the answers
		live, _, _ = k.lag()
		return slices.Contains(rowsOf(live), "committed t 0 2 0 13 11") && !strings.Contains(live, "doomed")
	}, patience, 100*time.Millisecond)
	require.Subset(t, rowsOf(live), []string{"open t 0 1 0 13 12", "aborted t 0 1 0 13 12", "overtaken t 0 3 0 13 10", "member t 0 - 0 13 13"})
	described := rowsOf(k.liveTool("consumer.group.ConsumerGroupCommand", "--describe", "--all-groups"))

	offsets := func(flags ...string) string {
		return strakeOutput(t, "", append([]string{"offsets", "--bootstrap-server", k.addr}, flags...)...)
	}
	for _, flags := range []string{
		"--topic t|__consumer_offsets", "--time -2", "--time -3 --topic t", "--time -4 --exclude-internal-topics", "--time -5", "--time -6",
		"--time 1 --topic t --partitions 0", "--topic-partitions t:1-,__transaction_state:0",
	} {
		require.Equal(t, k.liveTool("GetOffsetShell", strings.Fields(flags)...), offsets(strings.Fields(flags)...), flags)
	}
	require.Equal(t, "t:0:12\nt:1:0\n", offsets("--topic", "t", "--time", "-1", "--isolation", "committed"))
	require.Equal(t, "t:0:13\nt:1:0\n", offsets("--topic", "t", "--to-log-end"))
	requireFailure(t, exitFailure, "no partition", "offsets", "--bootstrap-server", k.addr, "--topic", "new")

	require.NoError(t, k.broker.Stop())
	require.NoDirExists(t, filepath.Join(dir, "new-0"))
	snapshots, _ := filepath.Glob(filepath.Join(dir, kraftLog, "0*.checkpoint"))
	require.NotEmpty(t, snapshots)
	require.Equal(t, outcome{stdout: live}, runStrake(t, "lag", dir))
	// Group, topic, partition, position, high watermark and lag.
	require.Equal(t, committedRows(described, 0, 1, 2, 3, 4, 5), committedRows(rowsOf(live), 0, 1, 2, 3, 5, 6))

	require.Subset(t, k.compareDecoding("__consumer_offsets", "--offsets-decoder"),
		[]string{"OffsetCommit", "GroupMetadata", "ConsumerGroupMemberMetadata", "ConsumerGroupCurrentMemberAssignment", "ShareGroupMetadata"})
	require.Contains(t, k.compareDecoding("__transaction_state", "--transaction-log-decoder"), "TransactionLog")
}

// committedRows returns some cells of the rows that have a position, in order.
func committedRows(rows []string, cells ...int) (kept []string) {
	for _, row := range rows {
		fields := strings.Fields(row)
		if len(fields) < 7 || fields[1] != "t" || fields[3] == "-" {
			continue
		}
		var picked []string
		for _, i := range cells {
			picked = append(picked, fields[i])
		}
		kept = append(kept, strings.Join(picked, " "))
	}
	slices.Sort(kept)
	return kept
}

var dumpedRecord = regexp.MustCompile(`(?m)^\| offset: (\d+) CreateTime: (\d+) .* key: (\{.*\}) payload: (.*)$`)

// compareDecoding returns the types of the records that it has compared with kafka-dump-log's.
func (k realKafka) compareDecoding(topic, decoder string) (names []string) {
	partitions, _ := filepath.Glob(filepath.Join(k.broker.DataDir, topic+"-*"))
	for _, dir := range partitions {
		segments, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		dumped := dumpedRecord.FindAllStringSubmatch(k.tool("DumpLogSegments", decoder, "--files", strings.Join(segments, ",")), -1)
		got := runStrake(k.t, "consume", "--decode", dir)
		require.Empty(k.t, got.stderr)
		lines := slices.Collect(strings.Lines(got.stdout))
		require.Len(k.t, lines, len(dumped))
		for i, d := range dumped {
			want := parseDecoded(k.t, fmt.Sprintf(`{"offset":%s,"timestamp":%s,"key":%s,"value":%s}`, d[1], d[2], d[3], strings.Replace(d[4], "<DELETE>", "null", 1)))
			ours := parseDecoded(k.t, lines[i])
			names = append(names, ours.Key.Name)
			ours.Key.Name = ""
			require.Equal(k.t, want, ours)
		}
	}
	return names
}

// A decodedLine has numbers as text, since kafka-dump-log quotes types and versions.
type decodedLine struct {
	Offset, Timestamp json.Number
	Key               struct {
		Type json.Number
		Name string
		Data map[string]any
	}
	Value *struct {
		Version json.Number
		Data    map[string]any
	}
}

// parseDecoded leaves out the clients' bytes in a classic group, which kafka-dump-log interprets.
func parseDecoded(t *testing.T, text string) (line decodedLine) {
	in := json.NewDecoder(strings.NewReader(text))
	in.UseNumber()
	require.NoError(t, in.Decode(&line), text)
	if line.Value != nil {
		members, _ := line.Value.Data["members"].([]any)
		for _, member := range members {
			delete(member.(map[string]any), "subscription")
			delete(member.(map[string]any), "assignment")
		}
	}
	return line
}
