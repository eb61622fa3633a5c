package group

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	minSessionTimeout = time.Second
	maxSessionTimeout = 30 * time.Minute
	maxProtocols      = 64
)

// An application is a JoinGroup that is valid in itself.
type application struct {
	Identity
	version                          int16
	client                           Client
	protocolType                     string
	protocols                        []protocol
	sessionTimeout, rebalanceTimeout time.Duration
	// newID is for an applicant that has no member id, and is otherwise empty.
	newID string
}

// newApplication refuses names that are not UTF-8, which the table could not give back.
func newApplication(req *kmsg.JoinGroupRequest, client Client) (application, error) {
	a := application{
		Identity: Identity{req.MemberID, req.InstanceID}, version: req.Version, protocolType: req.ProtocolType,
		client:         Client{ID: strings.ToValidUTF8(client.ID, "?"), Host: client.Host},
		sessionTimeout: millis(req.SessionTimeoutMillis), rebalanceTimeout: millis(req.RebalanceTimeoutMillis),
	}
	isGarbled := func(p kmsg.JoinGroupRequestProtocol) bool { return !utf8.ValidString(p.Name) }
	switch {
	case a.sessionTimeout < minSessionTimeout || a.sessionTimeout > maxSessionTimeout:
		return a, kerr.InvalidSessionTimeout
	case len(req.Protocols) > maxProtocols || !utf8.ValidString(req.ProtocolType) || slices.ContainsFunc(req.Protocols, isGarbled):
		return a, kerr.InconsistentGroupProtocol
	case a.InstanceID != nil && (len(*a.InstanceID) > maxNameBytes || !utf8.ValidString(*a.InstanceID)):
		return a, kerr.InvalidRequest
	}
	a.protocols = protocolsOf(req)
	if a.rebalanceTimeout <= 0 {
		// Version 0 of the request has no rebalance timeout.
		a.rebalanceTimeout = a.sessionTimeout
	}
	switch {
	case a.MemberID != "":
	case a.InstanceID != nil:
		// By this prefix, clients without KIP-814 tell that the leader was their instance.
		a.newID = *a.InstanceID + "-" + rand.Text()
	default:
		a.newID = fmt.Sprintf("%.100s-%s", a.client.ID, rand.Text())
	}
	return a, nil
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func (g *membership) accepts(protocolType string, protocols []protocol) bool {
	_, common := g.firstCommon(protocols)
	return common && protocolType != "" && (len(g.members) == 0 || protocolType == g.protocolType)
}

// join takes an application. With [kerr.MemberIDRequired] the applicant is invited to
// apply again under its new id.
func (g *membership) join(a application, now time.Time) (waiter[Joined], error) {
	_, invited := g.invited[a.MemberID]
	switch {
	case !g.accepts(a.protocolType, a.protocols):
		return nil, kerr.InconsistentGroupProtocol
	case invited && a.InstanceID == nil:
		delete(g.invited, a.MemberID)
		return g.admit(a.MemberID, a, now), nil
	case a.MemberID != "":
		return g.rejoin(a, now)
	case a.InstanceID != nil && g.statics[*a.InstanceID] != nil:
		return g.succeed(g.statics[*a.InstanceID], a, now), nil
	case a.InstanceID != nil || a.version < 4:
		return g.admit(a.newID, a, now), nil
	}
	// Without this step, each retry of a lost request would add a member.
	put(&g.invited, a.newID, now.Add(a.sessionTimeout))
	g.due = earliest(g.due, g.invited[a.newID])
	return nil, kerr.MemberIDRequired
}

func (g *membership) admit(id string, a application, now time.Time) waiter[Joined] {
	m := &member{id: id, instance: a.InstanceID}
	g.add(m)
	g.protocolType = a.protocolType
	g.update(m, a, now)
	return g.awaitGeneration(m, now)
}

func (g *membership) rejoin(a application, now time.Time) (waiter[Joined], error) {
	m, err := g.identify(a.Identity)
	if err != nil {
		return nil, err
	}
	// A member that only missed its answer gets it again. The leader of a stable
	// group joins because the topics have changed.
	if m.offers(a.protocols) && (g.state == syncing || g.state == stable && m != g.leader) {
		g.renew(m, now)
		return answeredWith(g.joined(m)), nil
	}
	g.update(m, a, now)
	return g.awaitGeneration(m, now), nil
}

// succeed gives a static member's place to the process that has its instance id now,
// and fences the last one. A stable group goes on undisturbed if its protocol still wins.
func (g *membership) succeed(m *member, a application, now time.Time) waiter[Joined] {
	formerID := m.id
	votesAlike := slices.EqualFunc(m.protocols, a.protocols, func(a, b protocol) bool { return a.Name == b.Name })
	g.interrupt(m, kerr.FencedInstanceID)
	g.rename(m, a.newID)
	g.update(m, a, now)
	g.touch(formerID)
	g.touch(m.id)
	if g.state != stable || !votesAlike && g.elect(g.protocol, g.leader) != g.protocol {
		return g.awaitGeneration(m, now)
	}
	j := g.joined(m)
	switch {
	case m != g.leader:
	case a.version >= 9:
		j.SkipAssignment = true
	default:
		// An older client that knew that it led would make assignments which nobody gets.
		j.LeaderID = formerID
		j.Members = nil
	}
	return answeredWith(j)
}

func (g *membership) update(m *member, a application, now time.Time) {
	g.setProtocols(m, a.protocols)
	m.client = a.client
	m.sessionTimeout = a.sessionTimeout
	m.rebalanceTimeout = a.rebalanceTimeout
	g.renew(m, now)
}

func (g *membership) awaitGeneration(m *member, now time.Time) waiter[Joined] {
	if m.join == nil {
		g.rejoined++
	}
	w := m.join.open()
	g.rebalance(now)
	return w
}

func answeredWith(j Joined) waiter[Joined] {
	w := make(waiter[Joined], 1)
	w <- answer[Joined]{value: j}
	return w
}
