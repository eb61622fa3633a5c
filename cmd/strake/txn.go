package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func newTxnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "txn",
		Short: "Find and end a hanging transaction",
		Example: `  strake txn list orders-0
  strake txn abort orders-0 --producer-id 4001`,
	}
	cmd.AddCommand(newTxnListCommand(), newTxnAbortCommand())
	return cmd
}

func newTxnListCommand() *cobra.Command {
	var asJSON bool
	cmd := oneDir(&cobra.Command{
		Use:     "list DIR",
		Short:   "List the open transactions, oldest first",
		Long:    "List the open transactions of the log in DIR. The first is what holds the last stable offset back.",
		Example: "  strake txn list orders-0",
		RunE: func(cmd *cobra.Command, args []string) error {
			return withLog(cmd, args[0], readOptions(false), func(l *log.Log) error {
				open, err := openTransactions(cmd.Context(), l)
				if err != nil {
					return err
				}
				if slices.ContainsFunc(open, isLocal) {
					noteUnrecoveredCommits(cmd, args[0])
				}
				return cmp.Or(knownDamage(l), printTransactions(cmd, open, asJSON))
			})
		},
	})
	addJSONFlag(cmd, &asJSON)
	return cmd
}

// openTransactions returns the producers that have one, the oldest first.
func openTransactions(ctx context.Context, l *log.Log) ([]log.Producer, error) {
	producers, err := l.Producers(ctx)
	producers = slices.DeleteFunc(producers, func(p log.Producer) bool { return p.TxnFirstOffset < 0 })
	slices.SortFunc(producers, func(a, b log.Producer) int { return cmp.Compare(a.TxnFirstOffset, b.TxnFirstOffset) })
	return producers, err
}

func isLocal(p log.Producer) bool { return p.ID >= txn.FirstLocalID }

// noteUnrecoveredCommits says when a local transaction may only seem open.
func noteUnrecoveredCommits(cmd *cobra.Command, dir string) {
	if volumeDir, ok := awaitsRecovery(dir); ok {
		notef(cmd, "the volume's journal may have committed a local transaction that seems open; 'strake repair %s' writes its marker", volumeDir)
	}
}

type transactionJSON struct {
	ProducerID    int64 `json:"producer_id"`
	ProducerEpoch int16 `json:"producer_epoch"`
	FirstOffset   int64 `json:"first_offset"`
	Started       int64 `json:"started"`
	Local         bool  `json:"local"`
}

func newTransactionJSON(p log.Producer) transactionJSON {
	return transactionJSON{p.ID, p.Epoch, p.TxnFirstOffset, millis(p.TxnStart), isLocal(p)}
}

func printTransactions(cmd *cobra.Command, open []log.Producer, asJSON bool) error {
	if len(open) == 0 {
		notef(cmd, "no transaction is open")
		return nil
	}
	if asJSON {
		out := json.NewEncoder(cmd.OutOrStdout())
		for _, p := range open {
			if err := out.Encode(newTransactionJSON(p)); err != nil {
				return err
			}
		}
		return nil
	}
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "PRODUCER ID\tEPOCH\tFIRST OFFSET\tSTARTED\tAGE")
	for _, p := range open {
		fmt.Fprintf(table, "%d\t%d\t%d\t%s\t%s\n", p.ID, p.Epoch, p.TxnFirstOffset, formatTime(p.TxnStart), formatAge(p.TxnStart))
	}
	return table.Flush()
}

type txnAbortCommand struct {
	producerID int64
	dryRun     bool
}

func newTxnAbortCommand() *cobra.Command {
	var a txnAbortCommand
	cmd := oneDir(&cobra.Command{
		Use:   "abort DIR --producer-id N",
		Short: "Abort an open transaction",
		Long: `Abort a producer's open transaction by appending a marker, so that the last stable
offset can move on. Its records stay in the log, hidden from committed reads.

Do this only when its coordinator never will: a transaction that was committed in
other partitions would be aborted in this one.`,
		Example: "  strake txn abort orders-0 --producer-id 4001",
		RunE:    func(cmd *cobra.Command, args []string) error { return a.run(cmd, args[0]) },
	})
	addFlag(cmd, &a.producerID, parseNumber, "producer-id", "", "the producer's id `N`, from 'strake txn list'")
	must(cmd.MarkFlagRequired("producer-id"))
	addDryRunFlag(cmd, &a.dryRun)
	return cmd
}

func (a *txnAbortCommand) run(cmd *cobra.Command, dir string) error {
	if err := checkNoReplica(dir); err != nil {
		return err
	}
	// A writable open aborts local transactions unasked, so only a read can find one.
	var doubtful *log.Producer // a volume's journal may have committed it
	err := withLog(cmd, dir, readOptions(false), func(l *log.Log) error {
		p, found, err := a.find(cmd.Context(), l)
		if err != nil {
			return err
		} else if !found {
			return fmt.Errorf("producer %d has no open transaction; 'strake txn list %s' shows those that do", a.producerID, dir)
		}
		unless := ""
		if _, ok := awaitsRecovery(dir); ok && isLocal(p) {
			doubtful, unless = &p, ", unless the volume's journal has committed it"
		}
		notef(cmd, "%s the transaction of producer %d, open since offset %d%s", tense(a.dryRun, "aborting", "would abort"), p.ID, p.TxnFirstOffset, unless)
		return nil
	})
	if err != nil || a.dryRun {
		return err
	}
	return withLog(cmd, dir, changeOptions(false), func(l *log.Log) error {
		p, found, err := a.find(cmd.Context(), l)
		if found {
			marker := record.Marker{ProducerID: p.ID, ProducerEpoch: p.Epoch, CoordinatorEpoch: max(p.CoordinatorEpoch, 0)}
			_, err = l.EndTransaction(marker, txn.SameEpoch)
		} else if err == nil && doubtful != nil {
			err = checkAborted(cmd.Context(), l, *doubtful)
		}
		if err == nil {
			o := l.Offsets()
			notef(cmd, "the last stable offset is now %d, and the high watermark %d", o.LastStable, o.HighWatermark)
		}
		return err
	})
}

// checkAborted returns an error if recovery has committed a transaction instead.
func checkAborted(ctx context.Context, l *log.Log, p log.Producer) error {
	first := max(p.TxnFirstOffset, l.Offsets().LogStart)
	committed := false
	err := l.Scan(ctx, first, log.ReadCommitted, func(v *record.View) bool {
		committed = v.Offset == p.TxnFirstOffset
		return false
	})
	if committed {
		return fmt.Errorf("the transaction of producer %d is committed, as the volume's journal had decided", p.ID)
	}
	return err
}

func (a *txnAbortCommand) find(ctx context.Context, l *log.Log) (_ log.Producer, found bool, err error) {
	open, err := openTransactions(ctx, l)
	if i := slices.IndexFunc(open, func(p log.Producer) bool { return p.ID == a.producerID }); i >= 0 {
		return open[i], true, nil
	}
	return log.Producer{}, false, err
}
