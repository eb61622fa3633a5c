package broker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

func (c *Catalog) partitionDir(topic string, partition int32) string {
	return filepath.Join(c.dir, TopicPartition{topic, partition}.String())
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

func (c *Catalog) logOptions(t Topic, partition int32) (log.Options, error) {
	opts, err := applySettings(c.opts.Log, t.Settings)
	opts.TopicID = t.ID
	if c.opts.Tune != nil {
		c.opts.Tune(t.Name, partition, &opts)
	}
	return opts, err
}

func (c *Catalog) openLog(t Topic, partition int32, mustExist bool) (*log.Log, error) {
	opts, err := c.logOptions(t, partition)
	if err != nil {
		return nil, err
	}
	opts.MustExist = mustExist
	return log.Open(c.partitionDir(t.Name, partition), opts)
}

func notHosted(partitions int) []replica {
	return slices.Repeat([]replica{{err: ErrNotHosted}}, partitions)
}

// reopen never makes a log afresh, which would hand its offsets out again.
func (c *Catalog) reopen(t Topic) *entry {
	e := &entry{t, notHosted(len(t.Replicas))}
	for _, p := range c.hosted(t, 0) {
		l, err := c.openLog(t, p, true)
		if err != nil {
			c.opts.logger().Error("replica is offline", "topic", t.Name, "partition", p, "error", err)
			err = fmt.Errorf("%w: %w", ErrOffline, err)
		}
		e.local[p] = replica{l, err}
	}
	return e
}

// checkVacant refuses directories that are there and are not the catalog's.
func (c *Catalog) checkVacant(topic string, partitions []int32) error {
	for _, p := range partitions {
		taken, err := vfs.At(c.dir).Has(TopicPartition{topic, p}.String())
		if err != nil {
			return err
		}
		if taken && !slices.Contains(c.debris[topic], p) {
			return fmt.Errorf("%w: %s is not in the catalog; move it away first", ErrDirectoryTaken, c.partitionDir(topic, p))
		}
	}
	return nil
}

// extend stores t, whose partitions begin with those that have the given
// replicas, and makes the logs of the others.
func (c *Catalog) extend(t Topic, existing []replica) error {
	if err := c.sweep(context.Background(), t.Name); err != nil {
		return err
	}
	partitions := c.hosted(t, len(existing))
	if err := c.journal.write(fact{debrisKind, t.Name, partitions}); err != nil {
		return err
	}
	c.debris[t.Name] = partitions

	e := &entry{t, slices.Concat(existing, notHosted(len(t.Replicas)-len(existing)))}
	err := c.makeLogs(e, partitions)
	if err == nil {
		err = c.journal.write(fact{topicKind, t.Name, t}, fact{debrisKind, t.Name, nil})
	}
	if err != nil {
		err = errors.Join(err, closeReplicas(e.local[len(existing):]))
		c.sweepOrWarn(context.Background(), t.Name)
		return err
	}
	delete(c.debris, t.Name)
	c.publish(t.Name, e)
	return nil
}

func (c *Catalog) makeLogs(e *entry, partitions []int32) error {
	for _, p := range partitions {
		l, err := c.openLog(e.Topic, p, false)
		if err != nil {
			return err
		}
		e.local[p] = replica{log: l}
	}
	return nil
}

// sweep removes a topic's debris.
func (c *Catalog) sweep(ctx context.Context, topic string) error {
	partitions, listed := c.debris[topic]
	if !listed {
		return nil
	}
	// After a failed sync the journal may hold the append that ends the debris.
	if err := c.journal.Stats().Err; err != nil {
		return fmt.Errorf("write the catalog: %w", err)
	}
	var failures []error
	for _, p := range partitions {
		opts, err := c.logOptions(Topic{Name: topic}, p)
		if err == nil {
			err = log.Remove(ctx, c.partitionDir(topic, p), opts)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("remove what is left of %s: %w", TopicPartition{topic, p}, err))
		}
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	// An earlier sweep may have died between a removal and its sync.
	if err := vfs.At(c.dir).Sync(); err != nil {
		return err
	}
	if err := c.journal.write(fact{debrisKind, topic, nil}); err != nil {
		return err
	}
	delete(c.debris, topic)
	return nil
}

// sweepOrWarn leaves what it cannot remove to the next use of the name, or the
// next Open.
func (c *Catalog) sweepOrWarn(ctx context.Context, topic string) {
	if err := c.sweep(ctx, topic); err != nil {
		c.opts.logger().Warn("directories of a topic are left over", "topic", topic, "error", err)
	}
}

func closeReplicas(replicas []replica) (err error) {
	for _, r := range replicas {
		if r.log != nil {
			err = errors.Join(err, r.log.Close())
		}
	}
	return err
}
