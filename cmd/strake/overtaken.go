package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

// noteUnread says which cursors lose records if the log start rises to an offset.
func noteUnread(cmd *cobra.Command, l *log.Log, start int64, dryRun bool) {
	behind := slices.DeleteFunc(cursorsToNote(cmd, l), func(c log.CursorInfo) bool { return c.Position >= start })
	if len(behind) == 0 {
		return
	}
	o := l.Offsets()
	end := recordsEnd(l, o, start)
	for _, c := range behind {
		if first := max(c.Position, o.LogStart); first < end {
			notef(cmd, "cursor %q %s %s, which it has not read", c.Name, tense(dryRun, "loses", "would lose"), offsetRange(first, end))
		}
	}
}

// recordsEnd returns the offset after the last record below another that is, or may yet be,
// committed. What cannot be read counts as one.
func recordsEnd(l *log.Log, o log.Offsets, below int64) int64 {
	if below > o.LastStable {
		return below
	}
	for r, err := range l.Backward(below-1, log.ReadCommitted) {
		if err != nil {
			return below
		}
		return r.Offset + 1
	}
	return o.LogStart
}

// noteRewound says which cursors go back if the log is truncated to an offset.
func noteRewound(cmd *cobra.Command, l *log.Log, to int64, dryRun bool) {
	for _, c := range cursorsToNote(cmd, l) {
		if c.Position > to {
			notef(cmd, "cursor %q %s back from offset %d to %d", c.Name, tense(dryRun, "goes", "would go"), c.Position, to)
		}
	}
}

// cursorsToNote only warns of a failure, since the command does not need them.
func cursorsToNote(cmd *cobra.Command, l *log.Log) []log.CursorInfo {
	cursors, err := l.Cursors(cmd.Context())
	if err != nil && cmd.Context().Err() == nil {
		notef(cmd, "cannot tell what this means for the log's cursors: %v", err)
	}
	return cursors
}
