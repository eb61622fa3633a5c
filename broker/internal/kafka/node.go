// Package kafka answers Kafka's protocol for a cluster of one node, from a
// catalog of logs and the two coordinators.
package kafka

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/fetch"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// leaderEpoch is that of every partition: the leader never changes.
const leaderEpoch = 0

// A Node is the state behind the protocol. It is safe for concurrent use.
type Node struct {
	catalog      *broker.Catalog
	groups       *group.Coordinator
	transactions *transaction.Coordinator
	fetches      *fetch.Sessions
	self         broker.Node
	logger       *slog.Logger
	// configs are those that [Node.AddConfigs] was given.
	configs []Config

	// altering is held while a topic's settings are read, edited and stored.
	altering sync.Mutex
	// Deleting a topic excludes commits, so that none outlives its topic.
	deleting sync.RWMutex
	// unforgotten has the names of the deleted topics in which groups may still
	// have offsets. It changes under deleting.
	unforgotten sync.Map
	// suspect says that a log may have failed since Health last looked.
	suspect atomic.Bool
	retries *retries
	// A small batch can decompress to hundreds of megabytes, so checks of
	// batches take turns, and so do searches by time.
	checking, searching turns
}

// Open opens a data directory, and finishes the transactions that had been
// decided when it was last used. The options must have a logger. With a retention
// of zero, the groups' offsets never expire.
func Open(dir string, opts broker.Options, offsetsRetention time.Duration) (_ *Node, err error) {
	n := &Node{logger: opts.Log.Logger, checking: newTurns(), searching: newTurns()}
	n.retries = newRetries(n.logger)
	n.fetches = fetch.NewSessions(n.findLeader, n.code, fetch.DefaultLimits())
	opts.Log.RequireFirstSequence = true
	tune := opts.Tune
	opts.Tune = func(topic string, partition int32, o *log.Options) {
		if tune != nil {
			tune(topic, partition, o)
		}
		o.OnEvent = n.noticeEvents(o.OnEvent)
		o.VerifyTransaction = func(id int64, epoch int16) error {
			return n.transactions.Verify(table.Partition{Topic: topic, Index: partition}, transaction.Producer{ID: id, Epoch: epoch})
		}
	}
	n.catalog, err = broker.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	n.self = n.catalog.Options().Self
	own := log.Options{Sync: opts.Log.Sync, Upkeep: opts.Log.Upkeep, Logger: n.logger, OnEvent: n.noticeEvents(nil)}
	n.groups, err = group.Open(n.opener("offsets"), own, group.Options{Retention: offsetsRetention, OnFailure: n.notice})
	if err != nil {
		return nil, errors.Join(err, n.catalog.Close())
	}
	n.transactions, err = transaction.Open(n.opener("transactions"), transaction.Options{Log: own, Participants: participants{n}})
	if err != nil {
		return nil, errors.Join(err, n.groups.Close(), n.catalog.Close())
	}
	n.resume()
	return n, nil
}

// opener puts one of the coordinators' logs in the catalog's volume, if there is one.
func (n *Node) opener(name string) table.Opener {
	if n.catalog.Volume() == nil {
		return table.Alone(n.catalog.InternalDir(name))
	}
	return func(opts log.Options) (*log.Log, error) {
		return n.catalog.Volume().Open(filepath.Join(layout.InternalDir, name), opts)
	}
}

// resume takes up the work from before a restart, and leaves what fails to the background.
func (n *Node) resume() {
	n.deleting.Lock()
	defer n.deleting.Unlock()
	if err := n.forgetDeletedTopics(); err != nil {
		n.forgetLater()
	}
	if err := n.transactions.Expire(time.Now()); err != nil {
		n.logger.Error("work from before the restart is unfinished", "error", err)
	}
	n.finishChangesLater()
	if err := n.Health(); err != nil {
		n.logger.Error("starting with trouble", "error", err)
	}
}

// Catalog returns the topics.
func (n *Node) Catalog() *broker.Catalog { return n.catalog }

func (n *Node) ownStorage() map[string]table.Storage {
	return map[string]table.Storage{"offsets": n.groups.Storage, "transactions": n.transactions.Storage}
}

// OwnLogs returns those of the coordinators' logs that are open, by name.
func (n *Node) OwnLogs() map[string]*log.Log {
	logs := map[string]*log.Log{}
	for name, storage := range n.ownStorage() {
		if l := storage.Log(); l != nil {
			logs[name] = l
		}
	}
	return logs
}

// Close closes every log. Nothing else may be running.
func (n *Node) Close() error {
	n.retries.stop()
	return errors.Join(n.transactions.Close(), n.groups.Close(), n.catalog.Close())
}

// KeepTime times out transactions, and follows up on failures, until
// ctx is done.
func (n *Node) KeepTime(ctx context.Context) {
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	failing, volume := false, volumeState{volume: n.catalog.Volume()}
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			n.fetches.Expire(now)
			err := n.transactions.Expire(now)
			if err != nil && !failing {
				n.logger.Error("cannot end transactions, and will keep trying", "error", err)
			}
			failing = err != nil
			n.notice(err)
			volume = n.noticeVolume(volume)
			if n.suspect.Swap(false) {
				// Health starts the reopening. The caller that met the failure has logged it.
				_ = n.Health()
			}
		}
	}
}
