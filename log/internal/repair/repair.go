package repair

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/cursor"
	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Repaired is log.Repaired.
type Repaired struct {
	Losses   []Loss
	Rebuilt  []*segment.CorruptionError
	Warnings []error
}

// Loss is log.Loss.
type Loss struct {
	Damage     *segment.CorruptionError
	ProducerID int64
	SavedTo    string
}

// Repair mends what Verify has found in a directory that the caller has locked, up to
// what recovery then does. In a read-only one it returns what it would do.
func Repair(ctx context.Context, dir *load.Dir, d *record.Decoder, found Verification) (Repaired, error) {
	r := &repair{ctx: ctx, dir: dir, decoder: d, damage: found.Damage, Repaired: Repaired{Rebuilt: found.Rebuildable}}
	var err error
	switch {
	case dir.ReadOnly:
		err = r.withLoaded(r.substituteCopies, r.plan)
	case len(r.damage) > 0:
		err = r.withLoaded(r.substituteCopies, r.openState, r.fetchSubstitutes)
	}
	if err == nil && !dir.ReadOnly {
		err = r.withLoaded(r.plan, r.openState, r.apply)
	}
	if err != nil {
		return r.Repaired, err
	}
	warnings, err := cursor.Mend(dir.Dir, dir.ReadOnly)
	r.Warnings = append(r.Warnings, warnings...)
	return r.Repaired, err
}

// A repair works on a directory that it has loaded as a reader would.
type repair struct {
	Repaired
	ctx       context.Context
	dir       *load.Dir
	decoder   *record.Decoder
	damage    []*segment.CorruptionError // as Verify found it
	found     *load.Result
	stateLost error
	file      *state.File // nil unless the directory is Strake's

	// losses are those of each segment that is to be rewritten, by position.
	losses map[*segment.Segment][]*Loss
	// stale are the segments whose batches stay, but not their summary and indexes.
	stale []*segment.Segment
	// voidSnapshots are ranges of offsets at which a dropped transaction is open.
	voidSnapshots [][2]int64
}

// withLoaded loads the directory afresh, and does work until a step fails.
func (r *repair) withLoaded(work ...func() error) error {
	reading := *r.dir
	reading.ReadOnly = true
	status, err := reading.Status()
	if errors.Is(err, segment.ErrCorrupt) {
		r.stateLost = err
		status, err = reading.KafkaStatus()
	}
	if err != nil {
		return err
	}
	if r.found, err = reading.Load(r.ctx, status); err != nil {
		return err
	}
	defer r.found.Abandon()
	r.Warnings = append(r.Warnings, r.found.GivenUp...)
	err = steps.InOrder(work...)
	if r.file != nil {
		err = errors.Join(err, r.file.Close())
		r.file = nil
	}
	for _, s := range r.found.Segments {
		for _, loss := range r.losses[s] {
			r.Losses = append(r.Losses, *loss)
		}
	}
	return err
}

func (r *repair) openState() (err error) {
	if r.found.Owned {
		r.file, err = state.Open(r.dir.Dir, r.found.OnDisk)
	}
	return err
}

// beginChange warns readers in other processes that a file is about to be replaced.
func (r *repair) beginChange(change func(*state.Superblock)) (err error) {
	if r.file != nil {
		r.file.Defer((*state.Superblock).BeginChange)
		_, err = r.file.Save(change)
	}
	return err
}

func (r *repair) apply() error {
	l := r.found
	if r.stateLost != nil {
		if err := r.dir.Remove(layout.OwnerFile); err != nil {
			return err
		}
	}
	if err := steps.InOrder(r.saveLosses, r.removeDerived); err != nil {
		return err
	}
	// Going forwards, a transaction's records are gone before the damage that
	// condemns them, so a second attempt comes to the same result.
	for i, s := range l.Segments {
		if len(r.losses[s]) == 0 {
			continue
		}
		if err := r.rewrite(s, r.nextBase(s), i+1 == len(l.Segments)); err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) saveLosses() (err error) {
	for _, s := range r.found.Segments {
		for _, loss := range r.losses[s] {
			if d := loss.Damage; d.Length > 0 {
				if loss.SavedTo, err = manifest.SetAside(r.dir.Dir, d.Path, d.Position, d.Length, layout.Damaged); err != nil {
					return err
				}
			}
		}
	}
	return r.dir.Sync()
}

// removeDerived removes the files that are damaged or about to be wrong, and that
// recovery can do without.
func (r *repair) removeDerived() error {
	var names []string
	if len(r.damage) > 0 { // it may have keys of records that go, or lack those of ones that come back
		var err error
		if names, err = keys.Files(r.dir.Dir); err != nil {
			return err
		}
	}
	for _, offset := range r.found.Names.Snapshots {
		if slices.ContainsFunc(r.voidSnapshots, func(span [2]int64) bool { return offset > span[0] && offset <= span[1] }) {
			names = append(names, layout.SnapshotFiles(offset)...)
		}
	}
	for _, s := range r.stale {
		names = append(names, layout.Name(s.Base(), layout.Index))
	}
	for _, damage := range r.Rebuilt {
		name := filepath.Base(damage.Path)
		switch base, extension, _ := layout.Parse(name); {
		case strings.HasSuffix(extension, layout.Index):
			names = append(names, layout.Name(base, layout.Index))
		case extension == layout.Snapshot || extension == layout.Window || name == layout.TopicIDFile || layout.IsKeysFile(name):
			names = append(names, name)
		}
	}
	return steps.InOrder(func() error { return r.dir.Remove(names...) }, r.dir.Sync)
}

// writeSurvivors writes a file with the batches of a segment that stay.
func (r *repair) writeSurvivors(s *segment.Segment, name string) error {
	losses := r.losses[s]
	return r.dir.WriteWith(name, func(file io.Writer) error {
		w := bufio.NewWriterSize(file, 1<<20)
		var unplanned error
		err := s.Scan(r.ctx, func(p segment.Piece) bool {
			for len(losses) > 0 && losses[0].Damage.Position+losses[0].Damage.Length <= p.Position {
				losses = losses[1:]
			}
			switch {
			case len(losses) > 0 && p.Position >= losses[0].Damage.Position:
			case p.Batch != nil:
				_, _ = w.Write(p.Batch) // Flush has the error
			case p.Damage.Length > 0: // this read differs from the one that made the plan
				unplanned = p.Damage
			}
			return unplanned == nil
		})
		return errors.Join(err, unplanned, w.Flush())
	})
}

// rewrite replaces a segment's file with its batches that stay.
func (r *repair) rewrite(s *segment.Segment, next int64, last bool) error {
	name := layout.Name(s.Base(), layout.Log)
	err := r.writeSurvivors(s, name+layout.Temp)
	if err != nil {
		return err
	}
	// An empty segment after offsets that were lost at the end keeps them taken.
	if final := r.losses[s][len(r.losses[s])-1]; last && final.Damage.EndOffset >= next {
		err = steps.InOrder(func() error { return r.dir.WriteFile(layout.Name(next, layout.Log), nil) }, r.dir.Sync)
	}
	if err == nil {
		err = r.beginChange(func(b *state.Superblock) {
			b.GapsBelow, b.Epoch = max(b.GapsBelow, r.found.GapsBelow, next), max(b.Epoch, r.found.Epoch)
			// The copies would bring back what is set aside here, aborted records included.
			b.TieredEnd = min(b.TieredEnd, s.Base())
		})
	}
	if err != nil {
		return err
	}
	return steps.InOrder(
		func() error { return r.dir.Remove(layout.SideFiles(s.Base())...) },
		r.dir.Sync,
		func() error { return r.dir.Rename(name+layout.Temp, filepath.Base(s.Path())) },
		r.dir.Sync,
	)
}
