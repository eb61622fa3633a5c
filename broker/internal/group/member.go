package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Client is where a member's requests come from.
type Client struct{ ID, Host string }

// An Identity is how a request names a member.
type Identity struct {
	MemberID string
	// InstanceID is that of a static member (KIP-345), or nil.
	InstanceID *string
}

// A member's slices are replaced and never changed, so answers and rows share them.
type member struct {
	id       string
	instance *string
	// seniority is less for a member that joined earlier.
	seniority                        int
	client                           Client
	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []protocol // by preference, each name once
	assignment                       []byte
	expiresAt                        time.Time
	// owesSync says that the member has yet to ask for its assignment in this generation.
	owesSync bool

	// A member that waits for one of these cannot send heartbeats.
	join waiter[Joined]
	sync waiter[Synced]
}

type protocol struct {
	Name     string `json:"name"`
	Metadata []byte `json:"metadata,omitempty"`
}

// protocolsOf copies what a request offers. Of a name that is repeated the first counts.
func protocolsOf(req *kmsg.JoinGroupRequest) (protocols []protocol) {
	for _, offered := range req.Protocols {
		if !slices.ContainsFunc(protocols, func(p protocol) bool { return p.Name == offered.Name }) {
			protocols = append(protocols, protocol{offered.Name, bytes.Clone(offered.Metadata)})
		}
	}
	return protocols
}

func (m *member) offers(protocols []protocol) bool {
	return slices.EqualFunc(m.protocols, protocols, func(a, b protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (m *member) metadata(name string) []byte {
	for _, p := range m.protocols {
		if p.Name == name {
			return p.Metadata
		}
	}
	return nil
}

func (m *member) isWaiting() bool { return m.join != nil || m.sync != nil }

// Joined is the generation that a member has joined.
type Joined struct {
	MemberID, LeaderID     string
	ProtocolType, Protocol string
	Generation             int32
	// Members is for the leader alone.
	Members []kmsg.JoinGroupResponseMember
	// SkipAssignment tells a static leader that the assignments stand (KIP-814).
	SkipAssignment bool
}

// Synced is a member's share of a generation.
type Synced struct {
	ProtocolType, Protocol string
	Assignment             []byte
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
