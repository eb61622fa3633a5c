package group

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/internal/vfs/simfs"
	"github.com/strake/strake/log"
)

func TestAStableGroupGoesOnAfterACrash(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.static("b")
		a.protocols, b.protocols = []string{"sticky", "range"}, []string{"sticky", "range"}
		r.settle(a, b)
		before := r.described()
		r.pass(sessionTimeout - time.Second)
		r.crash()
		r.pass(sessionTimeout - time.Second)
		require.ElementsMatch(r.t, before.Members, r.described().Members)
		require.NoError(r.t, a.commit("t"))
		require.NoError(r.t, b.join().outcome(r.t))
		require.Equal(r.t, a.MemberID, b.joined.LeaderID)
		r.pass(2*rebalanceTimeout, a, b)
		require.NoError(r.t, b.sync().outcome(r.t))
		r.requireState(stable, 2)

		r.crash()
		r.pass(sessionTimeout, a)
		r.requireState(joining, 1)
	})
}

func TestAMemberThatHasLeftStaysGoneAfterACrash(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.settle(a, b)
		a.leave()
		r.crash()
		require.ErrorIs(r.t, a.commit("t"), kerr.UnknownMemberID)
		require.ErrorIs(r.t, b.heartbeat(), kerr.RebalanceInProgress)
		require.NoError(r.t, b.commit("t"))
		require.NoError(r.t, b.join().outcome(r.t))
		require.EqualValues(r.t, 3, b.joined.Generation)
	})
}

func TestAStaticMemberIsNotFencedByACrashDuringItsRebalance(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		a, b := r.dynamic("a"), r.static("b")
		r.settle(a, b)
		waiting := a.join()
		b = r.static("b")
		require.NoError(r.t, b.join().outcome(r.t))
		require.NoError(r.t, waiting.outcome(r.t))
		r.crash()
		waiting = b.join()
		require.NoError(r.t, a.join().outcome(r.t))
		require.NoError(r.t, waiting.outcome(r.t))
	})
}

func TestAStaticMemberGetsNoIDThatIsNotStored(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.settle(r.static("a"))
		r.failWrites(syscall.ENOSPC)
		a := r.static("a")
		require.ErrorIs(r.t, a.join().outcome(r.t), syscall.ENOSPC)
		require.Empty(r.t, a.MemberID)
		r.heal()
		require.NoError(r.t, a.join().outcome(r.t))
		r.crash()
		require.NoError(r.t, a.sync().outcome(r.t))
	})
}

func TestAStaticMemberIsNotFencedByAPowerLossWhateverTheSyncPolicy(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.settle(r.static("a"))
		r.logOpts.Sync = log.SyncNever
		r.crash()
		a := r.static("a")
		require.NoError(r.t, a.join().outcome(r.t))
		r.crash()
		require.NoError(r.t, a.heartbeat())
	})
}

func TestAssignmentsThatCannotBeStoredAreGivenToNobody(t *testing.T) {
	var failures []error
	inRig(t, Options{OnFailure: func(err error) { failures = append(failures, err) }}, func(r *rig) {
		a, b := r.dynamic("a"), r.dynamic("b")
		r.gather(a, b)
		waiting := b.sync()
		r.disk.Inject(simfs.Fault{Only: simfs.Sync})
		require.ErrorIs(r.t, a.sync(a, b).outcome(r.t), syscall.EIO)
		require.ErrorIs(r.t, waiting.outcome(r.t), syscall.EIO)
		require.Len(r.t, failures, 1)
		r.heal()
		r.pass(shortestBackoff)
		r.crash()
		r.requireState(joining, 2)
	})
}

func TestConsumersReadOnAFullDiskAndAreStoredOnceThereIsRoom(t *testing.T) {
	for _, by := range []string{"a commit", "time"} {
		inRig(t, Options{}, func(r *rig) {
			a, b := r.dynamic("a"), r.dynamic("b")
			r.failWrites(syscall.ENOSPC)
			r.settle(a, b)
			require.ErrorIs(r.t, a.commit("t"), syscall.ENOSPC)
			r.pass(time.Hour, a, b)
			r.heal()
			if by == "time" {
				r.pass(longestBackoff, a, b)
			} else {
				require.NoError(r.t, a.commit("t"))
			}
			r.crash()
			require.NoError(r.t, b.heartbeat(), by)
		})
	}
}

func TestAGroupThatTakesSeveralWritesIsWholeOrRebalances(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		var clients []*client
		for i := range 4 {
			c := r.dynamic(fmt.Sprint(i))
			c.topics = strings.Fields(strings.Repeat(strings.Repeat("t", 1000)+" ", bytesPerWrite/1800))
			clients = append(clients, c)
		}
		r.gather(clients...)
		var left []*simfs.FS
		r.disk.BeforeStep(func(s simfs.Step) {
			if s.Op == simfs.Sync {
				left = append(left, r.disk.Crash(simfs.KeepAll))
			}
		})
		require.NoError(r.t, clients[0].sync(clients...).outcome(r.t))
		r.disk.BeforeStep(nil)
		var states []string
		for _, disk := range left {
			require.NoError(r.t, r.Close())
			r.openOn(disk)
			d := r.described()
			states = append(states, fmt.Sprint(d.State, len(d.Members)))
		}
		require.Subset(r.t, states, []string{"PreparingRebalance2", "PreparingRebalance4", "Stable4"})
		require.NotContains(r.t, states, "Stable2")
	})
}

// Clients come, go and restart at random, between crashes and failed writes. Whenever the
// group is stable it has just the members that the leader gave shares to.
func TestAGroupAlwaysSettlesAndNeverFencesALiveInstance(t *testing.T) {
	for seed := range uint64(10) {
		inRig(t, Options{}, func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			crowd := crowd{rig: r, clients: make([]*client, 4), calls: make([]call, 4), joined: make([]bool, 4)}
			for range 300 {
				i := random.IntN(len(crowd.clients))
				switch choice := random.IntN(40); {
				case choice < 2:
					crowd.restart(i)
				case choice < 3:
					r.crash()
				case choice < 4:
					r.disk.Inject(simfs.Fault{Only: simfs.Sync})
					crowd.step(i)
					r.heal()
				case choice < 5:
					r.pass(time.Duration(random.Int64N(int64(sessionTimeout))))
				default:
					crowd.step(i)
				}
			}
			for range 40 {
				for i := range crowd.clients {
					crowd.step(i)
				}
				r.pass(time.Second)
			}
			r.crash()
			r.requireState(stable, len(crowd.clients))
			for _, c := range crowd.clients {
				require.NoError(r.t, c.sync().outcome(r.t), "seed %d", seed)
			}
		})
	}
}

// A crowd's clients follow the protocol, one request at a step. The odd ones are static.
type crowd struct {
	*rig
	clients []*client
	calls   []call
	// joined says that the last request was no JoinGroup, or one that needs no SyncGroup.
	joined []bool
}

func (w *crowd) restart(i int) {
	w.clients[i] = w.dynamic(fmt.Sprint(i))
	if i%2 == 1 {
		w.clients[i] = w.static(fmt.Sprint(i))
	}
	w.calls[i], w.joined[i] = w.clients[i].join(), false
}

func (w *crowd) step(i int) {
	c := w.clients[i]
	if c == nil {
		w.restart(i)
		return
	}
	if len(w.calls[i]) == 0 {
		return
	}
	err := <-w.calls[i]
	require.NotErrorIs(w.t, err, kerr.FencedInstanceID)
	require.NotErrorIs(w.t, err, kerr.InvalidRecord, "a member got another share than its own")
	switch {
	case err != nil:
		if err == kerr.UnknownMemberID { //nolint:errorlint // it is never wrapped
			c.MemberID = ""
		}
		w.calls[i], w.joined[i] = c.join(), false
	case w.joined[i]:
		w.calls[i] = start(c.heartbeat)
	default:
		var shares []*client
		for _, m := range c.joined.Members {
			name, _, _ := strings.Cut(m.MemberID, "-")
			shares = append(shares, &client{name: name, Identity: Identity{MemberID: m.MemberID}})
		}
		w.calls[i], w.joined[i] = c.sync(shares...), true
	}
}
