package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/quorum"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

const (
	// joinTimeout is how long a node tries to join, and rejoinTimeout how long one that may still
	// be a member does.
	joinTimeout   = 15 * time.Second
	rejoinTimeout = 2 * time.Second
)

// Open opens a node's directory, which it first makes a member's if need be. The node takes no
// part until [Member.Start].
func Open(dir string, opts broker.Options, config Config) (_ *Member, err error) {
	m := &Member{config: config.withDefaults(), logger: opts.Log.Logger, ready: make(chan struct{}), planning: make(chan struct{}, 1)}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.failed, m.fail = context.WithCancelCause(context.Background())
	m.file.dir = internalDir(dir)
	m.defaultFactor = opts.ReplicationFactor
	defer func() {
		if err != nil {
			err = errors.Join(err, m.release())
		}
	}()
	if err := m.config.check(opts); err != nil {
		return nil, err
	}
	if err := m.enrol(dir, opts); err != nil {
		return nil, err
	}
	return m, m.connect()
}

// enrol opens the catalog, and stores the membership of this run. Nothing of the directory changes
// for good before the node is known to be welcome.
func (m *Member) enrol(dir string, opts broker.Options) error {
	stored, err := readMembership(dir)
	if err != nil {
		return err
	}
	isUsed, _ := m.file.dir.Has(".") // Opening the catalog says what is wrong with the path.
	if stored != nil && opts.UseStoredID {
		opts.Self.ID = stored.Self.Node
	} else if stored == nil && isUsed {
		// The catalog has the id.
		if err := m.openAsItIs(dir, opts); err != nil {
			return err
		}
		opts.Self.ID = m.catalog.Options().Self.ID
	}
	if stored != nil && stored.Self.Node != opts.Self.ID {
		return invalid("%s belongs to node %d, not %d", dir, stored.Self.Node, opts.Self.ID)
	}
	next := *cmp.Or(stored, &membership{})
	m.listener, next.Listen, next.Self.Address, err = m.config.listen(opts.Self.ID, stored)
	if err != nil {
		return err
	}
	next.Self.Node = opts.Self.ID
	if stored == nil {
		err = m.enrolFirst(dir, opts, &next)
	} else {
		err = m.enrolAgain(dir, opts, &next)
	}
	if err != nil {
		return err
	}
	if m.config.Listener != nil {
		for id, address := range m.config.Voters {
			known := next.Nodes[id]
			known.Node, known.Address = id, address
			next.Nodes[id] = known
		}
	}
	m.wasUnsynced = next.Unsynced
	next.Unsynced = next.Unsynced || opts.Log.Sync != log.SyncAlways
	next.Self.Run++
	next.Self.Nonce = rand.Text()
	m.self = m.catalog.Options().Self
	return m.file.change(func(s *membership) { *s = next })
}

// openAsItIs opens a directory that has no membership, which a crash may have left halfway to one.
func (m *Member) openAsItIs(dir string, opts broker.Options) (err error) {
	plain := opts
	plain.ReplicationFactor = 0
	m.catalog, err = broker.Open(dir, plain)
	if errors.Is(err, broker.ErrControlled) {
		err = m.openControlled(dir, opts)
	}
	return err
}

func (m *Member) openControlled(dir string, opts broker.Options) (err error) {
	opts.Controlled = true
	opts.Cluster = catalogView{m}
	opts.Log.Mode = log.Replicated
	opts.ReplicationFactor = cmp.Or(opts.ReplicationFactor, defaultFactor)
	if tune, policy := opts.Tune, opts.Log.Sync; tune != nil && policy == log.SyncAlways {
		// After a crash the node vouches for its logs by this policy.
		opts.Tune = func(topic string, partition int32, o *log.Options) {
			tune(topic, partition, o)
			o.Sync = policy
		}
	}
	m.catalog, err = broker.Open(dir, opts)
	if err == nil {
		m.own = host.NewOwnLogs(m.catalog, m.config.OwnLogs)
	}
	return err
}

func (m *Member) enrolFirst(dir string, opts broker.Options, next *membership) error {
	if m.catalog == nil {
		if err := m.openAsItIs(dir, opts); err != nil {
			return err
		}
	}
	isFounder := len(m.config.Voters) == 1
	if err := m.checkTopics(isFounder); err != nil {
		return err
	}
	next.Self.Directory = m.catalog.ClusterID()
	next.Self.Voters = m.config.describeVoters()
	next.FirstVoters = slices.Sorted(maps.Keys(m.config.Voters))
	next.Nodes = map[int32]link.Identity{}
	for id, address := range m.config.Voters {
		next.Nodes[id] = link.Identity{Node: id, Address: address}
	}
	if m.config.Join != "" {
		if err := m.join(next, joinTimeout); err != nil {
			return err
		}
	}
	if err := m.catalog.Close(); err != nil {
		return err
	}
	if err := m.openControlled(dir, opts); err != nil || isFounder {
		return err
	}
	// With no topics they hold nothing of use, and would pass for a part of the cluster's.
	return m.own.Remove(m.ctx)
}

// checkTopics refuses those that the cluster could not take over.
func (m *Member) checkTopics(isFounder bool) error {
	self := m.catalog.Options().Self.ID
	for _, t := range m.catalog.Topics() {
		switch {
		case !isFounder:
			return invalid("%s has topics, and so can found a cluster only as its sole voter: give --voters %d@HOST:PORT, and have the others --join",
				m.catalog.Dir(), self)
		case slices.ContainsFunc(t.Replicas, func(ids []int32) bool { return !slices.Equal(ids, []int32{self}) }):
			return invalid("topic %q has replicas on other nodes, so %s cannot found a cluster", t.Name, m.catalog.Dir())
		case setting.AsksForTiering(t.Settings):
			return invalid("topic %q is tiered, and a cluster does not tier yet", t.Name)
		}
	}
	for tp, l := range m.catalog.Logs() {
		described, err := l.Metadata(m.ctx, log.MetadataFilter{Count: log.KeepNone})
		if err == nil && described.StoreURL != "" {
			return invalid("topic %q is tiered, and a cluster does not tier yet", tp.Topic)
		}
	}
	return nil
}

func (m *Member) enrolAgain(dir string, opts broker.Options, next *membership) error {
	if err := m.openControlled(dir, opts); err != nil {
		return err
	}
	if m.catalog.ClusterID() != next.Self.Directory {
		return fmt.Errorf("%s has lost its catalog; remove node %d from the cluster, and have it --join with an empty directory", dir, next.Self.Node)
	}
	switch {
	case m.config.Join == "":
	case next.Refusal != "" || next.Self.Cluster == "":
		if err := m.join(next, joinTimeout); err != nil {
			return err
		}
	default:
		if err := m.join(next, rejoinTimeout); isRefusal(err) {
			return err
		} else if err != nil {
			m.logger.Warn("going on as the member that the node was", "error", err)
		}
	}
	if next.Refusal != "" {
		return errors.New(next.Refusal)
	}
	return nil
}

// join changes nothing for a node that is a member already.
func (m *Member) join(next *membership, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(m.ctx, timeout)
	defer cancel()
	dialer := link.New(link.Config{TLS: m.config.TLS, Roster: link.NewRoster(next.Self, nil, nil), Logger: m.logger})
	admission, err := dialer.Join(ctx, m.config.Join)
	for err != nil && !isRefusal(err) && pause.For(ctx, quorum.HeartbeatInterval) == nil {
		admission, err = dialer.Join(ctx, m.config.Join)
	}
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

func isRefusal(err error) bool {
	_, byLink := errors.AsType[*link.Refusal](err)
	_, byController := errors.AsType[*link.Failure](err)
	return byLink || byController && !errors.Is(err, errTimedOut) || errors.Is(err, link.ErrHandshake)
}

// connect makes the parts, none of which hears from another node yet.
func (m *Member) connect() (err error) {
	stored := m.file.current
	if stored.Self.Cluster == "" {
		if m.founding, err = m.readFounding(); err != nil {
			return err
		}
	}
	roster := link.NewRoster(stored.Self, stored.Nodes, func(nodes map[int32]link.Identity) {
		if err := m.file.change(func(s *membership) { s.Nodes = nodes }); err != nil {
			m.logger.Error("cannot store what is known of the other nodes", "error", err)
		}
	})
	m.link = link.New(link.Config{Listener: m.listener, TLS: m.config.TLS, Roster: roster, Logger: m.logger, Refused: m.refused})
	q, err := quorum.Start(quorum.Config{
		Dir: m.file.dir.Join(layout.RaftDir), Link: m.link, Voters: stored.FirstVoters, MustExist: stored.Registered,
		Lease: m.config.Lease, PreferredInterval: m.config.PreferredInterval, Logger: m.logger, Fail: m.fail,
	})
	if errors.Is(err, quorum.ErrForgotten) {
		err = fmt.Errorf("%w, with its votes; remove node %d from the cluster, and have it --join", err, m.self.ID)
		m.refused(err)
	}
	if err != nil {
		return err
	}
	m.quorum.Store(q)
	m.Host = host.New(host.Config{
		Self: m.self.ID, Catalog: m.catalog, Own: m.own, Quorum: q, Link: m.link, MaxLag: m.config.MaxLag, ScrubRate: m.config.ScrubRate,
		Logger: m.logger, Changed: m.config.Changed, Failed: m.config.Failed,
	})
	m.handleCalls()
	return nil
}
