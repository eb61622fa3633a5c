package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// openOrCreate opens a file for writing, and creates it if need be.
func openOrCreate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	file, err = create(path)
	if errors.Is(err, fs.ErrExist) { // another process came first
		return os.OpenFile(path, os.O_RDWR, 0)
	}
	return file, err
}

// create makes a file that must not exist yet.
func create(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		inherit(file, 0o666)
	}
	return file, err
}

// Mkdir implements FS.
func (OS) Mkdir(dir string) error {
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	made, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		// Left behind, it would keep the wrong owner when the call is repeated.
		return errors.Join(err, os.Remove(dir))
	}
	inherit(made, fs.ModePerm|fs.ModeSetgid)
	return made.Close()
}

// inherit gives a new file the owner and group of its directory, and those bits
// of its mode that mask has, so that whoever could use the directory before can
// use the file. Where that is the process alone, the umask has the last word.
//
// It does what it may: only root can give a file away, and some file systems
// have no owners. The process itself can use the file either way.
func inherit(file *os.File, mask fs.FileMode) {
	dir, err := os.Stat(filepath.Dir(file.Name()))
	if err != nil || !isShared(dir) {
		return
	}
	owner := dir.Sys().(*syscall.Stat_t)
	mode := dir.Mode() & mask
	if os.Geteuid() == 0 {
		_ = file.Chown(int(owner.Uid), int(owner.Gid))
	} else if made, err := file.Stat(); err == nil {
		_ = file.Chown(-1, int(owner.Gid))
		// The umask still says what strangers may do.
		mode &= made.Mode() | 0o770 | fs.ModeSetgid
	}
	_ = file.Chmod(mode)
}

// isShared reports whether another user is meant to write a directory's files.
func isShared(dir fs.FileInfo) bool {
	owner, mode := dir.Sys().(*syscall.Stat_t), dir.Mode()
	switch {
	case mode&fs.ModeSticky != 0: // as in /tmp, each file is its maker's
		return false
	case int(owner.Uid) != os.Geteuid():
		return true
	case os.Geteuid() == 0:
		return mode&0o022 != 0
	}
	return mode&0o020 != 0 && (mode&fs.ModeSetgid != 0 || int(owner.Gid) != os.Getegid())
}
