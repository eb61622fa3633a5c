package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// List returns the groups, by name.
func (c *Coordinator) List() (listed []kmsg.ListGroupsResponseGroup, err error) {
	if err := c.ready(); err != nil {
		return nil, err
	}
	err = c.each(func(g *group) error {
		listed = append(listed, kmsg.ListGroupsResponseGroup{
			Group: g.name, ProtocolType: g.protocolType, GroupState: string(g.state), GroupType: "classic",
		})
		return nil
	})
	slices.SortFunc(listed, func(a, b kmsg.ListGroupsResponseGroup) int { return cmp.Compare(a.Group, b.Group) })
	return listed, err
}

// Describe returns a group and its members. An unknown group is "Dead", and comes
// with [kerr.GroupIDNotFound].
func (c *Coordinator) Describe(name string) (kmsg.DescribeGroupsResponseGroup, error) {
	d := kmsg.NewDescribeGroupsResponseGroup()
	d.Group = name
	d.State = "Dead"
	err := c.withOffsetsOf(name, func(g *group) error {
		if !g.exists {
			return kerr.GroupIDNotFound
		}
		d.State = string(g.state)
		d.ProtocolType = g.protocolType
		for _, m := range g.bySeniority() {
			described := kmsg.DescribeGroupsResponseGroupMember{
				MemberID: m.id, InstanceID: m.instance, ClientID: m.client.ID, ClientHost: m.client.Host, MemberAssignment: m.assignment,
			}
			if g.state == stable {
				d.Protocol = g.protocol
				described.ProtocolMetadata = m.metadata(g.protocol)
			}
			d.Members = append(d.Members, described)
		}
		return nil
	})
	return d, err
}

// Delete removes a group that has no members, with its offsets.
func (c *Coordinator) Delete(name string) error {
	return c.withOffsetsOf(name, func(g *group) error {
		switch {
		case !g.exists:
			return kerr.GroupIDNotFound
		case len(g.members) > 0:
			return kerr.NonEmptyGroup
		}
		return c.erase(g)
	})
}

// erase deletes a group that has no members. Its offsets go first, so that a crash
// leaves none without the time from which they expire.
func (c *Coordinator) erase(g *group) error {
	if err := c.remove(g, g.offsetRows(func(row) bool { return true })); err != nil {
		return err
	}
	if err := c.remove(g, slices.Collect(maps.Keys(g.stored))); err != nil {
		return err
	}
	g.exists = false
	return nil
}
