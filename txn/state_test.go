package txn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/index"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func TestTransactionIsUnstableUntilItsMarkerIsBelowTheHighWatermark(t *testing.T) {
	l := leader{t: t}
	l.write(txnData(1), txnData(2), txnData(3)) // offsets 0 to 2
	l.mark(commit(2))                           // 3
	l.mark(abort(1))                            // 4
	l.write(txnData(4))                         // 5
	l.mark(commit(3))                           // 6
	require.Equal(t, int64(5), orNone(l.FirstOpen()))
	l.mark(commit(4)) // 7
	require.Equal(t, int64(-1), orNone(l.FirstOpen()))

	for highWatermark, want := range []int64{0, 0, 0, 0, 0, 2, 2, 5, -1} {
		l.Advance(int64(highWatermark))
		require.Equal(t, want, orNone(l.FirstUnstable()), "high watermark %d", highWatermark)
	}
}

func TestOnlyTheAbortOfAnOpenTransactionIsIndexed(t *testing.T) {
	l := leader{t: t, end: 10}
	l.write(txnData(1), txnData(2), txnData(3), txnData(4))
	for _, c := range []struct {
		marker record.Marker
		want   index.Aborted
	}{
		{abort(2), index.Aborted{ProducerID: 2, FirstOffset: 11, LastOffset: 14, LastStableOffset: 10}},
		{abort(1), index.Aborted{ProducerID: 1, FirstOffset: 10, LastOffset: 15, LastStableOffset: 12}},
		{marker: abort(1)},
		{marker: commit(3)},
		{abort(4), index.Aborted{ProducerID: 4, FirstOffset: 13, LastOffset: 18, LastStableOffset: 19}},
	} {
		got, aborted := l.mark(c.marker)
		require.Equal(t, c.want, got)
		require.Equal(t, c.want != index.Aborted{}, aborted)
	}
}

func TestEmptiedBatchKeepsItsSequenceAndEmptiedMarkerIsIgnored(t *testing.T) {
	emptied := func(b record.Batch) record.Batch {
		out, err := new(record.Decoder).Rewrite(nil, b, record.Rewrite{Keep: func(*record.View) bool { return false }})
		require.NoError(t, err)
		return out
	}
	l := leader{t: t, end: 3}
	l.Apply(emptied(data{id: 7, sequence: 8, count: 2, timestamp: 50, transactional: true}.at(0)))
	l.Apply(emptied(markerAt(record.Marker{ProducerID: 7, ProducerEpoch: 1}, 2, 60)))
	require.Equal(t, []txn.Producer{{ID: 7, LastSequence: 9, LastOffset: 1, LastTimestamp: 50, CoordinatorEpoch: -1}}, l.Producers())
	l.write(data{id: 7, sequence: 10, transactional: true})
}

func TestExpirySparesOpenTransactionsAndRecentMarkers(t *testing.T) {
	l := leader{t: t, end: 1000}
	l.write(data{id: 1, timestamp: 100}, data{id: 2, timestamp: 101}, txnData(3), txnData(4))
	l.mark(commit(3))
	l.Expire(100)
	require.Equal(t, []int64{2, 3, 4}, producerIDs(&l.State))
	l.Expire(5000)
	require.Equal(t, []int64{4}, producerIDs(&l.State))
	require.Equal(t, int64(1002), orNone(l.FirstUnstable()), "an expired producer's marker is still to be replicated")
	l.write(data{id: 1, sequence: 77})
}

func TestAnAppendTimeInTheFutureCountsFromWhenItIsNoticed(t *testing.T) {
	l := leader{t: t}
	seam.SetAppendTime(&l.State, 1<<50)
	l.write(data{id: 1, timestamp: 100})
	seam.ExpireIdle(&l.State, 5000, time.Second)
	seam.ExpireIdle(&l.State, 5999, time.Second)
	seam.ExpireIdle(&l.State, 9000, 0)
	require.Equal(t, []int64{1}, producerIDs(&l.State))
	seam.ExpireIdle(&l.State, 6000, time.Second)
	require.Empty(t, producerIDs(&l.State))
}

func TestLocalProducerIsForgottenAtItsMarker(t *testing.T) {
	l := leader{t: t}
	l.write(txnData(txn.FirstLocalID), txnData(txn.FirstLocalID-1))
	_, aborted := l.mark(abort(txn.FirstLocalID))
	require.True(t, aborted)
	l.mark(abort(txn.FirstLocalID - 1))
	require.Equal(t, []int64{txn.FirstLocalID - 1}, producerIDs(&l.State))
	require.Equal(t, int64(0), orNone(l.FirstUnstable()))
}

func TestRetryOfAFailedWriteIsWrittenAgain(t *testing.T) {
	l := leader{t: t}
	l.Stage()
	l.write(txnData(7))
	l.recognises(txnData(7), txn.Duplicate{})
	l.Rollback()
	require.Equal(t, int64(-1), orNone(l.FirstUnstable()))
	l.write(txnData(7))
}

func TestManyProducersSurviveGrowthAndExpiry(t *testing.T) {
	const producers = 3000
	id := func(n int64) int64 { return n<<(n%3*20)*3 | n%3 }
	var s txn.State
	for n := range int64(producers) {
		s.Apply(data{id: id(n), timestamp: n}.at(n))
	}
	for _, expired := range []int64{0, producers / 2, producers - 10, producers} {
		s.Expire(expired - 1)
		require.Len(t, s.Producers(), producers-int(expired))
		for n := range int64(producers) {
			p, ok := s.Producer(id(n))
			require.Equal(t, n >= expired, ok)
			require.True(t, !ok || p.LastOffset == n)
		}
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	const lag = 20
	var s txn.State
	var offset, failures int64
	b, marker := txnData(0).at(0), markerAt(abort(0), 0, 0)
	transact := func(p record.Producer) {
		b.SetProducer(p)
		b.SetBaseOffset(offset)
		marker.SetProducer(p)
		marker.SetBaseOffset(offset + 1)
		offset += 2

		s.Stage()
		s.Apply(b)
		s.Rollback()
		s.Stage()
		_, duplicate, err := s.Check(b)
		s.Apply(b)
		markerErr := s.CheckMarker(abort(p.ID), txn.SameEpoch)
		if _, aborted := s.Apply(marker); err != nil || duplicate || markerErr != nil || !aborted {
			failures++
		}
		s.Commit()
		s.Advance(offset - lag)
	}
	// One long run, since AllocsPerRun rounds its average down.
	var sequence int32
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for range 1000 {
			transact(record.Producer{ID: 7, Sequence: sequence})
			transact(record.Producer{ID: txn.FirstLocalID + offset})
			sequence++
		}
	}))
	require.Zero(t, failures)
	require.Equal(t, offset-lag, orNone(s.FirstUnstable()))
}
