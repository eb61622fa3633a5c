package log

import (
	"context"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

// Get returns a copy of the record at an offset, or at [Earliest]. It fails with
// [ErrNoRecord] at a marker, in a gap, and under [ReadCommitted] at an aborted record. An
// offset below the log start, or not below the isolation level's bound, is
// [ErrOffsetOutOfRange].
//
// It checks the record's whole batch, and decompresses it, so read neighbours with
// [Log.Records] or [Log.Scan].
func (l *Log) Get(ctx context.Context, offset int64, isolation Isolation) (r record.Record, err error) {
	d := l.borrowDecoder()
	err = l.read(ctx, isolation, func(now view.Snapshot) error { return now.Get(ctx, d, offset, view.Isolation(isolation), &r) })
	appender.Decoders.Put(d)
	if err != nil {
		return record.Record{}, err
	}
	return r, nil
}
