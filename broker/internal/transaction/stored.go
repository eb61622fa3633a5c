package transaction

import (
	"maps"
	"slices"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// tableOwner is the coordinator as its table sees it.
type tableOwner struct {
	*Coordinator
	table.JSON[string, txnState]
}

func (c tableOwner) Load(l *log.Log) error {
	rows, err := table.Read(l, c)
	if err != nil {
		return err
	}
	c.reserved.resume(rows[reservationKey])
	delete(rows, reservationKey)
	for id, st := range rows {
		c.publish(c.find(id), st)
	}
	return nil
}

func (c tableOwner) Rows() map[string]txnState {
	c.mu.RLock()
	sessions := slices.Collect(maps.Values(c.sessions))
	c.mu.RUnlock()
	rows := map[string]txnState{reservationKey: c.reserved.row()}
	for _, s := range sessions {
		// The lock's holder may have written a state that it has yet to publish.
		s.mu.Lock()
		if s.known() {
			rows[s.id] = s.txnState
		}
		s.mu.Unlock()
	}
	return rows
}

// ReadReservation returns the first producer id that a coordinator which reserves them in its own
// log cannot have handed out.
func ReadReservation(l *log.Log) (int64, error) {
	rows, err := table.Read(l, tableOwner{})
	return rows[reservationKey].Producer.ID, err
}
