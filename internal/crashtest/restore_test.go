package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// tieredRecipes leave segments that are only in the store, one that is in both
// places, and a transaction whose marker has not been copied.
var tieredRecipes = []profile{
	{"tiered", log.Options{Tier: tier, TopicID: [16]byte{7}}, []action{
		appendIdempotent, transact(2, transactional), appendPlain, roll,
		becomeLeader, transact(2, abortMarker), appendIdempotent, becomeLeader, transact(3, transactional), roll,
		transact(3, commitMarker), appendIdempotent, appendLocal, roll, endLocal, clean,
	}},
	{"tiered-replica", log.Options{Tier: tier, Mode: log.Replicated}, []action{
		appendPlain, roll, appendIdempotent, becomeLeader, appendPlain, appendIdempotent, roll,
		becomeLeader, transact(2, transactional), roll, transact(2, abortMarker), commitAll, trimInsideSecondSegment, clean,
	}},
}

func commitAll(p *process) error {
	after := p.now()
	after.highWatermark.highest = after.end
	return p.attempt(promises{after}, func() error { return p.log.SetHighWatermark(after.end) }, after)
}

func isInStore(name string) bool { return strings.HasPrefix(name, "store/") }

func restore(disk *simfs.FS) (*log.Log, error) {
	return log.Restore(context.Background(), disk.Path(logDir), on(disk, log.Options{Tier: tier}))
}

func restoreAndClose(disk *simfs.FS) error {
	l, err := restore(disk)
	if err != nil {
		return err
	}
	return l.Close()
}

// lost returns the specimen with only its store left, and with the promise and
// the answers of the log that Restore makes of that.
func (s *specimen) lost(t *testing.T) *specimen {
	l := mustOpen(t, s.blemished(t), log.Options{ReadOnly: true})
	last, err := l.ListOffset(t.Context(), log.LatestTiered, log.ReadReplica)
	require.NoError(t, err)
	require.Greater(t, last.Offset, s.start.lowest)

	var removals []blemish
	for _, name := range slices.DeleteFunc(s.names(), isInStore) {
		removals = append(removals, s.remove(name))
	}
	disk := s.blemished(t, removals...)
	require.NoError(t, disk.Remove(disk.Path(logDir)))
	lost := specimenOf(disk, simfs.KeepAll)
	lost.promise, lost.leaderEpoch = emptyAt(last.Offset+1, s.replicated), s.leaderEpoch
	lost.written, lost.start = s.written.below(lost.end), s.start

	restored, err := restore(lost.blemished(t))
	require.NoError(t, err)
	_, _, err = check(restored, promises{lost.promise})
	require.NoError(t, err)
	require.Empty(t, restored.Recovery().Warnings)
	lost.answers = lost.ask(restored)
	require.NoError(t, restored.Close())
	return lost
}

// legacy has the log keep one of some promises. No later value repeats one of the specimen's.
func (s *specimen) legacy(created bool, ps ...promise) legacy {
	return legacy{promises: ps, created: created, leaderEpoch: s.leaderEpoch, values: 1000}
}

// interrupt checks what a crash before each step of a call leaves, and what a
// mishap at each step does. It returns how many there were of each.
func (s *specimen) interrupt(t *testing.T, call func(*simfs.FS) error, check func(image *simfs.FS, returned bool) error) (states, trials int) {
	return s.interruptSome(t, share(8, 1), share(45, 1), call, check)
}

// interruptSome is interrupt for one in so many of the crashes, and of the mishaps.
func (s *specimen) interruptSome(t *testing.T, crashes, failures int, call func(*simfs.FS) error, check func(*simfs.FS, bool) error) (states, trials int) {
	random := rand.New(rand.NewPCG(0, 0))
	crash := func(disk *simfs.FS, returned bool, when string) (images int) {
		for _, image := range []*simfs.FS{disk.Clone(), disk.Crash(simfs.LoseAll), disk.Crash(random.Uint64()), disk.Crash(random.Uint64())} {
			unmount := image.Mount()
			assert.NoError(t, check(image, returned), "%s, after:\n%v", when, disk.Trace())
			unmount()
			images++
		}
		return images
	}
	disk := s.blemished(t)
	disk.BeforeStep(func(step simfs.Step) {
		if !t.Failed() && random.IntN(crashes) == 0 {
			states += crash(disk, false, "a crash before step "+step.String())
		}
	})
	require.NoError(t, call(disk))
	states += crash(disk, true, "a crash at the end")

	for _, step := range disk.Trace() {
		for _, m := range mishaps {
			if t.Failed() || m.ops != 0 && step.Op&m.ops == 0 || random.IntN(failures) != 0 {
				continue
			}
			trials++
			disk, unmount := s.with(t)
			m.strikeAt(disk, step.Number)
			err := call(disk)
			unmount()
			require.Empty(t, disk.Leaks(), "%s at step %v", m.name, step)
			disk.SetCapacity(simfs.Unlimited)
			crash(disk, err == nil, fmt.Sprintf("%s at step %v", m.name, step))
		}
	}
	return states, trials
}

func isNoLog(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, log.ErrNotLog) }

func TestAnInterruptedRestoreLeavesTheWholeLogOrCanBeRepeated(t *testing.T) {
	for i := range tieredRecipes {
		t.Run(tieredRecipes[i].name, func(t *testing.T) {
			t.Parallel()
			s := newSpecimen(t, &tieredRecipes[i]).lost(t)
			states, trials := s.interrupt(t, restoreAndClose, func(image *simfs.FS, returned bool) error {
				l, err := open(image, log.Options{ReadOnly: true})
				if err == nil {
					err = l.Close()
				} else if isNoLog(err) && !returned {
					err = restoreAndClose(image)
				}
				if err != nil {
					return err
				}
				return inspect(&profile{}, image.Clone(), s.legacy(true, s.promise))
			})
			t.Logf("%d crash states, %d failed steps", states, trials)
		})
	}
}

func TestAFailedReadNeverMakesARestoreWrong(t *testing.T) {
	for i := range tieredRecipes {
		s := newSpecimen(t, &tieredRecipes[i]).lost(t)
		undisturbed := s.blemished(t)
		require.NoError(t, restoreAndClose(undisturbed))
		for at := 1; at <= undisturbed.Reads(); at += share(3, 1) {
			disk := s.blemished(t)
			disk.InjectRead(simfs.Fault{At: at, Onward: true})
			_ = restoreAndClose(disk) // what it leaves is what counts
			require.Empty(t, disk.Leaks())
			disk.Heal()
			if err := restoreAndClose(disk); !errors.Is(err, fs.ErrExist) {
				require.NoError(t, err)
			}
			require.NoError(t, inspect(&profile{}, disk.Clone(), s.legacy(true, s.promise)), "read %d", at)
		}
	}
}

func TestRestoreTakesNothingFromFilesThatAnotherLogLeft(t *testing.T) {
	other, s := newSpecimen(t, &tieredRecipes[0]), newSpecimen(t, &tieredRecipes[1]).lost(t)
	disk := s.blemished(t)
	require.NoError(t, disk.Mkdir(disk.Path(logDir)))
	var leftovers []blemish
	for _, name := range slices.DeleteFunc(other.names(), isInStore) {
		if !isSegment(name) && name != ownerFile {
			leftovers = append(leftovers, blemish{name: name, contents: other.files[name]})
		}
	}
	disk = specimenOf(disk, simfs.KeepAll).blemished(t, leftovers...)
	l, err := restore(disk)
	require.NoError(t, err)
	metadata, err := l.Metadata(t.Context(), log.MetadataFilter{})
	require.NoError(t, errors.Join(err, l.Close()))
	assert.Zero(t, metadata.TopicID)
	require.NoError(t, inspect(&profile{}, disk.Clone(), s.legacy(true, s.promise)))
}
