package host

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A report that did not settle the matter would be made again and again.
func TestOneReportOfAnyConditionIsEnough(t *testing.T) {
	id := control.PartitionID{Topic: "t", TopicID: broker.ID{1}}
	conditions := []control.Condition{control.Sound, control.Unsynced, control.Repaired, control.Damaged, control.Offline, control.Ruined}
	for _, replicas := range [][]int32{{1}, {1, 2}, {2, 1, 3}} {
		for _, down := range [][]int32{nil, {2}, {2, 3}} {
			for _, policy := range []control.Policy{{MinInSync: 1}, {MinInSync: 2}, {MinInSync: 1, UncleanElection: true}, {MinInSync: 2, UncleanElection: true}} {
				image := new(control.Image)
				apply := func(c control.Command) *control.Partition {
					var err error
					image, err = image.Apply(image.Index+1, c)
					require.NoError(t, err)
					return image.Partition(id)
				}
				for node := range int32(3) {
					apply(control.Command{Register: &control.Register{Node: control.Node{ID: node + 1, Run: 1}, Founding: &control.Founding{ClusterID: "c"}}})
				}
				apply(control.Command{PutTopic: &control.PutTopic{Name: id.Topic, ID: id.TopicID, Policy: policy, Added: [][]int32{replicas}}})
				for _, node := range down {
					apply(control.Command{SetUp: &control.SetUp{Node: node, Run: 1}})
				}
				before := image
				for _, condition := range conditions {
					image = before
					s := &slot{id: id, spentEpoch: image.Partition(id).Epoch}
					require.False(t, s.isAgreed(image.Partition(id), 1, condition))
					p := apply(control.Command{Report: &control.Report{Node: 1, Findings: []control.Finding{{PartitionID: id, Epoch: s.spentEpoch, Condition: condition}}}})
					require.True(t, s.isAgreed(p, 1, condition), "%s, with %v down and %+v, gives %+v", condition, down, policy, p)
				}
			}
		}
	}
}

func TestTheScrubKeepsToItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simfs.New(1)
		defer disk.Mount()()
		l, err := log.Open(disk.Path("t-0"), log.Options{SegmentBytes: 1 << 20})
		require.NoError(t, err)
		defer l.Close()
		for range 400 {
			_, err := l.Append(record.Record{Value: make([]byte, 10<<10)})
			require.NoError(t, err)
		}
		h := &Host{Config: Config{ScrubRate: 100 << 10}}
		start := time.Now() // The bubble's clock counts only the pauses.
		require.NoError(t, h.verify(t.Context(), l))
		require.InDelta(t, 45, time.Since(start).Seconds(), 6, "the active segment is read twice")
	})
}

func TestTheScrubFindsAWrongEpochThatItsSegmentHasToo(t *testing.T) {
	l, err := log.Open(t.TempDir(), log.Options{Mode: log.Replicated, Sync: log.SyncNever, SegmentBytes: 300})
	require.NoError(t, err)
	defer l.Close()
	const batches, perSegment = 8, 4
	for i := range int32(batches) {
		if i%2 == 0 {
			require.NoError(t, l.BecomeLeader(i/2))
		}
		_, err := l.AsLeader(i / 2).Submit(record.Record{Value: []byte("v")}).Wait()
		require.NoError(t, err)
	}
	h := &Host{Config: Config{ScrubRate: 1 << 30}}
	size := l.Stats().LocalBytes / batches
	for i := range int64(batches) {
		require.NoError(t, h.verify(t.Context(), l))
		file, err := os.OpenFile(filepath.Join(l.Dir(), fmt.Sprintf("%020d.log", i-i%perSegment)), os.O_WRONLY, 0)
		require.NoError(t, err)
		setEpoch := func(epoch int64) {
			_, err := file.WriteAt([]byte{byte(epoch)}, i%perSegment*size+15)
			require.NoError(t, err)
		}
		setEpoch(i/2 ^ 1)
		require.ErrorIs(t, h.verify(t.Context(), l), log.ErrCorrupt, "batch %d", i)
		setEpoch(i / 2)
		require.NoError(t, file.Close())
	}
}

func TestALogThatIsReplacedAsTheNodeStopsLeavesADoubt(t *testing.T) {
	catalog, err := broker.Open(t.TempDir(), broker.Options{Controlled: true, Log: log.Options{Sync: log.SyncNever}})
	require.NoError(t, err)
	defer catalog.Close()
	id := control.PartitionID{Topic: "t", TopicID: broker.ID{1}}
	require.NoError(t, catalog.Apply(t.Context(), broker.Topic{Name: id.Topic, ID: id.TopicID, Replicas: [][]int32{{0}}}))
	s := &slot{id: id}
	h := &Host{Config: Config{Catalog: catalog}, slots: map[broker.TopicPartition]*slot{{Topic: id.Topic}: s}}
	h.keeper = newKeeper(h)
	s.examine(h.keeper.logs(id))
	s.hasUnsynced = true
	require.False(t, h.HasDoubt())
	_, err = seam.Renew(t.Context(), catalog, id.Topic, 0)
	require.NoError(t, err)
	require.True(t, h.HasDoubt())
}
