package logcopy

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/replay"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/segment"
)

// An oldCopy is what a log's place in the destination holds.
type oldCopy struct {
	names []string // sorted
	// record is nil if there is no copy.
	record *staging.Record
	// stored is zero unless it is the superblock that the last backup wrote, or a later one.
	stored state.Stored
	// sealed has the segments whose files are all there.
	sealed map[int64]*state.Entry
	// isSound says that none of the files that describe the whole log is damaged.
	isSound bool
}

func (o *oldCopy) has(name string) bool {
	_, found := slices.BinarySearch(o.names, name)
	return found
}

// CheckOldCopy refuses an old copy that is not as a backup has left it. It changes nothing.
func (c *Copier) CheckOldCopy() error {
	_, err := c.inspect()
	return err
}

// inspect reads the old copy, whose lock the caller has. It refuses one with records that
// no backup has put there.
func (c *Copier) inspect() (*oldCopy, error) {
	o := new(oldCopy)
	var err error
	if o.names, err = staging.ListSorted(c.dest); err != nil || !slices.ContainsFunc(o.names, staging.ShowsLog) {
		return o, err
	}
	if o.record, err = staging.ReadRecord(c.dest); err != nil {
		return nil, err
	}
	if c.opts.Restore {
		return nil, staging.Refuse(c.dest, "it holds a log")
	}
	if o.record == nil {
		return nil, staging.RefuseNoBackup(c.dest)
	}
	stored, owned, err := state.ReadOwned(c.dest)
	switch {
	case errors.Is(err, state.ErrLost):
	case err != nil:
		return nil, err
	case stored.Membership.Volume != 0 && c.opts.Name != ".": // which the run has locked
		return nil, staging.Refuse(c.dest, fmt.Sprintf("it was left open by a broker or a volume, and may have records in its journal; repair %s first", c.opts.Destination.Path))
	case stored.Membership.Volume != 0:
		return nil, fmt.Errorf("%w: the backup in %s is open in a volume, or was not closed with it", state.ErrLocked, c.dest.Path)
	case stored.StoreURL != "":
		return nil, staging.Refuse(c.dest, "it has been given an object store since the last backup")
	case owned:
		o.stored = stored
		if err := o.readSealed(c.dest); err != nil {
			return nil, err
		}
	}
	return o, c.checkUnwritten(o)
}

func (o *oldCopy) readSealed(dir vfs.Dir) error {
	file, sealed, err := state.ReadSummaries(dir, layout.SummariesFile)
	if err != nil {
		return err
	}
	o.sealed, o.isSound = sealed, !file.Damaged && o.stored.DamagedSlot < 0
	for base, entry := range sealed {
		info, err := dir.Stat(layout.Name(base, layout.Log))
		if vfs.IgnoreMissing(err) != nil {
			return err
		}
		whole := o.has(layout.Name(base, layout.Index)) && o.has(layout.Name(base, layout.TimeIndex))
		if err != nil || info.Size != entry.Size || !whole {
			delete(sealed, base)
		}
	}
	return nil
}

// checkUnwritten lets markers pass, since opening a log aborts its open transactions.
func (c *Copier) checkUnwritten(o *oldCopy) error {
	r := o.record
	// After a truncation, or Kafka, the offsets below the end may have been used again.
	unsure := o.stored.ID != r.ID || o.stored.Truncations != r.Truncations
	from := r.End
	if unsure {
		from = r.Cut - 1
	}
	var failure error
	written := func(offset int64) error {
		return staging.Refuse(c.dest, fmt.Sprintf("it has been written to since the last backup, at offset %d", offset))
	}
	reaches, lastCRC := false, int64(-1)
	visit := func(p segment.Piece) bool {
		switch b := p.Batch; {
		case b == nil:
			if p.Damage.Offset >= r.End && o.stored.Durable > r.End {
				failure = written(p.Damage.Offset)
			}
		case b.LastOffset() >= r.Cut && (unsure || b.LastOffset() >= r.End) && !b.IsControl() && !c.opts.IsUpkeep(b):
			failure = written(b.BaseOffset())
		case b.LastOffset() == r.Cut-1:
			lastCRC = int64(b.CRC())
		}
		return failure == nil
	}
	for _, name := range slices.Backward(o.names) {
		base, suffix, _ := layout.Parse(name)
		if strings.TrimSuffix(suffix, layout.Swap) != layout.Log {
			continue
		}
		if entry := o.sealed[base]; unsure || entry == nil || entry.End > r.End || suffix != layout.Log {
			if err := segment.Scan(c.ctx, c.dest.Join(name), visit); err != nil || failure != nil {
				return errors.Join(failure, err)
			}
		}
		if reaches = base <= from; reaches {
			break
		}
	}
	if unsure && reaches && lastCRC != r.LastCRC && o.stored.Resetting == 0 {
		return staging.Refuse(c.dest, "it has been truncated or replaced since the last backup")
	}
	return nil
}

// recheck finds the segments of the old copy that must not be kept. It reads all of their
// small files, and some of their batches.
func (c *Copier) recheck(o *oldCopy) error {
	if c.damaged == nil {
		c.damaged = make(map[int64]bool)
		for _, name := range o.names {
			base, suffix, _ := layout.Parse(name)
			if suffix != layout.Log || o.sealed[base] == nil {
				continue
			}
			err := c.checkOld(&o.sealed[base].Summary)
			if errors.Is(err, segment.ErrCorrupt) {
				c.damaged[base] = true
				c.opts.Warn(fmt.Errorf("the last backup is damaged, and takes what it can from the source again: %w", err))
			} else if err != nil {
				return err
			}
		}
	}
	for base := range c.damaged {
		delete(o.sealed, base)
	}
	return nil
}

func (c *Copier) checkOld(summary *segment.Summary) error {
	files := &segment.Dir{Path: c.dest.Path, Unmapped: true}
	s, err := files.Open(layout.Name(summary.Base, layout.Log), summary, summary.Rules())
	if err != nil {
		return err
	}
	defer s.Retire()
	if intact, err := s.IndexesIntact(c.ctx); err != nil {
		return err
	} else if !intact {
		return state.IndexDamage(s)
	}
	if _, damage, err := replay.ReadSnapshot(c.dest, summary.Next); err != nil {
		return err
	} else if damage != nil {
		return damage
	}
	if rand.Float64() >= c.opts.RecheckShare {
		return nil
	}
	return state.FirstDamage(c.ctx, s)
}

// checkSucceeds refuses a source that is not the old copy's, or has lost records that only
// the copy may still have.
func (c *Copier) checkSucceeds(r *staging.Record, m *Moment, from staging.Origin) error {
	if !r.Source.Is(from) {
		if r.Source.Path == from.Path {
			return errNoSuccessor(c.dest, fmt.Sprintf("it is the backup of an earlier log in %s, which has been deleted or replaced", from.Path))
		}
		return errNoSuccessor(c.dest, "it is the backup of another log, "+r.Source.Path)
	}
	if m.Stored.Truncations > r.SourceTruncations {
		return nil
	}
	lost := m.LogEnd < r.Safe
	uncompacted := r.Cut > min(m.Stored.GapsBelow, m.Active.Base()) && m.Stored.Generation == c.source.Superblock().Generation
	if !lost && r.Safe == r.Cut && r.LastCRC >= 0 && r.Cut > m.LogStart && uncompacted {
		crc, err := m.crcBelow(c.ctx, r.Cut)
		if err != nil {
			return err
		}
		lost = crc != r.LastCRC
	}
	if lost {
		return errNoSuccessor(c.dest, fmt.Sprintf("it has records up to offset %d that %s has lost without a truncation, as an older copy of a log would", r.Safe-1, from.Path))
	}
	return nil
}

// errNoSuccessor refuses a backup that the source does not go on from.
func errNoSuccessor(dir vfs.Dir, reason string) error {
	return staging.Refusal{Dir: dir.Path, Reason: reason, IsOtherLog: true}
}
