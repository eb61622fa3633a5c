package kafka

import (
	"context"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/operate"
)

var errAlone = invalidRequest("this node is alone, and in no cluster")

func (n *Node) unregisterBroker(ctx context.Context, req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	resp := kmsg.NewPtrUnregisterBrokerResponse()
	resp.ErrorCode, resp.ErrorMessage = n.explain(n.scope.remove(ctx, req.BrokerID))
	return resp
}

func parseNodeID(name string) (int32, error) {
	id, err := strconv.ParseInt(name, 10, 32)
	if err != nil {
		return 0, invalidRequest("%.20q is not a node's id", name)
	}
	return int32(id), nil
}

// operatorConfigs returns the one config of an [operate.Resource].
func (n *Node) operatorConfigs(ctx context.Context, name string) (configs []describedConfig, err error) {
	var value string
	if node, isPlan := strings.CutPrefix(name, operate.PlanPrefix); isPlan {
		value, err = n.planDrain(ctx, node)
	} else if name == operate.StatusName {
		value, err = operate.Encode(n.scope.status(ctx))
	} else {
		err = errNoConfigs
	}
	if err != nil {
		return nil, err
	}
	return []describedConfig{{Name: name, Value: &value, ReadOnly: true, ConfigType: kmsg.ConfigTypeString}}, nil
}

func (n *Node) planDrain(ctx context.Context, name string) (string, error) {
	id, err := parseNodeID(name)
	if err != nil {
		return "", err
	}
	if n.member == nil {
		return "", errAlone
	}
	moves, err := n.member.PlanDrain(ctx, id)
	if err != nil {
		return "", err
	}
	return operate.Encode(moves)
}

// alterNode changes an [operate.Resource].
func (n *Node) alterNode(ctx context.Context, a alteration, validateOnly bool) error {
	id, err := parseNodeID(a.name)
	switch {
	case err != nil:
		return err
	case n.member == nil:
		return errAlone
	case validateOnly || len(a.edits) != 1 || a.edits[0].Op != kmsg.IncrementalAlterConfigOpSet || a.edits[0].Value == nil:
		return invalidRequest("a node takes one value at a time, and no trial")
	}
	switch edit := a.edits[0].Name + "=" + *a.edits[0].Value; edit {
	case operate.Cordoned + "=true":
		return n.member.Cordon(ctx, id, true)
	case operate.Cordoned + "=false":
		return n.member.Cordon(ctx, id, false)
	case operate.Drained + "=true":
		return n.member.Drain(ctx, id)
	case operate.Voter + "=true":
		return n.member.Promote(ctx, id)
	default:
		return invalidRequest("a node cannot be given %.100q", edit)
	}
}
