package log

import (
	"context"
	"fmt"
	"sync"

	"github.com/strake/strake/internal/state"
)

// A Log is one partition: an open directory of segments. It is safe for
// concurrent use.
type Log struct {
	core     *core
	writer   *writer   // nil if read-only
	observer *observer // nil unless read-only
	cleaner  *cleaner
	recovery Recovery
	close    func() error
}

// Open opens the log in dir, creating it unless the options say otherwise. The
// directory may have been written by Kafka.
//
// After a crash it cuts off what was never acknowledged, which [Log.Recovery]
// then reports. Damage to anything else is a [*CorruptionError], from Open or
// from the read that meets it, and leaves every byte as it is. A read-only log
// opens in spite of damaged segments, and serves what is intact.
func Open(dir string, opts Options) (*Log, error) {
	c, err := newCore(dir, opts)
	if err != nil {
		return nil, err
	}
	return open(context.Background(), c, nil)
}

// open takes over lock, or takes one if that is nil and the log is writable.
func open(ctx context.Context, c *core, lock *state.Lock) (l *Log, err error) {
	opts := c.options.Load()
	l = &Log{core: c}
	if opts.ReadOnly {
		l.observer, l.recovery, err = observe(ctx, c)
	} else {
		l.writer, l.recovery, err = recoverLog(ctx, c, lock)
	}
	if err != nil {
		c.remote.close()
		return nil, err
	}
	l.cleaner = newCleaner(l)
	l.close = sync.OnceValue(l.shutDown)
	if l.recovery.eventful() {
		c.emit(l.recovery)
	}
	if opts.Upkeep != nil {
		opts.Upkeep.add(l)
	}
	return l, nil
}

// Close syncs the log, aborts its open local transactions and releases it.
// Reads under way end with [ErrClosed], though bytes that [Log.Scan] or
// [Log.Fetch] has lent last as long as ever. Later calls return what the first did.
func (l *Log) Close() error { return l.close() }

func (l *Log) shutDown() error {
	if upkeep := l.core.options.Load().Upkeep; upkeep != nil {
		upkeep.remove(l)
	}
	l.cleaner.stop()
	defer l.core.remote.close()
	if l.observer != nil {
		l.observer.close()
		return nil
	}
	return l.writer.close()
}

// Dir returns the absolute path of the log's directory.
func (l *Log) Dir() string { return l.core.files.Path }

// Recovery returns what [Open] found amiss. Its slices must not be changed.
func (l *Log) Recovery() Recovery { return l.recovery }

// Offsets returns the log's bounds. Those of a closed log, or of a read-only one
// whose directory can no longer be read, are the last that were known.
func (l *Log) Offsets() Offsets { return l.latest().Offsets }

func (l *Log) latest() snapshot {
	_ = l.refresh(context.Background()) // reads report it
	return l.core.view.current()
}

// Notify sends on changed, without blocking, whenever the log's offsets may have
// moved and when it closes, until stop is called. The channel needs a buffer,
// and one channel may serve many logs. Register it before looking at the log.
// Nothing is sent once stop has returned, which may be called again, or after Close.
func (l *Log) Notify(changed chan<- struct{}) (stop func()) {
	l.core.view.watch(changed)
	if l.observer != nil {
		l.observer.poll()
	}
	return sync.OnceFunc(func() { l.core.view.unwatch(changed) })
}

// Sync makes every append that has returned, and the high watermark, survive a
// power loss.
func (l *Log) Sync() error {
	if l.writer == nil {
		return ErrReadOnly
	}
	if l.core.behind.Load() {
		if err := l.write(func(*writer) error { return nil }); err != nil {
			return err
		}
	}
	return l.writer.syncer.syncAll()
}

// Roll starts a new segment, unless the last one is empty.
func (l *Log) Roll() error { return l.write((*writer).rollNow) }

// Options returns the options in force, with their defaults filled in.
func (l *Log) Options() Options { return *l.core.options.Load() }

// Reconfigure replaces all the options of an open log, so start from
// [Log.Options]. ReadOnly, Mode, TopicID, IndexInterval and Upkeep must stay as
// they are.
func (l *Log) Reconfigure(opts Options) error {
	next, err := opts.resolve()
	if err != nil {
		return err
	}
	old := l.core.options.Load()
	if next.ReadOnly != old.ReadOnly || next.Mode != old.Mode || next.TopicID != old.TopicID ||
		next.IndexInterval != old.IndexInterval || next.Upkeep != old.Upkeep {
		return fmt.Errorf("%w: ReadOnly, Mode, TopicID, IndexInterval and Upkeep change only by reopening", ErrInvalidOptions)
	}
	if l.writer == nil {
		l.core.options.Store(next)
		return nil
	}
	return l.free(func(w *writer) error {
		facts := w.facts.Facts()
		if err := next.checkStore(&facts); err != nil {
			return err
		}
		if next.Sync != old.Sync { // so that the new promise covers the earlier appends
			if err := w.syncer.syncPublished(); err != nil {
				return err
			}
		}
		l.core.options.Store(next)
		return nil
	})
}

// write runs change alone, between appends.
func (l *Log) write(change func(*writer) error) error {
	w := l.writer
	if w == nil {
		return ErrReadOnly
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.catchUp(); err != nil {
		return err
	}
	return change(w)
}

// refresh catches a read-only log up with its writer.
func (l *Log) refresh(ctx context.Context) error {
	if l.observer == nil {
		return nil
	}
	return l.observer.refresh(ctx)
}
