package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// The journal is the catalog's compacted log. A key is a kind, a slash and a
// topic's name, and a value is JSON. One append is one atomic change.
//
// Directories cannot come and go atomically, so the journal lists as debris
// those that are being made or removed. The append that creates partitions
// strikes them off that list, and the one that deletes them enters them. After a
// crash, removing the debris leaves exactly the directories of the topics.
type journal struct {
	*log.Log
}

const (
	identityKind = "identity"
	topicKind    = "topic"
	debrisKind   = "debris"
)

type identity struct {
	Cluster ID    `json:"cluster_id"`
	Broker  int32 `json:"broker_id"`
}

// A fact is a journal's record. A nil value deletes the key.
type fact struct {
	kind, topic string
	value       any
}

// stored is what a journal adds up to.
type stored struct {
	identity map[string]identity // under the empty name
	topics   map[string]Topic
	debris   map[string][]int32
}

func openJournal(dir string, base log.Options) (journal, error) {
	l, err := log.Open(dir, log.Options{
		SegmentBytes: 16 << 20,
		Compaction:   log.Compaction{Enabled: true},
		Upkeep:       base.Upkeep,
		Clock:        base.Clock,
		Logger:       base.Logger,
	})
	return journal{l}, err
}

func (j journal) write(facts ...fact) error {
	records := make([]record.Record, len(facts))
	for i, f := range facts {
		records[i].Key = []byte(f.kind + "/" + f.topic)
		if f.value != nil {
			var err error
			if records[i].Value, err = json.Marshal(f.value); err != nil {
				return err
			}
		}
	}
	if _, err := j.Append(records...); err != nil {
		return fmt.Errorf("write the catalog: %w", err)
	}
	return nil
}

func (j journal) replay() (stored, error) {
	s := stored{make(map[string]identity), make(map[string]Topic), make(map[string][]int32)}
	for r, err := range j.Records(log.Earliest, log.ReadCommitted) {
		if err != nil {
			return s, err
		}
		if err := s.apply(r); err != nil {
			return s, fmt.Errorf("%s, offset %d: %w", j.Dir(), r.Offset, err)
		}
	}
	return s, nil
}

func (s stored) apply(r record.Record) error {
	switch kind, topic, _ := strings.Cut(string(r.Key), "/"); kind {
	case identityKind:
		return decodeInto(s.identity, topic, r.Value)
	case topicKind:
		err := decodeInto(s.topics, topic, r.Value)
		if t, exists := s.topics[topic]; exists && (t.Name != topic || len(t.Replicas) == 0) {
			err = fmt.Errorf("the record of topic %q is incomplete", topic)
		}
		return errors.Join(err, CheckTopicName(topic))
	case debrisKind:
		return errors.Join(decodeInto(s.debris, topic, r.Value), CheckTopicName(topic))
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
