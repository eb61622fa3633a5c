package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// The leftovers of a name are the directories that the catalog has made for it, and
// that are no topic's partitions. Both lists are ascending.
//
// Directories cannot come and go atomically, so the catalog lists as orphaned those
// that are being made or removed. The write that creates partitions takes them off
// that list, and the one that deletes them puts them on it. After a crash, removing
// the orphaned directories leaves exactly the logs of the topics.
type leftovers struct {
	// Orphaned has the partitions whose logs are to be removed. It is stored in a
	// record of its own.
	Orphaned []int32 `json:"-"`
	// TopicID is that of the orphaned logs. It is zero if it was not recorded.
	TopicID ID `json:"topic_id,omitzero"`
	// Emptied have lost their logs, and stay for someone else's files. A new
	// partition may use one. A log that turns up in one is not the catalog's.
	Emptied []int32 `json:"emptied,omitempty"`
}

func (l leftovers) isEmpty() bool { return len(l.Orphaned)+len(l.Emptied) == 0 }

// withOrphaned adds directories that are about to get or lose a topic's logs.
func (l leftovers) withOrphaned(id ID, partitions []int32) leftovers {
	orphaned := ascending(slices.Concat(l.Orphaned, partitions))
	emptied := slices.DeleteFunc(slices.Clone(l.Emptied), func(p int32) bool { return lists(orphaned, p) })
	return leftovers{Orphaned: orphaned, TopicID: id, Emptied: emptied}
}

func ascending(partitions []int32) []int32 {
	return slices.Compact(slices.Sorted(slices.Values(partitions)))
}

// lists reports whether p is among partitions, which are ascending.
func lists(partitions []int32, p int32) bool {
	_, found := slices.BinarySearch(partitions, p)
	return found
}

// checkVacant refuses directories that are there and are not the catalog's.
func (c *Catalog) checkVacant(topic string, partitions []int32) error {
	r := c.store.get(topic).leftovers
	for _, p := range partitions {
		dir := c.partitionDir(topic, p)
		taken, err := dir.Has(".")
		switch {
		case err != nil:
		case lists(r.Orphaned, p):
			taken = false
		case lists(r.Emptied, p):
			var files []string
			files, err = logFiles(dir)
			taken = len(files) > 0
		case !taken:
			_, notLink := os.Readlink(dir.Path)
			// A dangling link may lead to a disk that is not mounted.
			taken = notLink == nil
		}
		if err != nil {
			return err
		}
		if taken {
			return fmt.Errorf("%w: %s is not in the catalog; move it away first", ErrDirectoryTaken, dir.Path)
		}
	}
	return nil
}

// sweep removes what it can of a name's leftovers, and leaves it to the store's next
// write to record that.
func (c *Catalog) sweep(ctx context.Context, topic string) error {
	// The log may hold a failed write that made partitions of these directories.
	if err := c.store.confirm(topic); err != nil {
		return err
	}
	r := c.store.get(topic)
	old := r.leftovers
	left := leftovers{TopicID: old.TopicID}
	var failures []error
	for _, removed := range c.removeLeftovers(ctx, topic, old) {
		p, emptied, err := removed.partition, removed.emptied, removed.err
		isOrphaned := lists(old.Orphaned, p)
		switch {
		case err != nil && isOrphaned:
			left.Orphaned = append(left.Orphaned, p)
			failures = append(failures, fmt.Errorf("remove what is left of %s: %w", TopicPartition{topic, p}, err))
		case err != nil || emptied:
			left.Emptied = append(left.Emptied, p)
		}
	}
	if len(left.Orphaned) == len(old.Orphaned) && len(left.Emptied) == len(old.Emptied) {
		return errors.Join(failures...)
	}
	// The removals must be durable before the catalog forgets the directories.
	if err := vfs.At(c.dir).Sync(); err != nil {
		return err
	}
	r.leftovers = left
	c.store.putLater(topic, r)
	return errors.Join(failures...)
}

// A removal is what has become of one of the leftovers.
type removal struct {
	partition int32
	emptied   bool
	err       error
}

// removeLeftovers returns a removal for each directory, in order.
func (c *Catalog) removeLeftovers(ctx context.Context, topic string, l leftovers) []removal {
	partitions := ascending(slices.Concat(l.Orphaned, l.Emptied))
	removals, crew := make([]removal, len(partitions)), c.newCrew(len(partitions))
	for i, p := range partitions {
		r, isOrphaned := &removals[i], lists(l.Orphaned, p)
		r.partition = p
		tuned := c.opts.Log
		tuned.TopicID = l.TopicID
		if isOrphaned {
			c.tune(topic, p, &tuned)
		}
		crew.do(func() {
			if isOrphaned {
				r.err = c.removeLog(ctx, TopicPartition{topic, p}, l.TopicID, tuned)
			}
			if r.err == nil {
				r.emptied, r.err = removeUnlessUsed(c.partitionDir(topic, p))
			}
		})
	}
	crew.wait()
	return removals
}

// sweepOrWarn leaves what it cannot do to [Catalog.Recover], the next use of the
// name, or the next Open.
func (c *Catalog) sweepOrWarn(ctx context.Context, topic string) {
	if err := errors.Join(c.sweep(ctx, topic), c.store.flush()); err != nil {
		c.opts.logger().Warn("the removal of a topic's directories is unfinished", "topic", topic, "error", err)
	}
}

// removeLog removes a topic's log from a partition's directory, and spares any other.
func (c *Catalog) removeLog(ctx context.Context, tp TopicPartition, id ID, tuned log.Options) error {
	dir := c.partitionDir(tp.Topic, tp.Partition)
	files, err := logFiles(dir)
	if err != nil || len(files) == 0 {
		return err
	}
	// The topic's settings are gone, and the other options may not be valid without them.
	opts := log.Options{Tier: tuned.Tier, Logger: tuned.Logger}
	ours, err := isLogOf(dir, id, opts)
	if err != nil {
		return err
	}
	// Where Tune chooses the ids, they say nothing about whose a log is.
	if !ours && tuned.TopicID == id {
		c.opts.logger().Warn("leaving alone a log that is not the deleted topic's", "dir", dir.Path)
		return nil
	}
	failure := c.home.remove(ctx, tp.String(), opts)
	files, err = logFiles(dir)
	switch {
	case err != nil:
		return errors.Join(failure, err)
	case len(files) == 0:
		// The log is gone, so any failure was in removing the directory.
		return nil
	case !vfs.IsFull(failure):
		return failure
	}
	// Remove has to lock the log, which takes room if the disk filled up before the log
	// was made. The files of a log that never had a record can be removed without the
	// lock.
	blank, err := isBlank(dir, opts)
	if err != nil || !blank {
		return errors.Join(failure, err)
	}
	return dir.Remove(files...)
}
