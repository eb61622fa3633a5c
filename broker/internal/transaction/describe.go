package transaction

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker/internal/table"
)

// stateNames has Kafka's name for each phase.
var stateNames = map[phase]string{
	idle: "Empty", ongoing: "Ongoing",
	committing: "PrepareCommit", aborting: "PrepareAbort",
	committed: "CompleteCommit", aborted: "CompleteAbort",
}

// IsState reports whether Kafka has a state of that name. No id is ever seen in two of them.
func IsState(name string) bool {
	return name == "Dead" || name == "PrepareEpochFence" || slices.Contains(slices.Collect(maps.Values(stateNames)), name)
}

// A Description is a transactional id at one moment.
type Description struct {
	ID       string
	Producer Producer
	// State is Kafka's name for it.
	State   string
	Timeout time.Duration
	// Began is when the latest transaction was opened, or zero if the producer has had none.
	Began time.Time
	// Partitions are sorted, and must not be changed. After a decision they are those that
	// still lack their marker.
	Partitions []table.Partition
}

func (st *txnState) describe(id string) Description {
	d := Description{ID: id, Producer: st.Producer, State: stateNames[st.Phase], Timeout: st.Timeout, Partitions: st.Partitions}
	if st.Phase != idle {
		d.Began = cmp.Or(st.Began, st.Since)
	}
	return d
}

// Describe returns the state of an id. It does not wait for a request that is changing it.
func (c *Coordinator) Describe(id string) (Description, error) {
	if id == "" {
		return Description{}, kerr.InvalidRequest
	}
	if err := c.serving(); err != nil {
		return Description{}, err
	}
	st := c.peek(id)
	if !st.known() {
		return Description{}, kerr.TransactionalIDNotFound
	}
	return st.describe(id), nil
}

// List describes every id, in order.
func (c *Coordinator) List() ([]Description, error) {
	if err := c.serving(); err != nil {
		return nil, err
	}
	c.mu.RLock()
	all := make([]Description, len(c.schedule))
	for i, s := range c.schedule {
		all[i] = s.describe(s.id)
	}
	c.mu.RUnlock()
	slices.SortFunc(all, func(a, b Description) int { return cmp.Compare(a.ID, b.ID) })
	return all, nil
}
