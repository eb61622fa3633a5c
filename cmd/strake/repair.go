package main

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

func newRepairCommand() *cobra.Command {
	var dryRun bool
	cmd := oneDir(&cobra.Command{
		Use:   "repair DIR",
		Short: "Set damaged bytes aside, and keep the rest of a log or a volume",
		Long: `Make a damaged log whole again, and list the offsets that are lost.

Damaged bytes move to files ending in .damaged beside the segments. Intact records
keep their offsets, and the lost ones are never handed out again. Where the damage
may have held a transaction's marker, that transaction's records go as well.

If DIR is a volume, such as the data directory of 'strake serve', its journal is
replayed into its logs, which then no longer need it. Do that after a crash, before
Kafka or an earlier release gets the logs. Of a damaged journal a copy is kept, and what
is intact is replayed. Logs that have lost their journal are repaired as they are.`,
		Example: `  strake repair orders-0 --dry-run
  strake repair orders-0
  strake repair data`,
		RunE: func(cmd *cobra.Command, args []string) error { return repair(cmd, args[0], dryRun) },
	})
	addDryRunFlag(cmd, &dryRun)
	return cmd
}

func repair(cmd *cobra.Command, dir string, dryRun bool) error {
	if err := checkDir(dir); err != nil {
		return err
	}
	if err := checkRepairable(dir); err != nil {
		return err
	}
	volume, err := surveyVolume(dir)
	switch {
	case err != nil:
		return err
	case volume != nil:
		return repairVolume(cmd, volume, dryRun)
	case isDataDir(dir):
		return errDataDir(dir)
	}
	return repairLog(cmd, dir, dryRun)
}

func repairLog(cmd *cobra.Command, dir string, dryRun bool) error {
	wasMember := isMember(dir)
	bar := newProgress(cmd, "checking")
	opts := changeOptions(dryRun)
	opts.Tier.Open, opts.Progress = openStore, bar.update
	done, err := log.Repair(cmd.Context(), dir, opts)
	if bar.clear(); errors.Is(err, log.ErrCorrupt) {
		notef(cmd, "cannot repair this: %v\n'strake dump' and 'strake consume --from' still read what is intact.", err)
		return errReported
	} else if err != nil {
		return err
	}
	lostCursors, warnings := splitLostCursors(done.Warnings)
	if !dryRun && len(done.Losses)+len(warnings) > 0 {
		if isReplica, err := markRepaired(dir); err != nil {
			return err
		} else if isReplica {
			notef(cmd, "its node will copy %s again, once another replica is in sync", dir)
		}
	}
	noteWarnings(cmd, warnings)
	list := listRepairs(done, lostCursors, dryRun)
	switch {
	case len(list) > 0:
		_, err = cmd.OutOrStdout().Write(list)
	case len(done.Warnings) > 0:
		notef(cmd, "%s %s, with no loss that can be placed", tense(dryRun, "repaired", "would repair"), dir)
	case wasMember && !isMember(dir):
		notef(cmd, "%s has no damage, and no longer needs its volume's journal", dir)
	default:
		notef(cmd, "%s needs no repair", dir)
	}
	return err
}

// splitLostCursors takes the cursors that a repair gives up from among its warnings.
func splitLostCursors(warnings []error) (lost []*log.CorruptionError, rest []error) {
	for _, warning := range warnings {
		if damage, ok := errors.AsType[*log.CorruptionError](warning); ok && isLostCursor(damage) {
			lost = append(lost, damage)
		} else {
			rest = append(rest, warning)
		}
	}
	return lost, rest
}

func listRepairs(done log.Repaired, lostCursors []*log.CorruptionError, dryRun bool) []byte {
	w := new(bytes.Buffer)
	for _, loss := range done.Losses {
		d := loss.Damage
		fmt.Fprintf(w, "%s %s, %s at byte %d of %s: %s", tense(dryRun, "lost", "would lose"),
			offsetRange(d.Offset, d.EndOffset), countOf(d.Length, "byte"), d.Position, d.Path, d.Reason)
		if loss.ProducerID >= 0 {
			fmt.Fprintf(w, " (producer %d)", loss.ProducerID)
		}
		if loss.SavedTo != "" && !dryRun {
			fmt.Fprintf(w, "; saved in %s", loss.SavedTo)
		}
		fmt.Fprintln(w)
	}
	for _, damage := range lostCursors {
		fmt.Fprintf(w, "%s a cursor, whose consumer begins again at the log start: %v\n", tense(dryRun, "lost", "would lose"), damage)
	}
	for _, damage := range done.Rebuilt {
		fmt.Fprintf(w, "%s: %v\n", tense(dryRun, "mended without loss", "would mend without loss"), damage)
	}
	for _, torn := range done.Torn {
		fmt.Fprintf(w, "%s %s\n", tense(dryRun, "cut off", "would cut off"), describeTorn(torn))
	}
	return w.Bytes()
}
