package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// The key of a journal's record is a kind, a slash and a topic's name. Its value is JSON.
const (
	// identityKind has the broker's identity under the empty name, and under any
	// other the part of its remains that says whose they are.
	identityKind = "identity"
	topicKind    = "topic"
	debrisKind   = "debris"
)

type identity struct {
	Cluster ID    `json:"cluster_id"`
	Broker  int32 `json:"broker_id"`
}

// A standing is all that the journal holds under one topic's name.
type standing struct {
	topic   *Topic // nil if there is none
	remains remains
}

func newStanding(e *entry, r remains) standing {
	if e == nil {
		return standing{remains: r}
	}
	return standing{&e.Topic, r}
}

// facts returns the records that replace whatever the name had.
func (s standing) facts(name string) []fact {
	topic, debris, owner := fact{topicKind, name, nil}, fact{debrisKind, name, nil}, fact{identityKind, name, nil}
	if s.topic != nil {
		topic.value = s.topic
	}
	if len(s.remains.Debris) > 0 {
		debris.value = s.remains.Debris
	}
	if !s.remains.isEmpty() {
		owner.value = s.remains
	}
	return []fact{topic, debris, owner}
}

// A fact is a journal's record. A nil value deletes the key.
type fact struct {
	kind, topic string
	value       any
}

func (f fact) encode() (r record.Record, err error) {
	r.Key = []byte(f.kind + "/" + f.topic)
	if f.value != nil {
		r.Value, err = json.Marshal(f.value)
	}
	return r, err
}

// stored is what a journal adds up to.
type stored struct {
	identity map[string]identity // under the empty name
	topics   map[string]Topic
	remains  map[string]remains
}

func replay(l *log.Log) (stored, error) {
	s := stored{make(map[string]identity), make(map[string]Topic), make(map[string]remains)}
	debris := make(map[string][]int32)
	for r, err := range l.Records(log.Earliest, log.ReadCommitted) {
		if err != nil {
			return s, err
		}
		if err := s.apply(r, debris); err != nil {
			return s, fmt.Errorf("%s, offset %d: %w", l.Dir(), r.Offset, err)
		}
	}
	for name, partitions := range debris {
		r := s.remains[name]
		r.Debris = ascending(partitions)
		s.remains[name] = r
	}
	return s, nil
}

func (s stored) apply(r record.Record, debris map[string][]int32) error {
	switch kind, topic, _ := strings.Cut(string(r.Key), "/"); kind {
	case identityKind:
		if topic == "" {
			return decodeInto(s.identity, topic, r.Value)
		}
		return errors.Join(decodeInto(s.remains, topic, r.Value), CheckTopicName(topic))
	case topicKind:
		err := decodeInto(s.topics, topic, r.Value)
		if t, exists := s.topics[topic]; exists && (t.Name != topic || len(t.Replicas) == 0) {
			err = fmt.Errorf("the record of topic %q is incomplete", topic)
		}
		return errors.Join(err, CheckTopicName(topic))
	case debrisKind:
		return errors.Join(decodeInto(debris, topic, r.Value), CheckTopicName(topic))
	default:
		return fmt.Errorf("%w: a record of kind %q", log.ErrNewerFormat, kind)
	}
}

func decodeInto[V any](values map[string]V, key string, encoded []byte) error {
	if encoded == nil {
		delete(values, key)
		return nil
	}
	var value V
	if err := json.Unmarshal(encoded, &value); err != nil {
		return err
	}
	values[key] = value
	return nil
}
