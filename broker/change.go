package broker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/strake/strake/broker/internal/topicid"
	"github.com/strake/strake/broker/placement"
	"github.com/strake/strake/internal/vfs"
)

// A NewTopic describes a topic for [Catalog.Create].
type NewTopic struct {
	Name string
	// Partitions and ReplicationFactor default to those of the [Options].
	Partitions, ReplicationFactor int
	// Replicas, unless empty, places the partitions instead, on any live brokers.
	Replicas placement.Assignment
	// Settings are topic configs under Kafka's names. [Catalog.Settings] lists them.
	Settings map[string]string
	// ValidateOnly returns what would be created, with the zero id.
	ValidateOnly bool
}

// Create adds a topic, and makes the logs of the replicas that fall to this broker.
func (c *Catalog) Create(spec NewTopic) (Topic, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if err := c.checkInCharge(spec.ValidateOnly); err != nil {
		return Topic{}, err
	}
	if err := c.checkNewName(spec.Name); err != nil {
		return Topic{}, err
	}
	if err := c.opts.base().CheckNew(spec.Settings); err != nil {
		return Topic{}, invalidSetting(err)
	}
	if len(spec.Replicas) == 0 {
		spec.Partitions = cmp.Or(spec.Partitions, c.opts.Partitions)
		spec.ReplicationFactor = cmp.Or(spec.ReplicationFactor, c.opts.ReplicationFactor)
	} else {
		spec.Partitions = cmp.Or(spec.Partitions, len(spec.Replicas))
		spec.ReplicationFactor = cmp.Or(spec.ReplicationFactor, len(spec.Replicas[0]))
	}
	t := Topic{Name: spec.Name, Settings: spec.Settings}
	if !spec.ValidateOnly {
		t.ID = topicid.New()
	}
	t, err := c.place(t, spec.Partitions, spec.ReplicationFactor, spec.Replicas)
	if err != nil || spec.ValidateOnly {
		return t, err
	}
	if err := c.extend(t, nil); err != nil {
		return Topic{}, err
	}
	return t.clone(), nil
}

func (c *Catalog) checkNewName(name string) error {
	if c.closed {
		return ErrClosed
	}
	if err := CheckTopicName(name); err != nil {
		return err
	}
	if c.byName[name] != nil {
		return fmt.Errorf("%w: %q", ErrTopicExists, name)
	}
	if other, taken := c.spellings[metricName(name)]; taken {
		return fmt.Errorf("%w: %q differs from topic %q only in '.' and '_'", ErrInvalidTopicName, name, other)
	}
	return nil
}

// NewPartitions describes a topic's growth for [Catalog.AddPartitions].
type NewPartitions struct {
	Topic string
	// Total counts the existing partitions too.
	Total int
	// Replicas, unless empty, places the new partitions, on any live brokers.
	Replicas placement.Assignment
	// ValidateOnly returns what the topic would become.
	ValidateOnly bool
}

// AddPartitions gives a topic more partitions, with as many replicas as its
// first has. The existing ones stay where they are.
func (c *Catalog) AddPartitions(spec NewPartitions) (Topic, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if err := c.checkInCharge(spec.ValidateOnly); err != nil {
		return Topic{}, err
	}
	e, err := c.find(spec.Topic)
	if err != nil {
		return Topic{}, err
	}
	if spec.Total <= len(e.Replicas) {
		return Topic{}, fmt.Errorf("%w: topic %q has %d, and %d is not more", ErrInvalidPartitions, e.Name, len(e.Replicas), spec.Total)
	}
	t, err := c.place(e.Topic, spec.Total-len(e.Replicas), len(e.Replicas[0]), spec.Replicas)
	if err != nil || spec.ValidateOnly {
		return t, err
	}
	if err := c.extend(t, e.local); err != nil {
		return Topic{}, err
	}
	return t.clone(), nil
}

// Delete removes a topic, and its records from the disk and the object store. It
// works on a full disk. Files that are not the topic's stay, with their directory.
//
// What cannot be removed now, or from the store before ctx is done, is logged and
// tried again by [Catalog.Recover], and at the next [Open] or use of the name. The
// topic is gone regardless.
func (c *Catalog) Delete(ctx context.Context, name string) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if err := c.checkInCharge(false); err != nil {
		return err
	}
	e, err := c.find(name)
	if err != nil {
		return err
	}
	return c.delete(ctx, e)
}

func (c *Catalog) delete(ctx context.Context, e *entry) error {
	name, deleted := e.Name, c.deletedRow(e.Topic)
	err := c.store.put(name, deleted)
	if vfs.IsFull(err) {
		err = c.store.putTombstone(e.Topic, deleted, c.opts.logger())
	}
	if err != nil {
		return err
	}
	c.publish(name, nil)
	_ = c.closeReplicas(e.local) // Records that fail to sync are about to be removed anyway.
	c.sweepOrWarn(ctx, name)
	return nil
}

// deletedRow returns a topic's row after its deletion, which orphans its directories.
func (c *Catalog) deletedRow(t Topic) row {
	return row{leftovers: c.store.get(t.Name).leftovers.withOrphaned(t.ID, c.hosted(t, 0))}
}
