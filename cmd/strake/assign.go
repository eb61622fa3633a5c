package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker/placement"
)

// maxAssignedPartitions is far beyond what a Kafka cluster would accept.
const maxAssignedPartitions = 1_000_000

type assignCommand struct {
	brokers, excluded         []string
	partitions, factor, start int64
}

func newAssignCommand() *cobra.Command {
	var a assignCommand
	cmd := &cobra.Command{
		Use:   "assign --brokers IDS --partitions N --replication-factor N",
		Short: "Place a topic's replicas on some of the brokers",
		Long: `Place a new topic's replicas as Kafka would, but leaving some brokers out, and print
what kafka-topics takes for --replica-assignment. No cluster is contacted.

Leaders go round the brokers, and with racks a partition's replicas span as many
as they can. The same call always prints the same.`,
		Example: `  strake assign --brokers 0,1,2,3 --exclude 3 --partitions 6 --replication-factor 2
  strake assign --brokers 0:east,1:east,2:west,3:west --partitions 4 --replication-factor 2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd) },
	}
	cmd.Flags().StringSliceVar(&a.brokers, "brokers", nil, "the brokers' `IDS`, each as ID or ID:RACK")
	cmd.Flags().StringSliceVar(&a.excluded, "exclude", nil, "the `IDS` of those that get no replica")
	addFlag(cmd, &a.partitions, parseNumber, "partitions", "", "the number `N` of partitions")
	addFlag(cmd, &a.factor, parseNumber, "replication-factor", "", "the number `N` of replicas of each")
	addFlag(cmd, &a.start, parseNumber, "start-index", "0", "begin with broker number `N` of those left; vary it from topic to topic")
	for _, name := range []string{"brokers", "partitions", "replication-factor"} {
		must(cmd.MarkFlagRequired(name))
	}
	return cmd
}

func (a *assignCommand) run(cmd *cobra.Command) error {
	req, err := a.request()
	if err != nil {
		return usageError{err}
	}
	assignment, err := placement.Assign(req)
	if err != nil {
		return usageError{err}
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), assignment)
	return err
}

func (a *assignCommand) request() (placement.Request, error) {
	req := placement.Request{Partitions: int(a.partitions), ReplicationFactor: int(a.factor), StartIndex: int(a.start)}
	if a.partitions > maxAssignedPartitions {
		return req, fmt.Errorf("--partitions %d is more than the limit of %d", a.partitions, maxAssignedPartitions)
	}
	for _, text := range a.brokers {
		b, err := parseBroker(text)
		if err != nil {
			return req, fmt.Errorf("--brokers: %w", err)
		}
		req.Brokers = append(req.Brokers, b)
	}
	excluded := make(map[int32]bool)
	for _, text := range a.excluded {
		out, err := parseBroker(text)
		if err != nil {
			return req, fmt.Errorf("--exclude: %w", err)
		}
		// A slip here would put replicas on the very broker that was meant to have none.
		if !slices.ContainsFunc(req.Brokers, func(b placement.Broker) bool { return b.ID == out.ID }) {
			return req, fmt.Errorf("--exclude: broker %d is not among --brokers", out.ID)
		}
		excluded[out.ID] = true
	}
	req.MayHost = func(b placement.Broker) bool { return !excluded[b.ID] }
	return req, nil
}

func parseBroker(text string) (placement.Broker, error) {
	number, rack, hasRack := strings.Cut(strings.TrimSpace(text), ":")
	id, err := strconv.ParseUint(number, 10, 31)
	if err != nil || hasRack && rack == "" {
		return placement.Broker{}, fmt.Errorf("want ID or ID:RACK, got %q", text)
	}
	return placement.Broker{ID: int32(id), Rack: rack}, nil
}
