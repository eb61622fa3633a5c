package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
)

// An Offset is a group's position: the next offset to read.
type Offset struct {
	Offset      int64  `json:"offset"`
	LeaderEpoch int32  `json:"leader_epoch"`
	Metadata    []byte `json:"metadata,omitempty"`
}

// A Commit is the offsets that one request stores.
type Commit struct {
	Group string
	// MemberID is empty, InstanceID nil and Generation negative for a client outside the group.
	MemberID   string
	InstanceID *string
	Generation int32
	// Transaction, unless empty, holds the offsets back until [Coordinator.EndTransaction].
	Transaction string
	Offsets     map[table.Partition]Offset
}

// Commit stores all the offsets or none. A generation of a group that does not exist
// gives [kerr.GroupIDNotFound].
func (c *Coordinator) Commit(commit Commit) error {
	if commit.Transaction != "" {
		if err := CheckName(commit.Group); err != nil {
			return err
		}
	}
	return c.withOffsetsOf(commit.Group, func(g *group) error {
		now := time.Now()
		if !g.exists && commit.Generation >= 0 {
			return kerr.GroupIDNotFound
		}
		if err := g.checkCommit(commit, now); err != nil {
			return err
		}
		if m := g.members[commit.MemberID]; m != nil {
			// Its heartbeats wait behind this request, for as long as the writes take.
			defer func() { g.renew(m, time.Now()) }()
		}
		// Otherwise a restart could bring back a member whose successor has committed.
		if err := c.save(g); err != nil {
			return err
		}
		return c.write(g, g.changesFor(commit, now))
	})
}

func (g *membership) checkCommit(commit Commit, now time.Time) error {
	transactional := commit.Transaction != ""
	anonymous := commit.MemberID == "" && commit.InstanceID == nil
	// Producers from before KIP-447 do not say which member they commit for.
	if commit.Generation < 0 && (g.state == empty || transactional && anonymous) {
		return nil
	}
	_, err := g.hear(Identity{commit.MemberID, commit.InstanceID}, commit.Generation, now)
	if err == nil && g.state == syncing && !transactional {
		return kerr.RebalanceInProgress
	}
	return err
}

// changesFor lets the later of two commits win, even if the earlier one's transaction
// ends after it.
func (g *group) changesFor(commit Commit, now time.Time) map[row]*value {
	e := entry{Time: now.UnixMilli()}
	if commit.Transaction != "" {
		e.Order = g.offsets.order + 1
	}
	if g.name == "" {
		e.Version = formatVersion
	}
	changes := make(map[row]*value, len(commit.Offsets))
	for p, offset := range commit.Offsets {
		e.Offset = offset
		changes[row{Group: g.name, Partition: p, Transaction: commit.Transaction}] = &value{entry: e}
		if commit.Transaction == "" {
			for _, r := range g.pendingRows(p) {
				changes[r] = nil
			}
		}
	}
	return changes
}

func (g *group) pendingRows(p table.Partition) (rows []row) {
	for _, transaction := range g.offsets.holders(p) {
		rows = append(rows, row{Group: g.name, Partition: p, Transaction: transaction})
	}
	return rows
}

// Offsets returns what a group has committed, and the partitions for which an open
// transaction may change that. Unless only is nil, it looks at no other partitions.
func (c *Coordinator) Offsets(name string, only ...table.Partition) (committed map[table.Partition]Offset, unstable map[table.Partition]bool, err error) {
	committed = map[table.Partition]Offset{}
	unstable = map[table.Partition]bool{}
	err = c.withOffsetsOf(name, func(g *group) error {
		if only == nil {
			for _, r := range g.offsetRows(func(row) bool { return true }) {
				only = append(only, r.Partition)
			}
		}
		for _, p := range only {
			if e, ok := g.offsets.committed[p]; ok {
				committed[p] = e.Offset
			}
			if g.offsets.isHeld(p) {
				unstable[p] = true
			}
		}
		return nil
	})
	return committed, unstable, err
}

// EndTransaction applies or drops the offsets that a transaction holds back in
// a group. One that a later commit has overtaken is dropped. It can be repeated.
func (c *Coordinator) EndTransaction(name, transaction string, commit bool) error {
	return c.with(name, func(g *group) error {
		held := g.offsets.held[transaction]
		var rows []row
		for p := range held {
			rows = append(rows, row{Group: name, Partition: p, Transaction: transaction})
		}
		return c.rewrite(g, rows, func(r row, changes map[row]*value) {
			changes[r] = nil
			if pending := held[r.Partition]; commit && pending.Order > g.offsets.committed[r.Partition].Order {
				changes[r.committed()] = &value{entry: pending}
			}
		})
	})
}

// DeleteOffsets removes a group's offsets in some partitions, with those that open
// transactions hold back. It leaves the topics that a member may be reading, and
// returns them.
func (c *Coordinator) DeleteOffsets(name string, partitions []table.Partition) (subscribed map[string]bool, err error) {
	subscribed = map[string]bool{}
	err = c.with(name, func(g *group) error {
		switch {
		case !g.exists:
			return kerr.GroupIDNotFound
		case g.state != empty && g.protocolType != consumerType:
			return kerr.NonEmptyGroup
		}
		inUse := g.subscriptions()
		var rows []row
		for _, p := range partitions {
			if inUse(p.Topic) {
				subscribed[p.Topic] = true
				continue
			}
			// The pending rows go first. One that outlived the committed row could undo
			// the commit that overtook it.
			rows = append(rows, g.pendingRows(p)...)
			if _, ok := g.offsets.committed[p]; ok {
				rows = append(rows, row{Group: name, Partition: p})
			}
		}
		return c.remove(g, rows)
	})
	return subscribed, err
}

// Forget removes every group's offsets in the topics that are gone, so that a
// new topic of the same name is read from its start.
func (c *Coordinator) Forget(gone func(topic string) bool) error {
	if err := c.ready(); err != nil {
		return err
	}
	return c.each(func(g *group) error {
		return c.remove(g, g.offsetRows(func(r row) bool { return gone(r.Topic) }))
	})
}
