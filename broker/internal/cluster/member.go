// Package cluster makes a data directory one node of a cluster. It wires together the link to the
// other nodes, the quorum that decides, and the host of the replicas, and it turns what clients
// ask of topics and nodes into the quorum's commands.
//
// What a client should be told is a *kerr.Error, or one of package broker's errors.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/host"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/quorum"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
)

// leaveTimeout is how long a node that stops waits for the others to take over.
const leaveTimeout = 4 * time.Second

var (
	errTimedOut = kerr.RequestTimedOut
	errStopped  = errors.New("the node has stopped")
)

// A Member is a node of a cluster. It is safe for concurrent use.
type Member struct {
	*host.Host
	config   Config
	self     broker.Node
	logger   *slog.Logger
	catalog  *broker.Catalog
	own      *host.OwnLogs
	file     memberFile
	listener net.Listener
	link     *link.Link
	// quorum is nil while the catalog opens, which may already ask about the cluster.
	quorum atomic.Pointer[quorum.Quorum]
	// defaultFactor is the replication factor that the options name, or zero.
	defaultFactor int
	// founding is nil once the node has been a member. wasUnsynced is what the last run left.
	founding    *control.Founding
	wasUnsynced bool
	// mayBeKnown says that a cluster may know the directory, so that it stays if the start fails.
	mayBeKnown bool

	// ready is closed once the node has registered, and has taken its roles.
	ready chan struct{}
	// planning is held by the one request of this node's that is changing the cluster.
	planning chan struct{}
	// ctx ends when the node leaves, and failed when it cannot go on.
	ctx, failed  context.Context
	cancel, fail context.CancelCauseFunc
	running      sync.WaitGroup
}

// Catalog returns this node's topics and logs, which follow the cluster's state.
func (m *Member) Catalog() *broker.Catalog { return m.catalog }

// Link returns the connection to the other nodes. Handlers are added before [Member.Start].
func (m *Member) Link() *link.Link { return m.link }

// Quorum returns the node's part in Raft.
func (m *Member) Quorum() *quorum.Quorum { return m.quorum.Load() }

// Image returns the cluster's state, which is complete only once the node is ready.
func (m *Member) Image() *control.Image {
	if q := m.Quorum(); q != nil {
		return q.Image()
	}
	return new(control.Image)
}

// Start has the node take part, in the background.
func (m *Member) Start() {
	m.link.Serve()
	m.running.Go(m.beat)
	m.running.Go(m.keepSpare)
	m.running.Go(func() {
		if err := m.register(); err != nil && m.ctx.Err() == nil {
			m.fail(err)
		}
	})
}

func (m *Member) keepSpare() {
	for ; m.ctx.Err() == nil; _ = pause.For(m.ctx, time.Minute) {
		m.file.spare.refill()
	}
}

// Ready is closed once the node may serve clients.
func (m *Member) Ready() <-chan struct{} { return m.ready }

func (m *Member) isReady() bool {
	select {
	case <-m.ready:
		return true
	default:
		return false
	}
}

// Failure is done, with the reason as its cause, once the node cannot go on.
func (m *Member) Failure() context.Context { return m.failed }

// refused keeps a directory that has been turned away from trying again, with a higher count of runs.
func (m *Member) refused(reason error) {
	if m.failed.Err() != nil {
		return
	}
	err := m.file.change(func(s *membership) { s.Refusal = reason.Error() })
	m.fail(errors.Join(reason, err))
}

func (m *Member) readFounding() (*control.Founding, error) {
	if err := m.own.Create(); err != nil {
		return nil, fmt.Errorf("open the coordinator's logs: %w", err)
	}
	logs, _ := m.own.Logs()
	reserved, err := transaction.ReadReservation(logs[host.Transactions])
	if err != nil {
		return nil, err
	}
	f := &control.Founding{ClusterID: m.catalog.ClusterID(), NextProducerID: reserved}
	for _, t := range m.catalog.Topics() {
		f.Topics = append(f.Topics, m.putTopic(t, t.Replicas))
	}
	for _, l := range m.catalog.Logs() {
		f.Epoch = max(f.Epoch, l.LatestEpoch())
	}
	return f, nil
}

// register catches up with Raft first, since a node leads as soon as it has registered.
func (m *Member) register() error {
	q, self := m.Quorum(), m.link.Roster.Self()
	if _, err := q.Sync(m.ctx); err != nil {
		return err
	}
	outcome, err := q.Propose(m.ctx, control.Command{Register: &control.Register{
		Node: control.Node{
			ID: m.self.ID, Host: m.self.Host, Port: m.self.Port, Rack: m.self.Rack,
			Address: self.Address, Directory: self.Directory, Run: self.Run, Shunned: m.shuns(m.self),
		},
		Unsynced: m.wasUnsynced, Founding: m.founding,
	}})
	if err != nil {
		return err
	}
	image, err := q.AwaitIndex(m.ctx, outcome.Index)
	if err != nil {
		return err
	}
	m.link.Roster.SetCluster(image.ClusterID)
	err = m.file.change(func(s *membership) {
		s.Self.Cluster = image.ClusterID
		s.Registered = true
		s.Unsynced = m.catalog.Options().Log.Sync != log.SyncAlways
	})
	if err != nil {
		return err
	}
	m.Host.Start()
	if err := m.AwaitApplied(m.ctx, image.Index); err != nil {
		return err
	}
	close(m.ready)
	m.logger.Info("registered with the cluster", "cluster", image.ClusterID, "node", m.self.ID)
	return nil
}

// beat keeps the node's lease, and has the node counted as up again once it has a lease again.
func (m *Member) beat() {
	q, run := m.Quorum(), m.link.Roster.Self().Run
	for ; m.ctx.Err() == nil; _ = pause.For(m.ctx, quorum.HeartbeatInterval) {
		err := q.Heartbeat(m.ctx)
		if err != nil && !m.isReady() && m.ctx.Err() == nil {
			if unwelcome := m.checkWelcome(); unwelcome != nil {
				m.fail(unwelcome)
			}
		}
		if err != nil || !m.isReady() || q.Image().IsUp(m.self.ID) {
			continue
		}
		ctx, cancel := context.WithTimeout(m.ctx, time.Second)
		_, _ = q.Propose(ctx, control.Command{SetUp: &control.SetUp{Node: m.self.ID, Run: run, Up: true}}) // The next beat tries again.
		cancel()
	}
}

// Leave is a controlled shutdown. It has the node's partitions and its office handed to others,
// unless it has no majority to ask or handOver is false, and then ends its roles.
func (m *Member) Leave(handOver bool) {
	m.cancel(errStopped)
	m.running.Wait()
	if q := m.Quorum(); handOver && m.isReady() && m.failed.Err() == nil && m.hasSuccessor() {
		ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
		defer cancel()
		outcome, err := q.Propose(ctx, control.Command{SetUp: &control.SetUp{Node: m.self.ID, Run: m.link.Roster.Self().Run}})
		if err == nil {
			m.spread(ctx, outcome.Index)
			q.StepDown()
		} else {
			m.logger.Warn("stopping without handing over", "error", err)
		}
	}
	m.Host.Close()
}

// hasSuccessor spares the wait for a majority that is known to be gone.
func (m *Member) hasSuccessor() bool {
	voters := m.Quorum().Voters()
	return 2*countUp(m.Image(), voters) > len(voters)
}

func countUp(image *control.Image, nodes []int32) (up int) {
	for _, id := range nodes {
		if image.IsUp(id) {
			up++
		}
	}
	return up
}

// Close closes every log. It comes after [Member.Leave], when nothing else uses them.
func (m *Member) Close() error {
	// The doubt that an earlier run left stays until the controller has been told.
	isUnsynced := m.wasUnsynced && !m.isReady() || m.HasDoubt()
	if err := m.release(); err != nil {
		return err
	}
	if isUnsynced == m.file.current.Unsynced { // A full disk then lets the node stop cleanly.
		return nil
	}
	return m.file.change(func(s *membership) { s.Unsynced = isUnsynced })
}

// release closes whatever has been opened.
func (m *Member) release() (err error) {
	m.cancel(errStopped)
	if m.link != nil {
		m.link.Close()
	} else if m.listener != nil {
		m.listener.Close()
	}
	if q := m.Quorum(); q != nil {
		err = q.Close()
	}
	if m.own != nil {
		err = errors.Join(err, m.own.Close())
	}
	if m.catalog != nil {
		err = errors.Join(err, m.catalog.Close())
	}
	return err
}

// Health returns what keeps the node from doing its part.
func (m *Member) Health() error {
	problems := m.Damage()
	_, hasController := m.Quorum().Controller()
	switch {
	case m.failed.Err() != nil:
		problems = append(problems, context.Cause(m.failed))
	case !hasController:
		problems = append(problems, errors.New("there is no controller, which needs a majority of the voters"))
	case !m.isReady() || !m.Image().IsUp(m.self.ID):
		problems = append(problems, errors.New("the controller does not count this node as up"))
	}
	return errors.Join(problems...)
}

// OwnLogs returns those of the coordinator's logs that are open here, by name.
func (m *Member) OwnLogs() map[string]*log.Log {
	named := map[string]*log.Log{}
	logs, _ := m.own.Logs()
	for i, l := range logs {
		named[host.OwnNames[i]] = l
	}
	return named
}

// ReserveProducerIDs returns a block that no node has been given.
func (m *Member) ReserveProducerIDs() (first, end int64, err error) {
	const block, timeout = 1000, 5 * time.Second
	ctx, cancel := context.WithTimeout(m.ctx, timeout)
	defer cancel()
	outcome, err := m.Quorum().Propose(ctx, control.Command{ReserveProducerIDs: block})
	if err != nil {
		return 0, 0, kerr.CoordinatorLoadInProgress
	}
	return outcome.NextProducerID - block, outcome.NextProducerID, nil
}
