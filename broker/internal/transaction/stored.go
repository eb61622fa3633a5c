package transaction

import (
	"iter"
	"maps"
	"slices"

	"github.com/strake/strake/broker/internal/table"
)

// tableOwner is the coordinator as its table sees it.
type tableOwner struct{ *Coordinator }

func (c tableOwner) Load(changes iter.Seq2[table.Change[string, status], error]) error {
	rows, err := table.Fold(changes)
	if err != nil {
		return err
	}
	c.ids.resume(rows[reservationKey])
	delete(rows, reservationKey)
	for id, st := range rows {
		c.publish(c.find(id), st)
	}
	return nil
}

func (c tableOwner) Rows() map[string]status {
	c.mu.RLock()
	sessions := slices.Collect(maps.Values(c.sessions))
	c.mu.RUnlock()
	rows := map[string]status{reservationKey: c.ids.reservation()}
	for _, s := range sessions {
		s.mu.Lock() // its holder may have written a status that it has yet to publish
		if s.known() {
			rows[s.id] = s.status
		}
		s.mu.Unlock()
	}
	return rows
}
