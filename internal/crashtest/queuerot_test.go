package crashtest

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// queueRecipe leaves several files of the key index, a transaction that spans them, a cursor
// that has been moved back, one that has been deleted, and one with a file of its own.
var queueRecipe = profile{"queue", log.Options{KeyIndex: true, Retention: acknowledged}, []action{
	appendPlain, appendPlain, transact(2, transactional), appendPlain, lookUp, roll,
	withCursor("billing", ackAll, func(c *consumer) error { return c.moveTo(1) }), withCursor("audit", ackAll),
	appendPlain, transact(2, commitMarker), transact(3, transactional), appendPlain, transact(3, abortMarker), roll, appendPlain,
	withCursorBeside("mail", ackSome, ackAll), withCursor("gone", ackAll, deleteCursor),
}}

// newQueueSpecimen has all that the kernel writes in its own time, as the files of the key index.
func newQueueSpecimen(t *testing.T) *specimen {
	p := newProcess(&queueRecipe, mounted(t, simfs.New(1)), newLegacy(), 1)
	defer p.stop()
	require.NoError(t, p.explain(script(append(slices.Clip(queueRecipe.actions), (*process).close)...)(p)))
	s := specimenOf(p.disk, simfs.KeepAll)
	s.promise = p.now()
	return s
}

func isKeys(name string) bool { return layout.IsKeysFile(path.Base(name)) }

func hasCursors(name string) bool { return isCursors(name) || layout.IsCursorFile(path.Base(name)) }

func TestRotInAFileOfKeysOrOneSlotOfACursorChangesNoAnswer(t *testing.T) {
	s, random := newQueueSpecimen(t), rand.New(rand.NewPCG(0, 0))
	require.Greater(t, len(slices.DeleteFunc(s.names(), func(name string) bool { return !isKeys(name) })), 1)
	flips, others := s.blemishes(random)
	flips = slices.DeleteFunc(flips, func(b blemish) bool { return !isKeys(b.name) && !hasCursors(b.name) || random.IntN(share(25, 1)) != 0 })
	others = slices.DeleteFunc(others, func(b blemish) bool { return !isKeys(b.name) })
	reported := map[bool]int{}
	for _, b := range slices.Concat(flips, others) {
		noticed, err := s.checkHarmless(t, b)
		assert.NoError(t, err, b.what)
		if noticed {
			reported[isKeys(b.name)]++
		}
	}
	require.Len(t, reported, 2)
	t.Logf("%d flips, and %d cuts and removals; Verify has reported %d in keys and %d in cursors", len(flips), len(others), reported[true], reported[false])
}

// checkHarmless also returns whether Verify notices the blemish, which it need not in padding.
func (s *specimen) checkHarmless(t *testing.T, b blemish) (noticed bool, err error) {
	disk, unmount := s.with(t, b)
	defer unmount()
	found, err := verify(disk)
	if err != nil || len(found.Damage) > 0 {
		return false, fmt.Errorf("Verify finds %v, with error %v", found.Damage, err) //nolint:errorlint // it may be nil
	}
	if err := s.checkQueue(disk.Clone()); err != nil {
		return false, err
	}
	if repaired, err := repair(disk, log.Options{}); err != nil || len(repaired.Losses) > 0 {
		return false, fmt.Errorf("Repair loses %v, with error %v", repaired.Losses, err) //nolint:errorlint // it may be nil
	}
	return len(found.Rebuildable) > 0, errors.Join(checkWhole(disk), s.checkQueue(disk.Clone()))
}

// checkQueue requires a reader and then a writer to keep the specimen's promise.
func (s *specimen) checkQueue(disk *simfs.FS) error {
	defer disk.Mount()()
	for _, readOnly := range []bool{true, false} {
		l, err := open(disk, log.Options{ReadOnly: readOnly, KeyIndex: true})
		if err != nil {
			return err
		}
		_, _, err = check(l, promises{s.promise})
		if err := errors.Join(err, s.checkKeys(l), l.Close()); err != nil {
			return fmt.Errorf("read-only is %t: %w", readOnly, err)
		}
	}
	return checkLeaks(disk)
}

func TestACursorWithRotInBothSlotsIsReportedAndRepairGivesItUp(t *testing.T) {
	const secondSlot, inPosition = 4096, 27
	s := newQueueSpecimen(t)
	own := s.names()[slices.IndexFunc(s.names(), func(name string) bool { return hasCursors(name) && !isCursors(name) })]
	for name, file := range map[string]string{"billing": cursorsFile, "mail": own} {
		t.Run(name, func(t *testing.T) {
			b := s.flip(file, inPosition, 0)
			b.contents[secondSlot+inPosition] ^= 1
			disk := s.blemished(t, b)
			found, err := verify(disk)
			require.NoError(t, err)
			require.Len(t, found.Damage, 1)
			require.Equal(t, disk.Path(file), found.Damage[0].Path)

			l := mustOpen(t, disk, queueRecipe.options)
			_, err = l.Cursor(name)
			require.ErrorIs(t, err, log.ErrCorrupt)
			audit, err := l.Cursor("audit")
			require.NoError(t, err)
			require.Equal(t, s.cursors["audit"].seen, audit.Position())
			for _, other := range slices.DeleteFunc(slices.Clone(cursorNames), func(other string) bool { return other == name }) {
				c, err := l.Cursor(other)
				require.NoError(t, err)
				require.NoError(t, c.MoveTo(log.Latest))
			}
			_, err = l.Clean(t.Context())
			require.NoError(t, err)
			require.Zero(t, l.Offsets().LogStart, "retention has passed the cursor that is lost")
			require.NoError(t, l.Close())

			repaired, err := repair(disk, log.Options{})
			require.NoError(t, err)
			require.Empty(t, repaired.Losses)
			require.Len(t, repaired.Warnings, 1)
			require.NoError(t, checkWhole(disk))
			l = mustOpen(t, disk, queueRecipe.options)
			_, err = l.Cursor(name)
			require.NoError(t, err)
			o, err := observe(l)
			require.NoError(t, err)
			want := map[string]int64{"billing": s.end, "audit": s.end, "mail": s.end}
			want[name] = 0
			require.Equal(t, want, o.cursors)
		})
	}
}

func TestRemoveTakesTheConsumersCursorsForGoodBeforeTheWriters(t *testing.T) {
	disk, looked := newQueueSpecimen(t).blemished(t), false
	disk.BeforeStep(func(step simfs.Step) {
		if step.Op == simfs.Remove && step.Path == cursorsFile {
			looked = true
			for name := range disk.Crash(simfs.LoseAll).Files() {
				assert.False(t, layout.IsCursorFile(path.Base(name)), name)
			}
		}
	})
	require.NoError(t, remove(disk))
	require.True(t, looked)
}

func TestAnInterruptedRemoveLeavesNoCursorOrKeyToTheNextLog(t *testing.T) {
	s := newQueueSpecimen(t)
	left := s.legacy(false, append(s.emptied(), s.promise)...)
	states, trials := s.interrupt(t, remove, func(image *simfs.FS, returned bool) error {
		if returned {
			return checkGone(image)
		}
		e := newExplorer(&queueRecipe, 0)
		e.followEvery, e.stepsPerCrash = 0, math.MaxInt
		return e.explore(image.Clone(), left, 1, script(appendPlain, appendPlain, lookUp, withCursor("mail"), withCursor("billing")))
	})
	t.Logf("%d crash states, %d failed steps", states, trials)
}
