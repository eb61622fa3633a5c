package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/strake/strake/broker/internal/table"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// kafkaFiles each show that a directory is Kafka's. It is not enough to look for
// meta.properties, since operators delete that to give a broker a new identity.
var kafkaFiles = []string{layout.BrokerMetaFile, layout.HighWatermarksFile, layout.LogStartsFile, "recovery-point-offset-checkpoint"}

// checkDataDir refuses a directory that is someone else's, and writes nothing.
// If one holds topics all the same, their records must stay within reach, so it
// gets a warning instead.
func (c *Catalog) checkDataDir() (isOwn bool, err error) {
	refusal := findOtherOwner(c.dir)
	if !errors.Is(refusal, ErrDirectoryTaken) {
		return refusal == nil, refusal
	}
	return false, c.checkSharedDir(refusal)
}

// checkSharedDir returns the refusal of someone else's directory, unless that has topics.
func (c *Catalog) checkSharedDir(refusal error) error {
	internal := filepath.Join(c.dir, layout.InternalDir)
	topics, err := countTopics(c.InternalDir(catalogLog))
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, log.ErrNotLog):
		return fmt.Errorf("%w; name a directory of Strake's own", refusal)
	case err != nil:
		return errors.Join(refusal, err)
	case topics == 0:
		return fmt.Errorf("%w; remove %s, which holds no topic, and name a directory of Strake's own", refusal, internal)
	}
	if err := checkKafkaIsStopped(vfs.At(c.dir)); err != nil {
		return err
	}
	c.opts.logger().Warn("serving topics from a directory that is someone else's; stop the broker, and move them and "+layout.InternalDir+" to one of their own",
		"reason", refusal)
	return nil
}

// findOtherOwner returns [ErrDirectoryTaken] for a partition's directory, and for
// any in or below Kafka's, which does not start beside a directory that is no partition.
func findOtherOwner(dir string) error {
	resolved, err := resolveLinks(dir)
	if err != nil {
		return err
	}
	files, err := logFiles(vfs.At(resolved))
	if err != nil {
		return err
	}
	for at := vfs.At(resolved); ; at = at.Parent() {
		for _, name := range kafkaFiles {
			found, err := at.Has(name)
			if err != nil && !isNoDirectory(err) {
				return err
			}
			if found {
				return fmt.Errorf("%w: %s is Kafka's data directory (it has %s), and Kafka does not start with Strake's files in it",
					ErrDirectoryTaken, at.Path, name)
			}
		}
		if at.Path == at.Parent().Path {
			break
		}
	}
	if len(files) > 0 {
		return fmt.Errorf("%w: %s is one partition (it has %s), and not a data directory", ErrDirectoryTaken, dir, slices.Min(files))
	}
	return nil
}

// resolveLinks is [filepath.EvalSymlinks] for a path whose end need not exist.
func resolveLinks(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !isNoDirectory(err) {
		return resolved, err
	}
	parent, err := resolveLinks(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

func countTopics(catalogDir string) (int, error) {
	l, err := log.Open(catalogDir, log.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer l.Close()
	rows, err := table.Read(l, rowFormat{})
	maps.DeleteFunc(rows, func(_ string, r row) bool { return r.topic == nil })
	return len(rows), err
}

func checkKafkaIsStopped(dir vfs.Dir) error {
	lock, err := dir.Open(layout.BrokerLockFile, vfs.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	running, err := lock.Locked()
	if running {
		return fmt.Errorf("%w: a Kafka broker is running in %s", log.ErrLocked, dir.Path)
	}
	return err
}
