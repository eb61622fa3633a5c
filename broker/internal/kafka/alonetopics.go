package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/internal/reserved"
)

// metadata creates none of Kafka's internal topics, nor a deleted one in which groups may still have offsets.
func (n *alone) metadata(ctx context.Context, ask broker.MetadataRequest) (broker.Metadata, error) {
	looking := ask
	looking.NoAutoCreate = true
	found, err := n.catalog.Metadata(ctx, looking)
	if err != nil || ask.NoAutoCreate {
		return found, err
	}
	for i, t := range found.Topics {
		if !errors.Is(t.Err, broker.ErrUnknownTopic) || reserved.Topic(t.Name) || n.checkForgotten(t.Name) != nil {
			continue
		}
		ask.Topics = []string{t.Name}
		created, err := n.catalog.Metadata(ctx, ask)
		if err != nil {
			return broker.Metadata{}, err
		}
		found.Topics[i] = created.Topics[0]
		found.Topics[i].Err = n.changed(created.Topics[0].Err)
	}
	return found, nil
}

func (n *alone) hasTopic(_ context.Context, name string) (bool, error) {
	_, err := n.catalog.Topic(name)
	return err == nil, nil
}

func (n *alone) createTopic(_ context.Context, spec broker.NewTopic) (broker.Topic, error) {
	if spec.ReplicationFactor > 1 {
		return broker.Topic{}, fmt.Errorf("%w: %d, and this broker is a single node", broker.ErrInvalidReplicationFactor, spec.ReplicationFactor)
	}
	n.deleting.RLock()
	defer n.deleting.RUnlock()
	if err := n.checkForgotten(spec.Name); err != nil {
		return broker.Topic{}, err
	}
	return n.catalog.Create(spec)
}

func (n *alone) addPartitions(_ context.Context, spec broker.NewPartitions) error {
	_, err := n.catalog.AddPartitions(spec)
	return err
}

func (n *alone) reconfigure(_ context.Context, _ string, plan func() (broker.Reconfiguration, error)) error {
	n.altering.Lock()
	defer n.altering.Unlock()
	change, err := plan()
	if err == nil {
		_, err = n.catalog.Reconfigure(change)
	}
	return err
}

// deleteTopic returns both the name and the id of a topic that it finds. It holds
// n.deleting throughout, so an id cannot delete a later topic of the same name.
func (n *alone) deleteTopic(ctx context.Context, d doomed) (doomed, error) {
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
	return doomed{name: name, hasName: true, id: topic.ID}, n.deleteByName(ctx, name)
}

// deleteByName succeeds once the topic is gone, even if the groups' offsets in it
// have to wait for room. The caller holds n.deleting.
func (n *alone) deleteByName(ctx context.Context, name string) error {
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
func (n *alone) forgetDeletedTopics() error {
	gone := map[string]bool{}
	err := n.pair.Groups.Forget(func(topic string) bool {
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
		err = n.pair.Groups.SyncLog()
	}
	if err == nil {
		n.unforgotten.Clear()
	}
	return err
}

func (n *alone) forgetLater() {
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
func (n *alone) checkForgotten(topic string) error {
	if _, reserved := n.unforgotten.Load(topic); reserved {
		return fmt.Errorf("the offsets in the deleted topic %q are not yet removed: %w", topic, kerr.KafkaStorageError)
	}
	return nil
}
