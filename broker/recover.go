package broker

import (
	"context"
	"errors"
	"fmt"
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
	if err := c.store.Err(); err != nil {
		return fmt.Errorf("%s: %w", catalogLog, err)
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
	// Directories that no failed write concerns are removed first, since the log may need
	// their room.
	inDoubt := c.store.namesInDoubt()
	var swept error
	for _, name := range c.store.withLeftovers() {
		if len(c.store.get(name).leftovers.Orphaned) > 0 && !slices.Contains(inDoubt, name) {
			swept = errors.Join(swept, c.sweep(ctx, name))
		}
	}
	if err := c.store.Reopen(); err != nil {
		return errors.Join(err, swept)
	}
	for _, name := range inDoubt {
		swept = errors.Join(swept, c.sweep(ctx, name))
	}
	return errors.Join(swept, c.store.flush())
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
		// Closing a failed log only repeats its error.
		_ = old.close()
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
