package main

import (
	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newTruncateCommand() *cobra.Command {
	var (
		to     int64
		dryRun bool
	)
	cmd := oneDir(&cobra.Command{
		Use:   "truncate DIR --to OFFSET",
		Short: "Drop the newest records",
		Long: `Drop the records from an offset on, so that the log ends there.

A batch is never split: if the offset lies inside one, the records before it in
that batch go too. --dry-run shows exactly which offsets would go.`,
		Example: `  strake truncate orders-0 --to 5000 --dry-run
  strake truncate orders-0 --to 5000`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withLog(cmd, args[0], changeOptions(dryRun), func(l *log.Log) error { return truncate(cmd, l, to, dryRun) })
		},
	})
	addFlag(cmd, &to, parseNumber, "to", "", "the first `OFFSET` to drop")
	must(cmd.MarkFlagRequired("to"))
	addDryRunFlag(cmd, &dryRun)
	return cmd
}

func truncate(cmd *cobra.Command, l *log.Log, to int64, dryRun bool) error {
	o := l.Offsets()
	if to >= o.LogEnd {
		notef(cmd, "nothing to drop: the log ends at offset %d", o.LogEnd)
		return nil
	}
	plan, err := l.PlanTruncateTo(cmd.Context(), to)
	if err != nil {
		return err
	}
	first := plan.FirstDropped
	noteDropping(cmd, dryRun, first, o.LogEnd)
	if first < to {
		notef(cmd, "that includes %s, since a batch is never split", offsetRange(first, to))
	}
	if to < o.LogStart {
		notef(cmd, "the log start, %d, goes back to %d, so those offsets are handed out again", o.LogStart, to)
	}
	for _, began := range plan.Uncommitted {
		notef(cmd, "the transaction that began at offset %d loses its commit marker, so the rest of it is aborted", began)
	}
	if plan.Doubt != nil {
		notef(cmd, "cannot tell whether a transaction loses its commit marker: %v", plan.Doubt)
	}
	noteRewound(cmd, l, to, dryRun)
	if err := cmd.Context().Err(); err != nil || dryRun {
		return err
	}
	if err := l.TruncateTo(to); err != nil {
		return err
	}
	end := l.Offsets().LogEnd
	if end > to {
		notef(cmd, "aborted %s that lost records or a marker", countOf(end-to, "transaction"))
	}
	notef(cmd, "the log now ends at offset %d", end)
	return nil
}
