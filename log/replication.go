package log

import (
	"context"

	"github.com/strake/strake/log/internal/appender"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// AppendReplica adds a leader's batches to a [Replicated] log, byte for byte.
// Their offsets must ascend from the log's end, gaps allowed. A partial batch at
// the end is ignored, and with no whole one LastOffset is FirstOffset - 1. It
// neither changes batches nor keeps them.
//
// An empty log that is given a batch which straddles its end restarts at that
// batch.
func (l *Log) AppendReplica(batches []byte) (AppendInfo, error) {
	return appended(l.appender.AppendReplica(batches))
}

// SubmitReplica is to [Log.AppendReplica] what [Log.SubmitBatch] is to
// [Log.AppendBatch].
func (l *Log) SubmitReplica(batches []byte) *Pending {
	return &Pending{l.appender.SubmitReplica(batches)}
}

// SetHighWatermark raises the high watermark of a [Replicated] log to offset,
// or to the log's end if that is lower. Only a truncation lowers it. It waits for no
// sync, unless offset lies beyond the appends that have completed.
func (l *Log) SetHighWatermark(offset int64) error { return l.appender.SetHighWatermark(offset) }

// BecomeLeader begins a leader epoch at the log's end, and stamps later appends
// with it. An epoch below one that the log has seen is [ErrStaleEpoch].
func (l *Log) BecomeLeader(leaderEpoch int32) error { return l.appender.BecomeLeader(leaderEpoch) }

// BecomeFollower fences a [Replicated] log. The appends that were submitted before go ahead.
// Later ones fail with [ErrNotLeader], but for [Log.AppendReplica], until [Log.BecomeLeader] is
// called with an epoch above leaderEpoch. From then on it is AppendReplica that is refused.
//
// A leader's batch that exceeds SegmentBytes then gets a segment to itself, and is not refused.
//
// The role is not stored, and a log that never becomes a follower takes both kinds of append.
func (l *Log) BecomeFollower(leaderEpoch int32) error { return l.appender.BecomeFollower(leaderEpoch) }

// A Leader appends to a log only while that leads in one epoch, and otherwise fails with
// [ErrNotLeader]. So an append that was held up cannot land under a later leader.
//
// In a [Replicated] log, [ReadReplica] sees its batches before their sync, so that followers
// can sync at the same time. A batch whose sync fails therefore stays in the log, and a leader
// that loses power may lose batches which its followers have.
type Leader struct{ leader appender.Leader }

// AsLeader returns the leader of an epoch, which [Log.BecomeLeader] begins.
func (l *Log) AsLeader(leaderEpoch int32) Leader {
	return Leader{appender.Leader{Appender: l.appender, Epoch: leaderEpoch}}
}

// Submit is to [Log.Append] what [Log.SubmitBatch] is to [Log.AppendBatch].
func (l Leader) Submit(records ...record.Record) *Pending { return &Pending{l.leader.Submit(records)} }

// SubmitBatch is [Log.SubmitBatch] in the leader's epoch.
func (l Leader) SubmitBatch(b record.Batch) *Pending { return &Pending{l.leader.SubmitBatch(b)} }

// SubmitEndTransaction is [Log.SubmitEndTransaction] in the leader's epoch.
func (l Leader) SubmitEndTransaction(m record.Marker, style txn.MarkerStyle) *Pending {
	return &Pending{l.leader.SubmitEndTransaction(m, style)}
}

// LatestEpoch returns the last leader epoch in the log's history, or -1. It is
// what a follower asks its leader about.
func (l *Log) LatestEpoch() int32 { return l.latest().Epochs.Latest() }

// EndOffsetForEpoch tells a follower where to truncate: it returns the greatest
// epoch in the log at or below leaderEpoch, and the offset at which that ends.
// Both are -1 if leaderEpoch is unknown or later than any in the log.
func (l *Log) EndOffsetForEpoch(leaderEpoch int32) (found int32, endOffset int64) {
	now := l.latest()
	return now.Epochs.From(now.LogStart).End(leaderEpoch, now.LogEnd)
}

// TruncateTo durably drops the records from offset on, with the whole of a batch
// that straddles it, so that the log ends at offset. Below the log start it is
// [Log.ResetAt]. Producer state becomes what it was at offset, and a reader that
// was past it gets a [*TruncatedError].
//
// A local transaction that loses records or its marker is then aborted, which
// appends a marker.
//
// On Linux, a cut in the last 64 MiB of the active segment shortens its file, if nobody is
// reading that and nothing past the cut can have been sent. Otherwise the part of the
// segment that stays is copied, which takes time, and room on the disk.
func (l *Log) TruncateTo(offset int64) error { return l.appender.TruncateTo(offset) }

// ResetAt durably drops every record, epoch and producer, and leaves an empty
// log that starts at offset.
func (l *Log) ResetAt(offset int64) error { return l.appender.ResetAt(offset) }

// A TruncationPlan says what [Log.TruncateTo] would do.
type TruncationPlan struct {
	// FirstDropped is the lowest offset that would go, which is below the one asked for
	// if a batch straddles that. It is the log's end if nothing would.
	FirstDropped int64
	// Uncommitted has the first offsets of the local transactions that would keep records
	// but lose their commit marker, and so be aborted.
	Uncommitted []int64
	// Doubt, unless nil, is why some of the batches that would go could not be read, so
	// that the plan may be incomplete.
	Doubt error
}

// PlanTruncateTo changes nothing, so the log may be read-only. It reads all that would go.
func (l *Log) PlanTruncateTo(ctx context.Context, offset int64) (TruncationPlan, error) {
	var plan view.TruncationPlan
	d := l.borrowDecoder()
	defer appender.Decoders.Put(d)
	err := l.read(ctx, ReadReplica, func(now view.Snapshot) (err error) {
		plan, err = now.PlanTruncation(ctx, d, offset)
		return err
	})
	return TruncationPlan(plan), err
}
