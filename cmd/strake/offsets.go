package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/cmd/strake/internal/recordio"
	"github.com/strake/strake/log"
)

// offsetNames are Kafka's names for the times -1, -2 and so on.
var offsetNames = []string{"latest", "earliest", "max-timestamp", "earliest-local", "latest-tiered", "earliest-pending-upload"}

var internalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state"}

// metadataTopic is KRaft's own log, which no client can ask about.
const metadataTopic = "__cluster_metadata"

type offsetsCommand struct {
	spec      int64
	isolation log.Isolation
	toLogEnd  bool
	live      liveFlags
	timeout   time.Duration

	topic           *regexp.Regexp
	partitions      []int64
	patterns        []partitionPattern
	excludeInternal bool
}

func newOffsetsCommand() *cobra.Command {
	var o offsetsCommand
	cmd := &cobra.Command{
		Use:   "offsets {DIR... | --bootstrap-server HOST:PORT}",
		Short: "Look up offsets, as kafka-get-offsets does",
		Long: `Print topic:partition:offset for each partition, and no line where there is no answer.

DIR is a partition directory, a broker's data directory or a volume. With
--bootstrap-server it asks a running Strake or Apache Kafka cluster instead.

--time takes milliseconds or RFC 3339, for the first record of that time or later,
or one of:

  -1  latest                    the high watermark; if committed, the last stable offset
  -2  earliest                  the log start
  -3  max-timestamp             the first record with the greatest timestamp
  -4  earliest-local            the first offset on the local disk
  -5  latest-tiered             the last offset that is in the object store
  -6  earliest-pending-upload   the first offset of a tiered log that is not`,
		Example: `  strake offsets orders-0
  strake offsets orders-0 --time -1 --isolation committed
  strake offsets /var/lib/kafka/data --topic 'orders.*' --time 2024-05-01T12:00:00Z
  strake offsets /var/lib/kafka/data --topic-partitions 'orders:0-3,payments:1'
  strake offsets --bootstrap-server localhost:9092 --time -1 --isolation committed`,
		RunE: o.run,
	}
	addFlag(cmd, &o.spec, parseOffsetSpec, "time", "latest", "the `TIME` to look up, or a name or number from above", offsetNames...)
	addIsolationFlag(cmd, &o.isolation)
	addToLogEndFlag(cmd, &o.toLogEnd)
	addFlag(cmd, &o.topic, parseTopicPattern, "topic", "", "only topics whose whole name matches this `REGEXP`")
	addFlag(cmd, &o.partitions, listOf(parseNumber), "partitions", "", "only the partitions in this `LIST`, such as 0,2")
	addFlag(cmd, &o.patterns, listOf(parsePartitionPattern), "topic-partitions", "",
		"only what matches a `LIST` of REGEXP, REGEXP:N or REGEXP:FROM-TO, without TO; either end may be left out")
	cmd.Flags().BoolVar(&o.excludeInternal, "exclude-internal-topics", false, "leave out Kafka's own topics")
	o.live.addFlags(cmd, "a partition directory, several, a broker's data directory")
	addFlag(cmd, &o.timeout, parseInterval, "timeout", "10s", "give up on a broker that takes this `DURATION` to answer")
	cmd.MarkFlagsMutuallyExclusive("topic-partitions", "topic")
	cmd.MarkFlagsMutuallyExclusive("topic-partitions", "partitions")
	return cmd
}

func (o *offsetsCommand) run(cmd *cobra.Command, dirs []string) error {
	noteSeconds(cmd, o.spec)
	if o.live.given() {
		return o.runLive(cmd)
	}
	partitions := slices.DeleteFunc(findPartitions(cmd, dirs), func(p partitionDir) bool {
		return !o.wants(p) && checkDir(p.path) == nil // no filter hides a mistyped directory
	})
	if len(partitions) == 0 {
		return errors.New("no partition matches; 'strake describe' lists them")
	}
	slices.SortStableFunc(partitions, inKafkasOrder)
	return eachPartition(cmd, partitions, func(p partitionDir) error {
		return withLog(cmd, p.path, readOptions(o.toLogEnd), func(l *log.Log) error {
			found, err := l.ListOffset(cmd.Context(), o.spec, o.isolation)
			if err == nil {
				err = printOffset(cmd, p, found.Offset)
			}
			noteHiddenTail(cmd, p.path, l.Offsets())
			return err
		})
	})
}

func (o *offsetsCommand) runLive(cmd *cobra.Command) error {
	opts, err := o.live.options()
	if err != nil {
		return err
	}
	// The client's own limit would cut a slow answer short, and ask again.
	client, err := kgo.NewClient(append(opts, kgo.ClientID("strake"), kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(min(max(o.timeout, time.Second), 15*time.Minute)))...)
	if err != nil {
		return err
	}
	defer client.Close()
	partitions, err := offsetQuery{o, client}.lookUp(cmd.Context())
	if err != nil {
		return err
	}
	if len(partitions) == 0 {
		return errors.New("no partition of the cluster matches")
	}
	var outcome error
	for _, p := range partitions {
		if p.err != nil {
			report(cmd, fmt.Errorf("%s: %w", p.partitionDir, p.err))
			outcome = errReported
		} else if err := printOffset(cmd, p.partitionDir, p.offset); err != nil {
			return cmp.Or(outcome, err)
		}
	}
	return outcome
}

// inKafkasOrder puts partition 10 before 2.
func inKafkasOrder(a, b partitionDir) int { return strings.Compare(a.String(), b.String()) }

// printOffset prints no line where there is no answer.
func printOffset(cmd *cobra.Command, p partitionDir, offset int64) error {
	if offset < 0 {
		return nil
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s:%d:%d\n", p.topic, p.partition, offset)
	return err
}

func (o *offsetsCommand) wants(p partitionDir) bool {
	switch {
	case p.listed && p.topic == metadataTopic, o.excludeInternal && slices.Contains(internalTopics, p.topic):
		return false
	case o.patterns != nil:
		return slices.ContainsFunc(o.patterns, func(pattern partitionPattern) bool { return pattern.matches(p) })
	}
	return (o.topic == nil || o.topic.MatchString(p.topic)) && (o.partitions == nil || slices.Contains(o.partitions, int64(p.partition)))
}

func parseOffsetSpec(text string) (int64, error) {
	for i, name := range offsetNames {
		if spec := -1 - i; text == strconv.Itoa(spec) || strings.EqualFold(strings.ReplaceAll(text, "_", "-"), name) {
			return int64(spec), nil
		}
	}
	ms, err := recordio.ParseTime(text)
	if err != nil {
		return 0, fmt.Errorf("want milliseconds, RFC 3339 with a zone, -1 to -%d, or one of %s", len(offsetNames), strings.Join(offsetNames, ", "))
	}
	return ms, nil
}

func parseTopicPattern(text string) (*regexp.Regexp, error) {
	if text == "" {
		text = ".*"
	}
	if _, err := regexp.Compile(text); err != nil { // so that the error quotes what was typed
		return nil, err
	}
	return regexp.Compile("^(?:" + text + ")$")
}

// A partitionPattern matches a topic's partitions from first up to, but without, end.
type partitionPattern struct {
	topic      *regexp.Regexp
	first, end int64
}

func (pattern partitionPattern) matches(p partitionDir) bool {
	return pattern.topic.MatchString(p.topic) && pattern.first <= int64(p.partition) && int64(p.partition) < pattern.end
}

func parsePartitionPattern(text string) (pattern partitionPattern, err error) {
	topic, numbers, _ := strings.Cut(text, ":")
	if pattern.topic, err = parseTopicPattern(topic); err != nil {
		return pattern, err
	}
	first, end, isRange := strings.Cut(numbers, "-")
	pattern.end = math.MaxInt64
	if first != "" {
		if pattern.first, err = parseNumber(first); !isRange {
			pattern.end = pattern.first + 1
		}
	}
	if end != "" && err == nil {
		pattern.end, err = parseNumber(end)
	}
	if err != nil || text == "" {
		return pattern, fmt.Errorf("%q is none of TOPIC, TOPIC:N and TOPIC:FROM-TO", text)
	}
	return pattern, nil
}
