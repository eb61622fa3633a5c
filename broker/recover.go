package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/internal/layout"
)

// healthyRoom is what a batch of the default limit takes.
const healthyRoom = 1 << 20

// Check returns an error if the catalog's own log has failed, or if the disk of
// the data directory does not take one more MiB. It waits for no change.
func (c *Catalog) Check() error {
	c.mu.RLock()
	closed := c.closed
	c.mu.RUnlock()
	if closed {
		return ErrClosed
	}
	if err := c.journal.err(); err != nil {
		return fmt.Errorf("%s: %w", journalName, err)
	}
	return c.room.check(healthyRoom)
}

// Recover reopens the catalog's own log if that has failed, and finishes what
// deletions and failed changes had to leave undone. A change that had failed is
// then undone for good. The context bounds the wait for an object store.
func (c *Catalog) Recover(ctx context.Context) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.closed {
		return ErrClosed
	}
	// The sweeps come first too, since the log may need the room that they free.
	swept := c.sweepDebris(ctx, func(name string) bool { return !c.journal.doubtful[name] })
	doubtful := maps.Clone(c.journal.doubtful)
	if err := c.journal.reopen(); err != nil {
		return errors.Join(err, swept)
	}
	return errors.Join(swept, c.sweepDebris(ctx, func(name string) bool { return doubtful[name] }), c.journal.flush())
}

func (c *Catalog) sweepDebris(ctx context.Context, chosen func(name string) bool) (err error) {
	for _, name := range slices.Sorted(maps.Keys(c.remains)) {
		if len(c.remains[name].Debris) > 0 && chosen(name) {
			err = errors.Join(err, c.sweep(ctx, name))
		}
	}
	return err
}

// Reopen opens a replica again if it is offline or its log has failed, and
// otherwise does nothing. The failed log is closed, so get the new one from
// [Catalog.Log]. Like a restart, it may lose records that were never synced. If it
// fails, the replica is offline.
func (c *Catalog) Reopen(topic string, partition int32) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	e, err := c.findPartition(topic, partition)
	if err != nil {
		return err
	}
	old := e.local[partition]
	failure := old.failure()
	if failure == nil || errors.Is(failure, ErrNotHosted) {
		return failure
	}
	if old.log != nil {
		c.publish(topic, e.with(partition, newReplica(nil, failure)))
		_ = old.close() // it can only repeat the failure
	}
	// A backup that is still being copied into place would pass for a log of
	// Kafka's, whose end is cut off as a torn write.
	owned, err := c.partitionDir(topic, partition).Has(layout.OwnerFile)
	if !owned {
		return errors.Join(failure, err)
	}
	reopened := newReplica(c.openExisting(e.Topic, partition))
	c.publish(topic, e.with(partition, reopened))
	return reopened.err
}
