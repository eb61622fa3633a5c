package broker

import (
	"errors"
	"fmt"
	"maps"

	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/log"
)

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

// Reconfigure changes a topic's settings, and applies them to its open logs. If a
// log refuses them, nothing changes. A log that has failed or is offline gets them
// when it is reopened.
func (c *Catalog) Reconfigure(change Reconfiguration) (Topic, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if err := c.checkInCharge(change.ValidateOnly); err != nil {
		return Topic{}, err
	}
	old, err := c.find(change.Topic)
	if err != nil {
		return Topic{}, err
	}
	next := &entry{old.Topic, old.local}
	next.Settings, err = change.applyTo(old.Settings)
	if err != nil {
		return Topic{}, err
	}
	if err := c.opts.base().CheckChange(old.Settings, next.Settings); err != nil {
		return Topic{}, invalidSetting(err)
	}
	if err := c.checkOptions(next.Topic, 0); err != nil {
		return Topic{}, err
	}
	if err := c.checkStores(next); err != nil {
		return Topic{}, err
	}
	if change.ValidateOnly {
		return next.clone(), nil
	}
	if err := c.reconfigure(next); err != nil {
		return Topic{}, err
	}
	return next.clone(), nil
}

// reconfigure publishes an entry that differs from the present one in its settings.
func (c *Catalog) reconfigure(next *entry) error {
	// The settings are stored first, because retention acts on them for good.
	before := c.store.get(next.Name)
	if err := c.store.put(next.Name, row{topic: new(next.Topic), leftovers: before.leftovers}); err != nil {
		return err
	}
	if err := c.reconfigureLogs(next); err != nil {
		c.store.putLater(next.Name, before)
		return errors.Join(err, c.store.flush())
	}
	c.publish(next.Name, next)
	return nil
}

// reconfigureLogs changes all the logs that work, or none.
func (c *Catalog) reconfigureLogs(e *entry) error {
	changed := make(map[*log.Log]log.Options)
	for p, r := range e.local {
		if r.log == nil {
			continue
		}
		previous := r.log.Options()
		err := c.reconfigureLog(r.log, e.Topic, int32(p))
		switch {
		case err == nil:
			changed[r.log] = previous
			continue
		case errors.Is(err, log.ErrFailed):
			continue
		case errors.Is(err, log.ErrInvalidOptions):
			err = fmt.Errorf("%w: %s: %w", ErrInvalidSetting, TopicPartition{e.Name, int32(p)}, err)
		}
		for l, previous := range changed {
			err = errors.Join(err, l.Reconfigure(previous))
		}
		return err
	}
	return nil
}

func (c *Catalog) reconfigureLog(l *log.Log, t Topic, partition int32) error {
	opts, err := c.opts.base().Apply(t.Settings)
	if err != nil {
		return invalidSetting(err)
	}
	// An open log cannot change this, and so takes the new value when it is next opened.
	opts.IndexInterval = l.Options().IndexInterval
	opts, err = c.finishOptions(t, partition, opts)
	if err != nil {
		return err
	}
	return c.inOwnStore(opts, l.Reconfigure)
}

func (r Reconfiguration) applyTo(old map[string]string) (map[string]string, error) {
	next := make(map[string]string)
	if !r.ResetAll {
		maps.Copy(next, old)
	}
	for _, name := range r.Reset {
		// A topic that a later release has configured may have a setting that this one lacks.
		_, isSet := old[name]
		if _, err := setting.Lookup(name); err != nil && !isSet {
			return nil, invalidSetting(err)
		}
		delete(next, name)
	}
	maps.Copy(next, r.Set)
	if len(next) == 0 {
		next = nil
	}
	return next, nil
}
