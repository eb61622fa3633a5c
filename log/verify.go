package log

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/segment"
)

// Verification is what [Verify] found.
type Verification struct {
	Offsets                 Offsets
	Segments                int
	Batches, Records, Bytes int64

	// Damage is corruption: records that cannot be read, until [Repair] gives them up.
	Damage []*CorruptionError
	// Rebuildable is damage to files that hold no records. No answer depends on
	// them, and [Repair] rewrites them without loss.
	Rebuildable []*CorruptionError
	// Torn is what a crash left unfinished. The next writable [Open] cuts it off.
	Torn []TornWrite
	// Warnings describes anything else that is unusual.
	Warnings []error
}

// Verify reads every byte of the log in dir, in the store too. It checks CRCs,
// records, the header fields that no CRC covers, indexes, snapshots and Strake's
// own files. It changes nothing, takes no lock, and works beside a writer.
//
// Damage is reported in the result. An error means that it could not look. Of
// the options it needs only [Tier.Open], for a tiered log.
func Verify(ctx context.Context, dir string, opts Options) (Verification, error) {
	opts.ReadOnly, opts.Upkeep = true, nil
	c, err := newCore(dir, opts)
	if err != nil {
		return Verification{}, err
	}
	l, err := open(ctx, c, nil)
	if damage, ok := errors.AsType[*CorruptionError](err); ok {
		return Verification{Damage: []*CorruptionError{damage}}, nil
	}
	if err != nil {
		return Verification{}, err
	}
	defer l.Close()
	for known := l.observer.look(); ; {
		v := verifier{log: l, ctx: ctx}
		err := v.run()
		sound := err == nil && len(v.Damage)+len(v.Rebuildable) == 0
		if sound || ctx.Err() != nil || l.observer.confirms(ctx, &known, fmt.Sprint(err, v.Damage, v.Rebuildable)) {
			return v.Verification, err
		}
	}
}

type verifier struct {
	Verification
	log      *Log
	ctx      context.Context
	progress progress
}

func (v *verifier) run() error {
	c := v.log.core
	now := c.view.current()
	segments := now.all()
	v.Offsets, v.Segments, v.Torn = now.Offsets, len(segments), v.log.recovery.Torn
	v.progress = progress{report: c.options.Load().Progress, total: totalSize(segments)}
	for _, s := range segments {
		if err := v.checkSegment(s); err != nil {
			return err
		}
	}
	return v.checkOtherFiles()
}

func (v *verifier) checkSegment(s *segment.Segment) error {
	d, path := v.log.borrowDecoder(), s.Path()
	defer decoders.Put(d)
	var malformed []*CorruptionError
	damage, err := s.Check(v.ctx, func(p segment.Piece) {
		if p.Batch == nil {
			return
		}
		_ = d.Reset(p.Batch) // Err has it
		for d.Next() != nil {
			v.Records++
		}
		if err := d.Err(); errors.Is(err, ErrTooLarge) {
			v.Warnings = append(v.Warnings, fmt.Errorf("%s, offset %d: %w", path, p.Batch.BaseOffset(), err))
		} else if err != nil {
			malformed = append(malformed, malformedBatch(path, p, err))
		}
		v.Batches, v.Bytes = v.Batches+1, v.Bytes+int64(len(p.Batch))
		v.progress.add(int64(len(p.Batch)))
	})
	if vanished, ok := errors.AsType[*CorruptionError](err); ok {
		damage, err = []*CorruptionError{vanished}, nil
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
		v.Warnings = append(v.Warnings, fmt.Errorf("%w; they are rebuilt in memory for each use", indexDamage(s)))
	default:
		v.Rebuildable = append(v.Rebuildable, indexDamage(s))
	}
	return err
}

// indexDamage cannot say which index it is, since one hash vouches for all.
func indexDamage(s *segment.Segment) *CorruptionError {
	path := strings.TrimSuffix(s.Path(), filepath.Ext(s.Path())) + layout.Index
	return fileDamage(path, 0, "it or another of the segment's indexes is missing or damaged")
}

// checkSpareCopies reads the copies of the segments that are still local.
func (v *verifier) checkSpareCopies(f *state.Facts) error {
	if f.StoreURL == "" {
		return nil
	}
	c := v.log.core
	var copies catalog
	var err error
	if _, copies.byBase, err = state.ReadSummaries(c.files, layout.RemoteFile); err != nil {
		return err
	}
	for _, summary := range copies.live(f) {
		if summary.Base < f.LocalStart {
			continue
		}
		switch err := c.checkCopy(v.ctx, f, &summary); {
		case errors.Is(err, ErrCorrupt):
			v.Warnings = append(v.Warnings, fmt.Errorf("%w; the segment is copied again before it leaves the local disk", err))
		case errors.Is(err, ErrStore): // each further copy might cost a timeout
			v.Warnings = append(v.Warnings, fmt.Errorf("%w; the copies from offset %d on are unchecked, but their segments are local", err, summary.Base))
			return nil
		case err != nil:
			return err
		}
	}
	return nil
}

func malformedBatch(path string, p segment.Piece, cause error) *CorruptionError {
	return &CorruptionError{
		Path: path, Position: p.Position, Length: int64(len(p.Batch)),
		Offset: p.Batch.BaseOffset(), EndOffset: p.Batch.LastOffset() + 1, Reason: cause.Error(),
	}
}

func (v *verifier) checkOtherFiles() error {
	c := v.log.core
	status, err := c.readStatus()
	if err != nil {
		return err
	}
	if err := v.checkSpareCopies(&status.Facts); err != nil {
		return err
	}
	// A crash may tear the slot that was being written, and a writer may be at it.
	if status.DamagedSlot >= 0 && !status.live {
		v.Rebuildable = append(v.Rebuildable,
			fileDamage(c.files.Join(layout.StateFile), status.DamagedSlot, "one of the two copies of the log's state fails its checksum"))
	}
	if status.owned && !status.live {
		if summaries, _, err := state.ReadSummaries(c.files, layout.SummariesFile); err != nil {
			return err
		} else if summaries.Damaged {
			v.Rebuildable = append(v.Rebuildable, fileDamage(c.files.Join(layout.SummariesFile), 0, "a summary fails its checksum"))
		}
	}
	names, err := list(c.files)
	if err != nil {
		return err
	}
	for _, offset := range names.snapshots {
		if _, damage, err := readSnapshot(c.files, offset); err != nil {
			return err
		} else if damage != nil && offset <= v.Offsets.LogEnd {
			v.Rebuildable = append(v.Rebuildable, damage)
		}
	}
	for _, warning := range v.log.recovery.Warnings {
		damage, ok := errors.AsType[*CorruptionError](warning)
		if !ok {
			v.Warnings = append(v.Warnings, warning)
		} else if !slices.ContainsFunc(v.Rebuildable, func(d *CorruptionError) bool { return d.Path == damage.Path }) {
			v.Rebuildable = append(v.Rebuildable, damage)
		}
	}
	return nil
}
