package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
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
}

func newPartitionDir(path string) partitionDir {
	name := filepath.Base(path)
	if abs, err := filepath.Abs(path); err == nil {
		name = filepath.Base(abs)
	}
	topic, partition, _ := layout.Partition(name)
	return partitionDir{path: path, topic: topic, partition: partition}
}

func (p partitionDir) String() string { return fmt.Sprintf("%s-%d", p.topic, p.partition) }

// findPartitions replaces each data directory among dirs with its live partitions.
// What cannot be listed is kept, for the open to say what is wrong with it.
func findPartitions(dirs []string) []partitionDir {
	var found []partitionDir
	for _, dir := range dirs {
		if listed, ok := listDataDir(dir); ok {
			found = append(found, listed...)
		} else {
			found = append(found, newPartitionDir(dir))
		}
	}
	return found
}

func isDataDir(dir string) bool {
	_, ok := listDataDir(dir)
	return ok
}

// listDataDir returns the partitions in dir if it is a data directory: one that
// is a broker's, or that holds partitions and no log of its own.
func listDataDir(dir string) (partitions []partitionDir, ok bool) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if _, suffix, numbered := layout.Parse(name); name == layout.StateFile || numbered && suffix == layout.Log {
			return nil, false
		}
		ok = ok || name == layout.BrokerMetaFile || name == layout.InternalDir
		// The names of deleted, future and stray replicas do not end in a number.
		if topic, partition, live := layout.Partition(name); live && !entry.Type().IsRegular() {
			partitions = append(partitions, partitionDir{filepath.Join(dir, name), topic, partition, true})
		}
	}
	slices.SortFunc(partitions, func(a, b partitionDir) int {
		return cmp.Or(strings.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
	return partitions, ok || len(partitions) > 0
}

// eachPartition visits every partition, and reports those that fail as it goes.
func eachPartition(cmd *cobra.Command, partitions []partitionDir, visit func(partitionDir) error) error {
	if len(partitions) == 0 {
		return errors.New("found no partition")
	}
	var outcome error
	for _, p := range partitions {
		err := cmd.Context().Err()
		if err == nil {
			err = visit(p)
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
