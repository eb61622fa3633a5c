package log_test

import (
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func TestReplayForOneLogHoldsUpOnlyThoseOfItsVolume(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	for _, name := range []string{"orders-0", "audit-0"} {
		fill(must(v.Open(name, log.Options{})), 3)
	}
	slow, other := powerCut(t, disk), powerCut(t, disk)
	openAlone := func(disk *simfs.FS, name string) <-chan error {
		outcome := make(chan error, 1)
		go func() {
			l, err := log.Open(disk.Path(name), log.Options{})
			if err == nil {
				err = l.Close()
			}
			outcome <- err
		}()
		return outcome
	}
	stalled, resume := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() {
		close(stalled)
		<-resume
	})
	slow.BeforeStep(func(simfs.Step) { stall() })

	first := openAlone(slow, "v/orders-0")
	receive(t, stalled)
	second := openAlone(slow, "v/audit-0")
	require.NoError(t, receive(t, openAlone(other, "v/orders-0")))
	close(resume)
	require.NoError(t, receive(t, first))
	require.NoError(t, receive(t, second))
}

// Each call meets one failed read after another, until it makes no more.
func TestFailedReadMakesNoMemberLookLikeAPlainLog(t *testing.T) {
	t.Run("a parked log is not removed", func(t *testing.T) {
		disk, v := newVolume(t, log.VolumeOptions{MaxAwake: 1})
		parked := must(v.Open("orders-0", log.Options{}))
		fill(parked, 3)
		must(v.Open("audit-0", log.Options{}))
		for n, struck := 1, true; struck; n++ {
			at := disk.Reads() + n
			disk.InjectRead(simfs.Fault{At: at})
			require.Error(t, log.Remove(t.Context(), parked.Dir(), log.Options{}))
			struck = disk.Reads() >= at
			disk.Heal()
		}
		fill(parked, 4)
		require.Equal(t, span(0, 4), offsetsIn(parked, log.ReadCommitted))
	})
	t.Run("Close says that a log is left in the volume", func(t *testing.T) {
		disk, v := newVolume(t, log.VolumeOptions{})
		fill(must(v.Open("orders-0", log.Options{})), 3)
		for n, struck := 1, true; struck; n++ {
			after := powerCut(t, disk)
			again := openVolume(t, after.Path("v"), log.VolumeOptions{})
			at := after.Reads() + n
			after.InjectRead(simfs.Fault{At: at})
			err := again.Close()
			struck = after.Reads() >= at
			after.Heal()
			if err != nil {
				require.ErrorIs(t, err, syscall.EIO)
				check(openVolume(t, after.Path("v"), log.VolumeOptions{}).Close())
			}
			require.EqualValues(t, 1, stateVersion(after, "v/orders-0"))
		}
	})
}

func TestKilledVolumeOpensOnAFullDiskThatCopiesOnWrite(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("orders-0", log.Options{})), 3)
	killed, _ := kill(t, disk)
	killed.CopyOnWrite()
	killed.SetCapacity(0)
	again := openVolume(t, killed.Path("v"), log.VolumeOptions{})
	l := must(again.Open("orders-0", log.Options{}))
	require.Equal(t, span(0, 3), offsetsIn(l, log.ReadCommitted))

	for _, end := range []int64{3, 4} {
		killed.SetCapacity(simfs.Unlimited)
		killed.RunTimers()
		fill(l, end)
		require.Equal(t, span(0, end), offsetsIn(openLog(t, powerCut(t, killed).Path("v/orders-0"), log.Options{}), log.ReadCommitted))
	}
}

func TestShortWriteOfAJournalsHeaderIsNoDamage(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	fill(must(v.Open("orders-0", log.Options{})), 3)
	disk.BeforeStep(func(s simfs.Step) {
		if s.Op == simfs.Write && slices.Contains(layout.JournalFiles[:], filepath.Base(s.Path)) {
			disk.Inject(simfs.Fault{Err: syscall.ENOSPC, Short: true})
			disk.BeforeStep(nil)
		}
	})
	disk.RunTimers()
	require.Positive(t, v.Stats().PendingBytes, "the checkpoint has failed")
	for seed := range uint64(20) {
		after := disk.Crash(seed)
		t.Cleanup(after.Mount())
		require.Equal(t, span(0, 3), offsetsIn(openLog(t, after.Path("v/orders-0"), log.Options{}), log.ReadCommitted))
	}
	killed, _ := kill(t, disk)
	require.Equal(t, span(0, 3), offsetsIn(openLog(t, killed.Path("v/orders-0"), log.Options{}), log.ReadCommitted))
}

func TestReplayDropsNoEntryForAResetThatMayYetBeUndone(t *testing.T) {
	disk, v := newVolume(t, log.VolumeOptions{})
	l := must(v.Open("orders-0", log.Options{}))
	fill(l, 3)
	var killed *simfs.FS
	disk.BeforeStep(func(s simfs.Step) {
		if killed == nil && s.Op == simfs.Sync && filepath.Base(s.Path) == layout.StateFile {
			killed = disk.Clone()
		}
	})
	check(l.ResetAt(10))
	t.Cleanup(killed.Mount())
	openVolume(t, killed.Path("v"), log.VolumeOptions{})
	requireOffsets(t, openLog(t, powerCut(t, killed).Path("v/orders-0"), log.Options{}), 10, 10, 10, 10)
}
