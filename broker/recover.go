package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log"
)

// healthyRoom is what a batch of the default limit takes.
const healthyRoom = 1 << 20

// Check returns an error if the volume or the catalog's own log has failed, or if the
// disk of the data directory does not take one more MiB. It waits for no change.
func (c *Catalog) Check() error {
	c.mu.RLock()
	closed := c.closed
	c.mu.RUnlock()
	if closed {
		return ErrClosed
	}
	if err := c.home.err(); err != nil {
		return fmt.Errorf("volume: %w", err)
	}
	if err := c.store.Err(); err != nil {
		return fmt.Errorf("%s: %w", catalogLog, err)
	}
	return c.room.check(healthyRoom)
}

// Recover reopens the catalog's own log if that has failed, and finishes what
// deletions and failed changes had to leave undone. A change that had failed is
// then undone for good. The context bounds the wait for an object store.
//
// If the volume's journal has failed, it first reopens the volume, which closes and
// replaces every log as [Catalog.Reopen] does one. If that fails, all are offline.
func (c *Catalog) Recover(ctx context.Context) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.closed {
		return ErrClosed
	}
	if _, err := c.reopenVolume(); err != nil {
		return err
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
//
// If the volume's journal has failed, it reopens all the logs, as [Catalog.Recover] does.
func (c *Catalog) Reopen(topic string, partition int32) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	e, err := c.findPartition(topic, partition)
	if err != nil {
		return err
	}
	if replaced, err := c.reopenVolume(); err != nil {
		return err
	} else if replaced {
		return errors.Join(c.byName[topic].local[partition].err, c.store.Reopen())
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
	tp := TopicPartition{topic, partition}
	if err := c.checkOwned(tp); err != nil {
		// A cluster copies a replica again once that is known to be missing.
		if old.log != nil && errors.Is(err, fs.ErrNotExist) {
			c.publish(topic, e.with(partition, newReplica(nil, errors.Join(failure, err))))
		}
		return errors.Join(failure, err)
	}
	var l *log.Log
	opts, err := c.logOptions(e.Topic, partition)
	if err == nil {
		l, err = c.openExisting(tp, opts)
	}
	reopened := newReplica(l, err)
	// Publishing copies the topic's replicas, of which thousands may fail again and again.
	if old.err == nil || reopened.err == nil || reopened.err.Error() != old.err.Error() {
		c.publish(topic, e.with(partition, reopened))
	}
	return reopened.err
}

// checkOwned refuses a directory that Strake did not write last. A backup that is still
// being copied into place would pass for a log of Kafka's, whose end is cut off as a
// torn write.
func (c *Catalog) checkOwned(tp TopicPartition) error {
	dir := c.partitionDir(tp.Topic, tp.Partition)
	owned, err := dir.Has(layout.OwnerFile)
	if owned || err != nil {
		return err
	}
	if _, err := dir.FS.Stat(dir.Path); err != nil {
		return err
	}
	return fmt.Errorf("%s has no log that Strake wrote last, and any other is opened only at a start", dir.Path)
}
