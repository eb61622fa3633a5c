package vfs

import (
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

const (
	setLock = unix.F_OFD_SETLK
	getLock = unix.F_OFD_GETLK
)

func (f *osFile) Sync() error {
	return f.wrap("fdatasync", uninterrupted(func() error { return unix.Fdatasync(f.fd) }))
}

// Private takes a write lease, which the kernel grants only for a file that has no other
// open description, and gives it back.
func (f *osFile) Private() bool {
	var stat unix.Stat_t
	if unix.Fstat(f.fd, &stat) != nil || stat.Nlink != 1 {
		return false
	}
	// An open in that moment sends a signal. Unlike SIGIO, this one ends no process.
	if _, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETSIG, int(unix.SIGURG)); err != nil {
		return false
	}
	if _, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, unix.F_UNLCK)
	return err == nil
}

func (m *osMapping) Populate(from, to int64) {
	advice := unix.MADV_POPULATE_READ
	if m.writable {
		advice = unix.MADV_POPULATE_WRITE
	}
	_ = unix.Madvise(m.pages(from, to), advice) // kernels before 5.14 refuse, and pages fault in instead
}

// Release drops the page table entries: writing back pages that are still mapped
// interrupts the appending core once for each.
func (m *osMapping) Release(from, to int64) {
	_ = unix.Madvise(m.pages(from, to), unix.MADV_DONTNEED)
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Birth implements FS.
func (OS) Birth(path string) (time.Time, error) {
	var stat unix.Statx_t
	err := uninterrupted(func() error { return unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat) })
	switch {
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM): // an old kernel, or a sandbox
		return time.Time{}, nil
	case err != nil:
		return time.Time{}, &fs.PathError{Op: "statx", Path: path, Err: err}
	case stat.Mask&unix.STATX_BTIME == 0:
		return time.Time{}, nil
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), nil
}
