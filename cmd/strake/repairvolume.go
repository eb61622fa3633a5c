package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

// repairVolume leaves every log in a directory a plain one. It reads no log's records,
// but for those logs that a replay of the journal cannot release.
func repairVolume(cmd *cobra.Command, s *volumeSurvey, dryRun bool) error {
	switch {
	case s.running && dryRun:
		notef(cmd, "the volume in %s is running, so its journal is not checked; a repair needs it stopped", s.dir)
		return nil
	case s.running:
		return fmt.Errorf("%w: another writer has the volume %s", log.ErrLocked, s.dir)
	case s.closed && len(s.members)+len(s.damage) == 0:
		noteWarnings(cmd, s.warnings)
		notef(cmd, "%s needs no repair of its journal; name a log in it to repair that", s.dir)
		return nil
	}
	for _, damage := range s.damage {
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: %v\n", tense(dryRun, "giving up", "would give up"), damage); err != nil && !errors.Is(err, errPipeClosed) {
			return err
		}
	}
	if dryRun {
		noteVolumePlan(cmd, s)
		return nil
	}
	// A cluster's node can no longer vouch for the logs that needed a damaged journal.
	for path := range s.unreadable {
		if _, err := markRepaired(path); err != nil {
			return err
		}
	}
	if err := releaseLogs(cmd, s); err != nil {
		return err
	}
	if len(s.members) > 0 {
		notef(cmd, "replayed %s of the journal", s.contents())
	}
	notef(cmd, "recovered %s; no log in %s needs a journal now", countOf(len(s.members)+len(s.lost), "log"), s.dir)
	if len(s.damage) > 0 {
		notef(cmd, "'strake verify %s' shows whether a log lacks records before others, and 'strake repair' on that log mends it", s.dir)
	}
	return nil
}

func noteVolumePlan(cmd *cobra.Command, s *volumeSurvey) {
	noteWarnings(cmd, s.warnings)
	if len(s.damage) > 0 {
		notef(cmd, "warning: if the power failed, logs may lack their last records, or their part of a commit; a dry run on one log shows what it would lose")
	}
	if len(s.members) > 0 {
		notef(cmd, "would replay %s of the journal", s.contents())
	}
	notef(cmd, "would recover %s in %s", countOf(len(s.members)+len(s.lost), "log"), s.dir)
}

func releaseLogs(cmd *cobra.Command, s *volumeSurvey) (err error) {
	if !s.closed {
		var warnings []error
		warnings, err = log.RepairVolume(s.dir, log.VolumeOptions{})
		noteWarnings(cmd, warnings)
	}
	// These have lost their journal, or have entries that were set aside, or are damaged.
	var left []partitionDir
	for _, path := range slices.Concat(s.members, s.lost) {
		if isMember(path) {
			left = append(left, newPartitionDir(path))
		}
	}
	if len(left) == 0 || err != nil && !errors.Is(err, log.ErrCorrupt) {
		return err
	}
	return eachPartition(cmd, left, func(p partitionDir) error {
		// A closed pipe must not keep the other logs from being recovered.
		if err := repairLog(cmd, p.path, false); err != nil && !errors.Is(err, errPipeClosed) {
			return err
		}
		if isMember(p.path) {
			return fmt.Errorf("%s still needs its volume; make room on the disk, and try again", p.path)
		}
		return nil
	})
}
