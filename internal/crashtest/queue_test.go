package crashtest

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// The logs here have cursors and a key index. Their histories spend fewer steps on all else.

var (
	producing = []action{
		appendPlain, appendPlain, appendPlain, appendIdempotent, appendTransactional, endTransaction, appendLocal, endLocal, endLocal,
		syncLog, roll, sealInBackground, reopen, truncate, deleteBefore,
	}
	consuming = []action{
		withCursor("", ackSome), withCursor("", ackSome, ackSome), withCursor("", ackAll), withCursor("", ackCommitted), withCursor("", ackOnTimer),
		withCursor("", move), withCursor("", ackSome, moveInPlace), withCursor("", deleteCursor),
		withCursorBeside("", ackAll), withCursorBeside("", ackSome, move), withCursorBeside("", deleteCursor),
	}
	indexing = []action{appendIf, appendIf, lookUp, lookUp, forAWhileUnindexed}
	freeing  = []action{catchUpAndClean, catchUpAndClean}

	acknowledged = log.Retention{Acknowledged: true}
)

// catchUpAndClean gives retention by acknowledgement something to do.
func catchUpAndClean(p *process) error {
	for _, name := range cursorNames {
		if p.now().cursors.of(name).seen == noCursor {
			continue
		}
		if err := withCursor(name, ackCommitted)(p); err != nil {
			return err
		}
	}
	return p.take(roll, clean)
}

var queues = []profile{
	{"queue", log.Options{Retention: acknowledged}, slices.Concat(producing, consuming, freeing, []action{reset})},
	{"unsynced-queue", log.Options{Sync: log.SyncNever, Retention: acknowledged, KeyIndex: true}, slices.Concat(producing, consuming, freeing, indexing)},
	{
		"indexed-replica", log.Options{Mode: log.Replicated, Sync: log.SyncNever, KeyIndex: true},
		slices.Concat(producing, consuming[:4], replicating, indexing, []action{reset}),
	},
	{"indexed-compacted", log.Options{Sync: log.SyncNever, Compaction: compaction, KeyIndex: true}, slices.Concat(producing, cleaning, indexing, consuming[:2])},
	{"indexed-tiered", log.Options{Sync: log.SyncNever, Tier: tier, KeyIndex: true}, slices.Concat(producing, cleaning, indexing, consuming[:2])},
}

var (
	jobsLog   = profile{"jobs-0", log.Options{Retention: acknowledged}, slices.Concat(producing, consuming, consuming[:4], freeing, []action{switchSync, reset})}
	statesLog = profile{"states-0", log.Options{KeyIndex: true}, slices.Concat(producing, consuming[:4], indexing, []action{switchSync})}

	queuePlans = []plan{
		{"queues", log.VolumeOptions{JournalBytes: tinyJournal}, []profile{jobsLog, statesLog}, hosting},
		{"parked-queues", log.VolumeOptions{JournalBytes: tinyJournal, MaxAwake: 1}, []profile{jobsLog, statesLog}, hosting},
	}
)

func TestACrashAtAnyStepKeepsCursorsAndKeys(t *testing.T) {
	t.Logf("%d crash states", eachRunOf(t, queues, 1+*moreSeeds, func(t *testing.T, profile *profile, seed uint64) int {
		e := newExplorer(profile, seed)
		e.stepsPerCrash = share(30, 1)
		require.NoError(t, e.explore(simfs.New(seed), newLegacy(), 0, func(p *process) error { return p.live(40) }))
		return e.states
	}))
}

func TestACrashOfAVolumeAtAnyStepKeepsCursorsAndKeys(t *testing.T) {
	t.Logf("%d crash states", eachPlanOf(t, queuePlans, 1+*moreSeeds, func(t *testing.T, plan *plan, seed uint64) int {
		e := newVolumeExplorer(plan, seed)
		e.stepsPerCrash = share(70, 1)
		require.NoError(t, e.explore(simfs.New(seed), newEstate(plan), 0, func(h *host) error { return h.live(50) }))
		return e.states
	}))
}

// leaveCursorsAhead leaves cursors and a file of the key index that a power loss can spare, above
// records that it can take.
var leaveCursorsAhead = []action{
	appendPlain, appendPlain, withCursor("billing", ackSome), syncLog, appendLocal, appendPlain, appendPlain, lookUp,
	withCursor("billing", ackAll), withCursor("audit", ackAll, moveInPlace), withCursorBeside("mail", ackAll),
}

var unsyncedQueue = &profile{options: log.Options{Sync: log.SyncNever, KeyIndex: true}, actions: slices.Concat(producing[:3], consuming[:1])}

// outsetAfter has a process take some actions on what another has left.
func outsetAfter(t *testing.T, profile *profile, end ending, actions int, before ...action) outset {
	p := newProcess(profile, mounted(t, simfs.New(0)), newLegacy(), 0)
	defer p.stop()
	require.NoError(t, p.explain(script(before...)(p)))
	o := outset{p.legacy, profile, end.of(p.disk), end.seed, actions}
	if end.powerLost {
		o.promises = o.promises.afterPowerLoss()
	}
	return o
}

func TestAFailureAtAnyStepKeepsCursorsAndKeys(t *testing.T) {
	t.Logf("%d failed steps", eachRunOf(t, queues, 1+*moreSeeds, func(t *testing.T, profile *profile, seed uint64) int {
		o := freshOutset(profile, seed)
		o.actions = 12
		return o.failEachStep(t)
	}))
}

func TestAFailureAtAnyStepOfRecoveryKeepsCursorsAndKeys(t *testing.T) {
	trials := 0
	for _, end := range []ending{{}, {true, simfs.LoseAll}, {true, 5}} {
		trials += outsetAfter(t, unsyncedQueue, end, 3, leaveCursorsAhead...).failEachStep(t)
	}
	t.Logf("%d failed steps", trials)
}

// leaveAcks leaves acknowledgements that only the journal has.
var leaveAcks = inOrder(
	onLog(0, appendPlain, appendPlain, withCursor("billing", ackSome), withCursor("audit", ackSome), appendPlain, withCursor("billing", ackAll)),
	onLog(1, appendIf, appendPlain, lookUp, withCursor("mail", ackAll)),
)

var ackAgain = onLog(0, appendPlain, withCursor("audit", ackAll))

func TestAFailureAtAnyStepOfAVolumeKeepsCursorsAndKeys(t *testing.T) {
	t.Logf("%d failed steps", eachPlanOf(t, queuePlans, 1+*moreSeeds, func(t *testing.T, plan *plan, seed uint64) int {
		stride := share(200, 1)
		trials := freshVolume(plan, seed, append(randomActions(2), leaveAcks, runTimers, ackAgain, (*host).closeVolume)...).failEachStep(t, stride)
		end := ending{powerLost: seed%3 != 1, seed: simfs.LoseAll}
		return trials + freshVolume(plan, seed, (*host).openAll, leaveAcks).ended(t, end, (*host).openAll).failEachStep(t, stride)
	}))
}

// Random histories seldom come to these.
func TestACrashInARareSceneKeepsCursorsAndKeys(t *testing.T) {
	states := 0
	crashIn := func(name string, o outset, crashes int, work func(*process) error) {
		t.Run(name, func(t *testing.T) {
			e := newExplorer(o.profile, 0)
			e.followEvery, e.stepsPerCrash = 0, share(8, 1)
			require.NoError(t, e.explore(o.disk, o.legacy, crashes, work))
			states += e.states
		})
	}
	for _, end := range []ending{{}, {true, simfs.LoseAll}, {true, 5}} {
		o := outsetAfter(t, unsyncedQueue, end, 0, leaveCursorsAhead...)
		crashIn("records take the offsets that cursors and keys had, "+end.String(), o, 1, script(appendPlain, appendPlain, appendPlain, appendPlain, syncLog))
	}
	cutLast := func(p *process) error { return p.truncateTo(p.now().end - 1) }
	crashIn("more truncations than the log remembers", outsetAfter(t, unsyncedQueue, ending{}, 0, leaveCursorsAhead...), 1,
		script(slices.Repeat([]action{appendPlain, cutLast}, 9)...))
	crashIn("a new cursor takes the place of a deleted one", outsetAfter(t, unsyncedQueue, ending{}, 0, leaveCursorsAhead[:3]...), 1,
		script(withCursorBeside("billing", ackAll), withCursor("billing", deleteCursor), withCursor("audit", ackAll), withCursorBeside("billing")))
	t.Logf("%d crash states", states)
}

// A change that a killed writer has not synced looks done to the next, which must not leave it so.
func TestAChangeOfACursorCanBeRepeatedAfterAKill(t *testing.T) {
	for name, change := range map[string]action{
		"create": withCursor("mail"), "ack": withCursor("billing", ackAll),
		"move": withCursor("billing", rewind), "delete": withCursor("billing", deleteCursor),
	} {
		t.Run(name, func(t *testing.T) {
			p := newProcess(&profile{}, mounted(t, simfs.New(0)), newLegacy(), 0)
			defer p.stop()
			require.NoError(t, script(appendPlain, appendPlain, withCursor("billing", ackAll), appendPlain, reopen)(p))
			var killed *simfs.FS
			var left legacy
			p.beforeStep = func(step simfs.Step) {
				if step.Op == simfs.Sync && step.Path == cursorsFile {
					killed, left = p.disk.Clone(), p.legacy
				}
			}
			require.NoError(t, change(p))
			e := newExplorer(p.profile, 0)
			e.stepsPerCrash = math.MaxInt
			require.NoError(t, e.explore(killed, left, maxCrashes, script()))
		})
	}
}

func TestACrashAtAnyStepOfAReplayKeepsCursors(t *testing.T) {
	plan := &queuePlans[0]
	e := newVolumeExplorer(plan, 0)
	e.followEvery, e.stepsPerCrash = 0, share(20, 1)
	for _, powerLost := range []bool{false, true} {
		o := freshVolume(plan, 0, (*host).openAll, leaveAcks).ended(t, ending{powerLost, simfs.LoseAll})
		require.NoError(t, e.explore(o.disk, o.estate, 1, inOrder((*host).openAll, leaveAcks, runTimers)))
	}
	t.Logf("%d crash states", e.states)
}
