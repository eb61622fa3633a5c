package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/setting"
	"github.com/strake/strake/internal/operate"
)

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// An alteration is what either of the two requests asks of one resource.
type alteration struct {
	resource
	edits []configEdit
	// replaces says that the settings which no edit names return to their defaults.
	replaces bool
}

func (n *Node) alterConfigs(ctx context.Context, req *kmsg.AlterConfigsRequest) kmsg.Response {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}, replaces: true}
		for _, c := range r.Configs {
			a.edits = append(a.edits, configEdit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
		alterations[i] = a
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for i, err := range n.alterEach(ctx, alterations, req.ValidateOnly) {
		r := kmsg.AlterConfigsResponseResource{ResourceType: alterations[i].kind, ResourceName: alterations[i].name}
		r.ErrorCode, r.ErrorMessage = n.explain(err)
		resp.Resources = append(resp.Resources, r)
	}
	return resp
}

func (n *Node) incrementalAlterConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{resource: resource{r.ResourceType, r.ResourceName}, edits: r.Configs}
	}
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range n.alterEach(ctx, alterations, req.ValidateOnly) {
		r := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: alterations[i].kind, ResourceName: alterations[i].name}
		r.ErrorCode, r.ErrorMessage = n.explain(err)
		resp.Resources = append(resp.Resources, r)
	}
	return resp
}

// alterEach returns the outcome of each alteration.
func (n *Node) alterEach(ctx context.Context, alterations []alteration, validateOnly bool) []error {
	repeated := repeats(alterations, func(a alteration) resource { return a.resource })
	outcomes := make([]error, len(alterations))
	for i, a := range alterations {
		if repeated.has(a.resource) {
			outcomes[i] = errRepeated
		} else {
			outcomes[i] = n.alter(ctx, a, validateOnly)
		}
	}
	return outcomes
}

var errBrokerIsReadOnly = invalidRequest("a broker's configs are read-only: start it with other options, or change the settings of a topic")

func (n *Node) alter(ctx context.Context, a alteration, validateOnly bool) error {
	switch a.kind {
	case operate.Resource:
		return n.alterNode(ctx, a, validateOnly)
	case kmsg.ConfigResourceTypeBroker:
		return a.checkBroker()
	}
	if err := a.check(); err != nil {
		return err
	}
	return n.changed(n.scope.reconfigure(ctx, a.name, func() (broker.Reconfiguration, error) {
		topic, err := n.catalog.Topic(a.name)
		if err != nil {
			return broker.Reconfiguration{}, err
		}
		change, err := a.plan(topic.Settings, n.catalog.Settings(topic.Settings))
		change.ValidateOnly = validateOnly
		return change, err
	}))
}

// throttles are the broker configs that Kafka's tool sets for a reassignment if it is asked to, and
// always deletes afterwards.
var throttles = []string{"leader.replication.throttled.rate", "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second"}

// checkBroker lets only what changes nothing succeed.
func (a alteration) checkBroker() error {
	if a.replaces {
		return errBrokerIsReadOnly
	}
	for _, e := range a.edits {
		switch {
		case !slices.Contains(throttles, e.Name):
			return errBrokerIsReadOnly
		case e.Op != kmsg.IncrementalAlterConfigOpDelete:
			return invalidRequest("replication cannot be throttled: move a few partitions at a time instead")
		}
	}
	return nil
}

// check refuses what no topic could take.
func (a alteration) check() error {
	switch {
	case a.kind != kmsg.ConfigResourceTypeTopic:
		return errNoConfigs
	case a.name == "":
		return invalidRequest("no topic is named")
	}
	seen := set[string]{}
	for _, e := range a.edits {
		if !seen.add(e.Name) {
			return invalidRequest("the setting %.100q is named twice", e.Name)
		}
		if e.Value == nil && e.Op != kmsg.IncrementalAlterConfigOpDelete {
			return invalidRequest("the setting %.100q has no value", e.Name)
		}
	}
	return broker.CheckTopicName(a.name)
}

// plan returns the change to a topic that has set its own settings, and has the current ones in force.
func (a alteration) plan(own map[string]string, current []broker.Setting) (broker.Reconfiguration, error) {
	inForce := make(map[string]string, len(current))
	for _, s := range current {
		inForce[s.Name] = s.Value
	}
	change := broker.Reconfiguration{Topic: a.name, ResetAll: a.replaces, Set: map[string]string{}}
	for _, e := range a.edits {
		switch e.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			change.Set[e.Name] = *e.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			// As in Kafka, deleting what is not set succeeds, even if there is no such setting.
			if _, isSet := own[e.Name]; isSet {
				change.Reset = append(change.Reset, e.Name)
			}
		case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
			if d, err := setting.Lookup(e.Name); err != nil || d.Type() != setting.List {
				return change, fmt.Errorf("%w: %.100q is not a list", broker.ErrInvalidSetting, e.Name)
			}
			edit := setting.Subtract
			if e.Op == kmsg.IncrementalAlterConfigOpAppend {
				edit = setting.Append
			}
			change.Set[e.Name] = edit(inForce[e.Name], *e.Value)
		default:
			return change, invalidRequest("there is no operation %d on a setting", e.Op)
		}
	}
	return change, nil
}
