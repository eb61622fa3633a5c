package offsets

import (
	coordinator "github.com/strake/strake/broker/internal/group"
	"github.com/strake/strake/internal/seam"
	"github.com/strake/strake/log"
)

func init() {
	seam.StoredGroups = func(l any) (map[string]seam.Group, error) { return storedGroups(l.(*log.Log)) }
}

func storedGroups(l *log.Log) (map[string]seam.Group, error) {
	stored, err := coordinator.ReadOffsets(l)
	if err != nil {
		return nil, err
	}
	subscriptions, err := coordinator.ReadSubscriptions(l)
	if err != nil {
		return nil, err
	}
	groups := make(map[string]seam.Group)
	for name, topics := range subscriptions {
		groups[name] = seam.Group{Subscribed: topics}
	}
	for name, offsets := range stored {
		g := groups[name]
		for p, o := range offsets {
			g.Positions = append(g.Positions, seam.Position{Topic: p.Topic, Partition: p.Index, Offset: o.Offset})
		}
		groups[name] = g
	}
	return groups, nil
}
