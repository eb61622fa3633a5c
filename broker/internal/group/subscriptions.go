package group

import (
	"maps"
	"slices"
	"time"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// ReadSubscriptions returns each group that has had members, with the topics that its present
// ones consume. The coordinator's log may be read-only.
func ReadSubscriptions(l *log.Log) (map[string][]string, error) {
	rows, err := table.Read(l, format{})
	if err != nil {
		return nil, err
	}
	stored := map[string]map[row]value{}
	for r, v := range rows {
		if r.isOffset() {
			continue
		}
		if stored[r.Group] == nil {
			stored[r.Group] = map[row]value{}
		}
		stored[r.Group][r] = v
	}
	subscriptions := map[string][]string{}
	for name, rows := range stored {
		g := newGroup(name)
		g.restore(rows, time.Time{})
		subscriptions[name] = nil
		if topics, _ := g.topics(); g.protocolType == consumerType {
			subscriptions[name] = slices.Sorted(maps.Keys(topics))
		}
	}
	return subscriptions, nil
}
