package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/internal/operate"
	"github.com/strake/strake/log"
)

type (
	describedConfig = kmsg.DescribeConfigsResponseResourceConfig
	synonym         = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

// A resource is what has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

var errNoConfigs = invalidRequest("only topics and brokers have configs")

// errOneReport keeps a small request from asking for many answers of the cluster's size.
var errOneReport = invalidRequest("a request may ask for one report on the cluster")

func (n *Node) describeConfigs(ctx context.Context, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeConfigsResponse()
	seen := set[resource]{}
	hasOperated := false
	for _, r := range req.Resources {
		if !seen.add(resource{r.ResourceType, r.ResourceName}) {
			continue
		}
		described := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		var configs []describedConfig
		err := errOneReport
		if r.ResourceType != operate.Resource || !hasOperated {
			configs, err = n.configsOf(ctx, resource{r.ResourceType, r.ResourceName})
		}
		hasOperated = hasOperated || r.ResourceType == operate.Resource
		described.ErrorCode, described.ErrorMessage = n.explain(err)
		for _, c := range configs {
			if len(r.ConfigNames) > 0 && !slices.Contains(r.ConfigNames, c.Name) {
				continue
			}
			if !req.IncludeSynonyms {
				c.ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				c.Documentation = nil
			}
			described.Configs = append(described.Configs, c)
		}
		resp.Resources = append(resp.Resources, described)
	}
	return resp
}

func (n *Node) configsOf(ctx context.Context, r resource) ([]describedConfig, error) {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		if err := broker.CheckTopicName(r.name); err != nil {
			return nil, err
		}
		topic, err := n.catalog.Topic(r.name)
		if err != nil {
			return nil, err
		}
		return n.topicConfigs(topic), nil
	case kmsg.ConfigResourceTypeBroker:
		// The empty name asks for what clients have set for all brokers, and they can set nothing.
		if r.name == "" {
			return nil, nil
		}
		if id, err := strconv.ParseInt(r.name, 10, 32); err != nil || int32(id) != n.self.ID {
			return nil, invalidRequest("this is broker %d, and not %.20q", n.self.ID, r.name)
		}
		return n.brokerConfigs(), nil
	case operate.Resource:
		return n.operatorConfigs(ctx, r.name)
	default:
		return nil, errNoConfigs
	}
}

// builtIn has the defaults of topics on a broker that is given no options.
var builtIn = setting.Base{Log: log.Options{MaxBatchBytes: setting.MaxMessageBytes}.WithDefaults()}.Defaults()

func (n *Node) topicConfigs(t broker.Topic) []describedConfig {
	settings := n.catalog.Settings(t.Settings)
	configs := make([]describedConfig, len(settings))
	for i, s := range settings {
		d, _ := setting.Lookup(s.Name) // The catalog lists no other.
		var chain []synonym
		if s.Overridden {
			chain = append(chain, synonym{Name: s.Name, Value: &s.Value, Source: kmsg.ConfigSourceDynamicTopicConfig})
		}
		if d.Synonym != "" {
			chain = append(chain, brokerSynonyms(d.Synonym, s.Default, builtIn[s.Name])...)
		}
		configs[i] = describeConfig(s.Name, s.Value, d.Type(), d.Doc, chain)
	}
	return configs
}

// brokerSynonyms returns the value that an option has given a broker config, if that
// is not the default, and then the default.
func brokerSynonyms(name, value, byDefault string) (chain []synonym) {
	if value != byDefault {
		chain = append(chain, synonym{Name: name, Value: &value, Source: kmsg.ConfigSourceStaticBrokerConfig})
	}
	if byDefault != "" {
		chain = append(chain, synonym{Name: name, Value: &byDefault, Source: kmsg.ConfigSourceDefaultConfig})
	}
	return chain
}

// describeConfig takes the config's synonyms, of which the first is the one in force.
func describeConfig(name, value string, kind setting.Type, doc string, chain []synonym) describedConfig {
	c := describedConfig{
		Name: name, Value: &value, Source: kmsg.ConfigSourceDefaultConfig, ConfigSynonyms: chain,
		ConfigType: kmsg.ConfigType(kind), Documentation: &doc,
	}
	if len(chain) > 0 {
		c.Source = chain[0].Source
	}
	c.IsDefault = c.Source != kmsg.ConfigSourceDynamicTopicConfig && c.Source != kmsg.ConfigSourceStaticBrokerConfig
	return c
}

// settingOf returns the value that is in force for a topic.
func (n *Node) settingOf(topic, name string) (string, error) {
	t, err := n.catalog.Topic(topic)
	if err != nil {
		return "", err
	}
	for _, s := range n.catalog.Settings(t.Settings) {
		if s.Name == name {
			return s.Value, nil
		}
	}
	return "", nil
}

// invalidRequest returns a reason that comes with Kafka's INVALID_REQUEST.
func invalidRequest(format string, args ...any) error {
	return refusal{kerr.InvalidRequest, fmt.Sprintf(format, args...)}
}

// A refusal has one of Kafka's codes, and its own text in place of the code's.
type refusal struct {
	code   *kerr.Error
	reason string
}

func (r refusal) Error() string { return r.reason }
func (r refusal) Unwrap() error { return r.code }
