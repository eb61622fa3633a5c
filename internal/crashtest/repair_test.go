package crashtest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func TestRepairSetsAsideATransactionWhoseMarkerIsLost(t *testing.T) {
	s := newSpecimen(t, &profile{actions: []action{
		transact(2, transactional), appendPlain, roll, transact(2, abortMarker),
		appendPlain, transact(2, transactional), transact(2, commitMarker),
	}})
	aborted, marker := s.written[0], s.written[2]
	disk := s.blemished(t, s.flipIn(marker.first, inRecords))

	planned, err := repair(disk, log.Options{ReadOnly: true})
	require.NoError(t, err)
	require.Zero(t, disk.Steps())
	repaired, err := repair(disk, log.Options{})
	require.NoError(t, err)
	for _, losses := range [][]log.Loss{planned.Losses, repaired.Losses} {
		require.Len(t, losses, 2)
		assert.Equal(t, [2]int64{aborted.first, 2}, [2]int64{losses[0].Damage.Offset, losses[0].ProducerID})
		assert.Equal(t, [2]int64{marker.first, -1}, [2]int64{losses[1].Damage.Offset, losses[1].ProducerID})
	}
	saved := disk.Files()[strings.TrimPrefix(repaired.Losses[0].SavedTo, disk.Root()+"/")]
	assert.Equal(t, []byte(aborted.stored()), saved)

	committed, err := read(mustOpen(t, disk, log.Options{}), log.Earliest, log.ReadCommitted)
	require.NoError(t, err)
	assert.Equal(t, s.written.committed(0, s.end), committed)
}

func TestRepairTakesNoBatchInsideAValueForOneOfTheLog(t *testing.T) {
	// The forgeries have the offsets that would follow the damage.
	forge := func(offsets ...int64) (forged []byte) {
		for _, offset := range offsets {
			b := batch{header{first: offset, last: offset, producer: record.NoProducer}, []entry{{offset, "", "forged"}}}
			forged = append(forged, b.stored()...)
		}
		return forged
	}
	for _, inner := range [][]int64{{1}, {2}, {3}, {1, 2}, {2, 3}, {2, 3, 4}} {
		for _, end := range []int64{2, 3, 6} {
			disk := mounted(t, simfs.New(0))
			l := mustOpen(t, disk, log.Options{})
			appendUpTo(t, l, 1)
			_, err := l.Append(record.Record{Value: forge(inner...)})
			require.NoError(t, err)
			appendUpTo(t, l, end)
			require.NoError(t, l.Close())
			s := specimenOf(disk, simfs.LoseAll)
			name, position := s.place(1)
			wiped := blemish{name: name, contents: slices.Clone(s.files[name])}
			clear(wiped.contents[position:][:record.HeaderSize])

			const inOffset, inLength, inMagic, inCRC = 7, 10, 16, 18
			for i, b := range []blemish{s.flipIn(1, inOffset), s.flipIn(1, inLength), s.flipIn(1, inMagic), s.flipIn(1, inCRC), wiped} {
				t.Run(fmt.Sprint(inner, end, i), func(t *testing.T) {
					disk := s.blemished(t, b)
					_, err := repair(disk, log.Options{})
					require.NoError(t, err)
					l := mustOpen(t, disk, log.Options{})
					assert.Equal(t, []int64{0, 2, 3, 4, 5}[:end-1], offsetsIn(t, l))
					assert.Equal(t, end, l.Offsets().LogEnd)
				})
			}
		}
	}
}

func TestALostStateFileIsCorruptionThatRepairMends(t *testing.T) {
	for i := range recipes {
		s := newSpecimen(t, &recipes[i])
		lost := s.remove(stateFile)
		disk := s.blemished(t, lost)
		for _, readOnly := range []bool{true, false} {
			_, err := open(disk, log.Options{ReadOnly: readOnly})
			require.ErrorIs(t, err, log.ErrCorrupt)
		}
		planned, err := repair(disk, log.Options{ReadOnly: true})
		require.NoError(t, err)
		assert.Empty(t, planned.Losses)
		assert.Len(t, planned.Warnings, 1)
		require.NoError(t, s.checkRepair(disk, lost), recipes[i].name)
	}
}

func TestRepairMendsASnapshotBesideALostStateFile(t *testing.T) {
	s := newSpecimen(t, recipe("transactional"))
	for _, name := range s.names() {
		if strings.HasSuffix(name, ".snapshot") {
			flip := s.flip(name, 5, 0)
			require.NoError(t, s.checkRepair(s.blemished(t, flip, s.remove(stateFile)), flip))
		}
	}
}

func TestWithoutItsOwnerFileADirectoryKeepsItsRecords(t *testing.T) {
	for i := range recipes {
		s := newSpecimen(t, &recipes[i])
		l := mustOpen(t, s.blemished(t, s.remove(ownerFile)), log.Options{})
		committed, err := read(l, s.start.lowest, log.ReadCommitted)
		require.NoError(t, err)
		assert.Equal(t, s.written.committed(s.start.lowest, s.end), committed, recipes[i].name)
	}
}

// repairCases lists a damaged batch in every place, and each file's loss.
func (s *specimen) repairCases() (cases []blemish) {
	for _, name := range s.names() {
		if isSegment(name) || name == stateFile {
			cases = append(cases, s.remove(name))
		}
		for _, position := range slices.Sorted(maps.Keys(storedBatches(name, s.files[name]))) {
			cases = append(cases, s.flip(name, position+record.HeaderSize-1, 0))
		}
	}
	return cases
}

func TestARepairCanBeRepeatedAfterACrashAtAnyStep(t *testing.T) {
	for i := range recipes {
		t.Run(recipes[i].name, func(t *testing.T) {
			t.Parallel()
			s, random, states := newSpecimen(t, &recipes[i]), rand.New(rand.NewPCG(uint64(i), 0)), 0
			for _, b := range s.repairCases() {
				disk := s.blemished(t, b)
				// The second repair is silent about what the first has already set aside.
				planned, err := repair(disk, log.Options{ReadOnly: true})
				require.NoError(t, err)
				var failure error
				disk.BeforeStep(func(step simfs.Step) {
					if failure != nil || random.IntN(share(60, 1)) != 0 {
						return
					}
					for _, image := range []*simfs.FS{disk.Clone(), disk.Crash(simfs.LoseAll), disk.Crash(random.Uint64())} {
						states++
						if err := s.checkRepeatedRepair(image, planned, b); err != nil {
							failure = fmt.Errorf("%s, and a crash before step %v: %w\n%v", b.what, step, err, disk.Trace())
						}
					}
				})
				_, err = repair(disk, log.Options{})
				require.NoError(t, err)
				assert.NoError(t, failure)
			}
			t.Logf("%d crash states", states)
		})
	}
}

func (s *specimen) checkRepeatedRepair(image *simfs.FS, planned log.Repaired, b blemish) error {
	defer image.Mount()()
	if _, err := repair(image, log.Options{}); err != nil {
		return err
	}
	return s.checkRepaired(image, planned, b)
}

func TestARepairCanBeRepeatedAfterAFailureAtAnyStep(t *testing.T) {
	s, random := newSpecimen(t, recipe("transactional")), rand.New(rand.NewPCG(0, 0))
	for _, b := range s.repairCases() {
		disk := s.blemished(t, b)
		repaired, err := repair(disk, log.Options{})
		require.NoError(t, err)
		for _, step := range disk.Trace() {
			if random.IntN(share(40, 1)) != 0 {
				continue
			}
			m := mishaps[random.IntN(len(mishaps))]
			disk, unmount := s.with(t, b)
			m.strikeAt(disk, step.Number)
			_, _ = repair(disk, log.Options{}) // it can do without some steps
			unmount()
			require.Empty(t, disk.Leaks())
			disk.SetCapacity(simfs.Unlimited)
			for _, image := range []*simfs.FS{disk.Clone(), disk.Crash(random.Uint64())} {
				require.NoError(t, s.checkRepeatedRepair(image, repaired, b), "%s, and %s at step %v", b.what, m.name, step)
			}
		}
	}
}
