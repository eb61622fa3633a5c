package group

import (
	"iter"

	"github.com/strake/strake/broker/internal/table"
)

// A ledger is a group's offsets as the table has them. The zero value is empty.
type ledger struct {
	committed map[table.Partition]entry
	// held has the offsets of each open transaction that has any.
	held map[string]map[table.Partition]entry
	// order is at least that of every entry.
	order int64
}

func (l *ledger) isEmpty() bool { return len(l.committed)+len(l.held) == 0 }

func (l *ledger) add(r row, e entry) {
	l.order = max(l.order, e.Order)
	if !r.pending() {
		put(&l.committed, r.Partition, e)
		return
	}
	if l.held[r.Transaction] == nil {
		put(&l.held, r.Transaction, map[table.Partition]entry{})
	}
	l.held[r.Transaction][r.Partition] = e
}

func (l *ledger) remove(r row) {
	if !r.pending() {
		delete(l.committed, r.Partition)
		return
	}
	delete(l.held[r.Transaction], r.Partition)
	if len(l.held[r.Transaction]) == 0 {
		delete(l.held, r.Transaction)
	}
}

// holders returns the open transactions that have an offset in a partition.
func (l *ledger) holders(p table.Partition) (transactions []string) {
	for transaction, entries := range l.held {
		if _, ok := entries[p]; ok {
			transactions = append(transactions, transaction)
		}
	}
	return transactions
}

func (l *ledger) isHeld(p table.Partition) bool { return len(l.holders(p)) > 0 }

func (l *ledger) all(group string) iter.Seq2[row, entry] {
	return func(yield func(row, entry) bool) {
		for transaction, entries := range l.held {
			for p, e := range entries {
				if !yield(row{Group: group, Partition: p, Transaction: transaction}, e) {
					return
				}
			}
		}
		for p, e := range l.committed {
			if !yield(row{Group: group, Partition: p}, e) {
				return
			}
		}
	}
}

func (g *group) offsetRows(chosen func(row) bool) (rows []row) {
	for r := range g.offsets.all(g.name) {
		if chosen(r) {
			rows = append(rows, r)
		}
	}
	return rows
}
