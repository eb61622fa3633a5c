package log

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// What [Log.ListOffset] can be asked for, besides a time, [Latest] and
// [Earliest]. The values are Kafka's.
const (
	// MaxTimestamp is the first record with the greatest timestamp.
	MaxTimestamp = -3
	// EarliestLocal is the first offset on the local disk.
	EarliestLocal = -4
	// LatestTiered is the last offset that has been copied to the store.
	LatestTiered = -5
	// EarliestPendingUpload is the first offset of a tiered log that has not.
	EarliestPendingUpload = -6
)

// ListedOffset is the answer of [Log.ListOffset]. Each field is -1 if unknown.
type ListedOffset struct {
	// Offset is -1 if there is no answer.
	Offset int64
	// Timestamp is the record's, in milliseconds, for a time or [MaxTimestamp].
	Timestamp   int64
	LeaderEpoch int32
}

var noOffset = ListedOffset{Offset: -1, Timestamp: record.NoTimestamp, LeaderEpoch: epoch.None}

// ListOffset answers as Kafka's ListOffsets does. The spec is one of the
// constants, or a time in Unix milliseconds, which finds the first record that
// is not older. A record at or above the isolation level's bound is no answer.
func (l *Log) ListOffset(ctx context.Context, spec int64, isolation Isolation) (ListedOffset, error) {
	if spec < EarliestPendingUpload {
		return noOffset, fmt.Errorf("%w: %d is neither a time nor a named offset", ErrInvalidTimestamp, spec)
	}
	if err := cmp.Or(isolation.check(), l.refresh(ctx)); err != nil {
		return noOffset, err
	}
	found := noOffset
	err := l.read(ctx, func(now snapshot) (err error) {
		bound := isolation.bound(&now.Offsets)
		switch found = noOffset; spec {
		case Latest: // as in Kafka, with the present epoch, whichever wrote the offset
			if isolation == ReadCommitted && now.damage != nil { // it may have begun or ended a transaction
				return now.damage
			}
			found.Offset, found.LeaderEpoch = bound, now.epochs.Latest()
			return nil
		case Earliest:
			found.Offset = now.LogStart
		case EarliestLocal:
			found.Offset = max(now.LogStart, now.localStart)
		case EarliestPendingUpload:
			if now.storeURL != "" || l.core.options.Load().Tier.URL != "" {
				found.Offset = max(now.LogStart, now.tieredEnd)
			}
		default:
			if found, err = l.findRecord(ctx, now, spec); err != nil || found.Offset >= bound {
				found = noOffset
			}
		}
		if found.Offset >= 0 && found.Timestamp == record.NoTimestamp { // a record has its batch's
			found.LeaderEpoch = now.epochs.At(found.Offset)
		}
		return err
	})
	return found, err
}

func (l *Log) findRecord(ctx context.Context, now snapshot, spec int64) (ListedOffset, error) {
	switch spec {
	case LatestTiered:
		return ListedOffset{Offset: now.tieredEnd - 1, Timestamp: record.NoTimestamp, LeaderEpoch: epoch.None}, nil
	case MaxTimestamp:
		return l.findNewest(ctx, now)
	}
	return l.findTime(ctx, now, spec, now.LogStart)
}

func (l *Log) findNewest(ctx context.Context, now snapshot) (ListedOffset, error) {
	newest := int64(record.NoTimestamp)
	for s := range now.from(0) {
		summary, err := s.Summarize(ctx)
		if err != nil {
			return noOffset, err
		}
		if damage := s.Damage(); summary.Partial && len(damage) > 0 {
			return noOffset, damage[0]
		}
		if summary.End > now.LogEnd { // it has grown since the snapshot
			if summary.MaxTimestamp, err = newestBelow(ctx, s, now.LogEnd); err != nil {
				return noOffset, err
			}
		}
		newest = max(newest, summary.MaxTimestamp)
	}
	if newest == record.NoTimestamp {
		return noOffset, nil
	}
	return l.findTime(ctx, now, newest, 0)
}

func newestBelow(ctx context.Context, s *segment.Segment, end int64) (newest int64, err error) {
	err = s.Read(ctx, func(c *segment.Cursor) error {
		newest, err = c.MaxTimestampBelow(end)
		return err
	})
	return newest, err
}

var decoders = sync.Pool{New: func() any { return new(record.Decoder) }}

func (l *Log) borrowDecoder() *record.Decoder {
	d := decoders.Get().(*record.Decoder)
	d.MaxDecompressedBytes = l.core.options.Load().readLimit()
	return d
}

// findTime returns the first record from an offset on that is not older than
// timestamp.
func (l *Log) findTime(ctx context.Context, now snapshot, timestamp, from int64) (found ListedOffset, err error) {
	found = noOffset
	d := l.borrowDecoder()
	defer decoders.Put(d)
	search := func(c *segment.Cursor) error {
		if err := c.SeekTime(timestamp, from); err != nil {
			return err
		}
		for {
			b, err := c.Next()
			if b == nil {
				return err
			}
			if b.MaxTimestamp() < timestamp {
				continue
			}
			_ = d.Reset(b) // Err has it
			for v := d.Next(); v != nil; v = d.Next() {
				if v.Timestamp >= timestamp && v.Offset >= from {
					found = ListedOffset{Offset: v.Offset, Timestamp: v.Timestamp, LeaderEpoch: b.LeaderEpoch()}
					return nil
				}
			}
			if err := d.Err(); err != nil {
				return l.undecodable(ctx, b.BaseOffset(), err)
			}
		}
	}
	for s := range now.from(max(from, now.atTime(timestamp).Base())) {
		summary, err := s.Summarize(ctx)
		if err == nil && (summary.MaxTimestamp >= timestamp || summary.Partial) {
			err = s.Read(ctx, search)
		}
		if err != nil || found.Offset >= 0 {
			return found, err
		}
	}
	return found, nil
}
