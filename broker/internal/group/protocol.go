package group

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	minSessionTimeout = time.Second
	maxSessionTimeout = 30 * time.Minute
	maxProtocols      = 64
)

// A Client is where a member's requests come from.
type Client struct{ ID, Host string }

// Join waits until every member has joined the next generation. With
// [kerr.MemberIDRequired] it returns the id that a newcomer must ask again with.
func (c *Coordinator) Join(ctx context.Context, req *kmsg.JoinGroupRequest, client Client) (Joined, error) {
	id := req.MemberID
	var w waiter[Joined]
	err := c.with(req.Group, func(g *group) (err error) {
		if err := g.checkJoin(req); err != nil {
			return err
		}
		now := time.Now()
		if id == "" {
			id = fmt.Sprintf("%.100s-%s", client.ID, rand.Text())
			g.invited[id] = now.Add(millis(req.SessionTimeoutMillis))
			if req.Version >= 4 {
				// The client must join again with this id. Otherwise each retry of a lost request
				// would add a member.
				return kerr.MemberIDRequired
			}
		}
		w, err = g.join(id, req, client, now)
		return err
	})
	if err != nil {
		return Joined{MemberID: id, Generation: -1}, err
	}
	joined, err := w.wait(ctx)
	if err != nil {
		return Joined{MemberID: id, Generation: -1}, err
	}
	return joined, nil
}

func (g *membership) checkJoin(req *kmsg.JoinGroupRequest) error {
	if t := millis(req.SessionTimeoutMillis); t < minSessionTimeout || t > maxSessionTimeout {
		return kerr.InvalidSessionTimeout
	}
	if req.ProtocolType == "" || len(req.Protocols) > maxProtocols || len(g.members) > 0 && req.ProtocolType != g.protocolType {
		return kerr.InconsistentGroupProtocol
	}
	if _, ok := g.commonProtocol(req.Protocols, req.MemberID); !ok {
		return kerr.InconsistentGroupProtocol
	}
	return nil
}

func (g *membership) join(id string, req *kmsg.JoinGroupRequest, client Client, now time.Time) (waiter[Joined], error) {
	m := g.member(id)
	if m == nil {
		if _, ok := g.invited[id]; !ok {
			return nil, kerr.UnknownMemberID
		}
		delete(g.invited, id)
		m = &member{id: id}
		g.members = append(g.members, m)
	}
	unchanged := slices.EqualFunc(m.protocols, req.Protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	g.protocolType = req.ProtocolType
	m.protocols = req.Protocols
	m.client = client
	m.heardAt = now
	m.sessionTimeout = millis(req.SessionTimeoutMillis)
	m.rebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	if m.rebalanceTimeout <= 0 {
		// Version 0 of the request has no rebalance timeout.
		m.rebalanceTimeout = m.sessionTimeout
	}
	w := m.join.open()
	// A member that only missed its answer gets it again. The leader of a stable
	// group joins because the topics have changed.
	if unchanged && (g.state == syncing || g.state == stable && m != g.members[0]) {
		m.join.succeed(g.joined(m))
	} else {
		g.rebalance(now)
	}
	return w, nil
}

// Sync waits for the leader's assignments, and returns this member's.
func (c *Coordinator) Sync(ctx context.Context, req *kmsg.SyncGroupRequest) ([]byte, error) {
	var w waiter[[]byte]
	err := c.with(req.Group, func(g *group) error {
		now := time.Now()
		m, err := g.hear(req.MemberID, req.Generation, now)
		if err != nil {
			return err
		}
		w = m.sync.open()
		switch {
		case g.state == joining:
			m.sync.fail(kerr.RebalanceInProgress)
		case g.state == stable:
			m.sync.succeed(m.assignment)
		case m == g.members[0]:
			g.assign(req.GroupAssignment, now)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w.wait(ctx)
}

// Heartbeat renews a member's session, and tells it when to join again.
func (c *Coordinator) Heartbeat(name, memberID string, generation int32) error {
	return c.with(name, func(g *group) error {
		_, err := g.hear(memberID, generation, time.Now())
		if err == nil && g.state == joining {
			return kerr.RebalanceInProgress
		}
		return err
	})
}

// Leave removes a member.
func (c *Coordinator) Leave(name, memberID string) error {
	return c.with(name, func(g *group) error {
		_, invited := g.invited[memberID]
		delete(g.invited, memberID)
		if !g.evict(time.Now(), func(m *member) bool { return m.id == memberID }) && !invited {
			return kerr.UnknownMemberID
		}
		return nil
	})
}

func (w *waiter[T]) wait(ctx context.Context) (value T, err error) {
	select {
	case a := <-*w:
		return a.value, a.err
	case <-ctx.Done():
		return value, kerr.NotCoordinator
	}
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
