package crashtest

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

var unsynced = log.Options{Sync: log.SyncNever}

func TestDamageToSyncedRecordsIsNoTornTail(t *testing.T) {
	for _, ending := range []string{"closed", "killed"} {
		t.Run(ending, func(t *testing.T) {
			disk := mounted(t, simfs.New(0))
			l := mustOpen(t, disk, log.Options{})
			appendUpTo(t, l, 10)
			if ending == "closed" {
				require.NoError(t, l.Close())
			}
			s, size := specimenOf(disk, simfs.KeepAll), int(l.Stats().Bytes/10)
			flip := s.flip(segmentName(0), 4*size+inRecords, 0)
			disk = s.blemished(t, flip)

			_, err := open(disk, log.Options{})
			var damage *log.CorruptionError
			require.ErrorAs(t, err, &damage)
			assert.Equal(t, disk.Path(segmentName(0)), damage.Path)
			assert.EqualValues(t, 4*size, damage.Position)
			assert.EqualValues(t, 4, damage.Offset)
			assert.Equal(t, flip.contents, disk.Files()[segmentName(0)])

			later, err := read(mustOpen(t, disk, log.Options{ReadOnly: true}), 5, log.ReadUncommitted)
			require.NoError(t, err)
			assert.Len(t, later, 5)

			_, err = repair(disk, log.Options{})
			require.NoError(t, err)
			l = mustOpen(t, disk, log.Options{})
			appendUpTo(t, l, 11)
			assert.Equal(t, []int64{0, 1, 2, 3, 5, 6, 7, 8, 9, 10}, offsetsIn(t, l))
		})
	}
}

func TestASyncCoversTheNameOfANewSegment(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, unsynced)
	appendUpTo(t, l, 10)
	require.NoError(t, l.Roll())
	appendUpTo(t, l, 15)
	require.NoError(t, l.Sync())
	assert.Len(t, offsetsIn(t, mustOpen(t, afterPowerLoss(t, disk), unsynced)), 15)
}

func TestACleanCloseIsForgottenBeforeTheNextWrite(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, unsynced)
	appendUpTo(t, l, 3)
	require.NoError(t, l.Close())
	appendUpTo(t, mustOpen(t, disk, unsynced), 20)

	torn := 0
	for seed := range uint64(30) {
		l := mustOpen(t, mounted(t, disk.Crash(seed)), unsynced)
		torn += len(l.Recovery().Torn)
		assert.Len(t, offsetsIn(t, l), int(l.Offsets().LogEnd))
		assert.GreaterOrEqual(t, l.Offsets().LogEnd, int64(3))
	}
	assert.Positive(t, torn)
}

func TestRecoverySyncsWhatItFindsBeforeCallingItDurable(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, unsynced)
	appendUpTo(t, l, 50)
	require.NoError(t, l.Sync())
	appendUpTo(t, l, 80)

	disk = mounted(t, disk.Kill())
	assert.EqualValues(t, 50, mustOpen(t, disk, log.Options{ReadOnly: true}).Offsets().Durable)
	assert.EqualValues(t, 80, mustOpen(t, disk, unsynced).Offsets().Durable)
	assert.Len(t, offsetsIn(t, mustOpen(t, afterPowerLoss(t, disk), unsynced)), 80)
}

func TestAFailedSyncIsFinalAndRecoveryRewritesItsPages(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, unsynced)
	appendUpTo(t, l, 10)
	require.NoError(t, l.Sync())
	appendUpTo(t, l, 20)

	disk.Inject(simfs.Fault{Only: simfs.Sync})
	require.ErrorIs(t, l.Sync(), syscall.EIO)
	require.ErrorIs(t, l.Sync(), log.ErrFailed)
	_, err := l.Append(numbered(20))
	require.ErrorIs(t, err, log.ErrFailed)
	assert.EqualValues(t, 10, l.Offsets().Durable)
	assert.Len(t, offsetsIn(t, l), 20)
	require.ErrorIs(t, l.Close(), log.ErrFailed)

	assert.EqualValues(t, 20, mustOpen(t, disk, unsynced).Offsets().Durable)
	assert.Len(t, offsetsIn(t, mustOpen(t, afterPowerLoss(t, disk), unsynced)), 20)
}

func TestAcknowledgedAndDurableAreToldApart(t *testing.T) {
	for _, c := range []struct {
		policy  log.SyncPolicy
		durable int
	}{{log.SyncAlways, 100}, {log.SyncEvery(2 * time.Minute), 0}, {log.SyncNever, 0}} {
		disk := mounted(t, simfs.New(0))
		l := mustOpen(t, disk, log.Options{Sync: c.policy})
		appendUpTo(t, l, 100)
		assert.EqualValues(t, 100, l.Offsets().LogEnd)
		assert.EqualValues(t, c.durable, l.Offsets().Durable)
		assert.Len(t, offsetsIn(t, mustOpen(t, afterPowerLoss(t, disk), log.Options{})), c.durable)
		assert.Len(t, offsetsIn(t, mustOpen(t, mounted(t, disk.Kill()), log.Options{})), 100)
	}
}

func TestALostNewestSegmentDoesNotRewindOffsets(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, log.Options{})
	appendUpTo(t, l, 10)
	require.NoError(t, l.Roll())
	appendUpTo(t, l, 15)
	s := specimenOf(disk, simfs.KeepAll)
	disk = s.blemished(t, s.remove(segmentName(10)))

	_, err := open(disk, log.Options{})
	var damage *log.CorruptionError
	require.ErrorAs(t, err, &damage)
	assert.Equal(t, [2]int64{10, 15}, [2]int64{damage.Offset, damage.EndOffset})

	_, err = repair(disk, log.Options{})
	require.NoError(t, err)
	assert.EqualValues(t, 15, mustOpen(t, afterPowerLoss(t, disk), log.Options{}).Offsets().LogEnd)
}

// fill appends to a log until the disk is full.
func fill(t *testing.T, l *log.Log) (end int64) {
	for end = l.Offsets().LogEnd; ; end++ {
		if _, err := l.Append(numbered(end)); err != nil {
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.Equal(t, end, l.Offsets().LogEnd)
			return end
		}
	}
}

func TestAFullDiskLeavesTheLogReadableAndAbleToFreeSpace(t *testing.T) {
	ways := map[string]func(*log.Log) error{
		"DeleteBefore": func(l *log.Log) error { return l.DeleteBefore(log.Latest) },
		"retention": func(l *log.Log) error {
			_, err := l.Clean(context.Background())
			return err
		},
	}
	for name, free := range ways {
		for _, policy := range []log.SyncPolicy{log.SyncAlways, log.SyncNever} {
			t.Run(name, func(t *testing.T) {
				options := log.Options{Sync: policy, Retention: log.Retention{Bytes: 2000}}
				disk := mounted(t, simfs.New(0))
				disk.SetCapacity(20 << 10)
				l := mustOpen(t, disk, options)
				end := fill(t, l)
				disk.SetCapacity(disk.Used())
				assert.Len(t, offsetsIn(t, l), int(end))

				for _, l := range []*log.Log{mustOpen(t, mounted(t, disk.Clone()), options), l} {
					require.NoError(t, free(l))
					appendUpTo(t, l, end+10)
					require.NoError(t, l.Close())
				}
			})
		}
	}
}

func TestATornTailDoesNotKeepALogOnAFullDiskFromOpening(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	l := mustOpen(t, disk, log.Options{})
	appendUpTo(t, l, 3)
	s := specimenOf(disk, simfs.KeepAll)
	disk = s.blemished(t, s.flip(segmentName(0), int(l.Stats().Bytes)+100, 0))
	disk.SetCapacity(disk.Used())

	l = mustOpen(t, disk, log.Options{})
	require.Len(t, l.Recovery().Torn, 1)
	assert.Empty(t, l.Recovery().Torn[0].SavedTo)
	assert.Len(t, offsetsIn(t, l), 3)
}

func TestALogOpensOnAFullDiskAfterAPowerLoss(t *testing.T) {
	disk := mounted(t, simfs.New(0))
	appendUpTo(t, mustOpen(t, disk, log.Options{}), 3)
	disk = afterPowerLoss(t, disk)
	disk.SetCapacity(0)
	assert.Len(t, offsetsIn(t, mustOpen(t, disk, log.Options{})), 3)
}

func TestProducersOutliveATrimOnAFullDisk(t *testing.T) {
	p := newProcess(&profile{}, mounted(t, simfs.New(0)), newLegacy(), 0)
	defer p.stop()
	require.NoError(t, script(appendIdempotent, appendTogether, appendTogether, reopen, appendIdempotent)(p))
	p.disk.SetCapacity(0)
	p.disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Remove && isSegment(step.Path) {
			p.disk.SetCapacity(simfs.Unlimited)
		}
	})
	require.NoError(t, p.deleteBefore(p.now().end))
	require.NoError(t, inspect(p.profile, p.disk.Clone(), p.legacy))
}
