// Package logcopy stages the copy of one log, beside its writers.
//
// It keeps what it can of the old copy, reads back all that it writes, and ends the log where
// its caller's [Boundary] says. It writes only in the log's stage.
package logcopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/steps"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// Options say which log a [Copier] stages, and how.
type Options struct {
	// Destination is that of the whole run, and Name the log's place in it, or "." if it is one log.
	Destination vfs.Dir
	Name        string
	// Size is about that of the source, and is what Advance is told of as done.
	Size int64
	// Restore says that the copy is to be no backup, and MayReplace that the copy of another log gives way.
	Restore, MayReplace bool
	// RecheckShare is the chance that a segment of the old copy is read back.
	RecheckShare float64
	// IsUpkeep, unless nil, reports whether a batch after the old copy's end is one that opening it adds.
	IsUpkeep func(record.Batch) bool
	// Warn may be given the same warning again, since attempts repeat.
	Warn func(error)
	// Advance is told of bytes of the source that have been dealt with, of which some were copied.
	Advance func(done, copied int64)
}

// A Copier stages one log, perhaps several times in a run. It serves one goroutine at a time.
type Copier struct {
	ctx          context.Context
	opts         Options
	dest, staged vfs.Dir
	// shown is how much of the source's size counts as done.
	shown int64

	// pieces has what is in the stage, and damaged what is unfit in the old copy, by base.
	pieces    map[int64]*piece
	damaged   map[int64]bool
	hasStage  bool
	replacing bool
	// blamed counts the copies that were unlike a source which is intact.
	blamed int

	// These last for one call of Stage.
	source  *Source
	old     *oldCopy
	cursors Cursors
	maxPins int

	outcome Outcome
}

// An Outcome describes a copy as it was last staged.
type Outcome struct {
	Offsets seam.Offsets
	Bytes   int64
	// Committed and Aborted count the markers that the backup has added.
	Committed, Aborted int
	// Overtaken is the IsOvertaken of its [Ending].
	Overtaken bool
}

// New returns a copier that stops once ctx is done. It touches no file.
func New(ctx context.Context, opts Options) *Copier {
	if opts.IsUpkeep == nil {
		opts.IsUpkeep = func(record.Batch) bool { return false }
	}
	return &Copier{
		ctx: ctx, opts: opts, pieces: make(map[int64]*piece),
		dest: vfs.At(opts.Destination.Join(opts.Name)), staged: staging.AreaOf(opts.Destination).StageOf(opts.Name),
	}
}

// Outcome describes the copy as it was last staged.
func (c *Copier) Outcome() Outcome { return c.outcome }

// Stage leaves in the stage what turns the old copy into the source as it is at one moment,
// up to a boundary. It holds at most maxPins of the source's files open. The caller has the
// copy's lock, if there is a copy.
func (c *Copier) Stage(source *Source, cursors Cursors, end Boundary, maxPins int) (err error) {
	c.source, c.cursors, c.maxPins = source, cursors, maxPins
	defer func() { c.source, c.old = nil, nil }()
	for _, warning := range source.Warnings {
		c.opts.Warn(warning)
	}
	if c.old, err = c.inspect(); err != nil {
		return err
	}
	if err := c.recheck(c.old); err != nil {
		return err
	}
	if err := source.Retry(c.ctx, func(m *Moment) error { return c.attempt(m, end) }); err != nil {
		return err
	}
	c.opts.Advance(c.opts.Size-c.shown, 0)
	c.shown = c.opts.Size
	return nil
}

// copied counts bytes that have been written.
func (c *Copier) copied(bytes int64) {
	done := min(bytes, c.opts.Size-c.shown)
	c.shown += done
	c.opts.Advance(done, bytes)
}

// Discard takes the log out of the run.
func (c *Copier) Discard() error {
	clear(c.pieces)
	return c.pruneStage(nil)
}

// MakeStage makes the log's stage, which Stage does only if it has something to put there.
func (c *Copier) MakeStage() error {
	if c.hasStage {
		return nil
	}
	err := c.staged.Make()
	c.hasStage = err == nil
	return err
}

// An attempt stages the log as it was at a moment.
type attempt struct {
	*Copier
	*Moment
	Ending
	origin  staging.Origin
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

func (c *Copier) attempt(m *Moment, end Boundary) (err error) {
	a := &attempt{Copier: c, Moment: m, origin: staging.NewOrigin(c.source.Dir.Dir, m.Stored.ID, m.TopicID)}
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
	if a.Ending, err = end.Find(c.ctx, c.source, m); err != nil {
		return err
	}
	a.Cut = max(a.Cut, m.LogStart)
	if a.lastCRC, err = m.crcBelow(c.ctx, a.Cut); err != nil {
		return err
	}
	return steps.InOrder(a.plan, a.pinAhead, a.checkListing, a.copyParts, a.checkUntruncated, a.conclude)
}

func (a *attempt) checkSource() error {
	if a.old.record == nil {
		return nil
	}
	err := a.checkSucceeds(a.old.record, a.Moment, a.origin)
	if !errors.Is(err, fs.ErrExist) || !a.opts.MayReplace {
		return err
	}
	a.opts.Warn(fmt.Errorf("replacing the copy of %s, which is of an earlier log of that name", a.opts.Name))
	a.replacing, a.old.sealed = true, nil
	return nil
}

// plan lists the source's segments below the cut, and finds those that are there already.
func (a *attempt) plan() error {
	a.firstBase = min(a.At(a.LogStart).Base(), a.Cut)
	for _, s := range a.Between(a.firstBase, a.Cut) {
		if damage := s.Damage(); len(damage) > 0 && damage[0].Offset < a.Cut {
			return damage[0]
		}
		p := &part{segment: s, next: a.Cut}
		p.summary, p.isKnown = s.Summary()
		if s == a.Active {
			p.summary = a.ActiveSummary
		} else {
			p.next = min(a.After(s).Base(), a.Cut)
		}
		p.size = p.summary.Size
		if p.next == a.Cut && a.Cut < a.LogEnd {
			if err := p.endAt(a.ctx, a.Cut); err != nil {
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
	if r := a.old.record; r != nil && !a.replacing && r.SourceTruncations == a.Stored.Truncations {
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
	if _, err := a.Truncation.CatchUp(a.Cut); err != nil {
		clear(a.pieces)
		return errMoved
	}
	return nil
}
