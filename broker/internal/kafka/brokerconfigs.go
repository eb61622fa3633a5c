package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/broker/internal/transaction"
	"github.com/strake/strake/broker/internal/wire"
)

// A Config is one of the broker's options or limits, under Kafka's name for it.
type Config struct {
	Name string
	Type setting.Type
	// Value and Default are printed with %v. Default is nil if there is none.
	Value, Default any
	Doc            string
}

// AddConfigs has DescribeConfigs list options that only the caller knows. It must
// be called before [Node.Serve].
func (n *Node) AddConfigs(configs ...Config) { n.configs = append(n.configs, configs...) }

// brokerConfigs returns them in the order of their names. None can be altered.
func (n *Node) brokerConfigs() []describedConfig {
	var described []describedConfig
	for _, c := range slices.Concat(n.configs, n.catalogConfigs(), n.topicDefaults(), fixedConfigs) {
		value, byDefault := fmt.Sprint(c.Value), ""
		if c.Default != nil {
			byDefault = fmt.Sprint(c.Default)
		}
		config := describeConfig(c.Name, value, c.Type, c.Doc, brokerSynonyms(c.Name, value, byDefault))
		config.ReadOnly = true
		described = append(described, config)
	}
	slices.SortFunc(described, func(a, b describedConfig) int { return strings.Compare(a.Name, b.Name) })
	return described
}

func (n *Node) catalogConfigs() []Config {
	o := n.catalog.Options()
	if n.member != nil {
		o.ReplicationFactor = n.member.DefaultFactor()
	}
	return []Config{
		{"node.id", setting.Int, o.Self.ID, nil, "This broker's id, which its data directory keeps."},
		{"broker.id", setting.Int, o.Self.ID, nil, "The same as node.id."},
		{"log.dirs", setting.List, n.catalog.Dir(), nil, "The data directory."},
		{"auto.create.topics.enable", setting.Boolean, !o.NoAutoCreate, true, "Whether a metadata request may create a topic."},
		{"num.partitions", setting.Int, o.Partitions, 1, "The partitions of a topic that names no number."},
		{"default.replication.factor", setting.Int, o.ReplicationFactor, 1, "The replicas of a topic that names no number."},
		{"remote.log.storage.system.enable", setting.Boolean, o.TierURL != "" || o.Log.Tier.URL != "", false, "Whether topics can be tiered."},
		{"producer.id.expiration.ms", setting.Int, o.Log.ProducerExpiry.Milliseconds(), 86_400_000, "How long an idle producer is remembered."},
	}
}

// topicDefaults returns the broker configs that the settings of topics fall back on.
func (n *Node) topicDefaults() (configs []Config) {
	for _, s := range n.catalog.Settings(nil) {
		d, _ := setting.Lookup(s.Name) // The catalog lists no other.
		if d.Synonym != "" {
			configs = append(configs, Config{d.Synonym, d.Type(), s.Default, builtIn[s.Name], "The default of " + s.Name + ". " + d.Doc})
		}
	}
	return configs
}

var fixedConfigs = []Config{
	fixed("delete.topic.enable", setting.Boolean, true, "Topics can be deleted."),
	fixed("log.cleaner.enable", setting.Boolean, true, "Topics can be compacted."),
	fixed("socket.request.max.bytes", setting.Int, wire.MaxProduceBytes, "The largest Produce request."),
	fixed("connections.max.idle.ms", setting.Long, idleTimeout.Milliseconds(), "How long a connection may be idle."),
	fixed("group.initial.rebalance.delay.ms", setting.Int, 0, "A group's first member does not wait for others."),
	fixed("group.min.session.timeout.ms", setting.Int, group.MinSessionTimeout.Milliseconds(), "The shortest session that a member may ask for."),
	fixed("group.max.session.timeout.ms", setting.Int, group.MaxSessionTimeout.Milliseconds(), "The longest session that a member may ask for."),
	fixed("offset.metadata.max.bytes", setting.Int, maxMetadataLength, "The most metadata that a committed offset may have."),
	fixed("transaction.max.timeout.ms", setting.Int, transaction.MaxTimeout.Milliseconds(), "The longest timeout that a producer may ask for."),
	fixed("transactional.id.expiration.ms", setting.Int, transaction.IdleExpiry.Milliseconds(), "How long an unused transactional id is remembered."),
}

// fixed is a config that no option changes.
func fixed(name string, kind setting.Type, value any, doc string) Config {
	return Config{name, kind, value, value, doc}
}
