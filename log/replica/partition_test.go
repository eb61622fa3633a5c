package replica_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
	"github.com/strake/strake/record"
)

func errorOf[T any](_ T, err error) error { return err }

func TestADeposedLeadersAppendIsRefused(t *testing.T) {
	c := newTrio(t, 2, nil)
	deposed := c.leader()
	c.decide(c.state.HandOver(1))
	c.append("new")
	c.settle()
	require.ErrorIs(t, errorOf(deposed.Submit(replica.AcksLeader, value("late")).Wait(t.Context())), log.ErrNotLeader)
	require.ErrorIs(t, errorOf(c.logs[0].Append(value("late"))), log.ErrNotLeader)

	c.decide(c.state.HandOver(0))
	require.ErrorIs(t, errorOf(deposed.Submit(replica.AcksLeader, value("later")).Wait(t.Context())), log.ErrNotLeader)
	c.requireAllHold("new")
}

func TestAnotherLeadersRecordAtItsOffsetAcknowledgesNoAppend(t *testing.T) {
	c := newTrio(t, 2, nil)
	pending := c.leader().Submit(replica.AcksAll, value("lost"))
	require.ErrorIs(t, errorOf(pending.Wait(impatient)), context.Canceled)
	c.decide(c.state.HandOver(1))
	c.append("kept")
	c.requireAllHold("kept")
	require.ErrorIs(t, errorOf(pending.Wait(t.Context())), log.ErrNotLeader)

	c.decide(c.state.HandOver(0))
	c.settle()
	require.ErrorIs(t, errorOf(pending.Wait(t.Context())), log.ErrNotLeader)
}

func TestDeletedRecordsStayDeletedAfterAFailover(t *testing.T) {
	c := newTrio(t, 2, nil)
	c.append("deleted")
	c.append("kept")
	require.ErrorIs(t, c.leader().DeleteBefore(t.Context(), 1), log.ErrOffsetOutOfRange, "it is not committed")
	c.settle()
	require.ErrorIs(t, c.leader().DeleteBefore(impatient, 1), context.Canceled, "the followers still have it")
	c.settle()
	require.NoError(t, c.leader().DeleteBefore(impatient, 1))
	c.decide(c.state.Down(0).Elect(up("12")))
	c.requireAllHold("kept")
}

func TestAFollowerThatIsAheadKeepsItsCommittedRecords(t *testing.T) {
	c := newTrio(t, 2, nil)
	c.append("committed")
	c.settle()
	c.append("ahead")
	c.fetch(2)
	c.decide(c.state.Down(0).Elect(up("12")))
	c.fetch(2)
	require.Equal(t, []string{"committed"}, valuesIn(t, c.logs[2], log.ReadReplica))
	c.requireAllHold("committed")
}

func TestATieredFollowerFollowsAfterAnUncleanElection(t *testing.T) {
	c := newTrio(t, 1, func(id int, opts *log.Options) {
		if id == 0 {
			opts.Tier = log.Tier{URL: "file://" + t.TempDir(), Local: log.Retention{Bytes: log.KeepNone}}
		}
	})
	c.append("shared")
	c.settle()
	c.decide(c.state.Down(1).Down(2))
	c.append("lost")
	require.NoError(t, c.logs[0].Roll())
	require.NoError(t, errorOf(c.logs[0].Clean(t.Context())))
	require.ErrorIs(t, c.logs[0].TruncateTo(1), log.ErrOffsetOutOfRange, "only the store has it")

	c.electAlone(1)
	c.append("new")
	c.requireAllHold("shared", "new")
}

func TestFollowersReachALeaderWhoseLogEndsInAGap(t *testing.T) {
	c := newTrio(t, 2, nil)
	c.append("kept")
	c.settle()
	c.append("cut", "in", "two")
	c.decide(c.state.Down(0))
	require.NoError(t, c.logs[0].TruncateTo(3))
	c.electAlone(0)
	c.requireAllHold("kept")
	require.True(t, c.leader().IsSettled())
	c.append("next")
	c.requireAllHold("kept", "next")
	require.Equal(t, storedBytes(t, c.logs[0]), storedBytes(t, c.logs[1]))
}

func TestAFollowerWhoseLogEndsInsideABatchCopiesItAgain(t *testing.T) {
	c := newTrio(t, 2, nil)
	c.append("a")
	c.append("b", "c")
	c.settle()
	require.NoError(t, c.logs[1].TruncateTo(2))
	c.decide(c.state.Restarted(1, false))
	c.requireAllHold("a", "b", "c")
}

func TestAFollowerGetsPastAnEpochThatOnlyItsDeletedRecordsHad(t *testing.T) {
	c := newTrio(t, 1, nil)
	c.append("a")
	c.settle()
	c.append("b")
	c.append("c")
	c.electAlone(1)
	c.append("lost")
	require.NoError(t, c.leader().DeleteBefore(t.Context(), log.Latest))
	c.electAlone(0)
	c.settle()
	require.Equal(t, []string{"c"}, valuesIn(t, c.logs[1], log.ReadCommitted))
}

func TestALateResetSparesAFollowerWhoseLogHasSinceBeenCommitted(t *testing.T) {
	c := newTrio(t, 1, nil)
	c.decide(c.state.Down(1).Down(2))
	b, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: 1}, Transactional: true}, value("open"))
	require.NoError(t, err)
	pending := c.leader().SubmitBatch(replica.AcksAll, b)
	require.NoError(t, errorOf(pending.Wait(t.Context())))
	batches := c.ask(1)
	batches.HighWatermark = 0 // as if it had been served before the leader's sync
	require.NoError(t, c.partitions[1].Receive(batches))
	committed := c.ask(1)
	require.ErrorIs(t, c.leader().DeleteBefore(impatient, 1), context.Canceled)
	late := c.ask(1)
	require.Equal(t, replica.Reset, late.Action)

	require.NoError(t, c.partitions[1].Receive(committed))
	require.NoError(t, c.partitions[1].Receive(late))
	producers, err := c.logs[1].Producers(t.Context())
	require.NoError(t, err)
	require.Len(t, producers, 1)
	c.settle()
}

func TestAFollowerWithSmallerSegmentsKeepsUp(t *testing.T) {
	c := newTrio(t, 2, func(id int, opts *log.Options) { opts.SegmentBytes = 10000 >> (3 * id) })
	large := strings.Repeat("v", 5000)
	c.append("small")
	c.append(large)
	c.append("small")
	c.requireAllHold("small", large, "small")
}

// behindSteadyAppends has replica 1 out of sync, and an append between each answer and its next fetch.
func behindSteadyAppends(t *testing.T, fetches int) *trio {
	c := newTrio(t, 1, nil)
	c.decide(c.state.Down(1).Down(2))
	for range fetches {
		c.append("v")
		c.fetch(1)
	}
	c.append("v")
	return c
}

func TestAFollowerJoinsThoughTheLeaderNeverPauses(t *testing.T) {
	c := behindSteadyAppends(t, 4)
	c.tick(0)
	require.Equal(t, ids("01"), c.state.InSync)
}

func TestAFollowerThatStopsJustShortOfJoiningHoldsUpCommitsOnlyOnce(t *testing.T) {
	c := behindSteadyAppends(t, 3)
	c.tick(0)
	require.EqualValues(t, 3, c.logs[0].Offsets().HighWatermark)
	c.tick(maxLag + time.Second)
	require.EqualValues(t, 4, c.logs[0].Offsets().HighWatermark)

	c.ask(1) // It comes back, and then asks again and again without appending.
	c.tick(0)
	c.append("v")
	c.tick(0)
	c.tick(maxLag + time.Second)
	c.tick(maxLag + time.Second)
	c.ask(1)
	c.append("v")
	require.EqualValues(t, 6, c.logs[0].Offsets().HighWatermark)
	require.Equal(t, ids("0"), c.state.InSync)
}

func TestAFollowerThatGoesDownAsItCatchesUpHoldsUpNoCommit(t *testing.T) {
	for name, fetches := range map[string]int{"one answer short": 3, "level, and not yet proposed": 4} {
		t.Run(name, func(t *testing.T) {
			c := behindSteadyAppends(t, fetches)
			require.EqualValues(t, 3, c.logs[0].Offsets().HighWatermark)
			c.decide(c.state.Down(1))
			require.EqualValues(t, fetches+1, c.logs[0].Offsets().HighWatermark)
		})
	}
}

func TestTooFewInSyncRefuseOrFailAnAppend(t *testing.T) {
	c := newTrio(t, 2, nil)
	pending := c.leader().Submit(replica.AcksAll, value("in doubt"))
	require.ErrorIs(t, errorOf(pending.Wait(impatient)), context.Canceled)
	c.tick(0)
	c.tick(maxLag + time.Second)
	require.ErrorIs(t, errorOf(pending.Wait(t.Context())), replica.ErrUncommitted)
	require.ErrorIs(t, errorOf(c.leader().Submit(replica.AcksAll, value("refused")).Wait(t.Context())), replica.ErrTooFewInSync)
	c.requireAllHold("in doubt")
}

func TestADeposedLeaderSyncsItsTransactionsBeforeItAcknowledgesThem(t *testing.T) {
	c := newTrio(t, 2, func(_ int, opts *log.Options) { opts.Sync = log.SyncNever })
	b, err := record.AppendBatch(nil, record.Encoding{Producer: &record.Producer{ID: 1}, Transactional: true}, value("v"))
	require.NoError(t, err)
	c.leader().SubmitBatch(replica.AcksAll, b) // whose producer has yet to wait
	c.fetch(1)
	c.decide(c.state.HandOver(1))
	require.EqualValues(t, 1, c.ask(0).Fetch.LogEnd)
	require.EqualValues(t, 1, c.logs[0].Offsets().Durable)
}

func TestAReplicaThatCannotBeginToLeadMayTryAgain(t *testing.T) {
	c := newTrio(t, 2, nil)
	c.append("cut", "in two")
	c.decide(c.state.Down(0))
	require.NoError(t, c.logs[0].TruncateTo(1))
	next := c.state.Down(1).Down(2).ElectUnclean(up("0"))
	c.disks[0].Inject(simfs.Fault{At: c.disks[0].Steps() + 1, Only: simfs.Write | simfs.Reserve, Err: syscall.ENOSPC, Onward: true})
	require.ErrorIs(t, c.partitions[0].Apply(next), syscall.ENOSPC)
	require.ErrorIs(t, errorOf(c.partitions[0].Leader()), log.ErrNotLeader)
	require.ErrorIs(t, errorOf(c.partitions[0].NextFetch()), replica.ErrNotFollower)
	c.disks[0].Heal()
	c.decide(next)
	c.append("v")
	c.requireAllHold("v")
}

func TestABadAnswerChangesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*replica.Answer){
		"a negative end":    func(a *replica.Answer) { a.Action, a.CommonEnd = replica.Truncate, -1 },
		"an unknown action": func(a *replica.Answer) { a.Action = 9 },
		"a partial batch":   func(a *replica.Answer) { a.Batches = a.Batches[:20] },
		"a flipped bit":     func(a *replica.Answer) { a.Batches[len(a.Batches)-2] ^= 1 },
		"a later epoch":     func(a *replica.Answer) { record.Batch(a.Batches).SetLeaderEpoch(99) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newTrio(t, 2, nil)
			c.append("a")
			c.settle()
			c.append("b")
			a := c.ask(1)
			spoil(&a)
			err := c.partitions[1].Receive(a)
			if err == nil {
				_, err = c.partitions[1].NextFetch()
			}
			require.Error(t, err)
			require.Equal(t, []string{"a"}, valuesIn(t, c.logs[1], log.ReadReplica))
			c.requireAllHold("a", "b")
		})
	}
}
