//go:build kafka

package interop

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/strake/strake/record"
)

// Producers up to lastIdempotent never begin a transaction, and those after it
// nearly always do.
const (
	lastIdempotent = 2
	lastProducer   = 5
)

// producers is what the clients believe about themselves.
type producers map[int64]producerState

func newProducers(known []producerState) producers {
	p := producers{}
	for _, producer := range known {
		p[producer.ID] = producer
	}
	return p
}

// next returns a producer's place in its sequence. One that the log does not
// know sometimes starts just before its numbers wrap.
func (p producers) next(d dice, id int64) record.Producer {
	known, ok := p[id]
	if !ok {
		return record.Producer{ID: id, Epoch: 1, Sequence: pick[int32](d, 0, 0, 0, 7, math.MaxInt32-2)}
	}
	return record.Producer{ID: id, Epoch: known.Epoch, Sequence: (known.LastSequence + 1) & math.MaxInt32}
}

// marker ends a transaction, usually an open one.
func (p producers) marker(d dice) (m record.Marker, bumped bool) {
	id := d.between(lastIdempotent+1, lastProducer)
	for range 3 {
		if known, ok := p[id]; !ok || known.TxnFirstOffset < 0 {
			id = d.between(lastIdempotent+1, lastProducer)
		}
	}
	m = record.Marker{
		ProducerID:       id,
		ProducerEpoch:    p.next(d, id).Epoch,
		CoordinatorEpoch: max(p[id].CoordinatorEpoch, 0) + pick[int32](d, 0, 0, 1),
		Commit:           d.oneIn(2),
	}
	if bumped = d.oneIn(3); bumped {
		m.ProducerEpoch++
	}
	return m, bumped
}

// wrote moves a producer past a batch.
func (p producers) wrote(b record.Batch) {
	known := p[b.ProducerID()]
	if !b.IsControl() || b.ProducerEpoch() != known.Epoch {
		known.LastSequence = b.LastSequence()
	}
	known.Epoch = b.ProducerEpoch()
	p[b.ProducerID()] = known
}

// encoding chooses a well-behaved writer: a plain, idempotent or transactional one.
func (r *run) encoding(d dice, p producers) record.Encoding {
	var enc record.Encoding
	if r.settings.compressing {
		enc.Codec = pick(d, record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd)
	}
	if !d.oneIn(3) {
		producer := p.next(d, d.between(1, lastProducer))
		enc.Producer, enc.Transactional = &producer, producer.ID > lastIdempotent
	}
	return enc
}

// records have few keys, so that compaction has work, and times out of order.
func (r *run) records(d dice) []record.Record {
	records := make([]record.Record, pick(d, 1, 1, 2, 3, 5))
	timeless := r.settings.timeless && d.oneIn(15)
	for i := range records {
		rec := &records[i]
		rec.Timestamp = time.UnixMilli(r.now + 100*d.between(-20, 20))
		if timeless {
			rec.Timestamp = time.UnixMilli(record.NoTimestamp)
		}
		if r.settings.compact || !d.oneIn(4) {
			rec.Key = fmt.Appendf(nil, "k%d", d.IntN(12))
		}
		if !d.oneIn(6) {
			rec.Value = bytes.Repeat([]byte{'a' + byte(d.IntN(26))}, d.IntN(40))
		}
		if d.oneIn(8) {
			rec.Headers = []record.Header{{Key: "h", Value: pick(d, nil, []byte{}, []byte("v"))}}
		}
	}
	return records
}

// mustEncode encodes what the generator made, which is always legal.
func mustEncode(enc record.Encoding, records []record.Record) record.Batch {
	b, err := record.AppendBatch(nil, enc, records...)
	if err != nil {
		panic(err)
	}
	return b
}

// oddBatch has one thing about it that a leader must notice, and mostly refuse.
func (r *run) oddBatch(d dice) record.Batch {
	enc, records := r.encoding(d, newProducers(r.state.Producers)), r.records(d)
	if enc.Producer != nil && !d.oneIn(3) {
		pick(d,
			func() { enc.Producer.Epoch = max(enc.Producer.Epoch-1, 0) },
			func() { enc.Producer.Epoch++ },
			func() { enc.Producer.Epoch, enc.Producer.Sequence = enc.Producer.Epoch+1, 0 },
			func() { enc.Producer.Sequence = (enc.Producer.Sequence + 1) & math.MaxInt32 },
			func() { enc.Transactional = false },
		)()
		return mustEncode(enc, records)
	}
	if d.oneIn(2) {
		last := &records[len(records)-1]
		pick(d,
			func() { last.Key = nil },
			func() { last.Timestamp = time.UnixMilli(r.now + pick[int64](d, -2_501, -2_500, 2_500, 2_501)) },
			func() { last.Value = make([]byte, pick(d, 300, 800)) },
		)()
		return mustEncode(enc, records)
	}
	b := mustEncode(enc, records)
	pick(d,
		func() { b[len(b)-1] ^= 1 },
		func() { b.SetBaseOffset(3) },
		func() { b.SetMaxTimestamp(r.now - 1_000) },
		func() {
			if r.settings.logAppendTime() { // otherwise Kafka stores a wrong greatest timestamp
				b.SetLogAppendTime(r.now - 1_000)
			}
		},
		func() { b.SetProducer(record.Producer{ID: 1, Epoch: 1, Sequence: -1}) },
		func() { b = record.AppendMarker(nil, record.Marker{ProducerID: lastProducer}, r.now) },
	)()
	return b
}

// leaderBatches are what a follower might fetch next, gaps from compaction included.
func (r *run) leaderBatches(d dice) []record.Batch {
	var batches []record.Batch
	p, next := newProducers(r.state.Producers), r.state.Offsets.LogEnd
	room := number(r.settings.config, "internal.segment.bytes")
	for range d.between(1, 4) {
		b := mustEncode(r.encoding(d, p), r.records(d))
		if d.oneIn(4) {
			marker, _ := p.marker(d)
			b = record.AppendMarker(nil, marker, r.now)
		}
		if room -= b.Size(); room < 0 {
			break
		}
		if d.oneIn(6) {
			next += d.between(1, 5)
		}
		if d.oneIn(5) {
			r.epoch++
		}
		b.SetBaseOffset(next)
		b.SetLeaderEpoch(r.epoch)
		p.wrote(b)
		batches, next = append(batches, b), b.LastOffset()+1
	}
	return batches
}
