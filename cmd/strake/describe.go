package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/strake/strake/broker"
	"github.com/strake/strake/log"
)

func newDescribeCommand() *cobra.Command {
	var asJSON bool
	cmd := manyDirs(&cobra.Command{
		Use:   "describe DIR...",
		Short: "Show the offsets, size, cursors and segments of logs",
		Long: `Show each log's offsets, size, cursors and segments, and what holds its last stable offset back.

DIR is a partition directory, a broker's data directory or a volume. Sizes count
stored batches, never reserved space.`,
		Example: `  strake describe orders-0
  strake describe /var/lib/kafka/data --json | jq '{topic, partition, size_bytes}'`,
		RunE: func(cmd *cobra.Command, dirs []string) error {
			separator := ""
			return eachPartition(cmd, findPartitions(cmd, dirs), func(p partitionDir) error {
				return withLog(cmd, p.path, readOptions(false), func(l *log.Log) error {
					m, err := l.Metadata(cmd.Context(), log.MetadataFilter{})
					if err != nil {
						return err
					}
					open, err := openTransactions(cmd.Context(), l)
					inVolume, _ := asMember(p.path)
					d := description{p, m, open, inVolume.volumeDir}
					text := new(bytes.Buffer)
					if asJSON {
						err = cmp.Or(err, json.NewEncoder(text).Encode(d.json()))
					} else {
						text.WriteString(separator)
						d.printTables(text)
						separator = "\n"
					}
					_, writeErr := text.WriteTo(cmd.OutOrStdout())
					return cmp.Or(err, knownDamage(l), writeErr)
				})
			})
		},
	})
	addJSONFlag(cmd, &asJSON)
	return cmd
}

// knownDamage returns the first damage that a read-only open met.
func knownDamage(l *log.Log) error {
	if damage := l.Recovery().Damage; len(damage) > 0 {
		return damage[0]
	}
	return nil
}

type description struct {
	partitionDir
	log.Metadata
	open []log.Producer // oldest transaction first
	// volume is empty unless the log depends on one.
	volume string
}

// printTables takes a writer that cannot fail.
func (d description) printTables(w io.Writer) {
	o := d.Offsets
	table := newTable(w)
	fmt.Fprintf(table, "Partition\t%v\nDirectory\t%s\n", d.partitionDir, d.path)
	if id := d.topicID(); id != "" {
		fmt.Fprintf(table, "Topic id\t%s\n", id)
	}
	if d.volume != "" {
		fmt.Fprintf(table, "Volume\t%s (%s)\n", d.volume, d.volumeState())
	}
	fmt.Fprintf(table, "Log start offset\t%d\nLast stable offset\t%d%s\n", o.LogStart, o.LastStable, d.heldBack())
	fmt.Fprintf(table, "High watermark\t%d", o.HighWatermark)
	if d.Mode == log.Replicated {
		fmt.Fprint(table, " (replicated)")
	}
	fmt.Fprintf(table, "\nLog end offset\t%d\nSize\t%s in %s\n", o.LogEnd, formatSize(d.Bytes), countOf(d.SegmentCount, "segment"))
	if d.StoreURL != "" {
		fmt.Fprintf(table, "Local size\t%s\nStore\t%s\n", formatSize(d.LocalBytes), d.StoreURL)
	}
	if len(d.Cursors) > 0 {
		fmt.Fprintln(table)
		printCursors(table, d.Cursors, o.LogStart)
	}
	fmt.Fprintln(table, "\nBASE OFFSET\tEND OFFSET\tBYTES\tLAST MODIFIED\tMAX TIMESTAMP\tLOCATION")
	for _, s := range d.Segments {
		fmt.Fprintf(table, "%d\t%d\t%d\t%s\t%s\t%s\n", s.BaseOffset, s.EndOffset, s.Bytes, formatTime(s.LastModified), formatTime(s.MaxTimestamp), location(s))
	}
	_ = table.Flush()
}

func (d description) volumeState() string {
	if isRunning(d.volume) {
		return "running"
	}
	return "not closed, so the log needs its journal"
}

func (d description) heldBack() string {
	switch o := d.Offsets; {
	case o.LastStable == o.HighWatermark:
		return ""
	case len(d.open) == 0 || d.open[0].TxnFirstOffset > o.LastStable:
		return " (held back by a transaction whose marker is above the high watermark)"
	}
	oldest := d.open[0]
	return fmt.Sprintf(" (held back by the open transaction of producer %d: first offset %d, age %s)",
		oldest.ID, oldest.TxnFirstOffset, formatAge(oldest.TxnStart))
}

func formatAge(since time.Time) string {
	if since.IsZero() {
		return "unknown"
	}
	return max(time.Since(since), 0).Round(time.Second).String()
}

func location(s log.SegmentInfo) string {
	switch {
	case s.Local && s.Remote:
		return "local+remote"
	case s.Remote:
		return "remote"
	}
	return "local"
}

// topicID is in Kafka's spelling, or empty.
func (d description) topicID() string {
	if d.TopicID == [16]byte{} {
		return ""
	}
	return broker.ID(d.TopicID).String()
}

type descriptionJSON struct {
	Topic            string            `json:"topic"`
	Partition        int32             `json:"partition"`
	Directory        string            `json:"directory"`
	TopicID          string            `json:"topic_id,omitempty"`
	Replicated       bool              `json:"replicated"`
	LogStartOffset   int64             `json:"log_start_offset"`
	LastStableOffset int64             `json:"last_stable_offset"`
	HighWatermark    int64             `json:"high_watermark"`
	LogEndOffset     int64             `json:"log_end_offset"`
	SegmentCount     int               `json:"segment_count"`
	SizeBytes        int64             `json:"size_bytes"`
	LocalSizeBytes   int64             `json:"local_size_bytes"`
	StoreURL         string            `json:"store_url,omitempty"`
	Volume           string            `json:"volume,omitempty"`
	OpenTransactions []transactionJSON `json:"open_transactions"`
	Cursors          []cursorJSON      `json:"cursors"`
	Segments         []segmentJSON     `json:"segments"`
}

type segmentJSON struct {
	BaseOffset   int64 `json:"base_offset"`
	EndOffset    int64 `json:"end_offset"`
	LastModified int64 `json:"last_modified"`
	MaxTimestamp int64 `json:"max_timestamp"`
	SizeBytes    int64 `json:"size_bytes"`
	Local        bool  `json:"local"`
	Remote       bool  `json:"remote"`
}

func (d description) json() descriptionJSON {
	o := d.Offsets
	return descriptionJSON{
		Topic: d.topic, Partition: d.partition, Directory: d.path, TopicID: d.topicID(), Replicated: d.Mode == log.Replicated,
		LogStartOffset: o.LogStart, LastStableOffset: o.LastStable, HighWatermark: o.HighWatermark, LogEndOffset: o.LogEnd,
		SegmentCount: d.SegmentCount, SizeBytes: d.Bytes, LocalSizeBytes: d.LocalBytes, StoreURL: d.StoreURL, Volume: d.volume,
		OpenTransactions: convertEach(d.open, newTransactionJSON),
		Cursors:          cursorsJSON(d.Cursors, o.LogStart),
		Segments: convertEach(d.Segments, func(s log.SegmentInfo) segmentJSON {
			return segmentJSON{s.BaseOffset, s.EndOffset, millis(s.LastModified), millis(s.MaxTimestamp), s.Bytes, s.Local, s.Remote}
		}),
	}
}

// convertEach never returns nil, which JSON would show as null.
func convertEach[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
