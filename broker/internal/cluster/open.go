package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/quorum"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// Open opens a node's directory, which it first makes a member's if need be. The node takes no
// part until [Member.Start].
func Open(dir string, opts broker.Options, config Config) (_ *Member, err error) {
	m := &Member{config: config.withDefaults(), logger: opts.Log.Logger, ready: make(chan struct{}), planning: make(chan struct{}, 1)}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.failed, m.fail = context.WithCancelCause(context.Background())
	m.file.dir, m.file.spare.dir = internalDir(dir), internalDir(dir)
	m.defaultFactor = opts.ReplicationFactor
	undo := planUndo(dir)
	defer func() {
		if err == nil {
			return
		}
		err = errors.Join(err, m.release())
		// Without the catalog, the files may be those of another process, which has it.
		if m.catalog != nil && !m.mayBeKnown {
			err = errors.Join(err, undo())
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
	switch {
	case stored == nil:
		if opts.Self.ID, err = m.config.checkNewcomer(dir, opts); err != nil {
			return err
		}
	case opts.UseStoredID:
		opts.Self.ID = stored.Self.Node
	case stored.Self.Node != opts.Self.ID:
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
	next.Self = next.Self.NextRun()
	m.self = m.catalog.Options().Self
	m.mayBeKnown = true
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
	if err := m.openAsItIs(dir, opts); err != nil {
		return err
	}
	if err := m.checkOpened(); err != nil {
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
	if err := m.openControlled(dir, opts); err != nil || m.config.isFounder() {
		return err
	}
	// With no topics they hold nothing of use, and would pass for a part of the cluster's.
	return m.own.Remove(m.ctx)
}

func (m *Member) enrolAgain(dir string, opts broker.Options, next *membership) error {
	if next.Refusal != "" && m.config.Join == "" {
		return errors.New(next.Refusal)
	}
	if err := m.openControlled(dir, opts); err != nil {
		return err
	}
	if m.catalog.ClusterID() != next.Self.Directory {
		return fmt.Errorf("%s has lost its catalog; %s", dir, replaceNode)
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
		Lease: m.config.Lease, PreferredInterval: m.config.PreferredInterval, Logger: m.logger, WithRoom: m.file.spare.spendOn,
		Fail: func(err error) { m.fail(m.adviseOnRaft(err)) },
	})
	if errors.Is(err, quorum.ErrForgotten) {
		err = fmt.Errorf("%w, with its votes; remove node %d from the cluster, and have it --join", err, m.self.ID)
		m.refused(err)
	}
	if err != nil {
		// Raft does not pass on why it could not restore a snapshot.
		return cmp.Or(context.Cause(m.failed), m.adviseOnRaft(err))
	}
	m.quorum.Store(q)
	m.Host = host.New(host.Config{
		Self: m.self.ID, Catalog: m.catalog, Own: m.own, Quorum: q, Link: m.link, MaxLag: m.config.MaxLag, ScrubRate: m.config.ScrubRate,
		Logger: m.logger, Changed: m.config.Changed, Failed: m.config.Failed,
	})
	m.handleCalls()
	return nil
}

// adviseOnRaft returns damage as text, since no repair is the remedy.
func (m *Member) adviseOnRaft(err error) error {
	if !errors.Is(err, log.ErrCorrupt) {
		return err
	}
	return fmt.Errorf("%s; delete %s, remove node %d with 'strake cluster remove', and start it with --join",
		err.Error(), m.file.dir.Join(layout.RaftDir), m.self.ID)
}
