package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A txnEnding is how produce ends its transaction, if it has one.
type txnEnding int

const (
	noTxn txnEnding = iota
	commitTxn
	abortTxn
)

type produceCommand struct {
	format  recordio.Format
	options log.Options
	ending  txnEnding

	input   peekingReader
	batches batcher
}

func newProduceCommand() *cobra.Command {
	var p produceCommand
	cmd := oneDir(&cobra.Command{
		Use:   "produce DIR",
		Short: "Append standard input to a log, a record a line",
		Long: `Append standard input to the log in DIR, a record a line, creating the log if need be.

Lines are stored as soon as they arrive, and those that arrive together share a
batch. A bad line stops the command; the lines before it stay in the log, unless
they are part of a transaction, which is then aborted. A new log is created once
the first record has arrived or the input has ended, so a bad first line leaves nothing.`,
		Example: `  printf 'one\ntwo\n' | strake produce orders-0
  strake produce prices-0 --key-separator = --compression zstd < prices.txt
  strake consume orders-0 --format json | strake produce copy-0 --format json --txn commit`,
		RunE: func(cmd *cobra.Command, args []string) error { return p.run(cmd, args[0]) },
	})
	addFormatFlags(cmd, &p.format)
	addFlag(cmd, &p.options.Compression, record.ParseCodec, "compression", "none",
		"compress batches with this `CODEC`: none, gzip, snappy, lz4 or zstd", "none", "gzip", "snappy", "lz4", "zstd")
	addFlag(cmd, &p.options.SegmentBytes, parseStoredSize, "segment-bytes", "1GiB", "start a new segment at this `SIZE`")
	addFlag(cmd, &p.options.MaxBatchBytes, parseStoredSize, "max-batch-bytes", "16MiB", "refuse a record above this `SIZE`")
	addFlag(cmd, &p.options.Sync, parseSync, "sync", "always",
		"say `WHEN` to force records to the disk: always, never (only at the end) or an interval such as 100ms", "always", "never")
	addFlag(cmd, &p.ending, oneOf(map[string]txnEnding{"commit": commitTxn, "abort": abortTxn}, "commit or abort"), "txn", "",
		"write one transaction, with this `ENDING` at the end of input: commit or abort", "commit", "abort")
	return cmd
}

func (p *produceCommand) run(cmd *cobra.Command, dir string) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	// A quarter fills segments well, and leaves room for a codec that expands.
	p.batches.limit = min(fullBatchBytes, p.options.SegmentBytes/4, p.options.MaxBatchBytes/4)
	p.input.Reader = recordio.NewReader(newReadAhead(ctx, cmd.InOrStdin(), p.batches.flush), p.format, p.options.MaxBatchBytes)
	// Removing the log after a refusal instead could take another writer's records.
	if isVacant(dir) {
		if err := unlessInterrupted(ctx, p.checkFirstRecord); err != nil {
			return p.conclude(cmd, err)
		}
	}
	return withLog(cmd, dir, p.options, func(l *log.Log) error {
		if p.ending != noTxn {
			return p.runTransaction(cmd, l)
		}
		return p.conclude(cmd, p.copyInput(cmd, l.Append))
	})
}

// checkFirstRecord waits for the input to begin, and returns why none of it would
// be stored.
func (p *produceCommand) checkFirstRecord() error {
	first, err := p.input.peek()
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return p.nameLimit(err)
	}
	batch, err := record.AppendBatch(nil, record.Encoding{Codec: p.options.Compression}, first)
	expanded := record.EncodedSize(first) - record.HeaderSize
	switch size := int64(len(batch)); {
	case err != nil:
	case size > p.options.MaxBatchBytes,
		p.options.Compression != record.None && expanded > p.options.WithDefaults().MaxDecompressedBytes:
		err = log.ErrTooLarge
	case size > p.options.SegmentBytes:
		err = log.ErrExceedsSegment
	default:
		return nil
	}
	return p.nameLimit(&recordio.LineError{Line: p.input.Line(), Err: err})
}

// conclude adds to an error what has been stored outside a transaction.
func (p *produceCommand) conclude(cmd *cobra.Command, err error) error {
	switch stored := p.batches.stored; {
	case errors.Is(err, context.Canceled) && p.ending == noTxn && !isRegularFile(cmd.InOrStdin()):
		// That is how a stream, or typing, ends. A file would be left half stored.
		notef(cmd, "interrupted; %s stored", countOf(stored, "record"))
	case err != nil:
		return fmt.Errorf("%w; %s stored", err, countOf(stored, "record"))
	}
	return nil
}

func (p *produceCommand) runTransaction(cmd *cobra.Command, l *log.Log) error {
	txn, err := l.Begin()
	if errors.Is(err, log.ErrWrongMode) {
		return fmt.Errorf("%w; leave out --txn, or produce through the log's broker", err)
	} else if err != nil {
		return err
	}
	err = unlessInterrupted(cmd.Context(), func() error { return p.copyInput(cmd, txn.Append) })
	switch {
	case err != nil:
		return errors.Join(fmt.Errorf("%w; the transaction is aborted, with its %s", err, countOf(p.batches.stored, "record")), txn.Abort())
	case p.ending == abortTxn:
		return txn.Abort()
	}
	return txn.Commit()
}

// copyInput stores the input up to its end or its first bad line.
func (p *produceCommand) copyInput(cmd *cobra.Command, store appendFunc) (err error) {
	in, b := &p.input, &p.batches
	b.store = store
	var keyless, inSeconds int64
	for err == nil {
		var r record.Record
		if r, err = in.Read(); err == nil {
			if r.Key == nil && p.format.KeySeparator != "" {
				keyless++
			}
			if looksLikeSeconds(r.Timestamp.UnixMilli()) {
				inSeconds++
			}
			err = b.add(r, in.Line())
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	err = cmp.Or(b.flush(), err)
	if keyless > 0 {
		notef(cmd, "warning: found no %q in %s, which got a null key", p.format.KeySeparator, countOf(keyless, "line"))
	}
	if inSeconds > 0 {
		notef(cmd, "%s of the input fell in 1970; timestamps are milliseconds, not seconds", countOf(inSeconds, "timestamp"))
	}
	return p.nameLimit(err)
}

// nameLimit words the refusal of a large record in terms of the flags.
func (p *produceCommand) nameLimit(err error) error {
	bad, ok := errors.AsType[*recordio.LineError](err)
	switch {
	case ok && errors.Is(err, log.ErrExceedsSegment):
		bad.Err = fmt.Errorf("%w for the limit of %s (--segment-bytes)", recordio.ErrTooLong, formatSize(p.options.SegmentBytes))
	case ok && (errors.Is(err, log.ErrTooLarge) || errors.Is(err, recordio.ErrTooLong)):
		bad.Err = fmt.Errorf("%w for the limit of %s (--max-batch-bytes)", recordio.ErrTooLong, formatSize(p.options.MaxBatchBytes))
	}
	return err
}

func isRegularFile(in io.Reader) bool {
	file, ok := in.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
