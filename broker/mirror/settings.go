package mirror

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	cleanupPolicy   = "cleanup.policy"
	compressionType = "compression.type"
	maxMessageBytes = "max.message.bytes"
	segmentBytes    = "segment.bytes"
	timestampType   = "message.timestamp.type"
	timestampAfter  = "message.timestamp.after.max.ms"
	timestampBefore = "message.timestamp.before.max.ms"

	unlimited = "9223372036854775807"
)

// carried are the settings that decide which records a topic accepts and keeps. The
// copy gets the source's values, since the other cluster's defaults might differ.
var carried = []string{
	cleanupPolicy, "retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms",
	compressionType, maxMessageBytes, timestampAfter,
}

// ceilings are never lowered, since records that the source took under a higher
// one may have yet to be copied.
var ceilings = []string{maxMessageBytes, timestampAfter, segmentBytes}

// settings are a topic's, as they are in force: its own, or else its broker's.
type settings map[string]string

func describeSettings(ctx context.Context, client *kgo.Client, topic string) (settings, error) {
	described, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	found := make(settings)
	for _, resource := range described {
		if resource.Err != nil {
			return nil, fmt.Errorf("describe the settings of %q: %w", topic, resource.Err)
		}
		for _, c := range resource.Configs {
			if c.Value != nil {
				found[c.Key] = canonical(c.Key, *c.Value)
			}
		}
	}
	return found, nil
}

// canonical spells a value so that two which mean the same are equal.
func canonical(name, value string) string {
	if name == cleanupPolicy {
		policies := strings.Fields(strings.ReplaceAll(value, ",", " "))
		slices.Sort(policies)
		return strings.Join(slices.Compact(policies), ",")
	}
	value = strings.TrimSpace(value)
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return strconv.FormatInt(max(n, -1), 10) // any negative size is no limit
	}
	return value
}

// number returns a numeric limit, or the greatest int64 if the setting is missing.
func (s settings) number(name string) int64 {
	n, err := strconv.ParseInt(s[name], 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return n
}

// batchLimit returns the size of the largest batch that a topic takes.
func (s settings) batchLimit() int {
	return int(min(s.number(maxMessageBytes), s.number(segmentBytes), math.MaxInt32))
}

// forCopy returns what the copy of a topic with these settings needs.
func (s settings) forCopy() settings {
	needed := settings{
		timestampType:   "CreateTime", // which keeps the source's timestamps
		timestampBefore: unlimited,    // since a record is older when it is copied than when it was sent
		timestampAfter:  unlimited,    // for a source that does not know this setting
		segmentBytes:    strconv.Itoa(s.batchLimit()),
	}
	for _, name := range carried {
		if value, found := s[name]; found {
			needed[name] = value
		}
	}
	return needed
}

func (s settings) without(names ...string) settings {
	rest := maps.Clone(s)
	for _, name := range names {
		delete(rest, name)
	}
	return rest
}

func (s settings) configs() map[string]*string {
	configs := make(map[string]*string, len(s))
	for name, value := range s {
		configs[name] = &value
	}
	return configs
}

func alterSettings(ctx context.Context, client *kgo.Client, topic string, changes settings) error {
	var configs []kadm.AlterConfig
	for name, value := range changes {
		configs = append(configs, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: &value})
	}
	altered, err := kadm.NewClient(client).AlterTopicConfigs(ctx, configs, topic)
	for _, resource := range altered {
		if resource.Err != nil {
			err = withReason(resource.Err, resource.ErrMessage)
		}
	}
	return err
}
