package log

import (
	"context"
	"fmt"
	"math"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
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

// ListOffset answers as Kafka's ListOffsets does. The spec is one of the
// constants, or a time in Unix milliseconds, which finds the first record that
// is not older. A record at or above the isolation level's bound is no answer.
func (l *Log) ListOffset(ctx context.Context, spec int64, isolation Isolation) (ListedOffset, error) {
	if spec < EarliestPendingUpload {
		return ListedOffset(view.NotFound), fmt.Errorf("%w: %d is neither a time nor a named offset", ErrInvalidTimestamp, spec)
	}
	found, d := view.NotFound, l.borrowDecoder()
	defer appender.Decoders.Put(d)
	err := l.read(ctx, isolation, func(now view.Snapshot) (err error) {
		bound := now.Bound(view.Isolation(isolation))
		found = view.NotFound
		switch spec {
		case Latest: // as in Kafka, with the present epoch, whichever wrote the offset
			if isolation == ReadCommitted && now.Damage != nil { // it may have begun or ended a transaction
				return now.Damage
			}
			found.Offset, found.LeaderEpoch = bound, now.Epochs.Latest()
			return nil
		case Earliest:
			found.Offset, bound = now.LogStart, math.MaxInt64
		case EarliestLocal:
			found.Offset, bound = max(now.LogStart, now.LocalStart), math.MaxInt64
		case EarliestPendingUpload:
			if now.StoreURL != "" || l.options().Tier.URL != "" {
				found.Offset, bound = max(now.LogStart, now.TieredEnd), math.MaxInt64
			}
		case LatestTiered:
			found.Offset = now.TieredEnd - 1
		case MaxTimestamp:
			found, err = now.FindNewest(ctx, d)
		default:
			found, err = now.FindTime(ctx, d, spec, now.LogStart)
		}
		if err != nil || found.Offset >= bound {
			found = view.NotFound
		} else if found.Offset >= 0 && found.Timestamp == record.NoTimestamp { // a record has its batch's
			found.LeaderEpoch = now.Epochs.At(found.Offset)
		}
		return err
	})
	return ListedOffset(found), err
}
