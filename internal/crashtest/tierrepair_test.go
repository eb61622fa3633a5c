package crashtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// copiedSpecimen has all its segments on the local disk, and all but the last in
// the store too. Each marker lies a segment after its records.
func copiedSpecimen(t *testing.T) (s *specimen, lastSegment string) {
	s = newSpecimen(t, &profile{options: log.Options{Tier: log.Tier{URL: tier.URL}}, actions: []action{
		appendPlain, transact(3, transactional), roll,
		transact(2, transactional), transact(3, abortMarker), appendPlain, roll,
		transact(2, abortMarker), appendPlain, clean,
	}})
	return s, segmentName(s.written[5].first)
}

func (s *specimen) localCases() []blemish {
	return slices.DeleteFunc(s.repairCases(), func(b blemish) bool { return isInStore(b.name) || b.name == stateFile })
}

// copyOf returns the name in the store of a local segment.
func (s *specimen) copyOf(name string) string {
	prefix := "store/" + strings.TrimSuffix(name, ".log")
	return s.names()[slices.IndexFunc(s.names(), func(n string) bool { return strings.HasPrefix(n, prefix) && isSegment(n) })]
}

// checkRepairedInStore looks at a repaired log once its segments have left the local disk.
func (s *specimen) checkRepairedInStore(t *testing.T, disk *simfs.FS, repaired log.Repaired, b blemish) error {
	l, err := open(disk, log.Options{Tier: log.Tier{Local: log.Retention{Bytes: 1}}})
	if err != nil {
		return err
	}
	_, appendErr := l.Append(numbered(s.end)) // retention keeps the last segment that is not empty
	cleaned, err := l.Clean(t.Context())
	if err = errors.Join(appendErr, err, l.Close()); err != nil || cleaned.Evicted.Segments < 2 {
		return errors.Join(err, fmt.Errorf("the pass did %+v", cleaned))
	}
	return s.checkRepaired(disk, repaired, b)
}

func TestRepairTakesADamagedSegmentFromItsCopy(t *testing.T) {
	s, last := copiedSpecimen(t)
	cases := [][]blemish{{s.remove(segmentName(0)), s.remove(segmentName(s.written[2].first))}}
	for _, b := range s.localCases() {
		if b.name != last {
			cases = append(cases, []blemish{b})
		}
	}
	for _, blemishes := range cases {
		disk := s.blemished(t, blemishes...)
		for _, readOnly := range []bool{true, false} {
			require.Zero(t, disk.Steps())
			repaired, err := repair(disk, log.Options{ReadOnly: readOnly})
			require.NoError(t, err)
			assert.Empty(t, repaired.Losses, blemishes[0].what)
			assert.NotEmpty(t, repaired.Rebuilt, blemishes[0].what)
		}
		require.NoError(t, checkWhole(disk))
		require.NoError(t, s.checkAnswers(mustOpen(t, disk, log.Options{})))
	}
}

func TestRepairDiscardsNothingWhileTheStoreIsDown(t *testing.T) {
	s, _ := copiedSpecimen(t)
	flip := s.flip(segmentName(0), inRecords, 0)
	disk := s.blemished(t, flip)
	options := on(disk, log.Options{})
	options.Tier.Open = func(string) (log.Store, error) { return nil, errors.New("down") }
	_, err := log.Repair(t.Context(), disk.Path(logDir), options)
	require.ErrorIs(t, err, log.ErrStore)
	assert.Equal(t, flip.contents, disk.Files()[flip.name])
}

func TestWhatRepairSetsAsideDoesNotComeBackFromTheStore(t *testing.T) {
	s, last := copiedSpecimen(t)
	for _, b := range s.localCases() {
		blemishes := []blemish{b}
		if b.name != last {
			blemishes = append(blemishes, s.remove(s.copyOf(b.name)))
		}
		disk := s.blemished(t, blemishes...)
		repaired, err := repair(disk, log.Options{})
		require.NoError(t, err, b.what)
		require.NotEmpty(t, repaired.Losses, b.what)
		assert.NoError(t, s.checkRepairedInStore(t, disk, repaired, b), b.what)
	}
}

func TestTheRepairOfATieredLogCanBeRepeatedAfterACrashOrAFailure(t *testing.T) {
	s, _ := copiedSpecimen(t)
	inCopied, inMarker := s.flip(segmentName(s.written[2].first), inRecords, 0), s.flipIn(s.written[5].first, inRecords)
	damaged := specimenOf(s.blemished(t, inCopied, inMarker), simfs.KeepAll)
	planned, err := repair(damaged.blemished(t), log.Options{ReadOnly: true})
	require.NoError(t, err)
	require.Len(t, planned.Losses, 2)

	mend := func(disk *simfs.FS) error {
		_, err := repair(disk, log.Options{})
		return err
	}
	states, trials := damaged.interrupt(t, mend, func(image *simfs.FS, returned bool) error {
		if !returned {
			if err := mend(image); err != nil {
				return err
			}
		}
		return s.checkRepairedInStore(t, image, planned, inMarker)
	})
	t.Logf("%d crash states, %d failed steps", states, trials)
}
