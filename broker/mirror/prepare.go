package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
)

// forever are the settings of the mirror's own topics. Their segments are small
// because compaction leaves the active one alone, and they are read whole.
var forever = settings{cleanupPolicy: "compact", "retention.ms": "-1", "retention.bytes": "-1", segmentBytes: "4194304"}

// prepare readies the destination's topics, and their writers.
func (s *session) prepare(ctx context.Context) error {
	var source settings
	err := s.at(ctx, s.source, func(ctx context.Context) (err error) {
		s.route.From, err = peer.Describe(ctx, s.source, s.Topic)
		if err != nil {
			return err
		}
		source, err = describeSettings(ctx, s.source, s.Topic)
		return err
	})
	if err != nil {
		return err
	}
	return s.at(ctx, s.destination, func(ctx context.Context) (err error) {
		if err := s.openCopy(ctx, source.forCopy()); err != nil {
			return err
		}
		s.syncs, err = s.openOwnTopic(ctx, SyncTopic)
		return err
	})
}

func (s *session) openCopy(ctx context.Context, needed settings) error {
	// Segments keep the destination's size, unless that proves too small for a batch.
	t := topic{name: s.Topic, partitions: len(s.route.From.Leaders), initial: needed.without(segmentBytes)}
	err := t.ensure(ctx, s.destination)
	if errors.Is(err, kerr.InvalidConfig) { // before 3.6, Kafka does not know these two
		t.initial = t.initial.without(timestampAfter, timestampBefore)
		err = t.ensure(ctx, s.destination)
	}
	if err != nil {
		return err
	}
	if t.found.ClusterID == s.route.From.ClusterID {
		return errors.New("it is the same cluster as the source")
	}
	s.route.To = t.found
	s.copies = s.newWriter(t)
	if t.created {
		s.state = state{SourceTopicID: topicID(s.route.From), DestinationTopicID: topicID(t.found), Settings: make(settings)}
		for name := range needed {
			if value, known := t.actual[name]; known {
				s.state.Settings[name] = value
			}
		}
	}
	return nil
}

// openOwnTopic also mends a topic that got the cluster's defaults, because a client
// asked for it before any mirror ran.
func (s *session) openOwnTopic(ctx context.Context, name string) (*writer, error) {
	t := topic{name: name, partitions: 1, initial: forever}
	if err := t.ensure(ctx, s.destination); err != nil {
		return nil, err
	}
	changes := make(settings)
	for setting, value := range forever {
		if t.actual[setting] != value {
			changes[setting] = value
		}
	}
	if len(changes) > 0 {
		if err := alterSettings(ctx, s.destination, name, changes); err != nil {
			return nil, fmt.Errorf("keep %q from expiring: %w", name, err)
		}
	}
	return s.newWriter(t), nil
}

func (s *session) newWriter(t topic) *writer {
	return &writer{cluster: s.To, timeout: s.Timeout, topic: t.found, limit: t.actual.batchLimit()}
}

// A topic is one that the destination must have.
type topic struct {
	name       string
	partitions int
	// initial has the settings with which it is created.
	initial settings

	// The rest is set by ensure.
	found   peer.Topic
	actual  settings
	created bool
}

// ensure returns once the topic has at least its number of partitions.
func (t *topic) ensure(ctx context.Context, client *kgo.Client) error {
	return peer.Retry(ctx, func() (err error) {
		if err := t.describeGrown(ctx, client); err != nil {
			return err
		}
		t.actual, err = describeSettings(ctx, client, t.name)
		return err
	})
}

// describeGrown describes the topic after giving it its partitions if need be. Its
// error is transient while the change has yet to reach the broker.
func (t *topic) describeGrown(ctx context.Context, client *kgo.Client) (err error) {
	for grown := false; ; grown = true {
		t.found, err = peer.Describe(ctx, client, t.name)
		missing := errors.Is(err, peer.ErrUnknownTopic)
		switch {
		case !missing && (err != nil || len(t.found.Leaders) >= t.partitions):
			return err
		case grown:
			return kerr.LeaderNotAvailable
		}
		if err := t.grow(ctx, kadm.NewClient(client), missing); err != nil {
			return err
		}
	}
}

// grow creates the topic or adds to it, unless somebody has just done so.
func (t *topic) grow(ctx context.Context, admin *kadm.Client, missing bool) error {
	const defaultReplicationFactor = -1
	if missing {
		created, err := admin.CreateTopic(ctx, int32(t.partitions), defaultReplicationFactor, t.initial.configs(), t.name)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("create topic %q: %w", t.name, withReason(err, created.ErrMessage))
		}
		t.created = t.created || err == nil
		return nil
	}
	grown, err := admin.UpdatePartitions(ctx, t.partitions, t.name)
	if err := cmp.Or(err, grown.Error()); err != nil && !errors.Is(err, kerr.InvalidPartitions) {
		return fmt.Errorf("give topic %q %d partitions: %w", t.name, t.partitions, withReason(err, grown[t.name].ErrMessage))
	}
	return nil
}

func withReason(err error, reason string) error {
	if reason == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, reason)
}
