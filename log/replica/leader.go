package replica

import (
	"context"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// Acks says who must have an append before it is acknowledged.
type Acks int8

// The kinds of acknowledgement.
const (
	// AcksAll waits until the append is committed: every replica that is in sync has it.
	AcksAll Acks = iota
	// AcksLeader waits for the leader's log alone, so a change of leader may lose the append.
	AcksLeader
)

// A Leader is a replica in one epoch that it leads. Once that has passed, its appends fail with
// [log.ErrNotLeader], so get one for each request. It is safe for concurrent use.
type Leader struct {
	term  *term
	epoch int32
}

// Epoch returns the leader epoch.
func (l Leader) Epoch() int32 { return l.epoch }

// IsSettled reports whether the high watermark has passed all that the leader inherited. Until
// then it may be below one that an earlier leader has shown, and should not be given out as the
// latest offset (KIP-207).
func (l Leader) IsSettled() bool { return l.term.isSettled() }

// Submit starts an append of records as one batch.
func (l Leader) Submit(acks Acks, records ...record.Record) *Pending {
	return l.submit(acks, false, func(fenced log.Leader) *log.Pending { return fenced.Submit(records...) })
}

// SubmitBatch starts an append of a producer's batch, as [log.Log.SubmitBatch] does. One that is
// part of a transaction is synced, and waits as under [AcksAll].
func (l Leader) SubmitBatch(acks Acks, b record.Batch) *Pending {
	return l.submit(acks, isTransactional(b), func(fenced log.Leader) *log.Pending { return fenced.SubmitBatch(b) })
}

func isTransactional(b record.Batch) bool { return len(b) >= record.HeaderSize && b.IsTransactional() }

func init() {
	seam.ReplicateFromFirstSequence = func(l any, b []byte) any {
		return l.(Leader).submit(AcksAll, isTransactional(b), func(fenced log.Leader) *log.Pending { return seam.SubmitFromFirstSequence(fenced, b).(*log.Pending) })
	}
}

// SubmitEndTransaction starts an append of a coordinator's marker, which is synced and waits as
// under [AcksAll].
func (l Leader) SubmitEndTransaction(m record.Marker, style txn.MarkerStyle) *Pending {
	return l.submit(AcksAll, true, func(fenced log.Leader) *log.Pending { return fenced.SubmitEndTransaction(m, style) })
}

func (l Leader) submit(acks Acks, transactional bool, start func(log.Leader) *log.Pending) *Pending {
	p := &Pending{term: l.term, needsCommit: acks != AcksLeader || transactional, needsSync: transactional}
	if p.needsCommit {
		p.err = l.term.admit()
	}
	if p.err == nil {
		p.local = start(l.term.log.AsLeader(l.epoch))
	}
	return p
}

// Flush returns once all that is in the log now is committed. A leader that keeps state in
// memory calls it before it reads that from the log.
func (l Leader) Flush(ctx context.Context) error {
	return l.term.awaitCommit(ctx, l.term.log.Offsets().LogEnd)
}

// DeleteBefore is [log.Log.DeleteBefore], and returns once no replica that could be elected has
// the records.
func (l Leader) DeleteBefore(ctx context.Context, offset int64) error {
	start, err := l.term.deleteBefore(offset)
	if err != nil {
		return err
	}
	return l.term.awaitStart(ctx, start)
}

// A Pending is an append that has been submitted. It serves one goroutine.
type Pending struct {
	term                   *term
	needsCommit, needsSync bool

	local *log.Pending // nil once it has ended
	info  log.AppendInfo
	err   error
}

// Wait returns where the append went, once it may be acknowledged. It always waits for the
// leader's own log, and for the followers only until ctx is done. It may then be called again.
//
// After [ErrUncommitted], [log.ErrNotLeader] or ctx's error the append may or may not be
// committed in the end. An idempotent producer can safely send it again.
func (p *Pending) Wait(ctx context.Context) (log.AppendInfo, error) {
	if p.local != nil {
		p.settle()
	}
	err := p.err
	if err == nil && p.needsCommit {
		err = p.term.awaitCommit(ctx, p.info.LastOffset+1)
	}
	if err != nil {
		return log.AppendInfo{}, err
	}
	return p.info, nil
}

func (p *Pending) settle() {
	p.info, p.err = p.local.Wait()
	p.local = nil
	if p.err == nil && p.needsSync && p.term.log.Offsets().Durable <= p.info.LastOffset {
		p.err = p.term.log.Sync()
	}
	p.term.advance()
}
