package broker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/strake/strake/broker/internal/setting"
)

// A Setting is one of Kafka's topic configs, as it is in force.
type Setting struct {
	// Value is spelled as Kafka describes it: "true" for " TRUE".
	Name, Value string
	// Default is the value that [Options.Log] gives it, and Overridden says that
	// the topic has one of its own.
	Default    string
	Overridden bool
}

// Settings returns every setting that a topic can have, in the order of their
// names, given its [Topic.Settings]. With nil it returns the defaults. Like Kafka,
// it lists internal.segment.bytes only if that is set.
//
// No log goes by min.insync.replicas or unclean.leader.election.enable. A broker
// that replicates reads them here.
func (c *Catalog) Settings(overrides map[string]string) []Setting {
	defaults := c.opts.base().Defaults()
	values := maps.Clone(defaults)
	for name, value := range overrides {
		if d, err := setting.Lookup(name); err == nil {
			values[name] = d.Canonical(value)
		}
	}
	all := make([]Setting, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		_, overridden := overrides[name]
		all = append(all, Setting{Name: name, Value: values[name], Default: defaults[name], Overridden: overridden})
	}
	return all
}

func (o *Options) base() setting.Base {
	return setting.Base{Log: o.Log, TierURL: o.TierURL, InCluster: o.Controlled}
}

// invalidSetting makes an error of package setting, or nil, one of the catalog's.
func invalidSetting(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrInvalidSetting, err)
}
