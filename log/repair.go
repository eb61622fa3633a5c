package log

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/segment"
)

// Repaired is what [Repair] did, or would do.
type Repaired struct {
	// Losses lists what was taken out of the log, by offset.
	Losses []Loss
	// Rebuilt lists the damage that cost no record: to files that held none, and to
	// segments of which the store has an intact copy.
	Rebuilt []*CorruptionError
	// Torn lists what a crash had left unfinished.
	Torn []TornWrite
	// Warnings describes what the repair could not make sure of.
	Warnings []error
}

// A Loss is a range of offsets that a repair has given up.
type Loss struct {
	// Damage places the bytes, and says why they had to go. Its EndOffset is known.
	Damage *CorruptionError
	// ProducerID, unless -1, says that the bytes are intact, but belong to a
	// transaction of this producer whose marker may have been lost.
	ProducerID int64
	// SavedTo is the file that has the bytes now, if there were any.
	SavedTo string
}

// Repair makes a damaged log whole again, and is the only call that discards
// acknowledged records. It moves damaged bytes to files beside the segments,
// keeps the intact batches at their offsets, and never hands the lost offsets
// out again. It can be repeated after a crash.
//
// Where a lost batch may have been a transaction's marker, it sets the
// transaction's records aside too, so that a later commit cannot adopt them.
//
// A damaged segment is replaced by its copy in the store, if that is intact. While
// the store cannot be asked, Repair fails with [ErrStore].
//
// With [Options.ReadOnly] it changes nothing, and returns what it would do.
func Repair(ctx context.Context, dir string, opts Options) (Repaired, error) {
	opts.Upkeep = nil
	found, err := Verify(ctx, dir, opts)
	if err != nil {
		return Repaired{}, err
	}
	c, err := newCore(dir, opts)
	if err != nil {
		return Repaired{}, err
	}
	r := &repair{core: c, ctx: ctx, damage: found.Damage, Repaired: Repaired{Rebuilt: found.Rebuildable, Torn: found.Torn}}
	if opts.ReadOnly {
		err := r.withLoaded(r.substituteCopies, r.plan)
		return r.Repaired, err
	}
	lock, err := c.lockDir(true)
	if err != nil {
		return Repaired{}, err
	}
	if len(r.damage) > 0 {
		err = r.withLoaded(r.substituteCopies, r.openFacts, r.fetchSubstitutes)
	}
	if err == nil {
		err = r.withLoaded(r.plan, r.openFacts, r.apply)
	}
	if err != nil {
		return r.Repaired, errors.Join(err, lock.Release())
	}
	// Recovery does the rest: it cuts a torn tail, and seals what has no index.
	if c, err = newCore(dir, opts); err != nil {
		return r.Repaired, errors.Join(err, lock.Release())
	}
	l, err := open(ctx, c, lock)
	if err != nil {
		return r.Repaired, err
	}
	r.Torn = l.recovery.Torn
	return r.Repaired, l.Close()
}

// A repair works on a directory that it has loaded as a reader would.
type repair struct {
	*core
	Repaired
	ctx       context.Context
	damage    []*CorruptionError // as Verify found it
	found     *loader
	stateLost error
	facts     *state.Store // nil unless the directory is Strake's

	// losses are those of each segment that is to be rewritten, by position.
	losses map[*segment.Segment][]*Loss
	// stale are the segments whose batches stay, but not their summary and indexes.
	stale []*segment.Segment
	// voidSnapshots are ranges of offsets at which a dropped transaction is open.
	voidSnapshots [][2]int64
}

// withLoaded loads the directory afresh, and takes steps until one fails.
func (r *repair) withLoaded(steps ...func() error) error {
	defer r.remote.close()
	status, err := r.readStatus()
	if errors.Is(err, ErrCorrupt) {
		r.stateLost = err
		status, err = r.kafkaStatus()
	}
	if err != nil {
		return err
	}
	if r.found, err = load(r.ctx, r.core, status, true); err != nil {
		return err
	}
	defer r.found.abandon()
	if err = inOrder(steps...); r.facts != nil {
		err, r.facts = errors.Join(err, r.facts.Close()), nil
	}
	for _, s := range r.found.segments {
		for _, loss := range r.losses[s] {
			r.Losses = append(r.Losses, *loss)
		}
	}
	return err
}

func (r *repair) openFacts() (err error) {
	if r.found.owned {
		r.facts, err = state.Open(r.files, r.found.onDisk)
	}
	return err
}

// findDamagedSnapshots adds those that Verify did not get to, as it does not when
// the log's state is lost.
func (r *repair) findDamagedSnapshots() error {
	for _, offset := range r.found.names.snapshots {
		_, damage, err := readSnapshot(r.files, offset)
		if err != nil {
			return err
		}
		if damage != nil && !slices.ContainsFunc(r.Rebuilt, func(d *CorruptionError) bool { return d.Path == damage.Path }) {
			r.Rebuilt = append(r.Rebuilt, damage)
		}
	}
	return nil
}

func (r *repair) apply() error {
	l := r.found
	if r.stateLost != nil {
		if err := r.files.Remove(layout.OwnerFile); err != nil {
			return err
		}
	}
	if err := inOrder(r.saveLosses, r.removeDerived); err != nil {
		return err
	}
	// Going forwards, a transaction's records are gone before the damage that
	// condemns them, so a second attempt comes to the same result.
	for i, s := range l.segments {
		if len(r.losses[s]) == 0 {
			continue
		}
		if err := r.rewrite(s, r.nextBase(s), i+1 == len(l.segments)); err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) saveLosses() (err error) {
	for _, s := range r.found.segments {
		for _, loss := range r.losses[s] {
			if d := loss.Damage; d.Length > 0 {
				if loss.SavedTo, err = r.setAside(d.Path, d.Position, d.Length, layout.Damaged); err != nil {
					return err
				}
			}
		}
	}
	return r.files.Sync()
}

// removeDerived removes the files that are damaged or about to be wrong, and that
// recovery can do without.
func (r *repair) removeDerived() error {
	var names []string
	for _, offset := range r.found.names.snapshots {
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
		case extension == layout.Snapshot || extension == layout.Window || name == layout.TopicIDFile:
			names = append(names, name)
		}
	}
	return inOrder(func() error { return r.files.Remove(names...) }, r.files.Sync)
}

// writeSurvivors writes a file with the batches of a segment that stay.
func (r *repair) writeSurvivors(s *segment.Segment, name string) error {
	losses := r.losses[s]
	return r.files.WriteWith(name, func(file io.Writer) error {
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
	err := r.writeSurvivors(s, name+vfs.TempSuffix)
	if err != nil {
		return err
	}
	// An empty segment after offsets that were lost at the end keeps them taken.
	if final := r.losses[s][len(r.losses[s])-1]; last && final.Damage.EndOffset >= next {
		err = inOrder(func() error { return r.files.WriteFile(layout.Name(next, layout.Log), nil) }, r.files.Sync)
	}
	if err == nil && r.facts != nil {
		err = r.facts.Save(func(f *state.Facts) {
			f.GapsBelow, f.Epoch = max(f.GapsBelow, r.found.GapsBelow, next), max(f.Epoch, r.found.Epoch)
			// The copies would bring back what is set aside here, aborted records included.
			f.TieredEnd = min(f.TieredEnd, s.Base())
			f.BeginChange()
		})
	}
	if err != nil {
		return err
	}
	return inOrder(
		func() error { return r.files.Remove(layout.SideFiles(s.Base())...) },
		r.files.Sync,
		func() error { return r.files.Rename(name+vfs.TempSuffix, filepath.Base(s.Path())) },
		r.files.Sync,
	)
}
