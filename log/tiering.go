package log

import (
	"context"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/tier"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// A tiering brings a log's folder in the store up to date. It serves one pass
// at a time.
type tiering struct {
	*core
	keeper *keeper
	// swept is the state of the log for which the folder has nothing to spare.
	swept sweptState
	// claimedEnd is how far the log's last claim reaches. No segment above it may
	// leave the local disk.
	claimedEnd int64
}

type sweptState struct {
	valid                 bool
	logStart, truncations int64
}

// toCopy returns the segments that are due in the store: those that no append
// and no marker can change.
func toCopy(now snapshot) []*segment.Segment {
	first := now.at(max(now.tieredEnd, now.LogStart, now.localStart))
	return now.between(first.Base(), now.at(now.LastStable).Base())
}

// isSwept reports whether the folder had nothing to spare when the log last looked.
func (t *tiering) isSwept() bool {
	facts := t.keeper.facts.Facts()
	return t.swept == sweptState{true, facts.LogStart, facts.Truncations}
}

// hold makes sure that the folder is this log's, and has nothing to spare.
func (t *tiering) hold(ctx context.Context) (*tier.Folder, error) {
	facts, live := t.keeper.liveCopies()
	folder, claimant, err := t.claimant(&facts)
	if err != nil {
		return nil, err
	}
	bid, err := folder.Bid(ctx, claimant)
	if err != nil || t.isSwept() && bid.Renews && bid.Number == facts.Claim.Number+1 {
		return folder, unfit(err)
	}
	return folder, t.sweep(ctx, folder, bid, &facts, live)
}

// sweep deletes the copies that retention and truncation have left behind. That
// comes before any new copy, so the store never holds two histories.
func (t *tiering) sweep(ctx context.Context, folder *tier.Folder, bid tier.Bid, facts *state.Facts, live []tier.Copy) error {
	t.swept.valid = false
	surplus, err := folder.Surplus(ctx, live)
	if err != nil {
		return err
	}
	if len(surplus) > 0 {
		bid.Changes()
	}
	err = inOrder(
		func() error { return t.claim(ctx, folder, bid) },
		func() error { return folder.SetLabel(ctx, bid.Label) },
		t.keeper.pruneCatalog,
		func() error { return folder.Delete(ctx, surplus) },
	)
	t.swept = sweptState{err == nil, facts.LogStart, facts.Truncations}
	return err
}

// claim puts a bid, and has the log remember the folder if it wins.
func (t *tiering) claim(ctx context.Context, folder *tier.Folder, bid tier.Bid) error {
	err := inOrder(
		func() error { return t.keeper.syncer.save(func(f *state.Facts) { f.Claim = bid.Intent(f.Claim) }) },
		func() error { return folder.Claim(ctx, bid) },
		func() error {
			return t.keeper.syncer.save(func(f *state.Facts) { f.Claim, f.StoreURL, f.StoreName = bid.Record(), folder.URL, folder.Name })
		},
	)
	if err != nil {
		return err
	}
	if t.claimedEnd = bid.End; t.view.current().storeURL == "" {
		t.view.edit(func(_ *marks, c *contents) { c.storeURL = folder.URL })
	}
	return folder.DropClaims(ctx, bid.Number)
}

// claimCopy has the folder's claim cover a copy that the log has just recorded.
func (t *tiering) claimCopy(ctx context.Context, cut *truncation) error {
	facts := t.keeper.facts.Facts()
	if !cut.isLast() {
		return errOvertaken
	}
	folder, claimant, err := t.claimant(&facts)
	if err != nil {
		return err
	}
	bid, err := folder.Bid(ctx, claimant)
	if err != nil {
		return unfit(err)
	}
	if bid.Number != facts.Claim.Number+1 { // a clone of this directory may have swept the copy
		return errOvertaken
	}
	bid.Changes()
	return t.claim(ctx, folder, bid)
}

// copyDue copies the segments that were due at now, in order.
func (t *tiering) copyDue(ctx context.Context, now snapshot, progress *progress) (done Tiered, err error) {
	folder, err := t.hold(ctx)
	if err != nil {
		return done, err
	}
	defer func() {
		if done.Segments > 0 {
			t.meters.tieredBytes.Add(done.Bytes)
			t.emit(done)
		}
	}()
	for _, s := range toCopy(now) {
		summary, _ := s.Summary()
		if err := t.copySegment(ctx, folder, now, s); err != nil {
			t.swept.valid = false
			if !t.view.current().holds(s) {
				err = errOvertaken
			}
			return done, err
		}
		done.Segments, done.Bytes = done.Segments+1, done.Bytes+summary.Size
		progress.add(summary.Size)
	}
	return done, nil
}

func (t *tiering) copySegment(ctx context.Context, folder *tier.Folder, now snapshot, s *segment.Segment) error {
	// The copy may come to be the only one, so damage must not get into it.
	if damage, err := s.Check(ctx, nil); err != nil {
		return err
	} else if len(damage) > 0 {
		return damage[0]
	}
	indexes, err := s.Indexes(ctx)
	if err != nil {
		return err
	}
	local, _ := s.Summary()
	summary := &tier.Copy{Summary: local.WithIndexes(&indexes, now.after(s).Base()), Claim: t.keeper.facts.Facts().Claim.Number}
	// A copy that is made again keeps its name, by which a restored log may know it.
	if old := t.keeper.copyAt(s.Base()); old != nil && s.Base() < now.tieredEnd && old.Fingerprint() == local.Fingerprint() {
		summary.Claim = old.Claim
	}
	others := map[string][]byte{
		layout.Index: indexes.Offsets, layout.TimeIndex: indexes.Times, layout.TxnIndex: indexes.Aborts,
		layout.Epochs: tier.WithChecksum(now.epochs.Below(summary.Next).Format()),
	}
	producers, err := replayProducers(ctx, t.files, now.contents, summary.Next, summary.Next)
	if err != nil {
		return err
	}
	others[layout.Snapshot] = producers.AppendSnapshot(nil)
	others[layout.Window] = producers.AppendWindows(nil, others[layout.Snapshot])

	data, err := t.files.FS.Open(s.Path(), vfs.Read)
	if err != nil {
		return err
	}
	defer data.Close()
	if err := folder.Upload(ctx, summary, data, others); err != nil {
		return err
	}
	if err := t.keeper.addCopy(now.cut, summary); err != nil {
		return err
	}
	return t.claimCopy(ctx, now.cut)
}
