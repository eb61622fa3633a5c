package users

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Update changes the file at a path, or a new one if that is missing or empty. A
// reader, or a crash, meets either the old contents or the new. The file keeps its
// owner and its group, and a link to it stays a link. It gets mode 0600, or 0640 if its
// group could read it and others could not.
func Update(path string, change func(*File) error) error {
	if _, err := os.Lstat(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// Updates take turns on the directory, since each replaces the file.
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir.Name(), err)
	}
	file, old, err := readOrStart(path)
	if err != nil {
		return err
	}
	if err := change(file); err != nil {
		return err
	}
	if err := replace(path, file.text(), old); err != nil {
		return err
	}
	return dir.Sync()
}

// readOrStart returns no description for a file that is missing.
func readOrStart(path string) (*File, fs.FileInfo, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return newFile(), nil, nil
	case err != nil:
		return nil, nil, err
	case !info.Mode().IsRegular():
		return nil, nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() == 0:
		return newFile(), info, nil
	}
	file, err := Read(path)
	return file, info, err
}

func replace(path, text string, old fs.FileInfo) error {
	if len(text) > maxFileBytes {
		return errTooLarge
	}
	next, err := os.CreateTemp(filepath.Dir(path), ".strake-users-*")
	if err != nil {
		return err
	}
	_, err = next.WriteString(text)
	err = errors.Join(err, keepReaders(next, old), next.Sync(), next.Close())
	if err == nil {
		err = os.Rename(next.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	return nil
}

// keepReaders lets the server go on reading a file that another user, such as root, has changed.
func keepReaders(next *os.File, old fs.FileInfo) error {
	if old == nil {
		return nil
	}
	const groupReads, othersRead = 0o040, 0o004
	isShared := old.Mode()&(groupReads|othersRead) == groupReads
	owner, known := old.Sys().(*syscall.Stat_t)
	if !known || !isShared && int(owner.Uid) == os.Geteuid() {
		return nil
	}
	if err := next.Chown(int(owner.Uid), int(owner.Gid)); err != nil || !isShared {
		return err
	}
	return next.Chmod(0o600 | groupReads)
}
