package log_test

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestACallThatMeetsAShortageFailsAndTheNextWorks(t *testing.T) {
	calls := map[string]struct {
		call func(*log.Log) error
		want []int64
	}{
		"roll":     {func(l *log.Log) error { return errors.Join(l.Roll(), l.Sync()) }, span(0, 8)},
		"trim":     {func(l *log.Log) error { return l.DeleteBefore(3) }, span(3, 8)},
		"truncate": {func(l *log.Log) error { return l.TruncateTo(3) }, span(0, 3)},
		"reset":    {func(l *log.Log) error { return l.ResetAt(20) }, nil},
		"compact":  {func(l *log.Log) error { return errorOf(l.Clean(t.Context())) }, span(0, 8)},
	}
	for name, c := range calls {
		t.Run(name, func(t *testing.T) {
			failures := 0
			for at, struck := 1, true; struck; at++ {
				for _, of := range []simfs.Resource{simfs.Descriptor, simfs.Mapping} {
					disk, dir := newDisk(t)
					l := openLog(t, dir, log.Options{Compaction: log.Compaction{Enabled: true}})
					fillSegments(l, 2, 4, 6, 8)
					first := disk.Acquisitions() + at
					disk.InjectShortage(simfs.Shortage{Of: of, At: first, Onward: true})
					if err := c.call(l); err != nil {
						require.ErrorIs(t, err, syscall.Errno(of))
						failures++
					}
					struck = disk.Acquisitions() >= first
					disk.Heal()

					require.NoError(t, c.call(l), "after a shortage at %d", at)
					require.Equal(t, c.want, offsetsIn(l, log.ReadCommitted))
					next := must(l.Append(pair("next", "v"))).FirstOffset
					require.Equal(t, append(c.want, next), offsetsIn(reopen(t, l), log.ReadCommitted))
				}
			}
			require.Greater(t, failures, 1)
		})
	}
}

func TestAnIntervalsSyncIsTriedAgainAfterAShortage(t *testing.T) {
	disk, dir := newDisk(t)
	failed := make(chan error, 1)
	l := openLog(t, dir, log.Options{Sync: log.SyncEvery(1), OnEvent: func(e log.Event) {
		if failure, ok := e.(log.BackgroundFailure); ok {
			failed <- failure.Err
		}
	}})
	disk.InjectShortage(simfs.Shortage{Of: simfs.Descriptor}) // the segment's name has yet to be synced
	fill(l, 1)
	require.ErrorIs(t, receive(t, failed), syscall.EMFILE)
	disk.RunTimers()
	require.Eventually(t, func() bool { return l.Offsets().Durable == 1 }, patience, 1e6)
}

func TestFetchedBatchesHoldNoDescriptorAndNeedNone(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{})
	fillSegments(l, 10, 11)
	want := bytes.Join(batchBytes(storedBatches(t, l)[:10]), nil)
	l = reopen(t, l)
	idle := disk.OpenFiles()
	var fetched []*log.Fetched
	for range 20 {
		f := must(l.Fetch(t.Context(), log.FetchRequest{}))
		defer f.Close()
		fetched = append(fetched, f)
	}
	require.Equal(t, idle, disk.OpenFiles())
	require.Equal(t, want, must(fetched[0].Bytes()))

	disk.InjectShortage(simfs.Shortage{Of: simfs.Descriptor})
	require.Equal(t, want, must(fetched[1].Bytes()))
	check(l.DeleteBefore(10))
	require.Equal(t, want, must(fetched[2].Bytes()))
}

func batchBytes(batches []record.Batch) (all [][]byte) {
	for _, b := range batches {
		all = append(all, b)
	}
	return all
}

func TestAnOrphanOnAFullDiskIsReportedAndAbortedOnceThereIsRoom(t *testing.T) {
	for name, next := range map[string]func(*simfs.FS, *log.Log){
		"by itself": func(disk *simfs.FS, _ *log.Log) { disk.RunTimers() },
		"at Sync":   func(_ *simfs.FS, l *log.Log) { check(l.Sync()) },
		"at Clean":  func(_ *simfs.FS, l *log.Log) { must(l.Clean(t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			disk, dir := newDisk(t)
			l := openLog(t, dir, log.Options{})
			must(must(l.Begin()).Append(value("orphan")))
			fill(l, 2)
			disk, dir = kill(t, disk)
			disk.SetCapacity(0)

			l = openLog(t, dir, log.Options{})
			require.Zero(t, l.Recovery().AbortedTransactions)
			require.ErrorIs(t, errors.Join(l.Recovery().Warnings...), syscall.ENOSPC)
			disk.RunTimers()
			requireOffsets(t, l, 0, 0, 2, 2)

			disk.SetCapacity(simfs.Unlimited)
			next(disk, l)
			require.Equal(t, []int64{1}, offsetsIn(l, log.ReadCommitted))
		})
	}
}

func TestATrimIsDurableWhereEvenAnOverwriteNeedsRoom(t *testing.T) {
	disk, dir := newDisk(t)
	l := openLog(t, dir, log.Options{Sync: log.SyncNever})
	fillSegments(l, 10, 20, 25)
	disk, dir = kill(t, disk)
	disk.CopyOnWrite()
	disk.SetCapacity(0)

	l = openLog(t, dir, log.Options{})
	require.ErrorIs(t, errorOf(l.Append(value("v"))), syscall.ENOSPC)
	require.NoError(t, l.DeleteBefore(12))
	require.NotContains(t, namesEnding(dir, layout.Log), layout.Name(0, layout.Log))

	crashed := disk.Crash(simfs.LoseAll)
	t.Cleanup(crashed.Mount())
	for _, opts := range []log.Options{{ReadOnly: true}, {}} {
		require.Equal(t, span(12, 25), offsetsIn(openLog(t, crashed.Path("orders-0"), opts), log.ReadCommitted))
	}

	disk.SetCapacity(simfs.Unlimited)
	require.NoError(t, l.ResetAt(5))
	requireOffsets(t, reopen(t, l), 5, 5, 5, 5)
}
