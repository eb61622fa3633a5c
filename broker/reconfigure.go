package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"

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
	old, err := c.find(change.Topic)
	if err != nil {
		return Topic{}, err
	}
	next := &entry{old.Topic, old.local}
	next.Settings, err = change.applyTo(old.Settings)
	if err != nil {
		return Topic{}, err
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
	// The settings are stored first, because retention acts on them for good.
	before := c.store.get(old.Name)
	if err := c.store.put(old.Name, row{topic: new(next.Topic), leftovers: before.leftovers}); err != nil {
		return Topic{}, err
	}
	if err := c.reconfigureLogs(next); err != nil {
		c.store.putLater(old.Name, before)
		return Topic{}, errors.Join(err, c.store.flush())
	}
	c.publish(next.Name, next)
	return next.clone(), nil
}

// checkStores refuses to compact a log that remembers a store, and so stays tiered
// whatever its options say.
func (c *Catalog) checkStores(e *entry) error {
	for _, p := range c.hosted(e.Topic, 0) {
		opts, err := c.logOptions(e.Topic, p)
		if err != nil {
			return err
		}
		if opts.Compaction.Enabled && c.isTiered(e, p) {
			return fmt.Errorf("%w: %s is tiered, and so cannot be compacted", ErrInvalidSetting, TopicPartition{e.Name, p})
		}
	}
	return nil
}

// isTiered is false for a log that cannot be read, which must not keep the other
// partitions from a change.
func (c *Catalog) isTiered(e *entry, partition int32) bool {
	l := e.local[partition].log
	if l == nil {
		var err error
		l, err = log.Open(c.partitionDir(e.Name, partition).Path, log.Options{ReadOnly: true})
		if err != nil {
			return false
		}
		defer l.Close()
	}
	described, err := l.Metadata(context.Background(), log.MetadataFilter{Count: log.KeepNone})
	return err == nil && described.StoreURL != ""
}

// reconfigureLogs changes all the logs that work, or none.
func (c *Catalog) reconfigureLogs(e *entry) error {
	changed := make(map[*log.Log]log.Options)
	for p, r := range e.local {
		if r.log == nil {
			continue
		}
		previous := r.log.Options()
		opts, err := c.logOptions(e.Topic, int32(p))
		if err == nil {
			err = r.log.Reconfigure(opts)
		}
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
