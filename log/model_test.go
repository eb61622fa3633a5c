package log_test

import (
	"maps"
	"math"
	"slices"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A model is a log as a list, which answers each question by going through it.
type model struct {
	// history has every batch since the last reset, also those that retention or
	// compaction has taken, because producers outlive their records.
	history                   []*entry
	start, highWatermark, end int64
	replicated                bool
	leaderEpoch               int32
	epochs                    []epochStart
	localStart, tieredEnd     int64
	// segments is what the log last said, once it agreed with the batches.
	segments []log.SegmentInfo
	cursors  map[string]int64
	// skipped is what a trim has last moved cursors over, for as long as the writer remembers.
	skipped stretch
}

// An entry is a batch in the history.
type entry struct {
	written record.Batch
	// stored and records are what compaction has left, if anything. A marker
	// counts as a record.
	stored  record.Batch
	records []record.Record
	marker  *record.Marker
	// horizon is when its tombstones expire, once a compaction has seen them.
	horizon int64
	// lent says that Kafka has had the directory since, which keeps fewer batches for retries.
	lent bool
}

type epochStart struct {
	epoch int32
	start int64
}

func (e *entry) first() int64 { return e.written.BaseOffset() }
func (e *entry) last() int64  { return e.written.LastOffset() }

// add takes a batch that has its offsets and its leader epoch.
func (m *model) add(e *entry) {
	e.stored = e.written
	for i := range e.records {
		e.records[i].Offset = e.first() + int64(i)
	}
	m.beginEpoch(e.written.LeaderEpoch(), e.first())
	m.history, m.end = append(m.history, e), e.last()+1
	if !m.replicated {
		m.highWatermark = m.end
	}
}

func (m *model) beginEpoch(epoch int32, start int64) {
	if m.leaderEpoch = epoch; epoch != m.latestEpoch() {
		m.dropEpochs(start)
		m.epochs = append(m.epochs, epochStart{epoch, start})
	}
}

func (m *model) dropEpochs(from int64) {
	m.epochs = slices.DeleteFunc(m.epochs, func(e epochStart) bool { return e.start >= from })
}

func (m *model) latestEpoch() int32 { return m.epochAt(math.MaxInt64) }

func (m *model) epochAt(offset int64) int32 {
	for _, e := range slices.Backward(m.epochs) {
		if e.start <= offset {
			return e.epoch
		}
	}
	return -1
}

func (m *model) endOfEpoch(epoch int32) (int32, int64) {
	if epoch >= 0 && epoch == m.latestEpoch() {
		return epoch, m.end
	}
	found := epoch
	for _, e := range m.epochs {
		switch {
		case e.epoch < m.epochAt(m.start):
		case e.epoch > epoch:
			return found, max(e.start, m.start)
		default:
			found = e.epoch
		}
	}
	return -1, -1
}

func (m *model) truncate(offset int64) {
	m.history = slices.DeleteFunc(m.history, func(e *entry) bool { return e.last() >= offset })
	m.end, m.highWatermark = offset, min(m.highWatermark, offset)
	m.dropEpochs(offset)
	m.skipped = stretch{}
	m.clampCursors()
}

func (m *model) reset(offset int64) {
	*m = model{
		start: offset, highWatermark: offset, end: offset, localStart: offset,
		replicated: m.replicated, leaderEpoch: m.leaderEpoch, cursors: m.cursors,
	}
	m.clampCursors()
}

// A transaction's marker is math.MaxInt64 while it is open.
type transaction struct {
	producer, first, marker int64
	aborted                 bool
}

// transactions returns the one that each transactional batch or marker is part of.
func (m *model) transactions() map[*entry]*transaction {
	of, open := map[*entry]*transaction{}, map[int64]*transaction{}
	for _, e := range m.history {
		id := e.written.ProducerID()
		if e.marker == nil && e.written.IsTransactional() && open[id] == nil {
			open[id] = &transaction{producer: id, first: e.first(), marker: math.MaxInt64}
		}
		if t := open[id]; t != nil {
			if of[e] = t; e.marker != nil {
				t.marker, t.aborted = e.first(), !e.marker.Commit
				delete(open, id)
			}
		}
	}
	return of
}

func (m *model) bound(isolation log.Isolation) int64 {
	switch isolation {
	case log.ReadReplica:
		return m.end
	case log.ReadUncommitted:
		return m.highWatermark
	}
	stable := m.highWatermark
	for _, t := range m.transactions() {
		if t.marker >= m.highWatermark {
			stable = min(stable, max(t.first, m.start))
		}
	}
	return stable
}

// batches returns the stored ones that end from one offset up to another.
func (m *model) batches(from, to int64) (found []*entry) {
	for _, e := range m.history {
		if e.stored != nil && e.last() >= from && e.last() < to {
			found = append(found, e)
		}
	}
	return found
}

// read returns what a consumer gets from the batches that end below to.
func (m *model) read(from, to int64, isolation log.Isolation) (records []record.Record) {
	transactions := m.transactions()
	for _, e := range m.batches(from, min(to, m.bound(isolation))) {
		if t := transactions[e]; e.marker != nil || isolation == log.ReadCommitted && t != nil && t.aborted {
			continue
		}
		for _, r := range e.records {
			if r.Offset >= from {
				records = append(records, r)
			}
		}
	}
	return records
}

func (m *model) segmentAt(offset int64) log.SegmentInfo {
	for _, s := range slices.Backward(m.segments) {
		if s.BaseOffset <= offset {
			return s
		}
	}
	return m.segments[0]
}

func (m *model) listOffset(spec int64, isolation log.Isolation, tiered bool) (offset, timestamp int64) {
	bound, from := m.bound(isolation), m.start
	switch spec {
	case log.Latest:
		return bound, -1
	case log.Earliest:
		return m.start, -1
	case log.EarliestLocal:
		return max(m.start, m.localStart), -1
	case log.EarliestPendingUpload:
		if tiered {
			return max(m.start, m.tieredEnd), -1
		}
		return -1, -1
	case log.LatestTiered:
		if m.tieredEnd <= bound {
			return m.tieredEnd - 1, -1
		}
		return -1, -1
	case log.MaxTimestamp: // as in Kafka, of whole segments, whatever the log start
		from, spec = m.segments[0].BaseOffset, 0
		for _, e := range m.batches(from, m.end) {
			spec = max(spec, e.stored.MaxTimestamp())
		}
	}
	for _, e := range m.batches(from, m.end) {
		for _, r := range e.records {
			if r.Offset >= from && r.Offset < bound && r.Timestamp.UnixMilli() >= spec {
				return r.Offset, r.Timestamp.UnixMilli()
			}
		}
	}
	return -1, -1
}

// A modelProducer has its last five batches too.
type modelProducer struct {
	txn.Producer
	recent []*entry
}

func (m *model) producers() map[int64]*modelProducer {
	known := map[int64]*modelProducer{}
	for _, e := range m.history {
		b, id := e.written, e.written.ProducerID()
		if id < 0 {
			continue
		}
		if known[id] == nil {
			known[id] = &modelProducer{Producer: txn.Producer{ID: id, Epoch: -1, CoordinatorEpoch: -1, TxnFirstOffset: -1}}
		}
		p := known[id]
		if p.LastTimestamp = b.MaxTimestamp(); p.Epoch != b.ProducerEpoch() {
			p.Epoch, p.LastSequence, p.LastOffset, p.recent = b.ProducerEpoch(), -1, -1, nil
		}
		if e.marker != nil {
			if p.CoordinatorEpoch, p.TxnFirstOffset = e.marker.CoordinatorEpoch, -1; id >= txn.FirstLocalID {
				delete(known, id)
			}
			continue
		}
		p.LastSequence, p.LastOffset = b.LastSequence(), e.last()
		p.recent = append(p.recent[max(len(p.recent)-4, 0):], e)
		if b.IsTransactional() && p.TxnFirstOffset < 0 {
			p.TxnFirstOffset = e.first()
		}
	}
	return known
}

func (m *model) sortedProducers() (sorted []txn.Producer) {
	known := m.producers()
	for _, id := range slices.Sorted(maps.Keys(known)) {
		sorted = append(sorted, known[id].Producer)
	}
	return sorted
}

// expiredBelow applies Kafka's retention: first the size, then the age.
func expiredBelow(segments []log.SegmentInfo, r log.Retention, limit, now int64) int64 {
	below, excess := segments[0].BaseOffset, -max(r.Bytes, 0)
	for _, s := range segments {
		excess += s.Bytes
	}
	for ; r.Bytes != 0 && len(segments) > 0 && segments[0].EndOffset <= limit && segments[0].Bytes <= excess; segments = segments[1:] {
		below, excess = segments[0].EndOffset, excess-segments[0].Bytes
	}
	for _, s := range segments {
		newest := s.MaxTimestamp
		if newest.IsZero() {
			newest = s.LastModified
		}
		if r.Age == 0 || s.EndOffset > limit || now-newest.UnixMilli() <= r.Age.Milliseconds() {
			break
		}
		below = s.EndOffset
	}
	return below
}

// compact leaves, of the data below end, the last committed record of each key,
// unless that is a tombstone whose time has come.
func (m *model) compact(end, now, tombstoneAge int64) {
	latest, transactions := map[string]int64{}, m.transactions()
	for _, r := range m.read(m.start, end, log.ReadCommitted) {
		latest[string(r.Key)] = r.Offset
	}
	for _, e := range m.batches(m.start, end) {
		if e.marker != nil {
			continue
		}
		t, expired := transactions[e], e.horizon != 0 && now >= e.horizon
		e.records = slices.DeleteFunc(e.records, func(r record.Record) bool {
			return t != nil && t.aborted || r.Offset < latest[string(r.Key)] || r.Value == nil && expired
		})
		if e.horizon == 0 {
			e.horizon = now + tombstoneAge
		}
	}
}
