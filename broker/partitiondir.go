package broker

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/strake/strake/internal/checkpoint"
	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
	"github.com/strake/strake/log"
)

// partitionDir returns a partition's place. Anything may have been put there, so
// the functions in this file find out what, before the catalog changes it.
func (c *Catalog) partitionDir(topic string, partition int32) vfs.Dir {
	return vfs.At(filepath.Join(c.dir, TopicPartition{topic, partition}.String()))
}

// isNoDirectory reports whether err says that a directory is missing, or is a file.
func isNoDirectory(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// logFiles returns the names in a directory that are a log's.
func logFiles(dir vfs.Dir) ([]string, error) {
	names, err := dir.List()
	if isNoDirectory(err) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return !layout.IsLogFile(name) }), err
}

// storedTopicID returns the zero id if a log has none that can be understood.
func storedTopicID(dir vfs.Dir) (ID, error) {
	data, err := dir.ReadFile(layout.TopicIDFile)
	if isNoDirectory(err) {
		return ID{}, nil
	}
	id, _ := checkpoint.ParseTopicID(data)
	return id, err
}

// isLogOf reports whether a directory's log may be removed as a topic's. A log
// gets its id before its first record, and loses it after its last. With the zero
// id, the log of any topic of Strake's will do.
func isLogOf(dir vfs.Dir, id ID, opts log.Options) (bool, error) {
	stored, err := storedTopicID(dir)
	switch {
	case err != nil:
		return false, err
	case stored == ID{}:
		return isBlank(dir, opts)
	case id != ID{}:
		return stored == id, nil
	}
	owned, err := dir.Has(layout.OwnerFile)
	if owned || err != nil {
		return owned, err
	}
	return isBlank(dir, opts)
}

// isBlank reports whether a log has never had a record, or has been voided.
func isBlank(dir vfs.Dir, opts log.Options) (bool, error) {
	opts.ReadOnly = true
	l, err := log.Open(dir.Path, opts)
	switch {
	case errors.Is(err, log.ErrNotLog):
		return true, nil
	case errors.Is(err, log.ErrCorrupt) || errors.Is(err, log.ErrNewerFormat):
		return false, nil
	case err != nil:
		return false, err
	}
	defer l.Close()
	return l.Offsets().LogEnd == 0 && len(l.Recovery().Damage) == 0, nil
}

// removeUnlessUsed removes an empty directory, or a link to one without a log. It
// reports whether one without a log has to stay, as for a stray file or a mount.
func removeUnlessUsed(dir vfs.Dir) (emptied bool, err error) {
	names, err := dir.List()
	switch {
	case errors.Is(err, syscall.ENOTDIR) || slices.ContainsFunc(names, layout.IsLogFile):
		return false, nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return false, err
	}
	err = dir.Parent().Remove(filepath.Base(dir.Path))
	if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EBUSY) {
		// Without the sync, a power loss could bring a part of the log back.
		return true, dir.Sync()
	}
	return false, err
}
