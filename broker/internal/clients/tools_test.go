//go:build kafka

package clients

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/internal/interop"
)

var againstKafka = flag.Bool("kafka", false, "run the tools against Kafka, to check what the test expects of them")

// toolClasses are under org.apache.kafka.tools, by the names of their scripts.
var toolClasses = map[string]string{
	"topics":              "TopicCommand",
	"configs":             "ConfigCommand",
	"consumer-groups":     "consumer.group.ConsumerGroupCommand",
	"groups":              "GroupsCommand",
	"transactions":        "TransactionsCommand",
	"cluster":             "ClusterTool",
	"features":            "FeatureCommand",
	"broker-api-versions": "BrokerApiVersionsCommand",
	"log-dirs":            "LogDirsCommand",
	"get-offsets":         "GetOffsetShell",
	"reassign-partitions": "reassign.ReassignPartitionsCommand",
	"leader-election":     "LeaderElectionCommand",
	"delete-records":      "DeleteRecordsCommand",
}

// A shell runs Kafka's tools against one broker, all in one JVM.
type shell struct {
	*testing.T
	addr    string
	calls   *json.Encoder
	answers *json.Decoder
}

func newShell(t *testing.T, addr string) shell {
	classpath, err := interop.Classpath(t.Context())
	require.NoError(t, err)
	cmd := exec.Command("java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classpath, "testdata/Tools.java")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	start(t, cmd)
	return shell{t, addr, json.NewEncoder(stdin), json.NewDecoder(stdout)}
}

var blanks = regexp.MustCompile(`[ \t]+`)

// call returns a tool's output with its columns one space apart, and no empty lines.
func (s shell) call(line string) (output string, status int) {
	words := strings.Fields(line)
	call := []string{"org.apache.kafka.tools." + toolClasses[words[0]], "--bootstrap-server", s.addr}
	if words[0] == "cluster" { // its options follow the command
		call = append([]string{call[0]}, append(words[1:], call[1:]...)...)
	} else {
		call = append(call, words[1:]...)
	}
	require.NoError(s, s.calls.Encode(call))
	var outcome struct {
		Status int
		Output string
	}
	require.NoError(s, s.answers.Decode(&outcome))
	for row := range strings.Lines(outcome.Output) {
		if row = strings.TrimSpace(blanks.ReplaceAllString(row, " ")); row != "" {
			output += row + "\n"
		}
	}
	if *againstKafka {
		s.Logf("kafka-%s: %d\n%.1500s", line, outcome.Status, output)
		time.Sleep(200 * time.Millisecond) // Kafka answers a change before it shows
	}
	return output, outcome.Status
}

// prints expects success and exactly these lines, in which … stands for any text.
func (s shell) prints(line string, rows ...string) {
	s.Helper()
	output, status := s.call(line)
	pattern := ""
	for _, row := range rows {
		pattern += patternOf(row) + `\n`
	}
	assert.Zero(s, status, "kafka-%s\n%s", line, output)
	assert.Regexp(s, "^"+pattern+"$", output, "kafka-%s", line)
}

// mentions expects an exit status, and each of the parts somewhere in the output.
func (s shell) mentions(line string, status int, parts ...string) {
	s.Helper()
	output, got := s.call(line)
	assert.Equal(s, status, got, "kafka-%s\n%s", line, output)
	for _, part := range parts {
		assert.Regexp(s, patternOf(part), output, "kafka-%s", line)
	}
}

func patternOf(text string) string { return strings.ReplaceAll(regexp.QuoteMeta(text), "…", ".*") }

func (s shell) file(text string) string {
	path := filepath.Join(s.TempDir(), "input")
	require.NoError(s, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// produce sends so many records to partition 0.
func (s shell) produce(topic string, records int, opts ...kgo.Opt) *kgo.Client {
	client := connect(s.T, s.addr, append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if len(opts) > 0 {
		require.NoError(s, client.BeginTransaction())
	}
	for i := range records {
		require.NoError(s, client.ProduceSync(s.Context(), &kgo.Record{Topic: topic, Value: fmt.Append(nil, i)}).FirstErr())
	}
	return client
}

func TestKafkasTools(t *testing.T) {
	var addr string
	if *againstKafka {
		kafka, err := interop.NewBroker(t.TempDir())
		require.NoError(t, err)
		t.Cleanup(kafka.Kill)
		require.NoError(t, kafka.Start(t.Context()))
		addr = kafka.Addr
	} else {
		b := serve(t, buildStrake(t, t.TempDir()), "--node-id", "1")
		addr = b.addr
		defer func() { assert.NotRegexp(t, "level=(WARN|ERROR)", b.log.String()) }()
	}
	s := newShell(t, addr)
	for _, area := range []struct {
		name string
		run  func(shell)
	}{
		{"topics", useTopics}, {"configs", useConfigs}, {"consumer-groups", useGroups},
		{"transactions", useTransactions}, {"cluster", useCluster},
	} {
		t.Run(area.name, func(t *testing.T) {
			s.T = t
			area.run(s)
		})
	}
}

func useTopics(s shell) {
	s.prints("topics --create --topic orders --partitions 2 --replication-factor 1 --config min.insync.replicas=1 --config retention.ms=86400000",
		"Created topic orders.")
	s.prints("topics --create --topic placed --replica-assignment 1,1,1", "Created topic placed.")
	s.prints("topics --create --topic orders --if-not-exists")
	s.mentions("topics --create --topic orders", 1, "TopicExistsException")
	s.mentions("topics --create --topic wide --replication-factor 2", 1, "InvalidReplicationFactorException")
	s.mentions("topics --create --topic odd --config retention.ms=soon", 1, "retention.ms")
	s.prints("topics --list", "orders", "placed")
	s.prints("topics --list --topic ord.* --exclude-internal", "orders")

	s.prints("topics --alter --topic orders --partitions 3")
	s.mentions("topics --alter --topic orders --partitions 2", 1, "InvalidPartitionsException")
	described := []string{"Topic: orders TopicId: … PartitionCount: 3 ReplicationFactor: 1 Configs: …retention.ms=86400000…"}
	for p := range 3 {
		described = append(described, fmt.Sprintf("Topic: orders Partition: %d Leader: 1 Replicas: 1 Isr: 1…", p))
	}
	s.prints("topics --describe --topic orders", described...)
	topics, err := kadm.NewClient(connect(s.T, s.addr)).ListTopics(s.Context(), "orders")
	require.NoError(s, err)
	id := topics["orders"].ID
	s.prints("topics --describe --topic-id="+base64.RawURLEncoding.EncodeToString(id[:]), described...)
	s.prints("topics --describe --topics-with-overrides --topic orders", described[0])
	s.prints("topics --describe --under-replicated-partitions")
	s.prints("topics --describe --unavailable-partitions")
	s.prints("topics --describe --under-min-isr-partitions")
	s.prints("topics --describe --at-min-isr-partitions --topic orders", described[1:]...)
	s.mentions("topics --describe --topic absent", 1, "does not exist")

	s.produce("orders", 5)
	s.mentions("delete-records --offset-json-file "+s.file(`{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":2}]}`), 0,
		"partition: orders-0 low_watermark: 2")
	s.prints("get-offsets --topic-partitions orders:0 --time earliest", "orders:0:2")
	s.prints("get-offsets --topic orders", "orders:0:5", "orders:1:0", "orders:2:0")
	s.prints("get-offsets --topic-partitions orders:0 --time max-timestamp", "orders:0:…")
	s.mentions("log-dirs --describe --topic-list orders", 0, `"partition":"orders-0","size":3`, `"error":null`)

	s.prints("topics --delete --topic placed")
	s.prints("topics --delete --topic placed --if-exists")
	s.prints("topics --list", "orders")
}

func useConfigs(s shell) {
	const topic, heading = "configs --entity-type topics --entity-name tuned ", "Dynamic configs for topic tuned are:"
	const done = "Completed updating config for topic tuned."
	s.prints("topics --create --topic tuned", "Created topic tuned.")
	s.prints(topic+"--describe", heading)
	s.prints(topic+"--alter --add-config retention.ms=1000000,cleanup.policy=[compact,delete]", done)
	s.prints("configs --topic tuned --alter --add-config-file "+s.file("max.message.bytes=2000000\n"), done)
	s.prints(topic+"--describe", heading,
		"cleanup.policy=compact,delete sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}",
		"max.message.bytes=2000000 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:max.message.bytes=2000000, DEFAULT_CONFIG:message.max.bytes=1048588}",
		"retention.ms=1000000 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:retention.ms=1000000…}")
	s.prints(topic+"--alter --delete-config cleanup.policy,max.message.bytes", done)
	s.prints(topic+"--describe", heading, "retention.ms=1000000 …")
	s.mentions(topic+"--describe --all", 0, "All configs for topic tuned are:", "cleanup.policy=delete ", "min.insync.replicas=1 ", "segment.bytes=1073741824 ")
	s.mentions("configs --entity-type topics --describe", 0, heading)
	s.mentions(topic+"--alter --add-config no.such.setting=1", 1, "InvalidConfigurationException", "no.such.setting")
	s.mentions("configs --topic absent --alter --add-config retention.ms=1", 1, "absent")

	s.prints("configs --broker 1 --describe", "Dynamic configs for broker 1 are:")
	s.mentions("configs --broker-defaults --describe", 0, "Default configs for brokers in the cluster are:")
	s.mentions("configs --entity-type brokers --describe --all", 0,
		"All configs for broker 1 are:", "auto.create.topics.enable=true ", "num.partitions=1 ", "node.id=1 ")
}

func useGroups(s shell) {
	const columns = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID"
	for _, topic := range []string{"read", "other"} {
		s.prints("topics --create --topic "+topic, "Created topic "+topic+".")
		s.produce(topic, 10)
	}
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	member := connect(s.T, s.addr, kgo.ConsumerGroup("live"), kgo.ConsumeTopics("read"), kgo.ClientID("reader"),
		kgo.Balancers(kgo.RangeBalancer()), kgo.DisableAutoCommit())
	require.NoError(s, member.CommitRecords(ctx, member.PollRecords(ctx, 1).Records()...))

	reset := func(how string, offset int) {
		s.Helper()
		s.prints("consumer-groups --reset-offsets --group idle "+how, "GROUP TOPIC PARTITION NEW-OFFSET", fmt.Sprint("idle read 0 ", offset))
	}
	reset("--topic read --to-earliest --execute", 0)
	reset("--topic read:0 --to-offset 4 --execute", 4)
	reset("--all-topics --shift-by 2 --execute", 6)
	reset("--topic read --to-latest --dry-run", 10)
	reset("--topic read --to-current --dry-run", 6)
	reset("--topic read --to-datetime 2001-01-01T00:00:00.000 --dry-run", 0)
	reset("--topic read --by-duration PT1H --dry-run", 0)
	s.prints("consumer-groups --reset-offsets --group idle --topic read --to-offset 7 --dry-run --export", "read,0,7")
	reset("--from-file "+s.file("read,0,7\n")+" --execute", 7)
	s.mentions("consumer-groups --reset-offsets --group live --topic read --to-earliest --execute", 0, "can only be reset if the group 'live' is inactive")

	s.mentions("consumer-groups --list", 0, "idle\n", "live\n")
	s.prints("consumer-groups --list --state stable", "GROUP STATE", "live Stable")
	s.prints("consumer-groups --list --state empty --type classic", "GROUP TYPE STATE", "idle Classic Empty")
	s.mentions("consumer-groups --list --type", 0, "live Classic\n", "idle Classic\n")
	s.prints("consumer-groups --list --type consumer", "GROUP TYPE")
	s.mentions("groups --list", 0, "live Classic consumer\n")
	s.prints("consumer-groups --describe --group live", columns, "live read 0 1 10 9 reader-… /127.0.0.1 reader")
	s.prints("consumer-groups --describe --group idle", "Consumer group 'idle' has no active members.", columns, "idle read 0 7 10 3 - - -")
	s.mentions("consumer-groups --describe --all-groups --offsets --verbose", 0, "live read 0 0 1 10 9 ", "idle read 0 … 7 10 3 ")
	s.prints("consumer-groups --describe --group live --members", "GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS", "live reader-… /127.0.0.1 reader 1")
	s.mentions("consumer-groups --describe --group live --members --verbose", 0, " read:0 ")
	s.prints("consumer-groups --describe --group live --state", "GROUP COORDINATOR (ID) ASSIGNMENT-STRATEGY STATE #MEMBERS", "live "+s.addr+" (1) range Stable 1")
	s.mentions("consumer-groups --describe --group absent", 0, "absent")

	s.mentions("consumer-groups --reset-offsets --group live --topic other --to-earliest --dry-run", 0, "inactive")
	s.mentions("consumer-groups --delete-offsets --group live --topic read", 0, "read 0 Error: …subscribed")
	s.mentions("consumer-groups --reset-offsets --group idle --topic other --to-offset 3 --execute", 0, "idle other 0 3")
	s.mentions("consumer-groups --delete-offsets --group idle --topic read", 0, "read 0 Successful")
	s.prints("consumer-groups --describe --group idle", "Consumer group 'idle' has no active members.", columns, "idle other 0 3 10 7 - - -")
	s.mentions("consumer-groups --delete --group live", 0, "GroupNotEmptyException")
	s.mentions("consumer-groups --delete --group absent", 0, "GroupIdNotFoundException")
	s.prints("consumer-groups --delete --group idle", "Deletion of requested consumer groups ('idle') was successful.")
	s.prints("consumer-groups --list", "live")
}

func useTransactions(s shell) {
	const (
		listed    = "TransactionalId Coordinator ProducerId TransactionState"
		producers = "ProducerId ProducerEpoch LatestCoordinatorEpoch LastSequence LastTimestamp CurrentTransactionStartOffset"
		hanging   = "Topic Partition ProducerId ProducerEpoch CoordinatorEpoch StartOffset LastTimestamp Duration(min)"
	)
	s.prints("topics --create --topic paid", "Created topic paid.")
	done := s.produce("paid", 2, kgo.TransactionalID("done"))
	require.NoError(s, done.EndTransaction(s.Context(), kgo.TryCommit))
	open := s.produce("paid", 1, kgo.TransactionalID("open"), kgo.TransactionTimeout(10*time.Minute))
	id, epoch, err := open.ProducerID(s.Context())
	require.NoError(s, err)

	ongoing := fmt.Sprintf("open 1 %d Ongoing", id)
	s.mentions("transactions list", 0, listed, ongoing, "done 1 … CompleteCommit")
	s.prints("transactions list --transactional-id-pattern op.*", listed, ongoing)
	s.prints("transactions list --duration-filter 3600000", listed)
	s.prints("transactions describe --transactional-id open", "CoordinatorId TransactionalId ProducerId ProducerEpoch TransactionState …",
		fmt.Sprintf("1 open %d %d Ongoing 600000 … paid-0", id, epoch))
	s.mentions("transactions describe --transactional-id absent", 1, "absent")
	s.mentions("transactions describe-producers --topic paid --partition 0", 0, producers, fmt.Sprintf("\n%d %d -1 0 … 3\n", id, epoch))
	s.prints("transactions find-hanging --broker-id 1", hanging)
	s.prints("transactions find-hanging --topic paid --partition 0 --max-transaction-timeout 0", hanging)

	s.prints("transactions forceTerminateTransaction --transactionalId open")
	s.mentions("transactions describe --transactional-id open", 0, " Empty ")
	require.Error(s, open.EndTransaction(s.Context(), kgo.TryCommit))
}

func useCluster(s shell) {
	metadata, err := kadm.NewClient(connect(s.T, s.addr)).BrokerMetadata(s.Context())
	require.NoError(s, err)
	s.prints("cluster cluster-id", "Cluster ID: "+metadata.Cluster)
	endpoint := "1 " + strings.ReplaceAll(s.addr, ":", " ") + " null unfenced broker"
	s.prints("cluster list-endpoints", "ID HOST PORT RACK STATE ENDPOINT_TYPE", strings.Replace(endpoint, "null ", "…", 1))
	s.mentions("cluster list-endpoints --include-fenced-brokers", 0, "unfenced broker")
	s.mentions("cluster unregister --id 2", 1, "BrokerIdNotRegisteredException")
	if !*againstKafka {
		s.mentions("configs --entity-type users --describe", 1, "UnsupportedVersionException")
		s.mentions("transactions abort --topic paid --partition 0 --producer-id 1 --producer-epoch 0 --coordinator-epoch 0", 1, "WRITE_TXN_MARKERS")
	}
	s.mentions("features describe", 0, "Feature: transaction.version SupportedMinVersion: 0 SupportedMaxVersion: 2 FinalizedVersionLevel: 2 ")
	s.mentions("broker-api-versions", 0, s.addr+" (id: 1 ", "Produce(0): 0 to ", "Fetch(1): 4 to ")
}
