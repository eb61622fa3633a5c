package log

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/backup"
	"github.com/strake/strake/log/internal/logcopy"
)

// Backup makes dir a copy of the log as it is at one moment after the call, and returns the
// copy's offsets. Appends and cleaning go on meanwhile, in this process or in another. The copy
// is an ordinary log, with an id of its own and no need of a store or a volume.
//
// Called again, it copies only what is new, and drops what the log has dropped. After an error
// or a crash, dir holds the last backup or else the whole of the new one.
//
// Damage in what it copies is a [*CorruptionError]. A dir that holds anything but this log's
// backup, or one that has been written to since, is [io/fs.ErrExist], and one in use [ErrLocked].
func (l *Log) Backup(ctx context.Context, dir string) (Offsets, error) {
	job, err := newCopyJob(dir, l.Options(), seam.CopyOptions{})
	if err != nil {
		return Offsets{}, err
	}
	if _, err := l.view.Snapshot(); err != nil {
		return Offsets{}, err
	}
	source := l.asSource()
	defer appender.Decoders.Put(source.Decoder)
	report, err := backup.Log(ctx, job, source)
	if err != nil {
		return Offsets{}, err
	}
	return Offsets(report.Offsets), nil
}

// BackupDir is [Log.Backup] for the directory of a [Volume] or a broker, running or not, and for
// any other that holds logs or is one. Of the options it uses [Tier.Open], Progress, and Logger
// for warnings.
//
// The copy has all or none of each [Volume.Commit], and of each transaction of Strake's broker.
// Those that were open are aborted in it. The copy of a log that has been removed stays, with
// a warning, and refuses another log of that name until it is removed too.
func BackupDir(ctx context.Context, source, destination string, opts Options) error {
	if source == "" {
		return fmt.Errorf("%w: the source's name is empty", ErrNotLog)
	}
	_, err := copyLogs(ctx, source, destination, opts, seam.CopyOptions{})
	return err
}

// RestoreFrom says what [RestoreDetached] copies.
type RestoreFrom struct {
	// Backup is the directory of a backup. If it is empty, the records come from the store
	// that [Options.Tier] names.
	Backup string
	// UntilOffset, unless zero, is the first offset to leave out. UntilTime, unless zero, stands
	// for the first record of that time or later. At most one may be set, and for one log only.
	//
	// A batch is never split, so the records before that one in its batch are left out too.
	// The transactions that were open there are aborted.
	UntilOffset int64
	UntilTime   time.Time
}

// RestoreDetached copies a log out of a store or a backup into dir, which must be vacant, and
// returns its offsets. It changes neither, so it is safe beside the live log. The new log is
// untiered, and has an id of its own. Warnings go to [Options.Logger].
//
// A backup of a directory of logs is restored as a whole, and the offsets are then zero. An
// interrupted call leaves either no log, and can be repeated, or all.
func RestoreDetached(ctx context.Context, dir string, from RestoreFrom, opts Options) (Offsets, error) {
	how := seam.CopyOptions{Restore: true}
	switch {
	case from.UntilOffset != 0 && !from.UntilTime.IsZero():
		return Offsets{}, fmt.Errorf("%w: UntilOffset and UntilTime are both set", ErrInvalidOptions)
	case from.UntilOffset != 0:
		how.Until = &seam.Point{Value: from.UntilOffset}
	case !from.UntilTime.IsZero():
		how.Until = &seam.Point{Value: max(from.UntilTime.UnixMilli(), 0), IsTime: true}
	}
	report, err := copyLogs(ctx, from.Backup, dir, opts, how)
	if err != nil {
		return Offsets{}, err
	}
	return Offsets(report.Offsets), nil
}

func init() {
	seam.Copy = func(ctx context.Context, source, destination string, opts any, how seam.CopyOptions) (seam.CopyReport, error) {
		return copyLogs(ctx, source, destination, opts.(Options), how)
	}
}

// copyLogs copies from the store if there is no source.
func copyLogs(ctx context.Context, source, destination string, opts Options, how seam.CopyOptions) (report seam.CopyReport, err error) {
	job, err := newCopyJob(destination, opts, how)
	if err != nil {
		return report, err
	}
	if source == "" {
		if opts.Tier.URL == "" {
			return report, fmt.Errorf("%w: a restore needs a backup, or Tier.URL", ErrInvalidOptions)
		}
		l, err := prepare(destination, opts)
		if err != nil {
			return report, err
		}
		return backup.FromStore(ctx, job, l.dir.Remote)
	}
	if source, err = filepath.Abs(source); err != nil {
		return report, err
	}
	if isLog, err := backup.IsLog(vfs.At(source)); err != nil {
		return report, err
	} else if !isLog {
		if how.Until != nil {
			return report, fmt.Errorf("%w: %s is no single log, and only one of those can be restored to a point", ErrInvalidOptions, source)
		}
		return backup.Directory(ctx, job, vfs.At(source))
	}
	opened, err := job.Open(source)
	if err != nil {
		return report, err
	}
	report, err = backup.Log(ctx, job, opened)
	return report, errors.Join(err, opened.Close())
}

func newCopyJob(destination string, opts Options, how seam.CopyOptions) (*backup.Job, error) {
	if destination == "" {
		return nil, fmt.Errorf("%w: the destination's name is empty", ErrInvalidOptions)
	}
	path, err := filepath.Abs(destination)
	if err != nil {
		return nil, err
	}
	if how.Warn == nil {
		how.Warn = func(warning error) {
			if opts.Logger != nil {
				opts.Logger.Warn("copying logs", "dir", path, "error", warning)
			}
		}
	}
	t := &opts.Tier
	reading := Options{
		ReadOnly: true, MaxDecompressedBytes: opts.MaxDecompressedBytes, Clock: opts.Clock,
		Tier: Tier{Open: t.Open, CacheBytes: t.CacheBytes, Timeout: t.Timeout, Backoff: t.Backoff},
	}
	open := func(dir string) (*logcopy.Source, error) {
		l, err := Open(dir, reading)
		if err != nil {
			return nil, err
		}
		source := l.asSource()
		source.Warnings = l.recovery.Warnings
		return source, nil
	}
	return &backup.Job{CopyOptions: how, Destination: vfs.At(path), Open: open, Progress: opts.Progress}, nil
}

func (l *Log) asSource() *logcopy.Source {
	s := &logcopy.Source{
		Dir: l.dir, View: l.view, Follower: l.follower, Superblock: l.source.Superblock, Decided: l.appender.Decided,
		Decoder: l.borrowDecoder(), Close: l.Close,
	}
	if l.follower != nil {
		s.Decided = l.dir.Overlay.Decided
	}
	return s
}
