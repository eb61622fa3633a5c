// Package repair works on a log's directory as a whole: it verifies, repairs, restores
// and removes it. No open log needs any of that.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/follow"
	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Verification is log.Verification.
type Verification struct {
	Offsets                 view.Offsets
	Segments                int
	Batches, Records, Bytes int64
	Damage, Rebuildable     []*segment.CorruptionError
	Torn                    []load.TornWrite
	Warnings                []error
}

// Verify reads every byte of the log in a read-only dir, with a decoder that has its limit.
func Verify(ctx context.Context, dir *load.Dir, d *record.Decoder, report func(done, total int64)) (Verification, error) {
	shown := view.New(dir.Dir)
	follower, found, err := follow.Open(ctx, dir, shown)
	if damage, ok := errors.AsType[*segment.CorruptionError](err); ok {
		return Verification{Damage: []*segment.CorruptionError{damage}}, nil
	}
	if err != nil {
		return Verification{}, err
	}
	defer follower.Close()
	for known := follower.Look(); ; {
		v := verifier{ctx: ctx, dir: dir, decoder: d, progress: steps.Progress{Report: report}}
		err := v.run(shown.Current(), found)
		sound := err == nil && len(v.Damage)+len(v.Rebuildable) == 0
		if sound || ctx.Err() != nil || follower.Confirms(ctx, &known, fmt.Sprint(err, v.Damage, v.Rebuildable)) {
			return v.Verification, err
		}
	}
}

type verifier struct {
	Verification
	ctx      context.Context
	dir      *load.Dir
	decoder  *record.Decoder
	progress steps.Progress
}

func (v *verifier) run(now view.Snapshot, found *load.Result) error {
	segments := now.All()
	v.Verification = Verification{Offsets: now.Offsets, Segments: len(segments), Torn: found.Torn}
	v.progress.Total = view.Size(segments)
	for _, s := range segments {
		if err := v.checkSegment(s); err != nil {
			return err
		}
	}
	return v.checkOtherFiles(found.Warnings)
}

func (v *verifier) checkSegment(s *segment.Segment) error {
	path := s.Path()
	var malformed []*segment.CorruptionError
	damage, err := s.Check(v.ctx, func(p segment.Piece) {
		if p.Batch == nil {
			return
		}
		records, err := countRecords(v.decoder, p.Batch)
		v.Records += records
		if errors.Is(err, record.ErrTooLarge) {
			v.Warnings = append(v.Warnings, fmt.Errorf("%s, offset %d: %w", path, p.Batch.BaseOffset(), err))
		} else if err != nil {
			malformed = append(malformed, malformedBatch(path, p, err))
		}
		v.Batches, v.Bytes = v.Batches+1, v.Bytes+int64(len(p.Batch))
		v.progress.Add(int64(len(p.Batch)))
	})
	if vanished, ok := errors.AsType[*segment.CorruptionError](err); ok {
		damage, err = []*segment.CorruptionError{vanished}, nil
	}
	if err != nil {
		return err
	}
	v.Damage = slices.Concat(v.Damage, damage, malformed)
	if summary, _ := s.Summary(); summary.Overflows() && !summary.Partial {
		v.Warnings = append(v.Warnings, fmt.Errorf("%s spans more than its indexes can address, so look-ups in it are slow", path))
	}
	intact, err := s.IndexesIntact(v.ctx)
	switch {
	case intact || err != nil:
	case s.IsRemote(): // where no repair reaches
		v.Warnings = append(v.Warnings, fmt.Errorf("%w; they are rebuilt in memory for each use", state.IndexDamage(s)))
	default:
		v.Rebuildable = append(v.Rebuildable, state.IndexDamage(s))
	}
	return err
}

// checkSpareCopies reads the copies of the segments that are still local.
func (v *verifier) checkSpareCopies(stored *state.Superblock) error {
	if stored.StoreURL == "" {
		return nil
	}
	_, inventory, err := state.ReadSummaries(v.dir.Dir, layout.RemoteFile)
	if err != nil {
		return err
	}
	for _, summary := range tier.Inventory(inventory).Live(stored) {
		if summary.Base < stored.LocalStart {
			continue
		}
		switch err := v.dir.Remote.Check(v.ctx, v.dir.Segments, stored, &summary); {
		case errors.Is(err, segment.ErrCorrupt):
			v.Warnings = append(v.Warnings, fmt.Errorf("%w; the segment is copied again before it leaves the local disk", err))
		case errors.Is(err, tier.ErrStore): // each further copy might cost a timeout
			v.Warnings = append(v.Warnings, fmt.Errorf("%w; the copies from offset %d on are unchecked, but their segments are local", err, summary.Base))
			return nil
		case err != nil:
			return err
		}
	}
	return nil
}

// countRecords decodes all of a batch, or as much as it can.
func countRecords(d *record.Decoder, b record.Batch) (n int64, err error) {
	_ = d.Reset(b) // Err has it
	for d.Next() != nil {
		n++
	}
	return n, d.Err()
}

func malformedBatch(path string, p segment.Piece, cause error) *segment.CorruptionError {
	return &segment.CorruptionError{
		Path: path, Position: p.Position, Length: int64(len(p.Batch)),
		Offset: p.Batch.BaseOffset(), EndOffset: p.Batch.LastOffset() + 1, Reason: cause.Error(),
	}
}

func (v *verifier) checkOtherFiles(warnings []error) error {
	status, err := v.dir.Status()
	if err != nil {
		return err
	}
	if err := v.checkSpareCopies(&status.Superblock); err != nil {
		return err
	}
	// A crash may tear the slot that was being written, and a writer may be at it.
	if status.DamagedSlot >= 0 && !status.Live {
		damage := state.Damage(v.dir.Join(layout.StateFile), "one of the two copies of the log's state fails its checksum")
		damage.Position = status.DamagedSlot
		v.Rebuildable = append(v.Rebuildable, damage)
	}
	if status.Owned && !status.Live {
		if summaries, _, err := state.ReadSummaries(v.dir.Dir, layout.SummariesFile); err != nil {
			return err
		} else if summaries.Damaged {
			v.Rebuildable = append(v.Rebuildable, state.Damage(v.dir.Join(layout.SummariesFile), "a summary fails its checksum"))
		}
	}
	if err := v.checkCursorsAndKeys(status.Live); err != nil {
		return err
	}
	names, err := v.dir.Listing()
	if err != nil {
		return err
	}
	n, _ := slices.BinarySearch(names.Snapshots, v.Offsets.LogEnd+1)
	if v.Rebuildable, err = addDamagedSnapshots(v.Rebuildable, v.dir, names.Snapshots[:n]); err != nil {
		return err
	}
	for _, warning := range warnings {
		if damage, ok := errors.AsType[*segment.CorruptionError](warning); ok {
			v.Rebuildable = addOnce(v.Rebuildable, damage)
		} else {
			v.Warnings = append(v.Warnings, warning)
		}
	}
	return nil
}

func (v *verifier) checkCursorsAndKeys(live bool) error {
	lost, flawed, err := cursor.Check(v.dir.Dir)
	if err != nil {
		return err
	}
	unfit, err := keys.Check(v.dir.Dir, live)
	v.Damage = append(v.Damage, lost...)
	v.Rebuildable = slices.Concat(v.Rebuildable, flawed, unfit)
	return err
}

func addDamagedSnapshots(list []*segment.CorruptionError, dir *load.Dir, offsets []int64) ([]*segment.CorruptionError, error) {
	for _, offset := range offsets {
		_, damage, err := replay.ReadSnapshot(dir.Dir, offset)
		if err != nil {
			return list, err
		}
		list = addOnce(list, damage)
	}
	return list, nil
}

// addOnce adds damage, unless that is nil or the list has its file.
func addOnce(list []*segment.CorruptionError, damage *segment.CorruptionError) []*segment.CorruptionError {
	if damage == nil || slices.ContainsFunc(list, func(d *segment.CorruptionError) bool { return d.Path == damage.Path }) {
		return list
	}
	return append(list, damage)
}
