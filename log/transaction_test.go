package log_test

import (
	"errors"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
	"github.com/strake/strake/txn"
)

func TestRetryOfTheLastFiveBatchesIsADuplicate(t *testing.T) {
	l := newLog(t, log.Options{})
	check(l.ResetAt(99))
	for sequence := range int32(6) {
		must(l.AppendBatch(idempotent(7, 0, sequence, value("v"))))
	}
	for range 2 {
		for sequence := int32(1); sequence < 6; sequence++ {
			offset := 99 + int64(sequence)
			info := must(l.AppendBatch(idempotent(7, 0, sequence, value("v"))))
			require.Equal(t, log.AppendInfo{FirstOffset: offset, LastOffset: offset, Duplicate: true}, info)
		}
		_, err := l.AppendBatch(idempotent(7, 0, 0, value("v")))
		require.ErrorIs(t, err, txn.ErrOutOfOrderSequence)
		require.EqualValues(t, 105, l.Offsets().LogEnd)
		l = reopen(t, l)
	}
}

func TestFailedAppendLeavesItsSequenceToBeRetried(t *testing.T) {
	for _, failing := range []simfs.Op{simfs.Create, simfs.Reserve, simfs.Write} {
		t.Run(failing.String(), func(t *testing.T) {
			disk, dir := newDisk(t)
			l := openLog(t, dir, log.Options{SegmentBytes: 5 * int64(len(idempotent(7, 0, 0, value("v"))))})
			for sequence := range int32(5) {
				must(l.AppendBatch(idempotent(7, 0, sequence, value("v"))))
			}
			rolling := idempotent(7, 0, 5, value("v"))
			disk.Inject(simfs.Fault{Only: failing, Err: syscall.ENOSPC, Onward: true})
			_, err := l.AppendBatch(rolling)
			require.ErrorIs(t, err, syscall.ENOSPC)
			disk.Heal()

			require.Equal(t, log.AppendInfo{FirstOffset: 5, LastOffset: 5}, must(l.AppendBatch(rolling)))
			disk.RunBackground()
			snapshot := must(txn.ParseSnapshot(must(vfs.At(dir).ReadFile(layout.Name(5, layout.Snapshot)))))
			require.EqualValues(t, 4, snapshot.Producers()[0].LastSequence)
			require.Equal(t, span(0, 6), offsetsIn(reopen(t, l), log.ReadCommitted))
		})
	}
}

func TestProducerOutlivesItsRecordsUntilItExpires(t *testing.T) {
	var c clock
	l := newLog(t, log.Options{Clock: c.now, ProducerExpiry: day, Retention: log.Retention{Age: time.Hour}})
	at := func(sequence int32) record.Batch {
		return idempotent(7, 0, sequence, record.Record{Timestamp: c.now()})
	}
	must(l.AppendBatch(at(9)))
	c.advance(2 * time.Hour)
	must(l.Clean(t.Context()))
	l = reopen(t, l)
	requireOffsets(t, l, 1, 1, 1, 1)

	_, err := l.AppendBatch(at(50))
	require.ErrorIs(t, err, txn.ErrOutOfOrderSequence)
	must(l.AppendBatch(at(10)))
	c.advance(day)
	must(l.Clean(t.Context()))
	require.Empty(t, must(l.Producers(t.Context())))
	must(l.AppendBatch(at(50)))
}

func TestBumpedMarkerFencesALateBatch(t *testing.T) {
	l := newLog(t, log.Options{})
	must(l.AppendBatch(transactional(7, 3, 0, value("aborted"))))
	must(l.SubmitEndTransaction(record.Marker{ProducerID: 7, ProducerEpoch: 4}, txn.BumpedEpoch).Wait())
	_, err := l.AppendBatch(transactional(7, 3, 1, value("late")))
	require.ErrorIs(t, err, txn.ErrProducerFenced)
	requireOffsets(t, l, 0, 2, 2, 2)

	must(l.AppendBatch(transactional(7, 4, 0, value("next"))))
	_, err = l.EndTransaction(record.Marker{ProducerID: 7, ProducerEpoch: 4}, txn.BumpedEpoch)
	require.ErrorIs(t, err, txn.ErrProducerFenced, "the retried marker ended the next transaction")
}

func TestVerificationRefusesALateBatchOfAnOlderClient(t *testing.T) {
	var verdict error
	var asked []record.Producer
	l := newLog(t, log.Options{VerifyTransaction: func(id int64, epoch int16) error {
		asked = append(asked, record.Producer{ID: id, Epoch: epoch})
		return verdict
	}})
	must(l.AppendBatch(transactional(7, 3, 0, value("opens"))))
	must(l.AppendBatch(transactional(7, 3, 1, value("continues"))))
	require.Equal(t, []record.Producer{{ID: 7, Epoch: 3}}, asked)
	end(l, 7, 3, false)

	verdict = errors.New("the coordinator knows of no transaction")
	_, err := l.AppendBatch(transactional(7, 3, 2, value("late")))
	require.ErrorIs(t, err, verdict)
	requireOffsets(t, l, 0, 3, 3, 3)
}

func TestOpenTransactionShowsItsAge(t *testing.T) {
	var c clock
	l := newLog(t, log.Options{Clock: c.now})
	tx := must(l.Begin())
	for range 2 {
		must(tx.Append(value("v")))
		c.advance(time.Hour)
	}
	require.Equal(t, epoch, l.Stats().OldestTransaction)
	require.Equal(t, epoch, must(l.Producers(t.Context()))[0].TxnStart)
	require.NoError(t, tx.Commit())
	require.Zero(t, l.Stats().OldestTransaction)
}

func TestTransactionEndsOnce(t *testing.T) {
	l := newLog(t, log.Options{})
	for records := range 2 {
		tx := must(l.Begin())
		for range records {
			must(tx.Append(value("v")))
		}
		require.NoError(t, tx.Commit())
		require.ErrorIs(t, tx.Abort(), log.ErrTxnDone)
		require.ErrorIs(t, tx.Commit(), log.ErrTxnDone)
		_, err := tx.Append(value("late"))
		require.ErrorIs(t, err, log.ErrTxnDone)
		require.EqualValues(t, 2*records, l.Offsets().LogEnd, "an empty transaction writes no marker")
	}
}

func TestConcurrentTransactionsAreSeenWholeOrNotAtAll(t *testing.T) {
	l := newLog(t, log.Options{SegmentBytes: 2000})
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 10 {
				kept, dropped := must(l.Begin()), must(l.Begin())
				for range 2 {
					must(kept.Append(value("kept")))
					must(dropped.Append(value("dropped")))
				}
				check(errors.Join(kept.Commit(), dropped.Abort()))
			}
		})
	}
	ctx, seen := t.Context(), 0
	for r, err := range l.Follow(ctx, log.Earliest, log.ReadCommitted) {
		require.NoError(t, err)
		require.Equal(t, "kept", string(r.Value))
		if seen++; seen == 8*10*2 {
			break
		}
	}
	writers.Wait()
	requireOffsets(t, l, 0, 480, 480, 480)
}

func TestAProducerOfOldRecordsExpiresOnlyOnceItsLastAppendIsOldToo(t *testing.T) {
	for name, restart := range map[string]func(*testing.T, *simfs.FS, *log.Log) *log.Log{
		"running":   func(_ *testing.T, _ *simfs.FS, l *log.Log) *log.Log { return l },
		"reopened":  func(t *testing.T, _ *simfs.FS, l *log.Log) *log.Log { return reopen(t, l) },
		"truncated": func(_ *testing.T, _ *simfs.FS, l *log.Log) *log.Log { check(l.TruncateTo(1)); return l },
		"trimmed": func(t *testing.T, _ *simfs.FS, l *log.Log) *log.Log {
			check(l.DeleteBefore(log.Latest))
			return reopen(t, l)
		},
		"killed": func(t *testing.T, disk *simfs.FS, l *log.Log) *log.Log {
			_, dir := kill(t, disk)
			return openLog(t, dir, l.Options())
		},
	} {
		t.Run(name, func(t *testing.T) {
			var c clock
			disk, dir := newDisk(t)
			l := openLog(t, dir, log.Options{Clock: c.now, ProducerExpiry: day})
			old := c.now().Add(-2 * day)
			b := idempotent(7, 0, 0, record.Record{Timestamp: old})
			must(l.AppendBatch(b))
			fill(l, 2)
			c.advance(day - time.Millisecond)
			l = restart(t, disk, l)
			must(l.Clean(t.Context()))
			require.True(t, must(l.AppendBatch(b)).Duplicate)
			require.Equal(t, old.UnixMilli(), must(l.Producers(t.Context()))[0].LastTimestamp)

			c.advance(time.Millisecond)
			must(l.Clean(t.Context()))
			require.Empty(t, must(l.Producers(t.Context())))
		})
	}
}

func TestALogThatHasNeverHeldARecordCanRequireTheFirstSequence(t *testing.T) {
	must(newLog(t, log.Options{}).AppendBatch(idempotent(7, 0, 1, value("anywhere"))))

	l := newLog(t, log.Options{RequireFirstSequence: true})
	require.ErrorIs(t, errorOf(l.AppendBatch(idempotent(7, 0, 1, value("second")))), txn.ErrOutOfOrderSequence)
	must(l.AppendBatch(idempotent(7, 0, 0, value("first"))))
	must(l.AppendBatch(idempotent(7, 0, 1, value("second"))))
	check(l.DeleteBefore(log.Latest))
	must(l.AppendBatch(idempotent(8, 0, 5, value("its state may have expired"))))
}
