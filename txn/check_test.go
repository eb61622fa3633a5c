package txn_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func TestUnknownProducerStartsAnywhereAndThenLeavesNoGap(t *testing.T) {
	l := leader{t: t}
	l.refuses(data{id: 7, sequence: -1}, txn.ErrOutOfOrderSequence)
	l.write(data{id: 7, sequence: 40, count: 3})
	for _, sequence := range []int32{0, 41, 42, 44} {
		l.refuses(data{id: 7, sequence: sequence}, txn.ErrOutOfOrderSequence)
	}
	l.write(data{id: 7, sequence: 43})
}

func TestSequencesWrapBetweenAndInsideBatches(t *testing.T) {
	l := leader{t: t}
	l.write(data{id: 1, sequence: math.MaxInt32}, data{id: 1, sequence: 0})

	across := data{id: 2, sequence: math.MaxInt32 - 1, count: 4}
	l.write(across, data{id: 2, sequence: 2})
	l.recognises(across, txn.Duplicate{FirstOffset: 2, LastOffset: 5})
}

func TestRetriesOfTheLastFiveBatchesAreDuplicates(t *testing.T) {
	l := leader{t: t, end: 100}
	nth := func(n int64) data { return data{id: 7, sequence: int32(2 * n), count: 2, timestamp: 1000 + n} }
	for last := range int64(12) {
		l.write(nth(last))
		for n := range last + 1 {
			if last-n < 5 {
				l.recognises(nth(n), txn.Duplicate{FirstOffset: 100 + 2*n, LastOffset: 101 + 2*n, Timestamp: 1000 + n})
			} else {
				l.refuses(nth(n), txn.ErrOutOfOrderSequence)
			}
		}
	}
}

func TestProducerThatRestartedOnAnotherReplicaLosesNoBatch(t *testing.T) {
	l := leader{t: t, end: 3}
	for offset, sequence := range []int32{0, 1, 0} {
		l.Apply(data{id: 7, sequence: sequence}.at(int64(offset)))
	}
	l.recognises(data{id: 7}, txn.Duplicate{FirstOffset: 2, LastOffset: 2})
	l.write(data{id: 7, sequence: 1})
}

func TestNewEpochStartsAtZeroAndFencesTheOld(t *testing.T) {
	l := leader{t: t}
	l.write(data{id: 7, epoch: 3, sequence: 5})
	l.refuses(data{id: 7, epoch: 2, sequence: 6}, txn.ErrProducerFenced)
	l.refuses(data{id: 7, epoch: 4, sequence: 5}, txn.ErrOutOfOrderSequence)
	l.refuses(data{id: 7, epoch: 4, sequence: 6}, txn.ErrOutOfOrderSequence)
	l.write(data{id: 7, epoch: 4})
	l.refuses(data{id: 7, epoch: 3, sequence: 5}, txn.ErrProducerFenced)
	l.refuses(data{id: 7, epoch: 4, sequence: 5}, txn.ErrOutOfOrderSequence)
}

func TestBatchesWithoutAProducerLeaveNoTrace(t *testing.T) {
	l := leader{t: t}
	anonymous := data{id: -1, epoch: -1, sequence: -1}
	l.write(anonymous, anonymous)
	require.Empty(t, l.Producers())
}

func TestTransactionsNeedAProducerAndMarkersAreNotData(t *testing.T) {
	var s txn.State
	anonymous := txnData(7).at(0)
	anonymous.SetProducer(record.Producer{ID: -1})
	for _, b := range []record.Batch{anonymous, markerAt(commit(7), 0, 0)} {
		_, _, err := s.Check(b)
		require.ErrorIs(t, err, txn.ErrInvalidTxnState)
		require.False(t, s.Opens(b))
	}
	require.ErrorIs(t, s.CheckMarker(commit(-1), txn.SameEpoch), txn.ErrInvalidTxnState)
}

func TestPlainDataMayNotInterruptATransaction(t *testing.T) {
	l := leader{t: t}
	l.write(txnData(7))
	plain := data{id: 7, sequence: 1}
	l.refuses(plain, txn.ErrInvalidTxnState)
	require.ErrorIs(t, l.CheckReplica(plain.at(1)), txn.ErrInvalidTxnState)
	l.mark(commit(7))
	require.NoError(t, l.CheckReplica(plain.at(2)))
	l.write(plain)
}

func TestMarkerAtTheSameEpochLetsSequencesContinue(t *testing.T) {
	l := leader{t: t}
	l.write(txnData(7))
	l.mark(commit(7))
	l.recognises(txnData(7), txn.Duplicate{})
	l.write(data{id: 7, sequence: 1, transactional: true})
}

func TestBumpedMarkerFencesLateDataAndLateMarkers(t *testing.T) {
	l := leader{t: t}
	l.write(data{id: 7, epoch: 3, transactional: true})
	bumped := record.Marker{ProducerID: 7, ProducerEpoch: 4}
	require.NoError(t, l.CheckMarker(bumped, txn.BumpedEpoch))
	l.mark(bumped)

	l.refuses(data{id: 7, epoch: 3, sequence: 1, transactional: true}, txn.ErrProducerFenced)
	l.refuses(data{id: 7, epoch: 4, sequence: 1, transactional: true}, txn.ErrOutOfOrderSequence)
	require.NoError(t, l.CheckMarker(bumped, txn.BumpedEpoch), "a retry")

	l.write(data{id: 7, epoch: 4, transactional: true})
	require.ErrorIs(t, l.CheckMarker(bumped, txn.BumpedEpoch), txn.ErrProducerFenced)
	require.NoError(t, l.CheckMarker(bumped, txn.SameEpoch))
	require.ErrorIs(t, l.CheckMarker(record.Marker{ProducerID: 7, ProducerEpoch: 3}, txn.SameEpoch), txn.ErrProducerFenced)
}

func TestHighestEpochNeedsNoBump(t *testing.T) {
	l := leader{t: t}
	l.write(data{id: 7, epoch: math.MaxInt16, transactional: true})
	require.NoError(t, l.CheckMarker(record.Marker{ProducerID: 7, ProducerEpoch: math.MaxInt16}, txn.BumpedEpoch))
}

func TestEarlierCoordinatorIsFencedForThatProducer(t *testing.T) {
	l := leader{t: t}
	l.mark(record.Marker{ProducerID: 7, CoordinatorEpoch: 5})
	require.ErrorIs(t, l.CheckMarker(record.Marker{ProducerID: 7, ProducerEpoch: 1, CoordinatorEpoch: 4}, txn.SameEpoch), txn.ErrCoordinatorFenced)
	l.mark(record.Marker{ProducerID: 7, CoordinatorEpoch: 5})
	l.mark(record.Marker{ProducerID: 8, CoordinatorEpoch: 4})
}

func TestFollowerTakesStaleEpochsAndGapsButNoBrokenMarker(t *testing.T) {
	l := leader{t: t}
	l.mark(record.Marker{ProducerID: 7, ProducerEpoch: 5, CoordinatorEpoch: 5})
	require.NoError(t, l.CheckReplica(data{id: 7, sequence: 99}.at(1)))
	require.NoError(t, l.CheckReplica(markerAt(commit(7), 1, 0)))

	broken := markerAt(commit(7), 1, 0)
	broken[record.HeaderSize] = 0
	require.ErrorIs(t, l.CheckReplica(broken), record.ErrInvalid)
}

func TestOpensIsTrueOnceForEachTransactionAndEpoch(t *testing.T) {
	l := leader{t: t}
	require.False(t, l.Opens(data{id: 7}.at(0)))
	require.True(t, l.Opens(txnData(7).at(0)))
	l.write(txnData(7))
	require.False(t, l.Opens(txnData(7).at(0)))
	require.True(t, l.Opens(data{id: 7, epoch: 1, transactional: true}.at(0)))
	l.mark(commit(7))
	require.True(t, l.Opens(txnData(7).at(0)))
}
