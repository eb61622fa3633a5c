package transaction

import (
	"sync"

	"github.com/strake/strake/broker/internal/table"
)

const (
	// reservationKey is no transactional id. Its row has the first producer id
	// that cannot have been handed out.
	reservationKey = ""
	idsPerWrite    = 1000
)

// An idSource hands out each producer id once, whatever crashes.
type idSource struct {
	table *table.Table[string, status]

	mu             sync.Mutex
	next, reserved int64
}

// NewProducer returns a producer id that has never been used.
func (c *Coordinator) NewProducer() (Producer, error) {
	ids := &c.ids
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.next == ids.reserved {
		reservation := status{Producer: Producer{ID: ids.reserved + idsPerWrite}}
		if err := ids.table.Write(map[string]*status{reservationKey: &reservation}); err != nil {
			return Producer{}, err
		}
		ids.reserved = reservation.Producer.ID
	}
	ids.next++
	return Producer{ID: ids.next - 1}, nil
}
