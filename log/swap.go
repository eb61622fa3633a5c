package log

import (
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// swap puts a compacted segment in the place of a group, by Kafka's steps, so
// that either program can finish it after a crash. Kafka goes on once every file
// is named .swap, and Strake once the facts say so.
func (k *keeper) swap(cut *truncation, group []*segment.Segment, compacted *segment.Segment, summary segment.Summary) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if now := k.view.current(); now.cut != cut || !now.holds(group[0]) {
		return errOvertaken
	}
	base := compacted.Base()
	err := inOrder(
		k.writable,
		// Without it, the new summary cannot be taken for the old segment's.
		func() error { return k.files.Remove(layout.Name(base, layout.Index)) },
		k.syncNames,
		func() error { return k.summaries.Append(summary) },
	)
	if vfs.IsFull(err) {
		k.reseal(group[0])
		return err
	}
	if err != nil {
		return k.fail(err)
	}
	err = inOrder(func() error { return compacted.Rename(layout.Swap) }, k.files.Sync, func() error {
		return k.syncer.save(func(f *state.Facts) {
			f.SwapBase, f.SwapNext, f.GapsBelow = base, summary.Next, max(f.GapsBelow, summary.Next)
			f.BeginChange()
		})
	})
	if err != nil {
		return k.fail(err)
	}
	k.view.edit(func(_ *marks, c *contents) {
		c.remove(group[1:]...)
		c.substitute(compacted)
	})
	group[0].Retire()
	return k.fail(inOrder(
		func() error { return k.removeSegments(group[1:]) },
		func() error { return k.files.Remove(layout.SideFiles(base)...) },
		k.files.Sync,
		func() error { return compacted.Rename("") },
		k.files.Sync,
		func() error { return k.syncer.save((*state.Facts).EndChange) },
	))
}

// closeOutput closes the writer of a compacted segment, and removes its files
// unless a swap has begun with them.
func (k *keeper) closeOutput(output *segment.Writer) error {
	s := output.Segment()
	if !k.view.current().holds(s) && strings.HasSuffix(s.Path(), layout.Swap) {
		s.Retire() // the log has failed, and recovery decides
	}
	if !strings.HasSuffix(s.Path(), layout.Cleaned) {
		return output.Close()
	}
	s.Retire()
	if err := output.Close(); err != nil || k.writable() != nil {
		return err
	}
	var names []string
	for _, name := range slices.Concat(layout.SideFiles(s.Base()), []string{layout.Name(s.Base(), layout.Log)}) {
		names = append(names, name+layout.Cleaned, name+layout.Cleaned+vfs.TempSuffix)
	}
	// The next pass would trip over what is left.
	return k.fail(k.files.Remove(names...))
}

// compactedTo records that keys are unique below end.
func (k *keeper) compactedTo(cut *truncation, end, nextHorizon int64) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !cut.isLast() {
		return errOvertaken
	}
	if err := k.pruneSummaries(); err != nil {
		return err
	}
	return k.syncer.save(func(f *state.Facts) { f.CleanedEnd, f.NextHorizon = max(f.CleanedEnd, end), nextHorizon })
}
