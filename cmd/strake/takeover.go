package main

import (
	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newTakeOverCommand() *cobra.Command {
	var dryRun bool
	cmd := oneDir(&cobra.Command{
		Use:   "take-over DIR",
		Short: "Give a tiered log its folder in the store back",
		Long: `Make the log in DIR the owner of its folder in the object store, in the place of a
copy or a restore of it that has gone further there.

The segments that only the other log has copied are deleted from the store. Those
that have left its disk are then lost.`,
		Example: `  strake take-over orders-0 --dry-run`,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := withLog(cmd, args[0], changeOptions(true), func(l *log.Log) error {
				planned, err := l.TakeOver(cmd.Context())
				if err == nil {
					notef(cmd, "%s %s (%s) that only another log has copied",
						tense(dryRun, "dropping", "would drop"), countOf(planned.Segments, "segment"), formatSize(planned.Bytes))
				}
				return err
			})
			if dryRun || err != nil {
				return err
			}
			return withLog(cmd, args[0], changeOptions(false), func(l *log.Log) error {
				if _, err := l.TakeOver(cmd.Context()); err != nil {
					return err
				}
				notef(cmd, "the folder is now this log's")
				return nil
			})
		},
	})
	addDryRunFlag(cmd, &dryRun)
	return cmd
}
