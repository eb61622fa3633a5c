package log

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/strake/strake/internal/state"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A Txn is a local transaction: appends that [ReadCommitted] sees all of or none
// of, with no coordinator. It is safe for concurrent use.
//
// From its first append until it ends, it holds back the last stable offset. One
// that is left open is aborted by [Log.Close], or by the next writable [Open].
type Txn struct {
	log *Log

	mu       sync.Mutex
	producer record.Producer // has an id from the first append on
	end      int64           // the offset after its last record, or 0
	cut      *truncation     // the last that it is known to have survived
	done     bool
}

// Begin starts a local transaction. Any number may be open at once. A
// [Replicated] log refuses, since its transactions need a coordinator.
func (l *Log) Begin() (*Txn, error) {
	if l.writer == nil {
		return nil, ErrReadOnly
	}
	if err := l.core.writable(); err != nil {
		return nil, err
	}
	if l.core.view.current().replicated {
		return nil, fmt.Errorf("%w: a replicated log has no local transactions", ErrWrongMode)
	}
	return &Txn{log: l}, nil
}

// Append is [Log.Append] inside the transaction.
func (t *Txn) Append(records ...record.Record) (AppendInfo, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return AppendInfo{}, ErrTxnDone
	}
	r := t.log.newRequest()
	r.origin, r.txn = fromLocalTxn, t
	r.err = r.encode(record.Encoding{Producer: &t.producer, Transactional: true}, records)
	info, err := t.log.do(r)
	if err == nil {
		t.end = info.LastOffset + 1
		t.producer.Sequence = (t.producer.Sequence + int32(len(records))) & math.MaxInt32
	}
	return info, err
}

// Commit ends the transaction and lets its records be read. If a truncation has
// taken any of them, it has been aborted and Commit returns a [*TruncatedError].
func (t *Txn) Commit() error { return t.finish(true) }

// Abort ends the transaction and hides its records. Once it has ended, Abort
// returns [ErrTxnDone] and does nothing, so it can be deferred.
func (t *Txn) Abort() error { return t.finish(false) }

func (t *Txn) finish(commit bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return ErrTxnDone
	}
	if t.end == 0 {
		t.done = true
		return nil
	}
	r := t.log.newRequest()
	r.origin, r.txn = fromLocalTxn, t
	r.mark(record.Marker{ProducerID: t.producer.ID, Commit: commit})
	_, err := t.log.do(r)
	if !commit && errors.Is(err, ErrTruncated) {
		err = nil
	}
	t.done = err == nil
	return err
}

// prepare runs under the writer's lock, before b is staged.
func (t *Txn) prepare(w *writer, b record.Batch) error {
	if t.end > 0 {
		cut, err := t.cut.catchUp(t.end)
		if _, open := w.producers.Producer(t.producer.ID); err == nil && !open { // the log was reset beyond it
			err = &TruncatedError{Offset: t.producer.ID - txn.FirstLocalID}
		}
		if err == nil {
			t.cut = cut
		}
		return err
	}
	if w.end() > math.MaxInt64-txn.FirstLocalID {
		return fmt.Errorf("%w: the log has run out of ids for local transactions", ErrOffsetOutOfRange)
	}
	t.producer.ID, t.cut = txn.FirstLocalID+w.end(), w.view.current().cut
	b.SetProducer(t.producer)
	return nil
}

// EndTransaction appends a coordinator's marker, which commits or aborts the
// transaction that its producer has open.
func (l *Log) EndTransaction(m record.Marker, style txn.MarkerStyle) (AppendInfo, error) {
	return l.do(l.markerRequest(m, style))
}

// SubmitEndTransaction is to [Log.EndTransaction] what [Log.SubmitBatch] is to
// [Log.AppendBatch].
func (l *Log) SubmitEndTransaction(m record.Marker, style txn.MarkerStyle) *Pending {
	return l.submit(l.markerRequest(m, style))
}

func (l *Log) markerRequest(m record.Marker, style txn.MarkerStyle) *request {
	r := l.newRequest()
	r.origin, r.style = fromCoordinator, style
	if m.Commit { // an abort is how an operator ends one that a replica was left with
		r.err = checkProducerID(m.ProducerID)
	}
	r.mark(m)
	return r
}

func (r *request) mark(m record.Marker) {
	r.buffer = record.AppendMarker(r.buffer[:0], m, r.now)
	r.batch, r.marker = r.buffer, m
}

// findOrphans lists the open local transactions that nobody will end. Those in
// a replicated log are its leader's.
func (w *writer) findOrphans(orphaned func(txn.Producer) bool) {
	w.orphans = nil
	if _, anyOpen := w.producers.FirstOpen(); !anyOpen || w.mode == state.Replicated {
		return
	}
	for _, p := range w.producers.Producers() {
		if p.ID >= txn.FirstLocalID && p.TxnFirstOffset >= 0 && orphaned(p) {
			w.orphans = append(w.orphans, p.ID)
		}
	}
}

// abortOrphans may fail for lack of room, and then the next change tries again.
func (w *writer) abortOrphans() error {
	if len(w.orphans) == 0 {
		return nil
	}
	options := w.options.Load()
	r := &request{call: call{options: options, now: options.now(), origin: fromCoordinator, expectedOffset: anyOffset}}
	for _, id := range w.orphans {
		if p, open := w.producers.Producer(id); open {
			r.mark(record.Marker{ProducerID: id, ProducerEpoch: p.Epoch})
			if err := w.stageBatch(r); err != nil {
				return w.discard(err)
			}
		}
	}
	err := w.settle()
	if err == nil {
		w.orphans = nil
	}
	return err
}
