package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/internal/layout"
)

// A partitionDir is a directory that is taken for a log.
type partitionDir struct {
	path      string
	topic     string
	partition int32
	// listed says that it was found in a data directory, and not named.
	listed bool
	// quiet says that it is checked with a broker's partitions, and shown only if damaged.
	quiet bool
}

// listedPartition returns what has that name, of one element or more, in a data directory.
func listedPartition(dir, name string) partitionDir {
	topic, partition, _ := layout.Partition(name)
	return partitionDir{path: filepath.Join(dir, name), topic: topic, partition: partition, listed: true}
}

func newPartitionDir(path string) partitionDir {
	topic, partition, _ := layout.Partition(partitionName(path))
	return partitionDir{path: path, topic: topic, partition: partition}
}

// partitionName returns the name that a directory goes by. For a link that is its
// target's, unless only the link is named like a partition, or it stands for a
// partition that was moved out of a broker's directory.
func partitionName(path string) string {
	given, err := filepath.Abs(path)
	if err != nil {
		return filepath.Base(path)
	}
	target, err := filepath.EvalSymlinks(given)
	if err != nil {
		return filepath.Base(given)
	}
	_, _, linkIsPartition := layout.Partition(filepath.Base(given))
	_, _, targetIsPartition := layout.Partition(filepath.Base(target))
	movedOut := isBrokerDir(filepath.Dir(given)) && !isBrokerDir(filepath.Dir(target))
	if linkIsPartition && (movedOut || !targetIsPartition) {
		return filepath.Base(given)
	}
	return filepath.Base(target)
}

func (p partitionDir) String() string { return fmt.Sprintf("%s-%d", p.topic, p.partition) }

// findPartitions replaces each data directory among dirs with its live partitions.
// What cannot be listed is kept, for the open to say what is wrong with it.
func findPartitions(cmd *cobra.Command, dirs []string) []partitionDir {
	var found []partitionDir
	for _, dir := range dirs {
		data, ok := listDataDir(dir)
		if !ok {
			found = append(found, newPartitionDir(dir))
			continue
		}
		found = append(found, data.partitions...)
		for _, path := range data.skipped {
			notef(cmd, "skipping %s, which holds no log", path)
		}
	}
	return found
}

// eachPartition visits every partition, and reports those that fail as it goes. A journal
// that fails is reported once, and the other logs that need it are counted.
func eachPartition(cmd *cobra.Command, partitions []partitionDir, visit func(partitionDir) error) error {
	if len(partitions) == 0 {
		return errors.New("found no partition")
	}
	var outcome error
	var journals failedJournals
	defer journals.noteSkipped(cmd)
	for _, p := range partitions {
		err := cmd.Context().Err()
		if err == nil && !journals.skip(p) {
			err = visit(p)
			journals.observe(p, err)
		}
		switch {
		case err == nil:
			continue
		case errors.Is(err, errPipeClosed):
			return cmp.Or(outcome, err)
		case cmd.Context().Err() != nil:
			return cmd.Context().Err()
		case errors.Is(err, errReported):
		case strings.Contains(err.Error(), filepath.Base(p.path)):
			report(cmd, err)
		default:
			report(cmd, fmt.Errorf("%s: %w", p.path, err))
		}
		outcome = errReported
	}
	return outcome
}

// failedJournals are those that have kept a log from opening. The zero value is ready.
type failedJournals struct {
	failed  []member
	skipped int
}

func (f *failedJournals) observe(p partitionDir, err error) {
	if !p.listed || !isJournalFailure(err) {
		return
	}
	if m, ok := asMember(p.path); ok {
		f.failed = append(f.failed, m)
	}
}

// skip counts a log from a data directory, if it would fail as another has.
func (f *failedJournals) skip(p partitionDir) bool {
	if len(f.failed) == 0 || !p.listed {
		return false
	}
	m, ok := asMember(p.path)
	if !ok || !slices.Contains(f.failed, m) {
		return false
	}
	f.skipped++
	return true
}

func (f *failedJournals) noteSkipped(cmd *cobra.Command) {
	if f.skipped > 0 {
		notef(cmd, "skipped %s with the same journal; 'strake verify' and 'strake repair' take their whole directory", countOf(f.skipped, "more log"))
	}
}
