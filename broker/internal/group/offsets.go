package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
)

// MaxMetadataBytes limits [Offset.Metadata], as in Kafka.
const MaxMetadataBytes = 4096

// rowsPerWrite keeps a write that need not be atomic within the batch limit.
const rowsPerWrite = 250

// An Offset is a group's position: the next offset to read.
type Offset struct {
	Offset      int64  `json:"offset"`
	LeaderEpoch int32  `json:"leader_epoch"`
	Metadata    []byte `json:"metadata,omitempty"`
}

// A Commit is the offsets that one request stores.
type Commit struct {
	Group string
	// MemberID is empty and Generation negative for a client outside the group.
	MemberID   string
	Generation int32
	// Transaction, unless empty, holds the offsets back until [Coordinator.EndTransaction].
	Transaction string
	Offsets     map[table.Partition]Offset
}

// Commit stores all the offsets or none.
func (c *Coordinator) Commit(commit Commit) error {
	return c.with(commit.Group, func(g *group) error {
		if err := g.checkCommit(commit); err != nil {
			return err
		}
		// The later of two commits wins, even if the earlier one's transaction ends after it.
		changes, order := map[row]*entry{}, int64(0)
		for r, e := range g.offsets {
			_, replaced := commit.Offsets[r.Partition]
			switch {
			case commit.Transaction != "":
				order = max(order, e.Order)
			case replaced && r.pending():
				changes[r] = nil
			}
		}
		if commit.Transaction != "" {
			order++
		}
		for p, offset := range commit.Offsets {
			changes[row{g.name, p, commit.Transaction}] = &entry{offset, order}
		}
		return c.write(g, changes)
	})
}

func (g *membership) checkCommit(commit Commit) error {
	transactional := commit.Transaction != ""
	if commit.MemberID == "" && commit.Generation < 0 && (g.state == empty || transactional) {
		return nil
	}
	_, err := g.hear(commit.MemberID, commit.Generation, time.Now())
	if err == nil && g.state == syncing && !transactional {
		return kerr.RebalanceInProgress
	}
	return err
}

// Offsets returns what a group has committed, and the partitions for which an
// open transaction may change that.
func (c *Coordinator) Offsets(name string) (committed map[table.Partition]Offset, unstable map[table.Partition]bool, err error) {
	committed = map[table.Partition]Offset{}
	unstable = map[table.Partition]bool{}
	err = c.with(name, func(g *group) error {
		for r, e := range g.offsets {
			if r.pending() {
				unstable[r.Partition] = true
			} else {
				committed[r.Partition] = e.Offset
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
		return c.rewrite(g, func(r row) bool { return r.Transaction == transaction }, func(r row, changes map[row]*entry) {
			changes[r] = nil
			if pending := g.offsets[r]; commit && pending.Order > g.offsets[r.committed()].Order {
				changes[r.committed()] = &pending
			}
		})
	})
}

// Forget removes every group's offsets in the topics that are gone, so that a
// new topic of the same name is read from its start.
func (c *Coordinator) Forget(gone func(topic string) bool) error {
	return c.each(func(g *group) error {
		return c.remove(g, func(r row) bool { return gone(r.Topic) })
	})
}

func (c *Coordinator) remove(g *group, unwanted func(row) bool) error {
	return c.rewrite(g, unwanted, func(r row, changes map[row]*entry) { changes[r] = nil })
}

// rewrite changes any number of rows, each atomically.
func (c *Coordinator) rewrite(g *group, chosen func(row) bool, change func(row, map[row]*entry)) error {
	rows := slices.DeleteFunc(slices.Collect(maps.Keys(g.offsets)), func(r row) bool { return !chosen(r) })
	for chunk := range slices.Chunk(rows, rowsPerWrite) {
		changes := map[row]*entry{}
		for _, r := range chunk {
			change(r, changes)
		}
		if err := c.write(g, changes); err != nil {
			return err
		}
	}
	return nil
}

func (c *Coordinator) write(g *group, changes map[row]*entry) error {
	if err := c.table.Write(changes); err != nil {
		return err
	}
	for r, e := range changes {
		if e == nil {
			delete(g.offsets, r)
		} else {
			g.offsets[r] = *e
		}
	}
	return nil
}
