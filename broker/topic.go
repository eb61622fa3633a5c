package broker

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/strake/strake/broker/placement"
)

// An ID is Kafka's topic id, which tells a topic from an earlier one of the same
// name. Its logs have it as [log.Options.TopicID].
type ID [16]byte

// String returns the id as Kafka prints it.
func (id ID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText returns [ID.String].
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is the inverse of [ID.MarshalText].
func (id *ID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%q is not an id", text)
	}
	*id = ID(raw)
	return nil
}

// A Topic is a copy of what the catalog stores about one.
type Topic struct {
	Name string `json:"name"`
	ID   ID     `json:"id"`
	// Replicas has an element for each partition.
	Replicas placement.Assignment `json:"replicas"`
	// Settings has those that were set for this topic, under Kafka's names.
	Settings map[string]string `json:"settings,omitempty"`
}

func (t Topic) clone() Topic {
	t.Replicas, t.Settings = slices.Clone(t.Replicas), maps.Clone(t.Settings)
	for p, ids := range t.Replicas {
		t.Replicas[p] = slices.Clone(ids)
	}
	return t
}

// An entry is a topic with this broker's replicas of it. Once published it never
// changes, so readers use it without a lock.
type entry struct {
	Topic
	local []replica // by partition
}

// with returns a copy that has another replica of one partition.
func (e *entry) with(partition int32, r replica) *entry {
	local := slices.Clone(e.local)
	local[partition] = r
	return &entry{e.Topic, local}
}

func (e *entry) replicasOf(partitions []int32) []replica {
	replicas := make([]replica, len(partitions))
	for i, p := range partitions {
		replicas[i] = e.local[p]
	}
	return replicas
}

// allOffline returns a copy in which the replicas that were open are offline.
func (e *entry) allOffline(cause error) *entry {
	local, offline := slices.Clone(e.local), newReplica(nil, cause)
	for p, r := range local {
		if r.log != nil {
			local[p] = offline
		}
	}
	return &entry{e.Topic, local}
}

const maxNameLength = 249

// CheckTopicName returns [ErrInvalidTopicName] unless Kafka would allow the topic name.
func CheckTopicName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	switch {
	case name == "" || len(name) > maxNameLength:
		return fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", ErrInvalidTopicName, len(name), maxNameLength)
	case name == "." || name == ".." || name == "__cluster_metadata":
		return fmt.Errorf("%w: %q is reserved", ErrInvalidTopicName, name)
	case strings.ContainsFunc(name, illegal):
		return fmt.Errorf("%w: %q may have only ASCII letters, digits, '.', '_' and '-'", ErrInvalidTopicName, name)
	}
	return nil
}

// metricName is equal for the names that Kafka refuses to have side by side.
func metricName(topic string) string { return strings.ReplaceAll(topic, ".", "_") }
