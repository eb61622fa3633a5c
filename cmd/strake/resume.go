package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// resume prints the records from a cursor on, and acknowledges them as they are written.
func (c *consumeCommand) resume(ctx context.Context, cmd *cobra.Command, l *log.Log, dir string, cursor seam.Cursor) error {
	ack := acknowledger{cursor: cursor, toFile: isRegular(os.Stdout)}
	for {
		c.from = cursor.Position()
		end := bound(l.Offsets(), c.isolation)
		out := &printer{out: cmd.OutOrStdout(), format: c.lineFormat(), written: ack.written}
		err := c.read(ctx, l, out)
		if err == nil && c.mayReachEnd() {
			c.noteWhatIsLeft(cmd, dir, l.Offsets())
			err = ack.passMarker(ctx, l, c.from, end)
		}
		if out.err != nil && !errors.Is(out.err, log.ErrTruncated) {
			return err
		}
		if cut, ok := errors.AsType[*log.TruncatedError](err); ok {
			notef(cmd, "warning: the log was truncated to offset %d, so cursor %q goes on from there", cut.Offset, c.cursor)
			continue
		}
		if !errors.Is(err, log.ErrOffsetOutOfRange) {
			return err
		}
		// Before it trims, the writer moves a cursor over markers and aborted records. So the
		// position is read after the log start.
		start := l.Offsets().LogStart
		switch position := cursor.Position(); {
		case position < start:
			return errTrimmed(dir, c.cursor, position, start)
		case position == c.from:
			return err
		}
	}
}

func errTrimmed(dir, name string, position, start int64) error {
	return advised{
		fmt.Errorf("cursor %q has missed %s: the log was trimmed, and now starts at offset %d", name, offsetRange(position, start), start),
		fmt.Sprintf("Run 'strake cursor move %s NAME --to earliest' to go on without those records.", dir),
	}
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// An acknowledger moves a cursor over what is on standard output.
type acknowledger struct {
	cursor seam.Cursor
	toFile bool
}

func (a acknowledger) written(offset int64) error {
	if a.toFile { // or a power loss could take the lines and leave the cursor
		if err := os.Stdout.Sync(); err != nil {
			return err
		}
	}
	err := a.cursor.Ack(offset)
	if cut, ok := errors.AsType[*log.TruncatedError](err); ok && cut.Offset > 0 {
		_ = a.cursor.Ack(cut.Offset - 1) // if this fails too, those records are only printed again
	}
	return err
}

// passMarker follows a read of a whole range, and acknowledges its last offset if that has no
// record. Otherwise Kafka's retention, which knows no cursor, would seem to take one there.
func (a acknowledger) passMarker(ctx context.Context, l *log.Log, from, end int64) error {
	if end <= from {
		return nil
	}
	if _, err := l.Get(ctx, end-1, log.ReadReplica); !errors.Is(err, log.ErrNoRecord) {
		return nil
	}
	return a.cursor.Ack(end - 1)
}
