package simfs

import (
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/strake/strake/internal/vfs"
)

type lockMode int

const (
	unlocked lockMode = iota
	sharedLock
	exclusiveLock
)

// file implements vfs.File.
type file struct {
	fs       *FS
	node     *inode
	path     string
	writable bool
	lock     lockMode
	closed   bool
}

func (f *file) query(op string, call func() error) error {
	return f.fs.query(op, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return call()
	})
}

// modify takes a step that needs the file open for writing.
func (f *file) modify(step Step, effect func(Fault) error) error {
	return f.fs.finish(f.fs.begin(step, f.path), f.path, func(fault Fault) error {
		if f.closed {
			return fs.ErrClosed
		}
		if !f.writable {
			return syscall.EBADF
		}
		before := f.node.serial
		err := effect(fault)
		if f.node.serial != before {
			f.node.modTime = f.fs.now
		}
		return err
	})
}

func (f *file) ReadAt(p []byte, position int64) (n int, err error) {
	err = f.query("read", func() error {
		f.fs.reads++
		switch fault := f.fs.readFaults.strike(f.fs.reads, 0); {
		case fault.Err != nil:
			return fault.Err
		case f.node.isDir:
			return syscall.EISDIR
		case position < 0:
			return syscall.EINVAL
		case position < f.node.live.size:
			n = int(min(int64(len(p)), f.node.live.size-position))
			f.node.read(p[:n], position)
		}
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) SendTo(w io.Writer, position, n int64) (int64, error) {
	return vfs.CopyTo(w, f, position, n)
}

func (f *file) WriteAt(p []byte, position int64) (n int, err error) {
	end := position + int64(len(p))
	err = f.modify(Step{Op: Write, Start: position, End: end}, func(fault Fault) error {
		reached, err := f.fs.grant(f.node, position, end, fault)
		n = int(reached - position)
		f.node.write(p[:n], position)
		return err
	})
	return n, err
}

func (f *file) Reserve(size, newSize int64) error {
	return f.modify(Step{Op: Reserve, Start: size, End: newSize}, func(fault Fault) error {
		reached, err := f.fs.grant(f.node, size, newSize, fault)
		if reached > size {
			f.node.extend(reached)
		}
		return err
	})
}

func (f *file) Truncate(size int64) error {
	return f.modify(Step{Op: Truncate, End: size}, func(fault Fault) error {
		switch {
		case fault.Err != nil:
			return fault.Err
		case size < 0:
			return syscall.EINVAL
		case size > maxSize:
			return syscall.EFBIG
		}
		f.node.truncate(size)
		return nil
	})
}

func (f *file) Sync() error {
	step := f.fs.begin(Step{Op: Sync}, f.path)
	through := f.node.serial
	return f.fs.finish(step, f.path, func(fault Fault) error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case fault.Err != nil:
			f.node.failSync(through)
		default:
			f.node.sync(through)
		}
		return fault.Err
	})
}

func (f *file) Stat() (info vfs.Info, err error) {
	err = f.query("stat", func() error {
		info = f.node.info()
		return nil
	})
	return info, err
}

func (f *file) Lock(exclusive bool) error {
	wanted, conflicting := sharedLock, exclusiveLock
	if exclusive {
		wanted, conflicting = exclusiveLock, sharedLock
	}
	return f.query("lock", func() error {
		if exclusive && !f.writable {
			return syscall.EBADF
		}
		if f.othersHold(conflicting) {
			return vfs.ErrLocked
		}
		f.lock = wanted
		return nil
	})
}

func (f *file) Locked() (locked bool, err error) {
	err = f.query("test lock", func() error {
		locked = f.othersHold(exclusiveLock)
		return nil
	})
	return locked, err
}

func (f *file) Private() bool {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	return !f.othersHold(unlocked) // mappings do not count, as on overlayfs
}

func (f *file) othersHold(atLeast lockMode) bool {
	return slices.ContainsFunc(f.fs.files, func(other *file) bool {
		return other != f && other.node == f.node && other.lock >= atLeast
	})
}

func (f *file) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.closed {
		return pathError("close", f.path, fs.ErrClosed)
	}
	f.closed, f.fs.files = true, without(f.fs.files, f)
	if f.fs.dead {
		return pathError("close", f.path, ErrDead)
	}
	return nil
}
