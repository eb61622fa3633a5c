package transaction

import "sync"

const (
	// reservationKey is a key that no transactional id can be. Its row has the first
	// producer id that the coordinator cannot have handed out.
	reservationKey = ""
	idsPerWrite    = 1000
)

// IDs hands out each producer id once, from blocks. It is safe for concurrent use.
type IDs struct {
	reserve func() (first, end int64, err error)

	mu        sync.Mutex // is held across reserve
	next, end int64
}

// NewIDs returns a source that calls reserve whenever it has run out. No id of a block
// may ever be in another, even after a crash.
func NewIDs(reserve func() (first, end int64, err error)) *IDs { return &IDs{reserve: reserve} }

// Next returns a producer id that has never been used, at its first epoch.
func (ids *IDs) Next() (Producer, error) {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	if ids.next == ids.end {
		first, end, err := ids.reserve()
		if err != nil {
			return Producer{}, err
		}
		ids.next, ids.end = first, end
	}
	ids.next++
	return Producer{ID: ids.next - 1}, nil
}

// A reservation is the row that keeps the coordinator's own blocks apart.
type reservation struct {
	mu  sync.Mutex // is held across the row's write
	end int64
}

func (r *reservation) resume(row txnState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end = row.Producer.ID
}

func (r *reservation) row() txnState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return txnState{Producer: Producer{ID: r.end}}
}

// reserve takes the next block from the coordinator's own log.
func (c *Coordinator) reserve() (first, end int64, err error) {
	r := &c.reserved
	r.mu.Lock()
	defer r.mu.Unlock()
	first, end = r.end, r.end+idsPerWrite
	if err := c.table.Write(map[string]*txnState{reservationKey: {Producer: Producer{ID: end}}}); err != nil {
		return 0, 0, err
	}
	r.end = end
	return first, end, nil
}

// NewProducer returns a producer id that has never been used.
func (c *Coordinator) NewProducer() (Producer, error) {
	if err := c.serving(); err != nil {
		return Producer{}, err
	}
	return c.ids.Next()
}
