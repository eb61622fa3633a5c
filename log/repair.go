package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/membership"
	"github.com/strake/strake/log/internal/repair"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
)

// Verification is what [Verify] found.
type Verification struct {
	Offsets                 Offsets
	Segments                int
	Batches, Records, Bytes int64

	// Damage is corruption: records or cursors that cannot be read, until [Repair] gives them up.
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
// own files, with the journal of a [Volume] that has left the log open and is not
// running. It changes nothing, takes no lock, and works beside a writer.
//
// Damage is reported in the result. An error means that it could not look. Of
// the options it needs only [Tier.Open], for a tiered log.
func Verify(ctx context.Context, dir string, opts Options) (Verification, error) {
	v, err := verify(ctx, dir, opts, false)
	return Verification{Offsets(v.Offsets), v.Segments, v.Batches, v.Records, v.Bytes, v.Damage, v.Rebuildable, tornWrites(v.Torn), v.Warnings}, err
}

func verify(ctx context.Context, dir string, opts Options, salvage bool) (repair.Verification, error) {
	opts.ReadOnly, opts.Upkeep = true, nil
	l, err := prepare(dir, opts)
	if err != nil {
		return repair.Verification{}, err
	}
	l.readThroughJournal(salvage)
	return repair.Verify(ctx, l.dir, l.borrowDecoder(), opts.Progress)
}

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
// If the journal of the log's [Volume] is lost, or damaged as for [RepairVolume], it goes
// on with what there is, and has a warning.
//
// With [Options.ReadOnly] it changes nothing, and returns what it would do.
func Repair(ctx context.Context, dir string, opts Options) (Repaired, error) {
	opts.Upkeep = nil
	l, err := prepare(dir, opts)
	if err != nil {
		return Repaired{}, err
	}
	if opts.ReadOnly {
		l.readThroughJournal(true)
		return l.repair(ctx, nil)
	}
	var done Repaired
	err = l.withJournal(true, func(j *journal.Journal, warnings []error) (err error) {
		warning, err := l.salvage(j, len(warnings) > 0)
		if warning != nil {
			warnings = append(warnings, warning)
		}
		if err == nil {
			done, err = l.repair(ctx, j)
		}
		done.Warnings = append(warnings, done.Warnings...)
		return err
	})
	return done, err
}

// salvage gives a member all that its journal still has for it, so that what it lacks
// afterwards is lost. With no journal, one that has lost its own becomes a plain log.
func (l *Log) salvage(j *journal.Journal, hasLost bool) (warning, err error) {
	if j == nil && !hasLost {
		return nil, nil
	}
	lock, err := l.dir.Lock(true)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, lock.Release()) }()
	stored, err := state.Read(l.dir.Dir)
	if err != nil {
		return nil, err
	}
	if j == nil || j.Volume() != stored.Membership.Volume {
		return nil, state.LeaveVolume(l.dir.Dir)
	}
	if warning, err = j.Salvage(stored.Membership.Incarnation); err != nil {
		return nil, err
	}
	_, err = j.Admit(l.dir.Dir, stored)
	return warning, err
}

func (l *Log) repair(ctx context.Context, j *journal.Journal) (Repaired, error) {
	found, err := verify(ctx, l.dir.Path, l.Options(), true)
	var lock *state.Lock
	if err == nil && !l.dir.ReadOnly {
		lock, err = l.dir.Lock(true)
	}
	if err != nil {
		return Repaired{}, err
	}
	if lock != nil {
		if _, _, err := membership.Admit(l.dir.Dir, j); err != nil { // it may have joined a volume meanwhile
			return Repaired{}, errors.Join(err, lock.Release())
		}
	}
	result, err := repair.Repair(ctx, l.dir, l.borrowDecoder(), found)
	done := Repaired{Rebuilt: result.Rebuilt, Torn: tornWrites(found.Torn), Warnings: result.Warnings}
	for _, loss := range result.Losses {
		done.Losses = append(done.Losses, Loss(loss))
	}
	if l.dir.ReadOnly {
		return done, err
	}
	if err != nil {
		return done, errors.Join(err, lock.Release())
	}
	// Recovery does the rest: it cuts a torn tail, and seals what has no index.
	if err := l.openWritable(ctx, lock, j, appender.Seat{}, nil); err != nil {
		return done, err
	}
	done.Torn = l.recovery.Torn
	return done, l.Close()
}

// Restore rebuilds a lost log in dir from its copies in the store that
// [Options.Tier] names, up to the last offset that was copied, and opens it. The
// segments stay in the store. The directory must hold no log.
//
// It changes nothing in the store. The restored log takes the folder over at its
// first pass of [Log.Clean], unless the original has gone on there meanwhile. From
// then on the original gets [ErrNotOwner], and [Remove] on it spares the copies.
//
// A local transaction whose marker had not been copied is aborted, and any other
// stays open. If the store has lost its oldest or newest copies, [Log.Recovery] has a warning.
//
// An interrupted Restore leaves either no log, and can be repeated, or the whole
// log, for [Open].
func Restore(ctx context.Context, dir string, opts Options) (*Log, error) {
	l, err := prepare(dir, opts)
	if err != nil {
		return nil, err
	}
	if opts.Tier.URL == "" || opts.ReadOnly {
		return nil, fmt.Errorf("%w: Restore needs Tier.URL, and cannot be ReadOnly", ErrInvalidOptions)
	}
	if err := staging.Settle(l.dir.Dir, false); err != nil {
		return nil, err
	}
	lock, warnings, err := repair.Restore(ctx, l.dir)
	if err == nil {
		err = l.open(ctx, lock, appender.Seat{}, warnings)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Remove deletes the log in dir, which must not be open for writing. A directory
// that does not exist is no error, and one with other files in it stays, with an error.
//
// If the log is the owner of its folder in the store, Remove deletes its copies too,
// for which it needs [Tier.Open]. Otherwise it leaves the store alone, and says why
// to [Options.Logger]. A copied or restored log is no owner before its first pass
// of [Log.Clean].
//
// A crash in the middle leaves the whole log or an empty one, unless Kafka wrote
// it last or the disk has no room even for an overwrite. Remove can be repeated.
func Remove(ctx context.Context, dir string, opts Options) error {
	l, err := prepare(dir, opts)
	if err != nil {
		return err
	}
	if opts.ReadOnly {
		return ErrReadOnly
	}
	err = l.withJournal(false, func(j *journal.Journal, _ []error) error { return l.remove(ctx, j) })
	if errors.Is(err, journal.ErrLost) { // nobody wants what that had
		return l.remove(ctx, nil)
	}
	return err
}

// remove also drops what j, unless that is nil, has kept for the log.
func (l *Log) remove(ctx context.Context, j *journal.Journal) error {
	stored, err := membership.Read(l.dir.Dir)
	if err != nil {
		return err
	}
	if other := stored.Membership.Volume; j != nil && other != 0 && other != j.Volume() {
		if err := membership.InOtherVolume(l.dir.Dir, other); !errors.Is(err, journal.ErrLost) {
			return err
		}
	}
	spared, err := repair.Remove(ctx, l.dir)
	if spared != nil {
		l.reporter.Warn("left the folder in the store as it is", spared)
	}
	if j == nil || stored.Membership.Volume != j.Volume() {
		return err
	}
	// The log may be gone though its directory, with someone else's files, is not.
	if stays, statErr := l.dir.Has(layout.OwnerFile); stays || statErr != nil {
		return cmp.Or(err, statErr)
	}
	return cmp.Or(err, j.Forget(l.dir.Dir, stored.Membership))
}
