package checkpoint

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/strake/strake/internal/layout"
	"github.com/strake/strake/internal/vfs"
)

var errEmpty = fmt.Errorf("%w: it is empty", ErrMalformed)

// Lookup returns the offset that a checkpoint in the parent directory lists for
// a partition directory. An empty file, which is what a power loss can leave,
// is ErrMalformed.
func Lookup(partition vfs.Dir, file string) (offset int64, listed bool, err error) {
	partition = Locate(partition)
	key, ok := entryKey(partition)
	if !ok {
		return 0, false, nil
	}
	entries, err := read(partition.Parent(), file)
	for _, entry := range entries {
		if text, ok := strings.CutPrefix(entry, key); ok {
			offset, err := strconv.ParseInt(text, 10, 64)
			if err != nil || offset < 0 {
				return 0, false, fmt.Errorf("%s: %w: %q", partition.Parent().Join(file), ErrMalformed, entry)
			}
			return offset, true, nil
		}
	}
	return 0, false, err
}

// Set changes a partition's entry in a checkpoint of the parent directory,
// durably. Kafka must not be running there; other callers of Set may be.
func Set(partition vfs.Dir, file string, offset int64) error {
	partition = Locate(partition)
	key, ok := entryKey(partition)
	if !ok {
		return nil
	}
	parent := partition.Parent()
	lock, err := waitForLock(parent)
	if err != nil {
		return err
	}
	defer lock.Close()
	entries, err := read(parent, file)
	if err != nil && !errors.Is(err, errEmpty) {
		return err
	}
	entries = slices.DeleteFunc(entries, func(entry string) bool { return strings.HasPrefix(entry, key) })
	return parent.Replace(file, Format(append(entries, key+strconv.FormatInt(offset, 10))))
}

func waitForLock(dir vfs.Dir) (vfs.File, error) {
	lock, err := dir.Open(layout.LockFile, vfs.WriteOrMake)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		err := lock.Lock(true)
		if err == nil {
			return lock, nil
		}
		if !errors.Is(err, vfs.ErrLocked) || time.Now().After(deadline) {
			return nil, errors.Join(err, lock.Close())
		}
	}
}

func entryKey(partition vfs.Dir) (string, bool) {
	topic, id, ok := layout.Partition(filepath.Base(partition.Path))
	return fmt.Sprintf("%s %d ", topic, id), ok
}

func read(dir vfs.Dir, file string) ([]string, error) {
	data, err := dir.ReadFile(file)
	if err != nil {
		return nil, vfs.IgnoreMissing(err)
	}
	entries, err := Parse(data)
	if len(data) == 0 {
		err = errEmpty
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir.Join(file), err)
	}
	return entries, nil
}
