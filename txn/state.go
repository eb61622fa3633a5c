package txn

import (
	"math"
	"time"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/record"
)

// State is the producer and transaction state of one partition. The zero value
// is that of an empty log. A State must not be copied once used.
//
// Apply, Stage, Commit, Rollback, Advance and Expire need exclusive access.
// The other methods write nothing, and may run concurrently with each other.
type State struct {
	producers  table
	open       openList
	finished   finishedQueue
	journal    []undo
	staging    bool
	appendTime int64
}

// Apply records a batch that has its final offsets; batches must come in offset
// order. When the batch aborts an open transaction, Apply returns the entry for
// the aborted-transaction index.
//
// Apply refuses nothing, because a stored log is the truth even where
// compaction has left gaps in its sequences. It ignores batches without a
// producer id, and control batches that hold no readable marker.
func (s *State) Apply(b record.Batch) (a index.Aborted, aborted bool) {
	id := b.ProducerID()
	switch {
	case id < 0:
	case b.IsControl():
		return s.applyMarker(id, b)
	default:
		s.applyData(id, b)
	}
	return index.Aborted{}, false
}

func (s *State) applyData(id int64, b record.Batch) {
	e := s.edit(id)
	first, last := b.BaseOffset(), b.LastOffset()
	e.setEpoch(b.ProducerEpoch())
	e.remember(written{
		lastOffset:   last,
		timestamp:    b.MaxTimestamp(),
		lastSequence: b.LastSequence(),
		offsetDelta:  int32(last - first),
	})
	if b.IsTransactional() && !e.inTxn() && first >= 0 {
		e.txnFirstOffset = first
		s.open.insert(e, s.open.last)
	}
}

func (s *State) applyMarker(id int64, b record.Batch) (a index.Aborted, aborted bool) {
	m, ok, err := b.Marker()
	if err != nil || !ok {
		return index.Aborted{}, false
	}
	e := s.edit(id)
	e.setEpoch(m.ProducerEpoch)
	e.coordinatorEpoch, e.lastTimestamp = m.CoordinatorEpoch, b.MaxTimestamp()
	if e.inTxn() {
		ended := span{First: e.txnFirstOffset, Marker: b.BaseOffset()}
		s.finish(e, ended)
		if !m.Commit {
			a, aborted = s.indexEntry(id, ended), true
		}
	}
	if id >= FirstLocalID {
		s.producers.remove(e)
	}
	return a, aborted
}

// finish closes the open transaction of e.
func (s *State) finish(e *entry, ended span) {
	if e == s.open.first {
		s.finished.push(ended)
	}
	s.open.remove(e)
	e.txnFirstOffset = none
}

// indexEntry describes a transaction that has just been aborted.
func (s *State) indexEntry(id int64, ended span) index.Aborted {
	stable, ok := s.FirstOpen()
	if !ok {
		stable = ended.Marker + 1
	}
	return index.Aborted{
		ProducerID:       id,
		FirstOffset:      ended.First,
		LastOffset:       ended.Marker,
		LastStableOffset: stable,
	}
}

// Expire forgets the producers that have no open transaction and whose last
// timestamp, in milliseconds, is at or below before. It visits every producer,
// and also releases the memory that busier times left behind.
func (s *State) Expire(before int64) { s.expire(before, math.MaxInt64, math.MaxInt64) }

func init() {
	seam.SetAppendTime = func(state any, at int64) { state.(*State).appendTime = at }
	seam.ExpireIdle = func(state any, now int64, idle time.Duration) {
		if idle > 0 {
			before := now - idle.Milliseconds()
			state.(*State).expire(before, before, now)
		}
	}
}

// expire counts an append that seems to lie in the future as made now.
func (s *State) expire(stampedBy, appendedBy, now int64) {
	for e := range s.producers.all() {
		e.appendedAt = min(e.appendedAt, now)
		if !e.inTxn() && e.lastTimestamp <= stampedBy && e.appendedAt <= appendedBy {
			s.producers.remove(e)
		}
	}
	s.producers.shrink()
	s.finished.shrink()
	s.journal = nil
}

// Producer returns what is known about a producer id, if anything is.
func (s *State) Producer(id int64) (Producer, bool) {
	e := s.producers.find(id)
	if e == nil {
		return Producer{}, false
	}
	return e.producer(), true
}

// Len returns the number of known producers.
func (s *State) Len() int { return s.producers.len }

// Producers returns every known producer, sorted by id, in a new slice.
func (s *State) Producers() []Producer {
	producers := make([]Producer, s.producers.len)
	for i, e := range s.producers.sorted() {
		producers[i] = e.producer()
	}
	return producers
}
