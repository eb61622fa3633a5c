package clean

import (
	"errors"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// toCopy returns the segments that are due in the store: those that no append
// and no marker can change.
func toCopy(now view.Snapshot) []*segment.Segment {
	return now.Between(now.At(max(now.TieredEnd, now.LogStart, now.LocalStart)).Base(), now.At(now.LastStable).Base())
}

// firstLocal returns the base of the first segment that has records on the local disk.
func firstLocal(now view.Snapshot) int64 { return now.At(max(now.LogStart, now.LocalStart)).Base() }

func (p *pass) tier() error {
	now, at := p.snapshot(), p.Now()
	if now.StoreURL == "" && !p.Tiered {
		return nil
	}
	// A segment that is too old or too large to stay must be rolled to be copied.
	below, err := p.expiredBelow(&p.Local, now.Local(), now.LogEnd, now.LastStable, at)
	if err == nil {
		err = p.rollIf(below > now.Active.Base(), now)
	}
	if err != nil {
		return err
	}
	if p.Dry {
		due := now.Between(max(firstLocal(now), now.TieredEnd), max(below, now.At(now.LastStable).Base()))
		p.done.Tiered.Segments, p.done.Tiered.Bytes = len(due), view.Size(due)
		p.done.Evicted = planned(now.LogStart, now.Between(firstLocal(now), below))
		return nil
	}
	now = p.snapshot()
	if len(toCopy(now)) > 0 {
		now, err = p.settledSnapshot()
	} else if p.Background && below <= now.LocalStart && p.isSwept() {
		return nil
	}
	if err != nil {
		return err
	}
	folder, err := p.hold(now)
	if err != nil {
		return err
	}
	// What has been copied may leave the disk, even if the rest could not be.
	err = p.copyDue(folder, now)
	if p.done.Tiered.Segments > 0 {
		p.events.Tiered(p.done.Tiered)
	}
	if errors.Is(err, tier.ErrNotOwner) || errors.Is(err, tier.ErrStore) && p.done.Tiered.Segments == 0 {
		return err
	}
	return errors.Join(err, p.evict(now.TieredEnd, at))
}

// copyDue copies the segments that were due at now, in order.
func (p *pass) copyDue(folder *tier.Folder, now view.Snapshot) error {
	due := toCopy(now)
	p.progress.Total += view.Size(due)
	for _, s := range due {
		if err := p.copySegment(folder, now, s); err != nil {
			return err
		}
		summary, _ := s.Summary()
		p.done.Tiered.Segments++
		p.done.Tiered.Bytes += summary.Size
		p.progress.Add(summary.Size)
	}
	return nil
}

// copySegment uploads a segment, lists it, and has a claim cover it.
func (p *pass) copySegment(folder *tier.Folder, now view.Snapshot, s *segment.Segment) error {
	swept := p.folder.swept
	p.folder.swept = sweep{} // a failure may leave objects behind
	c, err := p.upload(folder, now, s)
	if err != nil && !p.view.Current().Holds(s) {
		return manifest.ErrOvertaken
	}
	if err == nil {
		err = p.list(now, c)
	}
	if err == nil {
		err = p.claimCopy(folder, now)
	}
	if err == nil && s.Base() >= now.TieredEnd { // or else it may have replaced a copy of another name
		p.folder.swept = swept
	}
	return err
}

func (p *pass) upload(folder *tier.Folder, now view.Snapshot, s *segment.Segment) (*tier.Copy, error) {
	// The copy may come to be the only one, so damage must not get into it.
	if err := state.FirstDamage(p.ctx, s); err != nil {
		return nil, err
	}
	var indexes index.Set
	err := now.WithAborts(p.ctx, s, func() (err error) {
		indexes, err = s.Indexes(p.ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	local, _ := s.Summary()
	stored := p.source.Superblock()
	c := &tier.Copy{Summary: local.WithIndexes(&indexes, now.After(s).Base()), Claim: stored.Claim.Number}
	// A copy that is made again keeps its name, by which a restored log may know it.
	if old := p.folder.inventory[c.Base]; old != nil && c.Base < stored.TieredEnd && old.Fingerprint() == c.Fingerprint() {
		c.Claim = old.Claim
	}
	producers, err := now.ProducersAt(p.ctx, c.Next, c.Next)
	if err != nil {
		return nil, err
	}
	snapshot := producers.AppendSnapshot(nil)
	data, err := p.dir.FS.Open(s.Path(), vfs.Read)
	if err != nil {
		return nil, err
	}
	defer data.Close()
	return c, folder.Upload(p.ctx, c, data, map[string][]byte{
		layout.Index: indexes.Offsets, layout.TimeIndex: indexes.Times, layout.TxnIndex: indexes.Aborts,
		layout.Snapshot: snapshot, layout.Window: producers.AppendWindows(nil, snapshot),
		layout.Epochs: tier.WithChecksum(now.Epochs.Below(c.Next).Format()),
	})
}

// list makes a copy count, unless the log has been truncated since now.
func (p *pass) list(now view.Snapshot, c *tier.Copy) error {
	if err := steps.InOrder(p.manifest.Err, func() error { return p.folder.file.Append(*c) }); err != nil {
		return err
	}
	p.folder.inventory[c.Base] = c
	return p.manifest.SaveTiered(now.Truncation, max(p.source.Superblock().TieredEnd, c.Next))
}

// evict removes the local segments that a claim covers. The copies from fresh on
// were made, and so checked, by this pass.
func (p *pass) evict(fresh, at int64) error {
	now, stored := p.snapshot(), p.source.Superblock()
	below, err := p.expiredBelow(&p.Local, now.Local(), now.LogEnd, min(now.TieredEnd, p.folder.claimedEnd), at)
	if err != nil {
		return err
	}
	trim := manifest.Trim{Since: now.Truncation}
	var doubt error
	for _, s := range now.Between(firstLocal(now), below) {
		if s.Base() < fresh || p.folder.inventory[s.Base()] == nil {
			doubt = p.confirm(now, &stored, s)
		}
		if doubt != nil {
			break
		}
		trim.Copies = append(trim.Copies, p.dir.Remote.Open(p.dir.Segments, &stored, p.folder.inventory[s.Base()]))
	}
	if len(trim.Copies) > 0 && p.keys != nil { // which would otherwise have to download them
		doubt = errors.Join(doubt, p.keys.Cover(p.ctx, below))
	}
	if len(trim.Copies) > 0 {
		p.done.Evicted, err = p.appender.Trim(trim)
	}
	return errors.Join(doubt, err)
}

// confirm makes sure of the copy of a segment that is about to leave the local disk,
// since the store may have lost it, and makes a bad one anew.
func (p *pass) confirm(now view.Snapshot, stored *state.Superblock, s *segment.Segment) error {
	if c := p.folder.inventory[s.Base()]; c != nil {
		if err := p.dir.Remote.Check(p.ctx, p.dir.Segments, stored, c); !errors.Is(err, segment.ErrCorrupt) && !errors.Is(err, tier.ErrStore) {
			return err
		}
	}
	folder, err := p.hold(now)
	if err != nil {
		return err
	}
	return p.copySegment(folder, now, s)
}
