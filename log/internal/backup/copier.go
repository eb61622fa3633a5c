package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A copier stages one log, perhaps several times in a run. It serves one goroutine at a time.
type copier struct {
	*run
	name         string
	dest, staged vfs.Dir
	// maxPins is how many of the source's files it may hold open.
	maxPins int
	// size is about that of the source, and shown how much of it counts as done.
	size, shown int64
	// isUpkeep reports whether a batch after the old copy's end is one that opening it adds.
	isUpkeep func(record.Batch) bool
	// mayReplace says that the copy of another log gives way.
	mayReplace bool
	cursors    cursors

	// pieces has what is in the stage, and damaged what is unfit in the old copy, by base.
	pieces    map[int64]*piece
	damaged   map[int64]bool
	hasStage  bool
	replacing bool
	// isHurried says that cleaning has overtaken an earlier round.
	isHurried bool
	// blamed counts the copies that were unlike a source which is intact.
	blamed int

	// These last for one call of stage.
	source *Source
	old    *oldCopy

	outcome
}

// An outcome describes a copy as it was last staged.
type outcome struct {
	offsets            seam.Offsets
	bytes              int64
	committed, aborted int
	overtaken          bool
}

func (r *run) newCopier(name string, maxPins int) *copier {
	return &copier{
		run: r, name: name, dest: vfs.At(r.Destination.Join(name)), staged: r.area.stageOf(name), maxPins: maxPins,
		isUpkeep: func(record.Batch) bool { return false }, pieces: make(map[int64]*piece),
	}
}

// stage leaves in the stage what turns the old copy into the source as it is at one moment,
// up to a boundary. The caller has the copy's lock, if there is a copy.
func (c *copier) stage(source *Source, end boundary) (err error) {
	c.source = source
	defer func() { c.source, c.old = nil, nil }()
	for _, warning := range source.Warnings {
		c.warn(warning)
	}
	if c.old, err = c.inspect(); err != nil {
		return err
	}
	if err := c.recheck(c.old); err != nil {
		return err
	}
	if err := source.retry(c.ctx, func(m *moment) error { return c.attempt(m, end) }); err != nil {
		return err
	}
	c.advance(c.size-c.shown, 0)
	c.shown = c.size
	return nil
}

// copied counts bytes that have been written.
func (c *copier) copied(bytes int64) {
	done := min(bytes, c.size-c.shown)
	c.shown += done
	c.advance(done, bytes)
}

// discard takes the log out of the run.
func (c *copier) discard() error {
	clear(c.pieces)
	return c.pruneStage(nil)
}

func (c *copier) makeStage() error {
	if c.hasStage {
		return nil
	}
	err := c.staged.Make()
	c.hasStage = err == nil
	return err
}

// An attempt stages the log as it was at a moment.
type attempt struct {
	*copier
	*moment
	ending
	origin  origin
	lastCRC int64
	parts   []*part
	// pinned counts the parts that have been offered a pin, and pins those that hold one.
	pinned, pins int
	// heldProducers counts those in the states that the parts hold.
	heldProducers int
	// first is the state at the first segment's base, if the source has one.
	firstBase int64
	first     *txn.State
}

func (c *copier) attempt(m *moment, end boundary) (err error) {
	a := &attempt{copier: c, moment: m, origin: newOrigin(c.source.Dir.Dir, m.stored.ID, m.TopicID)}
	defer func() {
		for _, p := range a.parts {
			a.unpin(p)
		}
	}()
	if m.Damage != nil {
		return m.Damage
	}
	if err := a.checkSource(); err != nil {
		return err
	}
	if a.ending, err = end.find(c.ctx, c.source, m); err != nil {
		return err
	}
	a.cut = max(a.cut, m.LogStart)
	if a.lastCRC, err = m.crcBelow(c.ctx, a.cut); err != nil {
		return err
	}
	return steps.InOrder(a.plan, a.pinAhead, a.checkListing, a.copyParts, a.checkUntruncated, a.conclude)
}

func (a *attempt) checkSource() error {
	if a.old.record == nil {
		return nil
	}
	err := a.checkSucceeds(a.old.record, a.moment, a.origin)
	if !errors.Is(err, fs.ErrExist) || !a.mayReplace {
		return err
	}
	a.warn(fmt.Errorf("replacing the copy of %s, which is of an earlier log of that name", a.name))
	a.replacing, a.old.sealed = true, nil
	return nil
}

// plan lists the source's segments below the cut, and finds those that are there already.
func (a *attempt) plan() error {
	a.firstBase = min(a.At(a.LogStart).Base(), a.cut)
	for _, s := range a.Between(a.firstBase, a.cut) {
		if damage := s.Damage(); len(damage) > 0 && damage[0].Offset < a.cut {
			return damage[0]
		}
		p := &part{segment: s, next: a.cut}
		p.summary, p.isKnown = s.Summary()
		if s == a.Active {
			p.summary = a.ActiveSummary
		} else {
			p.next = min(a.After(s).Base(), a.cut)
		}
		p.size = p.summary.Size
		if p.next == a.cut && a.cut < a.LogEnd {
			if err := p.endAt(a.ctx, a.cut); err != nil {
				return err
			}
		}
		p.piece = a.findPiece(p)
		a.parts = append(a.parts, p)
	}
	// This comes before the pins, since retention removes a segment before its snapshot.
	var err error
	a.first, _, err = replay.ReadSnapshot(a.source.Dir.Dir, a.firstBase)
	return err
}

func (a *attempt) findPiece(p *part) *piece {
	base := p.summary.Base
	if staged := a.pieces[base]; staged != nil && p.matches(&staged.Summary) {
		return staged
	}
	if old := a.old.sealed[base]; old != nil && p.matches(&old.Summary) && a.old.has(layout.Name(old.Next, layout.Snapshot)) {
		return &piece{Summary: old.Summary}
	}
	return nil
}

// checkListing is for Kafka, whose swap can hide a segment from one reading of the directory.
func (a *attempt) checkListing() error {
	if !a.isKafkas() || a.source.Follower == nil {
		return nil
	}
	status, err := a.source.Dir.KafkaStatus()
	if err != nil {
		return err
	}
	names, err := a.source.Dir.Resolve(a.ctx, &status)
	if errors.Is(err, fs.ErrNotExist) {
		return errMoved
	} else if err != nil {
		return err
	}
	unknown := func(base int64) bool { return base < a.Active.Base() && a.At(base).Base() != base }
	if slices.ContainsFunc(names.Bases, unknown) {
		return errMoved
	}
	return nil
}

func (a *attempt) copyParts() error {
	for i, p := range a.parts {
		if err := a.pinAhead(); err != nil {
			return err
		}
		if p.piece != nil {
			continue
		}
		producers, err := a.producersBefore(i)
		if err != nil {
			return err
		}
		if p.piece, err = a.copyPart(p, producers); err != nil {
			return err
		}
		a.unpin(p)
	}
	return nil
}

// producersBefore returns a new state at the base of a part, or with their number at the cut.
func (a *attempt) producersBefore(i int) (*txn.State, error) {
	if i == 0 {
		producers, _, err := a.firstProducers()
		return producers, err
	}
	before, dir := a.parts[i-1].piece, a.dest
	if before.isStaged {
		dir = a.staged
	}
	producers, damage, err := replay.ReadSnapshot(dir, before.Next)
	if err == nil && (producers == nil || damage != nil) {
		err = fmt.Errorf("%s does not read back as it was written", dir.Join(layout.Name(before.Next, layout.Snapshot)))
	}
	return producers, err
}

// firstProducers returns a new state at the first base, and whether the old copy has that. It
// may know more than the source, which keeps no snapshot for a segment that it has evicted.
func (a *attempt) firstProducers() (producers *txn.State, isKept bool, err error) {
	if r := a.old.record; r != nil && !a.replacing && r.SourceTruncations == a.stored.Truncations {
		var damage *segment.CorruptionError
		producers, damage, err = replay.ReadSnapshot(a.dest, a.firstBase)
		if err != nil || producers != nil && damage == nil {
			return producers, true, err
		}
	}
	if a.first == nil {
		return new(txn.State), false, nil
	}
	snapshot := a.first.AppendSnapshot(nil)
	producers, err = txn.ParseSnapshot(snapshot)
	if windows := a.first.AppendWindows(nil, snapshot); err == nil && len(windows) > 0 {
		err = producers.LoadWindows(windows, snapshot)
	}
	return producers, false, err
}

// checkUntruncated makes sure that the snapshots that were read belong to the batches.
func (a *attempt) checkUntruncated() error {
	if err := a.source.refresh(a.ctx); err != nil {
		return err
	}
	if _, err := a.Truncation.CatchUp(a.cut); err != nil {
		clear(a.pieces)
		return errMoved
	}
	return nil
}
