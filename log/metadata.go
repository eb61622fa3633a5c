package log

import (
	"context"
	"time"

	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// Metadata is one consistent snapshot of a log and its segments. Sizes count
// stored batches, never reserved space.
type Metadata struct {
	Offsets Offsets
	// SegmentCount and Bytes cover the whole log, whatever the filter.
	SegmentCount int
	Bytes        int64
	// LocalBytes is the part of Bytes that is on the local disk.
	LocalBytes int64
	// Segments are those that pass the filter, oldest first.
	Segments []SegmentInfo

	// Mode is the stored one: [Standalone] or [Replicated].
	Mode Mode
	// TopicID is zero if the log has none.
	TopicID [16]byte
	// StoreURL is empty unless the log is tiered.
	StoreURL string
	// Cursors is what [Log.Cursors] returns.
	Cursors []CursorInfo
}

// SegmentInfo describes one segment.
type SegmentInfo struct {
	// BaseOffset is where it begins, and EndOffset where the next one does, or
	// the log ends.
	BaseOffset, EndOffset int64
	Bytes                 int64
	// LastModified is the time of its last append.
	LastModified time.Time
	// MaxTimestamp is zero if no record in it has a timestamp.
	MaxTimestamp time.Time
	// Local and Remote say whether it is on the local disk and in the store.
	Local, Remote bool
}

// A MetadataFilter narrows the segments that [Log.Metadata] lists. The zero
// value lists them all.
type MetadataFilter struct {
	// ModifiedBy, unless zero, leaves out the segments modified after it.
	ModifiedBy time.Time
	// Count, unless zero, leaves only that many, the newest. [KeepNone] leaves none.
	Count int
}

// Metadata returns what a broker's metadata API reports. It neither blocks
// appends nor, but for the lag of cursors, maps a segment. In a directory that Kafka wrote,
// opened read-only, it reads each listed segment once, since Kafka's indexes are not trusted.
// The result is the caller's to keep.
func (l *Log) Metadata(ctx context.Context, filter MetadataFilter) (m Metadata, err error) {
	err = l.read(ctx, ReadReplica, func(view.Snapshot) error {
		now, err := l.view.Details()
		if err == nil {
			m, err = l.describe(ctx, &now, filter)
		}
		return err
	})
	return m, err
}

func (l *Log) describe(ctx context.Context, now *view.Details, filter MetadataFilter) (Metadata, error) {
	if l.follower != nil {
		now.ActiveSummary.ModTime = max(now.ActiveSummary.ModTime, l.follower.AppendedAt())
	}
	segments := now.All()
	m := Metadata{
		Offsets: Offsets(now.Offsets), SegmentCount: len(segments),
		Mode: Standalone, TopicID: now.TopicID, StoreURL: now.StoreURL,
	}
	if now.Replicated {
		m.Mode = Replicated
	}
	wanted := len(segments)
	if filter.Count != 0 {
		wanted = min(max(filter.Count, 0), wanted)
	}
	listed, end := make([]SegmentInfo, wanted), now.LogEnd
	for i := len(segments) - 1; i >= 0; i-- {
		s, summary := segments[i], now.ActiveSummary
		if s != now.Active {
			summary, _ = s.Summary()
		}
		if wanted > 0 && (filter.ModifiedBy.IsZero() || summary.ModTime <= filter.ModifiedBy.UnixMilli()) {
			if s != now.Active {
				var err error
				if summary, err = s.Summarize(ctx); err != nil {
					return Metadata{}, err
				}
			}
			wanted--
			listed[wanted] = SegmentInfo{
				BaseOffset: summary.Base, EndOffset: end, Bytes: summary.Size,
				LastModified: time.UnixMilli(summary.ModTime), MaxTimestamp: timeOrZero(summary.MaxTimestamp),
				Local: !s.IsRemote(), Remote: summary.Base < now.TieredEnd,
			}
		}
		m.Bytes += summary.Size
		if !s.IsRemote() {
			m.LocalBytes += summary.Size
		}
		end = summary.Base
	}
	cursors, err := l.describeCursors(ctx, &now.Snapshot)
	if err != nil {
		return Metadata{}, err
	}
	m.Segments, m.Cursors = listed[wanted:], cursors
	return m, nil
}

func timeOrZero(timestamp int64) time.Time {
	if timestamp == record.NoTimestamp {
		return time.Time{}
	}
	return time.UnixMilli(timestamp)
}

// Producer is what a log knows of one producer.
type Producer struct {
	txn.Producer
	// TxnStart is the timestamp of the first batch of its open transaction, or of
	// the first that is left. It is zero if none is open or has a timestamp.
	TxnStart time.Time
}

// Producers returns the known producers, by id. The open transaction with the
// lowest first offset is what holds the last stable offset back. Unlike other
// reads it waits for an append under way. The result is the caller's to keep.
func (l *Log) Producers(ctx context.Context) ([]Producer, error) {
	if err := l.refresh(ctx); err != nil {
		return nil, err
	}
	var producers []Producer
	known := l.source.Producers()
	err := l.retry(ctx, func(now view.Snapshot) error {
		producers = make([]Producer, len(known))
		for i, p := range known {
			producers[i].Producer = p
			if p.TxnFirstOffset >= 0 {
				began, err := now.TimeAt(ctx, p.TxnFirstOffset)
				if err != nil {
					return err
				}
				producers[i].TxnStart = timeOrZero(began)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return producers, nil
}
