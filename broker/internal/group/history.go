package group

import "github.com/strake/strake/record"

// A history replays the table. The first release stored no order, so for its rows
// that is worked out from their positions in the log.
type history struct {
	rows map[row]value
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
	return &history{rows: map[row]value{}, unordered: map[row]int64{}, ended: map[offsetOf]int64{}}
}

func (h *history) apply(stored record.Record) error {
	r, e, err := decode(stored)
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
	if r.isOffset() && e.Order == 0 {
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
func (h *history) orderedRows() map[row]value {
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
