package vfs

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// OS is the operating system's file system.
type OS struct{}

// Open implements FS.
func (OS) Open(path string, mode Mode) (File, error) {
	var file *os.File
	var err error
	switch mode {
	case Read:
		file, err = os.Open(path)
	case Write:
		file, err = os.OpenFile(path, os.O_RDWR, 0)
	case WriteOrMake:
		file, err = openOrCreate(path)
	case WriteNewFile:
		file, err = create(path)
	}
	if err != nil {
		return nil, err
	}
	return &osFile{File: file, fd: int(file.Fd())}, nil
}

// Stat implements FS.
func (OS) Stat(path string) (Info, error) { return describe(os.Stat(path)) }

// Capacity implements FS. A file system that states no size has no limit.
func (OS) Capacity(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	if stat.Blocks == 0 {
		return math.MaxInt64, nil
	}
	return int64(stat.Blocks * uint64(stat.Bsize)), nil
}

// List implements FS.
func (OS) List(dir string) ([]string, error) {
	// Without the flag, opening a named pipe would wait for its writer.
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(0)
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// RenameNew implements FS by a hard link, which unlike renameat2 works over NFS.
func (OS) RenameNew(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, syscall.EPERM) { // what a file system with no links answers
		return errors.Join(errors.ErrUnsupported, err)
	}
	if err != nil {
		return err
	}
	return os.Remove(from)
}

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// SetModTime implements FS. Only a file's owner may set its time, so for any
// other user it keeps that of its last write.
func (OS) SetModTime(path string, t time.Time) error {
	if err := os.Chtimes(path, time.Time{}, t); !errors.Is(err, syscall.EPERM) {
		return err
	}
	return nil
}

// SyncDir implements FS.
func (OS) SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Go implements FS.
func (OS) Go(work func()) { go work() }

// After implements FS.
func (OS) After(wait time.Duration, work func()) { time.AfterFunc(wait, work) }

func describe(info fs.FileInfo, err error) (Info, error) {
	if err != nil {
		return Info{}, err
	}
	return Info{
		Size:    info.Size(),
		ModTime: info.ModTime(),
		ID:      info.Sys().(*syscall.Stat_t).Ino,
		IsDir:   info.IsDir(),
	}, nil
}

type osFile struct {
	*os.File
	fd      int
	hasLock atomic.Bool
}

// Close unlocks first, because a mapping, or a child process that has yet to
// exec, shares the open file and would keep its lock alive.
func (f *osFile) Close() error {
	var err error
	if f.hasLock.Swap(false) {
		err = f.wrap("unlock", unix.FcntlFlock(uintptr(f.fd), setLock, &unix.Flock_t{Type: unix.F_UNLCK}))
	}
	f.fd = -1 // the number will soon mean another file
	return errors.Join(err, f.File.Close())
}

// zeros is as much as Reserve writes at once. That also bounds the size of the
// pages, and a mapped store dirties a whole one.
var zeros [256 << 10]byte

// Reserve writes zeros, where fallocate would look cheaper. That call picks the
// blocks at once, for which it may queue a read behind the flush of another file;
// it leaves the first sync of each block to rewrite the file's extents; and its
// pages are slower to fault in.
func (f *osFile) Reserve(size, newSize int64) error {
	for size < newSize {
		n, err := f.WriteAt(zeros[:min(int64(len(zeros)), newSize-size)], size)
		if err != nil {
			return err
		}
		size += int64(n)
	}
	return nil
}

func (f *osFile) Stat() (Info, error) { return describe(f.File.Stat()) }

// Lock takes an open-file-description lock. Java ignores flock, and a classic
// POSIX lock would neither conflict within one process nor survive the closing
// of another descriptor.
func (f *osFile) Lock(exclusive bool) error {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if exclusive {
		lock.Type = unix.F_WRLCK
	}
	err := unix.FcntlFlock(uintptr(f.fd), setLock, &lock)
	if err == nil {
		f.hasLock.Store(true)
	}
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		err = ErrLocked
	}
	return f.wrap("lock", err)
}

func (f *osFile) Locked() (bool, error) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	err := unix.FcntlFlock(uintptr(f.fd), getLock, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, f.wrap("test lock", err)
}

func (f *osFile) SendTo(w io.Writer, position, n int64) (int64, error) {
	sent, err := f.sendfile(w, position, n)
	if sent == 0 && err != nil {
		// The destination does not take sendfile. If it is broken instead,
		// the plain copy says so too.
		return CopyTo(w, f, position, n)
	}
	return sent, f.wrap("sendfile", err)
}

// TakesPages reports whether SendTo may leave w referring to the file's pages, so that a
// later change to the file changes what comes out of w.
func TakesPages(w io.Writer) bool {
	_, ok := w.(syscall.Conn)
	return ok
}

func (f *osFile) sendfile(w io.Writer, position, n int64) (sent int64, err error) {
	conn, ok := w.(syscall.Conn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(out uintptr) (done bool) {
		for sent < n && err == nil {
			from := position + sent
			moved, sendErr := unix.Sendfile(int(out), f.fd, &from, int(n-sent))
			sent += int64(max(moved, 0))
			switch {
			case errors.Is(sendErr, unix.EAGAIN):
				return false
			case errors.Is(sendErr, unix.EINTR):
			case sendErr == nil && moved == 0:
				err = io.ErrUnexpectedEOF
			default:
				err = sendErr
			}
		}
		return true
	})
	return sent, errors.Join(err, waitErr)
}

// CopyTo copies exactly n bytes from position through a buffer.
func CopyTo(w io.Writer, r io.ReaderAt, position, n int64) (int64, error) {
	copied, err := io.Copy(w, io.NewSectionReader(r, position, n))
	if err == nil && copied < n {
		err = io.ErrUnexpectedEOF
	}
	return copied, err
}

func (f *osFile) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: err}
}
