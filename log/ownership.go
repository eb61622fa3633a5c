package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
)

// TakeOver makes this log the owner of its folder in the store, in the place of
// a copy or a restore of it that has gone further. That one gets [ErrNotOwner] from
// then on. TakeOver deletes the copies that only the other has made, and returns
// how many they are: records that have left the other's disk are lost with them.
//
// On a read-only log it changes nothing, and returns what it would delete. It
// never takes the folder of an unrelated log.
func (l *Log) TakeOver(ctx context.Context) (Deleted, error) {
	if err := l.refresh(ctx); err != nil {
		return Deleted{}, err
	}
	done, err := l.cleaner.run(ctx, cleaning{dry: l.writer == nil, forced: true})
	return done.Deleted, err
}

func (p *cleaning) takeOver() error {
	facts, live := p.facts(), []tier.Copy(nil)
	if !p.dry {
		facts, live = p.tiering.keeper.liveCopies()
	}
	if facts.StoreURL == "" && p.options.Tier.URL == "" {
		return fmt.Errorf("%w: %s is not tiered", ErrInvalidOptions, p.log.Dir())
	}
	folder, claimant, err := p.log.core.claimant(&facts)
	if err != nil {
		return err
	}
	bid, unknown, err := folder.ForcedBid(p.ctx, claimant)
	if err != nil {
		return unfit(err)
	}
	if !p.dry {
		if err := p.tiering.sweep(p.ctx, folder, bid, &facts, live); err != nil {
			return err
		}
	}
	p.done.Deleted = Deleted{LogStart: facts.LogStart, Segments: len(unknown)}
	for _, c := range unknown {
		p.done.Deleted.Bytes += c.Size
	}
	return nil
}

// claimant returns the log's folder, and how the log stands towards it. It goes
// by the options until a claim has won.
func (c *core) claimant(f *state.Facts) (*tier.Folder, *tier.Claimant, error) {
	t := &c.options.Load().Tier
	folder, err := c.folder(cmp.Or(f.StoreURL, t.URL), cmp.Or(f.StoreName, t.Name, filepath.Base(c.files.Path)))
	if err != nil {
		return nil, nil, err
	}
	claimant := &tier.Claimant{Held: f.Claim, Dir: c.files}
	claimant.Label = tier.Label{ID: f.ID, LogStart: f.LogStart, End: f.TieredEnd, Replicated: f.Mode == state.Replicated}
	if now := c.view.current(); now.contents != nil && now.topicID != [16]byte{} {
		claimant.TopicID = now.topicID[:]
	}
	if claimant.Holder, err = tier.HolderOf(c.files); err != nil {
		return nil, nil, err
	}
	return folder, claimant, nil
}

// unfit marks an error that only other options can cure.
func unfit(err error) error {
	if errors.Is(err, tier.ErrUnfit) {
		return fmt.Errorf("%w: %w", ErrInvalidOptions, err)
	}
	return err
}
