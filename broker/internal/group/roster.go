package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

// A roster is a group's members, indexed so that no request of one member has to
// look at the others. The zero value is empty.
type roster struct {
	members map[string]*member
	statics map[string]*member // by instance id
	// speakers counts the members that offer each protocol.
	speakers map[string]int
	arrivals int
}

func (r *roster) add(m *member) {
	r.arrivals++
	m.seniority = r.arrivals
	put(&r.members, m.id, m)
	if m.instance != nil {
		put(&r.statics, *m.instance, m)
	}
	r.count(m.protocols, 1)
}

func (r *roster) remove(m *member) {
	delete(r.members, m.id)
	if m.instance != nil {
		delete(r.statics, *m.instance)
	}
	r.count(m.protocols, -1)
}

func (r *roster) rename(m *member, id string) {
	delete(r.members, m.id)
	m.id = id
	r.members[id] = m
}

func (r *roster) setProtocols(m *member, protocols []protocol) {
	r.count(m.protocols, -1)
	m.protocols = protocols
	r.count(m.protocols, 1)
}

func (r *roster) count(protocols []protocol, change int) {
	for _, p := range protocols {
		put(&r.speakers, p.Name, r.speakers[p.Name]+change)
		if r.speakers[p.Name] == 0 {
			delete(r.speakers, p.Name)
		}
	}
}

// identify returns the member that a request names. An instance id that has passed to
// another member fences the one who still uses it.
func (r *roster) identify(who Identity) (*member, error) {
	m := r.members[who.MemberID]
	if who.InstanceID != nil {
		m = r.statics[*who.InstanceID]
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.id != who.MemberID:
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

func (r *roster) bySeniority() []*member {
	return slices.SortedFunc(maps.Values(r.members), func(a, b *member) int { return cmp.Compare(a.seniority, b.seniority) })
}

// firstCommon returns the first of the protocols that every member offers. Nobody gets
// into the roster without one, so each member's own protocols have one.
func (r *roster) firstCommon(protocols []protocol) (string, bool) {
	for _, p := range protocols {
		if r.speakers[p.Name] == len(r.members) {
			return p.Name, true
		}
	}
	return "", false
}

// elect returns the common protocol that most members prefer. A tie goes to the
// standing one, or else to the leader's choice.
func (r *roster) elect(standing string, leader *member) string {
	votes := map[string]int{}
	for _, m := range r.members {
		name, _ := r.firstCommon(m.protocols)
		votes[name]++
	}
	winner := standing
	for _, p := range leader.protocols {
		if votes[p.Name] > votes[winner] {
			winner = p.Name
		}
	}
	return winner
}

// topics returns those that the members subscribe to, if their metadata is a
// consumer's. Every version of that begins with its number and the topics.
func (r *roster) topics() (topics map[string]bool, ok bool) {
	topics = map[string]bool{}
	for _, m := range r.members {
		name, _ := r.firstCommon(m.protocols)
		metadata := m.metadata(name)
		in := kbin.Reader{Src: metadata}
		version := in.Int16()
		for range in.ArrayLen() {
			topics[in.String()] = true
		}
		if version < 0 || !in.Ok() {
			return nil, false
		}
	}
	return topics, true
}

// put sets a key in a map that may be nil. Most groups never need most of their maps.
func put[K comparable, V any](m *map[K]V, key K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = v
}
