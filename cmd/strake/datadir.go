package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/strake/strake/internal/layout"
)

// A dataDir is what a directory of partitions holds.
type dataDir struct {
	// partitions are the live ones, by topic and number. Some may have lost their logs.
	partitions []partitionDir
	// skipped are the paths that have nothing of a partition but such a name.
	skipped []string
	// others are the logs in a broker's volume that are no partitions, such as its own.
	others []partitionDir
}

func isDataDir(dir string) bool {
	_, ok := listDataDir(dir)
	return ok
}

// isBrokerDir reports whether Kafka or "strake serve" has made dir its own.
func isBrokerDir(dir string) bool {
	return has(dir, layout.BrokerMetaFile) || has(dir, layout.InternalDir)
}

func has(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

// isLogDir allows for a segment that someone has copied into Kafka's directory or a volume.
func isLogDir(dir string) bool {
	if has(dir, layout.BrokerMetaFile) || isVolumeDir(dir) && !has(dir, layout.StateFile) {
		return false
	}
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, isSegmentOrState)
}

// listDataDir lists dir if it is a data directory: a broker's, a volume, or one that
// holds partitions and no log of its own.
func listDataDir(dir string) (data dataDir, ok bool) {
	if isLogDir(dir) {
		return data, false
	}
	entries, _ := os.ReadDir(dir)
	var logless []partitionDir
	topics := make(map[string]bool) // those that have a log here
	for _, entry := range entries {
		// The names of deleted, future and stray replicas do not end in a number.
		topic, partition, live := layout.Partition(entry.Name())
		if !live || isAlias(dir, entry) {
			continue
		}
		p := listedPartition(dir, entry.Name())
		files, err := os.ReadDir(p.path)
		switch {
		case slices.ContainsFunc(files, showsLog):
			topics[topic] = true
			data.partitions = append(data.partitions, p)
		case errors.Is(err, syscall.ENOTDIR), strings.HasPrefix(topic, "."):
			// It is a file, or hidden like ._orders-0 and .Trash-1000.
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ELOOP):
			logless = append(logless, p)
		case err != nil, len(files) == 0 && partition == 0:
			// It may hold a log, or is what remains of a topic's only one.
			data.partitions = append(data.partitions, p)
		default:
			logless = append(logless, p)
		}
	}
	// One that has siblings has lost its log, or its disk, which must not pass in silence.
	for _, p := range logless {
		if topics[p.topic] {
			data.partitions = append(data.partitions, p)
		} else {
			data.skipped = append(data.skipped, p.path)
		}
	}
	isVolume := isVolumeDir(dir)
	if isVolume {
		data.addVolumeLogs(dir)
	}
	slices.SortFunc(data.partitions, func(a, b partitionDir) int {
		return cmp.Or(strings.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
	})
	return data, len(data.partitions) > 0 || len(entries) > 0 && isBrokerDir(dir) || isVolume
}

// addVolumeLogs adds the logs that are not named like partitions, or lie deeper.
func (data *dataDir) addVolumeLogs(dir string) {
	known := make(map[string]bool)
	for _, p := range data.partitions {
		known[p.path] = true
	}
	isBrokers := isBrokerDir(dir)
	holdsLogs := make(map[string]bool) // as the directory of a Raft store does
	for _, name := range logsBelow(dir) {
		p := listedPartition(dir, name)
		top, _, nested := strings.Cut(name, string(filepath.Separator))
		if nested {
			holdsLogs[filepath.Join(dir, top)] = true
		}
		switch {
		case known[p.path], strings.HasPrefix(top, "."):
		case !isBrokers:
			data.partitions = append(data.partitions, p)
		case top == layout.InternalDir || isMember(p.path):
			p.quiet = true
			data.others = append(data.others, p)
		}
	}
	data.skipped = slices.DeleteFunc(data.skipped, func(path string) bool { return holdsLogs[path] })
	// One with siblings stays in a broker's directory, where it has lost its log.
	data.partitions = slices.DeleteFunc(data.partitions, func(p partitionDir) bool { return holdsLogs[p.path] && !isBrokers })
}

func isSegmentOrState(entry fs.DirEntry) bool {
	_, suffix, numbered := layout.Parse(entry.Name())
	return entry.Name() == layout.StateFile || numbered && suffix == layout.Log
}

// showsLog reports whether an entry shows that its directory holds a log, or did.
// A lock does not, since a data directory may have one too.
func showsLog(entry fs.DirEntry) bool {
	return layout.IsLogFile(entry.Name()) && entry.Name() != layout.LockFile
}

// isAlias reports whether an entry is a link to a partition beside it.
func isAlias(dir string, entry fs.DirEntry) bool {
	if entry.Type()&fs.ModeSymlink == 0 {
		return false
	}
	target, err := filepath.EvalSymlinks(filepath.Join(dir, entry.Name()))
	if err != nil {
		return false
	}
	_, _, live := layout.Partition(filepath.Base(target))
	return live && isSameFile(dir, filepath.Dir(target))
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
