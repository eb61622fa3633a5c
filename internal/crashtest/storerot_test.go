package crashtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// rotEach checks a seeded share of the blemishes of the objects in the store.
func (s *specimen) rotEach(t *testing.T, check func(blemish) error) {
	flips, others := s.blemishes(rand.New(rand.NewPCG(0, 0)))
	// The label's length varies with the log's id, so its flips take the last draws.
	random := rand.New(rand.NewPCG(0, 1))
	others = slices.DeleteFunc(others, func(b blemish) bool {
		return !isInStore(b.name) || b.contents != nil && random.IntN(share(10, 1)) != 0
	})
	flips = slices.DeleteFunc(flips, func(b blemish) bool { return !isInStore(b.name) || random.IntN(share(60, 1)) != 0 })
	require.NotEmpty(t, flips)
	for _, b := range slices.Concat(flips, others) {
		if err := check(b); err != nil {
			t.Errorf("%s: %v", b.what, err)
		}
	}
	t.Logf("%d flips, and %d cuts and removals", len(flips), len(others))
}

// isInEpochField is of the field that a read from the store cannot check.
func (s *specimen) isInEpochField(b blemish) bool {
	const from, to = 12, 16
	for position := range storedBatches(b.name, s.files[b.name]) {
		if position+from <= b.from && b.to <= position+to {
			return true
		}
	}
	return false
}

func TestRotInTheStoreNeverGivesAWrongAnswer(t *testing.T) {
	for i := range tieredRecipes {
		t.Run(tieredRecipes[i].name, func(t *testing.T) {
			t.Parallel()
			s := newSpecimen(t, &tieredRecipes[i])
			s.rotEach(t, func(b blemish) error {
				disk, unmount := s.with(t, b)
				defer unmount()
				found, err := verify(disk)
				if isSegment(b.name) && err == nil && len(found.Damage)+len(found.Warnings) == 0 {
					return errors.New("Verify finds nothing")
				}
				if s.isInEpochField(b) {
					return nil
				}
				return errors.Join(s.checkOpening(disk.Clone(), b, true), s.checkOpening(disk.Clone(), b, false))
			})
		})
	}
}

// lastSummary returns the name of the object without which the newest copy does not count.
func (s *specimen) lastSummary() (last string) {
	for _, name := range s.names() {
		if isInStore(name) && strings.HasSuffix(name, layout.Summary) {
			last = name
		}
	}
	return last
}

// escapesRestore lists the exceptions in docs/durability.md.
func (s *specimen) escapesRestore(b blemish) bool {
	if b.contents == nil {
		return b.name == s.lastSummary()
	}
	return s.isInEpochField(b)
}

func TestRotInTheStoreNeverMakesARestoreWrong(t *testing.T) {
	for i := range tieredRecipes {
		t.Run(tieredRecipes[i].name, func(t *testing.T) {
			t.Parallel()
			s := newSpecimen(t, &tieredRecipes[i]).lost(t)
			s.rotEach(t, func(b blemish) error {
				disk, unmount := s.with(t, b)
				defer unmount()
				l, err := restore(disk)
				if err != nil {
					return checkLeaks(disk)
				}
				if !s.escapesRestore(b) {
					err = s.checkRestored(t, l)
				}
				return errors.Join(err, l.Close())
			})
		})
	}
}

func (s *specimen) checkRestored(t *testing.T, l *log.Log) error {
	metadata, err := l.Metadata(t.Context(), log.MetadataFilter{Count: log.KeepNone})
	if err == nil && (metadata.Mode == log.Replicated) != s.replicated {
		return fmt.Errorf("replicated is %t", metadata.Mode == log.Replicated)
	}
	if start := l.Offsets().LogStart; start > s.start.lowest {
		assert.ErrorContains(t, errors.Join(l.Recovery().Warnings...), fmt.Sprintf("lost the offsets from %d to %d", s.start.lowest, start-1))
		return nil
	}
	return s.checkAnswers(l)
}
