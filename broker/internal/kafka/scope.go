package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/coordinate"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/log"
)

// A scope is all that differs between a node that is alone and one in a cluster. The handlers of
// requests are the same for both.
type scope interface {
	// ready is closed once clients may be served.
	ready() <-chan struct{}
	// limit bounds how long a request waits for other nodes.
	limit(context.Context, kmsg.Request) (context.Context, context.CancelFunc)
	identify() (clusterID string, controller int32)

	metadata(context.Context, broker.MetadataRequest) (broker.Metadata, error)
	// hasTopic goes by every change that was made before the call, which the catalog may lack.
	hasTopic(ctx context.Context, name string) (bool, error)
	createTopic(context.Context, broker.NewTopic) (broker.Topic, error)
	addPartitions(context.Context, broker.NewPartitions) error
	// reconfigure asks for the plan once the catalog is up to date on the topic, and lets no other
	// change come between the plan and its effect.
	reconfigure(ctx context.Context, topic string, plan func() (broker.Reconfiguration, error)) error
	deleteTopic(context.Context, doomed) (doomed, error)

	// latest has every change that was made before the call. A plan may be asked more than once.
	latest(context.Context) (*control.Image, error)
	reassign(ctx context.Context, plan func(*control.Image) control.Moves) error
	elect(ctx context.Context, plan func(*control.Image) control.Elect) (*control.Image, error)
	remove(ctx context.Context, node int32) error
	status(context.Context) operate.Status

	// checkPartition returns why a partition cannot be part of a transaction, wherever it is.
	checkPartition(table.Partition) error
	// lead returns a partition that clients may read and write here.
	lead(broker.TopicPartition) (lead.Leader, error)

	// coordinators answer NOT_COORDINATOR unless they are here.
	coordinators() *coordinate.Coordinators
	coordinatorNode() (broker.Node, error)
	newProducer() (transaction.Producer, error)
	// admit comes before the append of a transaction's batches, and verify during it.
	admit(ctx context.Context, id string, sender transaction.Producer, leaderEpochs map[table.Partition]int32, protocol transaction.Protocol) (absent []table.Partition, err error)
	verify(table.Partition, transaction.Producer) error

	ownLogs() map[string]*log.Log
	// health returns what is wrong beyond the catalog and its logs, and starts to mend it.
	health() error
	// keepTime does what no request asks for, until ctx is done.
	keepTime(context.Context)
	close() error
}

func (n *Node) groups() *group.Coordinator { return n.scope.coordinators().Groups }

func (n *Node) transactions() *transaction.Coordinator { return n.scope.coordinators().Transactions }

// unlessElsewhere is for the requests that clients send to every broker, and whose answers they merge.
func (n *Node) unlessElsewhere(err error) error {
	if !errors.Is(err, kerr.NotCoordinator) {
		return err
	}
	if at, unknown := n.scope.coordinatorNode(); unknown != nil || at.ID == n.self.ID {
		return kerr.CoordinatorLoadInProgress
	}
	return nil
}

// findLeader is the one place that says which log a client may read or write, and in which
// leader epoch. It is a [lead.Finder]. Whatever takes a partition away or changes its epoch,
// and leaves its log open, must then call n.fetches.Recheck.
func (n *Node) findLeader(topic lead.Topic, partition, believedEpoch int32) (leader lead.Leader, err error) {
	name := topic.Name
	if topic.ByID {
		if name, err = n.topicName(topic.ID); err != nil {
			return lead.Leader{}, err
		}
	}
	leader, err = n.scope.lead(broker.TopicPartition{Topic: name, Partition: partition})
	if topic.ByID {
		// The name may have passed to a new topic meanwhile. An id never comes back.
		if _, gone := n.topicName(topic.ID); gone != nil {
			return lead.Leader{}, gone
		}
	}
	if err == nil {
		err = leader.CheckEpoch(believedEpoch)
	}
	if err != nil {
		return lead.Leader{}, err
	}
	return leader, nil
}

func (n *Node) topicName(id broker.ID) (string, error) {
	name, err := n.catalog.TopicName(id)
	if errors.Is(err, broker.ErrUnknownTopic) {
		return "", kerr.UnknownTopicID
	}
	return name, err
}
