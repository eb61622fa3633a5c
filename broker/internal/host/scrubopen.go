package host

import (
	"context"
	"fmt"

	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// verifyOpen checks what only the open log knows. [log.Verify] takes damage for a torn write until
// the segment has been synced. And of leader epochs, which no CRC covers, it knows only each sealed
// segment's range, though no follower copies past a wrong one. So the active segment is read again,
// and so is any other with several epochs.
func (h *Host) verifyOpen(ctx context.Context, l *log.Log) error {
	described, err := l.Metadata(ctx, log.MetadataFilter{})
	if err != nil {
		return err
	}
	for i, s := range described.Segments {
		first, err := readBatches(ctx, l, s.BaseOffset, 1)
		if err != nil || len(first) == 0 {
			return err
		}
		isSealed := i < len(described.Segments)-1
		if isSealed && isInEpoch(l, first.LeaderEpoch(), first.LastOffset()) && isInEpoch(l, first.LeaderEpoch(), s.EndOffset-1) {
			continue
		}
		if err := h.verifyBatches(ctx, l, first.BaseOffset(), s.EndOffset); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) verifyBatches(ctx context.Context, l *log.Log, offset, end int64) error {
	for offset < end {
		batches, err := readBatches(ctx, l, offset, 256<<10)
		if err != nil || len(batches) == 0 {
			return err
		}
		for rest := []byte(batches); len(rest) > 0; {
			var b record.Batch
			if b, rest, err = record.Split(rest); err == nil {
				err = b.CheckCRC()
			}
			if err != nil {
				return fmt.Errorf("%w: %s, at offset %d: %w", log.ErrCorrupt, l.Dir(), offset, err)
			}
			if isMislabelled(ctx, l, b) {
				return fmt.Errorf("%w: %s: the batch at offset %d has leader epoch %d, which the log's history denies",
					log.ErrCorrupt, l.Dir(), b.BaseOffset(), b.LeaderEpoch())
			}
			offset = b.LastOffset() + 1
		}
		if err := pause.For(ctx, h.scrubTime(int64(len(batches)))); err != nil {
			return err
		}
	}
	return nil
}

// isMislabelled looks twice, since the batch may have been truncated or deleted since it was read.
func isMislabelled(ctx context.Context, l *log.Log, b record.Batch) bool {
	epoch, last := b.LeaderEpoch(), b.LastOffset()
	if epoch < 0 || isInEpoch(l, epoch, last) {
		return false
	}
	again, err := readBatches(ctx, l, last, 1)
	return err == nil && len(again) > 0 && again.LeaderEpoch() == epoch && again.LastOffset() == last &&
		!isInEpoch(l, epoch, last) && l.Offsets().LogStart <= last
}

func isInEpoch(l *log.Log, epoch int32, offset int64) bool {
	found, end := l.EndOffsetForEpoch(epoch)
	_, start := l.EndOffsetForEpoch(epoch - 1)
	return found == epoch && start <= offset && offset < end
}

// readBatches begins at the log's start, if that has passed the offset.
func readBatches(ctx context.Context, l *log.Log, offset, maxBytes int64) (record.Batch, error) {
	fetched, err := l.Fetch(ctx, log.FetchRequest{Offset: max(offset, l.Offsets().LogStart), Isolation: log.ReadReplica, MaxBytes: maxBytes})
	if err != nil {
		return nil, err
	}
	defer fetched.Close()
	return fetched.Bytes()
}
