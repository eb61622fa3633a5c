package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
	"github.com/strake/strake/record"
)

// A row of the catalog's table is stored as one record of each kind. A record's key
// is its kind, a slash and the row's name, and its value is JSON.
const (
	topicKind = "topic"
	// orphanedKind has [leftovers.Orphaned].
	orphanedKind = "debris"
	// identityKind has the rest of the leftovers, or in identityRow the identity.
	identityKind = "identity"
	// controlledKind is in identityRow, and only if [identity.Controlled] is set. It is a kind of
	// its own because the first release refuses one that it does not know.
	controlledKind = "controlled"
)

const controlledVersion = 1

// identityRow names the row that has the broker's identity. No topic has that name.
const identityRow = ""

type identity struct {
	Cluster    ID    `json:"cluster_id"`
	Broker     int32 `json:"broker_id"`
	Controlled bool  `json:"-"`
}

// A row is all that the catalog stores under one name. What it points to never changes.
type row struct {
	// topic is nil if no topic has the name.
	topic     *Topic
	leftovers leftovers
	// identity is set in identityRow, which has nothing else.
	identity *identity
}

func (r row) isEmpty() bool { return r.topic == nil && r.identity == nil && r.leftovers.isEmpty() }

// rowFormat is the [table.Format] of the catalog.
type rowFormat struct{}

func (rowFormat) Encode(name string, r *row) ([]record.Record, error) {
	if r == nil {
		r = new(row)
	}
	var records []record.Record
	var failure error
	add := func(kind string, value any, present bool) {
		next := record.Record{Key: []byte(kind + "/" + name)}
		if present && failure == nil {
			next.Value, failure = json.Marshal(value)
		}
		records = append(records, next)
	}
	if name == identityRow {
		add(identityKind, r.identity, r.identity != nil)
		if r.identity != nil && r.identity.Controlled {
			add(controlledKind, map[string]int{"version": controlledVersion}, true)
		}
	} else {
		add(topicKind, r.topic, r.topic != nil)
		add(orphanedKind, r.leftovers.Orphaned, len(r.leftovers.Orphaned) > 0)
		add(identityKind, r.leftovers, !r.leftovers.isEmpty())
	}
	return records, failure
}

func (rowFormat) Apply(rows map[string]row, stored record.Record) error {
	kind, name, _ := strings.Cut(string(stored.Key), "/")
	r := rows[name]
	var err error
	switch {
	case kind == controlledKind && name == identityRow && r.identity != nil:
		r.identity.Controlled = true
		return table.UnmarshalUpTo(controlledVersion, stored.Value, new(struct{}))
	case kind == identityKind && name == identityRow:
		r.identity, err = decode[*identity](stored.Value)
	case kind == identityKind:
		orphaned := r.leftovers.Orphaned
		r.leftovers, err = decode[leftovers](stored.Value)
		r.leftovers.Orphaned = orphaned
	case kind == orphanedKind:
		r.leftovers.Orphaned, err = decode[[]int32](stored.Value)
		r.leftovers.Orphaned = ascending(r.leftovers.Orphaned)
	case kind == topicKind:
		r.topic, err = decode[*Topic](stored.Value)
		if err == nil && stored.Value != nil && (r.topic == nil || r.topic.Name != name || len(r.topic.Replicas) == 0) {
			err = fmt.Errorf("the record of topic %q is incomplete", name)
		}
	default:
		return fmt.Errorf("%w: a record of kind %q", log.ErrNewerFormat, kind)
	}
	if kind != identityKind || name != identityRow {
		err = errors.Join(err, CheckTopicName(name))
	}
	rows[name] = r
	// A topic id alone keeps the row, since its directories may be in a later record.
	if r.isEmpty() && r.leftovers.TopicID == (ID{}) {
		delete(rows, name)
	}
	return err
}

// decode returns the zero value for a tombstone.
func decode[V any](encoded []byte) (value V, err error) {
	if encoded != nil {
		err = json.Unmarshal(encoded, &value)
	}
	return value, err
}
