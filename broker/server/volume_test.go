package server_test

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func inVolume(volume log.VolumeOptions) server.Options {
	return server.Options{HTTP: "127.0.0.1:0", Catalog: broker.Options{Volume: &volume}}
}

// startSimulated starts a node on a disk that can lose power.
func startSimulated(t *testing.T, disk *simfs.FS, opts server.Options) *troubled {
	t.Cleanup(disk.Mount())
	n := startIn(t, disk.Path("data"), opts)
	return &troubled{node: n, socket: n.dial()}
}

// beginWide opens a transaction of id x on partitions of t, and returns the request
// with a batch for each.
func (n *troubled) beginWide(partitions int32) (producer int64, produce *kmsg.ProduceRequest) {
	producer, produce = n.beginOnce()
	all, topic := []int32{0}, &produce.Topics[0]
	for p := int32(1); p < partitions; p++ {
		all = append(all, p)
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: topic.Partitions[0].Records})
	}
	requireCode(n.t, nil, ask[*kmsg.AddPartitionsToTxnResponse](n.t, n.socket, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: "x", ProducerID: producer, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: all}},
	}).Topics[0].Partitions[0].ErrorCode)
	return producer, produce
}

func (n *troubled) produceAll(req *kmsg.ProduceRequest) {
	for _, p := range ask[*kmsg.ProduceResponse](n.t, n.socket, req).Topics[0].Partitions {
		requireCode(n.t, nil, p.ErrorCode)
	}
}

// requirePlainLogs moves each log of a stopped broker away from the journal, which a
// member of the volume would not open without.
func requirePlainLogs(t *testing.T, dir string, names ...string) {
	for _, name := range append(names, "strake-internal/catalog", "strake-internal/offsets", "strake-internal/transactions") {
		moved := t.TempDir()
		require.NoError(t, os.CopyFS(moved, os.DirFS(filepath.Join(dir, name))))
		l, err := log.Open(moved, log.Options{MustExist: true})
		require.NoError(t, err, name)
		require.Positive(t, l.Offsets().LogEnd, name)
		require.Zero(t, l.Recovery(), name)
		require.NoError(t, l.Close())
	}
}

func TestNoCrashOfAVolumeLosesWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	const partitions = 3
	disk, opts := simfs.New(1), inVolume(log.VolumeOptions{MaxAwake: 4})
	n := startSimulated(t, disk, opts)
	n.create("t", partitions, nil)

	// An image is a crashed disk, and how many of the calls below had been answered.
	type image struct {
		disk     *simfs.FS
		answered int
	}
	var (
		mu       sync.Mutex // guards these two
		images   []image
		answered int
	)
	disk.BeforeStep(func(step simfs.Step) {
		mu.Lock()
		defer mu.Unlock()
		if step.Op == simfs.Sync {
			images = append(images, image{disk.Clone(), answered}, image{disk.Crash(uint64(step.Number)), answered})
		}
	})
	acknowledge := func(err error) {
		require.NoError(t, err)
		mu.Lock()
		defer mu.Unlock()
		answered++
		images = append(images, image{disk.Crash(simfs.LoseAll), answered})
	}
	acknowledge(n.produceOnce("plain"))
	acknowledge(n.commitOffset(1))
	producer, produce := n.beginWide(partitions)
	n.produceAll(produce)
	acknowledge(n.endTransaction(producer, true))
	disk.BeforeStep(nil)

	mu.Lock()
	defer mu.Unlock()
	for i, crashed := range images {
		t.Run(fmt.Sprint("image ", i), func(t *testing.T) {
			// Every third is served without the option.
			n := startSimulated(t, crashed.disk, []server.Options{{}, opts, opts}[i%3])
			first := n.stored("t", 0, log.ReadCommitted)
			if crashed.answered >= 1 {
				require.Contains(t, first, "plain")
			}
			if crashed.answered >= 2 {
				n.requireOffset(1)
			}
			committed := n.stored("t", 1, log.ReadCommitted)
			if crashed.answered >= 3 {
				require.Equal(t, []string{"v"}, committed)
			}
			require.Equal(t, committed, n.stored("t", 2, log.ReadCommitted))
			require.Equal(t, len(committed) > 0, len(first) > 1)
		})
	}
}

// holdJournalSync keeps the journal's syncs waiting from the first write to a partition
// until each partition has been written to, and returns how many syncs a call took.
func (n *troubled) holdJournalSync(disk *simfs.FS, partitions int, call func()) (syncs int64) {
	var mu sync.Mutex // guards written
	written, all := map[string]bool{}, make(chan struct{})
	disk.BeforeStep(func(step simfs.Step) {
		dir, name := filepath.Split(step.Path)
		mu.Lock()
		if strings.Contains(dir, "t-") && strings.HasSuffix(name, layout.Log) && !written[dir] {
			written[dir] = true
			if len(written) == partitions {
				close(all)
			}
		}
		begun := len(written) > 0
		mu.Unlock()
		if begun && step.Op == simfs.Sync && layout.IsVolumeFile(name) {
			select {
			case <-all:
			case <-n.ctx.Done():
			}
		}
	})
	defer disk.BeforeStep(nil)
	before := n.Catalog().Volume().Stats()
	call()
	require.NoError(n.t, n.ctx.Err(), "some partition was written to only after another's sync")
	after := n.Catalog().Volume().Stats()
	require.Zero(n.t, after.Bypasses)
	return after.SyncLatency.Count - before.SyncLatency.Count
}

func TestTheBatchesOfARequestAndTheMarkersOfATransactionShareSyncs(t *testing.T) {
	t.Parallel()
	const partitions = 140 // more than a broker without a volume has under way
	disk := simfs.New(1)
	n := startSimulated(t, disk, inVolume(log.VolumeOptions{MaxAwake: 2 * partitions}))
	n.create("t", partitions, map[string]string{"segment.bytes": "4096", "segment.index.bytes": "128"})
	producer, produce := n.beginWide(partitions)
	require.Less(t, n.holdJournalSync(disk, partitions, func() { n.produceAll(produce) }), int64(partitions/2))
	require.Less(t, n.holdJournalSync(disk, partitions, func() { require.NoError(t, n.endTransaction(producer, true)) }), int64(partitions/2))
	require.Equal(t, []string{"v"}, n.stored("t", partitions-1, log.ReadCommitted))
}

func TestTheCoordinatorsFollowAVolumeThatTheEmbedderHasReplaced(t *testing.T) {
	t.Parallel()
	disk := simfs.New(1)
	n := startSimulated(t, disk, inVolume(log.VolumeOptions{}))
	n.create("t", 1, nil)
	require.NoError(t, n.commitOffset(1))
	require.NoError(t, n.produceOnce("before"))
	disk.Inject(simfs.Fault{Only: simfs.Sync})
	_, err := n.log("t", 0).Append(record.Record{})
	require.ErrorIs(t, err, log.ErrFailed)
	require.NoError(t, n.Catalog().Reopen("t", 0))

	// No client has met the failure, and nobody asks for the broker's health.
	n.retry(func() error { return n.commitOffset(2) })
	n.requireOffset(2)
}

func TestAFailedJournalIsReopenedOnceItsDiskWorks(t *testing.T) {
	t.Parallel()
	dir, disk := t.TempDir(), new(troubledDisk)
	t.Cleanup(vfs.Mount(dir, disk))
	n := &troubled{node: startIn(t, dir, inVolume(log.VolumeOptions{})), disk: disk}
	n.socket = n.dial()
	n.create("t", 1, nil)
	require.NoError(t, n.commitOffset(1))
	producer, produce := n.beginOnce()
	n.produceAll(produce)
	require.Contains(t, n.get("/metrics", 200), "\nstrake_volume_logs 4\n")

	n.disk.fail("sync", "strake-journal", syscall.EIO)
	n.requireRetriable(n.commitOffset(2))
	require.Contains(t, n.get("/healthz", 503), "volume: ")
	require.Contains(t, n.get("/metrics", 200), "\nstrake_volume_failed 1\n")
	n.requireRetriable(n.endTransaction(producer, true))

	n.disk.heal()
	n.retry(func() error { return n.endTransaction(producer, true) })
	n.retry(func() error { return n.produceOnce("after") })
	n.awaitHealth()
	n.restartWith(nil)
	n.requireOffset(1)
	require.Equal(t, []string{"v", "after"}, n.stored("t", 0, log.ReadCommitted))
	require.NoError(t, n.Close())
	requirePlainLogs(t, dir, "t-0")
}

func TestAnIdleVolumeCleansNoPartition(t *testing.T) {
	t.Parallel()
	opts := inVolume(log.VolumeOptions{MaxAwake: 2})
	opts.CleanInterval = time.Millisecond
	n := startSimulated(t, simfs.New(1), opts)
	n.create("t", 2, nil)
	idle, busy := n.log("t", 1), n.log("t", 0)
	eventually(t, func() bool { return idle.Stats().Cleanings > 0 }, "each log gets a first pass")
	for range 20 {
		passes := busy.Stats().Cleanings
		n.produceAll(produceRequest("t", 0, batch(t, record.Encoding{}, "v")))
		eventually(t, func() bool { return busy.Stats().Cleanings > passes }, "a change brings a pass")
	}
	require.LessOrEqual(t, idle.Stats().Cleanings, int64(2), "being parked may bring a second")
}

// In testdata/strake-1.zip, "strake serve" of the first release was stopped or killed
// after the same history: on both partitions of t a plain record and three transactions
// of id x, of which the last is open, and an offset of group g.
func TestADirectoryOfTheFirstReleaseIsServedWholeInAVolume(t *testing.T) {
	t.Parallel()
	archive, err := zip.OpenReader("testdata/strake-1.zip")
	require.NoError(t, err)
	defer archive.Close()
	for _, name := range []string{"closed", "killed"} {
		t.Run(name, func(t *testing.T) {
			stored, err := fs.Sub(archive, name)
			require.NoError(t, err)
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, stored))
			n := &troubled{node: startIn(t, dir, inVolume(log.VolumeOptions{}))}
			n.socket = n.dial()
			require.Equal(t, 5, n.Catalog().Volume().Stats().Logs)
			require.EqualValues(t, 5000, n.log("t", 0).Options().MaxBatchBytes)
			n.requireOffset(1)

			successor := n.client(kgo.TransactionalID("x"))
			require.NoError(t, successor.BeginTransaction())
			for p := range int32(2) {
				n.produce(successor, "t", p, "new")
			}
			require.NoError(t, successor.EndTransaction(n.ctx, kgo.TryCommit))
			for p := range int32(2) {
				require.Equal(t, []string{"plain", "committed", "aborted", "open", "new"}, n.stored("t", p, log.ReadUncommitted))
				require.Equal(t, []string{"plain", "committed", "new"}, n.stored("t", p, log.ReadCommitted))
			}
			require.NoError(t, n.Close())
			requirePlainLogs(t, dir, "t-0", "t-1")
		})
	}
}
