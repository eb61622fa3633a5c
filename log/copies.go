package log

import (
	"context"
	"errors"
	"fmt"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/segment"
)

// checkCopy reads a copy from the store, past the cache, and returns the first
// thing that is wrong with it.
func (c *core) checkCopy(ctx context.Context, f *state.Facts, summary *tier.Copy) error {
	folder, err := c.folder(f.StoreURL, f.StoreName)
	if err != nil {
		return err
	}
	s := c.dir.OpenRemote(summary.Summary, &remoteCopy{core: c, url: f.StoreURL, name: f.StoreName, summary: summary, uncached: true})
	defer s.Retire()
	if damage, err := s.Check(ctx, nil); err != nil {
		return err
	} else if len(damage) > 0 {
		return damage[0]
	}
	if intact, err := s.IndexesIntact(ctx); err != nil {
		return err
	} else if !intact {
		return indexDamage(s)
	}
	stored, err := folder.Download(ctx, summary, layout.Summary)
	if err == nil && new(segment.Summary).UnmarshalBinary(stored) != nil {
		err = fmt.Errorf("%w: the summary of %s is missing or damaged", ErrStore, s.Path())
	}
	return err
}

// confirm makes sure of the copies of segments that are about to leave the local
// disk, since the store may have lost them since they were made, and makes the
// bad ones anew. It stops at the first that it cannot, and returns it.
func (t *tiering) confirm(ctx context.Context, now snapshot, leaving []*segment.Segment) (*segment.Segment, error) {
	for _, s := range leaving {
		if err := t.confirmCopy(ctx, now, s); err != nil {
			if !t.view.current().holds(s) {
				err = errOvertaken
			}
			return s, err
		}
	}
	return nil, nil
}

func (t *tiering) confirmCopy(ctx context.Context, now snapshot, s *segment.Segment) error {
	facts := t.keeper.facts.Facts()
	if old := t.keeper.copyAt(s.Base()); old != nil {
		if err := t.checkCopy(ctx, &facts, old); !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrStore) {
			return err
		}
	}
	folder, err := t.hold(ctx)
	if err != nil {
		return err
	}
	t.swept.valid = false // a repaired segment's copy has another name than the old one
	return t.copySegment(ctx, folder, now, s)
}
