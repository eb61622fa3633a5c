package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

type restoreCommand struct {
	tier   log.Tier
	from   string
	until  *seam.Point
	detach bool
}

func newRestoreCommand() *cobra.Command {
	c := restoreCommand{tier: log.Tier{Open: openStore}}
	cmd := oneDir(&cobra.Command{
		Use:   "restore DIR {--tier URL | --from BACKUP}",
		Short: "Rebuild a log from its object store or a backup",
		Long: `Rebuild a lost log in DIR from its object store, up to the last offset that was copied.

The segments stay in the store and are read from there. The new log takes its folder
there over at its first 'strake clean', unless the original has gone on meanwhile.

With --detach it copies the records out instead, into a log that has no store. That
changes nothing where they come from, so it is safe beside the live log. --from and
--until imply it. A backup of a directory of logs is restored as a whole.

--until names the first record to leave out, as 'truncate --to' does, or a time, from
which 'consume --since' would start. A batch is never split, and the transactions
that were open at that point are aborted.`,
		Example: `  strake restore orders-0 --tier s3://bucket/logs
  strake restore /mnt/new/restored-0 --tier file:///mnt/archive --name orders-0
  strake restore drill-0 --tier s3://bucket/logs --name orders-0 --detach
  strake restore orders-0 --from /mnt/backup/orders-0 --until 2024-05-01T12:00:00Z`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("from") && c.from == "" {
				return usagef("--from needs the directory of a backup")
			}
			if c.detach || c.from != "" || c.until != nil {
				return c.copyOut(cmd, args[0])
			}
			return c.attach(cmd, args[0])
		},
	})
	addFlag(cmd, &c.tier.URL, parseStoreURL, "tier", "", "the store's `URL`: file:///path or s3://bucket/prefix")
	cmd.Flags().StringVar(&c.tier.Name, "name", "", "the `NAME` of the lost log's directory, if DIR has another")
	cmd.Flags().StringVar(&c.from, "from", "", "the directory of a `BACKUP`, instead of a store")
	must(cmd.MarkFlagDirname("from"))
	cmd.MarkFlagsOneRequired("tier", "from")
	cmd.MarkFlagsMutuallyExclusive("tier", "from")
	cmd.MarkFlagsMutuallyExclusive("name", "from")
	addFlag(cmd, &c.until, parsePoint, "until", "", "leave out the records from this `POINT` on: an offset, or a time in RFC 3339")
	cmd.Flags().BoolVar(&c.detach, "detach", false, "copy the records out of the store, and leave that as it is")
	return cmd
}

// parsePoint takes a number for an offset, since it could as well be milliseconds.
func parsePoint(text string) (*seam.Point, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		offset, err := parseNumber(text)
		return &seam.Point{Value: offset}, err
	}
	ms, err := recordio.ParseTime(text)
	if err != nil {
		return nil, errors.New("want an offset, or a time such as 2024-05-01T12:00:00Z")
	}
	return &seam.Point{Value: ms, IsTime: true}, nil
}

func (c *restoreCommand) attach(cmd *cobra.Command, dir string) error {
	opts := log.Options{Tier: c.tier}
	if err := checkTarget(dir, opts); err != nil {
		return err
	}
	l, err := log.Restore(cmd.Context(), dir, opts)
	if err != nil {
		return c.explain(err)
	}
	noteRecovery(cmd, l.Recovery(), false)
	o := l.Offsets()
	if err := l.Close(); err != nil {
		return err
	}
	notef(cmd, "restored %s", offsetRange(o.LogStart, o.LogEnd))
	return nil
}

func (c *restoreCommand) copyOut(cmd *cobra.Command, dir string) error {
	done, err := copyLogs(cmd, c.from, dir, c.tier, seam.CopyOptions{Restore: true, Until: c.until})
	if err != nil {
		return c.explain(err)
	}
	notef(cmd, "restored %s; copied %s", describeCopy(done), formatSize(done.Copied))
	return nil
}

func (c *restoreCommand) explain(err error) error {
	const leastMilliseconds = 1e9
	switch {
	case errors.Is(err, fs.ErrExist) && c.from != "":
		return fmt.Errorf("%w; restore into a new directory", err)
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%w; restore into a new directory, with --name", err)
	case errors.Is(err, log.ErrNotLog) && c.from == "":
		return fmt.Errorf("%w; check --tier, and give the lost directory's name with --name", err)
	case errors.Is(err, log.ErrOffsetOutOfRange) && c.until != nil && !c.until.IsTime && c.until.Value >= leastMilliseconds:
		return fmt.Errorf("%w; a number is an offset here, so write a time as in 2024-05-01T12:00:00Z", err)
	}
	return err
}
