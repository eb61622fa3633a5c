//go:build kafka

package oracle

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A groupMember builds the requests of one member, and remembers what it was told.
type groupMember struct {
	group, id    string
	instance     *string
	generation   int32
	protocolType string
	protocols    []string
	topics       []string
}

func newGroupMember(group string, topics ...string) *groupMember {
	return &groupMember{group: group, protocolType: "consumer", protocols: []string{"range"}, topics: topics}
}

func newStaticMember(group, instance string, topics ...string) *groupMember {
	m := newGroupMember(group, topics...)
	m.instance = &instance
	return m
}

func (m *groupMember) join(v int16) *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: m.protocolType,
		SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: m.topics}
	for _, name := range m.protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

func (m *groupMember) heed(resp *kmsg.JoinGroupResponse) {
	m.id = resp.MemberID
	m.generation = resp.Generation
}

// introduce gets the member an id, at the versions that need one before joining.
func (m *groupMember) introduce(s *session, v int16) {
	if v >= 4 && m.instance == nil {
		m.heed(ask(s, "no member id", m.join(v)))
	}
}

// sync gives the members a share each, which is its place in the list.
func (m *groupMember) sync(v int16, members ...*groupMember) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
	for i, other := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: []byte{'0' + byte(i)}})
	}
	if v >= 5 {
		req.ProtocolType, req.Protocol = &m.protocolType, &m.protocols[0]
	}
	return req
}

func (m *groupMember) heartbeat(v int16) *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Version: v, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func (m *groupMember) leave(v int16, others ...*groupMember) *kmsg.LeaveGroupRequest {
	req := &kmsg.LeaveGroupRequest{Version: v, Group: m.group, MemberID: m.id}
	for _, leaving := range append(others, m) {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: leaving.id, InstanceID: leaving.instance})
	}
	return req
}

// but returns a copy with a change.
func (m groupMember) but(change func(*groupMember)) *groupMember {
	change(&m)
	return &m
}

// impostors are the ways in which a request can name a member wrongly.
func (m *groupMember) impostors(try func(label string, m *groupMember)) {
	try("an unknown group", m.but(func(m *groupMember) { m.group += "-unknown" }))
	try("an empty group id", m.but(func(m *groupMember) { m.group = "" }))
	try("an unknown member", m.but(func(m *groupMember) { m.id = "stranger" }))
	try("an empty member id", m.but(func(m *groupMember) { m.id = "" }))
	try("an unknown instance", m.but(func(m *groupMember) { m.instance = new("stranger") }))
	try("a later generation", m.but(func(m *groupMember) { m.generation++ }))
	try("generation -1", m.but(func(m *groupMember) { m.generation = -1 }))
}

// enter makes the member the only one of a group, which then waits for its assignment.
func (m *groupMember) enter(s *session) *groupMember {
	resp := await(s, m.join(5), func(r *kmsg.JoinGroupResponse) bool { return r.MemberID != "" })
	m.heed(resp)
	if resp.ErrorCode == kerr.MemberIDRequired.Code {
		resp = do(s, m.join(5))
		m.heed(resp)
	}
	require.Zero(s, resp.ErrorCode)
	return m
}

// settle is enter, and then the assignment.
func (m *groupMember) settle(s *session) *groupMember {
	m.enter(s)
	require.Zero(s, do(s, m.sync(3, m)).ErrorCode)
	return m
}

// knock has a newcomer join a group, and returns once the rebalance has begun.
func (m *groupMember) knock(s *session, v int16) (finish func()) {
	size := len(do(s, describeGroupsRequest(5, m.group)).Groups[0].Members)
	m.introduce(s, v)
	answer := begin(s.another(), "a newcomer", m.join(v))
	await(s, describeGroupsRequest(1, m.group), func(r *kmsg.DescribeGroupsResponse) bool {
		return len(r.Groups[0].Members) > size
	})
	return func() { m.heed(answer()) }
}

// welcome has a newcomer join the member's group, which then waits for its assignments.
func (m *groupMember) welcome(s *session, newcomer *groupMember) {
	finish := newcomer.knock(s, 5)
	m.heed(do(s, m.join(5)))
	finish()
}

func describeGroupsRequest(v int16, groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Version: v, Groups: groups}
}

func TestJoinGroup(t *testing.T) {
	compareVersions(t, kmsg.JoinGroup, func(s *session, v int16) {
		a := newGroupMember(s.name("g"), "t")
		try := func(label string, change func(*groupMember)) { ask(s, label, a.but(change).join(v)) }
		try("an unknown group", func(m *groupMember) { m.id = "stranger" })
		try("an empty group id", func(m *groupMember) { m.group = "" })
		a.introduce(s, v)
		a.heed(ask(s, "the first member", a.join(v)))
		ask(s, "again before the assignment", a.join(v))
		do(s, a.sync(3, a))

		try("an unknown member", func(m *groupMember) { m.id = "stranger" })
		try("no protocols", func(m *groupMember) { m.protocols = nil })
		try("no protocol type", func(m *groupMember) { m.protocolType = "" })
		try("another protocol type", func(m *groupMember) { m.id, m.protocolType = "", "connect" })
		try("no common protocol", func(m *groupMember) { m.id, m.protocols = "", []string{"sticky"} })
		try("the only member changes its protocol", func(m *groupMember) { m.protocols = []string{"sticky"} })
		for _, timeout := range []int32{-1, 0, 999, 30*60_000 + 1} {
			req := a.join(v)
			req.SessionTimeoutMillis = timeout
			ask(s, "a session timeout out of range", req)
		}

		b := newGroupMember(a.group, "u")
		b.protocols = []string{"sticky", "range"}
		finish := b.knock(s, v)
		a.heed(ask(s, "the leader completes a rebalance", a.join(v)))
		finish()
		do(s, a.sync(3, a, b))
		ask(s, "a follower of a stable group", b.join(v))

		do(s, a.leave(3, b))
		c := newGroupMember(a.group)
		c.protocolType = "connect"
		c.introduce(s, v)
		ask(s, "a group that has been empty", c.join(v))
	})
}

func TestJoinGroupAtTheLimits(t *testing.T) {
	compare(t, func(s *session) {
		req := newGroupMember(s.name("g")).join(3)
		req.SessionTimeoutMillis = 5999
		ask(s, "a session under 6 s", req)
		many := newGroupMember(s.name("many"))
		for i := range 64 {
			many.protocols = append(many.protocols, strconv.Itoa(i))
		}
		ask(s, "over 64 protocols", many.join(3))
		ask(s, "an instance id over 1024 bytes", newStaticMember(s.name("long"), strings.Repeat("i", 1025)).join(5))
	})
}

func TestMostMembersChooseTheProtocol(t *testing.T) {
	compare(t, func(s *session) {
		a := newGroupMember(s.name("g"))
		a.protocols = []string{"range", "sticky"}
		b := a.but(func(m *groupMember) { m.protocols = []string{"sticky", "range"} })
		c := b.but(func(*groupMember) {})
		a.settle(s)
		finishB, finishC := b.knock(s, 9), c.knock(s, 9)
		ask(s, "the leader is outvoted", a.join(9))
		finishB()
		finishC()
	})
}

func TestStaticMembers(t *testing.T) {
	compareVersions(t, kmsg.JoinGroup, func(s *session, v int16) {
		if v < 5 {
			return
		}
		a, b := newStaticMember(s.name("g"), "a", "t"), newStaticMember(s.name("g"), "b", "t")
		a.protocols = []string{"range", "sticky"}
		b.protocols = a.protocols
		a.heed(ask(s, "a static member", a.join(v)))
		do(s, a.sync(3, a))
		a.welcome(s, b)
		do(s, a.sync(3, a, b))
		do(s, b.sync(3))

		for _, m := range []*groupMember{b, a} {
			former := *m
			m.id = ""
			m.topics = []string{"t", "u"}
			m.heed(ask(s, "an instance restarts", m.join(v)))
			ask(s, "an instance has restarted", m.sync(5))
			ask(s, "a fenced member", former.join(v))
			ask(s, "a fenced member", former.sync(5))
			ask(s, "a fenced member", former.heartbeat(4))
			ask(s, "a fenced member", former.leave(5))
			ask(s, "an unknown instance", m.but(func(m *groupMember) { m.instance = new("stranger") }).join(v))
			ask(s, "a static member without its instance id", m.but(func(m *groupMember) { m.instance = nil }).heartbeat(4))
		}
		ask(s, "static members", describeGroupsRequest(6, a.group))

		b.id = ""
		b.protocols = []string{"sticky"}
		first := begin(s.another(), "an instance that is fenced while it waits", b.join(v))
		await(s, a.heartbeat(4), func(r *kmsg.HeartbeatResponse) bool { return r.ErrorCode != 0 })
		second := begin(s.another(), "an instance restarts with another protocol", b.join(v))
		first()
		a.heed(ask(s, "the leader completes a rebalance", a.join(v)))
		b.heed(second())
	})
}

func TestARebalanceKeepsAStaticMemberThatMissesIt(t *testing.T) {
	compare(t, func(s *session) {
		hasty := func(m *groupMember) *kmsg.JoinGroupRequest {
			req := m.join(9)
			req.RebalanceTimeoutMillis = 1000
			return req
		}
		a, b := newStaticMember(s.name("g"), "a"), newStaticMember(s.name("g"), "b")
		a.heed(do(s, hasty(a)))
		do(s, a.sync(3, a))
		b.heed(ask(s, "the leader misses a rebalance", hasty(b)))
		ask(s, "the new leader", b.sync(5, a, b))
		ask(s, "the member that missed a rebalance", a.heartbeat(4))
		await(s, b.heartbeat(4), func(r *kmsg.HeartbeatResponse) bool { return r.ErrorCode != 0 })
		ask(s, "a member never asks for its assignment", hasty(b))
	})
}

func TestSyncGroup(t *testing.T) {
	compareVersions(t, kmsg.SyncGroup, func(s *session, v int16) {
		a, b := newStaticMember(s.name("g"), "a").enter(s), newGroupMember(s.name("g"))
		ask(s, "the only member", a.sync(v, a))
		a.impostors(func(label string, m *groupMember) {
			if v >= 3 || label != "an unknown instance" {
				ask(s, label, m.sync(v))
			}
		})
		ask(s, "another protocol", a.but(func(m *groupMember) { m.protocols = []string{"sticky"} }).sync(v))
		ask(s, "another protocol type", a.but(func(m *groupMember) { m.protocolType = "connect" }).sync(v))
		unnamed := a.sync(v)
		unnamed.ProtocolType, unnamed.Protocol = nil, nil
		ask(s, "no protocol", unnamed)

		finish := b.knock(s, 5)
		ask(s, "during a rebalance", a.sync(v))
		a.heed(do(s, a.join(5)))
		finish()
		waiting := begin(s.another(), "a follower with no share", b.sync(v))
		ask(s, "a share for a stranger, and two for one", a.sync(v, a, &groupMember{id: "stranger"}, a))
		waiting()
		ask(s, "new assignments for a stable group", a.sync(v, b, a))
	})
}

func TestHeartbeat(t *testing.T) {
	compareVersions(t, kmsg.Heartbeat, func(s *session, v int16) {
		a := newStaticMember(s.name("g"), "a").enter(s)
		ask(s, "before the assignment", a.heartbeat(v))
		do(s, a.sync(3, a))
		ask(s, "a stable group", a.heartbeat(v))
		a.impostors(func(label string, m *groupMember) { ask(s, label, m.heartbeat(v)) })
		finish := newGroupMember(a.group).knock(s, 5)
		ask(s, "during a rebalance", a.heartbeat(v))
		do(s, a.leave(3))
		finish()
		ask(s, "a member that has left", a.heartbeat(v))
	})
}

func TestLeaveGroup(t *testing.T) {
	compareVersions(t, kmsg.LeaveGroup, func(s *session, v int16) {
		a, b := newGroupMember(s.name("g")).settle(s), newStaticMember(s.name("g"), "b")
		a.welcome(s, b)
		do(s, a.sync(3, a, b))
		ask(s, "an unknown group", newGroupMember(s.name("unknown")).leave(v))
		ask(s, "an empty group id", a.but(func(m *groupMember) { m.group = "" }).leave(v))
		ask(s, "an unknown member", a.but(func(m *groupMember) { m.id = "stranger" }).leave(v))
		ask(s, "an empty member id", a.but(func(m *groupMember) { m.id = "" }).leave(v))
		ask(s, "nobody has left", a.heartbeat(4))
		invited := newGroupMember(a.group)
		invited.introduce(s, 5)
		ask(s, "a member that has only an id", invited.leave(v))
		ask(s, "after the leaving of a client that never joined", a.heartbeat(4))
		if v >= 3 {
			ask(s, "no members", &kmsg.LeaveGroupRequest{Version: v, Group: a.group})
			ask(s, "an unknown instance", a.but(func(m *groupMember) { m.instance = new("stranger") }).leave(v))
			ask(s, "an instance id alone, and a stranger", b.but(func(m *groupMember) { m.id = "" }).leave(v, &groupMember{id: "stranger"}))
		}
		ask(s, "a static member", b.leave(v))
		ask(s, "one has left", describeGroupsRequest(6, a.group))
		ask(s, "the last member, twice", a.leave(v, a))
		ask(s, "all have left", describeGroupsRequest(6, a.group))
	})
}

// groupsInEachState returns the names of one that only has offsets, an empty one, and so on.
func groupsInEachState(s *session) []string {
	topic := s.createTopic("t", 1).name
	do(s, outsider(s.name("offsets")).commit(8, topic, 1, 0))
	do(s, newGroupMember(s.name("empty")).settle(s).leave(3))
	newGroupMember(s.name("invited")).introduce(s, 5)
	newGroupMember(s.name("completing")).enter(s)
	newStaticMember(s.name("stable"), "a", topic).settle(s)
	newGroupMember(s.name("preparing")).settle(s)
	newGroupMember(s.name("preparing")).knock(s, 5)
	return []string{s.name("offsets"), s.name("empty"), s.name("invited"), s.name("completing"), s.name("stable"), s.name("preparing")}
}

func TestDescribeGroups(t *testing.T) {
	compareVersions(t, kmsg.DescribeGroups, func(s *session, v int16) {
		groups := groupsInEachState(s)
		req := describeGroupsRequest(v, append(groups, s.name("unknown"))...)
		ask(s, "each state", req)
		req.IncludeAuthorizedOperations = true
		ask(s, "authorized operations", req)
		ask(s, "no groups", describeGroupsRequest(v))
		ask(s, "a repeated name", describeGroupsRequest(v, groups[0], groups[0]))
	})
}

func TestListGroups(t *testing.T) {
	compareVersions(t, kmsg.ListGroups, func(s *session, v int16) {
		groups := groupsInEachState(s)
		list := func(label string, states, types []string) {
			resp := ask(s, label, &kmsg.ListGroupsRequest{Version: v, StatesFilter: states, TypesFilter: types})
			resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !slices.Contains(groups, g.Group) })
		}
		list("no filter", nil, nil)
		for _, states := range [][]string{{"Stable"}, {" EMPTY ", "preparingrebalance"}, {"Dead"}, {"Reconciling"}, {""}} {
			list("states", states, nil)
		}
		for _, types := range [][]string{{"Classic"}, {"consumer"}, {"CLASSIC", "share"}, {" classic"}, {"other"}, {""}} {
			list("types", nil, types)
		}
		list("states and types", []string{"stable"}, []string{"classic"})
	})
}

func TestDeleteGroups(t *testing.T) {
	compareVersions(t, kmsg.DeleteGroups, func(s *session, v int16) {
		groups := groupsInEachState(s)
		ask(s, "each state", &kmsg.DeleteGroupsRequest{Version: v, Groups: append(groups, s.name("unknown"))})
		ask(s, "after a deletion", describeGroupsRequest(6, groups...))
		ask(s, "after a deletion", &kmsg.OffsetFetchRequest{Version: 7, Group: groups[0]})
		ask(s, "after a deletion", newStaticMember(groups[1], "a").join(9))
		ask(s, "no groups", &kmsg.DeleteGroupsRequest{Version: v})
		twice := newGroupMember(s.name("twice")).settle(s)
		do(s, twice.leave(3))
		ask(s, "a repeated name", &kmsg.DeleteGroupsRequest{Version: v, Groups: []string{twice.group, twice.group}})
	})
}
