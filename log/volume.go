package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/membership"
	"github.com/strake/strake/log/internal/park"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
)

// A Volume is a directory of logs that share one sync. A synced append goes to its
// segment and to the volume's journal, and one sync of the journal acknowledges the
// appends of all logs. It is safe for concurrent use.
//
// Its logs are ordinary ones, in Kafka's files. But until the volume has been closed,
// or opened again after a crash, their last records may be in the journal alone. This
// package then uses the journal or refuses, and Kafka must not be given the directories.
type Volume struct {
	dir      vfs.Dir
	logger   *slog.Logger // may be nil
	journal  *journal.Journal
	budget   *park.Budget
	warnings []error
	roster   *membership.Roster[*Log]
	close    func() error
}

// VolumeOptions configure a volume. The zero value suits most.
type VolumeOptions struct {
	// JournalBytes bounds the journal's files, between 16 KiB and 512 MiB. By default it
	// is 128 MiB, or a sixteenth of a disk that is smaller than 2 GiB.
	JournalBytes int64
	// MaxAwake is how many logs hold descriptors, mappings and reserved space. The others
	// are parked, those unused for longest first, and wake when they are changed. By
	// default it is as many as take a third of the process's descriptors and a quarter of
	// its address space, and at most 8,192. A log stays awake beyond it while it is being
	// compacted, is short of room or has failed, and if a link leads to it from the volume.
	MaxAwake int
	// Logger, unless nil, gets the warnings of [OpenVolume], and failed checkpoints.
	Logger *slog.Logger
}

// OpenVolume opens the volume in dir, creating it if need be. The directory may already
// hold logs, which join as they are opened.
//
// After a crash it writes what the journal has into the logs' segments. Damage to the
// journal is a [*CorruptionError], and leaves every byte as it is: see [RepairVolume].
func OpenVolume(dir string, opts VolumeOptions) (*Volume, error) { return openVolume(dir, opts, false) }

func openVolume(dir string, opts VolumeOptions, salvage bool) (*Volume, error) {
	switch size := opts.JournalBytes; {
	case size != 0 && (size < journal.MinBytes || size > journal.MaxBytes):
		return nil, fmt.Errorf("%w: JournalBytes %d is not between %d and %d", ErrInvalidOptions, size, journal.MinBytes, journal.MaxBytes)
	case opts.MaxAwake < 0:
		return nil, fmt.Errorf("%w: MaxAwake is negative", ErrInvalidOptions)
	case dir == "":
		return nil, fmt.Errorf("%w: the directory's name is empty", ErrInvalidOptions)
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	v := &Volume{dir: vfs.At(path), logger: opts.Logger, budget: park.New(cmp.Or(opts.MaxAwake, defaultMaxAwake()))}
	if err := checkIsNoLog(v.dir); err != nil {
		return nil, err
	}
	if err := staging.SettleAll(v.dir); err != nil {
		return nil, err
	}
	failed := func(err error) { v.log(slog.LevelError, "the journal cannot be written or emptied", err) }
	var found journal.Recovered
	if v.journal, found, err = journal.Open(v.dir, journal.Config{Bytes: opts.JournalBytes, Salvage: salvage, Failed: failed}); err != nil {
		return nil, err
	}
	v.roster = membership.NewRoster[*Log](found.Members)
	v.warnings, v.close = found.Warnings, sync.OnceValue(v.shutDown)
	for _, warning := range v.warnings {
		v.log(slog.LevelWarn, "recovered the volume", warning)
	}
	return v, nil
}

func checkIsNoLog(dir vfs.Dir) error {
	for _, name := range [...]string{layout.StateFile, layout.EpochsFile} {
		if has, err := dir.Has(name); err != nil {
			return err
		} else if has {
			return fmt.Errorf("%w: %s is a log's directory, and a volume is the one above its logs", ErrInvalidOptions, dir.Path)
		}
	}
	return nil
}

func (v *Volume) log(level slog.Level, message string, err error) {
	if v.logger != nil {
		v.logger.Log(context.Background(), level, message, "dir", v.dir.Path, "error", err)
	}
}

// Dir returns the absolute path of the volume's directory.
func (v *Volume) Dir() string { return v.dir.Path }

// Open is the package's [Open] for the log with that name in the volume's directory. A
// name has up to three elements, such as "orders-0" or "raft/log". The log cannot be
// ReadOnly, and is closed with the volume if it has not been before.
func (v *Volume) Open(name string, opts Options) (*Log, error) {
	l, name, err := v.reserve(name, opts)
	if err != nil {
		return nil, err
	}
	seat := appender.Seat{Journal: v.journal, Slot: v.budget.NewSlot(), StaysAwake: !v.encloses(l.dir.Dir)}
	seat.Slot.Take()
	lock, err := l.dir.Lock(opts.MustExist)
	if err == nil {
		l.departed = func() { v.roster.Depart(name, l.isMember()) }
		err = l.openWritable(context.Background(), lock, v.journal, seat, nil)
	}
	if err != nil {
		seat.Slot.Free()
		v.roster.Depart(name, v.hasMember(name))
		return nil, err
	}
	v.roster.Arrive(name, l, l.dir.Dir, l.incarnation)
	return l, nil
}

// reserve prepares a log, and keeps all others from its directory until it departs.
func (v *Volume) reserve(name string, opts Options) (_ *Log, cleaned string, err error) {
	cleaned = filepath.Clean(name)
	elements := strings.Split(cleaned, string(filepath.Separator))
	switch {
	case !filepath.IsLocal(name) || cleaned == "." || len(elements) > journal.MaxDepth:
		return nil, "", fmt.Errorf("%w: %q is no relative path of 1 to %d elements inside the volume", ErrInvalidOptions, name, journal.MaxDepth)
	case layout.IsVolumeFile(strings.ToLower(elements[0])):
		return nil, "", fmt.Errorf("%w: %q is a name of the volume's own", ErrInvalidOptions, name)
	case opts.ReadOnly:
		return nil, "", fmt.Errorf("%w: a volume's logs are for writing, and Open reads any of them by its path", ErrInvalidOptions)
	}
	l, err := prepare(v.dir.Join(cleaned), opts)
	if err != nil {
		return nil, "", err
	}
	if err := v.roster.Reserve(cleaned, l.dir.Real().Path); err != nil {
		return nil, "", fmt.Errorf("%s: %w", l.dir.Path, err)
	}
	if err = v.journal.Err(); err != nil {
		err = fmt.Errorf("%w: %w", ErrFailed, err)
	} else {
		err = v.roster.CheckAlias(l.dir.Dir)
	}
	if err != nil {
		v.roster.Depart(cleaned, v.hasMember(cleaned))
		return nil, "", err
	}
	return l, cleaned, nil
}

// encloses reports whether the volume is found above a directory by any path to that.
func (v *Volume) encloses(dir vfs.Dir) bool {
	name, err := filepath.Rel(v.dir.Real().Path, dir.Real().Path)
	return err == nil && filepath.IsLocal(name) && strings.Count(name, string(filepath.Separator)) < journal.MaxDepth
}

func (v *Volume) hasMember(name string) bool {
	stored, _, err := state.ReadOwned(vfs.At(v.dir.Join(name)))
	return err != nil || stored.Membership.Volume == v.journal.Volume()
}

// Commit commits transactions on any of the volume's logs together: after a crash, all
// are committed or none is. It makes their records durable under any [SyncPolicy], and
// takes one sync if they are already. Readers may see one log's commit before another's.
//
// Once it has returned nil, nothing aborts them. If a log has no room for its marker,
// that follows when there is, and its committed readers wait until then.
//
// After an error none is committed, and each can be aborted or tried again. Only after
// [ErrFailed] is the outcome unknown until the volume is opened again.
func (v *Volume) Commit(txns ...*Txn) error {
	inner := make([]*appender.Txn, len(txns))
	for i, t := range txns {
		if t == nil || !t.txn.HasBegun() {
			return fmt.Errorf("%w: transaction %d of the commit does not come from Log.Begin", ErrInvalidOptions, i)
		}
		inner[i] = &t.txn
	}
	if v.roster.IsClosed() {
		return ErrClosed
	}
	return exported(appender.CommitAll(v.journal, inner))
}

// Remove is the package's [Remove] for a log of the volume's, which must not be open.
func (v *Volume) Remove(ctx context.Context, name string, opts Options) error {
	l, name, err := v.reserve(name, opts)
	if err != nil {
		return err
	}
	err = l.remove(ctx, v.journal)
	v.roster.Depart(name, err != nil && v.hasMember(name))
	return err
}

// Close closes the volume's logs, and leaves each a plain one that needs no journal,
// those too that a crash had left in it. Later calls return what the first did.
func (v *Volume) Close() error { return v.close() }

func (v *Volume) shutDown() error {
	err := closeLogs(v.roster.Shut())
	if v.journal.Err() != nil { // the members stay, for the next open
		return errors.Join(err, v.journal.Close(false))
	}
	allPlain := true
	for _, name := range v.roster.Members() {
		releaseErr := v.release(name)
		allPlain = allPlain && releaseErr == nil
		if releaseErr != nil && !errors.Is(releaseErr, errStaysWhole) {
			err = errors.Join(err, fmt.Errorf("%s still needs the volume: %w", v.dir.Join(name), releaseErr))
		}
	}
	return errors.Join(err, v.journal.Close(allPlain))
}

// closeLogs overlaps the syncs of many logs, with few descriptors.
func closeLogs(logs []*Log) error {
	const logsEach, maxWorkers = 32, 16
	workers := min(len(logs)/logsEach+1, maxWorkers)
	errs := make([]error, len(logs))
	var closed sync.WaitGroup
	for first := range workers {
		closed.Go(func() {
			for i := first; i < len(logs); i += workers {
				errs[i] = logs[i].Close()
			}
		})
	}
	closed.Wait()
	return errors.Join(errs...)
}

// VolumeStats is a volume's present size and what it has done since it was opened.
type VolumeStats struct {
	// Logs counts the open ones, and Awake those of them that are not parked.
	Logs, Awake int
	// Parkings counts how often a log has been parked.
	Parkings int64

	// JournalBytes is the size of the journal's files, and PendingBytes how much of that
	// is waiting for a checkpoint.
	JournalBytes, PendingBytes int64
	// Entries and WrittenBytes are what has been written to the journal, and SyncLatency
	// has each of its syncs.
	Entries, WrittenBytes int64
	SyncLatency           Latency
	// Bypasses counts the groups of appends that have synced their own segment instead,
	// because they were large or the journal had no room.
	Bypasses    int64
	Checkpoints int64
	// Err is why the journal takes no more entries, [ErrFailed] or [ErrClosed], or nil.
	Err error
}

// Stats returns the volume's statistics. It waits for no append, and looks at no log.
func (v *Volume) Stats() VolumeStats {
	j := v.journal.Stats()
	s := VolumeStats{
		Logs: v.roster.Len(), JournalBytes: j.FileBytes, PendingBytes: j.Pending, Entries: j.Entries, WrittenBytes: j.Written,
		SyncLatency: Latency(j.Syncs), Bypasses: j.Bypasses, Checkpoints: j.Checkpoints,
	}
	s.Awake, s.Parkings = v.budget.Stats()
	if v.roster.IsClosed() {
		s.Err = ErrClosed
	} else if err := v.journal.Err(); err != nil {
		s.Err = fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return s
}
