package log

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/strake/strake/internal/commit"
	"github.com/strake/strake/internal/epoch"
	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/record"
	"github.com/strake/strake/segment"
	"github.com/strake/strake/txn"
)

// A writer owns the end of a log.
//
// It works on a stage: each request is checked against the state that earlier
// ones in the group have left, and added to the active segment unseen. Settling
// the stage writes it, syncs it if need be, and only then shows it to readers.
// Any I/O error discards the whole stage, producer state included.
//
// Locks are taken in this order: writer, keeper, syncer, facts, view, segment.
type writer struct {
	*core
	lock   *state.Lock
	facts  *state.Store
	syncer *syncer
	keeper *keeper
	queue  *commit.Queue[*request]

	mu            sync.Mutex
	active        *segment.Writer
	producers     *txn.State
	mode          state.Mode
	highWatermark int64 // unless standalone
	leaderEpoch   int32
	epochs        epoch.History
	orphans       []int64 // local transactions that nobody is left to end
	// cutTo is where a truncation that is not finished has the log end, or -1.
	cutTo int64
	// arrears is why catching up last failed.
	arrears       error
	appendedAt    int64
	firstAppendAt int64 // in the active segment, for batches without timestamps

	stage stage
	head  [record.HeaderSize]byte
}

// A stage is what has been accepted since the last settling.
type stage struct {
	requests  []*request // whose outcome depends on it
	sync      bool
	gapsBelow int64 // where the last batch after a gap begins, or 0
	newEpochs bool
	added     Throughput
}

// commit carries out a group of requests.
func (w *writer) commit(group []*request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	refusal := w.catchUp()
	for _, r := range group {
		if refusal == nil && len(w.stage.requests) == 0 && r != group[0] { // an earlier request may have failed halfway
			refusal = w.catchUp()
		}
		if r.err = cmp.Or(refusal, w.writable()); r.err != nil {
			continue
		}
		if r.origin == fromLeader {
			r.err = w.stageReplica(r)
		} else {
			r.err = w.stageBatch(r)
		}
		if r.err == nil {
			w.stage.requests = append(w.stage.requests, r)
		}
	}
	_ = w.settle() // it tells the requests
}

func (w *writer) end() int64 { return w.active.Staged().End }

// stageBatch gives one batch its offsets, as a leader.
func (w *writer) stageBatch(r *request) error {
	b, first := r.batch, w.end()
	if r.expectedOffset != anyOffset && r.expectedOffset != first {
		return unexpectedOffset(r.expectedOffset, first)
	}
	if err := checkFitsSegment(b, r.options); err != nil {
		return err
	}
	if duplicate, err := w.checkProducer(r); duplicate || err != nil {
		return err
	}
	last := first + b.LastOffset()
	if last < first || last == math.MaxInt64 {
		return fmt.Errorf("%w: the log has run out of offsets", ErrOffsetOutOfRange)
	}
	if r.options.LogAppendTime {
		r.now = r.options.now() // under the lock, so that it follows the offsets
		b.SetLogAppendTime(r.now)
		r.info.AppendTime = r.now
	}
	if err := w.makeRoom(r, int64(len(b)), first, last, b.MaxTimestamp()); err != nil {
		return err
	}
	head := b
	if r.borrowed() {
		head = append(w.head[:0], b[:record.HeaderSize]...)
	}
	head.SetBaseOffset(first)
	head.SetLeaderEpoch(w.leaderEpoch)
	r.info.FirstOffset, r.info.LastOffset = first, last
	return w.add(r, head, b[len(head):])
}

// checkProducer answers a duplicate itself.
func (w *writer) checkProducer(r *request) (duplicate bool, err error) {
	b := r.batch
	switch {
	case r.origin == fromLocalTxn:
		return false, r.txn.prepare(w, b)
	case r.origin == fromCoordinator:
		return false, w.producers.CheckMarker(r.marker, r.style)
	case b.ProducerID() < 0:
		return false, nil
	case r.options.RequireFirstSequence && w.end() == 0 && b.BaseSequence() != 0:
		return false, fmt.Errorf("%w: producer %d sent sequence %d to a log that has never held a record, expected 0",
			txn.ErrOutOfOrderSequence, b.ProducerID(), b.BaseSequence())
	}
	original, duplicate, err := w.producers.Check(b)
	if duplicate {
		r.info = AppendInfo{FirstOffset: original.FirstOffset, LastOffset: original.LastOffset, Duplicate: true}
		if r.options.LogAppendTime {
			r.info.AppendTime = original.Timestamp
		}
	} else if verify := r.options.VerifyTransaction; err == nil && verify != nil && w.producers.Opens(b) {
		err = verify(b.ProducerID(), b.ProducerEpoch())
	}
	return duplicate, err
}

// add stages a batch that has passed every check.
func (w *writer) add(r *request, head record.Batch, rest []byte) error {
	if w.mode == state.Held {
		if err := w.syncer.save(func(f *state.Facts) { f.Mode = state.Standalone }); err != nil {
			return err
		}
		w.mode = state.Standalone
	}
	s := &w.stage
	if s.added.Batches == 0 {
		w.active.Buffered = r.options.Sync == SyncAlways
		w.producers.Stage()
	}
	if head.BaseOffset() != w.end() {
		s.gapsBelow = head.BaseOffset()
	}
	if w.active.Staged().Size == 0 {
		w.firstAppendAt = r.now
	}
	if err := w.active.Stage(head, rest); err != nil {
		return w.discard(err)
	}
	w.producers.SetAppendTime(r.now)
	if aborted, ok := w.producers.Apply(head); ok {
		w.active.StageAbort(aborted)
	}
	if head.LeaderEpoch() != w.epochs.Latest() {
		w.epochs, s.newEpochs = w.epochs.Add(head), true
	}
	s.sync = s.sync || r.options.Sync == SyncAlways
	s.added.add(Throughput{Batches: 1, Records: int64(max(head.Count(), 0)), Bytes: head.Size()})
	w.appendedAt = r.now
	return nil
}

// settle commits the stage, or discards it.
func (w *writer) settle() error {
	s := &w.stage
	if s.added.Batches == 0 {
		s.clear()
		return nil
	}
	err := w.active.Flush()
	if err == nil && s.newEpochs {
		w.raiseEpoch(w.active.Staged().MaxEpoch)
	}
	if err == nil && (s.sync || s.gapsBelow > 0) {
		err = w.syncer.sync(w.end(), s.gapsBelow)
	}
	if err != nil {
		return w.discard(err)
	}
	w.producers.Commit()
	w.publish()
	if !s.sync {
		w.syncer.schedule()
	}
	s.clear()
	return nil
}

func (s *stage) clear() {
	clear(s.requests)
	*s = stage{requests: s.requests[:0]}
}

// publish shows readers the writer's state, in this process and in others.
func (w *writer) publish() {
	end := w.end()
	move := func(m *marks) {
		if w.stage.added.Batches > 0 {
			w.active.Publish(w.appendedAt)
			m.appended.add(w.stage.added)
		}
		m.advance(end, w.highWatermarkAt(end), w.producers)
	}
	if w.stage.newEpochs {
		w.view.edit(func(m *marks, c *contents) {
			move(m)
			c.epochs = w.epochs
		})
	} else {
		w.view.move(move)
	}
	w.lock.Announce(end, w.appendedAt)
}

func (w *writer) highWatermarkAt(end int64) int64 {
	if w.mode == state.Standalone {
		return end
	}
	return w.highWatermark
}

// discard undoes the stage, and fails the requests in it.
func (w *writer) discard(cause error) error {
	// After a failed sync the facts may count on bytes that this would erase.
	if w.writable() == nil {
		if err := w.active.Discard(); errors.Is(err, ErrCorrupt) || err != nil && w.active.SyncErr() != nil {
			cause = w.fail(errors.Join(cause, err))
		}
	}
	w.producers.Rollback()
	w.epochs = w.view.current().epochs
	for _, r := range w.stage.requests {
		r.err = cause
	}
	w.stage.clear()
	return cause
}

// raiseEpoch keeps the facts ahead of the epochs in the batches.
func (w *writer) raiseEpoch(leaderEpoch int32) {
	if leaderEpoch > w.leaderEpoch {
		w.leaderEpoch = leaderEpoch
		w.syncer.note(func(f *state.Facts) { f.Epoch = int64(leaderEpoch) })
	}
}

// close leaves the directory so that the next open has nothing to recover.
func (w *writer) close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.findOrphans(func(txn.Producer) bool { return true })
	w.behind.Store(true)
	err := w.catchUpOr(vfs.IsFull)
	if err == nil && len(w.orphans) > 0 {
		w.warn("open transactions are left to the next open", w.arrears)
	}
	if w.writable() == nil {
		w.keeper.enqueue(w.sealing(w.end()))
	}
	err = cmp.Or(w.keeper.close(), err)
	w.view.close()
	return errors.Join(err, w.syncer.close(), w.facts.Close(), w.lock.Release())
}
