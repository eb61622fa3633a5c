package group

import (
	"maps"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A row is the key of an offset in the table. One inside a transaction has a
// row of its own until that ends.
type row struct {
	Group string `json:"group"`
	table.Partition
	Transaction string `json:"transaction,omitempty"`
}

func (r row) pending() bool { return r.Transaction != "" }

// committed returns the row that a pending one replaces if its transaction commits.
func (r row) committed() row { return row{Group: r.Group, Partition: r.Partition} }

// An entry is the value of a row.
type entry struct {
	Offset
	// Order is greater for the later of two commits to a group's partition. A plain
	// commit has none, since it removes the pending rows that came before it.
	Order int64 `json:"order,omitempty"`
}

// tableOwner is the coordinator as its table sees it.
type tableOwner struct {
	*Coordinator
	table.JSON[row, entry]
}

func (c tableOwner) Load(l *log.Log) error {
	h := newHistory()
	if err := table.Replay(l, h.apply); err != nil {
		return err
	}
	for r, e := range h.orderedRows() {
		g := c.lock(r.Group)
		g.offsets[r] = e
		c.unlock(g)
	}
	return nil
}

func (c tableOwner) Rows() map[row]entry {
	rows := map[row]entry{}
	_ = c.each(func(g *group) error {
		// This cannot fail, since the table has been loaded and no visit returns an error.
		maps.Copy(rows, g.offsets)
		return nil
	})
	return rows
}

// A history replays the table. The first release stored no order, so for its rows
// that is worked out from their positions in the log.
type history struct {
	rows map[row]entry
	// unordered has the positions of the rows that were stored with no order.
	unordered map[row]int64
	// ended has the orders of the pending rows that have gone.
	ended map[offsetOf]int64
}

type offsetOf struct {
	committed row
	offset    int64
}

func newHistory() *history {
	return &history{rows: map[row]entry{}, unordered: map[row]int64{}, ended: map[offsetOf]int64{}}
}

func (h *history) apply(stored record.Record) error {
	r, e, err := table.JSON[row, entry]{}.Decode(stored)
	if err != nil {
		return err
	}
	delete(h.unordered, r)
	if e == nil {
		if old, found := h.rows[r]; found && r.pending() {
			h.ended[offsetOf{r.committed(), old.Offset.Offset}] = old.Order
		}
		delete(h.rows, r)
		return nil
	}
	if e.Order == 0 {
		h.unordered[r] = stored.Offset
		if r.pending() {
			e.Order = stored.Offset + 1
		}
	}
	h.rows[r] = *e
	return nil
}

// orderedRows gives an order to each committed row that was written while another
// transaction's row was pending. Only the end of a transaction did that.
func (h *history) orderedRows() map[row]entry {
	for r, position := range h.unordered {
		if !r.pending() || h.unordered[r.committed()] <= position {
			continue
		}
		pending, committed := h.rows[r], h.rows[r.committed()]
		order, known := h.ended[offsetOf{r.committed(), committed.Offset.Offset}]
		// Compaction has dropped the row that it came from. Consumers move forwards,
		// so the greater offset is taken for the later.
		if !known && committed.Offset.Offset > pending.Offset.Offset {
			order = pending.Order
		}
		committed.Order = max(committed.Order, order)
		h.rows[r.committed()] = committed
	}
	return h.rows
}

// ReadOffsets returns the committed offsets in a coordinator's log, by group. The log
// may be read-only. Offsets that an open transaction holds back are left out.
func ReadOffsets(l *log.Log) (map[string]map[table.Partition]Offset, error) {
	rows, err := table.Read(l, table.JSON[row, entry]{})
	if err != nil {
		return nil, err
	}
	groups := map[string]map[table.Partition]Offset{}
	for r, e := range rows {
		if r.pending() {
			continue
		}
		if groups[r.Group] == nil {
			groups[r.Group] = map[table.Partition]Offset{}
		}
		groups[r.Group][r.Partition] = e.Offset
	}
	return groups, nil
}
