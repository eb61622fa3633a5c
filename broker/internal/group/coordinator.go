// Package group coordinates consumer groups by Kafka's classic protocol, and
// stores their offsets.
//
// Membership lives in memory alone: after a restart every member is unknown,
// and joins again. What a client should be told is a *kerr.Error.
package group

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// maxNameBytes bounds a name, which is stored with each of the group's offsets.
const maxNameBytes = 1024

// A Coordinator holds every group. It is safe for concurrent use.
type Coordinator struct {
	table.Storage
	table *table.Table[row, entry]

	mu     sync.Mutex // never held while waiting for a group's lock
	groups map[string]*group
}

// A group exists while it has members or offsets. Its lock is held while an
// offset is written, so that no rebalance comes between a commit's check and
// its effect.
type group struct {
	mu      sync.Mutex
	name    string
	dropped bool
	membership
	offsets map[row]entry
}

// Open loads the offsets from their log, which it creates if need be. If the
// table stays offline, every request fails until it has been reopened.
func Open(opener table.Opener, opts log.Options) (*Coordinator, error) {
	c := &Coordinator{groups: map[string]*group{}}
	t, err := table.OpenOrOffline(opener, opts, tableOwner{Coordinator: c})
	if err != nil {
		return nil, err
	}
	c.Storage = t
	c.table = t
	return c, nil
}

func (c *Coordinator) find(name string) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[name]
	if g == nil {
		g = &group{name: name, membership: newMembership(), offsets: map[row]entry{}}
		c.groups[name] = g
	}
	return g
}

// CheckName refuses a name that no group can have.
func CheckName(name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) {
		return fmt.Errorf("a group id is 1 to %d bytes of UTF-8: %w", maxNameBytes, kerr.InvalidGroupID)
	}
	return nil
}

// with runs use under the group's lock. An unknown group is shown as a vacant one.
func (c *Coordinator) with(name string, use func(*group) error) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if err := c.table.Loaded(); err != nil {
		return err
	}
	g := c.lock(name)
	defer c.unlock(g)
	return use(g)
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

// unlock drops a group that has been left vacant.
func (c *Coordinator) unlock(g *group) {
	defer g.mu.Unlock()
	if g.vacant() {
		c.mu.Lock()
		defer c.mu.Unlock()
		g.dropped = true
		delete(c.groups, g.name)
	}
}

func (g *group) vacant() bool { return len(g.members)+len(g.invited)+len(g.offsets) == 0 }

// each visits every group, and returns the first error.
func (c *Coordinator) each(visit func(*group) error) (err error) {
	if err := c.table.Loaded(); err != nil {
		return err
	}
	c.mu.Lock()
	names := slices.Collect(maps.Keys(c.groups))
	c.mu.Unlock()
	for _, name := range names {
		err = cmp.Or(err, c.with(name, visit))
	}
	return err
}

// Expire removes the members whose time has run out. Call it often.
func (c *Coordinator) Expire(now time.Time) {
	_ = c.each(func(g *group) error {
		// This fails only while the offsets are not loaded, and no group has members then.
		g.expire(now)
		return nil
	})
}

// List returns the groups, by name.
func (c *Coordinator) List() (listed []kmsg.ListGroupsResponseGroup, err error) {
	err = c.each(func(g *group) error {
		if !g.vacant() {
			listed = append(listed, kmsg.ListGroupsResponseGroup{Group: g.name, ProtocolType: g.protocolType, GroupState: string(g.state)})
		}
		return nil
	})
	slices.SortFunc(listed, func(a, b kmsg.ListGroupsResponseGroup) int { return cmp.Compare(a.Group, b.Group) })
	return listed, err
}

// Describe returns a group and its members. An unknown group is "Dead".
func (c *Coordinator) Describe(name string) (kmsg.DescribeGroupsResponseGroup, error) {
	d := kmsg.NewDescribeGroupsResponseGroup()
	d.Group = name
	d.State = "Dead"
	err := c.with(name, func(g *group) error {
		if g.vacant() {
			return nil
		}
		d.State = string(g.state)
		d.ProtocolType = g.protocolType
		for _, m := range g.members {
			described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, ClientID: m.client.ID, ClientHost: m.client.Host}
			if g.state == stable {
				d.Protocol = g.protocol
				described.ProtocolMetadata, _ = m.metadata(g.protocol)
				described.MemberAssignment = m.assignment
			}
			d.Members = append(d.Members, described)
		}
		return nil
	})
	return d, err
}

// Delete removes a group that has no members, with its committed offsets.
func (c *Coordinator) Delete(name string) error {
	return c.with(name, func(g *group) error {
		switch {
		case g.vacant():
			return kerr.GroupIDNotFound
		case len(g.members) > 0:
			return kerr.NonEmptyGroup
		}
		return c.remove(g, func(r row) bool { return !r.pending() })
	})
}
