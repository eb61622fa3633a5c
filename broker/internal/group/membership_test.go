package group

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func TestAGenerationWaitsForAllAndSpeaksACommonProtocol(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b, c := r.dynamic("a"), r.dynamic("b"), r.dynamic("c")
		a.protocols = []string{"sticky", "range", "sticky"}
		require.NoError(r.t, a.join().outcome(r.t))
		require.Equal(r.t, "sticky", a.joined.Protocol)
		waiting := b.join()
		require.Empty(r.t, waiting)
		require.NoError(r.t, a.join().outcome(r.t))
		require.NoError(r.t, waiting.outcome(r.t))
		require.Equal(r.t, Joined{MemberID: b.MemberID, LeaderID: a.MemberID, ProtocolType: "consumer", Protocol: "range", Generation: 2}, b.joined)
		require.Len(r.t, a.joined.Members, 2)

		c.protocols = []string{"sticky"}
		require.ErrorIs(r.t, c.join().outcome(r.t), kerr.InconsistentGroupProtocol)
		c.protocols, c.MemberID = []string{"range"}, "stranger"
		require.ErrorIs(r.t, c.join().outcome(r.t), kerr.UnknownMemberID)
	})
}

func TestOnlyTheLeaderOrAChangeDisturbsAStableGroup(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.settle(a, b)
		require.NoError(r.t, b.join().outcome(r.t))
		r.pass(2*rebalanceTimeout, a, b)
		r.requireState(stable, 2)
		require.Empty(r.t, a.join())
		r.requireState(joining, 2)
	})
}

func TestASilentLeaderIsReplacedWhenItsSessionEnds(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.gather(a, b)
		waiting := b.sync()
		r.pass(sessionTimeout - time.Millisecond)
		require.Empty(r.t, waiting)
		r.pass(time.Millisecond)
		require.ErrorIs(r.t, waiting.outcome(r.t), kerr.RebalanceInProgress)
		require.NoError(r.t, b.join().outcome(r.t))
		require.Equal(r.t, b.MemberID, b.joined.LeaderID)
		r.pass(sessionTimeout)
		r.requireState(empty, 0)
	})
}

func TestAMemberThatOnlySendsHeartbeatsMissesTheRebalance(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.settle(a, b)
		before := *b
		b.topics = []string{"u"}
		waiting := b.join()
		r.pass(rebalanceTimeout-time.Second, a)
		require.Empty(r.t, waiting)
		require.NoError(r.t, a.commit("t"))
		r.pass(time.Second)
		require.NoError(r.t, waiting.outcome(r.t))
		require.Len(r.t, b.joined.Members, 1)
		require.ErrorIs(r.t, a.commit("t"), kerr.UnknownMemberID)
		require.ErrorIs(r.t, before.commit("t"), kerr.IllegalGeneration)
		require.ErrorIs(r.t, b.commit("t"), kerr.RebalanceInProgress)
	})
}

func TestAMemberThatNeverAsksForItsAssignmentLosesIt(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.gather(a, b)
		require.NoError(r.t, a.sync(a, b).outcome(r.t))
		r.pass(rebalanceTimeout, a, b)
		r.requireState(joining, 1)
		require.ErrorIs(r.t, b.heartbeat(), kerr.UnknownMemberID)
	})
}

func TestAnIDThatWasHandedOutLastsOneSession(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		for _, c := range []*client{a, b} {
			c.version = 4
			require.ErrorIs(r.t, c.join().outcome(r.t), kerr.MemberIDRequired)
			r.pass(sessionTimeout / 2)
		}
		require.ErrorIs(r.t, a.join().outcome(r.t), kerr.UnknownMemberID)
		require.NoError(r.t, b.join().outcome(r.t))
	})
}

func TestAStaticMemberRestartsWithoutARebalanceAndFencesItsFormerSelf(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.static("a"), r.static("b")
		r.settle(a, b)
		for _, former := range []*client{b, a} {
			next := r.static(former.name)
			require.NoError(r.t, next.join().outcome(r.t))
			require.Equal(r.t, former.joined.Generation, next.joined.Generation)
			require.Equal(r.t, former == a, next.joined.SkipAssignment)
			require.Len(r.t, next.joined.Members, len(former.joined.Members))
			r.crash()
			require.NoError(r.t, next.sync().outcome(r.t))
			require.NoError(r.t, next.commit("t"))
			require.ErrorIs(r.t, former.heartbeat(), kerr.FencedInstanceID)
			require.ErrorIs(r.t, former.commit("t"), kerr.FencedInstanceID)
			require.ErrorIs(r.t, r.Commit(Commit{Group: "g", InstanceID: former.InstanceID, Generation: -1, Transaction: "x"}), kerr.FencedInstanceID)
		}
		older := r.static("a")
		older.version = 8
		require.NoError(r.t, older.join().outcome(r.t))
		require.NotEqual(r.t, older.MemberID, older.joined.LeaderID)
		require.Empty(r.t, older.joined.Members)
		r.requireState(stable, 2)
	})
}

func TestAStaticMemberThatChangesTheGroupsProtocolBringsARebalance(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		restart := func(protocols ...string) int32 {
			a := r.static("a")
			a.protocols = protocols
			require.NoError(r.t, a.join().outcome(r.t))
			require.Equal(r.t, protocols[0], a.joined.Protocol)
			require.NoError(r.t, a.sync(a).outcome(r.t))
			return a.joined.Generation
		}
		require.Equal(r.t, []int32{1, 1, 2}, []int32{restart("range"), restart("range", "sticky"), restart("sticky", "range")})
	})
}

func TestAStaticMemberKeepsItsPlaceThroughARebalanceWhileItsSessionLasts(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.static("a"), r.dynamic("b")
		r.settle(a, b)
		b.leave()
		r.pass(3*rebalanceTimeout, a)
		r.requireState(joining, 1)

		c := r.dynamic("c")
		waiting := c.join()
		r.pass(rebalanceTimeout, a)
		require.NoError(r.t, waiting.outcome(r.t))
		require.Len(r.t, c.joined.Members, 2, "the one who has joined leads")
		require.NoError(r.t, c.sync(a, c).outcome(r.t))
		r.pass(sessionTimeout, c)
		r.requireState(joining, 1)
	})
}

func TestNamesThatCouldNotBeStoredAreRefused(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		require.ErrorIs(r.t, r.static("\xff").join().outcome(r.t), kerr.InvalidRequest)
		c := r.dynamic("\xff")
		c.protocols = []string{"\xff"}
		require.ErrorIs(r.t, c.join().outcome(r.t), kerr.InconsistentGroupProtocol)
		c.protocols = []string{"range"}
		r.settle(c)
		r.crash()
		require.NoError(r.t, c.heartbeat(), "a client id may be any bytes")
	})
}

func TestASlowWriteDoesNotCountAgainstSessions(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a := r.dynamic("a")
		r.settle(a)
		r.disk.BeforeStep(func(s simfs.Step) {
			if s.Op == simfs.Sync {
				time.Sleep(sessionTimeout - time.Second)
			}
		})
		require.NoError(r.t, a.commit("t"))
		r.disk.BeforeStep(nil)
		r.pass(sessionTimeout - time.Second)
		r.requireState(stable, 1)

		// This is a visit that has waited for the lock beyond the session's end.
		g := r.lock("g")
		g.expire(time.Now(), time.Now().Add(sessionTimeout))
		r.unlock(g)
		require.NoError(r.t, a.heartbeat())
	})
}

func TestClosingAnswersThoseWhoWait(t *testing.T) {
	inRig(t, Options{Retention: time.Hour}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.gather(a, b)
		syncing := b.sync()
		require.NoError(r.t, r.Close())
		require.ErrorIs(r.t, syncing.outcome(r.t), kerr.NotCoordinator)
		require.ErrorIs(r.t, a.commit("t"), kerr.NotCoordinator)
		_, err := r.List()
		require.ErrorIs(r.t, err, kerr.NotCoordinator)

		r.openOn(r.disk.Clone())
		r.settle(r.dynamic("c"))
		joining := r.dynamic("d").join()
		require.NoError(r.t, r.Close())
		require.ErrorIs(r.t, joining.outcome(r.t), kerr.NotCoordinator)
	})
}

// BenchmarkLargeGroup shows that one member's request costs the same in a group of any size.
func BenchmarkLargeGroup(b *testing.B) {
	for _, size := range []int32{10, 10_000} {
		c, err := Open(table.Alone(b.TempDir()), log.Options{Sync: log.SyncNever}, Options{})
		require.NoError(b, err)
		g, now := c.lock("g"), time.Now()
		for i := range size {
			m := &member{id: fmt.Sprint(i), sessionTimeout: time.Hour, protocols: []protocol{{Name: "range"}}}
			g.add(m)
			g.renew(m, now)
			g.set(row{Group: "g", Partition: table.Partition{Topic: "t", Index: i}}, new(value))
		}
		g.assign([]kmsg.SyncGroupRequestGroupAssignment{}, now)
		c.unlock(g)
		last := Identity{MemberID: fmt.Sprint(size - 1)}
		b.Run(fmt.Sprint("heartbeat/", size), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, c.Heartbeat("g", last, 0))
			}
		})
		b.Run(fmt.Sprint("commit/", size), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, c.Commit(Commit{Group: "g", MemberID: last.MemberID, Offsets: offsetsIn([]string{"t"})}))
			}
		})
		require.NoError(b, c.Close())
	}
}
