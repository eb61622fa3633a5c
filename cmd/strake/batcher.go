package main

import (
	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// fullBatchBytes is well below the 1 MiB that Kafka's clients and brokers allow.
const fullBatchBytes = 512 << 10

type appendFunc func(...record.Record) (log.AppendInfo, error)

// A batcher gathers records into batches of at most limit bytes. A larger record
// goes alone, so that a refusal can name its line.
type batcher struct {
	store  appendFunc
	limit  int64
	stored int64

	pending   []record.Record
	bytes     int64
	firstLine int64
}

func (b *batcher) add(r record.Record, line int64) error {
	// The deltas of a record's offset and timestamp, and so its length, can take
	// this much more in a batch than they do alone.
	const deltaBytes = 14
	size := record.EncodedSize(r) - record.HeaderSize + deltaBytes
	if b.bytes+size > b.limit {
		if err := b.flush(); err != nil {
			return err
		}
	}
	if len(b.pending) == 0 {
		b.bytes, b.firstLine = record.HeaderSize, line
	}
	b.pending, b.bytes = append(b.pending, r), b.bytes+size
	return nil
}

func (b *batcher) flush() error {
	batch := b.pending
	if len(batch) == 0 {
		return nil
	}
	b.pending = batch[:0]
	defer clear(batch)
	if _, err := b.store(batch...); err != nil {
		return &recordio.LineError{Line: b.firstLine, Err: err}
	}
	b.stored += int64(len(batch))
	return nil
}
