package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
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
	first, err := firstDropped(cmd.Context(), l, to)
	if err != nil {
		return err
	}
	if noteDropping(cmd, dryRun, first, o.LogEnd); first < to {
		notef(cmd, "that includes %s, since a batch is never split", offsetRange(first, to))
	}
	if to < o.LogStart {
		notef(cmd, "the log start, %d, goes back to %d, so those offsets are handed out again", o.LogStart, to)
	} else if err := noteLostCommits(cmd, l, first); err != nil {
		notef(cmd, "cannot tell whether a transaction loses its commit marker: %v", err)
	}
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

// noteLostCommits names the local transactions that begin below first and were
// committed from there on: the records that they keep are going to be aborted.
func noteLostCommits(cmd *cobra.Command, l *log.Log, first int64) error {
	o := l.Offsets()
	for next := first; first > o.LogStart && next < o.LogEnd; {
		fetched, err := l.Fetch(cmd.Context(), log.FetchRequest{Offset: next, Isolation: log.ReadReplica})
		if err != nil {
			return err
		}
		batches, err := fetched.Bytes()
		for err == nil && len(batches) > 0 {
			var b record.Batch
			if b, batches, err = record.Split(batches); err == nil && commitsLocalBelow(b, first) {
				notef(cmd, "the transaction that began at offset %d loses its commit marker, so the rest of it is aborted", b.ProducerID()-txn.FirstLocalID)
			}
		}
		if err = errors.Join(err, fetched.Close()); err != nil || fetched.NextOffset <= next {
			return err
		}
		next = fetched.NextOffset
	}
	return nil
}

func commitsLocalBelow(b record.Batch, offset int64) bool {
	marker, ok, _ := b.Marker() // one that does not parse commits nothing
	return ok && marker.Commit && marker.ProducerID >= txn.FirstLocalID && marker.ProducerID-txn.FirstLocalID < offset
}

// firstDropped returns the lowest offset that a truncation takes from the log.
func firstDropped(ctx context.Context, l *log.Log, to int64) (int64, error) {
	start := l.Offsets().LogStart
	if to <= start {
		return start, nil
	}
	local, err := l.ListOffset(ctx, log.EarliestLocal, log.ReadReplica)
	if err != nil {
		return 0, err
	} else if to < local.Offset {
		return 0, fmt.Errorf("offset %d is only in the object store; truncate to %d or later", to, local.Offset)
	}
	fetched, err := l.Fetch(ctx, log.FetchRequest{Offset: to, Isolation: log.ReadReplica, MaxBytes: 1})
	if err != nil {
		return 0, err
	}
	defer fetched.Close()
	batch, err := fetched.Bytes()
	if err != nil || len(batch) == 0 {
		return to, err
	}
	// The header of a batch of magic 0 or 1 does not say where it begins.
	var decoder record.Decoder
	_ = decoder.Reset(batch) // Err has it
	if v := decoder.Next(); v != nil {
		return max(start, min(to, v.Offset)), nil
	}
	return to, decoder.Err()
}
