package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/strake/strake/internal/layout"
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
// of its mode that mask has, so that whoever could write there before can write the
// file. Where that is the process alone, the umask has the last word.
//
// It does what it may: only root can give a file away, and some file systems
// have no owners. The process itself can use the file either way.
func inherit(file *os.File, mask fs.FileMode) {
	dir := filepath.Dir(file.Name())
	model, err := os.Stat(dir)
	if err != nil {
		return
	}
	// In a log's directory, nobody is to read the new file who may not read the log.
	sibling, err := os.Stat(filepath.Join(dir, layout.StateFile))
	if err == nil {
		readers := sibling.Mode() & 0o044
		mask &= 0o700 | readers | readers>>1 | readers>>2
	}
	if model.Mode()&fs.ModeSticky != 0 { // as in /tmp, the directory does not say whose its files are
		if err != nil {
			return
		}
		model = sibling
	}
	owner, mode := model.Sys().(*syscall.Stat_t), model.Mode()&mask
	switch user := os.Geteuid(); {
	case int(owner.Uid) == user && mode&0o022 == 0:
		return
	case user == 0:
		_ = file.Chown(int(owner.Uid), int(owner.Gid))
	default:
		_ = file.Chown(-1, int(owner.Gid))
		if made, err := file.Stat(); err == nil { // the umask still says what strangers may do
			mode &= made.Mode() | 0o770 | fs.ModeSetgid
		}
	}
	_ = file.Chmod(mode)
}

// KeepAsPrivateAs shuts those out of a directory who may not read another, or the log in that.
// It does what it may, as inherit does.
func (d Dir) KeepAsPrivateAs(model Dir) {
	own, err := os.Stat(d.Path)
	if err != nil {
		return
	}
	mode := own.Mode()
	for _, path := range [...]string{model.Path, model.Join(layout.StateFile)} {
		if info, err := os.Stat(path); err == nil {
			strangers := ^info.Mode() & 0o044
			mode &^= strangers | strangers>>1 | strangers>>2
		}
	}
	if mode != own.Mode() {
		_ = os.Chmod(d.Path, mode)
	}
}
