package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// These keep a write that need not be atomic within the batch limit.
const (
	rowsPerWrite  = 250
	bytesPerWrite = 1 << 20
)

// write is the only way in which a group's rows change, in the table and in memory.
func (c *Coordinator) write(g *group, changes map[row]*value) error {
	if err := c.table.Write(changes); err != nil {
		if c.isClosed() {
			return kerr.NotCoordinator
		}
		return err
	}
	for r, v := range changes {
		g.set(r, v)
	}
	return nil
}

func (g *group) set(r row, v *value) {
	g.exists = g.exists || v != nil
	switch {
	case r.isOffset() && v == nil:
		g.offsets.remove(r)
	case r.isOffset():
		g.offsets.add(r, v.entry)
	case v == nil:
		delete(g.stored, r)
	default:
		put(&g.stored, r, *v)
	}
}

// remove deletes any number of rows.
func (c *Coordinator) remove(g *group, rows []row) error {
	return c.rewrite(g, rows, func(r row, changes map[row]*value) { changes[r] = nil })
}

// rewrite changes any number of rows, each atomically.
func (c *Coordinator) rewrite(g *group, rows []row, change func(row, map[row]*value)) error {
	for chunk := range slices.Chunk(rows, rowsPerWrite) {
		changes := map[row]*value{}
		for _, r := range chunk {
			change(r, changes)
		}
		if err := c.write(g, changes); err != nil {
			return err
		}
	}
	return nil
}

// save writes the rows of a membership that are out of date. A large group takes several
// writes, and if only some of them last it is loaded as one that must rebalance.
func (c *Coordinator) save(g *group) error {
	if len(g.unsaved) == 0 {
		return nil
	}
	changes, size := map[row]*value{}, 0
	for _, id := range g.savingOrder() {
		r, v := row{Group: g.name, Member: id}, g.valueOf(id)
		if _, isStored := g.stored[r]; v == nil && !isStored {
			continue
		}
		if size >= bytesPerWrite {
			if err := c.write(g, changes); err != nil {
				return err
			}
			changes, size = map[row]*value{}, 0
		}
		changes[r] = v
		size += roughSize(r, v)
	}
	if err := c.write(g, changes); err != nil {
		return err
	}
	g.unsaved = nil
	return nil
}

// savingOrder puts the members who are gone first, so that the table never has two with
// one instance id, and the group's own row last.
func (g *membership) savingOrder() []string {
	var gone, present, own []string
	for id := range g.unsaved {
		switch {
		case id == headID:
			own = append(own, id)
		case g.members[id] == nil:
			gone = append(gone, id)
		default:
			present = append(present, id)
		}
	}
	return slices.Concat(gone, present, own)
}

func roughSize(r row, v *value) int {
	const fieldNames = 256
	size := fieldNames + len(r.Group) + len(r.Member)
	if v != nil && v.seat != nil {
		size += len(v.seat.ClientID) + len(v.seat.ProtocolType) + len(v.seat.Assignment)
		for _, p := range v.seat.Protocols {
			size += len(p.Name) + len(p.Metadata)
		}
	}
	return size
}

// tableOwner is the coordinator as its table sees it.
type tableOwner struct {
	*Coordinator
	format
}

func (c tableOwner) Load(l *log.Log) error {
	h := newHistory()
	if err := table.Replay(l, h.apply); err != nil {
		return err
	}
	// No request and no visit reaches these groups before they are complete.
	loaded := map[string]*group{}
	for r, v := range h.orderedRows() {
		if loaded[r.Group] == nil {
			loaded[r.Group] = newGroup(r.Group)
		}
		loaded[r.Group].set(r, &v)
	}
	now := time.Now()
	for _, g := range loaded {
		g.restore(g.stored, now)
		g.chores = chores{sweepAt: now, vacantSince: g.since}
	}
	c.mu.Lock()
	c.groups = loaded
	c.mu.Unlock()
	// Releasing a group's lock puts it on the agenda if it needs that.
	return c.each(func(*group) error { return nil })
}

func (c tableOwner) Rows() map[row]value {
	rows := map[row]value{}
	_ = c.each(func(g *group) error { // No visit returns an error.
		maps.Copy(rows, g.stored)
		for r, e := range g.offsets.all(g.name) {
			rows[r] = value{entry: e}
		}
		return nil
	})
	return rows
}

// ReadOffsets returns the committed offsets in a coordinator's log, by group. The log
// may be read-only. Offsets that an open transaction holds back are left out.
func ReadOffsets(l *log.Log) (map[string]map[table.Partition]Offset, error) {
	rows, err := table.Read(l, format{})
	if err != nil {
		return nil, err
	}
	groups := map[string]map[table.Partition]Offset{}
	for r, v := range rows {
		if !r.isOffset() || r.pending() {
			continue
		}
		if groups[r.Group] == nil {
			groups[r.Group] = map[table.Partition]Offset{}
		}
		groups[r.Group][r.Partition] = v.Offset
	}
	return groups, nil
}
