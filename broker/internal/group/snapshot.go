package group

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// valueOf returns what the table should hold under a member's id or headID, or nil.
func (g *membership) valueOf(id string) *value {
	if id == headID {
		h := &head{Version: formatVersion, Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol}
		if !g.since.IsZero() {
			h.Since = g.since.UnixMilli()
		}
		if g.state == stable {
			h.Members = len(g.members)
		}
		return &value{head: h}
	}
	m := g.members[id]
	if m == nil {
		return nil
	}
	s := &seat{
		Version: formatVersion, Leads: m == g.leader, Instance: m.instance, ClientID: m.client.ID, ClientHost: m.client.Host,
		SessionTimeout: int32(m.sessionTimeout.Milliseconds()), RebalanceTimeout: int32(m.rebalanceTimeout.Milliseconds()),
		ProtocolType: g.protocolType, Protocols: m.protocols,
	}
	if g.state == stable {
		s.Generation = g.generation
		s.Assignment = m.assignment
	}
	return &value{seat: s}
}

// restore makes an empty membership the one that its rows describe, and gives each member
// a whole session. Rows that are not those of one complete generation call for a rebalance.
func (g *membership) restore(stored map[row]value, now time.Time) {
	var h head
	complete := true
	// The empty headID sorts first.
	for _, r := range slices.SortedFunc(maps.Keys(stored), func(a, b row) int { return cmp.Compare(a.Member, b.Member) }) {
		if r.Member == headID {
			h = *stored[r].head
			g.restoreHead(h)
			continue
		}
		s := stored[r].seat
		seated := g.restoreSeat(r.Member, s, now)
		complete = complete && seated && s.Generation == h.Generation
	}
	complete = complete && g.leader != nil && len(g.members) == h.Members && g.speakers[g.protocol] == h.Members
	switch {
	case complete:
		g.state = stable
	case len(g.members) > 0:
		g.enter(joining, now)
	case h.Members > 0:
		g.becomeEmpty(now)
	}
}

func (g *membership) restoreHead(h head) {
	g.generation = h.Generation
	g.protocolType = h.ProtocolType
	g.protocol = h.Protocol
	if h.Since != 0 {
		g.since = time.UnixMilli(h.Since)
	}
}

// restoreSeat reports whether the member fits in with the others. Rows from before and
// after a crash may not, and the one who is left out joins anew.
func (g *membership) restoreSeat(id string, s *seat, now time.Time) bool {
	if !g.accepts(s.ProtocolType, s.Protocols) || repeatsName(s.Protocols) || s.Instance != nil && g.statics[*s.Instance] != nil {
		g.touch(id)
		return false
	}
	m := &member{
		id: id, instance: s.Instance, client: Client{ID: s.ClientID, Host: s.ClientHost}, protocols: s.Protocols,
		sessionTimeout: millis(s.SessionTimeout), rebalanceTimeout: millis(s.RebalanceTimeout), assignment: s.Assignment,
	}
	g.add(m)
	g.renew(m, now)
	g.protocolType = s.ProtocolType
	g.generation = max(g.generation, s.Generation)
	if s.Leads {
		g.leader = m
	}
	return true
}

func repeatsName(protocols []protocol) bool {
	names := map[string]bool{}
	for _, p := range protocols {
		names[p.Name] = true
	}
	return len(names) < len(protocols)
}
