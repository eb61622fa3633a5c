package pairs

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// Topic holds the spans, in partition 0, at the destination. A span that grows is
// stored again under the same key, so compaction keeps the topic short.
const Topic = "strake-offset-syncs"

// A Route is a topic at its source and at its destination.
type Route struct {
	From, To peer.Topic
}

// ends has the topics' ids, so that no span outlives a topic that is deleted
// and created again.
type ends struct {
	SourceCluster      string `json:"source_cluster_id"`
	Topic              string `json:"topic"`
	SourceTopicID      string `json:"source_topic_id"`
	DestinationTopicID string `json:"destination_topic_id"`
}

type entry struct {
	ends
	Partition int32 `json:"partition"`
	Span
}

func (r Route) ends() ends {
	id := base64.RawURLEncoding.EncodeToString
	return ends{r.From.ClusterID, r.From.Name, id(r.From.ID[:]), id(r.To.ID[:])}
}

func (r Route) keyPrefix() string { return r.From.ClusterID + "/" + r.From.Name + "/" }

// Record returns what to produce to the destination to store a span.
func (r Route) Record(partition int32, s Span) *kgo.Record {
	e := entry{r.ends(), partition, s}
	key := fmt.Appendf(nil, "%s%d/%s/%d", r.keyPrefix(), partition, e.DestinationTopicID, s.First.Destination)
	value, _ := json.Marshal(e) // strings and numbers cannot fail
	return &kgo.Record{Topic: Topic, Key: key, Value: value}
}

// Load returns the stored spans, by the source's partition. The limit is that of [peer.Scan].
func (r Route) Load(ctx context.Context, destination *kgo.Client, limit time.Duration) ([]Spans, error) {
	spans := make([]Spans, len(r.From.Leaders))
	err := peer.Scan(ctx, destination, Topic, limit, func(records []*kgo.Record) error { return r.collect(spans, records) })
	if err != nil {
		return nil, err
	}
	return spans, nil
}

func (r Route) collect(spans []Spans, records []*kgo.Record) error {
	prefix, wanted := r.keyPrefix(), r.ends()
	for _, record := range records {
		if !strings.HasPrefix(string(record.Key), prefix) {
			continue
		}
		var e entry
		if err := table.Unmarshal(record.Value, &e); errors.Is(err, log.ErrNewerFormat) {
			return fmt.Errorf("the record at offset %d: %w", record.Offset, err)
		} else if err != nil || e.Records < 1 || e.Partition < 0 {
			return fmt.Errorf("the record at offset %d holds no pairs: %.100q", record.Offset, record.Value)
		}
		if e.ends == wanted && int(e.Partition) < len(spans) {
			spans[e.Partition] = spans[e.Partition].put(e.Span)
		}
	}
	return nil
}
