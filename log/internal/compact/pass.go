package compact

import (
	"cmp"
	"slices"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// A Pass first learns the latest offset of each key in the uncompacted batches,
// through Map, and then goes through the log from its start, through Filter.
// Both take batches in order. Times are in milliseconds.
type Pass struct {
	Keys    *KeyMap
	Decoder record.Decoder
	// End is the offset below which keys have been mapped. Records from there on
	// are dropped only if they were aborted.
	End int64
	// HighWatermark is where a consumer must be able to get to, so a batch that
	// ends there outlives its records.
	HighWatermark int64

	Now, TombstoneAge int64
	// Producers lists, by id, those whose last batch must outlive its records.
	Producers []txn.Producer

	// Dropped counts the records that Filter has dropped.
	Dropped int64
	// NextHorizon is when a pass can next drop what this one has kept, or 0.
	NextHorizon int64

	met    map[int64]bool // producers whose transaction still has a batch
	keep   []bool
	output []byte
}

// Map notes the keys of a batch that was not aborted, from an offset on. If the
// map fills, it sets End and reports false.
func (p *Pass) Map(b record.Batch, from int64) (fits bool, err error) {
	if b.IsControl() {
		return true, nil
	}
	d := &p.Decoder
	_ = d.Reset(b) // Err has it
	for v := d.Next(); v != nil; v = d.Next() {
		if v.Key != nil && v.Offset >= from && !p.Keys.Put(v.Key, v.Offset) {
			p.End = v.Offset
			return false, nil
		}
	}
	return true, d.Err()
}

// A Verdict is what becomes of a batch.
type Verdict struct {
	// Batch is nil if nothing is left. It is valid until the next Filter.
	Batch   record.Batch
	Changed bool
	// Aborts says that it is the marker of an aborted transaction which still has
	// a batch, and so belongs in the index.
	Aborts bool
}

// Filter applies Kafka's rules to a batch. Tombstones of magic 0 and 1 have no
// room for a horizon, and go if the caller finds their segment to be old.
func (p *Pass) Filter(b record.Batch, aborted, oldSegment bool) (Verdict, error) {
	if b.IsControl() {
		return p.filterControl(b)
	}
	if b.IsTransactional() {
		if p.met == nil {
			p.met = make(map[int64]bool)
		}
		p.met[b.ProducerID()] = true
	}
	if aborted {
		return p.empty(b)
	}
	kept, tombstones, err := p.choose(b, p.expired(b) || b.Magic() < 2 && oldSegment)
	switch {
	case err != nil:
		return Verdict{}, err
	case kept == 0:
		return p.empty(b)
	}
	return p.rewrite(b, kept, tombstones && b.Magic() >= 2 && b.LastOffset() < p.End)
}

// choose fills p.keep.
func (p *Pass) choose(b record.Batch, tombstonesExpired bool) (kept int, tombstones bool, err error) {
	d := &p.Decoder
	p.keep = p.keep[:0]
	_ = d.Reset(b) // Err has it
	for v := d.Next(); v != nil; v = d.Next() {
		keep := v.Offset >= p.End
		if !keep && v.Key != nil {
			latest, _ := p.Keys.Get(v.Key)
			keep = v.Offset >= latest && (v.Value != nil || !tombstonesExpired)
		}
		p.keep = append(p.keep, keep)
		if keep {
			kept++
			tombstones = tombstones || v.Value == nil
		}
	}
	return kept, tombstones, d.Err()
}

func (p *Pass) filterControl(b record.Batch) (Verdict, error) {
	if b.Count() == 0 {
		return p.empty(b)
	}
	marker, ok, err := b.Marker()
	if !ok {
		return Verdict{Batch: b}, err
	}
	if p.met[marker.ProducerID] {
		delete(p.met, marker.ProducerID)
		return Verdict{Batch: b, Aborts: !marker.Commit}, nil
	}
	if p.expired(b) {
		return p.empty(b)
	}
	p.keep = slices.Repeat([]bool{true}, int(min(b.Count(), int32(len(b)))))
	return p.rewrite(b, len(p.keep), true)
}

func (p *Pass) expired(b record.Batch) bool {
	horizon, ok := b.DeleteHorizon()
	return ok && p.Now >= horizon
}

// rewrite keeps what p.keep says. A batch whose records expire gets a horizon, once.
func (p *Pass) rewrite(b record.Batch, kept int, expires bool) (Verdict, error) {
	change := record.Rewrite{Codec: b.Codec()}
	if horizon, ok := b.DeleteHorizon(); expires {
		if !ok {
			horizon = max(p.Now+p.TombstoneAge, 1)
			change.DeleteHorizon = horizon
		}
		if p.NextHorizon == 0 || horizon < p.NextHorizon {
			p.NextHorizon = horizon
		}
	}
	if kept == len(p.keep) && change.DeleteHorizon == 0 {
		return Verdict{Batch: b}, nil
	}
	p.Dropped += int64(len(p.keep) - kept)
	next := 0
	change.Keep = func(*record.View) bool {
		next++
		return p.keep[next-1]
	}
	return p.encode(b, change)
}

// empty drops every record. The header stays if it carries a producer's last
// sequence, or ends at the high watermark.
func (p *Pass) empty(b record.Batch) (Verdict, error) {
	if b.Magic() < 2 { // which has no count, and no header to leave
		p.Dropped += int64(len(p.keep))
		return Verdict{Changed: true}, nil
	}
	p.Dropped += int64(b.Count())
	switch {
	case !p.isProducersLast(b) && b.LastOffset()+1 != p.HighWatermark:
		return Verdict{Changed: true}, nil
	case b.Count() == 0:
		return Verdict{Batch: b}, nil
	}
	return p.encode(b, record.Rewrite{Keep: func(*record.View) bool { return false }})
}

func (p *Pass) isProducersLast(b record.Batch) bool {
	i, known := slices.BinarySearchFunc(p.Producers, b.ProducerID(), func(p txn.Producer, id int64) int { return cmp.Compare(p.ID, id) })
	if !known {
		return false
	}
	producer := &p.Producers[i]
	if producer.LastOffset >= 0 {
		return producer.LastOffset == b.LastOffset()
	}
	return b.IsControl() && producer.Epoch == b.ProducerEpoch()
}

func (p *Pass) encode(b record.Batch, change record.Rewrite) (_ Verdict, err error) {
	p.output, err = p.Decoder.Rewrite(p.output[:0], b, change)
	return Verdict{Batch: p.output, Changed: true}, err
}
