package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/coordinate"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/log"
)

const (
	// defaultTimeout is for a request that names none, and maxTimeout bounds one that does.
	defaultTimeout = 30 * time.Second
	maxTimeout     = 15 * time.Minute
)

// clustered is the scope of a cluster's node.
type clustered struct {
	*Node
	office *coordinate.Office
}

func (node *Node) openClustered(dir string, opts broker.Options, own log.Options, groups group.Options, config cluster.Config) (err error) {
	n := &clustered{Node: node}
	n.scope = n
	// Transactions are synced in every mode, and the offsets share their replicas.
	own.Sync, own.Mode = log.SyncAlways, log.Replicated
	config.OwnLogs, config.Changed, config.Failed = table.LogOptions(own), n.leadChanged, n.failed
	n.member, err = cluster.Open(dir, opts, config)
	if err != nil {
		return err
	}
	n.catalog = n.member.Catalog()
	n.office, err = coordinate.New(coordinate.Config{Member: n.member, Groups: groups, Deleting: &n.deleting, Logger: n.logger})
	if err != nil {
		return errors.Join(err, n.member.Close())
	}
	n.finishChangesLater()
	n.suspect.Store(true)
	return nil
}

func (n *clustered) leadChanged(id control.PartitionID) {
	if id == control.CoordinatorID {
		n.office.Recheck()
	} else {
		n.fetches.Recheck(broker.TopicPartition{Topic: id.Topic, Partition: id.Index})
	}
}

func (n *clustered) failed(err error) { n.notice(n.changed(err)) }

func (n *clustered) ready() <-chan struct{} { return n.member.Ready() }

func (n *clustered) limit(ctx context.Context, request kmsg.Request) (context.Context, context.CancelFunc) {
	switch req := request.(type) {
	case kmsg.TimeoutRequest:
		if req.Timeout() > 0 {
			return context.WithTimeout(ctx, min(millis(req.Timeout()), maxTimeout))
		}
	case *kmsg.AlterConfigsRequest, *kmsg.IncrementalAlterConfigsRequest, *kmsg.DescribeConfigsRequest, *kmsg.UnregisterBrokerRequest:
	default:
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, defaultTimeout)
}

// identify names this node where it knows of no controller that clients can reach. Any node takes
// what they would send there.
func (n *clustered) identify() (clusterID string, controller int32) {
	image := n.member.Image()
	if id, known := n.member.Quorum().Controller(); known && image.IsUp(id) {
		return image.ClusterID, id
	}
	return image.ClusterID, n.self.ID
}

func (n *clustered) metadata(ctx context.Context, ask broker.MetadataRequest) (broker.Metadata, error) {
	return n.member.Metadata(ctx, ask)
}

func (n *clustered) hasTopic(ctx context.Context, name string) (bool, error) {
	return n.member.HasTopic(ctx, name)
}

func (n *clustered) createTopic(ctx context.Context, spec broker.NewTopic) (broker.Topic, error) {
	return n.member.Create(ctx, spec)
}

func (n *clustered) addPartitions(ctx context.Context, spec broker.NewPartitions) error {
	return n.member.AddPartitions(ctx, spec)
}

func (n *clustered) reconfigure(ctx context.Context, topic string, plan func() (broker.Reconfiguration, error)) error {
	return n.member.Reconfigure(ctx, topic, plan)
}

func (n *clustered) deleteTopic(ctx context.Context, d doomed) (doomed, error) {
	deleted, err := n.member.Delete(ctx, d.name, d.id)
	if err != nil {
		return d, err
	}
	return doomed{name: deleted.Name, hasName: true, id: deleted.ID}, nil
}

func (n *clustered) latest(ctx context.Context) (*control.Image, error) {
	err := n.member.CatchUp(ctx)
	return n.member.Image(), err
}

func (n *clustered) reassign(ctx context.Context, plan func(*control.Image) control.Moves) error {
	return n.member.Reassign(ctx, plan)
}

func (n *clustered) elect(ctx context.Context, plan func(*control.Image) control.Elect) (*control.Image, error) {
	return n.member.Elect(ctx, plan)
}

func (n *clustered) remove(ctx context.Context, node int32) error { return n.member.Remove(ctx, node) }

func (n *clustered) status(ctx context.Context) operate.Status { return n.member.Status(ctx) }

func (n *clustered) checkPartition(p table.Partition) error {
	_, _, err := cluster.Partition(n.member.Image(), p.Topic, p.Index)
	return err
}

func (n *clustered) lead(tp broker.TopicPartition) (lead.Leader, error) {
	if tp.Topic != control.Coordinator {
		if led, _, err := n.member.Lead(tp); err == nil {
			return lead.Leader{TopicPartition: tp, Log: led.Log, Epoch: led.Epoch(), Replica: led.Leader, Host: n.member.Host}, nil
		}
	}
	return lead.Leader{}, cmp.Or(n.checkPartition(table.Partition{Topic: tp.Topic, Index: tp.Partition}), log.ErrNotLeader)
}

func (n *clustered) coordinators() *coordinate.Coordinators { return n.office.Current() }

func (n *clustered) coordinatorNode() (broker.Node, error) {
	image := n.member.Image()
	if p := image.Partition(control.CoordinatorID); p != nil && image.IsUp(p.Leader) {
		return image.Nodes[p.Leader].Broker(), nil
	}
	return broker.Node{}, kerr.CoordinatorNotAvailable
}

func (n *clustered) newProducer() (transaction.Producer, error) { return n.office.IDs.Next() }

func (n *clustered) admit(ctx context.Context, id string, sender transaction.Producer, leaderEpochs map[table.Partition]int32, protocol transaction.Protocol) ([]table.Partition, error) {
	return n.office.Admit(ctx, id, sender, leaderEpochs, protocol)
}

func (n *clustered) verify(p table.Partition, sender transaction.Producer) error {
	return n.office.Verify(p, sender)
}

func (n *clustered) ownLogs() map[string]*log.Log { return n.member.OwnLogs() }

func (n *clustered) health() error { return n.member.Health() }

func (n *clustered) keepTime(ctx context.Context) { n.office.Run(ctx) }

func (n *clustered) close() error { return n.member.Close() }
