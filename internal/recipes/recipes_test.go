package recipes

// Each block of Go in docs/recipes.md is a run of lines from this file.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

func openQueue(dir string) (*log.Log, *log.Upkeep, error) {
	upkeep := log.NewUpkeep(1, 100*time.Millisecond)
	jobs, err := log.Open(dir, log.Options{SegmentBytes: 1 << 20, Retention: log.Retention{Acknowledged: true}, Upkeep: upkeep})
	return jobs, upkeep, err
}

func consume(ctx context.Context, jobs *log.Log, me, n int64, do func(record.Record) error) (err error) {
	cursors := make([]*log.Cursor, n)
	for i := range cursors { // all must exist before one moves, since retention waits only for those that do
		if cursors[i], err = jobs.Cursor(fmt.Sprint("consumer-", i)); err != nil {
			return err
		}
	}
	acked := cursors[me].Position()
	for job, err := range jobs.Follow(ctx, acked, log.ReadCommitted) {
		mine := job.Offset%n == me
		if err == nil && mine {
			err = do(job)
		}
		if err == nil && (mine || job.Offset > acked+1000) { // with no job of its own it still frees the disk
			acked, err = job.Offset, cursors[me].Ack(job.Offset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func placeOrder(v *log.Volume, orders, outbox *log.Log, order, message record.Record) error {
	var txns []*log.Txn
	for l, r := range map[*log.Log]record.Record{orders: order, outbox: message} {
		txn, err := l.Begin()
		if err != nil {
			return err
		}
		defer func() { _ = txn.Abort() }() // does nothing after a commit
		if _, err := txn.Append(r); err != nil {
			return err
		}
		txns = append(txns, txn)
	}
	return v.Commit(txns...)
}

func addEvent(ctx context.Context, events *log.Log, key []byte, next func(last []byte) []byte) error {
	for {
		last, err := events.Lookup(ctx, key)
		if errors.Is(err, log.ErrNoRecord) {
			last.Offset = log.Absent
		} else if err != nil {
			return err
		}
		_, err = events.AppendIf(ctx, key, last.Offset, record.Record{Key: key, Value: next(last.Value)})
		if !errors.Is(err, log.ErrUnexpectedOffset) { // which says that another writer came first
			return err
		}
	}
}

func history(ctx context.Context, events *log.Log, key []byte, visit func(record.Record) (more bool)) error {
	last, err := events.Lookup(ctx, key)
	if err != nil {
		return err
	}
	for r, err := range events.Backward(last.Offset, log.ReadCommitted) {
		if err != nil || bytes.Equal(r.Key, key) && !visit(r) {
			return err
		}
	}
	return nil
}

func drill(ctx context.Context, l *log.Log, backup, scratch string, until time.Time) (*log.Log, error) {
	if _, err := l.Backup(ctx, backup); err != nil {
		return nil, err
	}
	if _, err := log.RestoreDetached(ctx, scratch, log.RestoreFrom{Backup: backup, UntilTime: until}, log.Options{}); err != nil {
		return nil, err
	}
	return log.Open(scratch, log.Options{})
}
