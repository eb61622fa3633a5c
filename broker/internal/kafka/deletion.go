package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (n *Node) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteTopicsResponse()
	for _, name := range req.TopicNames {
		topic := kmsg.DeleteTopicsResponseTopic{Topic: &name}
		topic.ErrorCode, topic.ErrorMessage = n.explain(n.deleteTopic(ctx, name))
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// deleteTopic succeeds once the topic is gone, even if the groups' offsets in it
// have to wait for room.
func (n *Node) deleteTopic(ctx context.Context, name string) error {
	n.deleting.Lock()
	defer n.deleting.Unlock()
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
