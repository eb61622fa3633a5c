package log

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/keys"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

// Absent tells [Log.AppendIf] to expect a key with no record.
const Absent = math.MinInt64

var errNoKeyIndex = fmt.Errorf("%w: Lookup and AppendIf need KeyIndex", ErrInvalidOptions)

// Lookup returns a copy of the newest committed record with a key, or fails with [ErrNoRecord].
// A tombstone is a record, until compaction removes it. It needs [Options.KeyIndex].
//
// It sees up to the high watermark, so a transaction that is open hides only its own records.
// It first reads what the index has yet to, which is the whole log if its files are missing.
func (l *Log) Lookup(ctx context.Context, key []byte) (r record.Record, err error) {
	if l.keys == nil {
		return record.Record{}, errNoKeyIndex
	}
	d := l.borrowDecoder()
	err = l.read(ctx, ReadReplica, func(now view.Snapshot) error {
		if key == nil {
			return keys.ErrNoKey
		}
		return l.keys.Lookup(ctx, &now, d, key, &r)
	})
	appender.Decoders.Put(d)
	if err != nil {
		return record.Record{}, err
	}
	return r, nil
}

// AppendIf is [Log.Append] if the newest record with a key is at an offset, or for [Absent] if
// there is none. Otherwise it fails with [ErrUnexpectedOffset], as it does while a transaction
// that has written the key is open. Appends count from the moment that they are accepted, above
// the high watermark too, so of two writers that expect the same, at most one succeeds.
//
// One of the records must have the key. It needs [Options.KeyIndex]. Once the append has been
// accepted, ctx no longer ends it.
func (l *Log) AppendIf(ctx context.Context, key []byte, offset int64, records ...record.Record) (AppendInfo, error) {
	if l.keys == nil {
		return AppendInfo{}, errNoKeyIndex
	}
	if err := errors.Join(l.appender.Err(), appender.CheckHasKey(key, records)); err != nil {
		return AppendInfo{}, err
	}
	for {
		var status keys.Status
		d := l.borrowDecoder()
		err := l.retry(ctx, func(now view.Snapshot) (err error) {
			status, err = l.keys.Status(ctx, &now, d, key)
			return err
		})
		appender.Decoders.Put(d)
		if err != nil {
			return AppendInfo{}, err
		}
		if info, err := l.appender.AppendIf(key, status, offset, records); !errors.Is(err, appender.ErrOutdated) {
			return appended(info, err)
		}
	}
}
