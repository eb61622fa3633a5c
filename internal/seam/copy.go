package seam

import "context"

// CopyOptions are those of a backup, or of a restore that copies records out.
type CopyOptions struct {
	// Restore wants a new directory, and leaves it no backup.
	Restore bool
	// Until, unless nil, is where a restored log ends.
	Until *Point
	// Prune drops the copies of the logs that a directory no longer has.
	Prune bool
	// Recheck reads all of the old copy back.
	Recheck bool
	// Warn is called by one goroutine at a time.
	Warn func(error)
}

// A Point is the first offset to leave out, or else a time in milliseconds whose first record is.
type Point struct {
	Value  int64
	IsTime bool
}

// Offsets is log.Offsets.
type Offsets struct {
	LogStart, LastStable, HighWatermark, LogEnd, Durable int64
}

// A CopyReport is what a backup or a restore has done.
type CopyReport struct {
	// IsDirectory says that the source has many logs. Otherwise Offsets are those of the copy.
	IsDirectory bool
	Offsets     Offsets
	Logs        int
	// Bytes is the size of the copy's batches, and Copied how much was written for that.
	Bytes, Copied int64
	// Committed and Aborted count the markers that were added.
	Committed, Aborted int
}

// Copy copies a log or a directory of logs, or with no source the folder that the log.Options in
// opts name. Package log sets it.
var Copy func(ctx context.Context, source, destination string, opts any, how CopyOptions) (CopyReport, error)
