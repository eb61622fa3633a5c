package clustertest

import (
	"bytes"
	"context"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var allRepairs = flag.Bool("repairs", false, "also run the slower tests of repair and of the coordinators' failover")

func onlyWithRepairs(t *testing.T) {
	if !*allRepairs {
		t.Skip("needs -repairs")
	}
}

func scrubbingFast(opts *server.Options) { opts.Cluster.ScrubRate = 100 << 20 }

// Places in a batch. No CRC covers the first four.
const (
	inBaseOffset  = 7
	inLength      = 11
	inLeaderEpoch = 15
	inMagic       = 16
	inRecords     = record.HeaderSize + 5
)

// smallSegments hold about four of the batches of produceEach.
const smallSegments = "segment.bytes=300"

// produceEach is produce with a batch for each record.
func (c *cluster) produceEach(client *kgo.Client, topic string, first, end int) (values []string) {
	for i := first; i < end; i++ {
		values = append(values, c.produce(client, topic, 0, i, i+1)...)
	}
	return values
}

// others returns the nodes besides one, by id.
func (c *cluster) others(n *node) (others []*node) {
	for id := int32(1); int(id) <= len(c.nodes); id++ {
		if id != n.id {
			others = append(others, c.nodes[id])
		}
	}
	return others
}

// A flippedBit is one in the first batch of a segment.
type flippedBit struct {
	node *node
	// path is the segment's within the data directory, and head its bytes up to the flipped one.
	path string
	head []byte
}

// flipBit damages a log's first segment, or else its last.
func (n *node) flipBit(logDir string, inFirst bool, position int) flippedBit {
	segments, err := filepath.Glob(filepath.Join(n.dir, logDir, "*.log"))
	require.NoError(n.t, err)
	require.NotEmpty(n.t, segments)
	path := segments[len(segments)-1]
	if inFirst {
		path = segments[0]
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(n.t, err)
	defer file.Close()
	head := make([]byte, position+1)
	_, err = file.ReadAt(head, 0)
	require.NoError(n.t, err)
	head[position] ^= 1
	_, err = file.WriteAt(head[position:], int64(position))
	require.NoError(n.t, err)
	return flippedBit{n, filepath.Join(filepath.Base(logDir), filepath.Base(path)), head}
}

func (n *node) setAside(pattern string) []string {
	found, _ := filepath.Glob(filepath.Join(n.dir, layout.InternalDir, layout.DamagedDir, "*", pattern))
	return found
}

func (f flippedBit) awaitSetAside() {
	t := f.node.t
	t.Helper()
	eventually(t, f.path+" set aside", func() bool { return len(f.node.setAside(f.path)) > 0 })
	kept, err := os.ReadFile(f.node.setAside(f.path)[0])
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(kept, f.head))
}

// soundBatches returns all of a log's, unless it has damage.
func soundBatches(ctx context.Context, dir string) (batches []byte, isSound bool) {
	found, err := log.Verify(ctx, dir, log.Options{})
	if err != nil || len(found.Damage)+len(found.Warnings) > 0 {
		return nil, false
	}
	l, err := log.Open(dir, log.Options{ReadOnly: true})
	if err != nil {
		return nil, false
	}
	defer l.Close()
	for o := l.Offsets(); o.LogStart < o.LogEnd; {
		fetched, err := l.Fetch(ctx, log.FetchRequest{Offset: o.LogStart, Isolation: log.ReadReplica})
		if err != nil {
			return nil, false
		}
		read, err := fetched.Bytes()
		if fetched.Close() != nil || err != nil {
			return nil, false
		}
		batches = append(batches, read...)
		o.LogStart = fetched.NextOffset
	}
	return batches, true
}

// awaitEqual waits until every node has a log with no damage and the same batches.
func (c *cluster) awaitEqual(logDir string) {
	c.t.Helper()
	eventually(c.t, "sound and equal replicas of "+logDir, func() bool {
		versions := map[string]bool{}
		for _, n := range c.nodes {
			batches, isSound := soundBatches(c.t.Context(), filepath.Join(n.dir, logDir))
			if !isSound || len(batches) == 0 {
				return false
			}
			versions[string(batches)] = true
		}
		return len(versions) == 1
	})
}

// awaitWhole waits for three replicas of a topic's first partition that are sound, equal and in sync.
func (c *cluster) awaitWhole(topic string, values []string) {
	c.t.Helper()
	c.awaitStored(topic, 0, values)
	c.awaitInSync(topic, 0, 3)
	c.awaitEqual(topic + "-0")
}

func (n *node) healthz() (isHealthy bool, body string) {
	req, err := http.NewRequestWithContext(n.t.Context(), http.MethodGet, "http://"+n.opts.HTTP+"/healthz", nil)
	require.NoError(n.t, err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	require.NoError(n.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(n.t, err)
	return resp.StatusCode == http.StatusOK, string(text)
}

func (n *node) awaitHealthy() {
	n.t.Helper()
	eventually(n.t, "health", func() bool {
		isHealthy, _ := n.healthz()
		return isHealthy
	})
}

func (n *node) awaitComplaint(text string) {
	n.t.Helper()
	eventually(n.t, "a complaint of "+text, func() bool {
		isHealthy, body := n.healthz()
		return !isHealthy && strings.Contains(body, text)
	})
}

func TestTheScrubHasDamagedReplicasCopiedAgain(t *testing.T) {
	c := startCluster(t, 3, scrubbingFast)
	client := c.client()
	cases := map[string]struct {
		onLeader, isSealed bool
		position           int
	}{
		"records": {true, true, inRecords}, "active-records": {true, false, inRecords},
		"offset": {true, true, inBaseOffset}, "active-length": {true, false, inLength},
		"active-epoch": {true, false, inLeaderEpoch}, "follower": {false, true, inMagic},
	}
	var sent []string
	for topic := range cases {
		c.create(topic, 1, smallSegments)
		sent = c.produceEach(client, topic, 0, 6)
	}
	c.create("missing", 1)
	c.produceEach(client, "missing", 0, 6)
	ownLog := filepath.Join(layout.InternalDir, "offsets")
	c.commitPlain(client, "group", "missing", 3)
	c.awaitEqual(ownLog)

	var flips []flippedBit
	for topic, how := range cases {
		c.awaitWhole(topic, sent)
		victim := c.leader(topic, 0)
		if !how.onLeader {
			victim = c.others(victim)[0]
		}
		flips = append(flips, victim.flipBit(topic+"-0", how.isSealed, how.position))
	}
	flips = append(flips, c.coordinatorOf(client).flipBit(ownLog, true, inRecords))
	require.NoError(t, os.Rename(filepath.Join(c.leader("missing", 0).dir, "missing-0"), filepath.Join(t.TempDir(), "gone")))

	for _, flip := range flips {
		flip.awaitSetAside()
	}
	for topic := range cases {
		c.awaitWhole(topic, append(sent[:6:6], c.produceEach(client, topic, 6, 7)...))
	}
	c.awaitWhole("missing", append(sent[:6:6], c.produceEach(client, "missing", 6, 7)...))
	c.awaitEqual(ownLog)
	require.EqualValues(t, 3, c.committedOffset(client, "group", "missing"))
	total := 0
	for _, n := range c.nodes {
		n.awaitHealthy()
		total += len(n.setAside("*-0"))
	}
	require.Equal(t, len(cases), total, "only the damaged are set aside, and each once")
}

func (n *node) fetchOnce(client *kgo.Client, topic string, offset int64) kmsg.FetchResponseTopicPartition {
	described, err := n.Catalog().Topic(topic)
	require.NoError(n.t, err)
	req := kmsg.NewPtrFetchRequest()
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: described.ID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := req.RequestWith(soon(n.t), client.Broker(int(n.id)))
	require.NoError(n.t, err)
	return resp.Topics[0].Partitions[0]
}

func TestDamageThatAFollowerOrAClientMeetsIsRepairedWithNoScrub(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3)
	client := c.client()
	copied := map[string]int{"records": inRecords, "offset": inBaseOffset, "length": inLength, "epoch": inLeaderEpoch, "magic": inMagic}
	topics := []string{"fetched", "searched"}
	for topic := range copied {
		topics = append(topics, topic, "active-"+topic)
	}
	for _, topic := range topics {
		c.create(topic, 1, smallSegments)
	}
	late := c.nodes[3]
	late.stop()
	var sent []string
	for _, topic := range topics {
		sent = c.produceEach(client, topic, 0, 6)
	}
	fetched, searched := c.leader("fetched", 0), c.leader("searched", 0)
	var flips []flippedBit
	for topic, position := range copied {
		flips = append(flips, c.leader(topic, 0).flipBit(topic+"-0", true, position),
			c.leader("active-"+topic, 0).flipBit("active-"+topic+"-0", false, position))
	}
	late.start()
	c.awaitWhole("fetched", sent)
	c.awaitWhole("searched", sent)

	flips = append(flips, fetched.flipBit("fetched-0", true, inBaseOffset), searched.flipBit("searched-0", true, inRecords))
	require.Equal(t, kerr.KafkaStorageError.Code, fetched.fetchOnce(client, "fetched", 0).ErrorCode)
	eventually(t, "an answer to a search by time", func() bool {
		listed, err := c.admin().ListOffsetsAfterMilli(soon(t), 1, "searched")
		return err == nil && listed.Error() == nil && listed["searched"][0].Offset == 0
	})
	for _, flip := range flips {
		flip.awaitSetAside()
	}
	for _, topic := range topics {
		c.awaitWhole(topic, sent)
	}
	require.Empty(t, late.setAside("*"))
}

func TestDamageThatAWriteOrACoordinatorMeetsIsRepairedWithNoScrub(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3)
	client := c.client()
	c.create("missing", 1, smallSegments)
	sent := c.produceEach(client, "missing", 0, 2)
	c.awaitCoordinatorsGrown(client, "missing")
	require.NoError(t, os.Rename(filepath.Join(c.leader("missing", 0).dir, "missing-0"), filepath.Join(t.TempDir(), "gone")))
	c.awaitWhole("missing", append(sent, c.produceEach(client, "missing", 2, 12)...))

	c.commitPlain(client, "group", "missing", 3)
	ownLog, coordinator := filepath.Join(layout.InternalDir, "offsets"), c.coordinatorOf(client)
	flip := coordinator.flipBit(ownLog, true, inRecords)
	// A follower's start begins an epoch, in which the coordinator loads its logs again.
	follower := c.others(coordinator)[0]
	follower.stop()
	follower.start()
	flip.awaitSetAside()
	c.awaitEqual(ownLog)
	require.EqualValues(t, 3, c.committedOffset(client, "group", "missing"))
}

func TestReplicasThatWereLostOrRepairedWhileStoppedAreCopiedAgain(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3)
	client := c.client()
	topics := []string{"missing", "emptied", "repaired", "unopenable"}
	var sent []string
	for _, topic := range topics {
		c.create(topic, 1, smallSegments)
		sent = c.produceEach(client, topic, 0, 6)
		c.awaitWhole(topic, sent)
	}
	c.commitPlain(client, "group", "missing", 3)
	ownLog := filepath.Join(layout.InternalDir, "offsets")
	c.awaitEqual(ownLog)
	// All stop at once, so the cluster still counts on the node when it is back.
	require.NoError(t, server.Nodes{c.nodes[1].Server, c.nodes[2].Server, c.nodes[3].Server}.Close())
	n := c.nodes[1]
	require.NoError(t, os.RemoveAll(filepath.Join(n.dir, "missing-0")))
	require.NoError(t, os.RemoveAll(filepath.Join(n.dir, ownLog)))
	require.NoError(t, os.RemoveAll(filepath.Join(n.dir, "emptied-0")))
	require.NoError(t, os.Mkdir(filepath.Join(n.dir, "emptied-0"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(n.dir, "unopenable-0", layout.StateFile), []byte("junk"), 0o644))
	n.flipBit("repaired-0", true, inRecords)
	repaired, err := log.Repair(t.Context(), filepath.Join(n.dir, "repaired-0"), log.Options{})
	require.NoError(t, err)
	require.NotEmpty(t, repaired.Losses)

	for _, n := range c.nodes {
		n.start()
	}
	c.awaitReady()
	for _, topic := range topics {
		c.awaitWhole(topic, append(sent[:6:6], c.produceEach(client, topic, 6, 7)...))
	}
	c.awaitEqual(ownLog)
	require.EqualValues(t, 3, c.committedOffset(client, "group", "missing"))
	require.Len(t, n.setAside("repaired-0"), 1)
	n.awaitHealthy()
}

func TestTheLastReplicaInSyncIsKeptUntilItCanBeHealed(t *testing.T) {
	onlyWithRepairs(t)
	c := startCluster(t, 3, scrubbingFast)
	client := c.client(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	c.createOn("pair", []int32{1, 2}, smallSegments)
	c.createOn("single", []int32{1}, smallSegments)
	c.createOn("blocked", []int32{1, 2})
	sent := c.produceEach(client, "pair", 0, 6)
	c.produceEach(client, "single", 0, 6)
	c.awaitStored("pair", 0, sent)
	last, other := c.nodes[1], c.nodes[2]
	other.stop()
	c.awaitInSync("blocked", 0, 1)
	// The other replica has all that is committed, and cannot copy what is not.
	c.produceEach(client, "blocked", 0, 1)
	flips := []flippedBit{last.flipBit("pair-0", true, inRecords), last.flipBit("blocked-0", true, inRecords)}
	last.flipBit("single-0", true, inRecords)
	for _, name := range []string{"pair-0", "single-0", "blocked-0"} {
		last.awaitComplaint("the replica of " + name + " is damaged")
	}
	sent = append(sent, c.produceEach(client, "pair", 6, 7)...)
	require.NotEmpty(t, last.fetchOnce(client, "pair", 5).RecordBatches)
	require.Empty(t, last.setAside("*"))

	other.start()
	for _, flip := range flips {
		flip.awaitSetAside()
	}
	c.awaitStored("pair", 0, sent)
	c.awaitInSync("pair", 0, 2)
	c.awaitStored("blocked", 0, c.produceEach(c.client(), "blocked", 1, 2))
	c.deleteUpTo("single", 6)
	last.awaitHealthy()
	require.Empty(t, last.setAside("single-0"))
}
