package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

type consumeCommand struct {
	from, since      int64
	remaining        int64
	format           recordio.Format
	isolation        log.Isolation
	follow, toLogEnd bool
}

func newConsumeCommand() *cobra.Command {
	c := consumeCommand{remaining: math.MaxInt64}
	cmd := oneDir(&cobra.Command{
		Use:   "consume DIR",
		Short: "Print the records of a log",
		Long: `Print the records of the log in DIR, a record a line, and exit at its end.

It changes nothing, and works beside a writer or a running broker. On meeting
damage it names the place and exits 1, having printed what came before.`,
		Example: `  strake consume orders-0
  strake consume orders-0 --from 1200 --max 10 --format json
  strake consume orders-0 --since 2024-05-01T12:00:00Z --isolation committed
  strake consume orders-0 --from latest --follow`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withLog(cmd, args[0], readOptions(c.toLogEnd), func(l *log.Log) error { return c.run(cmd, l, args[0]) })
		},
	})
	addFlag(cmd, &c.from, parseStart, "from", "earliest", "start at this `OFFSET`, or at earliest or latest", "earliest", "latest")
	addFlag(cmd, &c.since, recordio.ParseTime, "since", "", "start at the first record of this `TIME` or later: milliseconds or RFC 3339")
	cmd.MarkFlagsMutuallyExclusive("from", "since")
	cmd.Flags().BoolVarP(&c.follow, "follow", "f", false, "wait for more records at the end")
	addFlag(cmd, &c.remaining, parseNumber, "max", "", "stop after `N` records")
	addFormatFlags(cmd, &c.format)
	addIsolationFlag(cmd, &c.isolation)
	addToLogEndFlag(cmd, &c.toLogEnd)
	return cmd
}

func parseStart(text string) (int64, error) {
	switch strings.ToLower(text) {
	case "earliest", "-2":
		return log.Earliest, nil
	case "latest", "-1":
		return log.Latest, nil
	}
	offset, err := parseNumber(text)
	if err != nil {
		return 0, errors.New("want earliest, latest or an offset")
	}
	return offset, nil
}

func (c *consumeCommand) run(cmd *cobra.Command, l *log.Log, dir string) (err error) {
	ctx := cmd.Context()
	if cmd.Flags().Changed("since") {
		noteSeconds(cmd, c.since)
		if c.from, err = c.firstSince(ctx, l); err != nil {
			return err
		}
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	switch {
	case c.remaining == 0: // which still has its start checked
		err = l.Scan(ctx, c.from, c.isolation, func(*record.View) bool { return false })
	case c.follow:
		noteHiddenTail(cmd, dir, l.Offsets())
		err = c.followLog(ctx, l, out)
	default:
		if err = c.scanLog(ctx, l, out); err == nil && c.remaining > 0 {
			c.noteWhatIsLeft(cmd, dir, l.Offsets())
		}
	}
	if errors.Is(err, log.ErrOffsetOutOfRange) {
		err = fmt.Errorf("%w; choose --from in that range, or earliest or latest", err)
	}
	return err
}

// firstSince returns where the records that are not older than c.since begin,
// or will.
func (c *consumeCommand) firstSince(ctx context.Context, l *log.Log) (int64, error) {
	// The end is taken first, so that nothing appended meanwhile is passed over.
	end, err := l.ListOffset(ctx, log.Latest, c.isolation)
	if err != nil {
		return 0, err
	}
	found, err := l.ListOffset(ctx, c.since, c.isolation)
	if found.Offset < 0 {
		return end.Offset, err
	}
	return found.Offset, err
}

func (c *consumeCommand) print(out *bufio.Writer, r record.Record) (more bool) {
	_, err := out.Write(c.format.Append(out.AvailableBuffer(), r)) // Flush repeats the error
	c.remaining--
	return err == nil && c.remaining > 0
}

func (c *consumeCommand) scanLog(ctx context.Context, l *log.Log, out *bufio.Writer) error {
	err := l.Scan(ctx, c.from, c.isolation, func(v *record.View) bool { return c.print(out, v.Record()) })
	return cmp.Or(err, out.Flush())
}

func (c *consumeCommand) noteWhatIsLeft(cmd *cobra.Command, dir string, o log.Offsets) {
	if c.isolation == log.ReadCommitted && o.LastStable < o.HighWatermark {
		notef(cmd, "stopped at offset %d, where a transaction is undecided; see 'strake txn list %s'", o.LastStable, dir)
		noteUnrecoveredCommits(cmd, dir)
	}
	noteHiddenTail(cmd, dir, o)
}
