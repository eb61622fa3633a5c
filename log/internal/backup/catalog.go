package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/log/internal/logcopy"
	"github.com/strake/strake/log/internal/state"
	"github.com/strake/strake/record"
)

// A table reads one of the broker's own logs, bit by bit.
type table struct {
	source *logcopy.Source
	next   int64
	// hasSkipped says that compaction has taken rows that it had yet to read.
	hasSkipped bool
}

// readTo shows apply the records from the last call's end up to another.
func (t *table) readTo(ctx context.Context, end int64, apply func(*record.View) error) error {
	if t.next >= end {
		return nil
	}
	return t.source.Retry(ctx, func(m *logcopy.Moment) error {
		d, end := t.source.Decoder, min(end, m.LogEnd)
		err := m.Walk(ctx, t.next, func(b record.Batch) (bool, error) {
			if b.BaseOffset() >= end {
				return false, nil
			}
			t.hasSkipped = t.hasSkipped || b.BaseOffset() != t.next || int64(b.Count()) <= b.LastOffset()-b.BaseOffset()
			t.next = b.LastOffset() + 1
			if b.IsControl() {
				return true, nil
			}
			_ = d.Reset(b) // Err has it
			for v := d.Next(); v != nil; v = d.Next() {
				if err := apply(v); err != nil {
					return false, fmt.Errorf("reading %s: offset %d: %w", t.source.Dir.Path, v.Offset, err)
				}
			}
			return true, d.Err()
		})
		if err == nil && t.next < end {
			t.next, t.hasSkipped = end, true
		}
		return err
	})
}

// decodeRow refuses a later version, whose fields may mean something else.
func decodeRow(value []byte, into any) error {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(value, &header); err != nil {
		return err
	}
	if header.Version > 1 {
		return fmt.Errorf("%w: its format is version %d", state.ErrNewer, header.Version)
	}
	return json.Unmarshal(value, into)
}

// The keys of the catalog begin with their kind.
const (
	topicKey    = "topic/"
	debrisKey   = "debris/"
	identityKey = "identity/"
)

// A topic never changes.
type topic struct {
	Name     string    `json:"name"`
	ID       string    `json:"id"`
	Replicas [][]int32 `json:"replicas"`
}

// A catalog follows the broker's. It is safe for concurrent use.
type catalog struct {
	mu sync.Mutex // guards all below, and is held while the log is read
	table
	topics map[string]*topic
	self   struct {
		ID int32 `json:"broker_id"`
	}
}

func (c *catalog) catchUp(ctx context.Context) error {
	return c.readTo(ctx, math.MaxInt64, func(v *record.View) error {
		key := string(v.Key)
		name, isTopic := strings.CutPrefix(key, topicKey)
		switch {
		case key == identityKey && v.Value != nil:
			return decodeRow(v.Value, &c.self)
		case isTopic && v.Value == nil:
			delete(c.topics, name)
		case isTopic:
			t := new(topic)
			c.topics[name] = t
			if err := decodeRow(v.Value, t); err != nil || t.Name != name || strings.ContainsRune(name+t.ID, '/') {
				return cmp.Or(err, fmt.Errorf("the record of topic %q is incomplete", name))
			}
		case !strings.HasPrefix(key, debrisKey) && !strings.HasPrefix(key, identityKey):
			return fmt.Errorf("%w: a record with the key %q", state.ErrNewer, key)
		}
		return nil
	})
}

// read returns the topics by name and by the directories of the partitions that the broker hosts,
// and the end of the log that says so.
func (c *catalog) read(ctx context.Context) (topics, partitions map[string]*topic, end int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.catchUp(ctx); err != nil {
		return nil, nil, 0, err
	}
	partitions = make(map[string]*topic)
	for _, t := range c.topics {
		for i, brokers := range t.Replicas {
			if slices.Contains(brokers, c.self.ID) {
				partitions[partitionName(t.Name, int32(i))] = t
			}
		}
	}
	return maps.Clone(c.topics), partitions, c.next, nil
}

func partitionName(topic string, index int32) string { return fmt.Sprintf("%s-%d", topic, index) }

// hasLost reports whether a topic has been deleted by now.
func (c *catalog) hasLost(ctx context.Context, t *topic) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The file stands for a deletion that had no room, and goes once the log has that.
	if deleted, err := c.source.Dir.Parent().Has(t.ID + layout.Deleted); deleted || err != nil {
		return deleted, err
	}
	if err := c.catchUp(ctx); err != nil {
		return false, err
	}
	now := c.topics[t.Name]
	return now == nil || now.ID != t.ID, nil
}

func deletionOf(topic string) []record.Record {
	return []record.Record{{Key: []byte(topicKey + topic)}, {Key: []byte(debrisKey + topic)}, {Key: []byte(identityKey + topic)}}
}
