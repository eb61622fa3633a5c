// Package group coordinates consumer groups by Kafka's classic protocol. It stores
// their members and their offsets in one table, and a coordinator that is opened on
// that table carries on where the last one stopped.
//
// What a client should be told is a *kerr.Error.
package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// maxNameBytes bounds a name, which is stored with each of the group's rows.
const maxNameBytes = 1024

// Options configure a coordinator. The zero value keeps offsets for good.
type Options struct {
	// Retention, unless zero, is how long an offset lasts that no member uses.
	Retention time.Duration
	// OnFailure, unless nil, is told of each failed write that no request reports.
	// The write is tried again later.
	OnFailure func(error)
}

// A Coordinator holds every group. It is safe for concurrent use.
type Coordinator struct {
	table.Storage
	table  *table.Table[row, value]
	opts   Options
	agenda *agenda

	// serving is done once Close has begun.
	serving context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex // never held while waiting for a group's lock
	groups map[string]*group
}

// A group's lock is held while its rows are written, so that no rebalance comes
// between a commit's check and its effect.
type group struct {
	name string
	slot slot // guarded by the agenda's lock

	mu sync.Mutex
	// exists is false for a group that has only been asked about, or has been deleted.
	// Such a one is dropped from the coordinator when its lock is released.
	exists, dropped bool
	membership
	// stored has the rows of the membership as the table has them.
	stored  map[row]value
	offsets ledger
	chores  chores
}

func newGroup(name string) *group { return &group{name: name, membership: membership{state: empty}} }

// Open loads the groups from their log, which it creates if need be. If the
// table stays offline, every request fails until it has been reopened.
func Open(home table.Home, logOpts log.Options, opts Options) (*Coordinator, error) {
	if opts.OnFailure == nil {
		opts.OnFailure = func(error) {}
	}
	c := &Coordinator{opts: opts, agenda: newAgenda(), groups: map[string]*group{}}
	t, err := table.OpenOrOffline(home, logOpts, tableOwner{Coordinator: c})
	if err != nil {
		return nil, err
	}
	c.Storage = t
	c.table = t
	c.serving, c.stop = context.WithCancel(context.Background())
	c.running.Go(func() { c.agenda.run(c.serving, c.attend) })
	return c, nil
}

// Close answers the requests that wait, and all later ones, with NOT_COORDINATOR.
// It closes the log, and returns once nothing of the coordinator is running.
func (c *Coordinator) Close() error {
	c.stop()
	// The log is closed first, which ends any write that the agenda waits for.
	defer c.running.Wait()
	return c.table.Close()
}

func (c *Coordinator) isClosed() bool { return c.serving.Err() != nil }

// ready returns why the coordinator cannot answer, or nil.
func (c *Coordinator) ready() error {
	if c.isClosed() {
		return kerr.NotCoordinator
	}
	return c.table.Loaded()
}

// CheckName refuses a name that no group with members or transactions can have.
func CheckName(name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) {
		return fmt.Errorf("a group id is 1 to %d bytes of UTF-8: %w", maxNameBytes, kerr.InvalidGroupID)
	}
	return nil
}

// with runs use under the group's lock. An unknown group is shown as an empty one
// that does not exist.
func (c *Coordinator) with(name string, use func(*group) error) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return c.withChecked(name, use)
}

// withOffsetsOf is with for the requests in which Kafka allows the empty name, which
// old clients commit under when they have no group.
func (c *Coordinator) withOffsetsOf(name string, use func(*group) error) error {
	if name == "" {
		return c.withChecked(name, use)
	}
	return c.with(name, use)
}

func (c *Coordinator) withChecked(name string, use func(*group) error) error {
	if err := c.ready(); err != nil {
		return err
	}
	g := c.lock(name)
	defer c.unlock(g)
	return use(g)
}

func (c *Coordinator) find(name string) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[name]
	if g == nil {
		g = newGroup(name)
		c.groups[name] = g
	}
	return g
}

// lock returns a group with its lock held. A group that was dropped during the wait
// is no longer in the map, so it is looked up again.
func (c *Coordinator) lock(name string) *group {
	for {
		g := c.find(name)
		g.mu.Lock()
		if !g.dropped {
			return g
		}
		g.mu.Unlock()
	}
}

// unlock brings the agenda up to date with a group, and drops one that does not exist.
func (c *Coordinator) unlock(g *group) {
	defer g.mu.Unlock()
	c.plan(g)
	if !g.exists {
		c.mu.Lock()
		defer c.mu.Unlock()
		g.dropped = true
		delete(c.groups, g.name)
	}
}

// each visits every group that exists, and returns the first error.
func (c *Coordinator) each(visit func(*group) error) (err error) {
	c.mu.Lock()
	names := slices.Collect(maps.Keys(c.groups))
	c.mu.Unlock()
	for _, name := range names {
		g := c.lock(name)
		if g.exists {
			err = cmp.Or(err, visit(g))
		}
		c.unlock(g)
	}
	return err
}
