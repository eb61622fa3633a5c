package log

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/clean"
	"github.com/strake/strake/log/internal/follow"
	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
	"github.com/strake/strake/log/internal/staging"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/tier"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/segment"
)

// A Log is one partition: an open directory of segments. It is safe for
// concurrent use.
type Log struct {
	dir      *load.Dir
	view     *view.View
	reporter *reporter
	// appender refuses every change if the log is read-only, and only then is there a
	// follower. The one that keeps the view up to date is also the source.
	appender *appender.Appender
	follower *follow.Follower
	source   clean.Source
	cleaner  *clean.Cleaner
	keys     *keys.Index // nil without KeyIndex
	recovery Recovery
	close    func() error
	// In a volume, incarnation is what the journal knows the log by, and departed tells
	// the volume that it has closed.
	incarnation int64
	departed    func()
	// forget, unless nil, drops the entries that an earlier run has left, once it is closed.
	forget func()

	reconfiguring sync.Mutex // keeps the parts' options the same as the reporter's
}

// Open opens the log in dir, creating it unless the options say otherwise. The
// directory may have been written by Kafka.
//
// After a crash it cuts off what was never acknowledged, which [Log.Recovery]
// then reports. Damage to anything else is a [*CorruptionError], from Open or
// from the read that meets it, and leaves every byte as it is. A read-only log
// opens in spite of damaged segments, and serves what is intact.
//
// A log that a [Volume] was not closed with is opened with that volume's journal, and
// is corrupt without it. While the volume runs, it can only be read.
func Open(dir string, opts Options) (*Log, error) {
	l, err := prepare(dir, opts)
	switch {
	case err != nil:
	case opts.ReadOnly:
		l.readThroughJournal(false)
		err = l.open(context.Background(), nil, appender.Seat{}, nil)
	default:
		err = l.withJournal(false, func(j *journal.Journal, warnings []error) error {
			lock, err := l.dir.Lock(opts.MustExist)
			if err != nil {
				return err
			}
			return l.openWritable(context.Background(), lock, j, appender.Seat{}, warnings)
		})
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// prepare returns a log that has yet to look at its directory.
func prepare(path string, opts Options) (*Log, error) {
	o, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, fmt.Errorf("%w: the directory's name is empty", ErrNotLog)
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	files := vfs.At(path)
	if o.ReadOnly {
		if files, err = staging.AsSwitched(files); err != nil {
			return nil, err
		}
	}
	dir := &load.Dir{
		Dir: files, Remote: new(tier.Remote),
		Segments: &segment.Dir{Path: path, IndexInterval: o.IndexInterval, Unmapped: o.ReadOnly, Snapshots: true},
		ReadOnly: o.ReadOnly, Standalone: o.Mode == Standalone, Replicated: o.Mode == Replicated,
		TopicID: o.TopicID, ProducerExpiry: o.ProducerExpiry, Now: o.now(),
	}
	l := &Log{dir: dir, view: view.New(dir.Dir), reporter: &reporter{dir: path}}
	l.setOptions(o)
	return l, nil
}

// open puts the parts together. It takes over the lock, which is nil if the log is read-only.
func (l *Log) open(ctx context.Context, lock *state.Lock, seat appender.Seat, warnings []error) (err error) {
	var found *load.Result
	var m *manifest.Manifest
	r, config := &l.recovery, l.options().forAppender()
	if l.dir.ReadOnly {
		l.follower, found, err = follow.Open(ctx, l.dir, l.view)
		l.appender, l.source = appender.ReadOnly(l.dir, config), l.follower
	} else {
		m, found, err = manifest.Open(ctx, l.dir, lock, l.view, config.Policy, seat.Memberships, l.reporter)
	}
	if m != nil {
		l.appender, r.AbortedTransactions, err = appender.Open(l.dir, found, l.view, m, seat, config, l.reporter)
		l.source = l.appender
	}
	if err != nil {
		return err
	}
	if o := l.options(); o.KeyIndex {
		l.keys = keys.New(l.dir.Dir, o.ReadOnly, l.view, l.reporter)
		l.keys.SetReadLimit(o.readLimit())
		if m != nil {
			l.appender.SetKeys(l.keys)
		}
	}
	l.cleaner = clean.New(l.dir, found, l.view, l.source, l.appender, m, l.keys, l.reporter)
	l.cleaner.Configure(l.options().forCleaner())
	l.close = sync.OnceValue(l.shutDown)
	r.Torn, r.Damage, r.Warnings = tornWrites(found.Torn), found.Damage, slices.Concat(found.Warnings, warnings)
	if len(r.Torn)+len(r.Damage)+r.AbortedTransactions+len(r.Warnings) > 0 {
		l.reporter.emit(*r)
	}
	if upkeep := l.options().Upkeep; upkeep != nil {
		upkeep.add(l)
	}
	return nil
}

// Close syncs the log, aborts its open local transactions and releases it.
// Reads under way end with [ErrClosed], though bytes that [Log.Scan] or
// [Log.Fetch] has lent last as long as ever. Later calls return what the first did.
func (l *Log) Close() error { return l.close() }

func (l *Log) shutDown() error {
	if upkeep := l.options().Upkeep; upkeep != nil {
		upkeep.remove(l)
	}
	if l.departed != nil {
		defer l.departed()
	}
	if l.forget != nil {
		defer l.forget()
	}
	l.cleaner.Stop()
	if l.keys != nil {
		l.keys.Close(l.appender.Err() != nil)
	}
	defer l.dir.Remote.Cache.Clear()
	return l.source.Close()
}

// Dir returns the absolute path of the log's directory.
func (l *Log) Dir() string { return l.dir.Path }

// Recovery returns what [Open] found amiss. Its slices must not be changed.
func (l *Log) Recovery() Recovery { return l.recovery }

// Offsets returns the log's bounds. Those of a closed log, or of a read-only one
// whose directory can no longer be read, are the last that were known.
func (l *Log) Offsets() Offsets { return Offsets(l.latest().Offsets) }

// Notify sends on changed, without blocking, whenever the log's offsets may have
// moved and when it closes, until stop is called. The channel needs a buffer,
// and one channel may serve many logs. Register it before looking at the log.
// Nothing is sent once stop has returned, which may be called again, or after Close.
func (l *Log) Notify(changed chan<- struct{}) (stop func()) { return l.Watch(view.Signal(changed)) }

// Watch is [Log.Notify] with a call in place of a send, which can say which log changed.
// The log's readers and writers wait for changed, so it must be brief, and must not call
// the log or stop, nor take a lock that is held around such a call.
func (l *Log) Watch(changed func()) (stop func()) {
	stop = l.view.Watch(changed)
	if l.follower != nil {
		l.follower.Poll()
	}
	return stop
}

// Sync makes every append and acknowledgement that has returned, and the high watermark,
// survive a power loss.
func (l *Log) Sync() error { return l.appender.Sync() }

// Roll starts a new segment, unless the last one is empty.
func (l *Log) Roll() error { return l.appender.Roll() }

// Options returns the options in force, with their defaults filled in.
func (l *Log) Options() Options { return *l.options() }

// Reconfigure replaces all the options of an open log, so start from
// [Log.Options]. ReadOnly, Mode, TopicID, IndexInterval, KeyIndex and Upkeep must
// stay as they are.
func (l *Log) Reconfigure(opts Options) error {
	next, err := opts.resolve()
	if err != nil {
		return err
	}
	l.reconfiguring.Lock()
	defer l.reconfiguring.Unlock()
	if old := l.options(); next.ReadOnly != old.ReadOnly || next.Mode != old.Mode || next.TopicID != old.TopicID ||
		next.IndexInterval != old.IndexInterval || next.KeyIndex != old.KeyIndex || next.Upkeep != old.Upkeep {
		return fmt.Errorf("%w: ReadOnly, Mode, TopicID, IndexInterval, KeyIndex and Upkeep change only by reopening", ErrInvalidOptions)
	}
	if err := l.appender.Reconfigure(next.forAppender()); err != nil {
		return err
	}
	l.cleaner.Configure(next.forCleaner())
	if l.keys != nil {
		l.keys.SetReadLimit(next.readLimit())
	}
	l.setOptions(next)
	l.view.Stir()
	return nil
}

func (l *Log) options() *Options { return l.reporter.options.Load() }

func (l *Log) setOptions(o *Options) {
	l.dir.Remote.Configure(o.forStore(l.dir.Path))
	l.reporter.options.Store(o)
}
