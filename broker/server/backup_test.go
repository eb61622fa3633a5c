package server_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

var backups = flag.Int("backups", 2, "how many backups to take of each busy broker")

const busyPartitions = 4

// A transactor commits one transaction after another, each with its number as the offset of a
// group of its own. It uses no client, which would not add a partition and then send it nothing.
type transactor struct {
	socket
	id string
	// isSecond says that it follows the second protocol, which adds only what is written.
	isSecond  bool
	producer  record.Producer
	sequences [busyPartitions]int32

	mu sync.Mutex // guards the rest
	// parts has each transaction's offsets by partition, or nil if it is aborted.
	parts        []map[int32]int64
	producers    []record.Producer // by transaction
	acknowledged int
}

func (x *transactor) version(first, second int16) int16 {
	if x.isSecond {
		return second
	}
	return first
}

func (x *transactor) init() error {
	resp, err := exchange[*kmsg.InitProducerIDResponse](x.socket, &kmsg.InitProducerIDRequest{TransactionalID: &x.id, TransactionTimeoutMillis: 600_000})
	if err != nil {
		return err
	}
	x.producer, x.sequences = record.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}, [busyPartitions]int32{}
	return kerr.ErrorForCode(resp.ErrorCode)
}

func (x *transactor) send(partition int32, number int) (offset int64, err error) {
	producer, key := x.producer, fmt.Appendf(nil, "%s %d", x.id, number)
	producer.Sequence = x.sequences[partition]
	x.sequences[partition]++
	b, err := record.AppendBatch(nil, record.Encoding{Producer: &producer, Transactional: true}, record.Record{Key: key, Value: make([]byte, 200)})
	if err != nil {
		return 0, err
	}
	req := produceRequest("t", partition, b)
	req.TransactionID, req.Version = &x.id, x.version(8, 12)
	resp, err := exchange[*kmsg.ProduceResponse](x.socket, req)
	if err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// begin leaves the next transaction open, with records in all but the first of some partitions.
func (x *transactor) begin(partitions []int32) (parts map[int32]int64, err error) {
	id, epoch, number := x.producer.ID, x.producer.Epoch, len(x.parts)
	requests := []kmsg.Request{
		&kmsg.AddPartitionsToTxnRequest{
			TransactionalID: x.id, ProducerID: id, ProducerEpoch: epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: partitions}},
		},
		&kmsg.AddOffsetsToTxnRequest{TransactionalID: x.id, ProducerID: id, ProducerEpoch: epoch, Group: x.id},
		&kmsg.TxnOffsetCommitRequest{Version: x.version(0, 5), TransactionalID: x.id, Group: x.id, ProducerID: id, ProducerEpoch: epoch, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(number)}}},
		}},
	}
	if x.isSecond {
		requests = requests[2:]
	}
	for _, req := range requests {
		if _, err := exchange[kmsg.Response](x.socket, req); err != nil {
			return nil, err
		}
	}
	parts = map[int32]int64{}
	for _, p := range partitions[1:] {
		if parts[p], err = x.send(p, number); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func (x *transactor) end(parts map[int32]int64) error {
	x.mu.Lock()
	x.parts = append(x.parts, parts)
	x.producers = append(x.producers, x.producer)
	x.mu.Unlock()
	resp, err := exchange[*kmsg.EndTxnResponse](x.socket, &kmsg.EndTxnRequest{
		Version: x.version(0, 5), TransactionalID: x.id, ProducerID: x.producer.ID, ProducerEpoch: x.producer.Epoch, Commit: parts != nil,
	})
	if err != nil {
		return err
	}
	if x.isSecond && resp.ErrorCode == 0 {
		x.producer, x.sequences = record.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}, [busyPartitions]int32{}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.acknowledged = len(x.parts)
	return kerr.ErrorForCode(resp.ErrorCode)
}

func (x *transactor) step(random *rand.Rand) error {
	var partitions []int32
	for _, p := range random.Perm(busyPartitions)[:3] {
		partitions = append(partitions, int32(p))
	}
	if random.IntN(4) > 0 {
		partitions[0] = partitions[1]
	}
	parts, err := x.begin(partitions)
	if random.IntN(5) == 0 {
		parts = nil
	}
	if err = errors.Join(err, x.SetDeadline(time.Now().Add(patience)), x.end(parts)); err != nil || random.IntN(30) > 0 {
		return err
	}
	x.isSecond = random.IntN(2) == 0
	return x.init()
}

func (x *transactor) producerOf(number int) record.Producer {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.producers[number]
}

func (x *transactor) answered() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.acknowledged
}

// A reading is what committed readers get from the partitions of t.
type reading struct {
	starts [busyPartitions]int64
	keys   [busyPartitions]map[string]bool
	// last has each transactor's greatest number, plus one.
	last map[string]int
}

func readCommitted(t *testing.T, open func(partition int32) *log.Log) *reading {
	r := &reading{last: map[string]int{}}
	for p := range int32(busyPartitions) {
		l := open(p)
		offsets := l.Offsets()
		require.Equal(t, offsets.LogEnd, offsets.LastStable, "a transaction hangs in partition %d", p)
		r.starts[p], r.keys[p] = offsets.LogStart, map[string]bool{}
		for found, err := range l.Records(log.Earliest, log.ReadCommitted) {
			require.NoError(t, err)
			id, text, _ := strings.Cut(string(found.Key), " ")
			number, err := strconv.Atoi(text)
			require.NoError(t, err)
			r.keys[p][string(found.Key)], r.last[id] = true, max(r.last[id], number+1)
		}
	}
	return r
}

// requireWhole wants all that retention has left of the first transactions, and nothing else.
func (x *transactor) requireWhole(t *testing.T, r *reading, first int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for number, parts := range x.parts {
		for p := range int32(busyPartitions) {
			offset, isPart := parts[p]
			if want := isPart && number < first && offset >= r.starts[p]; want != r.keys[p][fmt.Sprint(x.id, " ", number)] {
				require.Failf(t, "a commit is there in part", "%s %d of %d, partition %d: wanted %t, parts %v, starts %v", x.id, number, first, p, want, parts, r.starts)
			}
		}
	}
}

func (x *transactor) lastCommitBelow(number int) int {
	x.mu.Lock()
	defer x.mu.Unlock()
	for number > 0 && x.parts[number-1] == nil {
		number--
	}
	return number - 1
}

func (n *node) groupOffset(s socket, group string) int {
	resp := ask[*kmsg.OffsetFetchResponse](n.t, s, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	})
	requireCode(n.t, nil, resp.Topics[0].Partitions[0].ErrorCode)
	return int(resp.Topics[0].Partitions[0].Offset)
}

func (n *node) transactor(id string, isSecond bool) *transactor {
	x := &transactor{socket: n.dial(), id: id, isSecond: isSecond}
	require.NoError(n.t, x.init())
	return x
}

func readOnlyPartitions(t *testing.T, dir string) *reading {
	var opened []*log.Log
	defer func() {
		for _, l := range opened {
			require.NoError(t, l.Close())
		}
	}()
	return readCommitted(t, func(p int32) *log.Log {
		path := filepath.Join(dir, fmt.Sprint("t-", p))
		found, err := log.Verify(t.Context(), path, log.Options{})
		require.NoError(t, err)
		require.Empty(t, append(found.Damage, found.Rebuildable...))
		l, err := log.Open(path, log.Options{ReadOnly: true})
		require.NoError(t, err)
		opened = append(opened, l)
		return l
	})
}

func TestNoBackupOfABusyBrokerHasACommitInPart(t *testing.T) {
	const backupsEach = 10 // since serving each replays all that the broker has stored
	for name, volume := range map[string]*log.VolumeOptions{"alone": nil, "in a volume": {}} {
		for left := *backups; left > 0; left -= backupsEach {
			t.Run(name, func(t *testing.T) { backUpBusyBroker(t, volume, min(left, backupsEach)) })
		}
	}
}

func backUpBusyBroker(t *testing.T, volume *log.VolumeOptions, count int) {
	opts := server.Options{CleanInterval: 5 * time.Millisecond, Catalog: broker.Options{Volume: volume}}
	opts.Catalog.Log.SegmentBytes = 16 << 10
	n, root := start(t, opts), t.TempDir()
	n.create("t", busyPartitions, map[string]string{"cleanup.policy": "compact,delete", "retention.bytes": "200000"})
	transactors := []*transactor{n.transactor("x", false), n.transactor("y", true), n.transactor("z", true)}
	churn := func(random *rand.Rand) error {
		topic := fmt.Sprint("brief", random.IntN(2))
		if _, err := n.Catalog().Create(broker.NewTopic{Name: topic, Partitions: 2}); !errors.Is(err, broker.ErrTopicExists) {
			return err
		}
		return n.Catalog().Delete(context.Background(), topic)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	for i, step := range []func(*rand.Rand) error{transactors[0].step, transactors[1].step, transactors[2].step, churn} {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for ok := true; ok && ctx.Err() == nil; {
				ok = assert.NoError(t, step(random))
			}
		})
	}
	eventually(t, func() bool { return transactors[0].answered() > 3 }, "transactions have begun")

	var committed, aborted int
	for i := range count {
		dir := filepath.Join(root, "repeated")
		if i%3 == 2 {
			dir = filepath.Join(root, "fresh")
			require.NoError(t, os.RemoveAll(dir))
		}
		var before []int
		for _, x := range transactors {
			before = append(before, x.answered())
		}
		report, err := seam.Copy(ctx, n.dir, dir, log.Options{}, seam.CopyOptions{Prune: true})
		require.NoError(t, err, "backup %d", i)
		committed, aborted = committed+report.Committed, aborted+report.Aborted
		requireServesWhole(t, dir, volume, transactors, before)
	}
	t.Logf("%d backups during about %d transactions supplied %d commit and %d abort markers", count, 3*transactors[0].answered(), committed, aborted)
}

// requireServesWhole reads a backup as it lies, and then serves it.
func requireServesWhole(t *testing.T, dir string, volume *log.VolumeOptions, transactors []*transactor, before []int) {
	lying := readOnlyPartitions(t, dir)
	s, err := server.Start(dir, server.Options{CleanInterval: time.Hour, Catalog: broker.Options{Volume: volume}})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	served := &node{Server: s, t: t}
	for _, topic := range s.Catalog().Topics() {
		for p := range topic.Replicas {
			served.log(topic.Name, int32(p))
		}
	}
	require.Equal(t, lying, readCommitted(t, func(p int32) *log.Log { return served.log("t", p) }))
	socket := served.dial()
	defer socket.Close()
	for i, x := range transactors {
		last := served.groupOffset(socket, x.id)
		require.GreaterOrEqual(t, last, x.lastCommitBelow(before[i]))
		x.requireWhole(t, lying, last+1)
		// No commit that the backup lacks may pass for a retry of one that it has.
		described := ask[*kmsg.DescribeTransactionsResponse](t, socket, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.id}}).TransactionStates[0]
		held := record.Producer{ID: described.ProducerID, Epoch: described.ProducerEpoch - 1}
		retried := ask[*kmsg.EndTxnResponse](t, socket, &kmsg.EndTxnRequest{Version: 5, TransactionalID: x.id, ProducerID: held.ID, ProducerEpoch: held.Epoch, Commit: true})
		if retried.ErrorCode == 0 {
			require.Equal(t, held, x.producerOf(last))
		}
	}
}

func TestAServedBackupFencesTheProducersThatItHasCutOff(t *testing.T) {
	t.Parallel()
	n, dir := start(t, server.Options{}), filepath.Join(t.TempDir(), "backup")
	n.create("t", busyPartitions, nil)
	x := n.transactor("x", false)
	parts, err := x.begin([]int32{0, 0, 1})
	require.NoError(t, err)
	require.NoError(t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}))

	served := startIn(t, dir, server.Options{})
	x.socket = served.dial()
	require.ErrorIs(t, x.end(parts), kerr.InvalidProducerEpoch)
	require.NoError(t, x.init())
	parts, err = x.begin([]int32{0, 0, 1})
	require.NoError(t, errors.Join(err, x.end(parts)))
	require.Len(t, served.stored("t", 0, log.ReadCommitted), 1)

	require.ErrorIs(t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}), log.ErrLocked)
	require.NoError(t, served.Close())
	require.ErrorIs(t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}), fs.ErrExist)
}

func TestAServedBackupLetsAProducerOfTheSecondProtocolAbortButNotCommit(t *testing.T) {
	t.Parallel()
	n, dir := start(t, server.Options{}), filepath.Join(t.TempDir(), "backup")
	n.create("t", busyPartitions, nil)
	x := n.transactor("x", true)
	parts, err := x.begin([]int32{0, 0, 1})
	require.NoError(t, err)
	require.NoError(t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}))

	served := startIn(t, dir, server.Options{})
	x.socket = served.dial()
	require.ErrorIs(t, x.end(parts), kerr.ProducerFenced)
	require.NoError(t, x.end(nil))
	parts, err = x.begin([]int32{0, 0, 1})
	require.NoError(t, errors.Join(err, x.end(parts)))
	require.Len(t, served.stored("t", 0, log.ReadCommitted), 1)
}

func TestABackupOfABrokerThatDiedDuringACommitHasAllOfItOrNone(t *testing.T) {
	t.Parallel()
	for i, volume := range []*log.VolumeOptions{nil, {}, nil, {}} {
		disk := simfs.New(1)
		n := startSimulated(t, disk, server.Options{Catalog: broker.Options{Volume: volume}})
		n.create("t", busyPartitions, nil)
		x := n.transactor("x", i >= 2)
		parts, err := x.begin([]int32{0, 1, 2})
		require.NoError(t, err)
		var mu sync.Mutex // guards images
		var images []*simfs.FS
		disk.BeforeStep(func(step simfs.Step) {
			mu.Lock()
			defer mu.Unlock()
			if step.Op == simfs.Sync {
				images = append(images, disk.Clone(), disk.Crash(uint64(step.Number)))
			}
		})
		require.NoError(t, x.end(parts))
		disk.BeforeStep(nil)

		mu.Lock()
		taken := images // A step in the background may still be in the hook.
		mu.Unlock()
		supplied := 0
		for _, image := range taken {
			t.Cleanup(image.Mount())
			report, err := seam.Copy(n.ctx, image.Path("data"), image.Path("backup"), log.Options{}, seam.CopyOptions{})
			require.NoError(t, err)
			supplied += report.Committed
			requireServesWhole(t, image.Path("backup"), volume, []*transactor{x}, []int{0})
			require.NoError(t, log.BackupDir(n.ctx, image.Path("data"), image.Path("backup"), log.Options{}))
		}
		require.Positive(t, supplied)
	}
}

// remadeFS shows partition t-0 without its state, as while a topic of that name is being deleted,
// until a backup has gone on to the groups' offsets.
type remadeFS struct {
	*simfs.FS
	wasMissed, isBack atomic.Bool
}

func (r *remadeFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if strings.HasPrefix(path, r.Path("data/strake-internal/offsets")) && r.wasMissed.Load() {
		r.isBack.Store(true)
	}
	if path == r.Path("data/t-0/strake-state") && !r.isBack.Load() {
		r.wasMissed.Store(true)
		return nil, fs.ErrNotExist
	}
	return r.FS.Open(path, mode)
}

func TestABackupHasATopicThatWasMadeAgainJustBeforeItsCut(t *testing.T) {
	t.Parallel()
	disk := simfs.New(1)
	n := startSimulated(t, disk, server.Options{})
	n.create("t", 1, nil)
	n.produce(n.client(), "t", 0, "v")
	require.NoError(t, n.Close())

	remade := &remadeFS{FS: disk.Clone()}
	t.Cleanup(vfs.Mount(remade.Root(), remade))
	require.NoError(t, log.BackupDir(n.ctx, remade.Path("data"), remade.Path("backup"), log.Options{}))
	require.True(t, remade.isBack.Load())
	require.Equal(t, []string{"v"}, startIn(t, remade.Path("backup"), server.Options{}).stored("t", 0, log.ReadCommitted))
}

// requireBackupHasCommits commits twice to a topic's partition, and wants both in a backup.
func (n *node) requireBackupHasCommits(topic string) {
	c := n.client(kgo.TransactionalID("x"))
	for _, value := range []string{"a", "b"} {
		require.NoError(n.t, c.BeginTransaction())
		n.produce(c, topic, 0, value)
		require.NoError(n.t, c.EndTransaction(n.ctx, kgo.TryCommit))
	}
	dir := filepath.Join(n.t.TempDir(), "backup")
	require.NoError(n.t, log.BackupDir(n.ctx, n.dir, dir, log.Options{}))
	require.Equal(n.t, []string{"a", "b"}, startIn(n.t, dir, server.Options{}).stored(topic, 0, log.ReadCommitted))
}

func TestABackupHasTheCommitsOfATopicWhoseNameBeginsWithADot(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create(".audit", 1, nil)
	n.requireBackupHasCommits(".audit")
}

func TestABackupHasTheCommitsOfAPartitionThatIsALinkWithinTheDirectory(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t", 1, nil)
	require.NoError(t, n.Close())
	require.NoError(t, os.Mkdir(filepath.Join(n.dir, "disk2"), 0o755))
	require.NoError(t, os.Rename(filepath.Join(n.dir, "t-0"), filepath.Join(n.dir, "disk2", "t-0")))
	require.NoError(t, os.Symlink("disk2/t-0", filepath.Join(n.dir, "t-0")))
	n.open()
	n.requireBackupHasCommits("t")
}
