package transaction

import "sync"

const (
	// reservationKey is a key that no transactional id can be. Its row has the first
	// producer id that cannot have been handed out.
	reservationKey = ""
	idsPerWrite    = 1000
)

// An idSource hands out each producer id once, even across crashes.
type idSource struct {
	mu             sync.Mutex
	next, reserved int64
}

// resume goes on from a stored reservation.
func (ids *idSource) resume(reservation txnState) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	ids.next = reservation.Producer.ID
	ids.reserved = reservation.Producer.ID
}

func (ids *idSource) reservation() txnState {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	return txnState{Producer: Producer{ID: ids.reserved}}
}

// NewProducer returns a producer id that has never been used.
func (c *Coordinator) NewProducer() (Producer, error) {
	if err := c.table.Loaded(); err != nil {
		return Producer{}, err
	}
	ids := &c.ids
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.next == ids.reserved {
		reservation := txnState{Producer: Producer{ID: ids.reserved + idsPerWrite}}
		if err := c.table.Write(map[string]*txnState{reservationKey: &reservation}); err != nil {
			return Producer{}, err
		}
		ids.reserved = reservation.Producer.ID
	}
	ids.next++
	return Producer{ID: ids.next - 1}, nil
}
