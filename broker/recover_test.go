package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestRecoverLeavesOnTheDiskWhatTheCatalogShowsAfterAnyError(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			disk, c := prepare(t)
			first := disk.Steps() + 1
			require.NoError(t, change(c))
			after := summarize(t, c)

			for step := first; step <= disk.Steps(); step++ {
				for _, cause := range []error{syscall.EIO, syscall.ENOSPC} {
					disk, c := prepare(t)
					disk.Inject(simfs.Fault{At: step, Err: cause})
					failure := change(c)
					require.NoError(t, c.Recover(t.Context()), "step %d", step)
					require.ElementsMatch(t, openLogs(c), directories(t, c), "step %d", step)
					require.Equal(t, summarize(t, c), recovered(t, disk.Crash(simfs.LoseAll)), "step %d", step)
					if failure != nil {
						require.NoError(t, change(c), "step %d", step)
					}
					require.Equal(t, after, summarize(t, c), "step %d", step)
				}
			}
		})
	}
}

// Once a write has failed, so does erasing it, and a restart may then find it.
func TestAChangeStaysAtomicThoughItsFailedWriteCannotBeUndoneYet(t *testing.T) {
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			disk, c := prepare(t)
			before, first := summarize(t, c), disk.Steps()+1
			require.NoError(t, change(c))
			allowed := []string{before, summarize(t, c)}

			for _, step := range disk.Trace() {
				if step.Number < first || !strings.Contains(step.Path, "catalog") {
					continue
				}
				disk, c := prepare(t)
				disk.Inject(simfs.Fault{At: step.Number})
				disk.Inject(simfs.Fault{At: step.Number, Only: simfs.Truncate, Onward: true})
				failure := change(c)
				require.Contains(t, allowed, recovered(t, disk.Clone()), step)

				disk.Heal()
				var crashed []*simfs.FS
				disk.BeforeStep(func(simfs.Step) { crashed = append(crashed, disk.Clone()) })
				require.NoError(t, c.Recover(t.Context()), step)
				disk.BeforeStep(nil)
				for _, image := range crashed {
					require.Contains(t, allowed, recovered(t, image), step)
				}
				require.Equal(t, failure != nil, summarize(t, c) == before, step)
				require.Equal(t, summarize(t, c), recovered(t, disk.Clone()), step)
			}
		})
	}
}

func TestATopicIsDeletedOnAFullDiskThatHasFailedTheCatalogsLog(t *testing.T) {
	disk, c := prepare(t)
	disk.Inject(simfs.Fault{Only: simfs.Sync, Err: syscall.ENOSPC})
	require.ErrorIs(t, changes["reconfigure"](c), log.ErrFailed)
	disk.BeforeStep(func(simfs.Step) { disk.SetCapacity(disk.Used()) })
	require.NoError(t, changes["delete"](c))
	require.Empty(t, directories(t, c))
	disk.BeforeStep(nil)
	require.Empty(t, recovered(t, disk.Clone()))

	disk.SetCapacity(simfs.Unlimited)
	require.NoError(t, c.Recover(t.Context()))
	create(t, c, broker.NewTopic{Name: "old", Partitions: 2})
	require.Equal(t, summarize(t, c), recovered(t, disk.Crash(simfs.LoseAll)))
}

func TestACatalogWhoseLogIsOfflineKeepsItsDirectory(t *testing.T) {
	disk, c := prepare(t)
	disk.Inject(simfs.Fault{Only: simfs.Sync, Onward: true})
	require.ErrorIs(t, changes["reconfigure"](c), log.ErrFailed)
	require.ErrorIs(t, c.Check(), log.ErrFailed)
	require.ErrorIs(t, c.Recover(t.Context()), syscall.EIO)
	require.ErrorIs(t, c.Check(), broker.ErrOffline)

	disk.Heal()
	_, err := broker.Open(c.Dir(), broker.Options{})
	require.ErrorIs(t, err, log.ErrLocked)
	require.NoError(t, c.Recover(t.Context()))
	require.NoError(t, c.Check())
}

func TestAFailedReplicaIsReopenedWithItsRecordsAndTheLatestSettings(t *testing.T) {
	disk, c := prepare(t)
	failed := logOf(t, c, "old", 0)
	require.NoError(t, c.Reopen("old", 0))
	require.Same(t, failed, logOf(t, c, "old", 0), "a log that works is left as it is")

	disk.Inject(simfs.Fault{Only: simfs.Sync})
	_, err := failed.Append(record.Record{})
	require.ErrorIs(t, err, log.ErrFailed)
	require.NoError(t, changes["reconfigure"](c))
	disk.Inject(simfs.Fault{Only: simfs.Sync, Onward: true})
	require.ErrorIs(t, c.Reopen("old", 0), syscall.EIO)
	_, err = c.Log("old", 0)
	require.ErrorIs(t, err, broker.ErrOffline)

	disk.Heal()
	require.NoError(t, c.Reopen("old", 0))
	l := logOf(t, c, "old", 0)
	require.EqualValues(t, 9999, l.Options().SegmentBytes)
	require.Positive(t, l.Offsets().LogEnd)
	write(t, l, "next")
	require.ErrorIs(t, c.Reopen("old", 1), broker.ErrUnknownPartition)
}

func TestAReplicaThatIsBeingCopiedIntoPlaceIsReopenedOnlyOnceItIsWhole(t *testing.T) {
	c := fresh(t, broker.Options{})
	create(t, c, broker.NewTopic{Name: "t"})
	write(t, logOf(t, c, "t", 0), "kept")
	require.NoError(t, c.Close())
	place, backup := filepath.Join(c.Dir(), "t-0"), filepath.Join(t.TempDir(), "t-0")
	require.NoError(t, os.Rename(place, backup))
	c = reopen(t, c)
	require.ErrorIs(t, c.Reopen("t", 0), broker.ErrOffline)
	require.NoDirExists(t, place)

	touch(t, place, layout.Name(0, layout.Log))
	begun := tree(t, place)
	require.ErrorIs(t, c.Reopen("t", 0), broker.ErrOffline)
	require.Equal(t, begun, tree(t, place))

	require.NoError(t, os.RemoveAll(place))
	require.NoError(t, os.Rename(backup, place))
	require.NoError(t, c.Reopen("t", 0))
	require.EqualValues(t, 1, logOf(t, c, "t", 0).Offsets().LogEnd)
}
