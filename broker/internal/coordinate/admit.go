package coordinate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/control"
	"github.com/strake/strake/broker/internal/link"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/pause"
)

// admitTimeout is how long a leader looks for the coordinator before it has the producer try again.
const admitTimeout = 3 * time.Second

const admitCall = link.Method[admitRequest, []table.Partition]("admit batches")

type admitRequest struct {
	TransactionalID string
	Producer        transaction.Producer
	Partitions      []table.Partition
	Protocol        transaction.Protocol
	// MinEpoch is the latest coordinator's that the leader knows of. An earlier one may not know
	// that it has been replaced, and that the transaction has ended since.
	MinEpoch int32
}

// Admit is [transaction.Coordinator.Admit] for a leader, about partitions that it leads in some
// epochs. The batches must then be appended in those. It asks the coordinator only about a
// transaction's first batch in a partition.
func (o *Office) Admit(ctx context.Context, id string, sender transaction.Producer, leaderEpochs map[table.Partition]int32, protocol transaction.Protocol) (absent []table.Partition, err error) {
	asked := o.guards.post(sender, leaderEpochs, o.topicID)
	if len(asked) == 0 {
		return nil, nil
	}
	absent, err = o.askCoordinator(ctx, admitRequest{id, sender, slices.Collect(maps.Keys(asked)), protocol, o.guards.latestCoordinator()})
	slices.SortFunc(absent, table.Partition.Compare)
	o.guards.settle(sender.ID, asked, func(p table.Partition) bool {
		_, isAbsent := slices.BinarySearchFunc(absent, p, table.Partition.Compare)
		return err == nil && !isAbsent
	})
	return absent, err
}

// topicID returns the zero id for a topic that is gone.
func (o *Office) topicID(name string) broker.ID {
	if t := o.Member.Image().Topics[name]; t != nil {
		return t.ID
	}
	return broker.ID{}
}

func (o *Office) askCoordinator(ctx context.Context, req admitRequest) ([]table.Partition, error) {
	ctx, cancel := context.WithTimeout(ctx, admitTimeout)
	defer cancel()
	for {
		p := o.Member.Image().Partition(control.CoordinatorID)
		req.MinEpoch = max(req.MinEpoch, p.Epoch)
		absent, err := admitCall.Call(ctx, o.Member.Link(), p.Leader, req)
		if code, isAnswer := errors.AsType[*kerr.Error](err); err == nil || isAnswer && code != kerr.NotCoordinator {
			return absent, err
		}
		if pause.For(ctx, retryDelay) != nil {
			return nil, kerr.CoordinatorNotAvailable
		}
	}
}

func (o *Office) admitHere(_ context.Context, _ link.Identity, req admitRequest) ([]table.Partition, error) {
	c := o.Current()
	if c.epoch < req.MinEpoch {
		return nil, kerr.NotCoordinator
	}
	return c.Transactions.Admit(req.TransactionalID, req.Producer, req.Partitions, req.Protocol)
}

// Verify is [log.Options.VerifyTransaction] for a partition.
func (o *Office) Verify(partition table.Partition, sender transaction.Producer) error {
	return o.guards.verify(partition, sender)
}
