// Package coordinate runs the group and transaction coordinators of a cluster, on whichever node
// leads their logs, and connects them to the leaders of a transaction's partitions.
package coordinate

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/strake/strake/broker/internal/cluster"
	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/internal/pause"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

const (
	// writeTimeout outlasts a lease, so that a write survives the death of a follower.
	writeTimeout   = 15 * time.Second
	expiryInterval = 250 * time.Millisecond
	retryDelay     = 25 * time.Millisecond
)

// Coordinators are the two as they were loaded together. A request that needs both uses one pair.
type Coordinators struct {
	Groups       *group.Coordinator
	Transactions *transaction.Coordinator
	// epoch is that of the cluster's logs from which they were loaded.
	epoch int32
}

// Close has both answer NOT_COORDINATOR.
func (c *Coordinators) Close() error { return errors.Join(c.Transactions.Close(), c.Groups.Close()) }

// EndOffsets is that of [transaction.Participants].
func (c *Coordinators) EndOffsets(name, transactionalID string, marker record.Marker) error {
	if err := c.Groups.EndTransaction(name, transactionalID, marker.Commit); err != nil {
		return err
	}
	return c.Groups.SyncLog()
}

// Config is what an office needs.
type Config struct {
	Member *cluster.Member
	Groups group.Options
	// Deleting is held for reading while an offset's topic is looked up and the offset is stored.
	Deleting *sync.RWMutex
	Logger   *slog.Logger
}

// An Office is a node's part in coordinating. It is safe for concurrent use.
type Office struct {
	Config
	// IDs are this node's producer ids, which are for all who ask it.
	IDs    *transaction.IDs
	guards guards
	// serial numbers the requests for markers that this process has made.
	serial atomic.Uint64

	// current is vacant unless the node coordinates.
	current atomic.Pointer[Coordinators]
	vacant  *Coordinators
	changed chan struct{}
}

// New must come before the member starts.
func New(config Config) (*Office, error) {
	o := &Office{Config: config, IDs: transaction.NewIDs(config.Member.ReserveProducerIDs), changed: make(chan struct{}, 1)}
	vacant, err := o.load(table.Lent{}, table.Lent{}, new(term))
	if err != nil {
		return nil, err
	}
	o.vacant = vacant
	o.current.Store(vacant)
	admitCall.Handle(o.Member.Link(), o.admitHere)
	markCall.Handle(o.Member.Link(), o.markHere)
	return o, vacant.Close()
}

// Current returns coordinators that answer NOT_COORDINATOR, unless this node is the one.
func (o *Office) Current() *Coordinators { return o.current.Load() }

// Recheck says that the node may have got or lost the lead of the coordinator's logs.
func (o *Office) Recheck() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

// Run coordinates whenever the node leads, until ctx is done.
func (o *Office) Run(ctx context.Context) {
	for delay := retryDelay; ctx.Err() == nil; {
		logs, err := o.Member.LeadOwn()
		if err != nil {
			select {
			case <-o.changed:
			case <-ctx.Done():
			}
			continue
		}
		if err := o.serve(ctx, logs); err == nil {
			delay = retryDelay
		} else {
			if delay == retryDelay {
				o.Logger.Warn("cannot coordinate yet, and will keep trying", "error", err)
			}
			_ = pause.For(ctx, delay)
			delay = min(2*delay, time.Second)
		}
	}
}

func (o *Office) load(offsets, transactions table.Lent, t *term) (*Coordinators, error) {
	groups, err := group.Open(offsets, log.Options{}, o.Groups)
	if err != nil {
		return nil, err
	}
	coordinator, err := transaction.Open(transactions, transaction.Options{Participants: t, Epoch: t.epoch, IDs: o.IDs})
	if err != nil {
		return nil, errors.Join(err, groups.Close())
	}
	return &Coordinators{groups, coordinator, t.epoch}, nil
}
