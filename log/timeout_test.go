package log_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

// elapse lets time pass in a synctest bubble, and waits for what that has started.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestForgottenTransactionIsAbortedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events journal
		l := newLog(t, log.Options{TxnTimeout: time.Minute, OnEvent: events.add})
		forgotten, prompt := must(l.Begin()), must(l.Begin())
		elapse(time.Hour) // which does not count, since they hold nothing back
		must(forgotten.Append(value("v")))
		must(prompt.Append(value("v")))
		elapse(59 * time.Second)
		must(forgotten.Append(value("v")))
		check(prompt.Commit())
		require.Empty(t, offsetsIn(l, log.ReadCommitted))

		elapse(time.Second)
		require.Equal(t, []int64{1}, offsetsIn(l, log.ReadCommitted))
		requireOffsets(t, l, 0, 5, 5, 5)
		require.ErrorIs(t, errorOf(forgotten.Append(value("v"))), log.ErrTxnExpired)
		require.ErrorIs(t, forgotten.Commit(), log.ErrTxnExpired)
		require.ErrorIs(t, forgotten.Abort(), log.ErrTxnDone)
		require.NotErrorIs(t, prompt.Abort(), log.ErrTxnExpired)
		require.Len(t, events.all(), 1)
	})
}

func TestTransactionsHaveNoTimeLimitByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		txn := must(newLog(t, log.Options{}).Begin())
		must(txn.Append(value("v")))
		elapse(365 * day)
		require.NoError(t, txn.Commit())
	})
}

func TestTransactionThatExpiresOnAFullDiskIsAbortedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, dir := newDisk(t)
		l := openLog(t, dir, log.Options{TxnTimeout: time.Minute})
		txn := must(l.Begin())
		must(txn.Append(value("v")))
		disk.Inject(simfs.Fault{At: disk.Steps(), Only: simfs.Write | simfs.Reserve, Err: syscall.ENOSPC, Onward: true})
		elapse(time.Minute)
		requireOffsets(t, l, 0, 0, 1, 1)
		disk.Heal()
		require.ErrorIs(t, txn.Commit(), log.ErrTxnExpired)
		disk.RunTimers()
		requireOffsets(t, l, 0, 2, 2, 2)
		require.Empty(t, offsetsIn(l, log.ReadCommitted))
	})
}

func TestTimeLimitNeverSplitsACommitAcrossLogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, v := newVolume(t, log.VolumeOptions{})
		hasty, patient := must(v.Open("a-0", log.Options{TxnTimeout: time.Minute})), must(v.Open("b-0", log.Options{}))
		begin := func(l *log.Log) *log.Txn {
			txn := must(l.Begin())
			must(txn.Append(value("v")))
			return txn
		}
		check(v.Commit(begin(hasty), begin(patient)))
		late, other := begin(hasty), begin(patient)
		elapse(time.Minute)
		require.ErrorIs(t, v.Commit(late, other), log.ErrTxnExpired)
		check(other.Abort())
		for _, l := range []*log.Log{hasty, patient} {
			require.Equal(t, []int64{0}, offsetsIn(l, log.ReadCommitted))
		}
	})
}
