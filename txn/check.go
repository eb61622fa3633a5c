package txn

import (
	"fmt"
	"math"

	"github.com/strake/strake/record"
)

// Duplicate is where a retried batch was first written, and with what maximum
// timestamp, in milliseconds.
type Duplicate struct {
	FirstOffset, LastOffset, Timestamp int64
}

// Check says whether a leader may write a client's data batch, whatever its
// base offset. A batch that repeats one of its producer's last five is a
// duplicate: the leader answers with d and writes nothing.
//
// An unknown producer may start at any sequence, since its state may have
// expired. The errors are [ErrProducerFenced], [ErrOutOfOrderSequence] and
// [ErrInvalidTxnState].
func (s *State) Check(b record.Batch) (d Duplicate, duplicate bool, err error) {
	id, epoch, sequence := b.ProducerID(), b.ProducerEpoch(), b.BaseSequence()
	switch {
	case b.IsControl():
		return d, false, fmt.Errorf("%w: producer %d sent a control batch as data", ErrInvalidTxnState, id)
	case id < 0 && b.IsTransactional():
		return d, false, fmt.Errorf("%w: a transactional batch has no producer id", ErrInvalidTxnState)
	case id < 0:
		return d, false, nil
	case sequence < 0:
		return d, false, fmt.Errorf("%w: producer %d sent the negative sequence %d", ErrOutOfOrderSequence, id, sequence)
	}
	e := s.entryOrStranger(id)
	if epoch < e.epoch {
		return d, false, fencedError(id, epoch, e.epoch)
	}
	// A batch that comes next is new, even if the window has one like it from
	// before the producer expired on another replica and started again.
	if next := e.nextSequence(epoch); sequence != next {
		if d, ok := e.findDuplicate(b); ok {
			return d, true, nil
		}
		if e.epoch != none {
			return d, false, fmt.Errorf("%w: producer %d at epoch %d sent sequence %d, expected %d",
				ErrOutOfOrderSequence, id, epoch, sequence, next)
		}
	}
	if e.inTxn() && !b.IsTransactional() {
		return d, false, e.outsideTxnError()
	}
	return d, false, nil
}

// A MarkerStyle says how a coordinator numbers the epochs of its markers.
type MarkerStyle int

const (
	// SameEpoch markers may carry the epoch of the transaction that they end.
	SameEpoch MarkerStyle = iota
	// BumpedEpoch markers raise it (KIP-890), which fences late batches.
	BumpedEpoch
)

// CheckMarker says whether a leader may write a coordinator's marker.
//
// A [BumpedEpoch] marker (transaction version 2) carries a higher epoch than
// the transaction it ends, so one at the producer's own epoch is late and must
// not end the next transaction. It passes only as a retry, when none is open,
// or at the highest epoch, which cannot be bumped.
//
// The errors are [ErrProducerFenced], [ErrCoordinatorFenced] and, for a marker
// with no producer id, [ErrInvalidTxnState].
func (s *State) CheckMarker(m record.Marker, style MarkerStyle) error {
	e := s.entryOrStranger(m.ProducerID)
	switch {
	case m.ProducerID < 0:
		return fmt.Errorf("%w: a marker has no producer id", ErrInvalidTxnState)
	case m.ProducerEpoch < e.epoch:
		return fencedError(m.ProducerID, m.ProducerEpoch, e.epoch)
	case style == BumpedEpoch && m.ProducerEpoch == e.epoch && e.inTxn() && e.epoch != math.MaxInt16:
		return fmt.Errorf("%w: the marker of producer %d must raise epoch %d to end the transaction open from offset %d",
			ErrProducerFenced, m.ProducerID, e.epoch, e.txnFirstOffset)
	case m.CoordinatorEpoch < e.coordinatorEpoch:
		return fmt.Errorf("%w: the marker of producer %d has coordinator epoch %d, the latest is %d",
			ErrCoordinatorFenced, m.ProducerID, m.CoordinatorEpoch, e.coordinatorEpoch)
	}
	return nil
}

// CheckReplica says whether a follower may write its leader's batch. Epochs and
// sequences were the leader's to judge, so it refuses only an unreadable marker,
// with the error of [record.Batch.Marker], and non-transactional data inside an
// open transaction, with [ErrInvalidTxnState].
func (s *State) CheckReplica(b record.Batch) error {
	id := b.ProducerID()
	switch {
	case id < 0:
	case b.IsControl():
		if _, _, err := b.Marker(); err != nil {
			return fmt.Errorf("marker of producer %d at offset %d: %w", id, b.BaseOffset(), err)
		}
	case !b.IsTransactional():
		if e := s.entryOrStranger(id); e.inTxn() {
			return e.outsideTxnError()
		}
	}
	return nil
}

// Opens reports whether b is transactional data whose producer has no
// transaction open at b's epoch. That is when a broker verifies the transaction
// with its coordinator. If an earlier epoch left one open, b continues it, but
// is to be verified all the same.
func (s *State) Opens(b record.Batch) bool {
	if !isTxnData(b) {
		return false
	}
	e := s.entryOrStranger(b.ProducerID())
	return !e.inTxn() || e.epoch != b.ProducerEpoch()
}

func isTxnData(b record.Batch) bool {
	return b.IsTransactional() && !b.IsControl() && b.ProducerID() >= 0
}

// stranger stands in for any producer that has no entry. It is never written.
var stranger = entry{id: none, status: unknown}

func (s *State) entryOrStranger(id int64) *entry {
	if e := s.producers.find(id); e != nil {
		return e
	}
	return &stranger
}

// findDuplicate looks in the window for a batch with b's epoch and sequences.
func (e *entry) findDuplicate(b record.Batch) (Duplicate, bool) {
	if b.ProducerEpoch() != e.epoch {
		return Duplicate{}, false
	}
	lastSequence, delta := b.LastSequence(), b.LastOffset()-b.BaseOffset()
	for age := range e.filled {
		if w := e.recent(age); w.lastSequence == lastSequence && int64(w.offsetDelta) == delta {
			return Duplicate{FirstOffset: w.lastOffset - delta, LastOffset: w.lastOffset, Timestamp: w.timestamp}, true
		}
	}
	return Duplicate{}, false
}

func fencedError(id int64, epoch, latest int16) error {
	return fmt.Errorf("%w: producer %d sent epoch %d, the latest is %d", ErrProducerFenced, id, epoch, latest)
}

func (e *entry) outsideTxnError() error {
	return fmt.Errorf("%w: producer %d sent non-transactional data inside its transaction open from offset %d",
		ErrInvalidTxnState, e.id, e.txnFirstOffset)
}
