package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/broker/mirror"
)

type mirrorCommand struct {
	options  mirror.Options
	from, to connectFlags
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
copy records twice, but skips none. Run only one mirror of a topic at a time.

A topic that a mirror created follows the source's retention and limits. Where the copy
differs otherwise, a warning says so. A record that the destination refuses stops the
mirror, and nothing behind it is copied.

The flags that begin with --from- and --to- give each side its own TLS and SASL.`,
		Example: `  strake mirror --from east:9092 --to west:9092 --topic orders
  strake mirror --from east:9092 --to west:9092 --topic orders --follow`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return m.run(cmd) },
	}
	addFlag(cmd, &m.options.From, parseCluster, "from", "", "the `HOST:PORT` of a broker of the source")
	addFlag(cmd, &m.options.To, parseCluster, "to", "", "the `HOST:PORT` of a broker of the destination")
	addFlag(cmd, &m.options.Topic, func(name string) (string, error) { return name, broker.CheckTopicName(name) }, "topic", "", "the topic's `NAME`")
	for _, name := range []string{"from", "to", "topic"} {
		must(cmd.MarkFlagRequired(name))
	}
	cmd.Flags().BoolVarP(&m.options.Follow, "follow", "f", false, "go on copying new records, through outages, until Ctrl-C")
	addFlag(cmd, &m.options.Timeout, parseInterval, "timeout", "30s", "give up on a cluster that takes this `DURATION` to answer")
	m.from.addFlags(cmd, "from-")
	m.to.addFlags(cmd, "to-")
	return cmd
}

func (m *mirrorCommand) run(cmd *cobra.Command) (err error) {
	if m.options.From, err = m.from.options(m.options.From); err != nil {
		return err
	}
	if m.options.To, err = m.to.options(m.options.To); err != nil {
		return err
	}
	m.options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	copied, err := mirror.Run(cmd.Context(), m.options)
	if m.options.Follow && errors.Is(err, context.Canceled) {
		err = nil
	}
	if err == nil || copied.Records > 0 {
		notef(cmd, "copied %s", countOf(copied.Records, "record"))
	}
	return err
}
