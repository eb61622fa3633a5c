package appender

import (
	"math"

	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
)

// tryExtend is the short way through the door, for an unsynced append that has it to
// itself and only lengthens the log. Nothing can fail once its bytes are in the mapping, so
// it needs no stage. It reports false, with nothing changed, for any other request.
func (a *Appender) tryExtend(r *request) bool {
	if r.change != nil || r.origin != fromClient || r.config.LogAppendTime || r.condition != nil {
		return false
	}
	a.mu.Lock()
	extended := a.isSteady() && a.isRoutine(r) && a.extend(r)
	a.mu.Unlock()
	return extended
}

// isSteady reports whether the log has nothing to do, or to record, before an append.
func (a *Appender) isSteady() bool {
	return !a.parked && a.tail.Growth != view.Fixed && a.tail.Growth == a.growth() && a.epochs.Latest() == a.leaderEpoch &&
		a.active.Staged().Size > 0 && !a.isBehind() && a.manifest.Err() == nil
}

func (a *Appender) growth() view.Growth {
	switch a.mode {
	case state.Standalone:
		return view.BothGrow
	case state.Replicated:
		return view.EndGrows
	}
	return view.Fixed
}

// isRoutine reports whether stageBatch would take a batch as it is, with no roll and no
// transaction opened.
func (a *Appender) isRoutine(r *request) bool {
	b, first := r.batch, a.end()
	count := int64(b.Count())
	if !a.admits(r) || r.expectedOffset != AnyOffset && r.expectedOffset != first || count > view.MaxExtended || first >= math.MaxInt64-count ||
		!a.hasRoom(r, int64(len(b)), first+count-1, b.MaxTimestamp()) {
		return false
	}
	if b.ProducerID() < 0 {
		return true
	}
	_, duplicate, err := a.producers.Check(b)
	return err == nil && !duplicate && !a.producers.Opens(b)
}

func (a *Appender) extend(r *request) bool {
	b, first := r.batch, a.end()
	head := b
	if len(r.buffer) == 0 { // the batch is the caller's
		a.head = [record.HeaderSize]byte(b)
		head = a.head[:]
	}
	head.SetBaseOffset(first)
	head.SetLeaderEpoch(a.leaderEpoch)
	if !seam.Extend(a.active, head, b[len(head):], r.now) {
		head.SetBaseOffset(0) // from which stageBatch counts
		return false
	}
	if head.ProducerID() >= 0 {
		seam.SetAppendTime(a.producers, r.now)
		a.producers.Apply(head)
	}
	end := a.end()
	r.info.FirstOffset, r.info.LastOffset = first, end-1
	a.appendedAt = r.now
	a.view.Extend(end-first, int64(len(b)))
	a.announce()
	a.marks.Appended(int64(len(b)), end, a.producers)
	a.nudgeKeys(end)
	a.scheduleSync()
	if a.slot != nil {
		a.slot.Touch()
	}
	return true
}
