// Package kafka answers Kafka's protocol for a cluster of one node, from a
// catalog of logs and the two coordinators.
package kafka

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// leaderEpoch is that of every partition: the leader never changes.
const leaderEpoch = 0

var markerBytes = int64(len(record.AppendMarker(nil, record.Marker{}, 0)))

// A Node is the state behind the protocol. It is safe for concurrent use.
type Node struct {
	catalog      *broker.Catalog
	groups       *group.Coordinator
	transactions *transaction.Coordinator
	self         broker.Node
	logger       *slog.Logger

	// Deleting a topic excludes commits, so that none outlives its topic.
	deleting sync.RWMutex
	// A small batch can decompress to hundreds of megabytes, so checks of
	// batches take turns, and so do searches by time.
	checking, searching turns
}

// Open opens a data directory, and finishes the transactions that had been
// decided when it was last used. The options must have a logger.
func Open(dir string, opts broker.Options) (_ *Node, err error) {
	n := &Node{self: opts.Self, logger: opts.Log.Logger, checking: newTurns(), searching: newTurns()}
	tune := opts.Tune
	opts.Tune = func(topic string, partition int32, o *log.Options) {
		if tune != nil {
			tune(topic, partition, o)
		}
		// A transaction could never end in a partition that has no room for a marker.
		o.SegmentBytes = max(o.WithDefaults().SegmentBytes, markerBytes)
		o.VerifyTransaction = func(id int64, epoch int16) error {
			return n.transactions.Verify(table.Partition{Topic: topic, Index: partition}, transaction.Producer{ID: id, Epoch: epoch})
		}
	}
	if n.catalog, err = broker.Open(dir, opts); err != nil {
		return nil, err
	}
	own := log.Options{Sync: opts.Log.Sync, Upkeep: opts.Log.Upkeep, Logger: n.logger}
	if n.groups, err = group.Open(n.catalog.InternalDir("offsets"), own); err != nil {
		return nil, errors.Join(err, n.catalog.Close())
	}
	if n.transactions, err = transaction.Open(n.catalog.InternalDir("transactions"), own, participants{n}); err != nil {
		return nil, errors.Join(err, n.groups.Close(), n.catalog.Close())
	}
	if err := errors.Join(n.forgetDeletedTopics(), n.transactions.Expire(time.Now())); err != nil {
		n.logger.Error("work from before the restart is unfinished", "error", err)
	}
	return n, nil
}

// Catalog returns the topics.
func (n *Node) Catalog() *broker.Catalog { return n.catalog }

// OwnLogs returns the coordinators' logs, by name.
func (n *Node) OwnLogs() map[string]*log.Log {
	return map[string]*log.Log{"offsets": n.groups.Log(), "transactions": n.transactions.Log()}
}

// Close closes every log. Nothing else may be running.
func (n *Node) Close() error {
	return errors.Join(n.transactions.Close(), n.groups.Close(), n.catalog.Close())
}

// KeepTime times out members and transactions until ctx is done.
func (n *Node) KeepTime(ctx context.Context) {
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			n.groups.Expire(now)
			err := n.transactions.Expire(now)
			if err != nil && !failing {
				n.logger.Error("cannot end transactions, and will keep trying", "error", err)
			}
			failing = err != nil
		}
	}
}

func (n *Node) forgetDeletedTopics() error {
	exists := map[string]bool{}
	for _, t := range n.catalog.Topics() {
		exists[t.Name] = true
	}
	return n.groups.Forget(func(topic string) bool { return !exists[topic] })
}

type participants struct{ *Node }

func (n participants) Log(p table.Partition) (*log.Log, error) {
	l, err := n.catalog.Log(p.Topic, p.Index)
	if errors.Is(err, broker.ErrUnknownTopic) || errors.Is(err, broker.ErrUnknownPartition) {
		return nil, nil
	}
	return l, err
}

func (n participants) EndOffsets(name, transactionalID string, commit bool) error {
	if err := n.groups.EndTransaction(name, transactionalID, commit); err != nil {
		return err
	}
	return transaction.Sync(n.groups.Log())
}
