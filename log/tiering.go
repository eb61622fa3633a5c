package log

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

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

// sweep deletes the copies that retention and truncation have left behind. That
// comes before any new copy, so the store never holds two histories.
func (t *tiering) sweep(ctx context.Context) (*tier.Folder, error) {
	facts, options := t.keeper.facts.Facts(), &t.options.Load().Tier
	folder, err := t.folder(cmp.Or(facts.StoreURL, options.URL), cmp.Or(facts.StoreName, options.Name, filepath.Base(t.files.Path)))
	current := sweptState{true, facts.LogStart, facts.Truncations}
	if err != nil || t.swept == current {
		return folder, err
	}
	if err := t.claim(ctx, folder, &facts); err != nil {
		return nil, err
	}
	live, err := t.keeper.pruneCatalog()
	if err == nil {
		err = folder.Sweep(ctx, live)
	}
	if err == nil {
		t.swept = current
	}
	return folder, err
}

// claim labels the folder as this log's, and has the log remember it.
func (t *tiering) claim(ctx context.Context, folder *tier.Folder, facts *state.Facts) error {
	switch label, err := folder.Label(ctx); {
	case err != nil:
		return err
	case label != nil && label.ID != facts.ID:
		return fmt.Errorf("%w: folder %s of %s belongs to another log; restore that, delete it, or choose another Tier.Name",
			ErrInvalidOptions, folder.Name, folder.URL)
	case label == nil && facts.TieredEnd > facts.LogStart:
		return fmt.Errorf("%w: folder %s of %s has lost this log's copies", ErrStore, folder.Name, folder.URL)
	}
	label := tier.Label{ID: facts.ID, LogStart: facts.LogStart, Replicated: facts.Mode == state.Replicated}
	if id := t.view.current().topicID; id != [16]byte{} {
		label.TopicID = id[:]
	}
	if err := folder.SetLabel(ctx, label); err != nil || facts.StoreURL != "" {
		return err
	}
	if err := t.keeper.syncer.save(func(f *state.Facts) { f.StoreURL, f.StoreName = folder.URL, folder.Name }); err != nil {
		return err
	}
	t.view.edit(func(_ *marks, c *contents) { c.storeURL = folder.URL })
	return nil
}

// copyDue copies the segments that were due at now, in order.
func (t *tiering) copyDue(ctx context.Context, now snapshot, progress *progress) (done Tiered, err error) {
	folder, err := t.sweep(ctx)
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
		if err := t.copySegment(ctx, folder, now, s, &summary); err != nil {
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

func (t *tiering) copySegment(ctx context.Context, folder *tier.Folder, now snapshot, s *segment.Segment, summary *segment.Summary) error {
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
	*summary = summary.WithIndexes(&indexes, now.after(s).Base())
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
	return t.keeper.addCopy(now.cut, summary)
}
