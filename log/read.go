package log

import (
	"context"
	"errors"
	"fmt"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/follow"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
)

// Offsets is one consistent snapshot of a log's bounds, in which
// LogStart ≤ LastStable ≤ HighWatermark ≤ LogEnd.
type Offsets struct {
	// LogStart is the first offset that can be read.
	LogStart int64
	// LastStable is where [ReadCommitted] stops: no transaction below it is undecided.
	LastStable int64
	// HighWatermark is where [ReadUncommitted] stops.
	HighWatermark int64
	// LogEnd is the offset that the next record gets.
	LogEnd int64
	// Durable is the offset below which records survive a power loss.
	Durable int64
}

// Isolation says how far a read goes, and what it hides.
type Isolation int

const (
	// ReadUncommitted reads up to the high watermark, aborted records included.
	ReadUncommitted Isolation = iota
	// ReadCommitted reads up to the last stable offset, and hides aborted records.
	ReadCommitted
	// ReadReplica is ReadUncommitted up to the log's end, as a follower needs.
	ReadReplica
)

// Positions that may stand for an offset. Their values are Kafka's.
const (
	// Latest is the bound of the isolation level: only later records follow it.
	Latest = -1
	// Earliest is the log start.
	Earliest = -2
)

// begin checks the isolation level, and catches a read-only log up with its writer.
func (l *Log) begin(ctx context.Context, i Isolation) error {
	if i < ReadUncommitted || i > ReadReplica {
		return fmt.Errorf("%w: unknown Isolation %d", ErrInvalidOptions, i)
	}
	return l.refresh(ctx)
}

func (l *Log) refresh(ctx context.Context) error {
	if l.follower == nil {
		return nil
	}
	return l.follower.Refresh(ctx)
}

func (l *Log) refreshIfDue(ctx context.Context) error {
	if l.follower == nil {
		return nil
	}
	return l.follower.RefreshIfDue(ctx)
}

// latest returns the last snapshot that is known. Reads report why there is no newer.
func (l *Log) latest() view.Snapshot {
	_ = l.refresh(context.Background())
	return l.view.Current()
}

func (l *Log) read(ctx context.Context, i Isolation, attempt func(view.Snapshot) error) error {
	if err := l.begin(ctx, i); err != nil {
		return err
	}
	return l.retry(ctx, attempt)
}

// retry runs attempt on a snapshot, and again on a newer one for as long as the
// segments that it needs are removed or replaced under it.
func (l *Log) retry(ctx context.Context, attempt func(view.Snapshot) error) error {
	var known follow.Suspicion
	for {
		now, err := l.view.Snapshot()
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		err = attempt(now)
		if err == nil {
			return nil
		}
		switch lost := errors.Is(err, ErrCorrupt) || errors.Is(err, ErrStore); {
		case errors.Is(err, segment.ErrRetired):
		case lost && l.follower != nil:
			if l.follower.Confirms(ctx, &known, err.Error()) {
				return err
			}
		case !lost || l.view.Current().LogStart == now.LogStart:
			return exported(err)
		}
	}
}

// step is [view.Reader.Step] on the latest snapshot.
func (l *Log) step(ctx context.Context, r *view.Reader, visit func(record.Batch) bool) (more bool, err error) {
	if err := l.refreshIfDue(ctx); err != nil {
		return false, err
	}
	err = l.retry(ctx, func(now view.Snapshot) (err error) {
		more, err = r.Step(ctx, now, visit)
		return err
	})
	return more, err
}

// borrowDecoder returns one that goes back to appender.Decoders.
func (l *Log) borrowDecoder() *record.Decoder {
	d := appender.Decoders.Get().(*record.Decoder)
	d.MaxDecompressedBytes = l.options().readLimit()
	return d
}
