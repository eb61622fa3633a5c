package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// KRaft's snapshots of a cluster's metadata are batches, like a segment.
const (
	kraftSnapshot = ".checkpoint"
	kraftPartial  = ".part" // follows that while one is being written
	bootstrapFile = "bootstrap" + kraftSnapshot
)

func newDumpCommand() *cobra.Command {
	var d dumper
	cmd := &cobra.Command{
		Use:   "dump DIR|FILE...",
		Short: "Print batch headers, markers, indexes, snapshots and journals",
		Long: `Print what the files of a log hold, without opening the log: the batch headers and
markers of a .log or of KRaft's .checkpoint, the entries of an .index, .timeindex,
.txnindex or .snapshot, and the leader epochs. A directory stands for its log's files.

Of a volume it prints the frames and entries of the journal's files, and the last sync
that strake-volume records. The segments of a log that is still in a volume may lack
its last records, and a warning says so.

Damage is shown in its place and the dump goes on after it; the exit status is then 1.`,
		Example: `  strake dump orders-0
  strake dump orders-0/00000000000000000000.log --records
  strake dump orders-0/*.txnindex
  strake dump data/strake-journal.a --batches`,
		Args: cobra.MinimumNArgs(1),
		RunE: d.run,
	}
	cmd.Flags().BoolVar(&d.records, "records", false, "print the records of each batch too, as JSON")
	cmd.Flags().BoolVar(&d.batches, "batches", false, "print the batches in a journal's entries too")
	return cmd
}

// A dumper prints files. Its writer keeps the first error, which Flush returns.
type dumper struct {
	records, batches bool
	cmd              *cobra.Command
	out              *bufio.Writer
	decoder          record.Decoder
	damaged          int
	// noted has the directories whose membership has been looked at, and names the logs
	// of each volume whose journal has been printed.
	noted map[string]bool
	names map[string]map[int64]string
}

// notef keeps a note in its place among the lines, on a terminal.
func (d *dumper) notef(format string, args ...any) {
	_ = d.out.Flush() // the next one repeats the error
	notef(d.cmd, format, args...)
}

// A dumpFunc prints a file whose name begins with base.
type dumpFunc func(ctx context.Context, path string, base int64) error

func (d *dumper) run(cmd *cobra.Command, paths []string) (outcome error) {
	d.cmd, d.out = cmd, bufio.NewWriter(cmd.OutOrStdout())
	d.noted, d.names = make(map[string]bool), make(map[string]map[int64]string)
	var writeErr error
	for _, path := range paths {
		err := d.dumpPath(cmd.Context(), path)
		if writeErr = d.out.Flush(); writeErr != nil {
			break
		}
		if cmd.Context().Err() != nil {
			return cmd.Context().Err()
		} else if err != nil {
			report(cmd, err)
			outcome = errReported
		}
	}
	if d.damaged > 0 {
		return fmt.Errorf("found damage in %s; 'strake verify' tells whether records are lost", countOf(d.damaged, "place"))
	}
	return cmp.Or(outcome, writeErr)
}

func (d *dumper) dumpPath(ctx context.Context, path string) error {
	if info, err := os.Stat(path); err != nil {
		return err
	} else if !info.IsDir() {
		if _, suffix, _ := layout.Parse(filepath.Base(path)); suffix == layout.Log {
			defer d.noteMembership(filepath.Dir(path))
		}
		return d.dumpFile(ctx, path)
	}
	isShown := d.isShownInDir
	if isVolumeDir(path) && !isLogDir(path) {
		isShown = func(name string) bool {
			return name == layout.VolumeFile || isJournalFile(name) || isSetAsideFile(name)
		}
		if err := d.noteLostFiles(path); err != nil {
			return err
		}
	} else if isDataDir(path) {
		return errDataDir(path)
	}
	defer d.noteMembership(path) // the journal may have all of a log's segments
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	var failures []error
	found := false
	for _, entry := range entries {
		if !isShown(entry.Name()) {
			continue
		}
		found = true
		file := filepath.Join(path, entry.Name())
		err := d.dumpFile(ctx, file)
		if errors.Is(err, os.ErrNotExist) {
			err = brokenLink(file) // retention may remove any other file at any time
		}
		failures = append(failures, err)
		if err := cmp.Or(ctx.Err(), d.out.Flush()); err != nil {
			return err
		}
	}
	if !found && !isMember(path) {
		return fmt.Errorf("%s holds no file of a log", path)
	}
	return errors.Join(failures...)
}

// isShownInDir reports whether a directory stands for a file in it. A segment's
// files that are on their way in or out, or were set aside, are shown only by name.
func (d *dumper) isShownInDir(name string) bool {
	stem := withoutStage(name)
	switch {
	case stem == bootstrapFile:
		return true
	case !layout.IsLogFile(name):
		return false
	case filepath.Ext(stem) == kraftSnapshot:
		return true
	case filepath.Ext(name) == layout.Torn, filepath.Ext(name) == layout.Damaged:
		return false
	}
	return stem == name && d.dumpFuncFor(name) != nil
}

// withoutStage removes the suffixes of a file that is on its way in or out.
func withoutStage(name string) string {
	for _, suffix := range []string{layout.Deleted, layout.Swap, layout.Cleaned, kraftPartial} {
		name = strings.TrimSuffix(name, suffix)
	}
	return name
}

func (d *dumper) dumpFile(ctx context.Context, path string) error {
	name := filepath.Base(path)
	dump := d.dumpFuncFor(name)
	if dump == nil {
		return fmt.Errorf("%s is not named like a segment, an index, a snapshot, a .checkpoint, %s or a volume's file", path, layout.EpochsFile)
	}
	base, _, _ := layout.Parse(name)
	fmt.Fprintf(d.out, "file %s\n", path)
	return dump(ctx, path, max(base, 0))
}

func (d *dumper) dumpFuncFor(name string) dumpFunc {
	switch {
	case name == layout.VolumeFile:
		return d.dumpMark
	case layout.IsVolumeFile(name):
		return d.dumpJournal
	}
	name = withoutStage(name)
	switch filepath.Ext(name) {
	case layout.Log, layout.Torn, layout.Damaged, kraftSnapshot:
		return d.dumpBatches
	case layout.Index:
		return wholeFile(d.dumpOffsetIndex)
	case layout.TimeIndex:
		return wholeFile(d.dumpTimeIndex)
	case layout.TxnIndex:
		return wholeFile(d.dumpTxnIndex)
	case layout.Snapshot:
		return wholeFile(d.dumpSnapshot)
	case layout.Kafka07:
		return refuseKafka07
	}
	if name == layout.EpochsFile {
		return wholeFile(d.dumpEpochs)
	}
	return nil
}

func refuseKafka07(_ context.Context, path string, _ int64) error {
	return fmt.Errorf("%s is in the format of Kafka 0.7, which has no record batches", path)
}

func (d *dumper) damagef(position int64, format string, args ...any) {
	d.damaged++
	fmt.Fprintf(d.out, "damage position=%d reason=%q\n", position, fmt.Sprintf(format, args...))
}

func (d *dumper) dumpBatches(ctx context.Context, path string, _ int64) error {
	return segment.Scan(ctx, path, func(p segment.Piece) bool {
		if p.Damage != nil {
			d.damagef(p.Damage.Position, "%s: %s", countOf(p.Damage.Length, "byte"), p.Damage.Reason)
		} else {
			d.dumpBatch(p.Batch, p.Position)
		}
		_, err := d.out.Write(nil)
		return err == nil
	})
}

func (d *dumper) dumpBatch(b record.Batch, position int64) {
	printBatchHeader(d.out, b, position)
	marker, isMarker, err := b.Marker()
	switch {
	case isMarker:
		ending := "abort"
		if marker.Commit {
			ending = "commit"
		}
		fmt.Fprintf(d.out, "  marker type=%s coordinator_epoch=%d\n", ending, marker.CoordinatorEpoch)
	case err == nil && d.records:
		_ = d.decoder.Reset(b) // Err has it
		for v := d.decoder.Next(); v != nil; v = d.decoder.Next() {
			_, _ = d.out.Write(recordio.Format{JSON: true}.Append(append(d.out.AvailableBuffer(), "  "...), v.Record()))
		}
		err = d.decoder.Err()
	}
	if err != nil {
		d.damagef(position, "%v", err)
	}
}

func printBatchHeader(w io.Writer, b record.Batch, position int64) {
	fmt.Fprintf(w, "batch position=%d base_offset=%d last_offset=%d count=%d size=%d magic=%d codec=%v crc=%08x leader_epoch=%d max_timestamp=%d",
		position, b.BaseOffset(), b.LastOffset(), b.Count(), b.Size(), b.Magic(), b.Codec(), b.CRC(), b.LeaderEpoch(), b.MaxTimestamp())
	if b.ProducerID() != record.NoProducer {
		fmt.Fprintf(w, " producer_id=%d producer_epoch=%d base_sequence=%d", b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
	}
	if horizon, ok := b.DeleteHorizon(); ok {
		fmt.Fprintf(w, " delete_horizon=%d", horizon)
	}
	if b.IsLogAppendTime() {
		fmt.Fprint(w, " log_append_time")
	}
	if b.IsTransactional() {
		fmt.Fprint(w, " transactional")
	}
	if b.IsControl() {
		fmt.Fprint(w, " control")
	}
	fmt.Fprintln(w)
}
