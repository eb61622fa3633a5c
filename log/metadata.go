package log

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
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
// appends nor maps a segment. In a directory that Kafka wrote, opened read-only,
// it reads each listed segment once, since Kafka's indexes are not trusted.
// The result is the caller's to keep.
func (l *Log) Metadata(ctx context.Context, filter MetadataFilter) (m Metadata, err error) {
	if err := l.refresh(ctx); err != nil {
		return m, err
	}
	err = l.read(ctx, func(snapshot) error {
		now, err := l.core.view.detailed()
		if err == nil {
			m, err = l.describe(ctx, &now, filter)
		}
		return err
	})
	return m, err
}

func (l *Log) describe(ctx context.Context, now *detailedSnapshot, filter MetadataFilter) (Metadata, error) {
	if l.observer != nil {
		now.activeSummary.ModTime = max(now.activeSummary.ModTime, l.observer.appendedAt())
	}
	segments := now.all()
	m := Metadata{
		Offsets: now.Offsets, SegmentCount: len(segments),
		Mode: Standalone, TopicID: now.topicID, StoreURL: now.storeURL,
	}
	if now.replicated {
		m.Mode = Replicated
	}
	wanted := len(segments)
	if filter.Count != 0 {
		wanted = min(max(filter.Count, 0), wanted)
	}
	listed, end := make([]SegmentInfo, wanted), now.LogEnd
	for i := len(segments) - 1; i >= 0; i-- {
		s, summary := segments[i], now.activeSummary
		if s != now.active {
			summary, _ = s.Summary()
		}
		if wanted > 0 && (filter.ModifiedBy.IsZero() || summary.ModTime <= filter.ModifiedBy.UnixMilli()) {
			if s != now.active {
				var err error
				if summary, err = s.Summarize(ctx); err != nil {
					return Metadata{}, err
				}
			}
			wanted--
			listed[wanted] = SegmentInfo{
				BaseOffset: summary.Base, EndOffset: end, Bytes: summary.Size,
				LastModified: time.UnixMilli(summary.ModTime), MaxTimestamp: timeOrZero(summary.MaxTimestamp),
				Local: !s.IsRemote(), Remote: summary.Base < now.tieredEnd,
			}
		}
		if m.Bytes += summary.Size; !s.IsRemote() {
			m.LocalBytes += summary.Size
		}
		end = summary.Base
	}
	m.Segments = listed[wanted:]
	return m, nil
}

func timeOrZero(timestamp int64) time.Time {
	if timestamp == record.NoTimestamp {
		return time.Time{}
	}
	return time.UnixMilli(timestamp)
}

// appendedAt is newer than the file's time, which mapped stores seldom move.
func (o *observer) appendedAt() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.status.live {
		return math.MinInt64
	}
	return o.status.announcement.AppendedAt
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
	known := l.producers()
	producers := make([]Producer, len(known))
	err := l.read(ctx, func(now snapshot) (err error) {
		for i, p := range known {
			if producers[i].Producer = p; p.TxnFirstOffset >= 0 {
				if producers[i].TxnStart, err = now.timeAt(ctx, p.TxnFirstOffset); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return producers, nil
}

func (l *Log) producers() []txn.Producer {
	if o := l.observer; o != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.producers.Producers()
	}
	l.writer.mu.Lock()
	defer l.writer.mu.Unlock()
	return l.writer.producers.Producers()
}

// timeAt returns the timestamp of the batch at an offset, or zero if it cannot
// be had from the local disk.
func (c *contents) timeAt(ctx context.Context, offset int64) (at time.Time, err error) {
	err = c.at(max(offset, c.localStart)).Read(ctx, func(cursor *segment.Cursor) error {
		if err := cursor.SeekOffset(offset); err != nil {
			return err
		}
		b, err := cursor.Next()
		if b != nil {
			at = timeOrZero(b.MaxTimestamp())
		}
		return err
	})
	if errors.Is(err, ErrCorrupt) {
		err = nil
	}
	return at, err
}
