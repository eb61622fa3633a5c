package clean

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
)

// folderState is what a log knows of its folder in the store, from pass to pass.
type folderState struct {
	inventory tier.Inventory
	file      *state.Summaries // which holds the inventory
	// swept is the state of the log for which the folder has nothing to spare.
	swept sweep
	// claimedEnd is how far the log's last claim reaches. No segment above it may
	// leave the local disk.
	claimedEnd int64
}

type sweep struct {
	done                  bool
	logStart, truncations int64
}

func (p *pass) isSwept() bool {
	stored := p.source.Superblock()
	return p.folder.swept == sweep{true, stored.LogStart, stored.Truncations}
}

// claimant returns the log's folder, and how the log stands towards it.
func (p *pass) claimant() (*tier.Folder, *tier.Claimant, error) {
	stored := p.source.Superblock()
	folder, err := p.dir.Remote.Folder(&stored)
	if folder == nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("%w: %s is not tiered", load.ErrInvalidOptions, p.dir.Path))
	}
	c, err := tier.NewClaimant(p.dir.Dir, &stored, p.folder.inventory, p.view.Current().TopicID)
	return folder, c, err
}

// hold makes sure that the folder is this log's, and has nothing to spare.
func (p *pass) hold(now view.Snapshot) (*tier.Folder, error) {
	folder, c, err := p.claimant()
	if err != nil {
		return nil, err
	}
	if due := toCopy(now); len(due) > 0 {
		summary, _ := due[0].Summary()
		c.Uncopied = &summary
	}
	bid, err := folder.Bid(p.ctx, c)
	switch {
	case errors.Is(err, tier.ErrUnfit):
		return nil, fmt.Errorf("%w: %w", load.ErrInvalidOptions, err)
	case err != nil:
		return nil, err
	case len(bid.Unknown) > 0:
		if err := p.list(now, &bid.Unknown[0]); err != nil {
			return nil, err
		}
		return p.hold(now)
	case p.isSwept() && bid.Renews && bid.Number == c.Held.Number+1:
		return folder, nil
	}
	return folder, p.sweep(folder, c.Stored, bid)
}

// sweep claims the folder, and deletes the copies that do not count. That comes
// before any new copy, so the store never holds two histories.
func (p *pass) sweep(folder *tier.Folder, stored *state.Superblock, bid tier.Bid) error {
	p.folder.swept = sweep{}
	live := p.folder.inventory.Live(stored)
	surplus, err := folder.Surplus(p.ctx, live)
	if err != nil {
		return err
	}
	if len(surplus) > 0 {
		bid.Changes()
	}
	err = steps.InOrder(
		func() error { return p.claim(folder, stored, bid) },
		func() error { return folder.SetLabel(p.ctx, bid.Label) },
		func() error { return p.prune(live) },
		func() error { return folder.Delete(p.ctx, surplus...) },
	)
	p.folder.swept = sweep{err == nil, stored.LogStart, stored.Truncations}
	return err
}

// prune durably forgets the entries that no longer count, lest they count again
// when their offsets are tiered anew.
func (p *pass) prune(live []tier.Copy) error {
	f := &p.folder
	if len(live) == f.file.Len() && len(live) == len(f.inventory) && !f.file.Damaged {
		return nil
	}
	err := steps.InOrder(func() error { return f.file.Replace(live) }, p.manifest.SyncNames)
	f.inventory, f.file.Damaged = tier.NewInventory(live), err != nil
	return err
}

// claim puts a bid, and has the log remember the folder if it wins.
func (p *pass) claim(folder *tier.Folder, stored *state.Superblock, bid tier.Bid) error {
	err := steps.InOrder(
		func() error { return p.manifest.SaveClaim(bid.Intent(stored.Claim), "", "") },
		func() error { return folder.Claim(p.ctx, bid) },
		func() error { return p.manifest.SaveClaim(bid.Record(), folder.URL, folder.Name) },
	)
	if err != nil {
		return err
	}
	p.folder.claimedEnd = bid.End
	return folder.DropClaims(p.ctx, bid.Number)
}

// claimCopy has the folder's claim cover a copy that the log has just listed.
func (p *pass) claimCopy(folder *tier.Folder, now view.Snapshot) error {
	_, c, err := p.claimant()
	if err != nil {
		return err
	}
	bid, err := folder.Bid(p.ctx, c)
	if err != nil {
		return err
	}
	// A claim in between is a clone's of this directory, which may have swept the copy.
	if !now.Truncation.IsLast() || bid.Number != c.Held.Number+1 {
		return manifest.ErrOvertaken
	}
	bid.Changes()
	return p.claim(folder, c.Stored, bid)
}

// takeOver claims the folder whatever it holds. The local segments whose copies are
// gone are left to be copied again.
func (p *pass) takeOver() error {
	if p.Dry { // the writer may have listed more since the log was opened
		_, listed, err := state.ReadSummaries(p.dir.Dir, layout.RemoteFile)
		if err != nil {
			return err
		}
		maps.Copy(p.folder.inventory, listed)
	}
	now := p.snapshot()
	folder, c, err := p.claimant()
	if err != nil {
		return err
	}
	bid, err := folder.ForcedBid(p.ctx, c)
	if err != nil {
		return err
	}
	p.done.Deleted = manifest.Trimmed{LogStart: now.LogStart, Segments: len(bid.Unknown)}
	for _, unknown := range bid.Unknown {
		p.done.Deleted.Bytes += unknown.Size
	}
	var lost error
	for _, missing := range slices.Backward(bid.Missing) {
		if missing.Base >= now.LocalStart {
			bid.End = missing.Base
		} else if lost == nil {
			lost = fmt.Errorf("%w: folder %s of %s has lost this log's only copy of offset %d, and maybe earlier ones; delete the records before offset %d",
				tier.ErrStore, folder.Name, folder.URL, missing.Next-1, missing.Next)
		}
	}
	if lost != nil || p.Dry {
		return lost
	}
	c.Stored.TieredEnd = bid.End
	if err := p.manifest.SaveTiered(now.Truncation, bid.End); err != nil {
		return err
	}
	return p.sweep(folder, c.Stored, bid)
}
