package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/strake/strake/log"
)

func TestOffsetsOfAClusterAreThoseOfItsDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServe(t, dir, "--num-partitions", "11", "--sync", "never")
	s.produceNumbers("other", 1, 3)
	producer := s.client(kgo.TransactionalID("x"))
	s.begin(producer, 2, "committed")
	require.NoError(t, producer.EndTransaction(s.ctx, kgo.TryCommit))
	s.begin(producer, 1, "open")
	live := func(flags ...string) []string {
		return append([]string{"offsets", "--bootstrap-server", s.addr}, flags...)
	}

	require.Equal(t, "t:0:2\n", strakeOutput(t, "", live("--time", "-1", "--isolation", "committed", "--topic-partitions", "t:0")...))
	for _, flags := range []string{
		"", "--isolation committed", "--time -2", "--time max-timestamp", "--time -4", "--time -5", "--time -6", "--time 0", "--time 2999-01-01T00:00:00Z",
		"--topic o.* --partitions 0,10", "--topic-partitions t:1-3,other:9- --exclude-internal-topics", "--to-log-end", "--to-log-end --isolation committed",
	} {
		want := strakeOutput(t, "", append([]string{"offsets", dir}, strings.Fields(flags)...)...)
		require.Equal(t, outcome{stdout: want}, runStrake(t, live(strings.Fields(flags)...)...), flags)
	}

	requireFailure(t, exitFailure, "no partition of the cluster matches", live("--topic", "new")...)
	topics, err := kadm.NewClient(s.client()).ListTopics(s.ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"other", "t"}, topics.Names())
	requireFailure(t, exitUsage, "but not both", live(dir)...)
	requireFailure(t, exitUsage, "SASL needs --sasl-user", live("--sasl-mechanism", "PLAIN")...)
}

func TestOffsetsOfAClusterReportAnOfflinePartitionAndShowTheRest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServe(t, dir, "--num-partitions", "2")
	s.produceNumbers("t", 1, 5)
	require.NoError(t, s.Process.Signal(os.Interrupt))
	require.NoError(t, s.Wait())
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "t-1")))
	s = startServe(t, dir)

	got := runStrake(t, "offsets", "--bootstrap-server", s.addr)
	require.Equal(t, "t:0:5\n", got.stdout)
	require.Contains(t, got.stderr, "t-1: LEADER_NOT_AVAILABLE")
	require.Equal(t, exitFailure, got.status)
}

func TestOffsetsGiveUpOnASilentBroker(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	requireFailure(t, exitFailure, "no answer within 50ms", "offsets", "--bootstrap-server", silent.Addr().String(), "--timeout", "50ms")
}

func TestABrokerThatIsTooOldIsNotTakenAtItsWord(t *testing.T) {
	t.Parallel()
	s := startServe(t, t.TempDir())
	s.produceNumbers("t", 1, 5)
	client := s.client(kgo.MaxVersions(kversion.V2_8_0()))
	for spec, tooOld := range map[int64]bool{log.Latest: false, log.MaxTimestamp: true, log.EarliestPendingUpload: true} {
		partitions, err := offsetQuery{&offsetsCommand{spec: spec, timeout: time.Minute}, client}.lookUp(s.ctx)
		require.NoError(t, err)
		require.Equal(t, tooOld, strings.Contains(fmt.Sprint(partitions[0].err), "too old"), spec)
	}
}

func TestManyPartitionsAreAskedForInRequestsThatABrokerTakes(t *testing.T) {
	t.Parallel()
	s := startServe(t, t.TempDir())
	s.produceNumbers("t", 1, 5)
	query := offsetQuery{&offsetsCommand{spec: log.Latest, timeout: time.Minute}, s.client()}
	_, err := query.findLeaders(s.ctx)
	require.NoError(t, err)
	var partitions []*livePartition
	for i := range 2 * partitionsPerRequest {
		partitions = append(partitions, &livePartition{partitionDir: partitionDir{topic: fmt.Sprintf("%0249d", i)}})
	}
	last := &livePartition{partitionDir: partitionDir{topic: "t"}}
	query.askLeader(s.ctx, 0, append(slices.Clip(partitions), last))
	require.NoError(t, last.err)
	require.EqualValues(t, 5, last.offset)
	for _, p := range partitions {
		require.ErrorContains(t, p.err, "UNKNOWN_TOPIC_OR_PARTITION")
	}
}

func TestOffsetsReachALockedClusterAsAReadOnlyUser(t *testing.T) {
	t.Parallel()
	s := startLockedServe(t, "a password")
	client := s.client(kgo.DialTLSConfig(s.pair.Config), kgo.SASL(scram.Auth{User: "ann", Pass: s.password}.AsSha256Mechanism()))
	require.NoError(t, client.ProduceSync(s.ctx, &kgo.Record{Topic: "t"}).FirstErr())
	call := slices.Concat([]string{"offsets", "--bootstrap-server", s.addr}, s.flags("bob", "", ""))
	require.Equal(t, "t:0:1\n", strakeOutput(t, "", append(call, "--isolation", "committed")...))
	require.Equal(t, "t:0:1\n", strakeOutput(t, "", append(call, "--to-log-end")...))
	requireFailure(t, exitFailure, "invalid user name or password", append(call, "--sasl-user", "nobody")...)
}
