package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/strake/strake/broker/offsets"
)

type lagCommand struct {
	cluster []kgo.Opt
	request offsets.PositionsRequest
	asJSON  bool
}

func newLagCommand() *cobra.Command {
	var l lagCommand
	cmd := &cobra.Command{
		Use:   "lag --bootstrap-server HOST:PORT",
		Short: "Show how far behind consumer groups are",
		Long: `Show where consumer groups stand in each partition of their topics, on a running
Strake or Apache Kafka cluster.

The position is the next offset that the group reads, and the lag is from there to
the high watermark. With no position ("-", or -1 in JSON) it is from the low one.`,
		Example: `  strake lag --bootstrap-server localhost:9092
  strake lag --bootstrap-server localhost:9092 --group billing --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return l.run(cmd) },
	}
	addFlag(cmd, &l.cluster, parseCluster, "bootstrap-server", "", "a broker's `HOST:PORT`")
	must(cmd.MarkFlagRequired("bootstrap-server"))
	cmd.Flags().StringArrayVar(&l.request.Groups, "group", nil, "show only the group with this `NAME`; may be repeated")
	addJSONFlag(cmd, &l.asJSON)
	addFlag(cmd, &l.request.Timeout, parseInterval, "timeout", "10s", "give up on a cluster that takes this `DURATION` over a group")
	return cmd
}

func (l *lagCommand) run(cmd *cobra.Command) error {
	positions, err := offsets.Positions(cmd.Context(), l.cluster, l.request)
	switch {
	case err != nil:
		return err
	case len(positions) == 0:
		notef(cmd, "found no group with a topic")
		return nil
	case l.asJSON:
		return printLagJSON(cmd.OutOrStdout(), positions)
	}
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "GROUP\tTOPIC\tPARTITION\tPOSITION\tLOW WATERMARK\tHIGH WATERMARK\tLAG")
	for _, p := range positions {
		position := "-"
		if p.Offset != offsets.Unset {
			position = strconv.FormatInt(p.Offset, 10)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%d\t%d\t%d\n", p.Group, p.Topic, p.Partition, position, p.LowWatermark, p.HighWatermark, p.Lag())
	}
	return table.Flush()
}

type lagJSON struct {
	Group         string `json:"group"`
	Topic         string `json:"topic"`
	Partition     int32  `json:"partition"`
	Position      int64  `json:"position"`
	LowWatermark  int64  `json:"low_watermark"`
	HighWatermark int64  `json:"high_watermark"`
	Lag           int64  `json:"lag"`
}

func printLagJSON(w io.Writer, positions []offsets.Position) error {
	out := json.NewEncoder(w)
	for _, p := range positions {
		if err := out.Encode(lagJSON{p.Group, p.Topic, p.Partition, p.Offset, p.LowWatermark, p.HighWatermark, p.Lag()}); err != nil {
			return err
		}
	}
	return nil
}
