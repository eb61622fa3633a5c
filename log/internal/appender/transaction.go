package appender

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/log/internal/journal"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/log/internal/view"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A Txn is log.Txn.
type Txn struct {
	appender *Appender
	serial   uint64 // orders the locks of a commit across logs

	mu       sync.Mutex       // guards all below, and is held while a request of its own is out
	producer record.Producer  // has an id from the first append on
	end      int64            // the offset after its last record, or 0
	survived *view.Truncation // the last that is known to have left it whole
	timeout  time.Duration
	timer    *time.Timer // nil unless it has a timeout and a record
	// over is why it takes no more calls, or nil.
	over error
}

var serials atomic.Uint64

// Begin makes t, which is new, a local transaction of this log.
func (a *Appender) Begin(t *Txn) error {
	err := a.Err()
	if err == nil && a.view.Current().Replicated {
		err = fmt.Errorf("%w: a replicated log has no local transactions", ErrWrongMode)
	}
	t.appender, t.serial, t.timeout = a, serials.Add(1), a.config.Load().TxnTimeout
	return err
}

// HasBegun reports whether Begin has been called.
func (t *Txn) HasBegun() bool { return t.appender != nil }

// Append adds records to the transaction.
func (t *Txn) Append(records []record.Record) (Info, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over != nil {
		return Info{}, t.over
	}
	r := t.appender.newRequest(fromLocalTxn)
	r.txn = t
	r.err = r.encode(record.Encoding{Producer: &t.producer, Transactional: true}, records)
	info, err := t.appender.do(r)
	if err != nil {
		return info, err
	}
	if t.end == 0 && t.timeout > 0 {
		t.timer = time.AfterFunc(t.timeout, t.expire)
	}
	t.end = info.LastOffset + 1
	t.producer.Sequence = (t.producer.Sequence + int32(len(records))) & math.MaxInt32
	return info, nil
}

// expire aborts a transaction that has not ended. One that is being committed has the lock
// until that is decided.
func (t *Txn) expire() {
	t.mu.Lock()
	a := t.appender
	if t.over != nil || a.Err() != nil {
		t.mu.Unlock()
		return
	}
	if t.endLocked(false) != nil {
		_ = a.callParked(func() error { // it has no error
			// After a truncation its id may be another transaction's.
			if _, err := t.survived.CatchUp(t.end); err == nil {
				a.orphans = append(a.orphans, t.producer.ID)
				slices.Sort(a.orphans)
				a.owed.Store(true)
			}
			return nil
		})
	}
	t.over = ErrTxnExpired
	first := t.producer.ID - txn.FirstLocalID
	t.mu.Unlock()
	a.events.Failed("transaction", fmt.Errorf("at offset %d: %w", first, ErrTxnExpired))
}

// finishLocked notes that the transaction has been committed or aborted.
func (t *Txn) finishLocked() {
	t.over = ErrTxnDone
	if t.timer != nil {
		t.timer.Stop()
	}
}

// End commits or aborts the transaction.
func (t *Txn) End(commit bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.endLocked(commit)
}

func (t *Txn) endLocked(commit bool) (err error) {
	if t.over != nil {
		return t.over
	}
	if t.end > 0 {
		r := t.appender.newRequest(fromLocalTxn)
		r.txn = t
		r.mark(record.Marker{ProducerID: t.producer.ID, Commit: commit})
		_, err = t.appender.do(r)
	}
	if _, truncated := errors.AsType[view.TruncatedError](err); truncated && !commit {
		err = nil
	}
	if err == nil {
		t.finishLocked()
	}
	return err
}

// checkLocal gives a transaction's first batch its producer id, and refuses a later one
// if a truncation has hit the transaction.
func (a *Appender) checkLocal(t *Txn, b record.Batch) error {
	if t.end > 0 {
		last, err := t.survived.CatchUp(t.end)
		if _, open := a.producers.Producer(t.producer.ID); err == nil && !open { // the log was reset beyond it
			err = view.TruncatedError(t.producer.ID - txn.FirstLocalID)
		}
		if err == nil {
			t.survived = last
		}
		return err
	}
	if a.end() > math.MaxInt64-txn.FirstLocalID {
		return fmt.Errorf("%w: the log has run out of ids for local transactions", view.ErrOutOfRange)
	}
	t.producer.ID, t.survived = txn.FirstLocalID+a.end(), a.view.Current().Truncation
	b.SetProducer(t.producer)
	return nil
}

// EndTransaction appends a coordinator's marker.
func (a *Appender) EndTransaction(m record.Marker, style txn.MarkerStyle) (Info, error) {
	return a.do(a.markerRequest(m, style))
}

// SubmitEndTransaction starts EndTransaction.
func (a *Appender) SubmitEndTransaction(m record.Marker, style txn.MarkerStyle) Pending {
	return a.submit(a.markerRequest(m, style))
}

func (a *Appender) markerRequest(m record.Marker, style txn.MarkerStyle) *request {
	r := a.newRequest(fromCoordinator)
	r.style = style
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

// findOrphans lists the open local transactions that nobody will end: all of them, or,
// given the state before a truncation, those that it has changed. Those in a
// replicated log are its leader's. It leaves the log behind, so that they get aborted.
func (a *Appender) findOrphans(before *txn.State) {
	known := a.orphans
	a.orphans = nil
	a.owed.Store(true)
	if _, anyOpen := a.producers.FirstOpen(); !anyOpen || a.mode == state.Replicated {
		return
	}
	for _, p := range a.producers.Producers() {
		_, orphaned := slices.BinarySearch(known, p.ID)
		if before != nil && !orphaned {
			if was, ok := before.Producer(p.ID); ok && was.LastOffset == p.LastOffset {
				continue
			}
		}
		if p.ID >= txn.FirstLocalID && p.TxnFirstOffset >= 0 && !slices.Contains(a.decided, p.ID) {
			a.orphans = append(a.orphans, p.ID)
		}
	}
}

// writeOwedMarkers commits the transactions that have been decided, and aborts the orphans.
func (a *Appender) writeOwedMarkers() error {
	if len(a.decided)+len(a.orphans) == 0 {
		return nil
	}
	r := a.newRequest(fromCoordinator)
	for i, id := range slices.Concat(a.decided, a.orphans) {
		if p, open := a.producers.Producer(id); open {
			m := record.Marker{ProducerID: id, ProducerEpoch: p.Epoch}
			if i < len(a.decided) {
				m.Commit, m.CoordinatorEpoch = true, journal.LateTag
			}
			r.mark(m)
			if err := a.stageBatch(r); err != nil {
				return a.discard(err)
			}
		}
	}
	err := a.settle()
	if err == nil {
		a.decided, a.orphans = nil, nil
	}
	return err
}
