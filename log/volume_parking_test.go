package log_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func openMany(v *log.Volume, count int, opts log.Options) (logs []*log.Log) {
	for i := range count {
		l := must(v.Open(fmt.Sprint("orders-", i), opts))
		fill(l, 1)
		logs = append(logs, l)
	}
	return logs
}

func holdsItsLock(l *log.Log) bool {
	file := must(vfs.At(l.Dir()).Open(layout.LockFile, vfs.Read))
	defer file.Close()
	return must(file.Locked())
}

func TestParkedLogsHoldNothingAndWakeWhenChanged(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{MaxAwake: 2})
	logs := openMany(v, 12, log.Options{})
	require.Equal(t, len(ownFiles)+2*3, disk.OpenFiles())
	require.LessOrEqual(t, disk.Mappings(), 2*3)
	require.Equal(t, 2, v.Stats().Awake)
	require.Equal(t, 12, v.Stats().Logs)

	l := logs[0]
	require.False(t, holdsItsLock(l))
	require.Len(t, disk.Files()["v/orders-0/"+layout.Name(0, layout.Log)], len(storedBatches(t, l)[0]))
	steps := disk.Steps()
	require.Equal(t, span(0, 1), offsetsIn(l, log.ReadCommitted))
	require.Empty(t, must(l.Producers(t.Context())))
	require.NoError(t, l.Stats().Err)
	must(l.Metadata(t.Context(), log.MetadataFilter{}))
	must(l.Clean(t.Context()))
	check(l.Sync())
	check(l.Reconfigure(l.Options()))
	require.Equal(t, steps, disk.Steps())
	require.False(t, holdsItsLock(l))

	for round := range int64(3) {
		for _, l := range logs {
			fill(l, round+2)
			require.True(t, holdsItsLock(l))
			require.Equal(t, span(0, round+2), offsetsIn(l, log.ReadCommitted))
		}
	}
	require.Equal(t, 2, v.Stats().Awake)
}

func TestBusyLogIsNotTheOneThatIsParked(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 3})
	logs := openMany(v, 10, log.Options{})
	busy := logs[0]
	var parkings int
	for round, l := range logs[1:] {
		fill(busy, int64(round)+2)
		if fill(l, 2); !holdsItsLock(busy) {
			parkings++
		}
	}
	require.Zero(t, parkings)
}

func TestBytesThatWereLentOutlastParking(t *testing.T) {
	v := openVolume(t, t.TempDir(), log.VolumeOptions{MaxAwake: 1})
	logs := openMany(v, 2, log.Options{})
	var fetches []*log.Fetched
	for range 2 { // the one is lent while awake, and the other while parked
		fetches = append(fetches, must(logs[1].Fetch(t.Context(), log.FetchRequest{})))
		fill(logs[0], logs[0].Offsets().LogEnd+1)
	}
	fill(logs[1], 2)
	for _, f := range fetches {
		require.Equal(t, storedBatches(t, logs[1])[:1], split(must(f.Bytes())))
		check(f.Close())
	}
}

func TestLogThatCannotWakeTakesTheNextCall(t *testing.T) {
	for _, resource := range []simfs.Resource{simfs.Descriptor, simfs.Mapping} {
		for skipped := range 3 {
			disk, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
			logs := openMany(v, 2, log.Options{})
			check(logs[1].Close())
			disk.InjectShortage(simfs.Shortage{At: disk.Acquisitions() + 1 + skipped, Of: resource})
			if _, err := logs[0].Append(value("v")); err != nil {
				require.ErrorIs(t, err, syscall.Errno(resource))
			}
			disk.Heal()
			fill(logs[0], 3)
			require.Equal(t, 1, v.Stats().Awake)
		}
	}
}

func TestParkedLogNoticesThatItsFileWasChanged(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	logs := openMany(v, 2, log.Options{})
	overwrite(dataFile(logs[0].Dir(), 0), 1000, []byte("X"))
	_, err := logs[0].Append(value("v"))
	require.ErrorIs(t, err, log.ErrFailed)
	require.ErrorContains(t, err, "another program has changed its length")
}

func TestParkedLogNoticesAnotherWriter(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	l := openMany(v, 2, log.Options{})[0]
	check(vfs.At(l.Dir()).Remove(layout.OwnerFile)) // as Kafka would
	require.ErrorIs(t, errorOf(l.Append(value("v"))), log.ErrFailed)
}

func TestLogThatALinkLeadsToIsGuardedByEveryPath(t *testing.T) {
	elsewhere, v := t.TempDir(), openVolume(t, t.TempDir(), log.VolumeOptions{MaxAwake: 1})
	check(os.Symlink(elsewhere, filepath.Join(v.Dir(), "orders-0")))
	logs := openMany(v, 3, log.Options{})
	require.ErrorIs(t, errorOf(log.Repair(t.Context(), elsewhere, log.Options{})), log.ErrLocked)
	require.ErrorIs(t, log.Remove(t.Context(), elsewhere, log.Options{}), log.ErrLocked)
	fill(logs[0], 2)

	// Neither name has been opened before, so that the directory has no state to go by.
	check(os.Mkdir(filepath.Join(v.Dir(), "twice-0"), 0o755))
	check(os.Symlink("twice-0", filepath.Join(v.Dir(), "twice-1")))
	outcomes := make(chan error)
	for i := range 2 {
		go func() { outcomes <- errorOf(v.Open(fmt.Sprint("twice-", i), log.Options{})) }()
	}
	require.ErrorIs(t, errors.Join(receive(t, outcomes), receive(t, outcomes)), log.ErrLocked)
}

func TestWakingDoesNotWaitForALogThatStaysBusy(t *testing.T) {
	_, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
	asked, answer := make(chan struct{}), make(chan error)
	logs := openMany(v, 2, log.Options{VerifyTransaction: func(int64, int16) error {
		close(asked)
		return <-answer
	}})
	outcome := make(chan error)
	go func() { outcome <- errorOf(logs[1].AppendBatch(transactional(7, 0, 0, value("v")))) }()
	receive(t, asked)
	fill(logs[0], 2)
	answer <- nil
	require.NoError(t, receive(t, outcome))
}

func TestParkedLogTakesLittleHeap(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes a few hundred logs")
	}
	const count, limit = 300, 8 << 10
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	v := openVolume(t, filepath.Join(t.TempDir(), "v"), log.VolumeOptions{MaxAwake: 1})
	before := heap()
	logs := openMany(v, count, log.Options{})
	each := (heap() - before) / count
	t.Log(each, "bytes each")
	require.Less(t, each, int64(limit))
	runtime.KeepAlive(logs)
}

func TestUpkeepLetsALogRestUntilItHasWork(t *testing.T) {
	upkeep := log.NewUpkeep(1, time.Millisecond)
	defer upkeep.Close()
	v := openVolume(t, t.TempDir(), log.VolumeOptions{MaxAwake: 1})
	opts := log.Options{Upkeep: upkeep, Retention: log.Retention{Age: day}}
	logs := openMany(v, 2, opts)
	// A log alone gets a pass in every round, and so counts them.
	rounds := openLog(t, t.TempDir(), opts)
	waitRounds := func() {
		goal := rounds.Stats().Cleanings + 10
		require.Eventually(t, func() bool { return rounds.Stats().Cleanings >= goal }, patience, time.Millisecond)
	}
	l := logs[0]
	waitRounds()
	passes := l.Stats().Cleanings
	waitRounds()
	require.Equal(t, passes, l.Stats().Cleanings)
	require.False(t, holdsItsLock(l))

	fill(l, 2)
	waitRounds()
	require.Greater(t, l.Stats().Cleanings, passes)

	// The records are too young at the pass that follows the change.
	fill(l, 3)
	reconfigure(t, l, func(o *log.Options) { o.Retention.Age = 200 * time.Millisecond })
	require.Eventually(t, func() bool { return l.Offsets().LogStart == 3 }, patience, time.Millisecond)
}
