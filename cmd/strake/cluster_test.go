package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/internal/ports"
	"github.com/strake/strake/log"
)

// An operated cluster runs in the test's process, and "strake cluster" in others.
type operated struct {
	t       *testing.T
	ctx     context.Context
	dir     string
	opts    map[int32]server.Options
	running map[int32]*server.Server
	client  *kgo.Client
	admin   *kadm.Client
}

// startOperated has the voters 1 to 3.
func startOperated(t *testing.T) *operated {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	c := &operated{t: t, ctx: ctx, dir: t.TempDir(), opts: map[int32]server.Options{}, running: map[int32]*server.Server{}}
	t.Cleanup(func() {
		var all server.Nodes
		for _, s := range c.running {
			all = append(all, s)
		}
		require.NoError(t, all.Close())
	})
	voters := map[int32]string{1: ports.Free(t), 2: ports.Free(t), 3: ports.Free(t)}
	for id, address := range voters {
		c.add(id, server.ClusterOptions{Listen: address, Voters: voters})
	}
	for _, s := range c.running {
		require.NoError(t, s.AwaitReady(ctx))
	}
	var err error
	c.client, err = kgo.NewClient(kgo.SeedBrokers(c.opts[1].Listen), kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerLinger(0),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RequestRetries(1000), kgo.UnknownTopicRetries(1000)) // At that pace the defaults would not outlast a change of leader.
	require.NoError(t, err)
	t.Cleanup(c.client.Close)
	c.admin = kadm.NewClient(c.client)
	return c
}

func (c *operated) add(id int32, cluster server.ClusterOptions) {
	c.opts[id] = server.Options{
		Listen: ports.Free(c.t), Logger: slog.New(slog.DiscardHandler), Cluster: cluster,
		Catalog: broker.Options{Self: broker.Node{ID: id}, Volume: &log.VolumeOptions{JournalBytes: 1 << 20}},
	}
	c.start(id)
}

func (c *operated) start(id int32) {
	s, err := server.Start(filepath.Join(c.dir, fmt.Sprint(id)), c.opts[id])
	require.NoError(c.t, err)
	c.running[id] = s
}

func (c *operated) stop(id int32) {
	require.NoError(c.t, c.running[id].Close())
	delete(c.running, id)
}

func runCluster(t *testing.T, address string, wantStatus int, args ...string) (stdout, stderr string) {
	t.Helper()
	p := startStrake(t, slices.Concat([]string{"cluster"}, args, []string{"--bootstrap-server", address})...)
	out, err := io.ReadAll(p.out)
	require.NoError(t, err)
	status := p.exitStatus()
	require.Equal(t, wantStatus, status, "%s\n%s%s", args, out, p.stderr.String())
	return string(out), p.stderr.String()
}

// says runs a command against node 1, and returns its standard output.
func (c *operated) says(wantStatus int, wantNote, call string) string {
	c.t.Helper()
	stdout, stderr := runCluster(c.t, c.opts[1].Listen, wantStatus, strings.Fields(call)...)
	require.Contains(c.t, stderr, wantNote)
	return stdout
}

func (c *operated) status() (status operate.Status) {
	require.NoError(c.t, json.Unmarshal([]byte(c.says(exitOK, "", "status --json")), &status))
	return status
}

// awaitStatus asks node 1, and outlasts an election.
func (c *operated) awaitStatus(holds func(operate.Status) bool) {
	c.t.Helper()
	o := operator{client: c.client, timeout: time.Minute}
	require.Eventually(c.t, func() bool {
		status, err := o.status(c.ctx)
		return err == nil && status.Quorum && holds(status)
	}, time.Minute, 20*time.Millisecond)
}

func (c *operated) awaitCalm() {
	c.t.Helper()
	c.awaitStatus(func(s operate.Status) bool { return len(s.Troubled) == 0 })
}

func (c *operated) createOn(topic string, replicas ...int32) {
	resp, err := (&kmsg.CreateTopicsRequest{TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
		Configs:           []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("1")}},
	}}}).RequestWith(c.ctx, c.client)
	require.NoError(c.t, err)
	require.Zero(c.t, resp.Topics[0].ErrorCode)
}

func (c *operated) produce(topic string, partition int32, value string) error {
	return c.client.ProduceSync(c.ctx, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}).FirstErr()
}

// values reads a topic of one partition, or one whose values are numbers to be sorted, to its end.
func (c *operated) values(topic string) (values []string) {
	ends, err := c.admin.ListEndOffsets(c.ctx, topic)
	require.NoError(c.t, err)
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	consumer, err := kgo.NewClient(kgo.SeedBrokers(c.opts[1].Listen), kgo.ConsumeTopics(topic))
	require.NoError(c.t, err)
	defer consumer.Close()
	for len(values) < total {
		fetches := consumer.PollFetches(c.ctx)
		require.NoError(c.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func (c *operated) logsOn(id int32) (dirs []string) {
	for _, pattern := range []string{"*-[0-9]*", "strake-internal/offsets", "strake-internal/transactions"} {
		found, err := filepath.Glob(filepath.Join(c.dir, fmt.Sprint(id), pattern))
		require.NoError(c.t, err)
		dirs = append(dirs, found...)
	}
	return dirs
}

func TestANodeIsCordonedDrainedAndRemovedUnderAProducer(t *testing.T) {
	c := startOperated(t)
	const partitions = 4
	_, err := c.admin.CreateTopic(c.ctx, partitions, -1, nil, "old")
	require.NoError(t, err)
	var position kadm.Offsets
	position.AddOffset("old", 0, 7, -1)
	require.NoError(t, c.admin.CommitAllOffsets(c.ctx, "g", position))
	c.awaitCalm()

	c.says(exitFailure, "no other node that is up and not cordoned", "drain 3")
	require.False(t, c.status().Nodes[2].Cordoned, "a drain that is refused changes nothing")
	c.says(exitOK, "warning: that leaves 2 nodes", "cordon 3")
	_, err = c.admin.CreateTopic(c.ctx, 1, -1, nil, "new")
	require.ErrorIs(t, err, kerr.InvalidReplicationFactor)

	c.add(4, server.ClusterOptions{Listen: ports.Free(t), Join: c.running[1].ClusterAddr()})
	require.NoError(t, c.running[4].AwaitReady(c.ctx))
	c.says(exitOK, "the cluster has 4, and needs 3", "promote 4")
	_, err = c.admin.CreateTopic(c.ctx, 2, -1, nil, "new")
	require.NoError(t, err)
	_, err = c.admin.CreatePartitions(c.ctx, 2, "new")
	require.NoError(t, err)
	_, err = (&kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("auto")}}}).RequestWith(c.ctx, c.client)
	require.NoError(t, err)
	c.createOn("canary", 3)
	require.NoError(t, c.produce("canary", 0, "tweet"))
	require.Regexp(t, `\n3 +127\.0\.0\.1:\d+ +- +up +6 +\d +voter,.*cordoned\n4 .* up +5 `, c.says(exitOK, "", "status"))

	c.says(exitFailure, "drain it first", "remove 3")
	require.Regexp(t, `(?s)\(coordinator\) +[123,]+ +[124,]+\ncanary-0 +3 +\d\n.*old-3`, c.says(exitOK, "start 6 moves", "drain 3 --dry-run"))
	require.Len(t, c.logsOn(3), partitions+3)

	draining, drained := context.WithCancel(c.ctx)
	defer drained()
	var sent []string
	produced := make(chan error, 1)
	go func() {
		var err error
		for i := 0; err == nil && (draining.Err() == nil || i%partitions > 0); i++ {
			sent = append(sent, strconv.Itoa(i))
			err = c.produce("old", int32(i%partitions), sent[i])
		}
		produced <- err
	}()
	c.says(exitOK, "node 3 holds nothing", "drain 3")
	require.Empty(t, c.logsOn(3))
	drained()
	require.NoError(t, <-produced)
	c.says(exitOK, "node 3 holds nothing", "drain 3")

	c.says(exitOK, "node 3 takes new partitions", "uncordon 3")
	c.says(exitOK, "node 3 is removed", "remove 3")
	c.says(exitFailure, "the cluster has no node 3", "cordon 3")
	require.Len(t, c.status().Nodes, 3)
	require.ElementsMatch(t, sent, c.values("old"))
	require.Equal(t, []string{"tweet"}, c.values("canary"))
	positions, err := c.admin.FetchOffsets(c.ctx, "g")
	require.NoError(t, err)
	require.EqualValues(t, 7, positions["old"][0].At)
}

func TestAnOperatorSeesTroubleAndAcceptsALoss(t *testing.T) {
	c := startOperated(t)
	c.createOn("t", 3, 2)
	c.createOn("lone", 3)
	c.awaitCalm()
	c.says(exitOK, "every partition has a leader", "elect --all")
	require.NoError(t, c.produce("t", 0, "kept"))
	c.stop(2)
	require.NoError(t, c.produce("t", 0, "lost"))
	c.stop(3)

	require.Regexp(t, `\n2 .* down `, c.says(exitFailure, "node 1 reaches no quorum", "status"))
	c.start(2)
	require.NoError(t, c.running[2].AwaitReady(c.ctx))
	c.awaitStatus(func(s operate.Status) bool { return s.Nodes[2].State == operate.Down })
	require.Regexp(t, `\nt-0 +- +3,2 +- +no leader: waits for node 3\n`, c.says(exitOK, "", "status"))

	c.says(exitFailure, `do not exist: ["t-1"]`, "elect t-0 t-1")
	c.says(exitOK, "t-0: node 2 would lead, which drops any records from offset 1 on; with node 3 back, nothing would be lost", "elect t-0 --dry-run")
	require.Contains(t, c.says(exitOK, "", "status"), "waits for node 3")
	c.says(exitFailure, "lone-0 cannot have a leader", "elect --all")
	require.NoError(t, c.produce("t", 0, "later"))
	c.start(3)
	c.awaitCalm()
	require.Equal(t, []string{"kept", "later"}, c.values("t"))
}

func TestAClusterGoesOnWithoutTheNodesThatHadTheCoordinatorsLogs(t *testing.T) {
	c := startOperated(t)
	for _, id := range []int32{4, 5} {
		c.add(id, server.ClusterOptions{Listen: ports.Free(t), Join: c.running[1].ClusterAddr()})
		require.NoError(t, c.running[id].AwaitReady(c.ctx))
	}
	c.createOn("t", 1)
	c.createOn("lone", 5)
	moved, err := c.admin.AlterPartitionAssignments(c.ctx, kadm.AlterPartitionAssignmentsReq{operate.Coordinator: {0: {3, 4, 5}}})
	require.NoError(t, err)
	require.NoError(t, moved.Error())
	c.awaitCalm()
	commit := func(at int64) {
		var position kadm.Offsets
		position.AddOffset("t", 0, at, -1)
		require.NoError(t, c.admin.CommitAllOffsets(c.ctx, "g", position))
	}
	commit(1)
	c.stop(3)
	commit(2)
	c.stop(4)
	c.stop(5)
	c.start(3)
	require.NoError(t, c.running[3].AwaitReady(c.ctx))
	c.awaitStatus(func(s operate.Status) bool { return s.Coordinator == operate.None })

	c.says(exitOK, "node 3 is to lead, which drops whatever it lacks of groups' offsets", "elect (coordinator)")
	c.says(exitOK, "warning: the cluster lacks its 1 replica", "remove 4")
	c.says(exitOK, "node 4 has no replica any more", "drain 4")
	fresh, err := kgo.NewClient(kgo.SeedBrokers(c.opts[1].Listen)) // The other keeps dialling the coordinator that it remembers.
	require.NoError(t, err)
	defer fresh.Close()
	positions, err := kadm.NewClient(fresh).FetchOffsets(c.ctx, "g")
	require.NoError(t, err)
	require.EqualValues(t, 1, positions["t"][0].At)

	// An empty node with the id of a partition's only replica lets it begin again.
	c.says(exitOK, "warning: the cluster lacks its 2 replicas", "remove 5")
	require.NoError(t, os.RemoveAll(filepath.Join(c.dir, "5")))
	c.add(5, server.ClusterOptions{Listen: ports.Free(t), Join: c.running[1].ClusterAddr()})
	require.NoError(t, c.running[5].AwaitReady(c.ctx))
	c.awaitStatus(func(s operate.Status) bool {
		return slices.ContainsFunc(s.Troubled, func(p operate.Partition) bool { return p.Candidate != nil })
	})
	c.says(exitOK, "lone-0 has a leader", "elect lone-0")
	require.NoError(t, c.produce("lone", 0, "anew"))
}

func TestClusterCommandsOnANodeThatIsAlone(t *testing.T) {
	t.Parallel()
	s := startServe(t, t.TempDir())
	s.produceNumbers("t", 1, 1)
	stdout, _ := runCluster(t, ports.Free(t)+","+s.addr, exitOK, "status")
	require.Regexp(t, `\n0 .* up +1 +1 +alone,controller,coordinator\n\n1 partition, with every replica in sync\n$`, stdout)
	_, stderr := runCluster(t, s.addr, exitFailure, "drain", "0")
	require.Contains(t, stderr, "node 0 is alone")
	for _, wrong := range []string{"cordon", "cordon x", "remove 1 2", "elect", "elect t-0 --all", "status 1"} {
		runCluster(t, s.addr, exitUsage, strings.Fields(wrong)...)
	}
}

func TestTheStatusNeedsAUserAndNoRightToWrite(t *testing.T) {
	t.Parallel()
	s := startLockedServe(t, "of the operator")
	stdout, _ := runCluster(t, s.addr, exitOK, append([]string{"status"}, s.flags("bob", "", "")...)...)
	require.Contains(t, stdout, "alone")
	_, stderr := runCluster(t, s.addr, exitFailure, append([]string{"status"}, s.flags("eve", "", "")...)...)
	require.Contains(t, stderr, "SASL_AUTHENTICATION_FAILED")
}
