package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/log"
)

// A log remembers its store from its first pass on, and stays tiered whatever its
// options say. So Options.TierURL only says where a log goes that has no store yet.

// storeOf returns the URL that a log remembers, if it can be read and has one.
func storeOf(l *log.Log) string {
	described, err := l.Metadata(context.Background(), log.MetadataFilter{Count: log.KeepNone})
	if err != nil {
		return ""
	}
	return described.StoreURL
}

// inOwnStore opens or reconfigures a log by calling use. A log refuses any store but
// the one that it remembers, so it gets a second try with none named.
func (c *Catalog) inOwnStore(opts log.Options, use func(log.Options) error) error {
	err := use(opts)
	if errors.Is(err, log.ErrInvalidOptions) && opts.Tier.URL != "" && opts.Tier.URL == c.opts.TierURL {
		opts.Tier.URL = ""
		return use(opts)
	}
	return err
}

// warnOfStores says which tiered topics do not go where the options would send them.
func (c *Catalog) warnOfStores() {
	for _, e := range c.entries() {
		if !setting.AsksForTiering(e.Settings) {
			continue
		}
		var untiered int
		var elsewhere string
		for _, r := range e.local {
			if r.log == nil || r.log.Options().Tier.URL != "" {
				continue
			}
			if url := storeOf(r.log); url != "" {
				elsewhere = url
			} else {
				untiered++
			}
		}
		if elsewhere != "" {
			c.opts.logger().Warn("a tiered topic stays with a store that the broker was not given", "topic", e.Name, "store", elsewhere)
		}
		if untiered > 0 {
			c.opts.logger().Warn("a tiered topic has partitions with no store, which keep their records on the local disk", "topic", e.Name, "partitions", untiered)
		}
	}
}

// checkStores refuses to compact a log that remembers a store.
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
	return storeOf(l) != ""
}
