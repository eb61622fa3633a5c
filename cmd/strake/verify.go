package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newVerifyCommand() *cobra.Command {
	var asJSON bool
	cmd := manyDirs(&cobra.Command{
		Use:   "verify DIR...",
		Short: "Check every byte of logs, and exit 1 on damage",
		Long: `Read every byte of each log, in its object store too, and list what is damaged.

DIR is a partition directory, a broker's data directory or a volume. The exit status
is 1 if records, cursors, or files that can be rebuilt, are damaged. A write that a crash left
unfinished is only mentioned: it was never acknowledged, and the next writer cuts
it off. Nothing is changed, and a writer may be running.

A volume's journal is checked too, unless the volume is running. If it is damaged or
lost, that is reported once, and the logs that need it are not checked.`,
		Example: `  strake verify orders-0
  strake verify /var/lib/kafka/data --json | jq 'select(.ok | not)'`,
		RunE: func(cmd *cobra.Command, dirs []string) error { return verifyAll(cmd, dirs, asJSON) },
	})
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func verifyAll(cmd *cobra.Command, dirs []string, asJSON bool) (outcome error) {
	var partitions []partitionDir
	for _, dir := range dirs {
		left, err := verifyVolume(cmd, dir, findPartitions(cmd, []string{dir}), asJSON)
		if err != nil {
			outcome = errReported
			if !errors.Is(err, errReported) {
				report(cmd, err)
			}
		}
		partitions = append(partitions, left...)
	}
	if outcome != nil && len(partitions) == 0 {
		return outcome
	}
	err := eachPartition(cmd, partitions, func(p partitionDir) error { return verify(cmd, p, asJSON) })
	if errors.Is(err, errPipeClosed) {
		return cmp.Or(outcome, err)
	}
	return cmp.Or(err, outcome)
}

func verify(cmd *cobra.Command, p partitionDir, asJSON bool) error {
	if err := checkDir(p.path); err != nil {
		return err
	}
	bar := newProgress(cmd, "verifying "+p.String())
	found, err := log.Verify(cmd.Context(), p.path, log.Options{Tier: log.Tier{Open: openStore}, Progress: bar.update})
	if bar.clear(); err != nil {
		return err
	}
	v := verification{p, found}
	if p.quiet && v.ok() {
		return nil
	}
	if asJSON {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(v.json())
	} else {
		_, err = cmd.OutOrStdout().Write(v.text())
	}
	switch {
	case len(v.Damage) > 0:
		notef(cmd, "%v\n%s", v.Damage[0], repairAdvice(v.Damage[0], p.path))
	case len(v.Rebuildable) > 0:
		notef(cmd, "no record is damaged; 'strake repair %s' rebuilds the other files without loss", p.path)
	default:
		return err
	}
	return errReported
}

type verification struct {
	partitionDir
	log.Verification
}

func (v verification) ok() bool { return len(v.Damage)+len(v.Rebuildable) == 0 }

func (v verification) text() []byte {
	w := new(bytes.Buffer)
	verdict := "ok"
	if !v.ok() {
		verdict = "DAMAGED"
	}
	fmt.Fprintf(w, "%s: %s, %s intact in %s and %s (%s)\n", v.path, verdict,
		countOf(v.Records, "record"), countOf(v.Batches, "batch"), countOf(v.Segments, "segment"), formatSize(v.Bytes))
	for _, damage := range v.Damage {
		fmt.Fprintf(w, "  damage: %v\n", damage)
	}
	for _, damage := range v.Rebuildable {
		fmt.Fprintf(w, "  rebuildable: %v\n", damage)
	}
	for _, torn := range v.Torn {
		fmt.Fprintf(w, "  torn tail: %s, which the next writer cuts off\n", describeTorn(torn))
	}
	for _, warning := range v.Warnings {
		fmt.Fprintf(w, "  warning: %v\n", warning)
	}
	return w.Bytes()
}

type verificationJSON struct {
	Topic        string      `json:"topic"`
	Partition    int32       `json:"partition"`
	Directory    string      `json:"directory"`
	OK           bool        `json:"ok"`
	SegmentCount int         `json:"segment_count"`
	Batches      int64       `json:"batches"`
	Records      int64       `json:"records"`
	SizeBytes    int64       `json:"size_bytes"`
	Damage       []placeJSON `json:"damage"`
	Rebuildable  []placeJSON `json:"rebuildable"`
	Torn         []placeJSON `json:"torn"`
	Warnings     []string    `json:"warnings"`
	Journal      bool        `json:"journal,omitempty"`
}

type placeJSON struct {
	File      string `json:"file"`
	Position  int64  `json:"position"`
	Length    int64  `json:"length"`
	Offset    int64  `json:"offset"`
	EndOffset int64  `json:"end_offset"`
	Reason    string `json:"reason"`
}

func (v verification) json() verificationJSON {
	place := func(e *log.CorruptionError) placeJSON {
		return placeJSON{e.Path, e.Position, e.Length, e.Offset, e.EndOffset, e.Reason}
	}
	return verificationJSON{
		Topic: v.topic, Partition: v.partition, Directory: v.path, OK: v.ok(),
		SegmentCount: v.Segments, Batches: v.Batches, Records: v.Records, SizeBytes: v.Bytes,
		Damage:      convertEach(v.Damage, place),
		Rebuildable: convertEach(v.Rebuildable, place),
		Torn: convertEach(v.Torn, func(t log.TornWrite) placeJSON {
			return placeJSON{t.Path, t.Position, t.Length, t.Offset, -1, "unfinished write"}
		}),
		Warnings: convertEach(v.Warnings, error.Error),
	}
}
