package simfs

import (
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/strake/strake/internal/vfs"
)

// Open implements [vfs.FS]. It is a step if the mode allows it to create.
func (s *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	var opened vfs.File
	open := func() error {
		if err := s.acquire(Descriptor); err != nil {
			return err
		}
		at, node, err := s.resolve(path)
		switch {
		case err != nil:
			return err
		case node == nil && (mode == vfs.Read || mode == vfs.Write):
			return syscall.ENOENT
		case node == nil:
			node = s.create(at, false)
		case mode == vfs.WriteNewFile:
			return syscall.EEXIST
		case node.isDir && mode != vfs.Read:
			return syscall.EISDIR
		}
		f := &file{fs: s, node: node, path: path, writable: mode != vfs.Read}
		s.files, opened = append(s.files, f), f
		return nil
	}
	var err error
	if mode == vfs.Read || mode == vfs.Write {
		err = s.query("open", path, open)
	} else {
		err = s.mutate(Step{Op: Create}, path, open)
	}
	return opened, err
}

// Stat implements [vfs.FS].
func (s *FS) Stat(path string) (info vfs.Info, err error) {
	err = s.query("stat", path, func() error {
		_, node, err := s.find(path)
		if err == nil {
			info = node.info()
		}
		return err
	})
	return info, err
}

// Birth implements [vfs.FS]. No two inodes have one number, so it need not say.
func (s *FS) Birth(path string) (time.Time, error) {
	_, err := s.Stat(path)
	return time.Time{}, err
}

// List implements [vfs.FS]. The order follows from the seed and the step count.
func (s *FS) List(dir string) (names []string, err error) {
	err = s.query("list", dir, func() error {
		if err := s.acquire(Descriptor); err != nil {
			return err
		}
		node, err := s.findDir(dir)
		if err != nil {
			return err
		}
		names = s.names.live.list(node.id)
		rand.New(rand.NewPCG(s.seed, uint64(len(s.trace)))).Shuffle(len(names), func(i, j int) {
			names[i], names[j] = names[j], names[i]
		})
		return nil
	})
	return names, err
}

// Mkdir implements [vfs.FS].
func (s *FS) Mkdir(dir string) error {
	return s.mutate(Step{Op: Mkdir}, dir, func() error {
		at, node, err := s.resolve(dir)
		if err != nil {
			return err
		}
		if node != nil {
			return syscall.EEXIST
		}
		s.create(at, true)
		return nil
	})
}

// Rename implements [vfs.FS].
func (s *FS) Rename(from, to string) error { return s.rename(from, to, true) }

// RenameNew implements [vfs.FS].
func (s *FS) RenameNew(from, to string) error { return s.rename(from, to, false) }

func (s *FS) rename(from, to string, mayReplace bool) error {
	return s.mutate(Step{Op: Rename, To: s.relative(to)}, from, func() error {
		source, node, err := s.find(from)
		if err != nil {
			return err
		}
		target, replaced, err := s.resolve(to)
		switch {
		case err != nil:
			return err
		case replaced != nil && (replaced.isDir || !mayReplace):
			return syscall.EEXIST // as package os has it
		case strings.HasPrefix(filepath.Clean(to), filepath.Clean(from)+"/"):
			return syscall.EINVAL
		case replaced != nil && node.isDir:
			return syscall.ENOTDIR
		case replaced != node:
			s.names.record(move{from: source, to: target, node: node})
		}
		return nil
	})
}

// Remove implements [vfs.FS].
func (s *FS) Remove(path string) error {
	return s.mutate(Step{Op: Remove}, path, func() error {
		at, node, err := s.find(path)
		switch {
		case err != nil:
			return err
		case at == rootEntry:
			return syscall.EBUSY
		case node.isDir && len(s.names.live.list(node.id)) > 0:
			return syscall.ENOTEMPTY
		}
		s.names.record(move{from: at, node: node})
		return nil
	})
}

// SetModTime implements [vfs.FS]. Modification times survive every crash.
func (s *FS) SetModTime(path string, t time.Time) error {
	return s.mutate(Step{Op: SetModTime}, path, func() error {
		_, node, err := s.find(path)
		if err == nil {
			node.modTime = t
		}
		return err
	})
}

// SyncDir implements [vfs.FS]. If it fails, the names wait for the next one.
func (s *FS) SyncDir(dir string) error {
	if err := s.query("open", dir, func() error { return s.acquire(Descriptor) }); err != nil {
		return err
	}
	step := s.begin(Step{Op: SyncDir}, dir)
	through := s.names.serial
	return s.finish(step, dir, func(fault Fault) error {
		if fault.Err != nil {
			return fault.Err
		}
		node, err := s.findDir(dir)
		if err == nil {
			s.names.sync(node.id, through)
		}
		return err
	})
}

func (s *FS) create(at entry, isDir bool) *inode {
	s.lastID++
	node := &inode{id: s.lastID, isDir: isDir, modTime: s.now}
	s.names.record(move{to: at, node: node})
	return node
}

// resolve returns the entry that a path names, and its inode if it has one.
func (s *FS) resolve(path string) (entry, *inode, error) {
	rest := s.relative(path)
	at, node := rootEntry, s.names.live[rootEntry]
	if rest == "." {
		return at, node, nil
	}
	if rest == filepath.Clean(path) {
		return noEntry, nil, syscall.EXDEV
	}
	for name := range strings.SplitSeq(rest, "/") {
		if node == nil {
			return noEntry, nil, syscall.ENOENT
		}
		if !node.isDir {
			return noEntry, nil, syscall.ENOTDIR
		}
		at = entry{dir: node.id, name: name}
		node = s.names.live[at]
	}
	return at, node, nil
}

func (s *FS) find(path string) (entry, *inode, error) {
	at, node, err := s.resolve(path)
	if err == nil && node == nil {
		err = syscall.ENOENT
	}
	return at, node, err
}

func (s *FS) findDir(path string) (*inode, error) {
	_, node, err := s.find(path)
	if err == nil && !node.isDir {
		err = syscall.ENOTDIR
	}
	return node, err
}

// relative strips the root from a path that lies below it.
func (s *FS) relative(path string) string {
	path = filepath.Clean(path)
	switch rest, ok := strings.CutPrefix(path, s.root); {
	case ok && rest == "":
		return "."
	case ok && rest[0] == '/':
		return rest[1:]
	}
	return path
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
