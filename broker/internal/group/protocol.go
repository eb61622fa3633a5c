package group

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/vfs"
)

// Join waits until every member has joined the next generation. With an error it returns
// only a member id, which for [kerr.MemberIDRequired] is the one to ask again with.
func (c *Coordinator) Join(ctx context.Context, req *kmsg.JoinGroupRequest, client Client) (Joined, error) {
	refused := Joined{MemberID: req.MemberID, Generation: -1}
	if err := CheckName(req.Group); err != nil {
		return refused, err
	}
	a, err := newApplication(req, client)
	if err != nil {
		return refused, err
	}
	var joined Joined
	w, err := c.apply(req.Group, a)
	if err == nil {
		joined, err = w.wait(ctx, c.serving)
	}
	if errors.Is(err, kerr.MemberIDRequired) || errors.Is(err, kerr.FencedInstanceID) {
		refused.MemberID = cmp.Or(a.MemberID, a.newID)
	}
	if err != nil {
		return refused, err
	}
	return joined, nil
}

func (c *Coordinator) apply(name string, a application) (w waiter[Joined], err error) {
	err = c.with(name, func(g *group) error {
		if !g.exists && a.MemberID != "" {
			return kerr.UnknownMemberID
		}
		w, err = g.join(a, time.Now())
		g.exists = g.exists || !g.vacant()
		if err != nil || a.InstanceID == nil || a.newID == "" {
			return err
		}
		// The table must not keep the instance's former id once the client has the new one, not
		// even after a power loss. The next coordinator would fence the client, which is the end of it.
		if err := c.save(g); err != nil {
			return err
		}
		return c.SyncLog()
	})
	return w, err
}

// Sync waits until the leader's assignments are stored, and returns this member's.
func (c *Coordinator) Sync(ctx context.Context, req *kmsg.SyncGroupRequest) (Synced, error) {
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		return Synced{}, kerr.InconsistentGroupProtocol
	}
	var w waiter[Synced]
	err := c.with(req.Group, func(g *group) (err error) {
		var assigned bool
		w, assigned, err = g.awaitAssignment(req, time.Now())
		if assigned {
			c.completeGeneration(g)
		}
		return err
	})
	if err != nil {
		return Synced{}, err
	}
	return w.wait(ctx, c.serving)
}

// completeGeneration lets consumers read on a full disk. Nothing lasting can come of a
// generation that is not stored, since a commit stores it first.
func (c *Coordinator) completeGeneration(g *group) {
	err := c.save(g)
	c.noteOutcome(g, err)
	if err == nil || vfs.IsFull(err) {
		g.announce(time.Now())
	} else {
		g.abandon(err, time.Now())
	}
}

// Heartbeat renews a member's session, and tells it when to join again.
func (c *Coordinator) Heartbeat(name string, who Identity, generation int32) error {
	return c.with(name, func(g *group) error {
		_, err := g.hear(who, generation, time.Now())
		if err == nil && g.state == joining {
			return kerr.RebalanceInProgress
		}
		return err
	})
}

// Leave removes members in one rebalance. Unless it fails as a whole, it returns an
// error or nil for each.
func (c *Coordinator) Leave(name string, leaving []Identity) (outcomes []error, err error) {
	err = c.with(name, func(g *group) error {
		outcomes = g.leave(leaving, time.Now())
		// The members are gone even if that cannot be stored yet.
		c.noteOutcome(g, c.save(g))
		return nil
	})
	return outcomes, err
}

func (w *waiter[T]) wait(request, serving context.Context) (value T, err error) {
	select {
	case a := <-*w:
		return a.value, a.err
	case <-request.Done():
	case <-serving.Done():
	}
	return value, kerr.NotCoordinator
}
