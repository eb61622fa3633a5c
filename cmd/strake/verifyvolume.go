package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/strake/strake/log"
)

// verifyVolume checks the journal that dir has or should have, if any. It returns the
// partitions that are left to check, and the broker's own logs, which need it too.
func verifyVolume(cmd *cobra.Command, dir string, partitions []partitionDir, asJSON bool) ([]partitionDir, error) {
	s, err := surveyVolume(dir)
	if err != nil {
		return nil, err
	} else if s == nil {
		return partitions, nil
	}
	data, isListed := listDataDir(dir)
	if !isListed { // it has lost all of the volume's files, and was taken for a log
		data.addVolumeLogs(dir)
		partitions = data.partitions
	}
	partitions = slices.DeleteFunc(append(partitions, data.others...), func(p partitionDir) bool { return s.unreadable[p.path] })
	noteWarnings(cmd, s.warnings)
	if len(s.damage) == 0 {
		notef(cmd, "%s", s.verdict())
		return partitions, nil
	}
	// The status is that of the damage, even if it cannot be printed.
	if asJSON {
		_ = json.NewEncoder(cmd.OutOrStdout()).Encode(s.json())
	} else {
		_, _ = cmd.OutOrStdout().Write(s.text())
	}
	notef(cmd, "%v", s.damage[0])
	if len(s.lost) > 0 {
		notef(cmd, "put the journal's files back into %s, or run 'strake repair %s' to take the logs as they are", dir, dir)
	} else {
		notef(cmd, "run 'strake repair %s' to replay what is intact of the journal, and then verify again", dir)
	}
	return partitions, errReported
}

// verdict describes a journal that has no damage.
func (s *volumeSurvey) verdict() string {
	switch {
	case s.running:
		return fmt.Sprintf("the volume in %s is running, so its journal is not checked", s.dir)
	case len(s.members) == 0:
		return fmt.Sprintf("the journal of %s is intact, and no log needs it", s.dir)
	}
	return fmt.Sprintf("the journal of %s is intact, with %s; %s will need it until the volume is closed, or recovered by 'strake repair %s'",
		s.dir, s.contents(), countOf(len(s.members), "log"), s.dir)
}

func (s *volumeSurvey) text() []byte {
	w := new(bytes.Buffer)
	fmt.Fprintf(w, "%s: journal DAMAGED, %s intact, %s not checked\n", s.dir, s.contents(), countOf(len(s.unreadable), "log"))
	for _, damage := range s.damage {
		fmt.Fprintf(w, "  damage: %v\n", damage)
	}
	return w.Bytes()
}

// json has a log's fields, so that one filter finds all damage.
func (s *volumeSurvey) json() verificationJSON {
	v := verification{partitionDir{path: s.dir, partition: -1}, log.Verification{Damage: s.damage}}.json()
	v.Journal = true
	return v
}
