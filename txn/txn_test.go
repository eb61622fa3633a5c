package txn_test

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/index"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

// TestMain seeds the property tests. Pass -rapid.seed=0 for a random seed.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// data describes a data batch.
type data struct {
	id            int64
	epoch         int16
	sequence      int32
	count         int // 0 means 1
	timestamp     int64
	transactional bool
}

func (d data) at(offset int64) record.Batch {
	enc := record.Encoding{
		Producer:      &record.Producer{ID: d.id, Epoch: d.epoch, Sequence: d.sequence},
		Transactional: d.transactional,
	}
	encoded, err := record.AppendBatch(nil, enc, make([]record.Record, max(d.count, 1))...)
	if err != nil {
		panic(err)
	}
	b := record.Batch(encoded)
	b.SetMaxTimestamp(d.timestamp)
	b.SetBaseOffset(offset)
	return b
}

func txnData(id int64) data { return data{id: id, transactional: true} }

func commit(id int64) record.Marker { return record.Marker{ProducerID: id, Commit: true} }
func abort(id int64) record.Marker  { return record.Marker{ProducerID: id} }

func markerAt(m record.Marker, offset, timestamp int64) record.Batch {
	b := record.Batch(record.AppendMarker(nil, m, timestamp))
	b.SetBaseOffset(offset)
	return b
}

// leader drives a State as a log would.
type leader struct {
	txn.State
	t   *testing.T
	end int64
}

// write appends batches that must be new. It shows the state only their headers.
func (l *leader) write(batches ...data) {
	l.t.Helper()
	for _, d := range batches {
		b := d.at(l.end)[:record.HeaderSize:record.HeaderSize]
		_, duplicate, err := l.Check(b)
		require.NoError(l.t, err)
		require.False(l.t, duplicate)
		l.Apply(b)
		l.end = b.LastOffset() + 1
	}
}

// mark appends a marker that must pass, with its offset as its timestamp.
func (l *leader) mark(m record.Marker) (index.Aborted, bool) {
	l.t.Helper()
	require.NoError(l.t, l.CheckMarker(m, txn.SameEpoch))
	l.end++
	return l.Apply(markerAt(m, l.end-1, l.end-1))
}

func (l *leader) refuses(d data, want error) {
	l.t.Helper()
	_, duplicate, err := l.Check(d.at(0))
	require.ErrorIs(l.t, err, want)
	require.False(l.t, duplicate)
}

func (l *leader) recognises(d data, want txn.Duplicate) {
	l.t.Helper()
	got, duplicate, err := l.Check(d.at(0))
	require.NoError(l.t, err)
	require.True(l.t, duplicate)
	require.Equal(l.t, want, got)
}

// orNone turns a missing offset into -1.
func orNone(offset int64, ok bool) int64 {
	if !ok {
		return -1
	}
	return offset
}

func producerIDs(s *txn.State) (ids []int64) {
	for _, p := range s.Producers() {
		ids = append(ids, p.ID)
	}
	return ids
}
