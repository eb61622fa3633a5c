package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newRestoreCommand() *cobra.Command {
	tier := log.Tier{Open: openStore}
	cmd := oneDir(&cobra.Command{
		Use:   "restore DIR --tier URL",
		Short: "Rebuild a lost log from its object store",
		Long: `Rebuild a lost log in DIR from its object store, up to the last offset that was copied.

The segments stay in the store and are read from there. The new log takes its folder
there over at its first 'strake clean', unless the original has gone on meanwhile.`,
		Example: `  strake restore orders-0 --tier s3://bucket/logs
  strake restore /mnt/new/restored-0 --tier file:///mnt/archive --name orders-0`,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts := log.Options{Tier: tier}
			if err := checkTarget(args[0], opts); err != nil {
				return err
			}
			l, err := log.Restore(cmd.Context(), args[0], opts)
			switch {
			case errors.Is(err, fs.ErrExist):
				return fmt.Errorf("%w; restore into a new directory, with --name", err)
			case errors.Is(err, log.ErrNotLog):
				return fmt.Errorf("%w; check --tier, and give the lost directory's name with --name", err)
			case err != nil:
				return err
			}
			noteRecovery(cmd, l.Recovery(), false)
			o := l.Offsets()
			if err := l.Close(); err != nil {
				return err
			}
			notef(cmd, "restored %s", offsetRange(o.LogStart, o.LogEnd))
			return nil
		},
	})
	addFlag(cmd, &tier.URL, parseStoreURL, "tier", "", "the store's `URL`: file:///path or s3://bucket/prefix")
	must(cmd.MarkFlagRequired("tier"))
	cmd.Flags().StringVar(&tier.Name, "name", "", "the `NAME` of the lost log's directory, if DIR has another")
	return cmd
}
