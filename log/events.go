package log

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/strake/strake/log/internal/clean"
	"github.com/strake/strake/log/internal/load"
	"github.com/strake/strake/log/internal/manifest"
)

// An Event is something that a log has done besides appending: a [Recovery],
// [Rolled], [Deleted], [Compacted], [Tiered] or [BackgroundFailure]. Later
// releases may add others. An event may be kept, but not changed.
type Event interface {
	describe() (level slog.Level, message string, attributes []any)
}

// Recovery is what [Open] found amiss in a directory.
type Recovery struct {
	// Torn lists the bytes after the last intact batch, which were never promised
	// to outlast the crash. A writable open has cut them off.
	Torn []TornWrite
	// Damage lists the corruption that a read-only open met.
	Damage []*CorruptionError
	// AbortedTransactions counts the local transactions that had been left open and
	// are now aborted. If there was no room for that, Warnings says so.
	AbortedTransactions int
	// Warnings describes damaged files that the log can do without, and work that
	// is waiting for room on the disk.
	Warnings []error
}

// A TornWrite is a part of a file that a crash left unfinished.
type TornWrite struct {
	Path             string
	Position, Length int64
	// Offset is the one that the first batch in it would have had.
	Offset int64
	// SavedTo is the file that a writable open has copied it to, if there was room.
	SavedTo string
}

func tornWrites(found []load.TornWrite) (torn []TornWrite) {
	for _, t := range found {
		torn = append(torn, TornWrite(t))
	}
	return torn
}

// Rolled says that a new segment has begun.
type Rolled struct {
	BaseOffset int64
}

// Deleted says that the log start has risen, or that segments have left the
// local disk for the store.
type Deleted struct {
	LogStart int64
	Segments int
	Bytes    int64
}

// Compacted says what a compaction has dropped.
type Compacted struct {
	Records, Bytes int64
	// Passes is more than one if the keys did not fit [Compaction.KeyMapBytes].
	Passes int
}

// Tiered says what has been copied to the store.
type Tiered struct {
	Segments int
	Bytes    int64
}

// BackgroundFailure reports an error that no caller was there to get.
type BackgroundFailure struct {
	// Task is "sync", "seal", "clean", "commit", "index", or "transaction" for one that has
	// expired. Later releases may add others.
	Task string
	Err  error
}

func (r Recovery) describe() (slog.Level, string, []any) {
	return slog.LevelWarn, "recovered the log", []any{
		"torn", r.Torn, "damage", r.Damage, "aborted_transactions", r.AbortedTransactions, "warnings", errors.Join(r.Warnings...),
	}
}

func (e Rolled) describe() (slog.Level, string, []any) {
	return slog.LevelDebug, "rolled a segment", []any{"base_offset", e.BaseOffset}
}

func (e Deleted) describe() (slog.Level, string, []any) {
	level := slog.LevelInfo
	if e.Segments == 0 {
		level = slog.LevelDebug
	}
	return level, "trimmed the log", []any{"log_start", e.LogStart, "segments", e.Segments, "bytes", e.Bytes}
}

func (e Compacted) describe() (slog.Level, string, []any) {
	return slog.LevelInfo, "compacted the log", []any{"records", e.Records, "bytes", e.Bytes, "passes", e.Passes}
}

func (e Tiered) describe() (slog.Level, string, []any) {
	return slog.LevelInfo, "copied segments to the store", []any{"segments", e.Segments, "bytes", e.Bytes}
}

func (e BackgroundFailure) describe() (slog.Level, string, []any) {
	return slog.LevelError, "background work failed", []any{"task", e.Task, "error", e.Err}
}

// A reporter counts a log's events, and passes them on as the options say. It is all
// that the parts know of the world above them. It is safe for concurrent use.
type reporter struct {
	dir     string
	options atomic.Pointer[Options]

	rolls, cleanings, backgroundFailures      atomic.Int64
	deletedBytes, compactedBytes, tieredBytes atomic.Int64
}

func (r *reporter) emit(e Event) {
	o := r.options.Load()
	if o.Logger != nil {
		level, message, attributes := e.describe()
		o.Logger.Log(context.Background(), level, message, append(attributes, "dir", r.dir)...)
	}
	if o.OnEvent != nil {
		o.OnEvent(e)
	}
}

func (r *reporter) Warn(message string, err error) {
	if logger := r.options.Load().Logger; logger != nil {
		logger.Warn(message, "dir", r.dir, "error", err)
	}
}

func (r *reporter) Rolled(base int64) {
	r.rolls.Add(1)
	r.emit(Rolled{BaseOffset: base})
}

// Failed runs on a goroutine of the log's own, where a handler's panic would end the
// process. It may well come from the handler that has just failed the log by one.
func (r *reporter) Failed(task string, err error) {
	defer func() { _ = recover() }()
	r.backgroundFailures.Add(1)
	r.emit(BackgroundFailure{Task: task, Err: err})
}

func (r *reporter) Cleaning() { r.cleanings.Add(1) }

func (r *reporter) Deleted(d manifest.Trimmed) {
	r.deletedBytes.Add(d.Bytes)
	r.emit(Deleted(d))
}

func (r *reporter) Compacted(c clean.Compacted) {
	r.compactedBytes.Add(max(c.Bytes, 0))
	r.emit(Compacted(c))
}

func (r *reporter) Tiered(t clean.Tiered) {
	r.tieredBytes.Add(t.Bytes)
	r.emit(Tiered(t))
}
