package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

type consumeCommand struct {
	from, since      int64
	last             int64
	cursor           string
	until, remaining int64 // the offset and the count at which to stop
	format           recordio.Format
	decoded          decodedFormat
	isolation        log.Isolation
	follow, toLogEnd bool
}

func newConsumeCommand() *cobra.Command {
	c := consumeCommand{until: math.MaxInt64, remaining: math.MaxInt64}
	cmd := oneDir(&cobra.Command{
		Use:   "consume DIR",
		Short: "Print the records of a log",
		Long: `Print the records of the log in DIR, a record a line, and exit at its end.

It changes no record, and works beside a writer or a running broker. On meeting
damage it names the place and exits 1, having printed what came before.

With --cursor it goes on where the last run with that name stopped. The cursor moves
over lines once they are written, so a kill may repeat some but skips none. A pipe takes
more than its reader may use, so ask for a few records with --max and not with head.

--decode prints a partition of Kafka's __consumer_offsets or __transaction_state as JSON.
A record that it cannot decode is printed in base64, with the reason.`,
		Example: `  strake consume orders-0
  strake consume orders-0 --from 1200 --max 10 --format json
  strake consume orders-0 --since 2024-05-01T12:00:00Z --isolation committed
  strake consume orders-0 --last 10 --follow
  strake consume orders-0 --cursor billing --max 100
  strake consume /var/lib/kafka/data/__consumer_offsets-7 --decode`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := c.prepareDecoding(cmd, args[0]); err != nil {
				return err
			}
			defer c.decoded.noteUndecoded(cmd)
			return withLog(cmd, args[0], readOptions(c.toLogEnd), func(l *log.Log) error { return c.run(cmd, l, args[0]) })
		},
	})
	addFlag(cmd, &c.from, parseStart, "from", "earliest", "start at this `OFFSET`, or at earliest or latest", "earliest", "latest")
	addFlag(cmd, &c.since, recordio.ParseTime, "since", "", "start at the first record of this `TIME` or later: milliseconds or RFC 3339")
	addFlag(cmd, &c.last, parseNumber, "last", "", "start `N` records before the end")
	addFlag(cmd, &c.cursor, parseCursorName, "cursor", "", "start at the cursor of this `NAME`, and move it along; a new one is at the log start")
	cmd.MarkFlagsMutuallyExclusive("from", "since", "last", "cursor")
	cmd.Flags().BoolVarP(&c.follow, "follow", "f", false, "wait for more records at the end")
	addFlag(cmd, &c.remaining, parseNumber, "max", "", "stop after `N` records")
	addFormatFlags(cmd, &c.format)
	c.decoded.addFlag(cmd)
	addIsolationFlag(cmd, &c.isolation)
	addToLogEndFlag(cmd, &c.toLogEnd)
	return cmd
}

func (c *consumeCommand) prepareDecoding(cmd *cobra.Command, dir string) error {
	switch flags := cmd.Flags(); {
	case !flags.Changed("decode"):
		return nil
	case flags.Changed("key-separator"), flags.Changed("format") && !c.format.JSON:
		return usagef("--decode prints JSON, so it takes neither --format lines nor --key-separator")
	case isDataDir(dir):
		return errDataDir(dir)
	}
	return cmp.Or(checkDir(dir), c.decoded.chooseTopic(dir))
}

func (c *consumeCommand) lineFormat() lineFormat {
	if c.decoded.topic != nil {
		return &c.decoded
	}
	return c.format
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
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if c.follow {
		noteHiddenTail(cmd, dir, l.Offsets())
		go onHangUp(os.Stdout, cancel)
	}
	switch flags := cmd.Flags(); {
	case flags.Changed("cursor"):
		return withCursor(l, c.cursor, func(cursor seam.Cursor) error { return c.resume(ctx, cmd, l, dir, cursor) })
	case flags.Changed("since"):
		noteSeconds(cmd, c.since)
		c.from, err = c.firstSince(ctx, l)
	case flags.Changed("last"):
		c.from, err = c.firstOfLast(ctx, l)
	}
	if err != nil {
		return err
	}
	err = c.read(ctx, l, &printer{out: cmd.OutOrStdout(), format: c.lineFormat()})
	switch {
	case errors.Is(err, log.ErrOffsetOutOfRange):
		return fmt.Errorf("%w; choose --from in that range, or earliest or latest", err)
	case err == nil && c.mayReachEnd():
		c.noteWhatIsLeft(cmd, dir, l.Offsets())
	}
	return err
}

func (c *consumeCommand) read(ctx context.Context, l *log.Log, out *printer) error {
	switch {
	case c.remaining == 0: // which still has its start checked
		return l.Scan(ctx, c.from, c.isolation, func(*record.View) bool { return false })
	case c.follow:
		return c.followLog(ctx, l, out)
	}
	err := l.Scan(ctx, c.from, c.isolation, func(v *record.View) bool { return v.Offset < c.until && c.print(out, v.Record()) })
	return cmp.Or(err, out.flush())
}

// mayReachEnd reports whether a read that ends well does so for lack of records.
func (c *consumeCommand) mayReachEnd() bool { return !c.follow && c.remaining > 0 }

// firstOfLast returns where the last c.last records begin. It keeps none of them, so they are
// read twice. Unless the command follows, it is to stop after them, whatever is appended.
func (c *consumeCommand) firstOfLast(ctx context.Context, l *log.Log) (int64, error) {
	o := l.Offsets()
	c.until = bound(o, c.isolation)
	switch {
	case c.last == 0:
		return c.until, nil
	case c.last >= c.until-o.LogStart:
		return log.Earliest, nil
	}
	count := int64(0)
	for r, err := range l.Backward(c.until-1, c.isolation) {
		if errors.Is(err, log.ErrOffsetOutOfRange) && c.until <= l.Offsets().LogStart { // it has been trimmed meanwhile
			break
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		count++
		if count == c.last {
			return r.Offset, nil
		}
	}
	return log.Earliest, nil
}

// bound returns the offset at which a consumer stops.
func bound(o log.Offsets, isolation log.Isolation) int64 {
	if isolation == log.ReadCommitted {
		return o.LastStable
	}
	return o.HighWatermark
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

func (c *consumeCommand) print(out *printer, r record.Record) (more bool) {
	err := out.print(r) // flush repeats it
	c.remaining--
	return err == nil && c.remaining > 0
}

func (c *consumeCommand) noteWhatIsLeft(cmd *cobra.Command, dir string, o log.Offsets) {
	if c.isolation == log.ReadCommitted && o.LastStable < o.HighWatermark {
		notef(cmd, "stopped at offset %d, where a transaction is undecided; see 'strake txn list %s'", o.LastStable, dir)
		noteUnrecoveredCommits(cmd, dir)
	}
	noteHiddenTail(cmd, dir, o)
}
