package group

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func at(second int64) time.Time { return time.Unix(second, 0) }

// joinRequest has a session of 10 seconds and a rebalance of 60.
func joinRequest(id string, protocols ...string) *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{MemberID: id, ProtocolType: "consumer", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(id)})
	}
	return req
}

func join(t *testing.T, g *membership, id string, second int64, protocols ...string) waiter[Joined] {
	req := joinRequest(id, append(protocols, "range")...)
	require.NoError(t, g.checkJoin(req))
	g.invited[id] = at(second)
	w, err := g.join(id, req, Client{}, at(second))
	require.NoError(t, err)
	return w
}

func answered[T any](t *testing.T, w waiter[T]) answer[T] {
	t.Helper()
	require.Len(t, w, 1)
	return <-w
}

// pair returns a and b in generation 2, waiting for their assignments.
func pair(t *testing.T) *membership {
	g := new(newMembership())
	join(t, g, "a", 0)
	join(t, g, "b", 0)
	join(t, g, "a", 0)
	require.Equal(t, syncing, g.state)
	return g
}

func TestAGenerationWaitsForAllAndSpeaksACommonProtocol(t *testing.T) {
	g := new(newMembership())
	require.Equal(t, "sticky", answered(t, join(t, g, "a", 0, "sticky")).value.Protocol)
	b := join(t, g, "b", 1)
	require.Empty(t, b)
	a := join(t, g, "a", 2, "sticky")
	require.Equal(t, Joined{MemberID: "b", LeaderID: "a", Protocol: "range", Generation: 2}, answered(t, b).value)
	require.Len(t, answered(t, a).value.Members, 2)

	require.ErrorIs(t, g.checkJoin(joinRequest("c", "sticky")), kerr.InconsistentGroupProtocol)
	_, err := g.join("c", joinRequest("c", "range"), Client{}, at(3))
	require.ErrorIs(t, err, kerr.UnknownMemberID)
}

func TestOnlyTheLeaderOrAChangeDisturbsAStableGroup(t *testing.T) {
	g := pair(t)
	b := g.member("b").sync.open()
	g.assign([]kmsg.SyncGroupRequestGroupAssignment{{MemberID: "b", MemberAssignment: []byte("all")}}, at(1))
	require.Equal(t, []byte("all"), answered(t, b).value)
	require.EqualValues(t, 2, answered(t, join(t, g, "b", 2)).value.Generation)
	require.Equal(t, stable, g.state)
	require.Empty(t, join(t, g, "a", 3))
	require.Equal(t, joining, g.state)
}

func TestASilentLeaderIsReplacedWhenItsSessionEnds(t *testing.T) {
	g := pair(t)
	b := g.member("b").sync.open()
	g.expire(at(10))
	require.Empty(t, b)
	g.expire(at(11))
	require.ErrorIs(t, answered(t, b).err, kerr.RebalanceInProgress)
	g.expire(at(12))
	require.Equal(t, "b", answered(t, join(t, g, "b", 12)).value.LeaderID)
	g.expire(at(23))
	require.Equal(t, empty, g.state)
}

func TestAMemberThatOnlySendsHeartbeatsMissesTheRebalance(t *testing.T) {
	g := pair(t)
	b := join(t, g, "b", 1, "changed")
	for second := int64(2); second <= 62; second += 5 {
		require.Empty(t, b)
		_, err := g.hear("a", 2, at(second))
		require.NoError(t, err)
		g.expire(at(second))
	}
	require.Len(t, answered(t, b).value.Members, 1)
	require.ErrorIs(t, g.checkCommit(Commit{MemberID: "a", Generation: 2}), kerr.UnknownMemberID)
	require.ErrorIs(t, g.checkCommit(Commit{MemberID: "b", Generation: 2, Transaction: "x"}), kerr.IllegalGeneration)
	require.ErrorIs(t, g.checkCommit(Commit{MemberID: "b", Generation: 3}), kerr.RebalanceInProgress)
}
