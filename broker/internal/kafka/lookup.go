package kafka

import (
	"context"
	"slices"

	"github.com/strake/strake/broker"
)

// Metadata is [broker.Catalog.Metadata] for a client. It creates nothing if the request
// names a deleted topic in which groups may still have offsets.
func (n *Node) Metadata(ctx context.Context, ask broker.MetadataRequest) (broker.Metadata, error) {
	if slices.ContainsFunc(ask.Topics, func(name string) bool { return n.checkForgotten(name) != nil }) {
		ask.NoAutoCreate = true
	}
	found, err := n.catalog.Metadata(ctx, ask)
	for i, t := range found.Topics {
		found.Topics[i].Err = n.changed(t.Err)
	}
	return found, err
}
