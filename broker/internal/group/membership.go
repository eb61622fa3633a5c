package group

import (
	"bytes"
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

const (
	// consumerType is the one type of protocol whose metadata the coordinator can read.
	consumerType = "consumer"
	// expiryGrain is the least time between two looks at all of a group's sessions.
	expiryGrain = 100 * time.Millisecond
)

// membership is the state machine of a rebalance. It does no I/O and reads no clock.
type membership struct {
	state state
	// since is when the group last became stable or empty, or else zero.
	since                  time.Time
	generation             int32
	protocolType, protocol string

	roster
	// leader is that of the generation, or nil if it has left.
	leader *member
	// rejoined counts the members that wait for the next generation.
	rejoined int
	invited  map[string]time.Time // ids handed out, and until when they may join

	// deadline is that for joining, or for asking for an assignment, or zero.
	deadline time.Time
	// due is when expire should next be called, or zero. It may be too early, so that a
	// heartbeat need not move it.
	due time.Time
	// unsaved has the ids of the members whose rows are out of date, and headID for the
	// group's own row.
	unsaved map[string]struct{}
}

func (g *membership) touch(id string) { put(&g.unsaved, id, struct{}{}) }

// renew begins a member's session anew.
func (g *membership) renew(m *member, now time.Time) {
	m.expiresAt = now.Add(m.sessionTimeout)
	g.due = earliest(g.due, m.expiresAt)
}

// hear returns the member if it is of this generation, and renews its session.
func (g *membership) hear(who Identity, generation int32, now time.Time) (*member, error) {
	m, err := g.identify(who)
	switch {
	case err != nil:
		return nil, err
	case generation != g.generation:
		return nil, kerr.IllegalGeneration
	}
	g.renew(m, now)
	return m, nil
}

// rebalance asks every member to join again, and begins a generation once all have.
func (g *membership) rebalance(now time.Time) {
	if len(g.members) == 0 {
		g.becomeEmpty(now)
		return
	}
	if g.state == syncing {
		g.dropAssignments()
	}
	if g.state != joining {
		g.enter(joining, now)
		g.refuseSyncs(kerr.RebalanceInProgress, now)
	}
	if g.rejoined == len(g.members) {
		g.beginGeneration(now)
	}
}

func (g *membership) becomeEmpty(now time.Time) {
	g.generation++
	g.state = empty
	g.since = now
	g.protocol = ""
	g.deadline = time.Time{}
	g.touch(headID)
}

// enter begins a state that the members have a rebalance timeout to get through.
func (g *membership) enter(s state, now time.Time) {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	g.state = s
	g.deadline = now.Add(longest)
	g.due = earliest(g.due, g.deadline)
}

// beginGeneration answers those who have joined, of whom there is at least one.
func (g *membership) beginGeneration(now time.Time) {
	members := g.bySeniority()
	if g.leader == nil || g.leader.join == nil {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.join != nil })]
	}
	g.generation++
	g.enter(syncing, now)
	preferred, _ := g.firstCommon(g.leader.protocols)
	g.protocol = g.elect(preferred, g.leader)
	for _, m := range members {
		g.renew(m, now)
		m.owesSync = true
		m.join.succeed(g.joined(m))
	}
	g.rejoined = 0
}

func (g *membership) joined(m *member) Joined {
	j := Joined{MemberID: m.id, LeaderID: g.leader.id, ProtocolType: g.protocolType, Protocol: g.protocol, Generation: g.generation}
	if m == g.leader {
		for _, other := range g.bySeniority() {
			metadata := other.metadata(g.protocol)
			j.Members = append(j.Members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instance, ProtocolMetadata: metadata})
		}
	}
	return j
}

// awaitAssignment takes a member's SyncGroup. If that makes the group stable, the caller
// must save the group, and then call announce or abandon.
func (g *membership) awaitAssignment(req *kmsg.SyncGroupRequest, now time.Time) (w waiter[Synced], assigned bool, err error) {
	m, err := g.hear(Identity{req.MemberID, req.InstanceID}, req.Generation, now)
	switch {
	case err != nil:
		return nil, false, err
	case req.ProtocolType != nil && *req.ProtocolType != g.protocolType, req.Protocol != nil && *req.Protocol != g.protocol:
		return nil, false, kerr.InconsistentGroupProtocol
	case g.state == joining:
		return nil, false, kerr.RebalanceInProgress
	}
	m.owesSync = false
	w = m.sync.open()
	if g.state == stable {
		m.sync.succeed(g.synced(m))
		return w, false, nil
	}
	if m == g.leader {
		g.assign(req.GroupAssignment, now)
	}
	return w, m == g.leader, nil
}

func (g *membership) assign(assignments []kmsg.SyncGroupRequestGroupAssignment, now time.Time) {
	g.dropAssignments()
	for _, a := range assignments {
		if m := g.members[a.MemberID]; m != nil {
			m.assignment = bytes.Clone(a.MemberAssignment)
		}
	}
	g.state = stable
	g.since = now
	g.touch(headID)
	for id := range g.members {
		g.touch(id)
	}
}

func (g *membership) dropAssignments() {
	for _, m := range g.members {
		m.assignment = nil
	}
}

func (g *membership) synced(m *member) Synced {
	return Synced{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.assignment}
}

// announce answers those who wait for their assignments.
func (g *membership) announce(now time.Time) {
	for _, m := range g.members {
		if m.sync != nil {
			g.renew(m, now)
			m.sync.succeed(g.synced(m))
		}
	}
}

// abandon gives up a generation whose assignments nobody has been told.
func (g *membership) abandon(cause error, now time.Time) {
	g.dropAssignments()
	g.refuseSyncs(cause, now)
	g.rebalance(now)
}

func (g *membership) refuseSyncs(cause error, now time.Time) {
	for _, m := range g.members {
		if m.sync != nil {
			g.renew(m, now)
			m.sync.fail(cause)
		}
	}
}

// interrupt fails whatever a member waits for.
func (g *membership) interrupt(m *member, cause error) {
	if m.join != nil {
		g.rejoined--
	}
	m.join.fail(cause)
	m.sync.fail(cause)
}

// evict removes a member. The caller must then rebalance.
func (g *membership) evict(m *member) {
	g.interrupt(m, kerr.UnknownMemberID)
	g.remove(m)
	g.touch(m.id)
	if g.leader == m {
		g.leader = nil
	}
}

// leave removes members, and returns an error or nil for each.
func (g *membership) leave(leaving []Identity, now time.Time) []error {
	outcomes := make([]error, len(leaving))
	before := len(g.members)
	for i, who := range leaving {
		outcomes[i] = g.dismiss(who)
	}
	if len(g.members) < before {
		g.rebalance(now)
	}
	return outcomes
}

func (g *membership) dismiss(who Identity) error {
	if _, invited := g.invited[who.MemberID]; invited {
		delete(g.invited, who.MemberID)
		return nil
	}
	// An administrator removes a static member by its instance id alone.
	if who.MemberID == "" && who.InstanceID != nil && g.statics[*who.InstanceID] != nil {
		who.MemberID = g.statics[*who.InstanceID].id
	}
	m, err := g.identify(who)
	if err == nil {
		g.evict(m)
	}
	return err
}

// expire acts on the times that had run out by asOf, and works out when the next one will.
func (g *membership) expire(asOf, now time.Time) {
	g.due = time.Time{}
	g.expireInvitations(asOf)
	overdue := isDue(g.deadline, asOf)
	if overdue {
		g.deadline = time.Time{}
	}
	before := len(g.members)
	for _, m := range g.members {
		switch {
		case m.isWaiting():
		case isDue(m.expiresAt, asOf), overdue && g.isLate(m):
			g.evict(m)
		default:
			g.due = earliest(g.due, m.expiresAt)
		}
	}
	switch {
	case overdue && g.state == joining && g.rejoined > 0:
		g.beginGeneration(now)
	case overdue && g.state == joining && len(g.members) > 0:
		// Only static members are left, and none of them is there to lead.
		g.enter(joining, now)
	case len(g.members) < before:
		g.rebalance(now)
	}
	g.due = earliest(g.due, g.deadline)
	if !g.due.IsZero() {
		g.due = latest(g.due, now.Add(expiryGrain))
	}
}

func (g *membership) expireInvitations(now time.Time) {
	for id, until := range g.invited {
		if isDue(until, now) {
			delete(g.invited, id)
		} else {
			g.due = earliest(g.due, until)
		}
	}
}

// isLate reports whether the deadline costs its place to a member that is not waiting.
// A static member keeps it through a rebalance, for as long as its session lasts.
func (g *membership) isLate(m *member) bool {
	if g.state == joining {
		return m.instance == nil
	}
	return m.owesSync
}

// subscriptions returns a test for whether a member may be reading a topic.
func (g *membership) subscriptions() func(topic string) bool {
	topics, known := g.topics()
	known = known && (g.state == empty || g.protocolType == consumerType)
	return func(topic string) bool { return !known || topics[topic] }
}
