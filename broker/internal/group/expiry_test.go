package group

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/sample"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/vfs/simfs"
)

func (r *rig) commitFromOutside(transaction string, topics ...string) {
	require.NoError(r.t, r.Commit(Commit{Group: "g", Generation: -1, Transaction: transaction, Offsets: offsetsIn(topics)}))
}

func (r *rig) requireOffsetsIn(want ...string) {
	r.t.Helper()
	committed, _, err := r.Offsets("g")
	require.NoError(r.t, err)
	var topics []string
	for p := range committed {
		topics = append(topics, p.Topic)
	}
	require.ElementsMatch(r.t, want, topics)
}

func (r *rig) requireNothingStored() {
	r.t.Helper()
	rows, err := table.Read(r.Log(), format{})
	require.NoError(r.t, err)
	require.Empty(r.t, rows)
	require.Empty(r.t, r.groups)
	require.Empty(r.t, r.agenda.queue)
}

func TestAGroupWithNothingLeftStaysForTenMinutes(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a := r.dynamic("a")
		r.settle(a)
		a.leave()
		r.pass(vacantLifetime - time.Second)
		r.crash()
		r.requireState(empty, 0)
		require.Equal(r.t, "consumer", r.described().ProtocolType)
		r.pass(time.Second)
		r.requireNothingStored()
	})
}

func TestIdleGroupsAreKeptAndNeverVisited(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a := r.dynamic("a")
		r.settle(a)
		require.NoError(r.t, a.commit("t"))
		for i := range 100 {
			require.NoError(r.t, r.Commit(Commit{Group: fmt.Sprint(i), Generation: -1, Offsets: offsetsIn([]string{"t"})}))
		}
		r.pass(sessionTimeout)
		require.Empty(r.t, r.agenda.queue)
		r.crash()
		require.Empty(r.t, r.agenda.queue)
		time.Sleep(1000 * 24 * time.Hour)
		r.requireOffsetsIn("t")
		require.Len(r.t, r.groups, 101)
	})
}

func TestOffsetsFromOutsideAGroupExpireEachByItsCommit(t *testing.T) {
	inRig(t, Options{Retention: time.Hour}, func(r *rig) {
		r.commitFromOutside("", "early", "renewed")
		r.pass(30 * time.Minute)
		r.commitFromOutside("", "renewed")
		r.crash()
		r.pass(29 * time.Minute)
		r.requireOffsetsIn("early", "renewed")
		r.pass(time.Minute)
		r.requireOffsetsIn("renewed")
		r.pass(30 * time.Minute)
		r.requireNothingStored()
	})
}

func TestAGroupKeepsWhatItReadsUntilItHasBeenEmptyForTheRetention(t *testing.T) {
	inRig(t, Options{Retention: time.Hour}, func(r *rig) {
		a := r.dynamic("a")
		r.settle(a)
		require.NoError(r.t, a.commit("t", "unsubscribed"))
		r.pass(3*time.Hour, a)
		r.requireOffsetsIn("t")
		a.leave()
		r.pass(59 * time.Minute)
		r.crash()
		r.requireOffsetsIn("t")
		r.pass(7 * time.Minute)
		r.requireNothingStored()
	})
}

func TestAnOffsetDoesNotExpireUnderAnOpenTransaction(t *testing.T) {
	inRig(t, Options{Retention: time.Minute}, func(r *rig) {
		r.commitFromOutside("", "t")
		r.commitFromOutside("x", "t")
		r.pass(10 * time.Minute)
		r.requireOffsetsIn("t")
		require.NoError(r.t, r.EndTransaction("g", "x", false))
		r.pass(time.Minute)
		r.requireNothingStored()
	})
}

func TestOffsetsStoredWithNoTimeLastAWholeRetentionThroughRestarts(t *testing.T) {
	inRig(t, Options{Retention: time.Hour}, func(r *rig) {
		require.NoError(r.t, r.Close())
		disk := simfs.New(2)
		unmount := disk.Mount()
		sample.Write(r.t, disk.Path("offsets"), withoutOrder("=5")...)
		unmount()
		r.pass(2 * time.Hour)
		r.openOn(disk)
		r.pass(59 * time.Minute)
		r.crash()
		r.requireOffsetsIn("t")
		r.pass(7 * time.Minute)
		r.requireNothingStored()
	})
}

func TestAnExpiryThatCannotBeWrittenIsTriedAgain(t *testing.T) {
	attempts := 0
	inRig(t, Options{Retention: time.Hour, OnFailure: func(error) { attempts++ }}, func(r *rig) {
		r.commitFromOutside("", "t")
		r.failWrites(syscall.ENOSPC)
		r.pass(2 * time.Hour)
		r.requireOffsetsIn("t")
		require.InDelta(r.t, 65, attempts, 5)
		r.heal()
		r.pass(longestBackoff)
		r.requireNothingStored()
	})
}

func TestOnlyOffsetsThatNoMemberReadsCanBeDeleted(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		both := []table.Partition{{Topic: "t"}, {Topic: "other"}}
		_, err := r.DeleteOffsets("g", both)
		require.ErrorIs(r.t, err, kerr.GroupIDNotFound)
		a := r.dynamic("a")
		r.settle(a)
		require.NoError(r.t, a.commit("t", "other"))
		r.commitFromOutside("x", "other")
		subscribed, err := r.DeleteOffsets("g", both)
		require.NoError(r.t, err)
		require.Equal(r.t, map[string]bool{"t": true}, subscribed)
		r.crash()
		require.NoError(r.t, r.EndTransaction("g", "x", true))
		r.requireOffsetsIn("t")

		a.leave()
		require.NoError(r.t, r.Delete("g"))
		r.requireNothingStored()
	})
}
