package broker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/broker/placement"
)

// place returns a copy of t with count more partitions.
func (c *Catalog) place(t Topic, count, factor int, explicit placement.Assignment) (Topic, error) {
	if count < 1 {
		return Topic{}, fmt.Errorf("%w: %d", ErrInvalidPartitions, count)
	}
	if count > c.opts.MaxPartitions-c.partitions {
		return Topic{}, fmt.Errorf("%w: the broker has %d, and %d more would pass its limit of %d (MaxPartitions)",
			ErrPartitionLimit, c.partitions, count, c.opts.MaxPartitions)
	}
	added, err := explicit, error(nil)
	if len(explicit) == 0 {
		added, err = c.assign(t.Replicas, count, factor)
	} else {
		err = c.checkAssignment(explicit, count, factor)
	}
	if err != nil {
		return Topic{}, err
	}
	first := len(t.Replicas)
	t.Replicas = slices.Concat(t.Replicas, added)
	if err := c.checkOptions(t, first); err != nil {
		return Topic{}, err
	}
	if err := c.checkVacant(t.Name, c.hosted(t, first)); err != nil {
		return Topic{}, err
	}
	return t.clone(), nil
}

func (c *Catalog) assign(existing placement.Assignment, count, factor int) (placement.Assignment, error) {
	live := c.liveBrokers()
	req := placement.Request{Partitions: count, ReplicationFactor: factor, StartIndex: placement.RandomStart, Existing: existing}
	for _, id := range slices.Sorted(maps.Keys(live)) {
		req.Brokers = append(req.Brokers, placement.Broker{ID: id, Rack: live[id].Rack})
	}
	if c.opts.MayHost != nil {
		req.MayHost = func(b placement.Broker) bool { return c.opts.MayHost(live[b.ID]) }
	}
	added, err := placement.Assign(req)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidReplicationFactor, err)
	}
	return added, nil
}

func (c *Catalog) checkAssignment(a placement.Assignment, count, factor int) error {
	if len(a) != count {
		return fmt.Errorf("%w: it places %d partitions, not %d", ErrInvalidAssignment, len(a), count)
	}
	live := c.liveBrokers()
	for _, ids := range a {
		if len(ids) == 0 || len(ids) != factor {
			return fmt.Errorf("%w: a partition has %d replicas, not %d", ErrInvalidAssignment, len(ids), max(factor, 1))
		}
		for i, id := range ids {
			if _, alive := live[id]; !alive {
				return fmt.Errorf("%w: broker %d is not alive", ErrInvalidAssignment, id)
			}
			if slices.Contains(ids[:i], id) {
				return fmt.Errorf("%w: a partition has broker %d twice", ErrInvalidAssignment, id)
			}
		}
	}
	return nil
}
