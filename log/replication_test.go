package log_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestHighWatermarkStaysInsideTheLog(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated})
	fill(l, 10)
	check(l.SetHighWatermark(99))
	check(l.SetHighWatermark(3))
	requireOffsets(t, l, 0, 10, 10, 10)

	check(l.TruncateTo(5))
	fill(l, 8)
	l = reopen(t, l)
	requireOffsets(t, l, 0, 5, 5, 8)

	check(l.ResetAt(500))
	requireOffsets(t, l, 500, 500, 500, 500)
	requireOffsets(t, reopen(t, l), 500, 500, 500, 500)
}

func TestZeroOptionsDoNotCommitAReplicasTail(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated})
	fill(l, 10)
	check(l.SetHighWatermark(4))
	require.NoError(t, l.Close())

	l = openLog(t, l.Dir(), log.Options{})
	fill(l, 11)
	requireOffsets(t, l, 0, 4, 4, 11)
	require.NoError(t, l.Close())
	requireOffsets(t, openLog(t, l.Dir(), log.Options{Mode: log.Standalone}), 0, 11, 11, 11)
}

func TestOffsetsBeyondAnIndexsReachRollAndAreNeverMerged(t *testing.T) {
	const far = math.MaxInt32 + 1
	l := newLog(t, log.Options{Mode: log.Replicated, IndexInterval: 1, Compaction: log.Compaction{Enabled: true}})
	must(l.AppendReplica(slices.Concat(
		replicated(0, 0, pair("a", "1")), replicated(far-1, 0, pair("b", "1")), replicated(far, 0, pair("c", "1")),
	)))
	require.Equal(t, []int64{0, far}, bases(t, l))
	check(l.Roll())
	check(l.SetHighWatermark(far + 1))
	must(l.Clean(t.Context()))

	l = reopen(t, l)
	require.Equal(t, []int64{0, far, far + 1}, bases(t, l))
	require.Equal(t, []int64{0, far - 1, far}, offsetsIn(l, log.ReadCommitted))
}

func TestTruncationTakesDerivedStateWithIt(t *testing.T) {
	l := newLog(t, log.Options{Sync: log.SyncNever, Compaction: log.Compaction{Enabled: true}})
	fillSegments(l, 100, 120)
	must(l.AppendBatch(transactional(7, 0, 0, pair("k", "open"))))
	must(l.Clean(t.Context()))

	check(l.TruncateTo(100))
	require.Empty(t, must(l.Producers(t.Context())))
	fill(l, 101)
	require.Equal(t, []int64{0, 100}, bases(t, l))
	requireOffsets(t, l, 0, 101, 101, 101)

	check(l.TruncateTo(50))
	l = reopen(t, l)
	requireOffsets(t, l, 0, 50, 50, 50)
	must(l.Append(pair("k0000", "new"))) // where keys were once known to be unique
	check(l.Roll())
	must(l.Clean(t.Context()))
	require.Equal(t, span(1, 51), offsetsIn(l, log.ReadCommitted))
}

func TestTruncationRemovesTheNewestSegmentFirst(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fillSegments(l, 10, 20, 30)
	check(l.Sync())
	var interrupted []*simfs.FS
	var removed []string
	disk.BeforeStep(func(s simfs.Step) {
		if s.Op == simfs.Remove && strings.HasSuffix(s.Path, layout.Log) {
			interrupted, removed = append(interrupted, disk.Clone().Kill()), append(removed, disk.Path(s.Path))
		}
	})
	check(l.TruncateTo(5))
	disk.BeforeStep(nil)

	require.Equal(t, []string{dataFile(dir, 20), dataFile(dir, 10)}, removed)
	for _, disk := range interrupted {
		t.Cleanup(disk.Mount())
		l := openLog(t, disk.Path("orders-0"), log.Options{})
		require.GreaterOrEqual(t, l.Offsets().LogEnd, int64(5))
		require.Equal(t, span(0, l.Offsets().LogEnd), offsetsIn(l, log.ReadCommitted))
	}
}

func TestLateWorkSparesFilesThatReuseATruncatedName(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	for id := range int64(2) {
		check(l.TruncateTo(5))
		fill(l, 9)
		must(l.AppendBatch(idempotent(id, 0, 0, value("v"))))
		check(l.Roll())
	}
	disk.RunBackground()
	require.Equal(t, []string{layout.Name(10, layout.Snapshot)}, namesEnding(dir, layout.Snapshot))
	producers := must(reopen(t, l).Producers(t.Context()))
	require.Len(t, producers, 1)
	require.EqualValues(t, 1, producers[0].ID)
}

func TestEmptiedLogRemembersItsPlace(t *testing.T) {
	for name, empty := range map[string]func(*log.Log){
		"DeleteBefore": func(l *log.Log) { check(l.DeleteBefore(log.Latest)) },
		"retention":    func(l *log.Log) { must(l.Clean(t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			disk, dir := newDisk(t)
			l := openLog(t, dir, log.Options{Sync: log.SyncNever, Retention: log.Retention{Bytes: log.KeepNone}})
			fill(l, 3)
			empty(l)
			require.Zero(t, l.Stats().Bytes)
			crashed := disk.Clone().Crash(1)
			t.Cleanup(crashed.Mount())

			for _, l := range []*log.Log{reopen(t, l), openLog(t, crashed.Path("orders-0"), log.Options{})} {
				requireOffsets(t, l, 3, 3, 3, 3)
				fill(l, 4)
				require.Equal(t, []int64{3}, offsetsIn(l, log.ReadCommitted))
			}
		})
	}
}

func TestEmptyFollowerRestartsAtABatchThatStraddlesItsEnd(t *testing.T) {
	l := newLog(t, log.Options{Mode: log.Replicated})
	check(l.ResetAt(11))
	b := replicated(10, 2, value("a"), value("b"), value("c"))
	info := must(l.SubmitReplica(slices.Concat(b, replicated(13, 2, value("partial"))[:30])).Wait())
	require.Equal(t, log.AppendInfo{FirstOffset: 10, LastOffset: 12}, info)
	requireOffsets(t, l, 10, 10, 10, 13)
	require.Equal(t, []record.Batch{b}, storedBatches(t, l))
}

func TestEpochsAndTopicIDAreStoredAsKafkaStoresThem(t *testing.T) {
	l := newLog(t, log.Options{TopicID: [16]byte{15: 1}})
	for i, epoch := range []int32{1, 4, 6} {
		check(l.BecomeLeader(epoch))
		fill(l, 5*int64(i+1))
	}
	check(l.DeleteBefore(7))
	require.NoError(t, l.Close())
	for name, want := range map[string]string{
		layout.EpochsFile:  "0\n2\n4 7\n6 10\n",
		layout.TopicIDFile: fmt.Sprintf("version: 0\ntopic_id: %sQ", strings.Repeat("A", 21)),
	} {
		require.Equal(t, want, string(must(vfs.At(l.Dir()).ReadFile(name))))
	}

	_, err := log.Open(l.Dir(), log.Options{TopicID: [16]byte{2}})
	require.ErrorIs(t, err, log.ErrInvalidOptions)
	require.Equal(t, [16]byte{15: 1}, must(openLog(t, l.Dir(), log.Options{}).Metadata(t.Context(), log.MetadataFilter{})).TopicID)
}
