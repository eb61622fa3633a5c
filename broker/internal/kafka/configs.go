package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
)

var errNotTopic = fmt.Errorf("only topics have configs: %w", kerr.InvalidRequest)

func noValue(name string) error {
	return fmt.Errorf("%w: %q has no value", broker.ErrInvalidSetting, name)
}

func source(s broker.Setting) kmsg.ConfigSource {
	if s.Overridden {
		return kmsg.ConfigSourceDynamicTopicConfig
	}
	return kmsg.ConfigSourceDefaultConfig
}

func (n *Node) describeConfigs(req *kmsg.DescribeConfigsRequest) kmsg.Response {
	type resourceID struct {
		kind kmsg.ConfigResourceType
		name string
	}
	resp := kmsg.NewPtrDescribeConfigsResponse()
	seen := set[resourceID]{}
	for _, r := range req.Resources {
		if !seen.add(resourceID{r.ResourceType, r.ResourceName}) {
			continue
		}
		resource := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		settings, err := n.settings(r.ResourceType, r.ResourceName)
		resource.ErrorCode, resource.ErrorMessage = n.explain(err)
		for _, s := range settings {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, s.Name) {
				resource.Configs = append(resource.Configs,
					kmsg.DescribeConfigsResponseResourceConfig{Name: s.Name, Value: &s.Value, IsDefault: !s.Overridden, Source: source(s)})
			}
		}
		resp.Resources = append(resp.Resources, resource)
	}
	return resp
}

func (n *Node) settings(kind kmsg.ConfigResourceType, name string) ([]broker.Setting, error) {
	switch kind {
	case kmsg.ConfigResourceTypeBroker:
		// Tools ask for a broker's configs, and accept an empty list.
		return nil, nil
	case kmsg.ConfigResourceTypeTopic:
		topic, err := n.catalog.Topic(name)
		if err != nil {
			return nil, err
		}
		return n.catalog.Settings(topic.Settings), nil
	default:
		return nil, errNotTopic
	}
}

func (n *Node) alterConfigs(req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for _, r := range req.Resources {
		resource := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		resource.ErrorCode, resource.ErrorMessage = n.explain(n.alterTopic(r, req.ValidateOnly))
		resp.Resources = append(resp.Resources, resource)
	}
	return resp
}

func (n *Node) alterTopic(r kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	if r.ResourceType != kmsg.ConfigResourceTypeTopic {
		return errNotTopic
	}
	settings, err := n.settings(r.ResourceType, r.ResourceName)
	if err != nil {
		return err
	}
	change := broker.Reconfiguration{Topic: r.ResourceName, Set: map[string]string{}, ValidateOnly: validateOnly}
	for _, c := range r.Configs {
		switch {
		case c.Op == kmsg.IncrementalAlterConfigOpDelete:
			change.Reset = append(change.Reset, c.Name)
		case c.Value == nil:
			return noValue(c.Name)
		case c.Op == kmsg.IncrementalAlterConfigOpSet:
			change.Set[c.Name] = *c.Value
		case c.Name == cleanupPolicy && (c.Op == kmsg.IncrementalAlterConfigOpAppend || c.Op == kmsg.IncrementalAlterConfigOpSubtract):
			i := slices.IndexFunc(settings, func(s broker.Setting) bool { return s.Name == cleanupPolicy })
			change.Set[c.Name] = editList(settings[i].Value, *c.Value, c.Op == kmsg.IncrementalAlterConfigOpAppend)
		default:
			return fmt.Errorf("%w: %q does not take operation %d", broker.ErrInvalidSetting, c.Name, c.Op)
		}
	}
	_, err = n.catalog.Reconfigure(change)
	return n.changed(err)
}

// cleanupPolicy is the only setting that is a list.
const cleanupPolicy = "cleanup.policy"

func splitList(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// editList adds items to a list with commas, or takes them out.
func editList(list, items string, add bool) string {
	named := splitList(items)
	edited := slices.DeleteFunc(splitList(list), func(item string) bool { return slices.Contains(named, item) })
	if add {
		edited = append(edited, named...)
	}
	return strings.Join(edited, ",")
}
