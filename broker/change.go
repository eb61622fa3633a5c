package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/broker/placement"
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
	if err := c.checkNewName(spec.Name); err != nil {
		return Topic{}, err
	}
	if _, err := applySettings(c.opts.Log, spec.Settings); err != nil {
		return Topic{}, err
	}
	if len(spec.Replicas) == 0 {
		spec.Partitions = cmp.Or(spec.Partitions, c.opts.Partitions)
		spec.ReplicationFactor = cmp.Or(spec.ReplicationFactor, c.opts.ReplicationFactor)
	} else {
		spec.Partitions = cmp.Or(spec.Partitions, len(spec.Replicas))
		spec.ReplicationFactor = cmp.Or(spec.ReplicationFactor, len(spec.Replicas[0]))
	}
	t := Topic{Name: spec.Name, Settings: spec.Settings}
	t, err := c.place(t, spec.Partitions, spec.ReplicationFactor, spec.Replicas)
	if err != nil || spec.ValidateOnly {
		return t, err
	}
	t.ID = newID()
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

// Delete removes a topic, and its records from the disk and the object store.
// What cannot be removed now, or from the store before ctx is done, is logged and
// tried again at the next [Open] or use of the name. The topic is gone regardless.
func (c *Catalog) Delete(ctx context.Context, name string) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	e, err := c.find(name)
	if err != nil {
		return err
	}
	debris := slices.Concat(c.debris[name], c.hosted(e.Topic, 0))
	if err := c.journal.write(fact{topicKind, name, nil}, fact{debrisKind, name, debris}); err != nil {
		return err
	}
	c.debris[name] = debris
	c.publish(name, nil)
	_ = closeReplicas(e.local) // what it failed to sync is about to go
	c.sweepOrWarn(ctx, name)
	return nil
}

// A Reconfiguration describes a change for [Catalog.Reconfigure].
type Reconfiguration struct {
	Topic string
	// Reset lists the settings that return to their defaults, and ResetAll stands
	// for all of them. Set applies after that.
	Reset    []string
	ResetAll bool
	Set      map[string]string
	// ValidateOnly returns what the topic would become.
	ValidateOnly bool
}

// Reconfigure changes a topic's settings, and applies them to its open logs. If
// a log refuses them, they are stored all the same, and the error says so.
func (c *Catalog) Reconfigure(change Reconfiguration) (Topic, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	e, err := c.find(change.Topic)
	if err != nil {
		return Topic{}, err
	}
	t := e.Topic
	if t.Settings, err = change.applyTo(t.Settings); err != nil {
		return Topic{}, err
	}
	if _, err := applySettings(c.opts.Log, t.Settings); err != nil {
		return Topic{}, err
	}
	if change.ValidateOnly {
		return t.clone(), nil
	}
	if err := c.journal.write(fact{topicKind, t.Name, t}); err != nil {
		return Topic{}, err
	}
	e = &entry{t, e.local}
	c.publish(t.Name, e)
	return t.clone(), c.reconfigureLogs(e)
}

func (c *Catalog) reconfigureLogs(e *entry) error {
	var failures []error
	for p, r := range e.local {
		if r.log == nil {
			continue
		}
		opts, err := c.logOptions(e.Topic, int32(p))
		if err == nil {
			err = r.log.Reconfigure(opts)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("the settings are stored, but %s has yet to take them: %w", r.log.Dir(), err))
		}
	}
	return errors.Join(failures...)
}

func (r Reconfiguration) applyTo(old map[string]string) (map[string]string, error) {
	next := make(map[string]string)
	if !r.ResetAll {
		maps.Copy(next, old)
	}
	for _, name := range r.Reset {
		if _, known := knobs[name]; !known {
			return nil, unknownSetting(name)
		}
		delete(next, name)
	}
	maps.Copy(next, r.Set)
	if len(next) == 0 {
		next = nil
	}
	return next, nil
}
