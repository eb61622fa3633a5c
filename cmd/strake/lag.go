package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker/offsets"
)

type lagCommand struct {
	live     liveFlags
	toLogEnd bool
	request  offsets.PositionsRequest
	asJSON   bool
}

func newLagCommand() *cobra.Command {
	var l lagCommand
	cmd := &cobra.Command{
		Use:   "lag {DIR... | --bootstrap-server HOST:PORT}",
		Short: "Show how far behind consumer groups are",
		Long: `Show where consumer groups stand in each partition of their topics, on a running
Strake or Apache Kafka cluster, or in the data directory of a broker of either, stopped
or not. Several directories of one Kafka cluster may be named together.

The position is the next offset that the group reads, and the lag is from there to
the high watermark. With no position ("-", or -1 in JSON) it is from the low one.

A note marks a position that is outside the log, and a partition that is deleted,
offline, or not in the directory. If one is offline the others are still shown, and
the exit status is 1.`,
		Example: `  strake lag --bootstrap-server localhost:9092
  strake lag --bootstrap-server localhost:9092 --group billing --json
  strake lag /var/lib/kafka/data`,
		RunE: l.run,
	}
	l.live.addFlags(cmd, "a broker's data directory")
	cmd.Flags().StringArrayVar(&l.request.Groups, "group", nil, "show only the group with this `NAME`; may be repeated")
	addJSONFlag(cmd, &l.asJSON)
	addFlag(cmd, &l.request.Timeout, parseInterval, "timeout", "10s", "give up on a cluster that takes this `DURATION` over a group")
	cmd.Flags().BoolVar(&l.toLogEnd, "to-log-end", false, "in a directory, count the records above the high watermark too")
	cmd.MarkFlagsMutuallyExclusive("bootstrap-server", "to-log-end")
	return cmd
}

func (l *lagCommand) survey(cmd *cobra.Command, dirs []string) ([]offsets.Finding, error) {
	if !l.live.given() {
		return surveyDirs(cmd, dirs, l.request.Groups, l.toLogEnd)
	}
	cluster, err := l.live.options()
	if err != nil {
		return nil, err
	}
	return offsets.Survey(cmd.Context(), cluster, l.request)
}

func (l *lagCommand) run(cmd *cobra.Command, dirs []string) error {
	findings, err := l.survey(cmd, dirs)
	if len(findings) == 0 {
		if err == nil {
			notef(cmd, "found no group with a topic")
		}
		return err
	}
	show := printLagTable
	if l.asJSON {
		show = printLagJSON
	}
	if err := show(cmd.OutOrStdout(), findings); err != nil {
		return err
	}
	return errors.Join(err, offlineError(findings))
}

func isAbsent(f offsets.Finding) bool { return errors.Is(f.Err, errAbsent) }

func isOffline(f offsets.Finding) bool { return f.Offline() && !isAbsent(f) }

// offlineError counts a partition once, however many groups read it.
func offlineError(findings []offsets.Finding) error {
	var first error
	offline := make(map[string]bool)
	for _, f := range findings {
		if isOffline(f) {
			first = cmp.Or(first, f.Err)
			offline[fmt.Sprint(f.Topic, "-", f.Partition)] = true
		}
	}
	if first == nil {
		return nil
	}
	return fmt.Errorf("%s offline, with no lag to show: %w", countOf(len(offline), "partition"), first)
}

// printLagTable has a column of notes only if a row needs it.
func printLagTable(w io.Writer, findings []offsets.Finding) error {
	table := newTable(w)
	heading := "GROUP\tTOPIC\tPARTITION\tPOSITION\tLOW WATERMARK\tHIGH WATERMARK\tLAG"
	noted := slices.ContainsFunc(findings, func(f offsets.Finding) bool { return lagNote(f) != "" })
	if noted {
		heading += "\tNOTE"
	}
	fmt.Fprintln(table, heading)
	for _, f := range findings {
		position := "-"
		if f.Offset != offsets.Unset {
			position = strconv.FormatInt(f.Offset, 10)
		}
		figures := "-\t-\t-"
		if f.Err == nil {
			figures = fmt.Sprintf("%d\t%d\t%d", f.LowWatermark, f.HighWatermark, f.Lag())
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s", nameInCell(f.Group), nameInCell(f.Topic), f.Partition, position, figures)
		if noted {
			fmt.Fprintf(table, "\t%s", cmp.Or(lagNote(f), "-"))
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func lagNote(f offsets.Finding) string {
	switch {
	case isAbsent(f):
		return "not here"
	case f.Offline():
		return "offline"
	case f.Err != nil:
		return "deleted"
	case f.Gone() > 0:
		return fmt.Sprintf("%d gone", f.Gone())
	case f.Lag() < 0:
		return fmt.Sprintf("%d past the end", -f.Lag())
	}
	return ""
}

// nameInCell quotes a name that would break the table, or act on a terminal.
func nameInCell(name string) string {
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}

// A lagJSON has null for a figure that is not known, since a lag may be negative.
type lagJSON struct {
	Group         string `json:"group"`
	Topic         string `json:"topic"`
	Partition     int32  `json:"partition"`
	Position      int64  `json:"position"`
	LowWatermark  *int64 `json:"low_watermark"`
	HighWatermark *int64 `json:"high_watermark"`
	Lag           *int64 `json:"lag"`
	Gone          int64  `json:"gone,omitempty"`
	PastEnd       int64  `json:"past_end,omitempty"`
	Offline       bool   `json:"offline,omitempty"`
	Deleted       bool   `json:"deleted,omitempty"`
	NotHere       bool   `json:"not_here,omitempty"`
	Error         string `json:"error,omitempty"`
}

func printLagJSON(w io.Writer, findings []offsets.Finding) error {
	out := json.NewEncoder(w)
	for _, f := range findings {
		row := lagJSON{Group: f.Group, Topic: f.Topic, Partition: f.Partition, Position: f.Offset}
		if f.Err == nil {
			row.LowWatermark, row.HighWatermark, row.Lag = &f.LowWatermark, &f.HighWatermark, new(f.Lag())
			row.Gone, row.PastEnd = f.Gone(), max(-f.Lag(), 0)
		} else {
			row.Offline, row.Deleted, row.NotHere = isOffline(f), !f.Offline(), isAbsent(f)
			row.Error = f.Err.Error()
		}
		if err := out.Encode(row); err != nil {
			return err
		}
	}
	return nil
}
