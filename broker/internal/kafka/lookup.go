package kafka

import (
	"context"
	"slices"

	"github.com/strake/strake/broker"
)

// Metadata is [broker.Catalog.Metadata] for a client. Whatever the request allows, it
// creates none of Kafka's internal topics, and none whose name is still reserved.
func (n *Node) Metadata(ctx context.Context, ask broker.MetadataRequest) (broker.Metadata, error) {
	if !ask.NoAutoCreate && slices.ContainsFunc(ask.Topics, n.isUncreatable) {
		others := broker.MetadataRequest{Topics: slices.DeleteFunc(slices.Clone(ask.Topics), n.isUncreatable)}
		if _, err := n.Metadata(ctx, others); err != nil {
			return broker.Metadata{}, err
		}
		ask.NoAutoCreate = true
	}
	found, err := n.catalog.Metadata(ctx, ask)
	for i, t := range found.Topics {
		found.Topics[i].Err = n.changed(t.Err)
	}
	return found, err
}

func (n *Node) isUncreatable(topic string) bool {
	internal := topic == "__consumer_offsets" || topic == "__transaction_state" || topic == "__share_group_state"
	return internal || n.checkForgotten(topic) != nil
}
