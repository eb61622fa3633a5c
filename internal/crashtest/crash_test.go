package crashtest

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs/simfs"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // the heap is small, and collecting it would take a third of the time
	seam.KeysPerRun.Store(2)
	m.Run()
}

// share returns one number in a plain run, and another with -long.
func share(plain, all int) int {
	if *long {
		return all
	}
	return plain
}

// isSpared leaves two workloads in three out of a short run, which is the race detector's. That
// makes them ten times as slow, and they have few goroutines for it to watch.
func isSpared(workload int) bool { return testing.Short() && workload%3 != 0 }

// eachRun runs a test for each profile and seed, in parallel, and returns the
// sum of their counts.
func eachRun(t *testing.T, seeds int, test func(t *testing.T, profile *profile, seed uint64) int) int64 {
	return eachRunOf(t, profiles, seeds, test)
}

func eachRunOf(t *testing.T, profiles []profile, seeds int, test func(t *testing.T, profile *profile, seed uint64) int) int64 {
	var total atomic.Int64
	t.Run("seeds", func(t *testing.T) {
		for seed := range uint64(seeds) {
			for i := range profiles {
				if isSpared(i) {
					continue
				}
				t.Run(fmt.Sprintf("%s-%d", profiles[i].name, seed), func(t *testing.T) {
					t.Parallel()
					total.Add(int64(test(t, &profiles[i], seed*uint64(len(profiles))+uint64(i))))
				})
			}
		}
	})
	return total.Load()
}

func TestACrashAtAnyStepLosesNothingThatWasPromised(t *testing.T) {
	states := eachRun(t, share(1, 6), func(t *testing.T, profile *profile, seed uint64) int {
		e := newExplorer(profile, seed)
		e.stepsPerCrash = share(12, 1)
		require.NoError(t, e.explore(simfs.New(seed), newLegacy(), 0, func(p *process) error { return p.live(40) }))
		return e.states
	})
	t.Logf("%d crash states", states)
}

// script returns work that opens a log and takes actions in order.
func script(actions ...action) func(*process) error {
	return func(p *process) error { return p.take(slices.Concat([]action{(*process).open}, actions)...) }
}

// crashDuring crashes a process at every step of its last action.
func crashDuring(t *testing.T, actions ...action) {
	e, last := newExplorer(&profile{}, 0), len(actions)-1
	e.followEvery, e.stepsPerCrash = 0, math.MaxInt
	everyStep := func(*process) error {
		e.stepsPerCrash = 1
		return nil
	}
	require.NoError(t, e.explore(simfs.New(0), newLegacy(), 0, script(slices.Insert(actions, last, everyStep)...)))
}

func TestAnUnsyncedBatchOfANewEpochIsNoDamage(t *testing.T) {
	for _, last := range []action{appendPlain, appendTogether} {
		crashDuring(t, appendIdempotent, reopen, becomeLeader, last)
	}
}

func TestRetriesAreRecognisedAfterACrashWhileSealing(t *testing.T) {
	crashDuring(t, appendIdempotent, appendIdempotent, roll, sealInBackground)
}

func TestRetriesAreRecognisedAfterACrashWhileTruncating(t *testing.T) {
	cutFirstSegment := func(p *process) error { return p.truncateTo(p.now().written[2].first) }
	crashDuring(t, appendIdempotent, appendIdempotent, appendPlain, roll, appendPlain, roll, reopen, cutFirstSegment)
}

func TestRecoverySyncsTheFactsBeforeItActsOnThem(t *testing.T) {
	p := newProcess(&profile{}, mounted(t, simfs.New(0)), newLegacy(), 0)
	defer p.stop()
	require.NoError(t, script(appendPlain, roll, appendPlain, reopen)(p))
	var killed *simfs.FS
	var left legacy
	p.beforeStep = func(step simfs.Step) {
		if step.Op == simfs.Sync && step.Path == stateFile {
			killed, left = p.disk.Clone(), p.legacy
		}
	}
	require.NoError(t, p.deleteBefore(p.now().written[1].first))
	require.NoError(t, newExplorer(p.profile, 0).explore(killed, left, maxCrashes, script()))
}
