package clustertest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A moodyDisk is the real one, except that it can be full, or fail to sync some files.
type moodyDisk struct {
	vfs.OS
	isFull atomic.Bool
	// failing, unless nil, is a part of those files' paths.
	failing atomic.Pointer[string]
}

type moodyFile struct {
	vfs.File
	disk *moodyDisk
	path string
}

func (d *moodyDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if _, err := d.Stat(path); err != nil && mode > vfs.Write && d.isFull.Load() {
		return nil, syscall.ENOSPC
	}
	f, err := d.OS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return moodyFile{f, d, path}, nil
}

func (f moodyFile) WriteAt(p []byte, position int64) (int, error) {
	if info, err := f.Stat(); err == nil && position+int64(len(p)) > info.Size && f.disk.isFull.Load() {
		return 0, syscall.ENOSPC
	}
	return f.File.WriteAt(p, position)
}

func (f moodyFile) Reserve(size, newSize int64) error {
	if f.disk.isFull.Load() {
		return syscall.ENOSPC
	}
	return f.File.Reserve(size, newSize)
}

func (f moodyFile) Sync() error {
	if part := f.disk.failing.Load(); part != nil && strings.Contains(f.path, *part) {
		return syscall.EIO
	}
	return f.File.Sync()
}

// startOnMoodyDisks returns them by node. Followers are never dropped for their lag alone.
func startOnMoodyDisks(t *testing.T) (*cluster, map[int32]*moodyDisk) {
	c, disks := newCluster(t, 3), map[int32]*moodyDisk{}
	for id, n := range c.nodes {
		disks[id] = new(moodyDisk)
		t.Cleanup(vfs.Mount(n.dir, disks[id]))
		t.Cleanup(n.halt)
		n.opts.Cluster.MaxLag = time.Hour
		n.start()
	}
	c.awaitReady()
	return c, disks
}

func TestAReplicaWhoseDiskIsFullStepsAside(t *testing.T) {
	onlyWithRepairs(t)
	c, disks := startOnMoodyDisks(t)
	client := c.client()
	c.create("orders", 1, smallSegments)
	sent := c.produceEach(client, "orders", 0, 1)
	for _, isLeader := range []bool{true, false} {
		victim := c.leader("orders", 0)
		if !isLeader {
			victim = c.others(victim)[0]
		}
		disks[victim.id].isFull.Store(true)
		sent = append(sent, c.produceEach(client, "orders", len(sent), len(sent)+12)...)
		c.awaitInSync("orders", 0, 2)
		require.NotEqual(t, victim.id, c.leader("orders", 0).id)
		disks[victim.id].isFull.Store(false)
		c.awaitWhole("orders", sent)
		require.Empty(t, victim.setAside("*"))
	}
}

func TestALeaderWhoseLogFailsHandsOverAndReturns(t *testing.T) {
	onlyWithRepairs(t)
	c, disks := startOnMoodyDisks(t)
	client := c.client()
	c.create("orders", 1, smallSegments)
	sent := c.produceEach(client, "orders", 0, 1)
	// The first fails one log, and the second the journal of them all.
	for _, files := range []string{"orders-0", "journal"} {
		victim := c.leader("orders", 0)
		disks[victim.id].failing.Store(&files)
		eventually(t, "another leader", func() bool {
			sent = append(sent, c.produceEach(client, "orders", len(sent), len(sent)+1)...)
			return c.leader("orders", 0) != victim
		})
		c.commitPlain(client, "group", "orders", int64(len(sent)))
		disks[victim.id].failing.Store(nil)
		c.awaitWhole("orders", sent)
		c.awaitEqual(filepath.Join(layout.InternalDir, "offsets"))
		victim.awaitHealthy()
	}
}

// createOn makes a topic with one partition on these nodes.
func (c *cluster) createOn(topic string, replicas []int32, settings ...string) {
	spec := kmsg.CreateTopicsRequestTopic{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	req := &kmsg.CreateTopicsRequest{TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{spec}}
	resp, err := req.RequestWith(soon(c.t), c.client())
	require.NoError(c.t, err)
	require.NoError(c.t, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
}

func (c *cluster) deleteUpTo(topic string, offset int64) {
	var before kadm.Offsets
	before.AddOffset(topic, 0, offset, -1)
	admin := c.admin()
	eventually(c.t, "a deletion of records", func() bool {
		deleted, err := admin.DeleteRecords(soon(c.t), before)
		return err == nil && deleted.Error() == nil
	})
}

// A rawBatch is sent to a topic's first partition once, as it is.
type rawBatch struct {
	topic, value    string
	producer        *record.Producer
	transactionalID *string
	timeout         time.Duration
}

func (n *node) sendOnce(client *kgo.Client, b rawBatch) error {
	batch, err := record.AppendBatch(nil, record.Encoding{Producer: b.producer, Transactional: b.transactionalID != nil}, record.Record{Value: []byte(b.value)})
	require.NoError(n.t, err)
	topic := kmsg.ProduceRequestTopic{Topic: b.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}
	if described, err := n.Catalog().Topic(b.topic); err == nil {
		topic.TopicID = described.ID
	}
	req := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(cmp.Or(b.timeout, 5*time.Second).Milliseconds()), TransactionID: b.transactionalID, Topics: []kmsg.ProduceRequestTopic{topic}}
	resp, err := req.RequestWith(soon(n.t), client.Broker(int(n.id)))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func TestWithTwoOfThreeNodesDownNothingIsCommittedUntilTheyReturn(t *testing.T) {
	c := startCluster(t, 3)
	c.create("orders", 1)
	client := c.client()
	sent := c.produceEach(client, "orders", 0, 4)
	leader := c.leader("orders", 0)
	c.deleteUpTo("orders", 2)
	for _, n := range c.others(leader) {
		n.halt()
	}
	for sequence := range int32(2) {
		value := fmt.Sprint("uncommitted ", sequence)
		err := leader.sendOnce(client, rawBatch{timeout: 100 * time.Millisecond, topic: "orders", value: value, producer: &record.Producer{ID: 1 << 40, Sequence: sequence}})
		require.ErrorIs(t, err, kerr.RequestTimedOut)
		require.True(t, kerr.IsRetriable(err))
		sent = append(sent, value)
	}
	// A consumer may have read this far under an earlier leader.
	for offset := int64(4); offset <= 6; offset++ {
		answer := leader.fetchOnce(client, "orders", offset)
		require.Zero(t, answer.ErrorCode)
		require.Empty(t, answer.RecordBatches)
		require.EqualValues(t, 4, answer.HighWatermark)
	}
	require.Equal(t, kerr.OffsetOutOfRange.Code, leader.fetchOnce(client, "orders", 7).ErrorCode)

	for _, n := range c.others(leader) {
		n.start()
	}
	c.awaitReady()
	sent = append(sent, c.produceEach(client, "orders", 4, 5)...)
	c.awaitWhole("orders", sent[2:])

	// A deletion outlives its leader, and reaches a replica that was away.
	leader = c.leader("orders", 0)
	c.deleteUpTo("orders", 3)
	leader.halt()
	eventually(t, "the log's start from another leader", func() bool {
		listed, err := c.admin().ListStartOffsets(soon(t), "orders")
		return err == nil && listed.Error() == nil && listed["orders"][0].Offset == 3
	})
	c.deleteUpTo("orders", 5)
	leader.start()
	c.awaitWhole("orders", sent[5:])
}

func TestTheBatchAfterARefusedFirstOneIsRefusedToo(t *testing.T) {
	c := startCluster(t, 3)
	c.createOn("orders", []int32{1, 2, 3})
	client := c.client()
	sent := c.produceEach(client, "orders", 0, 1)
	c.awaitInSync("orders", 0, 3)
	next := c.nodes[2]
	send := func(id int64, sequence int32) error {
		return next.sendOnce(client, rawBatch{topic: "orders", value: fmt.Sprint("sequence ", sequence), producer: &record.Producer{ID: id, Sequence: sequence}})
	}
	const beginner, forgotten = 1 << 40, 1 << 41
	eventually(t, "a refusal by a follower", func() bool { return send(beginner, 0) == kerr.NotLeaderForPartition }) //nolint:errorlint // It is bare.
	c.nodes[1].stop()
	eventually(t, "a producer that the log has forgotten goes on", func() bool { return send(forgotten, 9) == nil })
	require.ErrorIs(t, send(beginner, 1), kerr.OutOfOrderSequenceNumber)
	require.NoError(t, send(beginner, 0))
	require.NoError(t, send(beginner, 1))
	stored, err := next.stored("orders", 0)
	require.NoError(t, err)
	require.Equal(t, append(sent, "sequence 9", "sequence 0", "sequence 1"), stored)
}

// crashUnsynced leaves the node's note that it has not closed its logs.
func (n *node) crashUnsynced() {
	path := filepath.Join(n.dir, layout.InternalDir, layout.MemberFile)
	running, err := os.ReadFile(path)
	require.NoError(n.t, err)
	n.halt()
	require.NoError(n.t, os.WriteFile(path, running, 0o644))
}

func TestAReplicaThatMayHaveLostRecordsLeadsOnlyIfThatIsAccepted(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3, func(opts *server.Options) { opts.Catalog.Log.Sync = log.SyncNever })
	client := c.client()
	c.createOn("safe", []int32{2, 3}, "min.insync.replicas=1")
	c.createOn("unclean", []int32{2, 3}, "min.insync.replicas=1", "unclean.leader.election.enable=true", smallSegments)
	crashed, away := c.nodes[2], c.nodes[3]
	away.stop()
	sent := c.produceEach(client, "safe", 0, 3)
	c.produceEach(client, "unclean", 0, 6)
	crashed.crashUnsynced()
	crashed.flipBit("unclean-0", true, inRecords)
	_, err := log.Repair(t.Context(), filepath.Join(crashed.dir, "unclean-0"), log.Options{})
	require.NoError(t, err)
	crashed.start()
	crashed.awaitReady()
	// Its doubts do not keep a replica that has been elected regardless from serving.
	c.produceEach(client, "unclean", 6, 7)
	away.start()
	away.awaitReady()
	c.awaitStored("unclean", 0, []string{"1", "2", "3", "4", "5", "6"})
	require.Nil(t, c.partition("safe", 0).Leader)

	elected, err := c.admin().ElectLeaders(soon(t), kadm.ElectLiveReplica, kadm.TopicsSet{"safe": {0: {}}})
	require.NoError(t, err)
	require.NoError(t, elected["safe"][0].Err)
	c.awaitStored("safe", 0, slices.Concat(sent, c.produceEach(client, "safe", 3, 4)))
}

func TestTheScrubFindsNoDamageInLogsThatChange(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3, scrubbingFast, func(opts *server.Options) { opts.CleanInterval = 10 * time.Millisecond })
	c.create("retained", 1, "segment.bytes=2000", "retention.bytes=20000")
	c.create("compacted", 1, "segment.bytes=2000", "cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01")
	// Leaders take records that their followers never get, and truncate them when they return.
	client := c.client(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	var isOver atomic.Bool
	over := make(chan struct{})
	go func() {
		defer close(over)
		for i := 0; !isOver.Load(); i++ {
			key := []byte(fmt.Sprint(i % 50))
			client.ProduceSync(t.Context(), &kgo.Record{Topic: "retained", Value: make([]byte, 200)}, &kgo.Record{Topic: "compacted", Key: key, Value: make([]byte, 200)})
		}
	}()
	for round := range 12 {
		leader := c.leader([]string{"retained", "compacted"}[round%2], 0)
		leader.halt()
		leader.start()
		leader.awaitReady()
		c.awaitInSync("retained", 0, 3)
		c.awaitInSync("compacted", 0, 3)
	}
	isOver.Store(true)
	<-over
	require.NotContains(t, c.said.String(), "damaged")
}
