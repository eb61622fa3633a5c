package log

import (
	"context"
	"errors"
	"log/slog"
)

// An Event is something that a log has done besides appending: a [Recovery],
// [Rolled], [Deleted], [Compacted], [Tiered] or [BackgroundFailure]. Later
// releases may add others. An event may be kept, but not changed.
type Event interface {
	describe() (level slog.Level, message string, attributes []any)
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
	// Task is "sync", "seal" or "clean". Later releases may add others.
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

func (c *core) emit(e Event) {
	o := c.options.Load()
	if o.Logger != nil {
		level, message, attributes := e.describe()
		o.Logger.Log(context.Background(), level, message, append(attributes, "dir", c.files.Path)...)
	}
	if o.OnEvent != nil {
		o.OnEvent(e)
	}
}

// inBackground runs a task unless the log has stopped, and reports its failure.
func (c *core) inBackground(task string, run func() error) {
	if c.writable() != nil {
		return
	}
	if err := run(); err != nil && !errors.Is(err, ErrClosed) {
		c.meters.backgroundFailures.Add(1)
		c.emit(BackgroundFailure{Task: task, Err: err})
	}
}
