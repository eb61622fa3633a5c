package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/internal/operate"
)

// An operator asks the nodes that it was given, and no other. Any node takes any request, and
// without a quorum the cluster's own list of nodes may be wrong.
type operator struct {
	client *kgo.Client
	// timeout is for one request to one node.
	timeout time.Duration
	// next is the seed that is asked first, which is the last that answered.
	next int
}

// An unanswered request has reached no node that could say yes or no.
type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

func (o *operator) request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	seeds := o.client.SeedBrokers()
	var failures []error
	for range seeds {
		limited, cancel := context.WithTimeout(ctx, o.timeout)
		resp, err := seeds[o.next].Request(limited, req)
		isLate := limited.Err() != nil
		cancel()
		switch _, isRefusal := errors.AsType[*kerr.Error](err); {
		case err == nil || isRefusal:
			return resp, err
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case isLate:
			err = fmt.Errorf("no answer within %v", o.timeout)
		}
		failures = append(failures, err)
		o.next = (o.next + 1) % len(seeds)
	}
	return nil, advised{unanswered{errors.Join(failures...)},
		"Check the address and the flags for TLS and SASL. A node needs a majority of the voters to start or to change anything, and a change that was asked for may still be made."}
}

// A refused request has the node's reason for its text.
type refused struct {
	code   error
	reason string
}

func (r refused) Error() string { return r.reason }
func (r refused) Unwrap() error { return r.code }

func refusalOf(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err == nil || message == nil {
		return err
	}
	return refused{err, nameInCell(strings.TrimSuffix(*message, ": "+err.Error()))}
}

var errNotStrake = errors.New("the broker gives no report on its cluster: it is not Strake, or is an earlier release")

func askReport[T operate.Status | operate.Moves](ctx context.Context, o *operator, name string) (report T, err error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: operate.Resource, ResourceName: name}}
	resp, err := o.request(ctx, req)
	if err != nil {
		return report, err
	}
	for _, r := range resp.(*kmsg.DescribeConfigsResponse).Resources {
		err := refusalOf(r.ErrorCode, r.ErrorMessage)
		if err != nil && name != operate.StatusName {
			return report, err
		}
		if len(r.Configs) == 1 && r.Configs[0].Value != nil {
			return operate.Decode[T](*r.Configs[0].Value)
		}
	}
	return report, errNotStrake
}

func (o *operator) status(ctx context.Context) (operate.Status, error) {
	return askReport[operate.Status](ctx, o, operate.StatusName)
}

var errNoQuorum = errors.New("the cluster has no quorum, and can change nothing until a majority of its voters is up")

// changeableStatus comes before any change, so that none is sent to a Kafka or waits in vain.
func (o *operator) changeableStatus(ctx context.Context) (operate.Status, error) {
	status, err := o.status(ctx)
	switch {
	case err != nil:
	case status.Alone:
		err = fmt.Errorf("node %d is alone, and in no cluster", status.AnsweredBy)
	case !status.Quorum:
		err = errNoQuorum
	}
	return status, err
}

func (o *operator) planDrain(ctx context.Context, node int32) (operate.Moves, error) {
	return askReport[operate.Moves](ctx, o, fmt.Sprint(operate.PlanPrefix, node))
}

func (o *operator) set(ctx context.Context, node int32, name string, value bool) error {
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: operate.Resource, ResourceName: fmt.Sprint(node),
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: new(strconv.FormatBool(value))}},
	}}
	resp, err := o.request(ctx, req)
	if err != nil {
		return err
	}
	for _, r := range resp.(*kmsg.IncrementalAlterConfigsResponse).Resources {
		return refusalOf(r.ErrorCode, r.ErrorMessage)
	}
	return errNotStrake
}

func (o *operator) remove(ctx context.Context, node int32) error {
	resp, err := o.request(ctx, &kmsg.UnregisterBrokerRequest{BrokerID: node})
	if err != nil {
		return err
	}
	removed := resp.(*kmsg.UnregisterBrokerResponse)
	return refusalOf(removed.ErrorCode, removed.ErrorMessage)
}

// electUnclean returns the outcome for each partition, by its name.
func (o *operator) electUnclean(ctx context.Context, partitions []operate.Partition) (map[string]error, error) {
	const unclean = 1
	req := &kmsg.ElectLeadersRequest{ElectionType: unclean, TimeoutMillis: int32(min(o.timeout, time.Hour).Milliseconds())}
	req.Topics = []kmsg.ElectLeadersRequestTopic{} // Nil would stand for all.
	for _, p := range partitions {
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != p.Topic {
			req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: p.Topic})
		}
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, p.Index)
	}
	resp, err := o.request(ctx, req)
	if err != nil {
		return nil, err
	}
	elected, outcomes := resp.(*kmsg.ElectLeadersResponse), map[string]error{}
	for _, t := range elected.Topics {
		for _, p := range t.Partitions {
			outcomes[operate.Name(t.Topic, p.Partition)] = refusalOf(p.ErrorCode, p.ErrorMessage)
		}
	}
	return outcomes, kerr.ErrorForCode(elected.ErrorCode)
}
