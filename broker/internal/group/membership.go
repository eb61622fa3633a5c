package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A state has the name that Kafka's tools show.
type state string

const (
	empty   state = "Empty"
	joining state = "PreparingRebalance"  // until every member has joined again
	syncing state = "CompletingRebalance" // until the leader has sent the assignments
	stable  state = "Stable"
)

// membership is the state machine of a rebalance. It does no I/O and reads no clock.
type membership struct {
	state                  state
	deadline               time.Time // of joining or syncing
	generation             int32
	protocolType, protocol string
	members                []*member            // oldest first, and that one leads
	invited                map[string]time.Time // ids handed out, and until when they may join
}

type member struct {
	id                               string
	client                           Client
	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []kmsg.JoinGroupRequestProtocol // by preference
	assignment                       []byte
	heardAt                          time.Time

	// A member that waits for one of these cannot send heartbeats.
	join waiter[Joined]
	sync waiter[[]byte]
}

// Joined is the generation that a member has joined.
type Joined struct {
	MemberID, LeaderID, Protocol string
	Generation                   int32
	// Members is for the leader alone.
	Members []kmsg.JoinGroupResponseMember
}

// A waiter is a request that has yet to be answered, or nil.
type waiter[T any] chan answer[T]

type answer[T any] struct {
	value T
	err   error
}

// open begins a wait. An earlier one fails with REBALANCE_IN_PROGRESS.
func (w *waiter[T]) open() waiter[T] {
	w.fail(kerr.RebalanceInProgress)
	*w = make(waiter[T], 1)
	return *w
}

func (w *waiter[T]) fail(err error) { w.finish(answer[T]{err: err}) }

func (w *waiter[T]) succeed(value T) { w.finish(answer[T]{value: value}) }

func (w *waiter[T]) finish(a answer[T]) {
	if *w != nil {
		*w <- a
		*w = nil
	}
}

func newMembership() membership {
	return membership{state: empty, invited: map[string]time.Time{}}
}

func (m *member) metadata(protocol string) ([]byte, bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (g *membership) member(id string) *member {
	if i := slices.IndexFunc(g.members, func(m *member) bool { return m.id == id }); i >= 0 {
		return g.members[i]
	}
	return nil
}

// hear returns the member if it is of this generation, and renews its session.
func (g *membership) hear(id string, generation int32, now time.Time) (*member, error) {
	m := g.member(id)
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case generation != g.generation:
		return nil, kerr.IllegalGeneration
	}
	m.heardAt = now
	return m, nil
}

// commonProtocol returns the first of the offered protocols that every member
// speaks, leaving aside the one who offers them.
func (g *membership) commonProtocol(offered []kmsg.JoinGroupRequestProtocol, by string) (string, bool) {
	for _, p := range offered {
		if !slices.ContainsFunc(g.members, func(m *member) bool {
			_, speaks := m.metadata(p.Name)
			return !speaks && m.id != by
		}) {
			return p.Name, true
		}
	}
	return "", false
}

// rebalance asks every member to join again, and begins a generation once all have.
func (g *membership) rebalance(now time.Time) {
	if len(g.members) == 0 {
		g.state = empty
		g.protocol = ""
		return
	}
	if g.state != joining {
		g.enter(joining, now)
		for _, m := range g.members {
			if m.sync != nil {
				m.heardAt = now
				m.sync.fail(kerr.RebalanceInProgress)
			}
		}
	}
	if !slices.ContainsFunc(g.members, func(m *member) bool { return m.join == nil }) {
		g.beginGeneration(now)
	}
}

func (g *membership) enter(s state, now time.Time) {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	g.state = s
	g.deadline = now.Add(longest)
}

func (g *membership) beginGeneration(now time.Time) {
	g.generation++
	g.enter(syncing, now)
	leader := g.members[0]
	// There is always a common protocol, since a member that shares none cannot join.
	g.protocol, _ = g.commonProtocol(leader.protocols, leader.id)
	for _, m := range g.members {
		m.heardAt = now
		m.assignment = nil
		m.join.succeed(g.joined(m))
	}
}

func (g *membership) joined(m *member) Joined {
	j := Joined{MemberID: m.id, LeaderID: g.members[0].id, Protocol: g.protocol, Generation: g.generation}
	if m.id == j.LeaderID {
		for _, other := range g.members {
			metadata, _ := other.metadata(g.protocol)
			j.Members = append(j.Members, kmsg.JoinGroupResponseMember{MemberID: other.id, ProtocolMetadata: metadata})
		}
	}
	return j
}

// assign takes the leader's assignments, and answers those who wait for them.
func (g *membership) assign(assignments []kmsg.SyncGroupRequestGroupAssignment, now time.Time) {
	for _, a := range assignments {
		if m := g.member(a.MemberID); m != nil {
			m.assignment = a.MemberAssignment
		}
	}
	g.state = stable
	for _, m := range g.members {
		if m.sync != nil {
			m.heardAt = now
			m.sync.succeed(m.assignment)
		}
	}
}

// evict removes members, and reports whether there were any.
func (g *membership) evict(now time.Time, unwanted func(*member) bool) bool {
	before := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !unwanted(m) {
			return false
		}
		m.join.fail(kerr.UnknownMemberID)
		m.sync.fail(kerr.UnknownMemberID)
		return true
	})
	if len(g.members) == before {
		return false
	}
	g.rebalance(now)
	return true
}

func (g *membership) expire(now time.Time) {
	maps.DeleteFunc(g.invited, func(_ string, until time.Time) bool { return now.After(until) })
	overdue := (g.state == joining || g.state == syncing) && now.After(g.deadline)
	g.evict(now, func(m *member) bool {
		return m.join == nil && m.sync == nil && (overdue || now.Sub(m.heardAt) > m.sessionTimeout)
	})
}
