package txn_test

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/strake/strake/index"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// model states the rules in the plainest way: it scans for every answer, keeps
// every finished transaction and rolls back by copying.
type model struct {
	producers map[int64]modelProducer
	finished  []index.Aborted // committed ones too
	end       int64
}

type modelProducer struct {
	txn.Producer
	history []modelBatch // of this epoch, newest first
}

type modelBatch struct {
	data
	txn.Duplicate
}

func (m *model) clone() *model {
	return &model{producers: maps.Clone(m.producers), finished: slices.Clone(m.finished), end: m.end}
}

func (m *model) producer(id int64) modelProducer {
	if p, ok := m.producers[id]; ok {
		return p
	}
	return modelProducer{Producer: txn.Producer{ID: id, Epoch: -1, LastSequence: -1, LastOffset: -1, CoordinatorEpoch: -1, TxnFirstOffset: -1}}
}

func (p modelProducer) atEpoch(epoch int16) modelProducer {
	if epoch != p.Epoch {
		p.Epoch, p.LastSequence, p.LastOffset, p.history = epoch, -1, -1, nil
	}
	return p
}

func (p modelProducer) nextSequence() int32 { return int32((int64(p.LastSequence) + 1) % (1 << 31)) }

func (m *model) check(d data) (txn.Duplicate, bool, error) {
	p := m.producer(d.id)
	if d.epoch < p.Epoch {
		return txn.Duplicate{}, false, txn.ErrProducerFenced
	}
	if current := p.atEpoch(d.epoch); p.Epoch >= 0 && d.sequence != current.nextSequence() {
		for age, b := range current.history {
			if age < 5 && b.sequence == d.sequence && b.count == d.count {
				return b.Duplicate, true, nil
			}
		}
		return txn.Duplicate{}, false, txn.ErrOutOfOrderSequence
	}
	if p.TxnFirstOffset >= 0 && !d.transactional {
		return txn.Duplicate{}, false, txn.ErrInvalidTxnState
	}
	return txn.Duplicate{}, false, nil
}

func (m *model) write(d data) {
	p := m.producer(d.id).atEpoch(d.epoch)
	p.LastSequence = int32((int64(d.sequence) + int64(d.count) - 1) % (1 << 31))
	p.LastOffset, p.LastTimestamp = m.end+int64(d.count)-1, d.timestamp
	p.history = append([]modelBatch{{d, txn.Duplicate{FirstOffset: m.end, LastOffset: p.LastOffset, Timestamp: d.timestamp}}}, p.history...)
	if d.transactional && p.TxnFirstOffset < 0 {
		p.TxnFirstOffset = m.end
	}
	m.producers[d.id], m.end = p, p.LastOffset+1
}

func (m *model) checkMarker(marker record.Marker, bumped bool) error {
	switch p := m.producer(marker.ProducerID); {
	case marker.ProducerEpoch < p.Epoch, bumped && marker.ProducerEpoch == p.Epoch && p.TxnFirstOffset >= 0:
		return txn.ErrProducerFenced
	case marker.CoordinatorEpoch < p.CoordinatorEpoch:
		return txn.ErrCoordinatorFenced
	}
	return nil
}

func (m *model) mark(marker record.Marker, timestamp int64) (index.Aborted, bool) {
	p := m.producer(marker.ProducerID).atEpoch(marker.ProducerEpoch)
	ended := index.Aborted{ProducerID: p.ID, FirstOffset: p.TxnFirstOffset, LastOffset: m.end}
	p.CoordinatorEpoch, p.LastTimestamp, p.TxnFirstOffset = marker.CoordinatorEpoch, timestamp, -1
	m.producers[p.ID] = p
	if p.ID >= txn.FirstLocalID {
		delete(m.producers, p.ID)
	}
	m.end++
	if ended.FirstOffset < 0 {
		return index.Aborted{}, false
	}
	ended.LastStableOffset = m.firstOpen()
	m.finished = append(m.finished, ended)
	if marker.Commit {
		return index.Aborted{}, false
	}
	return ended, true
}

// firstOpen returns the log's end if no transaction is open.
func (m *model) firstOpen() int64 {
	first := m.end
	for _, p := range m.producers {
		if p.TxnFirstOffset >= 0 {
			first = min(first, p.TxnFirstOffset)
		}
	}
	return first
}

func (m *model) firstUnstable(highWatermark int64) int64 {
	first := m.firstOpen()
	for _, f := range m.finished {
		if f.LastOffset >= highWatermark {
			first = min(first, f.FirstOffset)
		}
	}
	return first
}

// machine gives a State and the model the same history.
type machine struct {
	state         *txn.State
	model         *model
	highWatermark int64
}

var (
	anyID        = rapid.SampledFrom([]int64{0, 1, 1 << 32, txn.FirstLocalID, txn.FirstLocalID + 1, txn.FirstLocalID + 8})
	anyTimestamp = rapid.Int64Range(0, 100)
	epochChange  = rapid.SampledFrom([]int16{0, 0, 0, 0, 0, 0, 0, 0, 1, -1})
	rarely       = rapid.SampledFrom([]bool{false, false, false, false, true})
)

// write offers a run of one producer's batches. A few that a leader refuses are
// applied all the same, as on a follower.
func (m *machine) write(t *rapid.T) {
	id := anyID.Draw(t, "id")
	for range rapid.IntRange(1, 7).Draw(t, "batches") {
		p := m.model.producer(id)
		d := data{
			id: id, epoch: max(p.Epoch+epochChange.Draw(t, "epoch"), 0), count: rapid.IntRange(1, 3).Draw(t, "count"),
			timestamp: anyTimestamp.Draw(t, "timestamp"), transactional: !rarely.Draw(t, "plain"),
		}
		d.sequence = p.atEpoch(d.epoch).nextSequence()
		if rarely.Draw(t, "jump") {
			d.sequence = rapid.SampledFrom([]int32{0, 1, 2, math.MaxInt32 - 1, math.MaxInt32}).Draw(t, "sequence")
		}
		if m.agreeOn(t, d) || rarely.Draw(t, "replicated") {
			m.state.Apply(d.at(m.model.end))
			m.model.write(d)
		}
	}
}

func (m *machine) agreeOn(t *rapid.T, d data) (accepted bool) {
	want, wantDuplicate, wantErr := m.model.check(d)
	got, duplicate, err := m.state.Check(d.at(0))
	require.ErrorIs(t, err, wantErr)
	require.Equal(t, wantDuplicate, duplicate)
	require.Equal(t, want, got)
	return err == nil && !duplicate
}

func (m *machine) mark(t *rapid.T) {
	p := m.model.producer(anyID.Draw(t, "id"))
	marker := record.Marker{
		ProducerID: p.ID, ProducerEpoch: max(p.Epoch+epochChange.Draw(t, "epoch"), 0),
		CoordinatorEpoch: rapid.Int32Range(0, 2).Draw(t, "coordinator"), Commit: rapid.Bool().Draw(t, "commit"),
	}
	for _, style := range []txn.MarkerStyle{txn.SameEpoch, txn.BumpedEpoch} {
		require.ErrorIs(t, m.state.CheckMarker(marker, style), m.model.checkMarker(marker, style == txn.BumpedEpoch))
	}
	timestamp := anyTimestamp.Draw(t, "timestamp")
	got, aborted := m.state.Apply(markerAt(marker, m.model.end, timestamp))
	want, wantAborted := m.model.mark(marker, timestamp)
	require.Equal(t, wantAborted, aborted)
	require.Equal(t, want, got)
}

func (m *machine) append(t *rapid.T) {
	if rapid.Bool().Draw(t, "marker") {
		m.mark(t)
	} else {
		m.write(t)
	}
}

// stage appends a few times, and then keeps or undoes it all.
func (m *machine) stage(t *rapid.T) {
	m.state.Stage()
	saved := m.model.clone()
	for range rapid.IntRange(0, 8).Draw(t, "appends") {
		m.append(t)
		m.compare(t)
	}
	if rarely.Draw(t, "written") {
		m.state.Commit()
	} else {
		m.model = saved
	}
	m.state.Rollback()
}

func (m *machine) advance(t *rapid.T) {
	m.highWatermark = rapid.Int64Range(m.highWatermark, m.model.end).Draw(t, "high watermark")
	m.state.Advance(m.highWatermark)
}

func (m *machine) expire(t *rapid.T) {
	before := anyTimestamp.Draw(t, "before")
	m.state.Expire(before)
	maps.DeleteFunc(m.model.producers, func(_ int64, p modelProducer) bool {
		return p.TxnFirstOffset < 0 && p.LastTimestamp <= before
	})
}

func (m *machine) restart(t *rapid.T) {
	var err error
	m.state, err = txn.ParseSnapshot(m.state.AppendSnapshot(nil))
	require.NoError(t, err)
	m.model.finished = nil
	for id, p := range m.model.producers {
		if p.history = slices.Clone(p.history[:min(len(p.history), 1)]); len(p.history) > 0 {
			p.history[0].Timestamp = p.LastTimestamp
		}
		m.model.producers[id] = p
		if id >= txn.FirstLocalID && p.TxnFirstOffset < 0 {
			delete(m.model.producers, id)
		}
	}
}

func (m *machine) compare(t *rapid.T) {
	want := []txn.Producer{}
	for _, id := range slices.Sorted(maps.Keys(m.model.producers)) {
		p := m.model.producers[id]
		want = append(want, p.Producer)
		for _, retry := range p.history[:min(len(p.history), 6)] {
			m.agreeOn(t, retry.data)
		}
	}
	require.Equal(t, want, m.state.Producers())

	orEnd := func(offset int64, ok bool) int64 {
		if !ok {
			return m.model.end
		}
		return offset
	}
	require.Equal(t, m.model.firstOpen(), orEnd(m.state.FirstOpen()))
	require.Equal(t, m.model.firstUnstable(m.highWatermark), orEnd(m.state.FirstUnstable()))
}

func TestStateAgreesWithANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := machine{state: new(txn.State), model: &model{producers: map[int64]modelProducer{}}}
		t.Repeat(map[string]func(*rapid.T){
			"": m.compare, "write": m.write, "mark": m.mark, "stage": m.stage,
			"advance": m.advance, "expire": m.expire, "restart": m.restart,
		})
	})
}
