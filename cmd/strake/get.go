package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/log"
)

type getCommand struct {
	format                      recordio.Format
	base64, missingOK, toLogEnd bool
}

func newGetCommand() *cobra.Command {
	var g getCommand
	cmd := dirAnd("a key", &cobra.Command{
		Use:   "get DIR KEY",
		Short: "Print the newest record with a key",
		Long: `Print the newest committed record with a key in the log in DIR.

It uses the log's key index if there is one, and otherwise reads backwards until it finds
the key. It changes nothing, and works beside a writer or a running broker.

If the key has no record, or its newest is a tombstone, the exit status is 1 and nothing is
printed, except that --format json shows the tombstone. With --missing-ok that status is 0,
so that 1 only means a failure.`,
		Example: `  strake get prices-0 tea
  strake get prices-0 tea --format json --missing-ok
  strake get prices-0 AAAAKg== --base64
  strake get prices-0 -- -1`,
		RunE: g.run,
	})
	cmd.Flags().BoolVar(&g.base64, "base64", false, "KEY is in base64, as key_base64 is in JSON")
	cmd.Flags().BoolVar(&g.missingOK, "missing-ok", false, "exit 0 if the key has no record, or a tombstone")
	addFormatFlags(cmd, &g.format)
	addToLogEndFlag(cmd, &g.toLogEnd)
	return cmd
}

func (g *getCommand) run(cmd *cobra.Command, args []string) (err error) {
	dir, key := args[0], []byte(args[1])
	if g.base64 {
		if key, err = recordio.ParseBase64(args[1]); err != nil {
			return usagef("the key %.300q is not base64: %v", args[1], err)
		}
	}
	opts := readOptions(g.toLogEnd)
	opts.KeyIndex = true
	return withLog(cmd, dir, opts, func(l *log.Log) error { return g.get(cmd, l, dir, key) })
}

func (g *getCommand) get(cmd *cobra.Command, l *log.Log, dir string, key []byte) error {
	r, err := l.Lookup(cmd.Context(), key)
	if err != nil && !errors.Is(err, log.ErrNoRecord) {
		return err
	}
	o := l.Offsets()
	noteHiddenTail(cmd, dir, o)
	if o.LastStable < o.HighWatermark {
		noteUnrecoveredCommits(cmd, dir)
	}
	found := err == nil
	if found && (r.Value != nil || g.format.JSON) {
		if _, err := cmd.OutOrStdout().Write(g.format.Append(nil, r)); err != nil {
			return err
		}
	}
	switch {
	case r.Value != nil || g.missingOK:
		return nil
	case found:
		return fmt.Errorf("the key %.300q is deleted, by the tombstone at offset %d", key, r.Offset)
	}
	return fmt.Errorf("no committed record has the key %.300q", key)
}
