package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/strake/strake/log"
)

// A replica is an open log, or the reason why there is none.
type replica struct {
	log *log.Log
	err error
}

// newReplica takes the results of [log.Open].
func newReplica(l *log.Log, err error) replica {
	if err != nil {
		return replica{err: fmt.Errorf("%w: %w", ErrOffline, err)}
	}
	return replica{log: l}
}

// failure returns why the replica takes no writes, or nil.
func (r replica) failure() error {
	if r.log == nil {
		return r.err
	}
	return r.log.Stats().Err
}

func (r replica) close() error {
	if r.log == nil {
		return nil
	}
	return r.log.Close()
}

func closeReplicas(replicas []replica) (err error) {
	for _, r := range replicas {
		err = errors.Join(err, r.close())
	}
	return err
}

func notHosted(partitions int) []replica {
	return slices.Repeat([]replica{{err: ErrNotHosted}}, partitions)
}

// hosted returns a topic's partitions, from first on, that have a replica here.
func (c *Catalog) hosted(t Topic, first int) (partitions []int32) {
	for p := first; p < len(t.Replicas); p++ {
		if slices.Contains(t.Replicas[p], c.opts.Self.ID) {
			partitions = append(partitions, int32(p))
		}
	}
	return partitions
}

func (c *Catalog) tune(topic string, partition int32, opts *log.Options) {
	if c.opts.Tune != nil {
		c.opts.Tune(topic, partition, opts)
	}
}

// logOptions returns a partition's options, which it validates once they are final.
func (c *Catalog) logOptions(t Topic, partition int32) (log.Options, error) {
	opts, err := applySettings(c.opts.Log, t.Settings)
	if err != nil {
		return opts, err
	}
	opts.TopicID = t.ID
	c.tune(t.Name, partition, &opts)
	if err := opts.Validate(); err != nil {
		return opts, fmt.Errorf("%w: %s: %w", ErrInvalidSetting, TopicPartition{t.Name, partition}, err)
	}
	return opts, nil
}

// checkOptions validates the options of a topic's partitions from first on. If
// this broker hosts none of them, it has only the settings to go by.
func (c *Catalog) checkOptions(t Topic, first int) error {
	for _, p := range c.hosted(t, first) {
		if _, err := c.logOptions(t, p); err != nil {
			return err
		}
	}
	if len(c.hosted(t, 0)) > 0 {
		return nil
	}
	opts, err := applySettings(c.opts.Log, t.Settings)
	if err != nil {
		return err
	}
	if err := opts.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidSetting, err)
	}
	return nil
}

// openExisting never makes a log afresh, which would hand its offsets out again.
func (c *Catalog) openExisting(t Topic, partition int32) (*log.Log, error) {
	opts, err := c.logOptions(t, partition)
	if err != nil {
		return nil, err
	}
	// The log would refuse another topic's directory too, but only once it had
	// left its lock file there.
	dir := c.partitionDir(t.Name, partition)
	stored, err := storedTopicID(dir)
	if err != nil {
		return nil, err
	}
	if stored != (ID{}) && opts.TopicID != (ID{}) && stored != opts.TopicID {
		return nil, fmt.Errorf("%w: %s belongs to topic %s, not %s", ErrDirectoryTaken, dir.Path, stored, ID(opts.TopicID))
	}
	opts.MustExist = true
	return log.Open(dir.Path, opts)
}

func (c *Catalog) openReplicas(t Topic) *entry {
	e := &entry{t, notHosted(len(t.Replicas))}
	for _, p := range c.hosted(t, 0) {
		l, err := c.openExisting(t, p)
		if err != nil {
			c.opts.logger().Error("replica is offline", "topic", t.Name, "partition", p, "error", err)
		}
		e.local[p] = newReplica(l, err)
	}
	return e
}

// partitionRoom is a little more than a new log takes on a disk.
const partitionRoom = 32 << 10

// extend stores t, whose partitions begin with those that have the given
// replicas, and makes the logs of the others.
func (c *Catalog) extend(t Topic, existing []replica) error {
	partitions := c.hosted(t, len(existing))
	if err := c.prepare(t, partitions); err != nil {
		return err
	}
	e := &entry{t, slices.Concat(existing, notHosted(len(t.Replicas)-len(existing)))}
	err := c.makeLogs(e, partitions)
	if err == nil {
		emptied := c.store.get(t.Name).leftovers.Emptied
		err = c.store.put(t.Name, row{topic: &t, leftovers: leftovers{Emptied: emptied}})
	}
	if err != nil {
		err = errors.Join(err, closeReplicas(e.local[len(existing):]))
		c.sweepOrWarn(context.Background(), t.Name)
		return err
	}
	c.publish(t.Name, e)
	return nil
}

// prepare lists the directories of new partitions as orphaned, until they are whole.
func (c *Catalog) prepare(t Topic, partitions []int32) error {
	if err := c.sweep(context.Background(), t.Name); err != nil {
		return err
	}
	// The sweep may have found someone else's log where it expected an orphaned one.
	if err := c.checkVacant(t.Name, partitions); err != nil {
		return err
	}
	// Clients ask for a missing topic again and again, and on a full disk each
	// attempt would take some of the room that the catalog's log has left.
	if err := c.room.check(int64(len(partitions)) * partitionRoom); err != nil {
		return err
	}
	r := c.store.get(t.Name)
	r.leftovers = r.leftovers.withOrphaned(t.ID, partitions)
	return c.store.put(t.Name, r)
}

func (c *Catalog) makeLogs(e *entry, partitions []int32) error {
	for _, p := range partitions {
		opts, err := c.logOptions(e.Topic, p)
		if err != nil {
			return err
		}
		opts.MustExist = false
		l, err := log.Open(c.partitionDir(e.Name, p).Path, opts)
		if err != nil {
			return err
		}
		e.local[p] = replica{log: l}
	}
	return nil
}
