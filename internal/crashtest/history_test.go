package crashtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// An entry is a record. No two that a test writes have the same value.
type entry struct {
	offset     int64
	key, value string
}

func (e entry) String() string { return fmt.Sprintf("%d:%s=%.8s", e.offset, e.key, e.value) }

// timestamp is up to ten seconds after dawn, and often goes backwards.
func (e entry) timestamp() time.Time {
	return dawn.Add(time.Duration(xxhash.Sum64String(e.value)%10) * time.Second)
}

type kind int

const (
	plain kind = iota
	transactional
	commitMarker
	abortMarker
)

// A header is what compaction leaves of a batch.
type header struct {
	first, last int64
	leaderEpoch int32
	kind        kind
	producer    int64
	sequence    int32
}

type batch struct {
	header
	entries []entry // none in a marker
}

func (h header) isMarker() bool { return h.kind == commitMarker || h.kind == abortMarker }

func (h header) isLocal() bool { return h.producer >= txn.FirstLocalID }

func (h header) count() int32 { return int32(h.last - h.first + 1) }

func (b batch) records() []record.Record {
	records := make([]record.Record, len(b.entries))
	for i, e := range b.entries {
		records[i] = record.Record{Key: []byte(e.key), Value: []byte(e.value), Timestamp: e.timestamp()}
	}
	return records
}

func (b batch) marker() record.Marker {
	return record.Marker{ProducerID: b.producer, Commit: b.kind == commitMarker}
}

// encode returns the batch as a producer would send it.
func (b batch) encode() record.Batch {
	if b.isMarker() {
		return record.AppendMarker(nil, b.marker(), dawn.UnixMilli())
	}
	encoding := record.Encoding{Now: dawn.UnixMilli(), Transactional: b.kind == transactional}
	if b.producer != record.NoProducer {
		encoding.Producer = &record.Producer{ID: b.producer, Sequence: b.sequence}
	}
	encoded, err := record.AppendBatch(nil, encoding, b.records()...)
	if err != nil {
		panic(err)
	}
	return encoded
}

// stored returns the batch as a leader would send it.
func (b batch) stored() record.Batch {
	encoded := b.encode()
	encoded.SetBaseOffset(b.first)
	encoded.SetLeaderEpoch(b.leaderEpoch)
	return encoded
}

// movedTo returns the batch at other offsets.
func (b batch) movedTo(first int64) batch {
	by := first - b.first
	b.first, b.last, b.entries = first, b.last+by, slices.Clone(b.entries)
	for i := range b.entries {
		b.entries[i].offset += by
	}
	return b
}

func decode(d *record.Decoder, encoded record.Batch) (batch, error) {
	b := batch{header: header{
		first: encoded.BaseOffset(), last: encoded.LastOffset(), leaderEpoch: encoded.LeaderEpoch(),
		producer: encoded.ProducerID(), sequence: encoded.BaseSequence(),
	}}
	if err := encoded.CheckCRC(); err != nil {
		return b, err
	}
	if encoded.IsControl() {
		marker, _, err := encoded.Marker()
		if b.kind = abortMarker; marker.Commit {
			b.kind = commitMarker
		}
		return b, err
	}
	if encoded.IsTransactional() {
		b.kind = transactional
	}
	_ = d.Reset(encoded) // Err has it
	for v := d.Next(); v != nil; v = d.Next() {
		b.entries = append(b.entries, entry{v.Offset, string(v.Key), string(v.Value)})
	}
	return b, d.Err()
}

// A history is every batch since the last reset, those below the log start
// included. It is shared, so nothing changes it in place.
type history []batch

// below returns the batches that end below offset.
func (h history) below(offset int64) history {
	n := len(h)
	for n > 0 && h[n-1].last >= offset {
		n--
	}
	return h[:n:n]
}

// from returns the batches that end at or after offset.
func (h history) from(offset int64) history { return h[len(h.below(offset)):] }

// markerOf returns the marker that ends the transaction of the batch at index i.
func (h history) markerOf(i int) (marker batch, ended bool) {
	for _, b := range h[i:] {
		if b.isMarker() && b.producer == h[i].producer {
			return b, true
		}
	}
	return batch{}, false
}

// outcome returns the kind of marker that has ended a local transaction.
func (h history) outcome(id int64) (marker kind, ended bool) {
	for _, b := range h {
		if b.isMarker() && b.producer == id {
			return b.kind, true
		}
	}
	return plain, false
}

func (h history) isAborted(i int) bool {
	if h[i].kind != transactional {
		return false
	}
	marker, ended := h.markerOf(i)
	return ended && marker.kind == abortMarker
}

func (h history) lastStable(start, highWatermark int64) int64 {
	for i, b := range h {
		if b.kind != transactional {
			continue
		}
		if marker, ended := h.markerOf(i); !ended || marker.first >= highWatermark {
			return min(max(b.first, start), highWatermark)
		}
	}
	return highWatermark
}

// committed returns the records from one offset up to another that were not aborted.
func (h history) committed(from, to int64) (entries []entry) {
	for i, b := range h.below(to) {
		if b.last < from || h.isAborted(i) {
			continue
		}
		for _, e := range b.entries {
			if e.offset >= from {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

type producer struct {
	lastSequence         int32
	lastOffset, txnFirst int64
}

var newProducer = producer{lastSequence: -1, lastOffset: -1, txnFirst: -1}

func (h history) producer(id int64) producer {
	p := newProducer
	for _, b := range h {
		switch {
		case b.producer != id:
		case b.isMarker():
			p.txnFirst = -1
		default:
			p.lastSequence, p.lastOffset = b.sequence+b.count()-1, b.last
			if b.kind == transactional && p.txnFirst < 0 {
				p.txnFirst = b.first
			}
		}
	}
	return p
}

// openLocal returns the ids of the local transactions that have no marker.
func (h history) openLocal() (ids []int64) {
	for i, b := range h {
		if !b.isLocal() || slices.Contains(ids, b.producer) {
			continue
		}
		if _, ended := h.markerOf(i); !ended {
			ids = append(ids, b.producer)
		}
	}
	return ids
}
