package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/link"
)

// ClusterOptions make a server one node of a cluster, whose id is Catalog.Self.ID. With the zero
// value a new or one-node directory is served alone, and a cluster's directory as the node that it is.
type ClusterOptions struct {
	// Voters are the first nodes by id, each with the HOST:PORT at which the others reach it. They
	// count only at a directory's first start. One that has topics must be the sole voter.
	Voters map[int32]string
	// Join is that address of any node, through which this one joins with no vote, or joins again
	// after it has been removed.
	Join string
	// Listen is where this node listens for others, and Advertise what they dial. They default to
	// what the directory had last, or at first to its entry in Voters.
	Listen, Advertise string
	// TLS is required beyond loopback, and if clients authenticate. RootCAs is an authority that is for nodes
	// alone. Certificates has one of that authority's, with the DNS name "strake-node-ID".
	TLS *tls.Config

	// Lease is how long a node may be silent before its partitions go to others: 4 seconds by
	// default. One whose port is closed loses them at once.
	Lease time.Duration
	// MaxLag is how far a follower may fall behind and stay in sync: 10 seconds by default.
	MaxLag time.Duration
	// PreferredInterval is how often partitions go back to their preferred leaders: 5 minutes by default.
	PreferredInterval time.Duration
	// ScrubRate is how many bytes a second the node reads in search of damage: 4 MiB by default,
	// and none if it is negative.
	ScrubRate int64
}

// authenticates reports whether clients must show a password or a certificate.
func (o Options) authenticates() bool {
	return o.UsersFile != "" || o.TLS != nil && o.TLS.ClientAuth == tls.RequireAndVerifyClientCert
}

func (o Options) clusterConfig() cluster.Config {
	c := o.Cluster
	config := cluster.Config{
		Voters: c.Voters, Join: c.Join, Listen: c.Listen, Advertise: c.Advertise, TLS: c.TLS, HasUsers: o.authenticates(),
		Lease: c.Lease, MaxLag: c.MaxLag, PreferredInterval: c.PreferredInterval, ScrubRate: c.ScrubRate,
	}
	if o.TLS != nil {
		config.ClientCAs = o.TLS.ClientCAs
	}
	return config
}

// joinIn starts a cluster's node. One that cannot go on closes itself, since it would otherwise
// answer from a state that no longer changes.
func (s *Server) joinIn() {
	member := s.node.Member()
	if member == nil {
		return
	}
	member.Link().Handle(link.Client, s.serveTunnel)
	member.Start()
	context.AfterFunc(member.Failure(), func() { _ = s.Close() }) // The owner's own call gets the error.
}

// ClusterAddr returns the HOST:PORT at which other nodes reach this one, or "" if it is alone.
func (s *Server) ClusterAddr() string {
	if member := s.node.Member(); member != nil {
		return member.Link().Roster.Self().Address
	}
	return ""
}

// AwaitReady returns once clients are served. That is at once for a server that is alone, and
// takes a majority of the voters for a cluster's node.
func (s *Server) AwaitReady(ctx context.Context) error {
	select {
	case <-s.node.Ready():
		return nil
	case <-s.ctx.Done():
		return cmp.Or(s.failure(), net.ErrClosed)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Wait returns nil when ctx is done or the server is closed. If a node stops by itself, as when its
// cluster refuses it, Wait returns the reason.
func (s *Server) Wait(ctx context.Context) error {
	select {
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	return s.failure()
}

func (s *Server) failure() error {
	if member := s.node.Member(); member != nil {
		return context.Cause(member.Failure())
	}
	return nil
}
