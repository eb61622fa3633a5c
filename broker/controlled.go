package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/broker/internal/aside"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

// settleControl stores that the catalog is controlled, or refuses one that is opened as if it were not.
func (c *Catalog) settleControl(self identity) error {
	switch {
	case self.Controlled && !c.opts.Controlled:
		return fmt.Errorf("%w, and %s cannot be used alone", ErrControlled, c.dir)
	case self.Controlled == c.opts.Controlled:
		return nil
	}
	self.Controlled = true
	return c.store.put(identityRow, row{identity: &self})
}

func (c *Catalog) checkInCharge(validateOnly bool) error {
	if c.opts.Controlled && !validateOnly {
		return fmt.Errorf("%w, which decides on topics: ask it through a client", ErrControlled)
	}
	return nil
}

// Apply makes the catalog have a topic as it has been decided elsewhere, with its id, replicas and
// settings. It makes the logs that this broker has gained, and removes those that it has lost. A topic
// with the same name and another id is deleted first. With no Replicas, the topic with that id is deleted.
//
// Applying a topic again changes nothing. After an error a part of the change may have been made,
// and another call goes on from there.
func (c *Catalog) Apply(ctx context.Context, t Topic) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.closed {
		return ErrClosed
	}
	if err := c.checkDecided(t); err != nil {
		return err
	}
	old, isDeletion := c.byName[t.Name], len(t.Replicas) == 0
	if old != nil && (old.ID == t.ID) == isDeletion {
		if err := c.delete(ctx, old); err != nil {
			return err
		}
		old = nil
	}
	switch t = t.clone(); {
	case isDeletion:
		return nil
	case old == nil:
		return c.extend(t, nil)
	}
	return c.amend(ctx, old, t)
}

func (c *Catalog) checkDecided(t Topic) error {
	if err := CheckTopicName(t.Name); err != nil {
		return err
	}
	same := c.byID[t.ID]
	switch {
	case t.ID == ID{} || same != nil && same.Name != t.Name:
		return fmt.Errorf("%w: topic %q needs an id of its own", ErrInvalidAssignment, t.Name)
	case same != nil && len(t.Replicas) > 0 && len(t.Replicas) < len(same.Replicas):
		return fmt.Errorf("%w: topic %q has %d, and cannot have fewer", ErrInvalidPartitions, t.Name, len(same.Replicas))
	}
	return c.checkOptions(t, 0)
}

// amend removes logs before it makes any, since those may need the room.
func (c *Catalog) amend(ctx context.Context, old *entry, t Topic) error {
	if err := c.shed(ctx, old, t); err != nil {
		return err
	}
	if now := c.byName[t.Name]; !maps.Equal(now.Settings, t.Settings) {
		next := &entry{now.Topic, now.local}
		next.Settings = t.Settings
		if err := c.reconfigure(next); err != nil {
			return err
		}
	}
	if now := c.byName[t.Name]; !slices.EqualFunc(now.Replicas, t.Replicas, slices.Equal) {
		return c.extend(t, now.local)
	}
	return nil
}

// shed takes over the replicas of the partitions that t has moved off this broker.
func (c *Catalog) shed(ctx context.Context, old *entry, t Topic) error {
	lost := slices.DeleteFunc(c.hosted(old.Topic, 0), func(p int32) bool { return slices.Contains(t.Replicas[p], c.opts.Self.ID) })
	if len(lost) == 0 {
		return nil
	}
	next := &entry{old.clone(), slices.Clone(old.local)}
	for _, p := range lost {
		next.Replicas[p] = t.Replicas[p]
		next.local[p] = replica{err: ErrNotHosted}
	}
	orphaned := c.store.get(t.Name).leftovers.withOrphaned(t.ID, lost)
	if err := c.store.put(t.Name, row{topic: new(next.Topic), leftovers: orphaned}); err != nil {
		return err
	}
	c.publish(t.Name, next)
	_ = c.closeReplicas(old.replicasOf(lost)) // Records that fail to sync are about to be removed anyway.
	c.sweepOrWarn(ctx, t.Name)
	return nil
}

func init() {
	seam.Renew = func(ctx context.Context, catalog any, topic string, partition int32) (string, error) {
		return catalog.(*Catalog).renew(ctx, topic, partition)
	}
}

// renew gives a replica an empty log, so that it can be copied again from another broker. The old one
// is closed, and its directory is moved to the place that renew returns, below strake-internal/damaged.
// That is empty if the directory was missing.
//
// The replica forgets what it has acknowledged, so it must first have left the in-sync set.
func (c *Catalog) renew(ctx context.Context, topic string, partition int32) (setAside string, err error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	e, err := c.findPartition(topic, partition)
	if err != nil {
		return "", err
	}
	old, tp := e.local[partition], TopicPartition{topic, partition}
	if errors.Is(old.err, ErrNotHosted) {
		return "", fmt.Errorf("%s: %w", tp, old.err)
	}
	opts, err := c.logOptions(e.Topic, partition)
	if err = errors.Join(err, c.home.err()); err != nil {
		return "", err
	}
	c.publish(topic, e.with(partition, newReplica(nil, fmt.Errorf("%w: it is being renewed", log.ErrNotLog))))
	_ = old.close() // It is the damage that would be reported.
	setAside, err = aside.Move(c.partitionDir(topic, partition).Path, aside.NewPlace(c.dir))
	if err != nil {
		return setAside, err
	}
	// A volume may still count the log as its member.
	if err := c.home.remove(ctx, tp.String(), log.Options{}); err != nil && !aside.IsAbsent(err) {
		return setAside, err
	}
	opts.MustExist = false
	l, err := c.home.open(tp.String(), opts)
	if err == nil {
		c.publish(topic, e.with(partition, replica{log: l}))
	}
	return setAside, err
}
