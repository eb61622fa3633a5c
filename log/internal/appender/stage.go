package appender

import (
	"errors"
	"fmt"
	"math"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/syncer"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A stage is what has been accepted since the last settling. Each request is checked
// against the state that earlier ones have left, and added to the active segment
// unseen. Settling writes the stage, syncs it if need be, and only then shows it to
// readers. Any I/O error discards all of it, producer state included.
type stage struct {
	requests []*request // whose outcome depends on it
	sync     bool
	gap      int64 // where the last batch after a gap begins, or 0
	added    view.Throughput
	// early says that followers may have it before its sync, and shown that they may already.
	early, shown bool
}

// stageBatch gives one batch its offsets, as a leader.
func (a *Appender) stageBatch(r *request) error {
	b, first := r.batch, a.end()
	if err := a.checkRole(r); err != nil {
		return err
	}
	if r.expectedOffset != AnyOffset && r.expectedOffset != first {
		return UnexpectedOffset(r.expectedOffset, first)
	}
	if err := checkFitsSegment(b, r.config); err != nil {
		return err
	}
	if r.condition != nil {
		if err := a.checkCondition(r); err != nil {
			return err
		}
	}
	if err := a.checkProducer(r); err != nil || r.info.Duplicate {
		return err
	}
	last := first + b.LastOffset()
	if last < first || last == math.MaxInt64 {
		return fmt.Errorf("%w: the log has run out of offsets", view.ErrOutOfRange)
	}
	if r.config.LogAppendTime {
		r.now = r.config.Now() // behind the door, so that it follows the offsets
		b.SetLogAppendTime(r.now)
		r.info.AppendTime = r.now
	}
	if err := a.makeRoom(r, int64(len(b)), first, last, b.MaxTimestamp()); err != nil {
		return err
	}
	head := b
	if len(r.buffer) == 0 { // the batch is the caller's
		head = append(a.head[:0], b[:record.HeaderSize]...)
	}
	head.SetBaseOffset(first)
	head.SetLeaderEpoch(a.stagedEpoch())
	r.info.FirstOffset, r.info.LastOffset = first, last
	return a.add(r, head, b[len(head):])
}

// checkProducer answers a duplicate itself.
func (a *Appender) checkProducer(r *request) error {
	b := r.batch
	switch {
	case r.origin == fromLocalTxn:
		return a.checkLocal(r.txn, b)
	case r.origin == fromDecision:
		return nil
	case r.origin == fromCoordinator:
		return a.producers.CheckMarker(r.marker, r.style)
	case b.ProducerID() < 0:
		return nil
	case r.config.RequireFirstSequence && a.end() == 0 && b.BaseSequence() != 0:
		return fmt.Errorf("%w: producer %d sent sequence %d to a log that has never held a record, expected 0",
			txn.ErrOutOfOrderSequence, b.ProducerID(), b.BaseSequence())
	case r.fromFirstSequence && b.BaseSequence() != 0:
		if _, known := a.producers.Producer(b.ProducerID()); !known {
			return fmt.Errorf("%w: producer %d began with sequence %d, expected 0", txn.ErrOutOfOrderSequence, b.ProducerID(), b.BaseSequence())
		}
	}
	original, duplicate, err := a.producers.Check(b)
	if duplicate {
		r.info = Info{FirstOffset: original.FirstOffset, LastOffset: original.LastOffset, Duplicate: true}
		if r.config.LogAppendTime {
			r.info.AppendTime = original.Timestamp
		}
		err = a.secureOriginal(r)
	} else if verify := r.config.VerifyTransaction; err == nil && verify != nil && a.producers.Opens(b) {
		err = verify(b.ProducerID(), b.ProducerEpoch())
	}
	return err
}

// secureOriginal syncs the batch that a duplicate repeats, if that was shown and its own sync
// has not come about. One that is still staged shares its outcome with the duplicate.
func (a *Appender) secureOriginal(r *request) error {
	now := a.view.Current()
	if r.waitsForSync() && now.Durable <= r.info.LastOffset && r.info.LastOffset < now.LogEnd {
		return a.syncer.SyncPublished()
	}
	return nil
}

// add stages a batch that has passed every check. It comes in two parts, so that
// the first can be a stamped copy of the header.
func (a *Appender) add(r *request, head record.Batch, rest []byte) error {
	if a.mode == state.Held {
		if err := a.setMode(state.Standalone); err != nil {
			return err
		}
	}
	s := &a.stage
	if s.added.Batches == 0 {
		a.active.Buffered = r.config.Sync == 0 && a.member == nil
		a.producers.Stage()
	}
	if head.BaseOffset() != a.end() {
		s.gap = head.BaseOffset()
	}
	if a.active.Staged().Size == 0 {
		a.firstAppendAt = r.now
	}
	if a.journals(r.config) {
		a.copyToDraft(head, rest)
	} else if a.draft != nil {
		a.dropDraft()
	}
	if err := a.active.Stage(head, rest); err != nil {
		return a.discard(err)
	}
	seam.SetAppendTime(a.producers, r.now)
	if aborted, ok := a.producers.Apply(head); ok {
		a.active.StageAbort(aborted)
	}
	if head.LeaderEpoch() != a.epochs.Latest() {
		a.epochs = a.epochs.Add(head)
	}
	s.sync = s.sync || r.waitsForSync()
	s.early = s.early || r.namesEpoch && a.mode == state.Replicated
	s.added.Add(1, int64(max(head.Count(), 0)), head.Size())
	a.appendedAt = r.now
	return nil
}

// settle commits the stage, or discards it. Writing and waiting for durability are
// two steps, and only a leader's followers are shown anything between them.
func (a *Appender) settle() error {
	s := &a.stage
	if s.added.Batches == 0 {
		s.clear()
		return nil
	}
	err := a.flushStage()
	if err == nil && (s.sync || s.gap > 0) {
		err = a.secureStage()
	}
	return a.concludeStage(err)
}

func (a *Appender) flushStage() error {
	if err := a.active.Flush(); err != nil {
		return err
	}
	a.raiseEpoch(a.stagedEpoch())
	if s := &a.stage; s.early && s.sync && s.gap == 0 {
		a.showStage()
		s.shown = true
	}
	return nil
}

func (a *Appender) showStage() {
	a.producers.Commit()
	a.marks.Appended(a.stage.added.Bytes, a.end(), a.producers)
	a.publish()
}

// concludeStage publishes the stage, or after an error discards it.
func (a *Appender) concludeStage(err error) error {
	s := &a.stage
	switch {
	case s.shown:
		return a.concludeShown(err)
	case err != nil:
		return a.discard(err)
	}
	a.showStage()
	a.nudgeKeys(a.end())
	if !s.sync {
		a.scheduleSync()
	}
	s.clear()
	return nil
}

// concludeShown is for a stage that followers may have, and that therefore stays even if its
// sync has not come about.
func (a *Appender) concludeShown(err error) error {
	for _, r := range a.stage.requests {
		r.err = err
	}
	if err != nil {
		a.dir.FS.After(retryInterval, a.syncInBackground)
	}
	a.stage.clear()
	a.publish()
	a.nudgeKeys(a.end())
	return err
}

func (s *stage) clear() {
	clear(s.requests)
	*s = stage{requests: s.requests[:0]}
}

// publish shows readers the log's end, in this process and in others.
func (a *Appender) publish() {
	end := a.end()
	a.tail.Set(end, a.highWatermarkAt(end), a.producers, a.epochs)
	a.tail.Journaled, a.tail.Growth = a.journaled, a.growth()
	a.view.Publish(&a.tail, a.active, a.stage.added, a.appendedAt)
	if !a.parked {
		a.announce()
	}
}

func (a *Appender) announce() {
	a.manifest.Announce(state.Announcement{End: a.end(), AppendedAt: a.appendedAt, Journaled: a.journaled, Era: a.era})
}

// discard undoes the stage, and fails the requests in it.
func (a *Appender) discard(cause error) error {
	// After a failed sync the superblock may count on bytes that this would erase.
	if a.manifest.Err() == nil {
		if err := a.active.Discard(); syncer.IsFinal(a.active, err) {
			cause = a.manifest.Fail(errors.Join(cause, err))
		}
	}
	a.dropDraft()
	a.producers.Rollback()
	a.epochs, a.written = a.tail.Epochs, nil
	for _, r := range a.stage.requests {
		r.err = cause
	}
	a.stage.clear()
	return cause
}

// stagedEpoch is the leader epoch with which the next batch is stamped. A leader's
// batch on the stage may have raised it.
func (a *Appender) stagedEpoch() int32 { return max(a.leaderEpoch, a.active.Staged().MaxEpoch) }

// raiseEpoch keeps the superblock ahead of the epochs in the batches.
func (a *Appender) raiseEpoch(leaderEpoch int32) {
	if leaderEpoch > a.leaderEpoch {
		a.leaderEpoch = leaderEpoch
		a.manifest.NoteEpoch(leaderEpoch)
	}
}
