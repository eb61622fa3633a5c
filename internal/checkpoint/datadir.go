package checkpoint

import (
	"fmt"
	"path/filepath"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

// maxLinks is the longest chain of symbolic links that Linux follows.
const maxLinks = 40

// Locate returns the path by which Kafka knows a partition: the directory itself,
// or the first that it links to, whose parent has a broker's files. With no such
// parent it returns partition.
func Locate(partition vfs.Dir) vfs.Dir {
	dir := partition
	for range maxLinks {
		target, isLink := dir.Target()
		if !isLink && dir.Path == partition.Path {
			break
		}
		if hasAny(dir.Parent(), layout.BrokerMetaFile, layout.LogStartsFile, layout.HighWatermarksFile) {
			return dir
		}
		if !isLink {
			break
		}
		dir = target
	}
	return partition
}

// hasAny takes a name that it cannot look at for one that is there, so that
// whoever goes on to use it meets the error.
func hasAny(dir vfs.Dir, names ...string) bool {
	for _, name := range names {
		if has, err := dir.Has(name); has || err != nil {
			return true
		}
	}
	return false
}

// IsDataDir reports whether a directory is a Kafka broker's. It asks for two files,
// since operators delete meta.properties to give a broker a new identity.
func IsDataDir(dir vfs.Dir) (bool, error) {
	if has, err := dir.Has(layout.BrokerMetaFile); has || err != nil {
		return has, err
	}
	return dir.Has(layout.RecoveryPointsFile)
}

// CheckNewDir refuses a directory whose making would add one to Kafka's data
// directory, unless it is itself a partition there and is named like one. Kafka
// does not start beside any other.
func CheckNewDir(dir vfs.Dir, isPartition bool) error {
	top := dir
	for ; ; top = top.Parent() {
		if exists, err := top.Has("."); exists || err != nil {
			return err
		}
		if exists, err := top.Parent().Has("."); exists || err != nil {
			break
		}
	}
	if isKafkas, err := IsDataDir(top.Parent()); !isKafkas {
		return err
	}
	if _, _, named := layout.Partition(filepath.Base(top.Path)); named && isPartition && top.Path == dir.Path {
		return nil
	}
	return fmt.Errorf("cannot make %s: %s is Kafka's data directory, and Kafka starts only beside partitions named TOPIC-NUMBER",
		dir.Path, top.Parent().Path)
}
