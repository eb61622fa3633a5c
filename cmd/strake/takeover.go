package main

import (
	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newTakeOverCommand() *cobra.Command {
	var dryRun bool
	var tier log.Tier
	cmd := oneDir(&cobra.Command{
		Use:   "take-over DIR",
		Short: "Give a tiered log its folder in the store",
		Long: `Make the log in DIR the owner of its folder in the object store, in the place of
any other, such as a copy or a restore of it that has gone further there.

The segments that only the other log has copied are deleted from the store. Those
that have left its disk are then lost.`,
		Example: `  strake take-over orders-0 --dry-run`,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts := changeOptions(true)
			opts.Tier = tier
			err := withLog(cmd, args[0], opts, func(l *log.Log) error {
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
			opts.ReadOnly = false
			return withLog(cmd, args[0], opts, func(l *log.Log) error {
				if _, err := l.TakeOver(cmd.Context()); err != nil {
					return err
				}
				notef(cmd, "the folder is now this log's")
				return nil
			})
		},
	})
	addFlag(cmd, &tier.URL, parseStoreURL, "tier", "", "the store's `URL`, for a log that has yet to be tiered")
	addDryRunFlag(cmd, &dryRun)
	return cmd
}
