package replica

import (
	"context"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// closeGap appends a batch with no records to a log that ends in a gap and is about to lead in an
// epoch. Followers copy batches, so they could not otherwise reach its end. A repair leaves such
// a gap, and so does a truncation to where compaction has been.
func closeGap(l *log.Log, epoch int32) error {
	o := l.Offsets()
	if o.LogStart == o.LogEnd || epoch <= l.LatestEpoch() || !isInGap(l, o.LogEnd-1) {
		return nil
	}
	full, err := record.AppendBatch(nil, record.Encoding{Now: record.NoTimestamp}, record.Record{})
	if err != nil {
		return err
	}
	var empty record.Batch
	empty, err = new(record.Decoder).Rewrite(nil, full, record.Rewrite{Keep: func(*record.View) bool { return false }})
	if err != nil {
		return err
	}
	empty.SetBaseOffset(o.LogEnd)
	empty.SetLeaderEpoch(epoch)
	_, err = l.AppendReplica(empty)
	return err
}

// isInGap reports whether no batch has an offset, or a later one. It leaves a failure to read to
// the fetch that needs the batch.
func isInGap(l *log.Log, offset int64) bool {
	fetched, err := l.Fetch(context.Background(), log.FetchRequest{Offset: offset, Isolation: log.ReadReplica, MaxBytes: 1})
	if err != nil {
		return false
	}
	defer fetched.Close()
	return fetched.Size() == 0
}
