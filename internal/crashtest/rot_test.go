package crashtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func isSegment(name string) bool { return strings.HasSuffix(name, ".log") }

// uncheckedBytes is how many bytes at the start of a batch no CRC covers.
const uncheckedBytes = record.PrefixSize

// blemishes lists a flip of each byte of each file, of each bit where a batch has
// no CRC, the removal of each file, and cuts to many sizes.
func (s *specimen) blemishes(random *rand.Rand) (flips, others []blemish) {
	for _, name := range s.names() {
		data := s.files[name]
		if name != ownerFile { // without which the directory is Kafka's
			others = append(others, s.remove(name))
		}
		for position := range data {
			flips = append(flips, s.flip(name, position, random.IntN(8)))
		}
		sizes := []int{0, 1, len(data) / 2, len(data) - 1, len(data) - 8, len(data) - 128}
		for position := range storedBatches(name, data) {
			sizes = append(sizes, position, position+1, position+record.HeaderSize)
		}
		slices.Sort(sizes)
		for _, size := range slices.Compact(sizes) {
			if size >= 0 && size < len(data) {
				others = append(others, s.shorten(name, size))
			}
			if storedBatches(name, data)[size] != nil {
				for bit := range uncheckedBytes * 8 {
					flips = append(flips, s.flip(name, size+bit/8, bit%8))
				}
			}
		}
	}
	return flips, others
}

func TestRotNeverGivesAWrongAnswerAndRepairKeepsTheRest(t *testing.T) {
	for i := range recipes {
		t.Run(recipes[i].name, func(t *testing.T) {
			t.Parallel()
			s, random := newSpecimen(t, &recipes[i]), rand.New(rand.NewPCG(uint64(i), 0))
			flips, others := s.blemishes(random)
			flips = slices.DeleteFunc(flips, func(b blemish) bool {
				if padding := b.name == stateFile && b.from%4096 >= simfs.SectorSize; padding && (i > 0 || !*long) {
					return true // it is the same in every log
				}
				return random.IntN(share(80, 1)) != 0
			})
			others = slices.DeleteFunc(others, func(b blemish) bool { return b.contents != nil && random.IntN(share(10, 1)) != 0 })
			for _, b := range slices.Concat(flips, others) {
				assert.NoError(t, s.checkRot(t, b))
			}
			t.Logf("%d flips, and %d cuts and removals", len(flips), len(others))
		})
	}
}

func (s *specimen) checkRot(t *testing.T, b blemish) error {
	disk, unmount := s.with(t, b)
	defer unmount()
	found, err := verify(disk)
	if err != nil {
		return fmt.Errorf("%s: Verify: %w", b.what, err)
	}
	if isSegment(b.name) && b.to > b.from && len(found.Damage) == 0 {
		return fmt.Errorf("%s: Verify finds no damage", b.what)
	}
	for _, readOnly := range []bool{true, false} {
		if err := s.checkOpening(disk.Clone(), b, readOnly); err != nil {
			return fmt.Errorf("%s: read-only is %t: %w", b.what, readOnly, err)
		}
	}
	if err := s.checkRepair(disk, b); err != nil {
		return fmt.Errorf("%s: repair: %w", b.what, err)
	}
	return nil
}

func (s *specimen) checkOpening(disk *simfs.FS, b blemish, readOnly bool) error {
	defer disk.Mount()()
	l, err := open(disk, log.Options{ReadOnly: readOnly})
	if err == nil {
		err = s.checkAnswers(l)
		disk.RunBackground()
		err = errors.Join(err, l.Close())
	} else if errors.Is(err, log.ErrCorrupt) && (!readOnly || !isSegment(b.name)) {
		err = nil
	}
	if isSegment(b.name) && !bytes.Equal(disk.Files()[b.name], b.contents) {
		return errors.New("the damaged file has changed")
	}
	return errors.Join(err, checkLeaks(disk))
}

func repair(disk *simfs.FS, options log.Options) (log.Repaired, error) {
	return log.Repair(context.Background(), disk.Path(logDir), on(disk, options))
}

// isHit reports whether a blemish touches the batch that begins at an offset.
func (s *specimen) isHit(b blemish, offset int64) bool {
	for position, stored := range storedBatches(b.name, s.files[b.name]) {
		if stored.BaseOffset() == offset {
			return b.from < position+len(stored) && position < b.to
		}
	}
	return false
}

func (s *specimen) isInUncheckedField(b blemish) bool {
	for position := range storedBatches(b.name, s.files[b.name]) {
		if position <= b.from && b.to <= position+uncheckedBytes {
			return true
		}
	}
	return false
}

func (s *specimen) checkRepair(disk *simfs.FS, b blemish) error {
	repaired, err := repair(disk, log.Options{})
	if err != nil {
		return err
	}
	return s.checkRepaired(disk, repaired, b)
}

func checkWhole(disk *simfs.FS) error {
	found, err := verify(disk)
	if len(found.Damage)+len(found.Rebuildable)+len(found.Torn) > 0 {
		return fmt.Errorf("Verify still finds %v, %v and %v", found.Damage, found.Rebuildable, found.Torn)
	}
	return err
}

func (s *specimen) checkRepaired(disk *simfs.FS, repaired log.Repaired, b blemish) error {
	if err := checkWhole(disk); err != nil {
		return err
	}
	l, err := open(disk, log.Options{Mode: log.Standalone})
	if err != nil {
		return err
	}
	return errors.Join(s.checkSurvivors(l, repaired, b), l.Close(), checkLeaks(disk))
}

// checkSurvivors makes the two exceptions that docs/durability.md lists, both for
// a header field that no CRC covers and that has changed to a plausible value.
func (s *specimen) checkSurvivors(l *log.Log, repaired log.Repaired, b blemish) error {
	unplaced := s.isInUncheckedField(b) && slices.ContainsFunc(repaired.Warnings, func(warning error) bool {
		return strings.Contains(warning.Error(), "so all were kept")
	})
	batches, err := fetchAll(l, max(s.start.lowest, l.Offsets().LogStart), s.end)
	if err != nil {
		return err
	}
	for _, want := range s.written.from(s.start.lowest) {
		if len(batches) > 0 && batches[0].header == want.header && slices.Equal(batches[0].entries, want.entries) {
			batches = batches[1:]
			continue
		}
		if unplaced && s.isHit(b, want.first) && len(batches) > 0 && len(batches[0].entries) == len(want.entries) {
			batches = batches[1:]
			continue
		}
		i := slices.IndexFunc(repaired.Losses, func(loss log.Loss) bool {
			return loss.Damage.Offset <= want.first && want.last < loss.Damage.EndOffset
		})
		switch {
		case len(want.entries) == 0 && !want.isMarker(): // compaction may have taken it
		case i < 0:
			return fmt.Errorf("batch %+v is gone or changed, and not among the losses; warnings: %v", want.header, repaired.Warnings)
		case s.isInUncheckedField(b) && strings.Contains(repaired.Losses[i].Damage.Reason, "beyond the next batch"):
		case !s.isHit(b, want.first) && repaired.Losses[i].ProducerID == record.NoProducer:
			return fmt.Errorf("the intact batch %+v is gone: %w", want.header, repaired.Losses[i].Damage)
		}
	}
	if len(batches) > 0 && batches[0].first < s.end {
		return fmt.Errorf("batch %+v was never written", batches[0].header)
	}
	if info, err := l.Append(record.Record{Key: []byte("next")}); err != nil || info.FirstOffset < s.end {
		return errors.Join(err, fmt.Errorf("the next append gets offset %d", info.FirstOffset))
	}
	return s.checkNothingIsAdopted(l)
}

// checkNothingIsAdopted has each producer commit, which must not bring aborted
// records to light.
func (s *specimen) checkNothingIsAdopted(l *log.Log) error {
	for _, id := range producerIDs[1:] {
		if _, err := l.EndTransaction(record.Marker{ProducerID: id, Commit: true}, txn.SameEpoch); err != nil {
			return err
		}
	}
	entries, err := read(l, max(s.start.lowest, l.Offsets().LogStart), log.ReadCommitted)
	if offsets := l.Offsets(); err != nil || offsets.LastStable != offsets.LogEnd {
		return errors.Join(err, fmt.Errorf("a transaction is left hanging: %+v", offsets))
	}
	committed := s.written.committed(0, s.end)
	for _, e := range entries {
		if e.offset < s.end && !slices.Contains(committed, e) {
			return fmt.Errorf("record %v was never committed", e)
		}
	}
	return nil
}

func TestNoOffsetInAHeaderIsTakenOnTrust(t *testing.T) {
	const lowByteOfBase, lowByteOfCount = 7, 26
	s := newSpecimen(t, recipe("compacted"))
	for _, name := range s.names() {
		for position := range storedBatches(name, s.files[name]) {
			for bit := range 3 {
				assert.NoError(t, s.checkRot(t, s.flip(name, position+lowByteOfBase, bit)))
			}
			assert.NoError(t, s.checkRot(t, s.flip(name, position+lowByteOfCount, 6)))
		}
	}
}
