package log

import (
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/segment"
)

// A catalog lists a log's copies in the store, so that opening it needs no
// request. An entry counts only if the facts say that its offsets are tiered.
type catalog struct {
	file   *state.Summaries
	byBase map[int64]*tier.Copy
	// rebuilt says that the entries came from the store, and are not in the file.
	rebuilt bool
}

// live returns the entries that count, by base.
func (c *catalog) live(f *state.Facts) (summaries []tier.Copy) {
	for _, base := range slices.Sorted(maps.Keys(c.byBase)) {
		if s := c.byBase[base]; base < f.TieredEnd && s.Next > f.LogStart {
			summaries = append(summaries, *s)
		}
	}
	return summaries
}

// complete reports whether the entries cover all that is said to be tiered.
func (c *catalog) complete(f *state.Facts) bool {
	covered := f.LogStart
	for _, s := range c.live(f) {
		if s.Base > covered {
			return false
		}
		covered = s.Next
	}
	return covered >= f.TieredEnd
}

func (c *catalog) set(summaries []tier.Copy) {
	c.byBase = make(map[int64]*tier.Copy, len(summaries))
	for i := range summaries {
		c.byBase[summaries[i].Base] = &summaries[i]
	}
}

// loadRemote starts the log with the segments that are only in the store.
func (l *loader) loadRemote() (err error) {
	if l.copies = (&catalog{file: state.NoSummaries(l.files, layout.RemoteFile)}); l.StoreURL == "" {
		return nil
	}
	if l.copies.file, l.copies.byBase, err = state.ReadSummaries(l.files, layout.RemoteFile); err != nil {
		return err
	}
	if !l.copies.complete(&l.Facts) {
		l.warnings = append(l.warnings, fileDamage(l.files.Join(layout.RemoteFile), 0, "it does not list every copy in the store"))
		folder, err := l.folder(l.StoreURL, l.StoreName)
		if err != nil {
			return err
		}
		summaries, err := folder.Copies(l.ctx, l.Claim.Number, l.TieredEnd)
		if err != nil {
			return err
		}
		l.copies.set(summaries)
		if l.copies.rebuilt = true; !l.copies.complete(&l.Facts) {
			return fmt.Errorf("%w: folder %s of %s lacks some of the offsets from %d to %d",
				ErrStore, l.StoreName, l.StoreURL, l.LogStart, l.TieredEnd-1)
		}
	}
	for _, s := range l.copies.live(&l.Facts) {
		if s.Base < l.LocalStart {
			l.segments = append(l.segments, l.openCopy(&l.Facts, l.copies.byBase[s.Base]))
		}
	}
	return nil
}

// remoteCopies returns the segments that are to stand for local ones.
func (k *keeper) remoteCopies(local []*segment.Segment) (copies []*segment.Segment, err error) {
	facts := k.facts.Facts()
	for _, s := range local {
		summary := k.copies.byBase[s.Base()]
		if summary == nil || s.Base() >= facts.TieredEnd {
			return nil, fmt.Errorf("%w: %s has no copy", ErrStore, s.Path())
		}
		copies = append(copies, k.openCopy(&facts, summary))
	}
	return copies, nil
}

// copyAt returns the summary of the copy with that base, or nil.
func (k *keeper) copyAt(base int64) *tier.Copy {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.copies.byBase[base]
}

// liveCopies returns the facts with the copies that count by them.
func (k *keeper) liveCopies() (state.Facts, []tier.Copy) {
	k.mu.Lock()
	defer k.mu.Unlock()
	facts := k.facts.Facts()
	return facts, k.copies.live(&facts)
}

// pruneCatalog durably forgets the entries that no longer count, lest they count
// again when their offsets are tiered anew.
func (k *keeper) pruneCatalog() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	facts, c := k.facts.Facts(), k.copies
	live := c.live(&facts)
	if err := k.writable(); err != nil || len(live) == c.file.Len() && len(live) == len(c.byBase) && !c.file.Damaged && !c.rebuilt {
		return err
	}
	c.rebuilt = true // until the file's name is durable
	if err := inOrder(func() error { return c.file.Replace(live) }, k.syncNames); err != nil {
		return err
	}
	c.set(live)
	c.rebuilt = false
	return nil
}

// addCopy makes a copy count, unless the log has been truncated since cut.
func (k *keeper) addCopy(cut *truncation, summary *tier.Copy) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !cut.isLast() {
		return errOvertaken
	}
	err := inOrder(k.finishLocked, func() error { return k.copies.file.Append(*summary) }, k.syncNames, func() error {
		return k.syncer.save(func(f *state.Facts) { f.TieredEnd = max(f.TieredEnd, summary.Next) })
	})
	if err != nil {
		return err
	}
	if k.copies.byBase == nil {
		k.copies.set(nil)
	}
	k.copies.byBase[summary.Base] = summary
	k.view.edit(func(_ *marks, c *contents) { c.tieredEnd = max(c.tieredEnd, summary.Next) })
	return nil
}
