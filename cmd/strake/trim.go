package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newTrimCommand() *cobra.Command {
	var (
		before int64
		dryRun bool
	)
	cmd := oneDir(&cobra.Command{
		Use:   "trim DIR --before OFFSET",
		Short: "Drop the oldest records",
		Long: `Drop the records below an offset, which becomes the log start, and free the
segments that lie wholly below it. The offset may not lie above the high watermark.`,
		Example: `  strake trim orders-0 --before 1200 --dry-run
  strake trim orders-0 --before latest`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withLog(cmd, args[0], changeOptions(dryRun), func(l *log.Log) error { return trim(cmd, l, before, dryRun) })
		},
	})
	addFlag(cmd, &before, parseTrimOffset, "before", "", "the first `OFFSET` to keep, or latest to keep none", "latest")
	must(cmd.MarkFlagRequired("before"))
	addDryRunFlag(cmd, &dryRun)
	return cmd
}

func parseTrimOffset(text string) (int64, error) {
	if strings.EqualFold(text, "latest") {
		return log.Latest, nil
	}
	offset, err := parseNumber(text)
	if err != nil {
		return 0, errors.New("want an offset, or latest")
	}
	return offset, nil
}

func trim(cmd *cobra.Command, l *log.Log, before int64, dryRun bool) error {
	o := l.Offsets()
	if before == log.Latest {
		before = o.HighWatermark
	}
	switch {
	case before > o.HighWatermark:
		return fmt.Errorf("offset %d lies above the high watermark; trim before %d at most", before, o.HighWatermark)
	case before <= o.LogStart:
		notef(cmd, "nothing to drop: the log starts at offset %d", o.LogStart)
		return nil
	}
	noteDropping(cmd, dryRun, o.LogStart, before)
	noteUnread(cmd, l, before, dryRun)
	if err := cmd.Context().Err(); err != nil || dryRun {
		return err
	}
	if err := l.DeleteBefore(before); err != nil {
		return err
	}
	notef(cmd, "freed %s; the log now starts at offset %d", formatSize(l.Stats().DeletedBytes), l.Offsets().LogStart)
	return nil
}

func noteDropping(cmd *cobra.Command, dryRun bool, first, end int64) {
	notef(cmd, "%s %s", tense(dryRun, "dropping", "would drop"), offsetRange(first, end))
}
