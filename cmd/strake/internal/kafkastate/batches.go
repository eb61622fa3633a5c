package kafkastate

import (
	"context"
	"errors"
	"fmt"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// scanBatches shows visit the batches of a log from an offset to its present end. Unlike
// a read of records it shows markers and producers, so an open transaction hides nothing.
func scanBatches(ctx context.Context, l *log.Log, from int64, visit func(record.Batch) error) error {
	for end := l.Offsets().LogEnd; from < end; {
		fetched, err := l.Fetch(ctx, log.FetchRequest{Offset: from, Isolation: log.ReadReplica})
		if err != nil {
			return err
		}
		data, err := fetched.Bytes()
		if err := errors.Join(err, fetched.Close()); err != nil {
			return err
		}
		if err := splitBatches(data, visit); err != nil {
			return err
		}
		if fetched.NextOffset <= from { // the log ends in a gap
			return nil
		}
		from = fetched.NextOffset
	}
	return nil
}

func splitBatches(data []byte, visit func(record.Batch) error) error {
	for len(data) > 0 {
		b, rest, err := record.Split(data)
		if err != nil {
			return err
		}
		err = b.CheckCRC()
		if err == nil {
			err = visit(b)
		}
		if err != nil {
			return fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
		}
		data = rest
	}
	return nil
}

func eachRecord(d *record.Decoder, b record.Batch, visit func(*record.View) error) error {
	if err := d.Reset(b); err != nil {
		return err
	}
	for v := d.Next(); v != nil; v = d.Next() {
		if err := visit(v); err != nil {
			return err
		}
	}
	return d.Err()
}
