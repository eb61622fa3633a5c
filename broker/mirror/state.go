package mirror

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/log"
)

// stateTopic holds the state of each copy, in partition 0 at the destination. It
// is apart from the pairs, whose readers take every record for one.
const stateTopic = "strake-mirror-state"

// A state is what lets a mirror tell that the source has changed since the last one
// ran. Copying does not depend on it.
type state struct {
	SourceTopicID      string `json:"source_topic_id"`
	DestinationTopicID string `json:"destination_topic_id"`
	// Starts has, by partition, an offset below which nothing is to be reported as
	// lost: that was gone before the first run, or has been reported.
	Starts []int64 `json:"starts"`
	// Settings has the values that a mirror gave the copy, and none unless one created it.
	Settings settings `json:"settings,omitempty"`
}

// A memory is the state that each session of one Run passes to the next.
type memory struct {
	state state
	// saved is the state as it was last stored, or found impossible to store.
	saved  []byte
	warned map[string]bool
}

func topicID(t peer.Topic) string { return base64.RawURLEncoding.EncodeToString(t.ID[:]) }

func (s *session) stateKey() []byte { return []byte(s.route.From.ClusterID + "/" + s.Topic) }

// loadState finds the state of this copy, unless the Run has it already.
func (s *session) loadState(ctx context.Context) error {
	source, destination := topicID(s.route.From), topicID(s.route.To)
	if s.state.DestinationTopicID != destination {
		var stored state
		err := peer.Scan(ctx, s.destination, stateTopic, s.Timeout, func(records []*kgo.Record) error {
			return stored.collect(s.stateKey(), records)
		})
		if err := s.tolerate(err); err != nil {
			return err
		}
		if err != nil || stored.DestinationTopicID != destination {
			stored = state{SourceTopicID: source, DestinationTopicID: destination}
		} else {
			s.saved = stored.encode()
		}
		s.state = stored
	}
	if s.state.SourceTopicID != source {
		s.Logger.Warn("the source's topic was deleted and created again: its records will follow the old one's in the copy", "topic", s.Topic)
		s.state.SourceTopicID = source
		s.state.Starts = nil
	}
	return nil
}

// collect takes the last record that has the key.
func (st *state) collect(key []byte, records []*kgo.Record) error {
	for _, r := range records {
		if !bytes.Equal(r.Key, key) {
			continue
		}
		*st = state{}
		// What cannot be read, or was deleted, is as if it had never been stored.
		err := table.Unmarshal(r.Value, st)
		if errors.Is(err, log.ErrNewerFormat) {
			return fmt.Errorf("the record at offset %d: %w", r.Offset, err)
		}
		if err != nil {
			*st = state{}
		}
	}
	return nil
}

func (st *state) encode() []byte {
	value, _ := json.Marshal(st) // strings and numbers cannot fail
	return value
}

// saveState stores the state if it has changed.
func (s *session) saveState(ctx context.Context) error {
	value := s.state.encode()
	if bytes.Equal(value, s.saved) {
		return nil
	}
	var w *writer
	err := peer.Within(ctx, s.destination, s.Timeout, func(ctx context.Context) (err error) {
		w, err = s.openOwnTopic(ctx, stateTopic)
		return err
	})
	if err == nil {
		defer w.close()
		err = w.append(ctx, &kgo.Record{Key: s.stateKey(), Value: value})
	}
	if err := s.tolerate(err); err != nil {
		return err
	}
	s.saved = value
	return nil
}

// tolerate turns an error into a warning if the destination does not allow the mirror
// to keep a state, since it can copy without one.
func (s *session) tolerate(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case resumable(err) || errors.Is(err, log.ErrNewerFormat):
		return fmt.Errorf("destination: %w", err)
	}
	s.warnOnce("the mirror cannot keep its state, so a later run will not follow the source's settings", "error", err)
	return nil
}

// warnOnce is for a condition that lasts, and is looked at again and again.
func (s *session) warnOnce(message string, args ...any) {
	key := fmt.Sprint(message, args)
	if !s.warned[key] {
		s.warned[key] = true
		s.Logger.Warn(message, append([]any{"topic", s.Topic}, args...)...)
	}
}
