package server_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/server"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A fault fails one kind of call on the paths that contain a text.
type fault struct {
	call, path string
	err        error
}

// A troubledDisk is the real one with a fault, and without its syncs.
type troubledDisk struct {
	vfs.OS
	fault atomic.Pointer[fault]
}

type troubledFile struct {
	vfs.File
	disk *troubledDisk
	path string
}

func (d *troubledDisk) fail(call, path string, err error) { d.fault.Store(&fault{call, path, err}) }
func (d *troubledDisk) heal()                             { d.fault.Store(nil) }

func (d *troubledDisk) strike(call, path string) error {
	if f := d.fault.Load(); f != nil && f.call == call && strings.Contains(path, f.path) {
		return &os.PathError{Op: call, Path: path, Err: f.err}
	}
	return nil
}

func (d *troubledDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if err := d.strike("open", path); err != nil {
		return nil, err
	}
	file, err := d.OS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return troubledFile{file, d, path}, nil
}

func (d *troubledDisk) SyncDir(string) error { return nil }
func (f troubledFile) Sync() error           { return f.disk.strike("sync", f.path) }

// WriteAt fails only where the file would grow, as on a full disk.
func (f troubledFile) WriteAt(p []byte, position int64) (int, error) {
	info, err := f.Stat()
	if err == nil && position+int64(len(p)) > info.Size {
		err = f.disk.strike("grow", f.path)
	}
	if err != nil {
		return 0, err
	}
	return f.File.WriteAt(p, position)
}

func (f troubledFile) Reserve(size, newSize int64) error {
	if err := f.disk.strike("grow", f.path); err != nil {
		return err
	}
	return f.File.Reserve(size, newSize)
}

// A troubled is a node with topic t, a disk that can fail, and a connection.
type troubled struct {
	*node
	disk   *troubledDisk
	socket socket
}

func startTroubled(t *testing.T, policy log.SyncPolicy) *troubled {
	t.Parallel()
	dir, disk := t.TempDir(), new(troubledDisk)
	t.Cleanup(vfs.Mount(dir, disk))
	n := startIn(t, dir, server.Options{HTTP: "127.0.0.1:0", Catalog: broker.Options{Log: log.Options{Sync: policy}}})
	n.create("t", 1, nil)
	return &troubled{n, disk, n.dial()}
}

// restartWith leaves the logs with no reserved space.
func (n *troubled) restartWith(f *fault) {
	require.NoError(n.t, n.Close())
	n.disk.fault.Store(f)
	n.open()
	n.socket = n.dial()
}

func (n *troubled) produceOnce(value string) error {
	return kerr.ErrorForCode(n.socket.produce(n.t, produceRequest("t", 0, batch(n.t, record.Encoding{}, value))).ErrorCode)
}

func (n *troubled) createTopic(name string) error {
	req := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 1}}}
	return kerr.ErrorForCode(ask[*kmsg.CreateTopicsResponse](n.t, n.socket, req).Topics[0].ErrorCode)
}

func (n *troubled) deleteTopic(name string) error {
	return kerr.ErrorForCode(ask[*kmsg.DeleteTopicsResponse](n.t, n.socket, &kmsg.DeleteTopicsRequest{TopicNames: []string{name}}).Topics[0].ErrorCode)
}

func (n *troubled) commitOffset(offset int64) error {
	return kerr.ErrorForCode(ask[*kmsg.OffsetCommitResponse](n.t, n.socket, &kmsg.OffsetCommitRequest{
		Version: 2, Group: "g", Generation: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode)
}

func (n *troubled) fetchOffset() (int64, error) {
	p := ask[*kmsg.OffsetFetchResponse](n.t, n.socket, &kmsg.OffsetFetchRequest{
		Version: 1, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
	return p.Offset, kerr.ErrorForCode(p.ErrorCode)
}

func (n *troubled) requireOffset(want int64) {
	n.t.Helper()
	offset, err := n.fetchOffset()
	require.NoError(n.t, err)
	require.Equal(n.t, want, offset)
}

func (n *troubled) initProducer(id string) (int64, error) {
	resp := ask[*kmsg.InitProducerIDResponse](n.t, n.socket, &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 600_000})
	return resp.ProducerID, kerr.ErrorForCode(resp.ErrorCode)
}

// beginOnce opens a transaction of id x, and returns the request with its batch.
func (n *troubled) beginOnce() (producer int64, produce *kmsg.ProduceRequest) {
	producer, err := n.initProducer("x")
	require.NoError(n.t, err)
	requireCode(n.t, nil, ask[*kmsg.AddPartitionsToTxnResponse](n.t, n.socket, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: "x", ProducerID: producer, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	}).Topics[0].Partitions[0].ErrorCode)
	return producer, produceRequest("t", 0, batch(n.t, record.Encoding{Producer: &record.Producer{ID: producer}, Transactional: true}, "v"))
}

func (n *troubled) endTransaction(producer int64, commit bool) error {
	return kerr.ErrorForCode(ask[*kmsg.EndTxnResponse](n.t, n.socket, &kmsg.EndTxnRequest{TransactionalID: "x", ProducerID: producer, Commit: commit}).ErrorCode)
}

func (n *troubled) requireRetriable(err error) {
	n.t.Helper()
	require.True(n.t, kerr.IsRetriable(err), "got %v", err)
}

// retry does as a client would, and fails at an error that would stop one.
func (n *troubled) retry(call func() error) {
	n.t.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for err := call(); err != nil; err = call() {
		n.requireRetriable(err)
		require.NoError(n.t, n.ctx.Err(), err)
		<-ticker.C
	}
}

func (n *troubled) awaitHealth() {
	n.t.Helper()
	eventually(n.t, func() bool {
		resp, err := http.Get("http://" + n.HTTPAddr() + "/healthz")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}, "the broker is healthy")
}

func TestAFailedPartitionIsReopenedOnceItsDiskWorks(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	require.NoError(t, n.produceOnce("before"))
	n.disk.fail("sync", "t-0", syscall.EIO)
	n.requireRetriable(n.produceOnce("in doubt"))
	eventually(t, func() bool {
		_, err := n.Catalog().Log("t", 0)
		return errors.Is(err, broker.ErrOffline)
	}, "the first attempt fails")

	n.disk.heal()
	n.retry(func() error { return n.produceOnce("after") })
	require.Subset(t, n.stored("t", 0, log.ReadCommitted), []string{"before", "after"})
	n.get("/healthz", 200)
}

func TestAPartitionThatFailsInTheBackgroundIsReopenedUnasked(t *testing.T) {
	n := startTroubled(t, log.SyncEvery(time.Millisecond))
	failed := n.log("t", 0)
	n.disk.fail("sync", "t-0", syscall.EIO)
	require.NoError(t, n.produceOnce("v"))
	eventually(t, func() bool { return failed.Stats().Err != nil }, "its sync fails")
	n.disk.heal()
	eventually(t, func() bool {
		l, err := n.Catalog().Log("t", 0)
		return err == nil && l.Stats().Err == nil
	}, "it is reopened")
	require.Equal(t, []string{"v"}, n.stored("t", 0, log.ReadCommitted))
}

func TestAPartitionThatDidNotOpenAtTheStartIsOpenedLater(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	n.restartWith(&fault{"open", "t-0", syscall.EMFILE})
	n.requireRetriable(n.produceOnce("refused"))
	n.disk.heal()
	n.retry(func() error { return n.produceOnce("v") })
	require.Equal(t, []string{"v"}, n.stored("t", 0, log.ReadCommitted))
}

func TestAFailedCatalogIsReopenedAndTheFailedChangeUndone(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	n.disk.fail("sync", "catalog", syscall.EIO)
	n.requireRetriable(n.deleteTopic("t"))
	require.Contains(t, n.get("/healthz", 503), "catalog: ")
	require.NoError(t, n.produceOnce("kept"))

	n.disk.heal()
	n.retry(func() error { return n.createTopic("u") })
	n.restartWith(nil)
	require.Equal(t, []string{"kept"}, n.stored("t", 0, log.ReadCommitted))
}

func TestFailedOffsetsAreReopenedAndTheFailedCommitUndone(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	require.NoError(t, n.commitOffset(1))
	n.disk.fail("sync", "offsets", syscall.EIO)
	n.requireRetriable(n.commitOffset(2))
	require.Contains(t, n.get("/healthz", 503), "offsets: ")
	n.requireOffset(1)

	n.disk.heal()
	n.awaitHealth()
	require.Contains(t, n.get("/metrics", 200), "strake-internal/offsets")
	n.restartWith(nil)
	n.requireOffset(1)
}

func TestADecisionThatFailedIsUndoneWhenItsLogIsReopened(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	producer, produce := n.beginOnce()
	requireCode(t, nil, n.socket.produce(t, produce).ErrorCode)
	n.disk.fail("sync", "transactions", syscall.EIO)
	n.requireRetriable(n.endTransaction(producer, true))

	n.disk.heal()
	n.retry(func() error {
		next, err := n.initProducer("y")
		require.NotEqual(t, producer, next)
		return err
	})
	n.restartWith(nil)
	require.NoError(t, n.endTransaction(producer, false))
	require.Empty(t, n.stored("t", 0, log.ReadCommitted))
}

func TestATransactionEndsOnceThePartitionThatFailedItsMarkerIsReopened(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	producer, produce := n.beginOnce()
	requireCode(t, nil, n.socket.produce(t, produce).ErrorCode)
	n.disk.fail("sync", "t-0", syscall.EIO)
	n.requireRetriable(n.endTransaction(producer, true))
	n.disk.heal()
	n.retry(func() error { return n.endTransaction(producer, true) })
	require.Equal(t, []string{"v"}, n.stored("t", 0, log.ReadCommitted))
}

func TestCoordinatorsThatDidNotOpenAtTheStartAnswerNothingUntilTheyHave(t *testing.T) {
	for _, name := range []string{"offsets", "transactions"} {
		t.Run(name, func(t *testing.T) {
			n := startTroubled(t, log.SyncAlways)
			require.NoError(t, n.commitOffset(1))
			producer, produce := n.beginOnce()
			send := func() error { return kerr.ErrorForCode(n.socket.produce(t, produce).ErrorCode) }
			fetch := func() error {
				_, err := n.fetchOffset()
				return err
			}
			n.restartWith(&fault{"open", "strake-internal/" + name, syscall.EIO})
			require.Contains(t, n.get("/healthz", 503), name+": ")
			n.get("/metrics", 200)
			if name == "offsets" {
				n.requireRetriable(fetch())
				n.requireRetriable(kerr.ErrorForCode(ask[*kmsg.ListGroupsResponse](t, n.socket, &kmsg.ListGroupsRequest{}).ErrorCode))
			} else {
				n.requireRetriable(send())
				n.requireRetriable(n.endTransaction(producer, true))
			}

			n.disk.heal()
			n.retry(fetch)
			n.retry(send)
			n.requireOffset(1)
			require.NoError(t, n.endTransaction(producer, true))
		})
	}
}

func TestEveryKindOfCallWorksAgainRightAfterTheDiskWasFull(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	producer, _ := n.beginOnce()
	n.restartWith(&fault{"grow", "", syscall.ENOSPC})
	calls := []func() error{
		func() error { return n.produceOnce("v") },
		func() error { return n.commitOffset(1) },
		func() error { return n.endTransaction(producer, true) },
		func() error { return n.createTopic("u") },
		func() error {
			return kerr.ErrorForCode(ask[*kmsg.InitProducerIDResponse](t, n.socket, &kmsg.InitProducerIDRequest{}).ErrorCode)
		},
	}
	require.Contains(t, n.get("/healthz", 503), syscall.ENOSPC.Error())
	for _, call := range calls {
		n.requireRetriable(call())
	}
	n.disk.heal()
	for _, call := range calls {
		require.NoError(t, call())
	}
	n.get("/healthz", 200)
}

func TestADeletedTopicsNameWaitsUntilItsOffsetsAreRemoved(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	require.NoError(t, n.commitOffset(7))
	n.restartWith(&fault{"grow", "", syscall.ENOSPC})
	require.NoError(t, n.deleteTopic("t"))
	require.NoDirExists(t, filepath.Join(n.dir, "t-0"))

	n.restartWith(&fault{"grow", "offsets", syscall.ENOSPC})
	n.requireRetriable(n.createTopic("t"))
	asked := ask[*kmsg.MetadataResponse](t, n.socket, &kmsg.MetadataRequest{Version: 3, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	requireCode(t, kerr.UnknownTopicOrPartition, asked.Topics[0].ErrorCode)
	require.NoError(t, n.createTopic("u"))

	n.disk.heal()
	n.retry(func() error { return n.createTopic("t") })
	n.requireOffset(-1)
}

func TestADeletionThatRanOutOfDescriptorsIsFinishedUnasked(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	n.disk.fail("open", "t-0", syscall.EMFILE)
	require.NoError(t, n.deleteTopic("t"))
	dir := filepath.Join(n.dir, "t-0")
	require.DirExists(t, dir)
	n.disk.heal()
	eventually(t, func() bool {
		_, err := os.Stat(dir)
		return errors.Is(err, os.ErrNotExist)
	}, "its directory goes")
}

func TestARestartDoesNotBringBackTheOffsetsThatAnEndedTransactionFailedToCommit(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	require.NoError(t, n.commitOffset(1))
	c := n.txnClient()
	n.disk.fail("sync", "offsets", syscall.EIO)
	c.commitOffset(kerr.CoordinatorNotAvailable, 5, "g", 2)
	abort := &kmsg.EndTxnRequest{Version: 5, TransactionalID: "x", ProducerID: c.producer.ID, ProducerEpoch: c.producer.Epoch}
	ask[*kmsg.EndTxnResponse](t, c.socket, abort) // The retry below must do, whatever the answer.

	_ = n.Close() // It may repeat the log's failure.
	n.disk.heal()
	n.open()
	c.socket = n.dial()
	c.end(nil, false)
	require.Equal(t, 1, n.groupOffset(c.socket, "g"))
}

// librdkafka and Java 3 fail a transaction at KAFKA_STORAGE_ERROR here, and librdkafka also at
// OPERATION_NOT_ATTEMPTED.
func TestAddingAnOfflinePartitionToATransactionGetsACodeThatEveryClientRetries(t *testing.T) {
	n := startTroubled(t, log.SyncAlways)
	n.create("sound", 1, nil)
	producer, err := n.initProducer("x")
	require.NoError(t, err)
	add := func() []kmsg.AddPartitionsToTxnResponseTopic {
		return ask[*kmsg.AddPartitionsToTxnResponse](t, n.socket, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: "x", ProducerID: producer,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "sound", Partitions: []int32{0}}, {Topic: "t", Partitions: []int32{0}}},
		}).Topics
	}
	n.restartWith(&fault{"open", "t-0", syscall.EMFILE})
	refused := add()
	require.Len(t, refused, 2)
	for _, topic := range refused {
		requireCode(t, kerr.CoordinatorNotAvailable, topic.Partitions[0].ErrorCode)
	}
	n.disk.heal()
	n.retry(func() error { return kerr.ErrorForCode(add()[1].Partitions[0].ErrorCode) })
}
