package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/mirror"
	"github.com/strake/strake/broker/offsets"
)

type mirrorCommand struct {
	from, to offsets.Cluster
	config   mirror.Config
}

func newMirrorCommand() *cobra.Command {
	var m mirrorCommand
	cmd := &cobra.Command{
		Use:   "mirror --from HOST:PORT --to HOST:PORT --topic NAME",
		Short: "Copy a topic to another cluster",
		Long: `Copy a topic's committed records to another cluster, partition for partition, creating
it there if need be. Either cluster may be Strake or Apache Kafka.

Where each record went is noted in the destination's topic ` + mirror.SyncTopic + `. From
there the next run resumes, and /offsetSync moves a consumer group across. A crash may
copy records twice, but skips none. Run only one mirror of a topic at a time.`,
		Example: `  strake mirror --from east:9092 --to west:9092 --topic orders
  strake mirror --from east:9092 --to west:9092 --topic orders --follow`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return m.run(cmd) },
	}
	addFlag(cmd, &m.from, parseCluster, "from", "", "the `HOST:PORT` of a broker of the source")
	addFlag(cmd, &m.to, parseCluster, "to", "", "the `HOST:PORT` of a broker of the destination")
	addFlag(cmd, &m.config.Topic, func(name string) (string, error) { return name, broker.CheckName(name) }, "topic", "", "the topic's `NAME`")
	for _, name := range []string{"from", "to", "topic"} {
		must(cmd.MarkFlagRequired(name))
	}
	cmd.Flags().BoolVar(&m.config.Follow, "follow", false, "go on copying new records, through outages, until Ctrl-C")
	addFlag(cmd, &m.config.Timeout, parseInterval, "timeout", "30s", "give up on a cluster that takes this `DURATION` to answer")
	return cmd
}

func (m *mirrorCommand) run(cmd *cobra.Command) error {
	m.config.From, m.config.To = m.from, m.to
	m.config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	copied, err := mirror.Run(cmd.Context(), m.config)
	if m.config.Follow && errors.Is(err, context.Canceled) {
		err = nil
	}
	if err == nil || copied > 0 {
		notef(cmd, "copied %s", countOf(copied, "record"))
	}
	return err
}
