package replica_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/strake/strake/log"
	"github.com/strake/strake/log/replica"
)

var (
	histories = flag.Int("histories", 150, "how many histories to simulate")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

const (
	stepsInHistory = 600
	maxLag         = 3 * time.Second
)

// A history is one partition's life on a few machines, with a network and a controller. Its seed
// decides all that happens.
type history struct {
	t        *testing.T
	random   *rand.Rand
	machines []*machine
	now      time.Time
	// state and down are the controller's.
	state replica.State
	down  map[int32]bool
	// reckless says that the controller elects any replica when no safe one is up.
	reckless bool
	// inFlight are the messages that have been sent, in no order.
	inFlight []message
	ledger   ledger
	// producers are those with an id, if the history has any.
	producers []*producer
	// opened has the logs of killed processes too, which keep their mappings until they are closed.
	opened []*log.Log
	story  []string
	tally  map[string]int
}

// A message runs at the machine that it is for, or with none at the controller.
type message struct {
	to      *machine
	deliver func()
}

func TestNoAcknowledgedRecordIsLostAndReplicasEndEqual(t *testing.T) {
	tally := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		simulate(t, seed, tally)
	}
	t.Log(tally)
	if *histories >= 150 {
		for _, event := range []string{"acknowledged", "fenced", "truncated", "reset", "deleted", "lost power in a sync", "all lost power", "joined",
			"elected uncleanly", "compacted", "duplicate", "committed", "aborted"} {
			require.NotZero(t, tally[event], event)
		}
	}
}

func simulate(t *testing.T, seed uint64, tally map[string]int) {
	h := &history{t: t, random: rand.New(rand.NewPCG(seed, 0)), down: map[int32]bool{}, ledger: newLedger(), tally: tally}
	defer func() {
		for _, l := range h.opened {
			_ = l.Close() // Its disk may be dead.
		}
		for _, m := range h.machines {
			m.unmount()
		}
		if t.Failed() {
			t.Logf("seed %d:\n%s", seed, strings.Join(h.story, "\n"))
		}
	}()
	policy := pick(h, log.SyncAlways, log.SyncNever)
	switch h.random.IntN(4) {
	case 0:
		h.ledger.compacted = true
	case 1, 2:
		h.producers = []*producer{{id: 1}, {id: 2, transactional: true}, {id: 3, transactional: true}}
	}
	h.reckless = h.oneIn(10)
	h.state = replica.NewState([]int32{0, 1, 2}, pick(h, 1, 2, 2)).Elect(h.isUp)
	for id := range int32(pick(h, 3, 3, 4)) {
		h.machines = append(h.machines, newMachine(h, id, policy))
	}
	h.tell("sync %v, %+v", policy, h.state)
	for range stepsInHistory {
		h.step()
	}
	h.heal()
}

func pick[T any](h *history, among ...T) T { return among[h.random.IntN(len(among))] }

func (h *history) oneIn(n int) bool { return h.random.IntN(n) == 0 }

func (h *history) tell(format string, args ...any) {
	h.story = append(h.story, fmt.Sprintf(format, args...))
}

func (h *history) isUp(id int32) bool { return !h.down[id] }

func (h *history) step() {
	m := pick(h, h.machines...)
	switch n := h.random.IntN(1000); {
	case n < 440:
		h.deliverOne()
	case n < 460:
		h.decide(m)
	case n < 470:
		h.strike(m)
	case n < 510:
		h.sendState(m)
	case m.log == nil:
		m.start()
	case m.paused:
		m.paused = !h.oneIn(4)
	default:
		m.work()
	}
}

func (h *history) send(to *machine, deliver func()) {
	h.inFlight = append(h.inFlight, message{to, deliver})
}

// deliverOne mostly takes a recent message, so that things get done while the old ones wait.
func (h *history) deliverOne() {
	if len(h.inFlight) == 0 {
		return
	}
	i := len(h.inFlight) - 1 - h.random.IntN(min(len(h.inFlight), pick(h, 2, 4, 100)))
	m := h.inFlight[i]
	if m.to != nil && m.to.paused {
		return
	}
	if repeated := h.oneIn(10); !repeated {
		h.inFlight = slices.Delete(h.inFlight, i, i+1)
	}
	if lost := h.oneIn(15); !lost && (m.to == nil || m.to.partition != nil) {
		m.deliver()
	}
}

// decide is the controller, whose idea of who is down need not be right.
func (h *history) decide(m *machine) {
	switch h.random.IntN(8) {
	case 0, 1:
		h.down[m.id] = true
		h.store(h.state.Down(m.id))
	case 2:
		h.store(h.state.HandOver(m.id))
	case 3:
		h.reassign(m.id)
	case 4:
		h.store(h.state.WithMinInSync(pick(h, 1, 2, 2, 3)))
	default:
		clear(h.down)
		h.store(h.state)
	}
}

func (h *history) reassign(id int32) {
	replicas := slices.Clone(h.state.Replicas)
	if i := slices.Index(replicas, id); i < 0 {
		replicas = append(replicas, id)
	} else if len(replicas) > 2 {
		replicas = slices.Delete(replicas, i, i+1)
	}
	h.store(h.state.Reassigned(replicas))
}

func (h *history) store(next replica.State) {
	next = next.Elect(h.isUp)
	if unclean := next.ElectUnclean(h.isUp); h.reckless && unclean.Leader != next.Leader {
		h.tally["elected uncleanly"]++
		h.ledger.forgive()
		next = unclean
	}
	if next.Version == h.state.Version {
		return
	}
	h.state = next
	h.tell("controller: %+v", next)
	for _, m := range h.machines {
		h.sendState(m)
	}
}

func (h *history) sendState(m *machine) {
	state := h.state
	h.send(m, func() { m.apply(state) })
}

func (h *history) strike(m *machine) {
	switch h.random.IntN(10) {
	case 0, 1, 2, 3:
		m.paused = m.log != nil
	case 4, 5:
		m.kill()
	case 6:
		m.stop()
	case 7, 8:
		m.losePower()
	default:
		if m.policy == log.SyncAlways {
			h.tally["all lost power"]++
			for _, m := range h.machines {
				m.losePower()
			}
		}
	}
}

// heal ends the faults, and expects every replica to come into sync and to end the same.
func (h *history) heal() {
	h.tell("healing")
	clear(h.down)
	for _, m := range h.machines {
		m.paused = false
		if m.log == nil {
			m.start()
		}
	}
	h.store(h.state)
	if h.state.Leader == replica.None {
		require.Equal(h.t, log.SyncNever, h.machines[0].policy, "replicas that sync always have a safe leader")
		h.tally["accepted a loss"]++
		h.ledger.forgive()
		h.store(h.state.ElectUnclean(h.isUp))
	}
	for round := 0; round == 0 || !h.isCalm(); round++ {
		require.Less(h.t, round, 100, "the replicas do not converge")
		for _, m := range h.machines {
			m.apply(h.state)
			m.fetch()
			m.tick()
		}
		h.repeatDeletion()
		for len(h.inFlight) > 0 {
			m := h.inFlight[0]
			h.inFlight = h.inFlight[1:]
			m.deliver()
		}
	}
	leader := h.machines[h.state.Leader]
	h.ledger.checkLeader(h.t, leader.log)
	for _, id := range h.state.Replicas {
		h.ledger.checkEqual(h.t, leader.log, h.machines[id].log)
		h.ledger.checkReplica(h.t, h.machines[id].log)
	}
	for _, m := range h.machines {
		m.partition.Close()
		m.collect()
		require.Empty(h.t, m.waiting, "closing answers everyone")
	}
}

func (h *history) isCalm() bool {
	want := h.machines[h.state.Leader].log.Offsets()
	return len(h.state.InSync) == len(h.state.Replicas) && !slices.ContainsFunc(h.state.Replicas, func(id int32) bool {
		o := h.machines[id].log.Offsets()
		return o.LogStart != want.LogStart || o.HighWatermark != want.LogEnd || o.LogEnd != want.LogEnd
	})
}

// repeatDeletion does as a client would whose deletion was not acknowledged, and which only some
// replicas have carried out.
func (h *history) repeatDeletion() {
	m := h.machines[h.state.Leader]
	leader, err := m.partition.Leader()
	require.NoError(h.t, err)
	for _, id := range h.state.Replicas {
		start := h.machines[id].log.Offsets().LogStart
		if o := m.log.Offsets(); o.LogStart < start && start <= o.HighWatermark {
			_ = leader.DeleteBefore(impatient, start)
		}
	}
}
