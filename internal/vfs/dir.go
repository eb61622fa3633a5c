package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/strake/strake/internal/layout"
)

// Dir is a directory on its file system. Its methods take names within it.
type Dir struct {
	FS   FS
	Path string
}

// At returns the directory at path, which need not exist.
func At(path string) Dir {
	path = filepath.Clean(path)
	return Dir{FS: For(path), Path: path}
}

// Join returns the path of a name.
func (d Dir) Join(name string) string { return filepath.Join(d.Path, name) }

// Parent returns the directory that holds d.
func (d Dir) Parent() Dir { return At(d.Join("..")) }

// Open opens a file.
func (d Dir) Open(name string, mode Mode) (File, error) { return d.FS.Open(d.Join(name), mode) }

// Stat describes a file, or with the name "." the directory.
func (d Dir) Stat(name string) (Info, error) { return d.FS.Stat(d.Join(name)) }

// List returns the names in the directory, in any order.
func (d Dir) List() ([]string, error) { return d.FS.List(d.Path) }

// Sync makes the names in the directory durable.
func (d Dir) Sync() error { return d.FS.SyncDir(d.Path) }

// Rename renames a file, replacing any that has the new name.
func (d Dir) Rename(from, to string) error { return d.FS.Rename(d.Join(from), d.Join(to)) }

// SetModTime sets a file's modification time.
func (d Dir) SetModTime(name string, t time.Time) error { return d.FS.SetModTime(d.Join(name), t) }

// Target returns the directory that d is a symbolic link to, if it is one.
func (d Dir) Target() (Dir, bool) {
	target, err := os.Readlink(d.Path)
	if err != nil {
		return d, false
	}
	if filepath.IsAbs(target) {
		return At(target), true
	}
	// A leading ".." climbs from where the link really lies.
	parent, err := filepath.EvalSymlinks(d.Parent().Path)
	return At(filepath.Join(parent, target)), err == nil
}

// Real returns the directory by a path with no links in it, as far as it exists.
func (d Dir) Real() Dir {
	path, err := filepath.EvalSymlinks(d.Path)
	if errors.Is(err, fs.ErrNotExist) && d.Parent().Path != d.Path {
		return At(d.Parent().Real().Join(filepath.Base(d.Path)))
	}
	if err != nil {
		return d
	}
	return At(path)
}

// HasOtherNames reports whether a file is known to have hard links.
func (d Dir) HasOtherNames(name string) bool {
	var stat syscall.Stat_t
	return syscall.Stat(d.Join(name), &stat) == nil && stat.Nlink > 1
}

// Has reports whether a name exists.
func (d Dir) Has(name string) (bool, error) {
	_, err := d.Stat(name)
	return err == nil, IgnoreMissing(err)
}

// Remove deletes those of the named files that exist, in order.
func (d Dir) Remove(names ...string) error {
	for _, name := range names {
		if err := IgnoreMissing(d.FS.Remove(d.Join(name))); err != nil {
			return err
		}
	}
	return nil
}

// RemoveAll deletes the directory and all that is in it, if it exists, and syncs nothing. It
// follows no link, since it looks only into what it cannot remove.
func (d Dir) RemoveAll() error {
	failure := IgnoreMissing(d.FS.Remove(d.Path))
	if _, isLink := d.Target(); failure == nil || isLink {
		return failure
	}
	names, err := d.List()
	if err != nil || len(names) == 0 {
		return failure
	}
	slices.Sort(names)
	for _, name := range names {
		if err := At(d.Join(name)).RemoveAll(); err != nil {
			return err
		}
	}
	return d.FS.Remove(d.Path)
}

// Make creates the directory and its missing parents, durably. Each is synced
// before the next is made, so an interrupted Make leaves only the last in doubt.
func (d Dir) Make() error {
	info, err := d.Stat(".")
	switch {
	case err == nil && info.IsDir:
		return d.syncExistingName()
	case err == nil:
		return &fs.PathError{Op: "mkdir", Path: d.Path, Err: syscall.ENOTDIR}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := d.Parent().Make(); err != nil {
		return err
	}
	if err := d.FS.Mkdir(d.Path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return d.Parent().Sync()
}

// syncExistingName finishes the work of a Make that was interrupted. A parent
// that is off limits or takes no syncs is no reason to refuse the directory.
func (d Dir) syncExistingName() error {
	if isMountPoint(d.Path) {
		return nil
	}
	err := d.Parent().Sync()
	for _, harmless := range []error{fs.ErrPermission, errors.ErrUnsupported, syscall.EINVAL, syscall.EROFS} {
		if errors.Is(err, harmless) {
			return nil
		}
	}
	return err
}

// Create makes an empty file. Any file of that name is unlinked rather than
// cut, so that those who have it open or mapped keep their bytes.
func (d Dir) Create(name string) (File, error) {
	file, err := d.Open(name, WriteNewFile)
	if !errors.Is(err, fs.ErrExist) {
		return file, err
	}
	if err := d.Remove(name); err != nil {
		return nil, err
	}
	return d.Open(name, WriteNewFile)
}

// ReadFile returns the contents of a file.
func (d Dir) ReadFile(name string) ([]byte, error) {
	file, err := d.Open(name, Read)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	const largest = 1 << 30 // far above any file that is read whole
	if info.Size > largest {
		return nil, fmt.Errorf("read %s: %d bytes: %w", d.Join(name), info.Size, syscall.EFBIG)
	}
	data := make([]byte, info.Size)
	n, err := file.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// WriteFile creates a file and syncs its contents, but not its name. A failure
// leaves no file.
func (d Dir) WriteFile(name string, data []byte) error {
	return d.WriteWith(name, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteWith is WriteFile for contents that write produces piece by piece.
func (d Dir) WriteWith(name string, write func(io.Writer) error) error {
	file, err := d.Create(name)
	if err != nil {
		return err
	}
	err = write(io.NewOffsetWriter(file, 0))
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err != nil {
		_ = d.Remove(name) // the first error is the one to report
	}
	return err
}

// Exchange gives a name new contents atomically. They are durable once the
// directory has been synced. After a failure the name has the old ones.
func (d Dir) Exchange(name string, data []byte) error {
	if err := d.WriteFile(name+layout.Temp, data); err != nil {
		return err
	}
	return d.Rename(name+layout.Temp, name)
}

// Replace is Exchange with that sync.
func (d Dir) Replace(name string, data []byte) error {
	if err := d.Exchange(name, data); err != nil {
		return err
	}
	return d.Sync()
}
