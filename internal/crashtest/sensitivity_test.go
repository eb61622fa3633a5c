package crashtest

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// These tests are of the tests: they can fail, and a failure can be replayed.

func TestADiskThatSkipsACallIsCaught(t *testing.T) {
	appending := &profile{actions: []action{appendPlain}}
	for _, c := range []struct {
		skipped simfs.Op
		want    string
	}{
		{simfs.Sync, "the batches from here on are missing"},
		{simfs.SyncDir, "the segment is missing"},
		{simfs.Truncate, "bytes, and its batches"},
	} {
		t.Run(c.skipped.String(), func(t *testing.T) {
			// The log is made on a sound disk, so that only its appends are at stake.
			err := newExplorer(appending, 0).explore(simfs.New(0), newLegacy(), maxCrashes, func(p *process) error {
				if err := p.open(); err != nil {
					return err
				}
				p.disk.Ignore(c.skipped)
				return appendPlain(p)
			})
			require.ErrorContains(t, err, c.want)
		})
	}
}

func skipSyncs(pattern string) hostAction {
	return func(h *host) error {
		h.disk.IgnoreFor(pattern, simfs.Sync)
		return nil
	}
}

func TestAVolumeThatSkipsASyncIsCaught(t *testing.T) {
	const journal, segments, lost = "strake-journal.?", "*.log", "acknowledged records are lost|are missing"
	for _, c := range []struct {
		name   string
		before []hostAction
		last   hostAction
		want   string
	}{
		{"the journal's, for an append", []hostAction{skipSyncs(journal)}, onLog(0, appendPlain), lost},
		{"the journal's, for a commit", []hostAction{beginBoth, skipSyncs(journal)}, commitEverything, "aborts a transaction that was committed"},
		{"the segments', before a checkpoint", []hostAction{onLog(0, appendPlain), skipSyncs(segments)}, runTimers, lost},
		{"the segments', before a commit", []hostAction{beginBoth, skipSyncs(segments)}, commitEverything, lost},
	} {
		t.Run(c.name, func(t *testing.T) {
			// Only the end is crashed, where it is plain what has been promised.
			_, err := crashVolumeDuring(pair, math.MaxInt, c.before, c.last)
			requireVerdict(t, err, c.want)
		})
	}
	t.Run("until a checkpoint, the journal's is enough", func(t *testing.T) {
		_, err := crashVolumeDuring(pair, 1, []hostAction{skipSyncs(segments)}, onLog(0, appendPlain))
		require.NoError(t, err)
	})
}

// requireVerdict leaves out the story, which may have any words.
func requireVerdict(t *testing.T, err error, want string) {
	t.Helper()
	require.Error(t, err)
	verdict, _, _ := strings.Cut(err.Error(), "\nafter:")
	require.Regexp(t, want, verdict)
}

const misplaced = `cursor "\w+" is at -?\d+, and not in`

func TestACursorThatIsNotSyncedIsCaught(t *testing.T) {
	unsynced := &profile{options: log.Options{Sync: log.SyncNever, Retention: acknowledged}}
	for _, c := range []struct {
		name    string
		profile *profile
		last    []action
	}{
		{"creating", unsynced, []action{withCursor("audit")}},
		{"acknowledging", &profile{}, []action{withCursor("billing", ackAll)}},
		{"moving", unsynced, []action{withCursor("billing", rewind)}},
		{"deleting", unsynced, []action{withCursor("billing", deleteCursor)}},
		{"Sync", unsynced, []action{withCursor("billing", ackAll), syncLog}},
		{"the interval", unsynced, []action{syncLog, withCursor("billing", ackOnTimer)}},
		{"retention", unsynced, []action{catchUpAndClean}},
		{"beside the writer", unsynced, []action{syncLog, withCursorBeside("billing", ackAll)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			skip := func(p *process) error {
				p.disk.IgnoreFor("strake-cursor*", simfs.Sync)
				return nil
			}
			e := newExplorer(c.profile, 0)
			e.stepsPerCrash = math.MaxInt
			before := []action{appendPlain, withCursor("billing", ackAll), reopen, appendPlain, skip}
			requireVerdict(t, e.explore(simfs.New(0), newLegacy(), maxCrashes, script(append(before, c.last...)...)), misplaced)
		})
	}
}

func TestAnAcknowledgementThatAVolumeDoesNotSyncIsCaught(t *testing.T) {
	plan, prepare, ack := &queuePlans[0], onLog(0, withCursor("billing"), appendPlain), onLog(0, withCursor("billing", ackAll))
	_, err := crashVolumeDuring(plan, math.MaxInt, []hostAction{prepare, skipSyncs("strake-journal.?")}, ack)
	requireVerdict(t, err, misplaced)
	_, err = crashVolumeDuring(plan, math.MaxInt, []hostAction{prepare, skipSyncs(layout.CursorsFile), ack}, runTimers)
	requireVerdict(t, err, misplaced)
	_, err = crashVolumeDuring(plan, 1, []hostAction{prepare, skipSyncs(layout.CursorsFile)}, ack)
	require.NoError(t, err, "until a checkpoint, the journal's sync is enough")
}

func TestFilesThatRecoveryLeavesAheadOfTheLogAreCaught(t *testing.T) {
	for _, c := range []struct {
		name  string
		stays func(name string) bool
		want  string
	}{{"cursors", isCursors, misplaced}, {"keys", isKeys, "Lookup of k. finds"}} {
		t.Run(c.name, func(t *testing.T) {
			o := outsetAfter(t, unsyncedQueue, ending{}, 0, leaveCursorsAhead...)
			files := o.disk.Files()
			undoRecovery := func(p *process) (err error) {
				root := vfs.At(p.disk.Root())
				for name := range p.disk.Files() {
					if c.stays(name) {
						err = errors.Join(err, root.Remove(name))
					}
				}
				for name, data := range files {
					if c.stays(name) {
						err = errors.Join(err, root.WriteFile(name, data))
					}
				}
				return err
			}
			end := o.promises[0].end
			refill := func(p *process) (err error) {
				for err == nil && p.now().end < end {
					err = appendOf(8)(p)
				}
				return err
			}
			o.promises = o.promises.afterPowerLoss()
			work := script(refill, (*process).close, undoRecovery)
			e := newExplorer(o.profile, 0)
			e.stepsPerCrash = math.MaxInt
			requireVerdict(t, e.explore(o.disk.Crash(simfs.LoseAll), o.legacy, maxCrashes, work), c.want)
		})
	}
}

func TestOneSeedReplaysOneRun(t *testing.T) {
	for i := range profiles {
		// Labels and claims hold random numbers, so their lengths vary, and so do the
		// names of the store's temporary files.
		steps := func(seed uint64) string {
			trace := slices.DeleteFunc(freshOutset(&profiles[i], seed).undisturbedSteps(t), func(step simfs.Step) bool {
				return step.Op == simfs.Write && (strings.Contains(step.Path, "strake-log") || strings.Contains(step.Path, ".claim"))
			})
			return regexp.MustCompile(`\.[0-9a-f]{8}\.tmp`).ReplaceAllString(trace.String(), ".tmp")
		}
		first := steps(7)
		assert.Equal(t, first, steps(7), profiles[i].name)
		assert.NotEqual(t, first, steps(8), profiles[i].name)
	}
}
