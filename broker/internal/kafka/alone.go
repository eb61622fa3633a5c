package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/coordinate"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/lead"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
)

// alone is the scope of a node that leads every partition, in epoch 0, and is its own coordinator.
type alone struct {
	*Node
	pair    coordinate.Coordinators
	isReady chan struct{}

	// altering is held while a topic's settings are read, edited and stored.
	altering sync.Mutex
	// unforgotten has the names of the deleted topics in which groups may still
	// have offsets. It changes under deleting.
	unforgotten sync.Map
}

// openAlone finishes the transactions that had been decided when the directory was last used.
func (node *Node) openAlone(dir string, opts broker.Options, own log.Options, groups group.Options) (err error) {
	n := &alone{Node: node, isReady: make(chan struct{})}
	close(n.isReady)
	n.scope = n
	if opts.ReplicationFactor > 1 {
		return fmt.Errorf("%w: a replication factor of %d needs as many brokers, and this server is a single node", log.ErrInvalidOptions, opts.ReplicationFactor)
	}
	n.catalog, err = broker.Open(dir, opts)
	if err != nil {
		return err
	}
	n.pair.Groups, err = group.Open(n.opener("offsets"), own, groups)
	if err != nil {
		return errors.Join(err, n.catalog.Close())
	}
	n.pair.Transactions, err = transaction.Open(n.opener("transactions"), transaction.Options{Log: own, Participants: participants{node, &n.pair}})
	if err != nil {
		return errors.Join(err, n.pair.Groups.Close(), n.catalog.Close())
	}
	n.resume()
	return nil
}

// opener puts one of the coordinators' logs in the catalog's volume, if there is one.
func (n *alone) opener(name string) table.Opener {
	if n.catalog.Volume() == nil {
		return table.Alone(n.catalog.InternalDir(name))
	}
	return func(opts log.Options) (*log.Log, error) {
		return n.catalog.Volume().Open(filepath.Join(layout.InternalDir, name), opts)
	}
}

// resume takes up the work from before a restart, and leaves what fails to the background.
func (n *alone) resume() {
	n.deleting.Lock()
	defer n.deleting.Unlock()
	if err := n.forgetDeletedTopics(); err != nil {
		n.forgetLater()
	}
	if err := n.pair.Transactions.Expire(time.Now()); err != nil {
		n.logger.Error("work from before the restart is unfinished", "error", err)
	}
	n.finishChangesLater()
	if err := n.Health(); err != nil {
		n.logger.Error("starting with trouble", "error", err)
	}
}

func (n *alone) ready() <-chan struct{} { return n.isReady }

func (*alone) limit(ctx context.Context, _ kmsg.Request) (context.Context, context.CancelFunc) {
	return ctx, func() {}
}

func (n *alone) identify() (clusterID string, controller int32) {
	return n.catalog.ClusterID(), n.self.ID
}

func (n *alone) checkPartition(p table.Partition) error {
	_, err := n.catalog.Log(p.Topic, p.Index)
	return err
}

func (n *alone) lead(tp broker.TopicPartition) (lead.Leader, error) {
	l, err := n.catalog.Log(tp.Topic, tp.Partition)
	return lead.Leader{TopicPartition: tp, Log: l}, err
}

func (n *alone) coordinators() *coordinate.Coordinators { return &n.pair }

func (n *alone) coordinatorNode() (broker.Node, error) { return n.self, nil }

func (n *alone) newProducer() (transaction.Producer, error) { return n.pair.Transactions.NewProducer() }

func (n *alone) admit(_ context.Context, id string, sender transaction.Producer, leaderEpochs map[table.Partition]int32, protocol transaction.Protocol) ([]table.Partition, error) {
	return n.pair.Transactions.Admit(id, sender, slices.Collect(maps.Keys(leaderEpochs)), protocol)
}

func (n *alone) verify(p table.Partition, sender transaction.Producer) error {
	return n.pair.Transactions.Verify(p, sender)
}

func (n *alone) ownStorage() map[string]table.Storage {
	return map[string]table.Storage{"offsets": n.pair.Groups.Storage, "transactions": n.pair.Transactions.Storage}
}

func (n *alone) ownLogs() map[string]*log.Log {
	logs := map[string]*log.Log{}
	for name, storage := range n.ownStorage() {
		if l := storage.Log(); l != nil {
			logs[name] = l
		}
	}
	return logs
}

func (n *alone) health() error {
	var problems []error
	for name, storage := range n.ownStorage() {
		if err := storage.Err(); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
			n.reopen(name, func(context.Context) error { return n.reopenOwn(storage) })
		}
	}
	return errors.Join(problems...)
}

func (n *alone) reopenOwn(storage table.Storage) error {
	if err := storage.Reopen(); err != nil {
		return err
	}
	n.forgetLater() // the offsets may only now have been loaded
	return nil
}

// keepTime times out transactions.
func (n *alone) keepTime(ctx context.Context) {
	for failing := false; pause.For(ctx, tick) == nil; {
		err := n.pair.Transactions.Expire(time.Now())
		if err != nil && !failing {
			n.logger.Error("cannot end transactions, and will keep trying", "error", err)
		}
		failing = err != nil
		n.notice(err)
	}
}

func (n *alone) close() error { return errors.Join(n.pair.Close(), n.catalog.Close()) }
