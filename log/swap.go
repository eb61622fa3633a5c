package log

import (
	"cmp"
	"errors"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// swap puts a compacted segment in the place of a group, by Kafka's steps, so
// that either program can finish it after a crash. Kafka goes on once every file
// is named .swap, and Strake once the facts say so.
//
// It takes the output over if it returns true.
func (k *keeper) swap(cut *truncation, group []*segment.Segment, output *segment.Writer, summary segment.Summary) (taken bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if now := k.view.current(); now.cut != cut || !now.holds(group[0]) {
		return false, errOvertaken
	}
	if err := k.finishLocked(); err != nil {
		return false, err
	}
	compacted := output.Segment()
	base := compacted.Base()
	err = inOrder(
		// Without it, the new summary cannot be taken for the old segment's.
		func() error { return k.files.Remove(layout.Name(base, layout.Index)) },
		k.syncNames,
		func() error { return k.summaries.Append(state.Entry{Summary: summary}) },
		func() error { return compacted.Rename(layout.Swap) },
		k.syncNames,
		func() error {
			return k.syncer.save(func(f *state.Facts) {
				f.SwapBase, f.SwapNext, f.GapsBelow = base, summary.Next, max(f.GapsBelow, summary.Next)
				f.BeginChange()
			})
		},
	)
	if err != nil {
		k.reseal(group[0])
		return true, errors.Join(err, k.discardOutputLocked(output))
	}
	k.view.edit(func(_ *marks, c *contents) {
		c.remove(group[1:]...)
		c.substitute(compacted)
	})
	retire(group...)
	k.swapping = output
	err = k.carryOut(
		func() error { return k.removeSegments(group[1:]) },
		func() error { return k.files.Remove(layout.SideFiles(base)...) },
		k.syncNames,
		func() error { return compacted.Rename("") },
		k.syncNames,
		func() error {
			k.closeSwapping()
			k.syncer.owe((*state.Facts).EndChange)
			return nil
		},
	)
	return true, cmp.Or(err, k.syncer.saveOwed())
}

func (k *keeper) closeSwapping() {
	if k.swapping != nil {
		_ = k.swapping.Close() // it has been synced
		k.swapping = nil
	}
}

// discardOutput closes the writer of a compacted segment, and removes its files.
func (k *keeper) discardOutput(output *segment.Writer) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.discardOutputLocked(output)
}

func (k *keeper) discardOutputLocked(output *segment.Writer) error {
	output.Segment().Retire()
	if err := output.Close(); k.writable() != nil {
		return err
	}
	// Kafka would take indexes named .swap for the old segment's if they outlasted
	// their batches, and would finish the swap once nothing is named .cleaned.
	base := output.Segment().Base()
	var steps []func() error
	for _, suffix := range [...]string{layout.Swap, layout.Cleaned} {
		for _, names := range [...][]string{layout.SideFiles(base), {layout.Name(base, layout.Log)}} {
			steps = append(steps, func() error {
				for _, name := range names {
					if err := k.files.Remove(name+suffix, name+suffix+vfs.TempSuffix); err != nil {
						return err
					}
				}
				return nil
			})
			if suffix == layout.Swap && strings.HasSuffix(output.Segment().Path(), layout.Swap) {
				steps = append(steps, k.syncNames)
			}
		}
	}
	return k.carryOut(steps...)
}

// compactedTo records that keys are unique below end.
func (k *keeper) compactedTo(cut *truncation, end, nextHorizon int64) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !cut.isLast() {
		return errOvertaken
	}
	if err := inOrder(k.finishLocked, k.pruneSummaries); err != nil {
		return err
	}
	return k.syncer.save(func(f *state.Facts) { f.CleanedEnd, f.NextHorizon = max(f.CleanedEnd, end), nextHorizon })
}
