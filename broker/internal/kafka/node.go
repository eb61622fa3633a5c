// Package kafka answers Kafka's protocol from a catalog of logs and the two
// coordinators, for a node that is alone or one in a cluster.
package kafka

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/fetch"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
)

// tick is how often a node looks for what has timed out or failed.
const tick = 250 * time.Millisecond

// A Node is the state behind the protocol. It is safe for concurrent use.
type Node struct {
	scope   scope
	catalog *broker.Catalog
	// member is nil unless the node is in a cluster.
	member  *cluster.Member
	fetches *fetch.Sessions
	self    broker.Node
	logger  *slog.Logger
	// configs are those that [Node.AddConfigs] was given.
	configs []Config

	// Removing the offsets in a deleted topic excludes commits, so that none outlives its topic.
	deleting sync.RWMutex
	// suspect says that a log may have failed since Health last looked.
	suspect atomic.Bool
	retries *retries
	// beginnings stays empty unless the node is in a cluster.
	beginnings beginnings
	// A small batch can decompress to hundreds of megabytes, so checks of
	// batches take turns, and so do searches by time.
	checking, searching turns
}

// Options are those of a node.
type Options struct {
	// Catalog must have a logger.
	Catalog broker.Options
	// OffsetsRetention is zero if the groups' offsets never expire.
	OffsetsRetention time.Duration
	Cluster          cluster.Config
}

// Open opens a data directory. A cluster's node takes part once its member has been started.
func Open(dir string, options Options) (*Node, error) {
	opts := options.Catalog
	n := &Node{logger: opts.Log.Logger, checking: newTurns(), searching: newTurns()}
	n.retries = newRetries(n.logger)
	n.fetches = fetch.NewSessions(n.findLeader, n.code, fetch.DefaultLimits())
	opts.Log.RequireFirstSequence = true
	opts.Tune = func(topic string, partition int32, o *log.Options) {
		if tune := options.Catalog.Tune; tune != nil {
			tune(topic, partition, o)
		}
		o.OnEvent = n.noticeEvents(o.OnEvent)
		o.VerifyTransaction = func(id int64, epoch int16) error {
			return n.scope.verify(table.Partition{Topic: topic, Index: partition}, transaction.Producer{ID: id, Epoch: epoch})
		}
	}
	own := log.Options{Sync: opts.Log.Sync, Upkeep: opts.Log.Upkeep, Logger: n.logger, OnEvent: n.noticeEvents(nil)}
	groups := group.Options{Retention: options.OffsetsRetention, OnFailure: n.notice}
	isClustered, err := options.Cluster.IsWanted(dir)
	switch {
	case err != nil:
	case isClustered:
		err = n.openClustered(dir, opts, own, groups, options.Cluster)
	default:
		err = n.openAlone(dir, opts, own, groups)
	}
	if err != nil {
		return nil, err
	}
	n.self = n.catalog.Options().Self
	return n, nil
}

// Catalog returns the topics.
func (n *Node) Catalog() *broker.Catalog { return n.catalog }

// Member returns nil unless the node is in a cluster.
func (n *Node) Member() *cluster.Member { return n.member }

// Ready is closed once clients are served.
func (n *Node) Ready() <-chan struct{} { return n.scope.ready() }

// Metadata is [broker.Catalog.Metadata] for a client.
func (n *Node) Metadata(ctx context.Context, ask broker.MetadataRequest) (broker.Metadata, error) {
	return n.scope.metadata(ctx, ask)
}

// OwnLogs returns those of the coordinators' logs that are open, by name.
func (n *Node) OwnLogs() map[string]*log.Log { return n.scope.ownLogs() }

// Close closes every log. Nothing else may be running.
func (n *Node) Close() error {
	n.retries.stop()
	return n.scope.close()
}

// KeepTime times out transactions, and follows up on failures, until ctx is done.
func (n *Node) KeepTime(ctx context.Context) {
	var coordinating sync.WaitGroup
	defer coordinating.Wait()
	coordinating.Go(func() { n.scope.keepTime(ctx) })
	for volume := (volumeState{volume: n.catalog.Volume()}); pause.For(ctx, tick) == nil; {
		n.fetches.Expire(time.Now())
		volume = n.noticeVolume(volume)
		if n.suspect.Swap(false) {
			// Health starts the reopening. The caller that met the failure has logged it.
			_ = n.Health()
		}
	}
}
