package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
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
			d, err = n.findAndDelete(ctx, d)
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

// findAndDelete returns both the name and the id of a topic that it finds. It holds
// n.deleting throughout, so an id cannot delete a later topic of the same name.
func (n *Node) findAndDelete(ctx context.Context, d doomed) (doomed, error) {
	n.deleting.Lock()
	defer n.deleting.Unlock()
	name := d.name
	if !d.hasName {
		var err error
		name, err = n.catalog.TopicName(d.id)
		if errors.Is(err, broker.ErrUnknownTopic) {
			err = kerr.UnknownTopicID
		}
		if err != nil {
			return d, err
		}
	}
	topic, err := n.catalog.Topic(name)
	if err != nil {
		return d, err
	}
	return doomed{name: name, hasName: true, id: topic.ID}, n.deleteTopic(ctx, name)
}

// deleteTopic succeeds once the topic is gone, even if the groups' offsets in it
// have to wait for room. The caller holds n.deleting.
func (n *Node) deleteTopic(ctx context.Context, name string) error {
	// Commits wait meanwhile, so the copies in a slow store are left to the background.
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	_, alreadyReserved := n.unforgotten.LoadOrStore(name, struct{}{})
	if err := n.catalog.Delete(ctx, name); err != nil {
		if !alreadyReserved {
			n.unforgotten.Delete(name)
		}
		return n.changed(err)
	}
	n.finishChangesLater()
	if err := n.forgetDeletedTopics(); err != nil {
		n.notice(err)
		n.forgetLater()
	}
	return nil
}

// forgetDeletedTopics durably removes the offsets in topics that are gone, and frees
// their names. The caller holds n.deleting.
func (n *Node) forgetDeletedTopics() error {
	gone := map[string]bool{}
	err := n.groups.Forget(func(topic string) bool {
		if _, known := gone[topic]; !known {
			_, err := n.catalog.Log(topic, 0)
			if isGone(err) {
				n.unforgotten.Store(topic, struct{}{})
			}
			gone[topic] = n.checkForgotten(topic) != nil
		}
		return gone[topic]
	})
	if err == nil {
		err = n.groups.SyncLog()
	}
	if err == nil {
		n.unforgotten.Clear()
	}
	return err
}

func (n *Node) forgetLater() {
	n.retries.start("remove the offsets in deleted topics", func(context.Context) error {
		n.deleting.Lock()
		defer n.deleting.Unlock()
		err := n.forgetDeletedTopics()
		n.notice(err)
		return err
	})
}

// checkForgotten refuses the name of a deleted topic while groups may have offsets
// in it. Their consumers would skip the first records of the new topic.
func (n *Node) checkForgotten(topic string) error {
	if _, reserved := n.unforgotten.Load(topic); reserved {
		return fmt.Errorf("the offsets in the deleted topic %q are not yet removed: %w", topic, kerr.KafkaStorageError)
	}
	return nil
}
