package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker"
)

// A doomed topic is one that a request would delete, by its name or by its id.
type doomed struct {
	name    string
	hasName bool
	id      broker.ID
}

func doomedTopics(req *kmsg.DeleteTopicsRequest) (topics []doomed) {
	for _, name := range req.TopicNames {
		topics = append(topics, doomed{name: name, hasName: true})
	}
	for _, t := range req.Topics {
		d := doomed{id: t.TopicID}
		if t.Topic != nil {
			d.name, d.hasName = *t.Topic, true
		}
		topics = append(topics, d)
	}
	return topics
}

// mergeByName makes a repeat of a topic that is listed once by its name and once by its id.
func (n *Node) mergeByName(topics []doomed) {
	listed, merged := set[doomed]{}, map[doomed]doomed{}
	for _, d := range topics {
		listed.add(d)
	}
	for d := range listed {
		name, err := n.catalog.TopicName(d.id)
		byName := doomed{name: name, hasName: true}
		if err == nil && !d.hasName && listed.has(byName) {
			both := doomed{name: name, hasName: true, id: d.id}
			merged[d], merged[byName] = both, both
		}
	}
	for i, d := range topics {
		topics[i] = cmp.Or(merged[d], d)
	}
}

func (n *Node) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	topics := doomedTopics(req)
	n.mergeByName(topics)
	seen, repeated := set[doomed]{}, repeats(topics, func(d doomed) doomed { return d })
	resp := kmsg.NewPtrDeleteTopicsResponse()
	for _, d := range topics {
		if !seen.add(d) {
			continue
		}
		var err error
		switch {
		case repeated.has(d):
			err = errRepeated
		case d.hasName == (d.id != broker.ID{}):
			err = invalidRequest("a topic is deleted by either its name or its id")
		default:
			d, err = n.scope.deleteTopic(ctx, d)
		}
		topic := kmsg.DeleteTopicsResponseTopic{TopicID: d.id}
		if d.hasName {
			topic.Topic = &d.name
		}
		topic.ErrorCode, topic.ErrorMessage = n.explain(err)
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
