package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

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

func (c *Catalog) closeReplicas(replicas []replica) error {
	failures, crew := make([]error, len(replicas)), c.newCrew(len(replicas))
	for i, r := range replicas {
		crew.do(func() { failures[i] = r.close() })
	}
	crew.wait()
	return errors.Join(failures...)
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
	opts, err := c.opts.base().Apply(t.Settings)
	if err != nil {
		return opts, invalidSetting(err)
	}
	return c.finishOptions(t, partition, opts)
}

// finishOptions makes those that a topic's settings give into one partition's.
func (c *Catalog) finishOptions(t Topic, partition int32, opts log.Options) (log.Options, error) {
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
	opts, err := c.opts.base().Apply(t.Settings)
	if err != nil {
		return invalidSetting(err)
	}
	return invalidSetting(opts.Validate())
}

// openExisting never makes a log afresh, which would hand its offsets out again.
func (c *Catalog) openExisting(tp TopicPartition, opts log.Options) (*log.Log, error) {
	// The log would refuse another topic's directory too, but only once it had
	// left its lock file there.
	dir := c.partitionDir(tp.Topic, tp.Partition)
	stored, err := storedTopicID(dir)
	if err != nil {
		return nil, err
	}
	if stored != (ID{}) && opts.TopicID != (ID{}) && stored != opts.TopicID {
		return nil, fmt.Errorf("%w: %s belongs to topic %s, not %s", ErrDirectoryTaken, dir.Path, stored, ID(opts.TopicID))
	}
	opts.MustExist = true
	var l *log.Log
	err = c.inOwnStore(opts, func(opts log.Options) (err error) {
		l, err = c.home.open(tp.String(), opts)
		return err
	})
	return l, err
}

// openReplicas opens and publishes those of every topic, none of which is open. A replica
// stays offline if check, which may be nil, refuses it.
func (c *Catalog) openReplicas(check func(TopicPartition) error) {
	entries, crew := c.entries(), c.newCrew(c.partitions)
	for i, old := range entries {
		e := &entry{old.Topic, notHosted(len(old.Replicas))}
		entries[i] = e
		for _, p := range c.hosted(e.Topic, 0) {
			tp := TopicPartition{e.Name, p}
			opts, err := c.logOptions(e.Topic, p)
			if err == nil && check != nil {
				err = check(tp)
			}
			crew.do(func() { e.local[p] = c.openReplica(tp, opts, err) })
		}
	}
	crew.wait()
	for _, e := range entries {
		c.publish(e.Name, e)
	}
}

// openReplica logs why a replica is offline, as it is if refusal is not nil.
func (c *Catalog) openReplica(tp TopicPartition, opts log.Options, refusal error) replica {
	var l *log.Log
	err := refusal
	if err == nil {
		l, err = c.openExisting(tp, opts)
	}
	if err != nil {
		c.opts.logger().Error("replica is offline", "topic", tp.Topic, "partition", tp.Partition, "error", err)
	}
	return newReplica(l, err)
}

// partitionRoom is a little more than a new log takes on a disk.
const partitionRoom = 32 << 10

// extend stores t, whose partitions begin with those that have the given
// replicas, and makes the logs that this broker hosts and does not have.
func (c *Catalog) extend(t Topic, existing []replica) error {
	e := &entry{t, slices.Concat(existing, notHosted(len(t.Replicas)-len(existing)))}
	partitions := slices.DeleteFunc(c.hosted(t, 0), func(p int32) bool { return !errors.Is(e.local[p].err, ErrNotHosted) })
	if err := c.prepare(t, partitions); err != nil {
		return err
	}
	err := c.makeLogs(e, partitions)
	if err == nil {
		emptied := c.store.get(t.Name).leftovers.Emptied
		err = c.store.put(t.Name, row{topic: &t, leftovers: leftovers{Emptied: emptied}})
	}
	if err != nil {
		err = errors.Join(err, c.closeReplicas(e.replicasOf(partitions)))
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

// makeLogs stops at the first failure.
func (c *Catalog) makeLogs(e *entry, partitions []int32) error {
	var failure atomic.Pointer[error]
	crew := c.newCrew(len(partitions))
	for _, p := range partitions {
		if failure.Load() != nil {
			break
		}
		opts, err := c.logOptions(e.Topic, p)
		if err != nil {
			failure.CompareAndSwap(nil, &err)
			break
		}
		opts.MustExist = false
		crew.do(func() {
			l, err := c.home.open(TopicPartition{e.Name, p}.String(), opts)
			if err != nil {
				failure.CompareAndSwap(nil, &err)
				return
			}
			e.local[p] = replica{log: l}
		})
	}
	crew.wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}
