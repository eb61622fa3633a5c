package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/internal/peer"
)

const maxMessageBytes = "max.message.bytes"

// The sizes between which a batch can be limited: franz-go's least, and what
// fits its largest request.
const leastBatchBytes, mostBatchBytes = 512, 99 << 20

// carriedSettings decide which records a topic accepts and keeps. The copy gets
// the source's values, since the other cluster's defaults might drop records.
var carriedSettings = []string{
	"cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms", maxMessageBytes,
}

// forever are the sync topic's settings. Its segments are small because compaction
// leaves the active one alone, and every sync reads them all.
var forever = map[string]*string{
	"cleanup.policy": new("compact"), "retention.ms": new("-1"), "retention.bytes": new("-1"), "segment.bytes": new("4194304"),
}

// prepare readies the destination's topics, and returns the largest batch of each.
func (s *session) prepare(ctx context.Context) (batchBytes func(topic string) int32, err error) {
	var settings map[string]*string
	err = s.at(ctx, s.source, func(ctx context.Context) (err error) {
		if s.route.From, err = peer.Describe(ctx, s.source, s.Topic); err == nil {
			settings, err = describeSettings(ctx, s.source, s.Topic)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	settings["message.timestamp.type"] = new("CreateTime") // which keeps the source's timestamps

	admin, err := peer.Dial(s.To)
	if err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	defer admin.Close()
	limits := make(map[string]int32)
	err = s.at(ctx, admin, func(ctx context.Context) (err error) {
		if s.route.To, limits[s.Topic], err = ensureTopic(ctx, admin, s.Topic, len(s.route.From.Leaders), settings); err != nil {
			return err
		}
		if s.route.To.ClusterID == s.route.From.ClusterID {
			return errors.New("it is the same cluster as the source")
		}
		if _, limits[SyncTopic], err = ensureTopic(ctx, admin, SyncTopic, 1, forever); err != nil {
			return err
		}
		return keepForever(ctx, admin, SyncTopic)
	})
	return func(topic string) int32 { return max(limits[topic], leastBatchBytes) }, err
}

func describeSettings(ctx context.Context, client *kgo.Client, topic string) (map[string]*string, error) {
	described, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	settings := make(map[string]*string)
	for _, resource := range described {
		if resource.Err != nil {
			return nil, fmt.Errorf("describe the settings of %q: %w", topic, resource.Err)
		}
		for _, c := range resource.Configs {
			if c.Value != nil && slices.Contains(carriedSettings, c.Key) {
				settings[c.Key] = c.Value
			}
		}
	}
	return settings, nil
}

// keepForever mends a topic that got the cluster's defaults, because a client
// asked for it before any mirror ran.
func keepForever(ctx context.Context, client *kgo.Client, topic string) error {
	actual, err := describeSettings(ctx, client, topic)
	if err != nil {
		return err
	}
	var changes []kadm.AlterConfig
	for name, value := range forever {
		if actual[name] == nil || *actual[name] != *value {
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value})
		}
	}
	if len(changes) == 0 {
		return nil
	}
	altered, err := kadm.NewClient(client).AlterTopicConfigs(ctx, changes, topic)
	for _, resource := range altered {
		if resource.Err != nil {
			err = withReason(resource.Err, resource.ErrMessage)
		}
	}
	if err != nil {
		return fmt.Errorf("keep %q from expiring: %w", topic, err)
	}
	return nil
}

// ensureTopic returns once the topic has at least that many partitions.
func ensureTopic(ctx context.Context, client *kgo.Client, name string, partitions int, settings map[string]*string) (t peer.Topic, batchBytes int32, err error) {
	err = peer.Retry(ctx, func() (err error) {
		if t, err = describeGrown(ctx, client, name, partitions, settings); err != nil {
			return err
		}
		actual, err := describeSettings(ctx, client, name)
		if err != nil {
			return err
		}
		limit, err := strconv.Atoi(*cmp.Or(actual[maxMessageBytes], new("")))
		if err != nil {
			return fmt.Errorf("%s of %q: %w", maxMessageBytes, name, err)
		}
		batchBytes = int32(min(limit, mostBatchBytes))
		return nil
	})
	return t, batchBytes, err
}

// describeGrown describes a topic after giving it that many partitions if need be.
// Its error is transient while the change has yet to reach the broker.
func describeGrown(ctx context.Context, client *kgo.Client, name string, partitions int, settings map[string]*string) (peer.Topic, error) {
	for grown := false; ; grown = true {
		t, err := peer.Describe(ctx, client, name)
		missing := errors.Is(err, peer.ErrUnknownTopic)
		switch {
		case !missing && (err != nil || len(t.Leaders) >= partitions):
			return t, err
		case grown:
			return t, kerr.LeaderNotAvailable
		}
		if err := grow(ctx, kadm.NewClient(client), name, missing, partitions, settings); err != nil {
			return t, err
		}
	}
}

// grow creates a topic or adds to it, unless somebody has just done so.
func grow(ctx context.Context, admin *kadm.Client, name string, missing bool, partitions int, settings map[string]*string) error {
	const defaultReplicationFactor = -1
	if missing {
		created, err := admin.CreateTopic(ctx, int32(partitions), defaultReplicationFactor, settings, name)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("create topic %q: %w", name, withReason(err, created.ErrMessage))
		}
		return nil
	}
	grown, err := admin.UpdatePartitions(ctx, partitions, name)
	if err = cmp.Or(err, grown.Error()); err != nil && !errors.Is(err, kerr.InvalidPartitions) {
		return fmt.Errorf("give topic %q %d partitions: %w", name, partitions, withReason(err, grown[name].ErrMessage))
	}
	return nil
}

func withReason(err error, reason string) error {
	if reason == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, reason)
}
