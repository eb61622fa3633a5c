package crashtest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// eachPlan is eachRun for volumes.
func eachPlan(t *testing.T, seeds int, test func(t *testing.T, plan *plan, seed uint64) int) int64 {
	return eachPlanOf(t, plans, seeds, test)
}

func eachPlanOf(t *testing.T, plans []plan, seeds int, test func(t *testing.T, plan *plan, seed uint64) int) int64 {
	var total atomic.Int64
	t.Run("seeds", func(t *testing.T) {
		for seed := range uint64(seeds) {
			for i := range plans {
				if isSpared(i) {
					continue
				}
				t.Run(fmt.Sprintf("%s-%d", plans[i].name, seed), func(t *testing.T) {
					t.Parallel()
					total.Add(int64(test(t, &plans[i], seed*uint64(len(plans))+uint64(i))))
				})
			}
		}
	})
	return total.Load()
}

func TestACrashOfAVolumeAtAnyStepLosesNothingThatWasPromised(t *testing.T) {
	var inRecovery atomic.Int64
	states := eachPlan(t, share(1, 3), func(t *testing.T, plan *plan, seed uint64) int {
		e := newVolumeExplorer(plan, seed)
		e.stepsPerCrash = share(70, 1)
		require.NoError(t, e.explore(simfs.New(seed), newEstate(plan), 0, func(h *host) error { return h.live(60) }))
		inRecovery.Add(int64(e.inRecovery))
		t.Logf("%d crash states", e.states)
		return e.states
	})
	t.Logf("%d crash states, of which %d follow an earlier crash", states, inRecovery.Load())
}

// crashVolumeDuring takes some actions, and then crashes the host at the steps of another.
func crashVolumeDuring(plan *plan, stepsPerCrash int, before []hostAction, last hostAction) (states int, err error) {
	e := newVolumeExplorer(plan, 0)
	e.followEvery, e.stepsPerCrash = 0, math.MaxInt
	err = e.explore(simfs.New(0), newEstate(plan), 0, func(h *host) error {
		if err := h.take(slices.Concat([]hostAction{(*host).openAll}, before)...); err != nil {
			return err
		}
		e.stepsPerCrash = stepsPerCrash
		return h.take(last)
	})
	return e.states, err
}

// expect fails unless the volume's statistics show that a scene has come about.
func expect(what string, holds func(log.VolumeStats) bool) hostAction {
	return func(h *host) error {
		if stats := h.volume.Stats(); !holds(stats) {
			return fmt.Errorf("expected %s: %+v", what, stats)
		}
		return nil
	}
}

var (
	pair = &plan{options: log.VolumeOptions{JournalBytes: tinyJournal}, logs: []profile{syncedLog, unsyncedLog}}

	beginBoth = inOrder(onLog(0, appendLocal), onLog(1, appendLocal))
)

// Random histories seldom come to these.
func TestACrashInARareSceneOfAVolumeLosesNothingThatWasPromised(t *testing.T) {
	const large = 256 << 10
	roomy := &plan{options: log.VolumeOptions{JournalBytes: 16 * large}, logs: []profile{{name: "images-0", options: log.Options{SegmentBytes: 2 * large}}}}
	oneBypass := expect("a bypass", func(s log.VolumeStats) bool { return s.Bypasses == 1 })
	oneCheckpoint := expect("a checkpoint", func(s log.VolumeStats) bool { return s.Checkpoints > 0 })
	fillJournal := func(h *host) (err error) {
		for err == nil && h.volume.Stats().Bypasses == 0 {
			err = h.actOn(h.members[0], appendOf(8))
		}
		return err
	}
	fillUp := func(h *host) error { // until not even a decision fits
		for h.volume.Stats().Checkpoints == 0 {
			if err := h.take(beginBoth, commitEverything); err != nil {
				return err
			}
		}
		return nil
	}
	undoCommit := func(p *process) error { return p.truncateTo(p.now().end - 1) }
	states := 0
	for _, scene := range []struct {
		name   string
		plan   *plan
		before []hostAction
		last   hostAction
	}{
		{"a large batch between small ones", roomy, []hostAction{onLog(0, appendPlain)}, inOrder(onLog(0, appendOf(large), appendPlain), oneBypass)},
		{"a commit that finds the journal full", pair, []hostAction{fillJournal}, inOrder(fillUp, oneCheckpoint)},
		{"a commit's marker is truncated", pair, []hostAction{beginBoth, commitEverything}, onLog(0, undoCommit)},
		{
			"a committed transaction's id is used again", pair, []hostAction{beginBoth, commitEverything},
			onLog(0, func(p *process) error { return p.truncateTo(0) }, appendLocal),
		},
		{
			"a log is made again after a commit", pair, []hostAction{beginBoth, commitEverything},
			inOrder(func(h *host) error { return h.remove(h.members[0]) }, beginBoth),
		},
		{"a log leaves and joins after a commit", pair, []hostAction{beginBoth, commitEverything}, inOrder(onLog(1, reopen), onLog(0, reopen, appendLocal))},
	} {
		t.Run(scene.name, func(t *testing.T) {
			n, err := crashVolumeDuring(scene.plan, share(8, 1), scene.before, scene.last)
			require.NoError(t, err)
			states += n
		})
	}
	t.Logf("%d crash states", states)
}

func TestACrashAtAnyStepOfAReplayLosesNothingThatWasPromised(t *testing.T) {
	t.Logf("%d crash states", eachPlan(t, 1, func(t *testing.T, plan *plan, seed uint64) int {
		e := newVolumeExplorer(plan, seed)
		e.followEvery, e.stepsPerCrash = 0, share(60, 1)
		for _, powerLost := range []bool{false, true} {
			o := interruptedWork(t, plan, seed, powerLost)
			require.NoError(t, e.explore(o.disk, o.estate, 1, inOrder(o.actions...)))
		}
		return e.states
	}))
}

func TestALogThatIsAwayDuringAReplayLosesNothing(t *testing.T) {
	const away = "away"
	move := func(disk *simfs.FS, from, to string) error {
		root := vfs.Dir{FS: disk, Path: disk.Root()}
		return errors.Join(root.Rename(from, to), root.Sync())
	}
	home := dirOf(&pair.logs[0])
	o := freshVolume(pair, 0, (*host).openAll, leaveWork).ended(t, ending{true, simfs.LoseAll})
	require.NoError(t, move(o.disk, home, away))

	e := newVolumeExplorer(pair, 0)
	e.followEvery, e.stepsPerCrash = 0, share(8, 1)
	e.meddle = func(image *simfs.FS) error { return move(image, away, home) }
	require.NoError(t, e.explore(o.disk, o.estate, 1, inOrder((*host).openVolume, onLog(1, appendPlain), runTimers)))
	t.Logf("%d crash states", e.states)
}
