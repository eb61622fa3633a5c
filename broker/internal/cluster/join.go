package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/quorum"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
)

const (
	// joinTimeout is how long a node tries to join, and rejoinTimeout how long one that may still
	// be a member does. Nothing interrupts that, and a node must stop within ten seconds.
	joinTimeout   = 8 * time.Second
	rejoinTimeout = 2 * time.Second
	// maxHangUps is how often the other end may hang up, as the port for clients always does and a
	// node does while it stops.
	maxHangUps = 5
)

// join changes nothing for a node that is a member already.
func (m *Member) join(next *membership, timeout time.Duration) error {
	admission, err := m.askToJoin(next.Self, timeout)
	if err != nil {
		return fmt.Errorf("join through %s: %w", m.config.Join, err)
	}
	if admission.Admitted == next.Self.Admitted {
		return nil
	}
	// The node has no vote now, so it may forget the ones that it cast.
	if err := vfs.At(m.file.dir.Join(layout.RaftDir)).RemoveAll(); err != nil {
		return err
	}
	if err := m.file.dir.Sync(); err != nil {
		return err
	}
	next.Self.Cluster, next.Self.Voters, next.Self.Admitted = admission.Cluster, admission.Voters, admission.Admitted
	next.FirstVoters, next.Registered, next.Refusal = nil, false, ""
	next.Nodes = map[int32]link.Identity{}
	for _, n := range admission.Nodes {
		next.Nodes[n.Node] = n
	}
	return nil
}

func (m *Member) askToJoin(self link.Identity, timeout time.Duration) (link.Admission, error) {
	ctx, cancel := context.WithTimeout(m.ctx, timeout)
	defer cancel()
	dialer := link.New(link.Config{TLS: m.config.TLS, Roster: link.NewRoster(self, nil, nil), Logger: m.logger})
	for hangUps := 0; ; {
		admission, wasAsked, err := dialer.Join(ctx, m.config.Join)
		m.mayBeKnown = m.mayBeKnown || wasAsked && !isRefusal(err)
		if errors.Is(err, link.ErrHandshake) {
			hangUps++
		}
		switch {
		case err == nil || isRefusal(err) || hangUps == maxHangUps:
			return admission, err
		case pause.For(ctx, quorum.HeartbeatInterval) == nil:
		case wasAsked:
			return admission, fmt.Errorf("the cluster has not admitted the node in %v, which takes a majority of the voters: %w", timeout, err)
		default:
			return admission, err
		}
	}
}

func isRefusal(err error) bool {
	_, byController := errors.AsType[*link.Failure](err)
	return link.IsRejection(err) || byController && !errors.Is(err, errTimedOut)
}

// checkWelcome fails if so many voters turn the node away that no majority is left. A few that do
// may be the strangers themselves.
func (m *Member) checkWelcome() error {
	voters := m.Quorum().Voters()
	if len(voters) == 0 { // It has joined, and has yet to hear from Raft.
		voters = m.link.Roster.Others()
	}
	var reasons []error
	for _, id := range voters {
		if reason := m.link.Rejection(id); reason != nil {
			reasons = append(reasons, reason)
		}
	}
	if 2*len(reasons) <= len(voters) {
		return nil
	}
	return fmt.Errorf("most of the voters do not work with this node: %w", errors.Join(reasons...))
}
